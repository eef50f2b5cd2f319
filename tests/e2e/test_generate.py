"""How `generate` and `chat` behave as commands: seeds, stops, long files, terminals, bad input."""

import fcntl
import json
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.answers import Terminal, piped, save_endless_model, without_template
from tests.support.jobs import read_rows, token_rows, write_rows
from tests.support.tokenizer import CHAT_TEMPLATE

ROWS = [{"prompt": f"Say the answer to {n}."} for n in range(6)]
DRAWN = ("--temperature", 1, "--max-new-tokens", 12)


@pytest.fixture(scope="module")
def endless(tmp_path_factory):
    return save_endless_model(tmp_path_factory.mktemp("endless"), context=1 << 18)


@pytest.fixture(scope="module")
def narrow(endless, tmp_path_factory):
    """The same with a context of 48 tokens."""
    folder = shutil.copytree(endless, tmp_path_factory.mktemp("narrow") / "model")
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | {"max_position_embeddings": 48}))
    return folder


@pytest.fixture
def generate(endless):
    return ("generate", "--model", endless)


@pytest.fixture
def prompts(tmp_path):
    return write_rows(tmp_path / "prompts.jsonl", ROWS)


def printed(trainctl, *words, **options):
    """Standard output, with its line ends as they are."""
    return trainctl(*words, text=False, **options).stdout.decode()


def test_an_answer_depends_on_its_seed_and_on_no_other_row(trainctl, generate, prompts, tmp_path):
    words = (*generate, *DRAWN, "--seed", 5)
    lines = trainctl.json_lines(*words, "--prompts", prompts)
    fewer = write_rows(tmp_path / "fewer.jsonl", ROWS[:1:-1])
    assert trainctl.json_lines(*words, "--prompts", fewer) == lines[:1:-1]
    assert trainctl.json(*words, "--prompt", ROWS[3]["prompt"]) == lines[3]
    several = trainctl.json_lines(*words, "--prompts", prompts, "--samples", 3)
    assert len({sample["text"] for line in several for sample in line.pop("samples")}) == 18
    assert several == lines
    other = trainctl.json_lines(*generate, *DRAWN, "--seed", 6, "--prompts", prompts)
    assert not {line["text"] for line in other} & {line["text"] for line in lines}


def test_a_prompt_that_is_repeated_draws_anew(trainctl, generate, endless, tmp_path):
    out, flags = tmp_path / "out.jsonl", (*DRAWN, "--seed", 5)
    rows = write_rows(tmp_path / "rows.jsonl", [ROWS[0], ROWS[1], ROWS[0], ROWS[0]])
    words = (*generate, *flags, "--prompts", rows, "--out", out)
    trainctl(*words)
    whole = read_rows(out)
    texts = [whole[row]["text"] for row in (0, 2, 3)]
    assert len(set(texts)) == 3
    out.write_text("".join(out.read_text().splitlines(keepends=True)[:3]))
    trainctl(*words)
    assert read_rows(out) == whole
    with piped("\n/undo\n".join([ROWS[0]["prompt"]] * 3)) as stdin:
        retried = trainctl.json_lines("chat", "--model", endless, *flags, stdin=stdin)
    assert [line["text"] for line in retried] == texts


def test_a_seed_that_was_not_given_is_reported(trainctl, generate):
    line = trainctl.json(*generate, *DRAWN, "--prompt", "Hi")
    assert trainctl.json(*generate, *DRAWN, "--prompt", "Hi", "--seed", line["seed"]) == line


def test_a_stop_string_is_cut_from_the_text_and_never_printed(trainctl, generate):
    words = (*generate, "--prompt", "Hi", "--temperature", 1, "--seed", 1)
    whole = trainctl.json(*words)
    # Its start comes some tokens before its end.
    stop = re.search("[ -~]{8}", whole["text"][5:])[0]
    stops = ("--stop", "[never,said]", "--stop", stop)
    line = trainctl.json(*words, *stops)
    assert (line["text"], line["finish_reason"]) == (whole["text"].split(stop)[0], "stop_string")
    assert line["token_ids"] == whole["token_ids"][: len(line["token_ids"])] != whole["token_ids"]
    assert printed(trainctl, *words, *stops) == line["text"] + "\n"
    assert printed(trainctl, *words) == whole["text"] + "\n"


