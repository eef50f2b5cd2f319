"""The live view and the meters, on a pseudo-terminal."""

import json
import os
import pty
import re
import select
import signal
import termios
from contextlib import suppress

import pytest

COLOUR = re.compile(r"\x1b\[[\d;]*m")
REDRAW = re.compile(r"\r\x1b\[(\d+)A\x1b\[J")


def on_terminal(trainctl, words, streams, columns=100, env=None, interrupt_at=None):
    """Returns all that the command wrote to the terminal that these streams are on."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    shown = b""
    env = {"TERM": "xterm"} | (env or {})
    with trainctl.start(*words, env=env, **dict.fromkeys(streams, theirs)) as process:
        os.close(theirs)
        try:
            # Reading fails once the program has closed its end.
            with suppress(OSError):
                while select.select([ours], [], [], 60)[0]:
                    before, shown = shown, shown + os.read(ours, 65536)
                    if interrupt_at and before.count(interrupt_at) < 2 <= shown.count(interrupt_at):
                        process.send_signal(signal.SIGINT)
            assert process.wait(30) == (1 if interrupt_at else 0)
        finally:
            process.kill()
            os.close(ours)
    return shown.decode()


@pytest.mark.parametrize(("columns", "no_color"), [(100, ""), (50, "1")])
def test_the_live_view_is_redrawn_in_place_and_fits(shared_cluster, endless_job, columns, no_color):
    trainctl = shared_cluster.trainctl
    words = ("submit", endless_job, "--set", "name=日本語\u009b2J")
    try:
        shown = on_terminal(
            trainctl, words, ["stderr"], columns, {"NO_COLOR": no_color}, b"rank 0 "
        )
    finally:
        trainctl("cancel", trainctl.json("list", "--limit", 1)[0]["id"])

    assert bool(COLOUR.search(shown)) != bool(no_color)
    pieces = REDRAW.split(COLOUR.sub("", shown))
    assert not any("\x1b" in piece or "\u009b" in piece for piece in pieces)
    frame, erased = pieces[-3].splitlines(), int(pieces[-2])
    assert len(frame) == erased and max(map(len, frame)) < columns
    for wanted in (
        r"^日本語\\u009b2J  \w+  RUNNING",
        r"^training [█░]+  step \d+/1000000  \w+ left",
        r"^loss +[▁-█]+ +\d\.\d+ → ",
        r"^speed +[\d,]+ tokens/s",
        r"^rank 0 +[█░]+  [\d.]+ [MG]iB of ",
    ):
        assert any(re.search(wanted, line) for line in frame), (wanted, frame)


@pytest.mark.parametrize("verb", ["validate", "preview"])
def test_a_dry_runs_meter_is_erased_before_its_result(shared_cluster, short_job, verb):
    shown = on_terminal(shared_cluster.trainctl, (verb, short_job, "--json"), ["stdout", "stderr"])
    *frames, result = REDRAW.split(COLOUR.sub("", shown))[::2]
    assert any(frame.startswith("tokenizing the data") for frame in frames), shown
    assert all(len(frame.splitlines()) <= 1 and "{" not in frame for frame in frames)
    printed = [json.loads(line) for line in result.splitlines() if line.startswith("{")]
    assert len(printed) == {"validate": 1, "preview": 8}[verb]
