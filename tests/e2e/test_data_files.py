"""Every kind of data file gives the same ids, and a bad one is refused with its cause."""

import gzip
import hashlib
import json
import re
import resource
from datetime import datetime
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

from tests.support.data_files import parquet, table
from tests.support.jobs import write_job
from tests.support.tokenizer import write_tokenizer
from tests.support.trainctl import Trainctl

MIB = 2**20
CONTEXT = 3000
TEMPLATE = (
    "{% for m in messages %}{{ '<|turn|>' + m.role + '\\n' + m.content }}"
    "{% if m.tool_calls %}{{ m.tool_calls | tojson }}{% endif %}{{ '<|over|>' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}"
)


def chat(question, **answer):
    turns = [{"role": "user", "content": question}, {"role": "assistant", "content": ""} | answer]
    return {"messages": turns}


def call(**arguments):
    return [{"type": "function", "function": {"name": "look", "arguments": arguments}}]


# Model-written.
ROWS = {
    "pairs": [
        {"prompt": 'Say "yes", then stop; now.', "completion": "Yes,\n\tit is é 😀"},
        {"prompt": "Which agent?", "completion": "007"},
        {"prompt": "As JSON?", "completion": '{"a": [1, 2.50]}'},
    ],
    "chats": [
        chat("Weather?", tool_calls=call(city="Oslo", days=[1, 2])),
        chat("Hello", content="Hi, there"),
        chat("Price?", tool_calls=call(item={"id": 7})),
    ],
    "ids": [
        {"input_ids": [5, 6, 7], "labels": [-100, 6, 7]},
        {"input_ids": [1, 2], "labels": [1, 2]},
    ],
}


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def zstd(data):
    return pa.compress(data, "zstd", asbytes=True)


WRITERS = {
    "array.json": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False).encode(),
    "stream.json": lambda rows: "\n".join(json.dumps(row, indent=1) for row in rows).encode(),
    "plain.csv": table,
    "excel.csv": lambda rows: (
        "\ufeffsep=;\r\nMy rows\r\n\r\n".encode() + table(rows, delimiter=";")
    ),
    "python.csv": lambda rows: table([{k: str(v) for k, v in row.items()} for row in rows]),
    "tabs.tsv": lambda rows: table(rows, delimiter="\t", lineterminator="\n"),
    "snappy.parquet": parquet,
    "zstd.parquet": lambda rows: parquet(rows, compression="zstd", row_group_size=1),
    "lz4.parquet": lambda rows: parquet(rows, compression="lz4", data_page_version="2.0"),
    "members.jsonl.gz": lambda rows: b"".join(gzip.compress(jsonl([row])) for row in rows),
    "frames.jsonl.zst": lambda rows: b"".join(zstd(jsonl([row])) for row in rows),
    "packed.csv.gz": lambda rows: gzip.compress(table(rows)),
    "packed.parquet.zst": lambda rows: zstd(parquet(rows)),
}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    from transformers import LlamaConfig, LlamaForCausalLM

    folder = tmp_path_factory.mktemp("model")
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_attention_heads": 2}
    config = LlamaConfig(
        vocab_size=384, num_hidden_layers=1, max_position_embeddings=CONTEXT, **shape
    )
    LlamaForCausalLM(config).save_pretrained(folder)
    write_tokenizer(folder, TEMPLATE)
    return folder


@pytest.fixture
def ctl(tmp_path, shared_cluster):
    return Trainctl(tmp_path / "state-home", shared_cluster.address)


@pytest.fixture
def job_of(tmp_path, model):
    def write(files, **data):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content)
        return write_job(tmp_path, model, [], data={"train": list(files)} | data)

    return write


def previewed(ctl, job):
    return [(row["input_ids"], row["labels"]) for row in ctl.json_lines("preview", job)]


@pytest.mark.parametrize("kind", ROWS)
def test_the_same_rows_give_the_same_ids_from_every_kind_of_file(ctl, job_of, kind):
    rows = ROWS[kind]
    expected = previewed(ctl, job_of({"rows.jsonl": jsonl(rows)}))
    assert len(expected) == len(rows)
    found = previewed(ctl, job_of({name: write(rows) for name, write in WRITERS.items()}))
    for index, name in enumerate(WRITERS):
        assert found[index * len(rows) :][: len(rows)] == expected, name
    assert len(found) == len(rows) * len(WRITERS)


@pytest.mark.parametrize(
    ("text_rows", "texts"),
    [("lines", ["a", "b", "c"]), ("paragraphs", ["a\nb", "c"]), ("file", ["a\nb\n\nc"])],
)
def test_plain_text_gives_the_ids_of_text_rows(ctl, job_of, text_rows, texts):
    files = {
        "rows.jsonl": jsonl({"text": text} for text in texts),
        "book.txt": b"a\r\nb\r\n\r\nc\r\n",
    }
    found = previewed(ctl, job_of(files, text_rows=text_rows))
    assert found == found[: len(texts)] * 2


