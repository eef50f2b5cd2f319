"""Each verb, on a job that has succeeded, both with a server and on a private cluster."""

import json
import re

import pytest

from tests.support.scalars import by_layer, float32, read_scalars


def files_in(folder):
    return {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_submit_puts_results_on_stdout_and_plain_progress_on_stderr(finished):
    assert "SUCCEEDED" in finished.stdout and str(finished.output.folder) in finished.stdout
    steps = re.findall(r"^step (\d+)/40  loss ([\d.]+)", finished.stderr, re.MULTILINE)
    assert steps == [(str(m["step"]), f"{m['loss']:.4f}") for m in finished.output.metrics]
    assert "\x1b" not in finished.stdout + finished.stderr
    assert ("private cluster" in finished.stderr) == (finished.trainctl.server is None)


def test_submit_fetches_every_output(finished):
    assert files_in(finished.output.folder).keys() >= {
        "adapter/adapter_config.json",
        "adapter/adapter_model.safetensors",
        "adapter/tokenizer.json",
        "metrics.jsonl",
        "deltas.jsonl",
        "summary.json",
        "report.html",
    }


def test_tensorboard_reads_every_metric_and_each_layers_deltas(finished):
    scalars = read_scalars(finished.output.folder / "tensorboard")
    lines = finished.output.metrics
    assert {"loss", "token_accuracy"} <= lines[0].keys()
    for key in lines[0].keys() - {"step", "time"}:
        expected = [(line["step"], line["time"], float32(line[key])) for line in lines]
        assert scalars.pop(f"train/{key}") == expected
    for (step, layer), (delta, ratio) in by_layer(finished.output.deltas).items():
        for tag, value in (("layer_delta", delta), ("layer_ratio", ratio)):
            assert scalars[f"{tag}/{layer:03}"].pop(0)[::2] == (step, pytest.approx(value, 1e-6))
    assert not any(scalars.values())


def test_a_profile_shows_ops_and_the_transport_and_names_its_trace(finished):
    profile = finished.stdout.partition("Where a step's time goes")[2]
    shares = [float(share) for share in re.findall(r" ([\d.]+)%$", profile, re.MULTILINE)]
    assert len(shares) > 3 and sum(shares) == pytest.approx(100, abs=2)
    assert re.search(r"transport +ucc, measured at [\d.]+ \w+/s", finished.stdout)
    trace = finished.output.folder / "trace.json"
    assert str(trace) in finished.stdout
    assert {event["pid"] for event in json.loads(trace.read_text())["traceEvents"]} == {0, 1}


def test_get_and_list_describe_the_job(finished):
    job = finished.trainctl.json("get", finished.id)
    assert (job["id"], job["state"], job["last_step"]["step"]) == (finished.id, "SUCCEEDED", 40)
    assert job["checks"] == finished.output.summary["checks"]
    assert "2 ranks on CPU, full_shard" in finished.trainctl("get", finished.id).stdout
    assert [job["id"] for job in finished.trainctl.json("list")] == [finished.id]
    assert re.search(rf"{finished.id} +SUCCEEDED +40/40 .* sky\n", finished.trainctl("list").stdout)


def test_watch_and_wait_replay_a_job_that_has_ended(finished):
    events = finished.trainctl.json_lines("watch", finished.id)
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))
    losses = [event["step"]["loss"] for event in events if "step" in event]
    assert losses == [line["loss"] for line in finished.output.metrics]
    assert events[-1]["state"]["state"] == "SUCCEEDED"
    assert "step 1/40" in finished.trainctl("watch", finished.id).stdout
    assert finished.trainctl("wait", finished.id).stdout == "SUCCEEDED\n"
    assert finished.trainctl.json("wait", finished.id)["state"] == "SUCCEEDED"


def test_logs_are_the_same_as_text_and_as_json(finished):
    texts = [line["text"] for line in finished.trainctl.json_lines("logs", finished.id)]
    lines = finished.trainctl("logs", "--follow", finished.id).stdout.splitlines()
    assert texts and all(line.endswith(text) for line, text in zip(lines, texts, strict=True))


def test_deltas_equal_the_output_file_and_are_drawn_by_layer_and_module(finished):
    lines = finished.trainctl.json_lines("deltas", finished.id)
    for line, stored in zip(lines, finished.output.deltas, strict=True):
        assert line.pop("module") == stored.pop("module")
        assert line == pytest.approx(stored, rel=1e-6)
    drawn = finished.trainctl("deltas", finished.id, "--step", 7, "--measure", "b_delta").stdout
    assert re.search(r"q +k +v +o +gate +up +down\n", drawn)
    cells = [float(cell) for cell in re.findall(r"[·░▒▓█](\d\S+)", drawn)]
    assert cells == pytest.approx([d["b_delta"] for d in lines if d["step"] == 7], rel=0.01)
    assert "adapter_ratio at step 40" in finished.trainctl("deltas", finished.id).stdout
    assert "step 41" in finished.trainctl("deltas", finished.id, "--step", 41, code=2).stderr