def test_standard_input_is_one_prompt(trainctl, generate):
    words = (*generate, "--max-new-tokens", 4)
    expected = trainctl.json(*words, "--prompt", "Two\nlines")
    for flags in ([], ["--prompt", "-"]):
        with piped("Two\nlines\n") as stdin:
            assert trainctl.json(*words, *flags, stdin=stdin) == expected


@pytest.mark.parametrize("verb", ["generate", "chat"])
def test_input_without_an_end_is_refused(trainctl, endless, verb):
    with Path("/dev/zero").open() as stdin:
        assert "over 16 MiB" in trainctl(verb, "--model", endless, stdin=stdin, code=2).stderr


def test_a_pipe_gets_a_line_for_each_answer(trainctl, generate, prompts):
    drawn = (*generate, "--prompts", prompts, "--temperature", 2, "--seed")
    words = next(
        (*drawn, seed)
        for seed in range(20)
        if any("\n" in line["text"] for line in trainctl.json_lines(*drawn, seed))
    )
    result = trainctl(*words)
    assert result.stdout.count("\n") == 6 and "\\n" in result.stdout
    assert re.search(
        r"answered 6 of 6 rows\n\d answer.* cut off at --max-new-tokens", result.stderr
    )


def test_a_terminal_gets_numbered_answers_and_no_control_characters(trainctl, generate, prompts):
    words = (*generate, "--prompts", prompts, "--temperature", 2, "--seed", 1)
    assert any("\x1b" in line["text"] for line in trainctl.json_lines(*words))
    with Terminal(trainctl, *words) as terminal:
        shown = terminal.read_through("answered 6 of 6 rows")
    assert re.findall(r"(?m)^\[(\d)\] ", shown) == list("123456")
    assert "\\x1b" in shown and not re.search("[\x00-\x08\x0b-\x1f\x7f]", shown)


def test_an_answer_ends_with_the_context_and_a_longer_prompt_is_refused(trainctl, narrow):
    words = ("generate", "--model", narrow, "--prompt")
    line = trainctl.json(*words, "Hi")
    assert (len(line["prompt_ids"] + line["token_ids"]), line["finish_reason"]) == (48, "context")
    assert "the model's context (48); shorten it" in trainctl(*words, "x" * 48, code=2).stderr


def test_all_bad_rows_are_named_before_any_is_answered(trainctl, narrow, tmp_path):
    rows = [{"prompt": "Hi"}, {"prompt": "x" * 50}, {"messages": [{"role": "cat", "content": "x"}]}]
    rows += [{"prompt": "Hi", "passage": "unseen"}, {"input_ids": [1, 9999]}]
    file = write_rows(tmp_path / "rows.jsonl", rows)
    file.write_text(file.read_text() + '{"prompt": \n')
    words = ("generate", "--model", narrow, "--prompts", file.name, "--out", "out.jsonl")
    said = trainctl(*words, cwd=tmp_path, code=2).stderr
    assert re.findall(r"rows.jsonl: line (\d)", said) == list("23456")
    for part in (
        "context (48)",
        "but must be system",
        "--fields, as in {context: passage}",
        "9999",
    ):
        assert part in said
    assert "data." not in said and not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--prompts", "absent.csv"], "absent.csv: No such file"),
        (["--prompts", "."], "is a folder"),
        (["--prompts", "-"], "standard input has no rows"),
        (["--prompts", "own.csv"], "map its own names in --fields"),
        (["--prompts", "own.csv", "--fields", "{prompt: Mesage}"], '"Mesage", which is absent'),
        (["--prompts", "own.csv", "--fields", "prompt=Message"], "--fields: it must be"),
        (["--prompts", "own.csv", "--prompt", "Hi"], "excludes"),
        (["--prompt", "Hi", "--temperature", "nan"], "must be a number from 0"),
        (["--prompt", "Hi", "--top-p", "0"], "must be a number above 0"),
        (["--prompt", "Hi", "--stop", ""], "--stop is empty"),
        (["--prompt", "\udcff"], "the prompt: not UTF-8"),
        (["--prompt", "Hi", "--template-args", "{think: true}"], 'no variable "think"'),
        (["--prompt", "Hi", "--tools", "own.csv"], "--tools own.csv: "),
        (["--prompt", "Hi", "--tools", "tools.json"], "the chat template"),
        (["--prompt", "Hi", "--template", "none", "--system", "S"], "system prompt needs a chat"),
        (["--prompt", "Hi", "--template", "chatlm"], "no such file; write auto, none, alpaca"),
    ],
)
def test_bad_input_is_explained(trainctl, generate, tmp_path, flags, said):
    (tmp_path / "own.csv").write_text("Id,Message\n1,Hi\n")
    (tmp_path / "tools.json").write_text('[{"type": "function", "function": {"name": "f"}}]')
    result = trainctl(*generate, *flags, cwd=tmp_path, code=2)
    assert said in result.stderr and result.stdout == ""