def test_validate_reports_the_files_the_split_and_the_skipped_rows(ctl, job_of):
    rows = [{"prompt": f"Question {i % 30}", "completion": "Yes"} for i in range(40)]
    files = {"a.csv.gz": gzip.compress(table(rows[:20])), "b.parquet": parquet([*rows[20:], {}])}
    job = job_of(files, eval_fraction=0.25, on_error="skip")
    validate = ("validate", job, "--devices", "1x24GiB")
    prepared = ctl.json(*validate)["preparation"]
    train, held = prepared["train"], prepared["eval"]
    assert [
        (Path(f["name"]).name, f["format"], f["rows"], f["sha256"]) for f in train["files"]
    ] == [
        ("a.csv.gz", "CSV, gzip", 20, hashlib.sha256(files["a.csv.gz"]).hexdigest()),
        ("b.parquet", "Parquet", 21, hashlib.sha256(files["b.parquet"]).hexdigest()),
    ]
    assert (train["rows"], held["rows"], held.get("overlapping_rows", 0)) == (30, 10, 0)
    assert train.get("duplicate_rows", 0) + held.get("duplicate_rows", 0) == 10
    assert [Path(row["place"]).name for row in train["bad_rows"]] == ["b.parquet:21"]
    assert ctl.json(*validate, "--set", "train.seed=5")["preparation"]["eval"] == held


def test_values_that_are_no_text_give_the_ids_of_their_spelling(ctl, job_of):
    columns = {
        "9007199254740993": pa.array([2**53 + 1]),
        "0.1": pa.array([0.1], pa.float32()),
        "-0.50": pa.array([Decimal("-0.50")]),
        "2024-05-03 07:00:00": pa.array([datetime(2024, 5, 3, 7)], pa.timestamp("ns")),
        '{"é": [1, 2]}': pa.array([{"é": [1, 2]}]),
    }
    rows = [{"instruction": "Which?", "input": float("nan"), "output": text} for text in columns]
    files = {"rows.json": json.dumps(rows).encode()}
    for index, column in enumerate(columns.values()):
        files[f"{index}.parquet"] = parquet(pa.table({"prompt": ["Which?"], "completion": column}))
    found = previewed(ctl, job_of(files))
    assert found[len(columns) :] == found[: len(columns)]


def test_validate_lists_what_it_did_not_read_and_says_what_parquet_lost(ctl, job_of):
    rows = [chat("Rain?", tool_calls=call(city="Oslo", day=day), at=1) for day in (3, None)]
    job = job_of({"rows.parquet": parquet([row | {"source": "web"} for row in rows])})
    validate = ("validate", job, "--devices", "1x24GiB")
    unread = ctl.json(*validate)["preparation"]["train"]["unread"]
    assert unread == [{"name": "messages[].at", "rows": 2}, {"name": "source", "rows": 2}]
    done = ctl(*validate)
    assert re.search(r"NOT READ.*\n.*messages\[\]\.at +2 *\n.*source +2", done.stdout)
    assert re.search(r"1 row where a null .*\(row 2\)", done.stdout + done.stderr)


def test_a_spreadsheet_gets_its_system_prompt_and_the_format_of_its_prompts(ctl, job_of):
    sheet = {"tickets.csv": b"Export of May\nId,Customer message,Queue\n7,Help,billing\n"}
    keys = {"system": "Be brief.", "prompt_format": "Route: {Customer message}"}
    found = previewed(ctl, job_of(sheet, fields={"completion": "Queue"}, **keys))
    row = chat("Route: Help", content="billing")
    row["messages"].insert(0, {"role": "system", "content": "Be brief."})
    assert found == previewed(ctl, job_of({"rows.jsonl": jsonl([row])}))


def test_by_default_a_row_may_fill_the_context_and_a_longer_one_stops_the_job(ctl, job_of):
    def job(length):
        rows = [{"input_ids": [5] * length}, *[{"input_ids": [5, 6]}] * 30]
        return job_of({"rows.jsonl": jsonl(rows)})

    assert len(previewed(ctl, job(CONTEXT))[0][0]) == CONTEXT
    stderr = ctl("preview", job(CONTEXT + 1), code=2).stderr
    assert f"line 1: it has {CONTEXT + 1} tokens" in stderr and "data.overlong" in stderr


