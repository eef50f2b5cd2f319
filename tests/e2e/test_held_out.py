"""A job says which rows it held out, and `preview` shows them."""

import gzip
import hashlib
import json
import re
from pathlib import Path

import pytest

from tests.support.data_files import parquet, table
from tests.support.jobs import Output, read_rows, write_job

ROWS = [{"prompt": f"What follows {n}?", "completion": f"It is\n{n + 1}."} for n in range(48)]
PARTS = {
    "a.csv.gz": ROWS[:12],
    "b.json": ROWS[12:24],
    "c.json": ROWS[24:36],
    "d.parquet": ROWS[36:],
}
FILES = {
    "a.csv.gz": gzip.compress(table(PARTS["a.csv.gz"])),
    "b.json": json.dumps(PARTS["b.json"], indent=2).encode(),
    "c.json": json.dumps(PARTS["c.json"]).encode(),
    "d.parquet": parquet(PARTS["d.parquet"]),
}
# From a row's number in its file.
LINES = {
    "a.csv.gz": lambda row: 2 * row,
    "b.json": lambda row: 4 * row - 2,
    "c.json": lambda row: 1,
    "d.parquet": lambda row: None,
}


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny_models):
    folder = tmp_path_factory.mktemp("held-out")
    for name, content in FILES.items():
        (folder / name).write_bytes(content)
    data = {"train": list(FILES), "eval_fraction": 0.5}
    train = {"max_steps": 1, "allow_untrained_loss": True}
    return write_job(folder, tiny_models["chat"], [], data=data, train=train)


@pytest.fixture(scope="module")
def output(shared_cluster, job):
    stdout = shared_cluster.trainctl("submit", job).stdout
    assert re.search(r"held out +\S*held_out\.jsonl\n", stdout)
    return Output(job.parent / "out")


def index_of(folder):
    return json.loads((folder / "held_out_index.json").read_text())


def test_the_index_names_each_row_by_its_file_and_line(output):
    index, rows = index_of(output.folder), read_rows(output.folder / "held_out.jsonl")
    assert index["format_version"] == 1
    assert [(Path(file["name"]).name, file["sha256"]) for file in index["files"]] == [
        (name, hashlib.sha256(content).hexdigest()) for name, content in FILES.items()
    ]
    assert len(rows) == output.summary["data"]["eval"]["rows"] == len(ROWS) // 2
    assert {Path(place["file"]).name for place in index["rows"]} == FILES.keys()
    for place, row in zip(index["rows"], rows, strict=True):
        name = Path(place["file"]).name
        assert place["line"] == LINES[name](place["row"])
        assert list(row.values()) == list(PARTS[name][place["row"] - 1].values())


def test_preview_has_the_same_rows_and_they_are_the_ones_never_trained(shared_cluster, job, output):
    trainctl = shared_cluster.trainctl
    held = trainctl.json_lines("preview", job, "--eval")
    assert [row.pop("place") for row in held] == index_of(output.folder)["rows"]
    trained = trainctl.json_lines("preview", job)
    assert len(trained) == len(held) and not any(row in trained for row in held)

    again = write_job(
        job.parent / "again",
        output.summary["job"]["model"]["source"],
        [{"prompt": "Another?", "completion": "Yes."}],
        data={"eval": output.folder / "held_out.jsonl"},
    )
    as_eval = trainctl.json_lines("preview", again, "--eval")
    assert [row.pop("place")["line"] for row in as_eval] == list(range(1, len(held) + 1))
    assert as_eval == held


def test_preview_heads_each_row_with_its_place(shared_cluster, job, output):
    shown = shared_cluster.trainctl("preview", job, "--eval", "--rows", 0)
    places = index_of(output.folder)["rows"]
    first, last = places[0], places[-1]
    assert f"row 1 ({first['file']}:{first['line']}): " in shown.stdout
    assert f"row {len(places)} ({last['file']}, row {last['row']}): " in shown.stdout
    assert f"Showed {len(places)} of {len(places)} rows" in shown.stderr


def test_preview_needs_evaluation_rows_to_show_them(shared_cluster, short_job):
    refused = shared_cluster.trainctl("preview", short_job, "--eval", code=2)
    assert "set data.eval or data.eval_fraction" in refused.stderr


def quoting_files(folder):
    files = filter(Path.is_file, folder.rglob("*"))
    return {file.relative_to(folder) for file in files if b"What follows" in file.read_bytes()}


def test_no_row_is_in_the_adapters_folder_and_none_anywhere_if_the_job_says_so(
    shared_cluster, job, output, tmp_path
):
    assert quoting_files(output.folder) and not quoting_files(output.adapter)
    settings = ("--set", "output.include_rows=false", "--set", f"output.dir={tmp_path}")
    printed = shared_cluster.trainctl("submit", job, *settings).stdout
    assert "What follows" not in printed and not quoting_files(tmp_path)
    assert index_of(tmp_path) == index_of(output.folder)


def test_a_job_never_replaces_the_held_out_rows_that_it_reads(shared_cluster, job, output):
    rows = f"data.train={output.folder / 'held_out.jsonl'}"
    refused = shared_cluster.trainctl("submit", job, "--overwrite", "--set", rows, code=2)
    assert "the results would replace" in refused.stderr


@pytest.mark.parametrize("setting", ["data.system=Be brief.", "data.prompt_format=Ask: {prompt}"])
def test_the_jobs_own_words_do_not_change_which_rows_are_held_out(
    shared_cluster, job, output, setting
):
    held = shared_cluster.trainctl.json_lines("preview", job, "--eval", "--set", setting)
    assert [row["place"] for row in held] == index_of(output.folder)["rows"]