def test_a_run_goes_on_with_its_seed_and_its_date(trainctl, generate, prompts, tmp_path):
    (tmp_path / "dated.jinja").write_text("{{ strftime_now('%H:%M:%S') }}" + CHAT_TEMPLATE)
    out = tmp_path / "new" / "out.jsonl"
    words = (*generate, *DRAWN, "--template", tmp_path / "dated.jinja")
    words += ("--prompts", prompts, "--out", out)
    assert trainctl(*words, "--seed", 3).stdout == ""
    whole = out.read_bytes()
    while time.time() < read_rows(out)[0]["start_time"] + 1:
        time.sleep(0.05)
    for size in (whole.index(b"\n") + 6, len(whole) - 1, len(whole)):
        out.write_bytes(whole[:size])
        done = whole[:size].count(b"\n")
        assert f"has {done} of the 6 rows already" in trainctl(*words).stderr
        assert out.read_bytes() == whole


def test_a_run_keeps_off_a_file_that_is_not_its_own(trainctl, generate, endless, prompts, tmp_path):
    from tests.parity.oracle import write_adapter

    out = tmp_path / "out.jsonl"
    words = (*generate, *DRAWN, "--out", out, "--prompts")
    trainctl(*words, prompts, "--seed", 1)

    def refusal(*more):
        before = out.read_bytes()
        said = trainctl(*words, *more, code=2).stderr
        assert out.read_bytes() == before
        return said

    assert "line 1: it was sampled with --seed 1" in refusal(prompts, "--seed", 2)
    assert "other sampling flags" in refusal(prompts, "--top-k", 3)
    assert "another model" in refusal(prompts, "--adapter", write_adapter(tmp_path / "a", endless))
    assert "line 1: it answers another prompt" in refusal(prompts, "--system", "S")
    assert "line 3: the prompts end at row 2" in refusal(write_rows(tmp_path / "p.jsonl", ROWS[:2]))
    with out.open() as held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert "another run is writing" in refusal(prompts, "--overwrite")
    for text in ("mine", '{"prompt": "mine"}\n', '{"settings":"mine"}'):
        out.write_text(text)
        assert "add --overwrite" in refusal(prompts)
    write_rows(out, ROWS)
    assert "holds the prompts" in refusal(out, "--overwrite")
    trainctl(*words, prompts, "--overwrite")
    assert ["token_ids" in line for line in read_rows(out)] == [True] * 6


def test_ctrl_c_leaves_whole_lines_to_go_on_from(trainctl, generate, tmp_path):
    rows, out = token_rows(5000, longest=8), tmp_path / "out.jsonl"
    words = (*generate, "--prompts", write_rows(tmp_path / "rows.jsonl", rows), "--out", out)
    with trainctl.start(*words) as process:
        while not (out.exists() and out.stat().st_size) and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(signal.SIGINT)
        said = process.communicate(timeout=120)[1]
    kept = read_rows(out)
    assert process.returncode == 1
    assert f"answered {len(kept)} of 5000 rows into {out}; to go on, run the command again" in said
    write_rows(tmp_path / "rows.jsonl", rows[: len(kept) + 2])
    trainctl(*words)
    assert read_rows(out)[:-2] == kept


