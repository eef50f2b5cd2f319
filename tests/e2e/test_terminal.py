"""The live view, on a pseudo-terminal."""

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


def interrupt_once_shown(trainctl, job, text, columns, env):
    """Returns all that `submit` wrote to its terminal."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    shown = b""
    words = ("submit", job, "--set", "name=日本語\u009b2J")
    with trainctl.start(*words, stderr=theirs, env={"TERM": "xterm"} | env) as process:
        os.close(theirs)
        try:
            # Reading fails once the program has closed its end.
            with suppress(OSError):
                while select.select([ours], [], [], 60)[0]:
                    before, shown = shown, shown + os.read(ours, 65536)
                    if before.count(text) < 2 <= shown.count(text):
                        process.send_signal(signal.SIGINT)
            assert process.wait(30) == 1
        finally:
            process.kill()
            os.close(ours)
    return shown.decode()


@pytest.mark.parametrize(("columns", "no_color"), [(100, ""), (50, "1")])
def test_the_live_view_is_redrawn_in_place_and_fits(shared_cluster, endless_job, columns, no_color):
    trainctl = shared_cluster.trainctl
    try:
        shown = interrupt_once_shown(
            trainctl, endless_job, b"rank 0 ", columns, {"NO_COLOR": no_color}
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