def test_twenty_long_complaints_reach_the_user_on_their_own_lines(ctl, job_of):
    rows = [{f"{i} {'é' * 200} {j}": 1 for j in range(9)} for i in range(30)]
    stderr = ctl("validate", job_of({"rows.jsonl": jsonl([{"text": "a"}, *rows])}), code=2).stderr
    assert re.findall(r"(?m)^(?:.*rows.jsonl:)? *line (\d+): ", stderr) == [
        str(n) for n in range(2, 22)
    ]
    assert "data.on_error" in stderr


MANY = [{"text": f"Row {i}, which is {i * i}"} for i in range(500)]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("x.jsonl", jsonl(MANY)[:-9], "line 500: the file is cut off"),
        ("x.json", json.dumps(MANY).encode()[:-1], "cut off"),
        ("x.json", b'[{"text": "a"},\n {"text": b}]', "line 2: not valid JSON"),
        ("x.csv", table(MANY)[:-5], "line 501: the file is cut off"),
        ("x.jsonl.gz", gzip.compress(jsonl(MANY))[:-4], "gzip data is cut off"),
        ("x.jsonl.zst", zstd(jsonl(MANY))[:-4], "zstd data is cut off"),
        ("x.parquet", parquet(MANY)[:-100], "Parquet file is cut off"),
        ("x.parquet", parquet(MANY, compression="brotli"), "snappy or zstd"),
        ("x.csv", "text\nok\ncafé\n".encode("cp1252"), "line 3: not UTF-8"),
        ("x.txt", "café".encode("utf-16"), "not UTF-8"),
        ("x.xlsx", b"PK\x03\x04" + bytes(40), "Excel workbook"),
        ("x.csv", b"Question;Answer\na;b\n", "data.fields"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_says_why(ctl, job_of, name, content, said):
    stderr = ctl("preview", job_of({name: content}), code=2).stderr
    assert f"{name}: " in stderr and said in stderr


def nested(depth):
    column = pa.array([1])
    for _ in range(depth):
        column = pa.StructArray.from_arrays([column], ["a"])
    return pa.table({"a": column})


def one_list(values):
    return pa.table({"input_ids": pa.ListArray.from_arrays([0, len(values)], values)})


def repeated_text(size, times):
    return pa.DictionaryArray.from_arrays(pa.repeat(0, times), ["x" * size])


def with_a_huge_page():
    """A page header starts with the page's kind and its size, which here becomes 1 GiB."""
    data = parquet(MANY[:1], use_dictionary=False, data_page_version="1.0")
    assert data[4:7] == b"\x15\x00\x15" and data[7] < 0x80
    return data[:7] + b"\x80\x80\x80\x80\x08" + data[8:]


PAST_LIMITS = {
    "rows.jsonl.gz": (lambda: gzip.compress(b'{"text": "a"}\n' * MIB) * 200, "200 times"),
    "blank.jsonl.zst": (lambda: zstd(b"\n" * 16 * MIB) * 1000, "200 times"),
    "row.json.zst": (lambda: zstd(b'[{"text": "' + b"a" * 40 * MIB), "16 MiB"),
    "row.csv.zst": (lambda: zstd(b'text\n"' + b"a\n" * 20 * MIB), "16 MiB"),
    "row.txt.zst": (lambda: zstd(b"a" * 40 * MIB), "16 MiB"),
    "wide.csv.zst": (lambda: zstd(b"text\n" + b"," * 15 * MIB), "20000 columns"),
    "deep.json": (lambda: b'[{"a":' + b"[" * 10**5 + b"]" * 10**5 + b"}]", "100 deep"),
    "deep.parquet": (lambda: parquet(nested(150), store_schema=False), "100 deep"),
    "footer.parquet": (lambda: parquet(MANY)[:-8] + b"\xff\xff\xff\x7fPAR1", "16 MiB"),
    "page.parquet": (with_a_huge_page, "256 MiB"),
    "list.parquet": (lambda: parquet(one_list(pa.nulls(5 * MIB, pa.int8()))), "1048576 values"),
    "row.parquet": (lambda: parquet(one_list(repeated_text(10**5, 10**5))), "16 MiB"),
    "rows.parquet": (lambda: parquet(pa.table({"text": repeated_text(1, 2 * MIB)})), "expands"),
}


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (1024 * MIB, 1024 * MIB))


@pytest.mark.parametrize("name", PAST_LIMITS)
def test_a_file_past_a_limit_is_refused_under_a_memory_cap(trainctl, job_of, name):
    """The private cluster's processes inherit the cap."""
    make, said = PAST_LIMITS[name]
    stderr = trainctl("preview", job_of({name: make()}), code=2, preexec_fn=cap_memory).stderr
    assert f"{name}: " in stderr and said in stderr