def test_a_file_longer_than_a_part_stays_in_order(trainctl, generate, tmp_path):
    rows = token_rows(4200, longest=6)
    words = (*generate, "--prompts", write_rows(tmp_path / "rows.jsonl", rows))
    lines = trainctl.json_lines(*words, "--max-new-tokens", 1)
    untrained = [row["input_ids"][: row["labels"].count(-100)] for row in rows]
    assert [line["prompt_ids"] for line in lines] == untrained


def test_ctrl_c_ends_only_an_answer(trainctl, endless):
    words = ("chat", "--model", endless, "--max-new-tokens", 200_000)
    with trainctl.start(*words, stdin=subprocess.PIPE, text=False) as process:
        try:
            process.stdin.write(b"Hello\n/clear\n/wrong\n")
            process.stdin.close()
            assert process.stdout.read(20)
            process.send_signal(signal.SIGINT)
            assert process.stdout.read().endswith(b"\n")
            assert b"line 3: /wrong is no command" in process.stderr.read()
            assert process.wait(120) == 2
        finally:
            process.kill()


def test_a_person_goes_on_after_a_full_context(trainctl, narrow):
    with Terminal(trainctl, "chat", "--model", narrow) as terminal:
        assert "/clear starts afresh" in terminal.read_through("\n> ")
        for keys, shown in [
            ("Hi\n", "(cut off at the end of the model's context, 48 tokens)"),
            ("More\n", "context (48 tokens) is full, so this message was not sent; /clear"),
            ("/clear\n", "(the conversation is empty)"),
            ("More\n", "(cut off at the end"),
        ]:
            terminal.type(keys)
            terminal.read_through(shown)
            terminal.read_through("\n> ")
        terminal.type("\x04")
        assert terminal.process.wait(120) == 0


def test_a_script_stops_at_a_full_context(trainctl, narrow):
    with piped("Hi\nMore\nAnd more\n") as stdin:
        result = trainctl("chat", "--model", narrow, "--json", stdin=stdin, code=2)
    assert "line 2: the model's context" in result.stderr and result.stdout.count("\n") == 1


def test_a_base_without_a_template_cannot_chat_unless_given_one(trainctl, endless, tmp_path):
    words = ("chat", "--model", without_template(endless, tmp_path / "base"))
    said = trainctl(*words, code=2).stderr
    assert "as is usual for a base model" in said and "--template to chatml" in said
    with piped("Hi") as stdin:
        assert trainctl.json(*words, "--template", "alpaca", stdin=stdin)["token_ids"]


def test_a_column_that_is_named_stands_for_the_formats(trainctl, generate, tmp_path):
    sheet, out = tmp_path / "sheet.csv", tmp_path / "answers.jsonl"
    sheet.write_text("Text,Mended\nyes,no\n,\nno,yes\n")
    framed = (*generate, "--prompt-format", "Hello {Text}")
    trainctl(*framed, "--prompts", sheet, "--fields", "{prompt: Mended}", "--out", out)
    assert [(line["line"], line["prompt_ids"]) for line in read_rows(out)] == [
        (line, trainctl.json(*framed, "--prompt", text)["prompt_ids"])
        for line, text in ((2, "no"), (4, "yes"))
    ]

    def refusal(text, *flags):
        sheet.write_text(text)
        return trainctl(*framed, "--prompts", sheet, *flags, code=2).stderr

    assert "Nope" in refusal("Text,Mended\nyes,no\n", "--fields", "{prompt: Nope}")
    assert "in --fields, as in {prompt: COLUMN}" in refusal("Id,Message\n1,yes\n")
    assert 'line 3: "Text" is blank' in refusal("Id,Text\n1,yes\n2,\n")


def test_a_decimal_comma_is_refused(trainctl, generate):
    ran = trainctl(*generate, "--prompt", "Hello", "--temperature", "0,7", code=2)
    assert "must be a number from 0 to 100, not 0,7" in ran.stderr