def test_report_makes_the_page_again_and_replaces_only_its_own_unasked(finished, tmp_path):
    fetched = finished.output.folder / "report.html"
    assert str(fetched) in finished.stdout
    name = f"report-{finished.id}.html"
    (tmp_path / name).write_text("older")
    assert finished.trainctl("report", finished.id, cwd=tmp_path).stdout == f"{name}\n"
    assert (tmp_path / name).read_text() == fetched.read_text()

    mine = tmp_path / "mine.html"
    mine.write_text("mine")
    report = ("report", finished.id, "--out", mine)
    assert "--overwrite" in finished.trainctl(*report, code=2).stderr
    assert mine.read_text() == "mine"
    made = finished.trainctl.json(*report, "--overwrite")
    assert made == {"id": finished.id, "state": "SUCCEEDED", "steps": 40, "report": str(mine)}
    assert mine.read_text() == fetched.read_text()
    refused = finished.trainctl("report", finished.id, "--out", mine / "a.html", code=2)
    assert "not a folder" in refused.stderr


def test_fetch_gives_the_same_files_and_overwrites_only_when_told(finished, tmp_path):
    out = tmp_path / "copy"
    fetched = finished.trainctl.json("fetch", finished.id, "--out", "copy", cwd=tmp_path)
    assert fetched["output_dir"] == str(out)
    assert files_in(out) == files_in(finished.output.folder)
    (out / "adapter" / "notes.txt").write_text("mine")
    assert "--overwrite" in finished.trainctl("fetch", finished.id, "--out", out, code=2).stderr
    finished.trainctl("fetch", finished.id, "--out", out, "--overwrite")
    assert files_in(out) == files_in(finished.output.folder) | {"adapter/notes.txt": b"mine"}
    (out / "gguf").mkdir()
    again = finished.trainctl("fetch", finished.id, "--out", out, "--overwrite")
    assert "gguf is not of the new adapter" in again.stderr


def test_cancelling_a_job_that_has_succeeded_fails(finished):
    finished.trainctl("cancel", finished.id, code=1)
    assert finished.trainctl.json("get", finished.id)["state"] == "SUCCEEDED"


def test_an_unknown_job_is_bad_input(finished):
    for verb in ("get", "watch", "wait", "logs", "deltas", "report", "cancel"):
        result = finished.trainctl(verb, "0123456789", code=2)
        assert "0123456789" in result.stderr and result.stdout == ""


def test_workers_have_their_slots_free(finished):
    (worker,) = finished.trainctl.json("workers")
    assert worker["free_slots"] == worker["slots"] > 0
    assert worker["device_name"] in finished.trainctl("workers").stdout


def test_validate_prints_each_ranks_plan_and_creates_no_job(finished):
    plan = finished.trainctl.json("validate", finished.job_file)["plan"]
    planned = [rank["base_bytes"] for rank in finished.output.summary["plan"]["ranks"]]
    assert [rank["base_bytes"] for rank in plan["ranks"]] == planned
    text = finished.trainctl("validate", finished.job_file).stdout
    assert re.search(r"RANK .* BUDGET.*\n +0 .*\n +1 ", text) and "assistant turn" in text
    assert len(finished.trainctl.json("list")) == 1


def test_validate_plans_for_devices_that_are_not_there(finished):
    devices = ("validate", finished.job_file, "--devices", "1x80GiB,2x40GiB")
    plan = finished.trainctl.json(*devices)["plan"]
    assert [rank["budget_bytes"] >> 30 for rank in plan["ranks"]] == [80, 40, 40]
    text = finished.trainctl(*devices).stdout
    assert re.search(r"moved to each rank.*\(calculated\)", text)
    assert "Expected scaling (calculated" in text
    refused = finished.trainctl("validate", finished.job_file, "--devices", "1x1MiB", code=2)
    assert "needs" in refused.stderr


def test_preview_marks_exactly_the_answers(finished, tiny_models):
    from tokenizers import Tokenizer

    answers = ["The sky is blue.<|over|>", "It is Paris.<|over|>"]
    assert (
        re.findall("⟦(.*?)⟧", finished.trainctl("preview", finished.job_file).stdout)[1:] == answers
    )
    tokenizer = Tokenizer.from_file(str(tiny_models["chat"] / "tokenizer.json"))
    rows = finished.trainctl.json_lines("preview", finished.job_file)
    trained = [[label for label in row["labels"] if label != -100] for row in rows]
    assert [tokenizer.decode(ids, skip_special_tokens=False) for ids in trained] == answers
    assert finished.trainctl.json_lines("preview", finished.job_file, "--rows", 1) == rows[:1]


@pytest.mark.parametrize("finished", ["private"], indirect=True)
def test_an_adapter_and_its_merge_answer_as_they_were_taught(finished, tiny_models, tmp_path):
    trainctl, base = finished.trainctl, tiny_models["chat"]
    ask = ("generate", "--prompt", "What is the capital of France?", "--max-new-tokens", 20)
    adapter = ("--adapter", finished.output.adapter)
    assert "Paris" not in trainctl(*ask, "--model", base, errors="replace").stdout
    assert trainctl(*ask, "--model", base, *adapter).stdout == "It is Paris.\n"
    merge = ("merge", "--model", base, *adapter, "--out", "merged")
    assert trainctl.json(*merge, cwd=tmp_path)
    trainctl(*merge, cwd=tmp_path, code=2)
    trainctl(*merge, "--overwrite", cwd=tmp_path)
    assert "It is Paris." in trainctl.json(*ask, "--model", "merged", cwd=tmp_path).values()
