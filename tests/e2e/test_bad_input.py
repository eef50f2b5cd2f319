"""What a user gets wrong stops early, with the place, the cure and the right exit code."""

import shutil
import socket
from pathlib import Path

import pytest

from tests.support.jobs import token_rows, write_job


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ([], "a verb is needed"),
        (["sumbit"], "sumbit"),
        (["get"], "JOB is required"),
        (["list", "--limit", "0"], "at least 1"),
        (["list", "--server", "nowhere"], "HOST:PORT"),
        (["list", "--server", "unix:"], "unix:PATH"),
        (["submit", "missing.yaml"], "missing.yaml: No such file"),
        (["submit", "job.yaml", "--detach"], "--detach needs a server"),
        (["submit", "job.yaml", "--request-id", "a"], "--request-id needs a server"),
        (["submit", "job.yaml", "--request-id", ""], "must not be empty"),
        (["list", "--state", "done"], "--state takes queued, "),
        (["list", "--label", "team"], "--label takes NAME=VALUE"),
        (["validate", "job.yaml", "--devices", "8x80"], "as in 8x80GiB"),
        (["generate", "--model", "a/b"], "--prompt is required"),
    ],
)
def test_bad_usage_exits_2(trainctl, tmp_path, words, said):
    result = trainctl(*words, code=2, cwd=tmp_path)
    assert said in result.stderr and result.stdout == ""


def test_help_and_the_version_are_results(trainctl):
    assert "--profile" in trainctl("submit", "--help").stdout
    assert trainctl("--version").stdout.startswith("trainctl 0.")


def test_a_coordinator_that_cannot_be_reached_exits_3(trainctl):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        assert address in trainctl("--server", address, "list", code=3).stderr


def test_global_flags_work_before_and_after_the_verb(trainctl, shared_cluster):
    flags = ("--json", "--server", shared_cluster.address)
    for words in ((*flags, "workers"), ("workers", *flags)):
        assert '"name":"worker-0"' in trainctl(*words, env={"TRAIND_SERVER": "unused"}).stdout


def test_a_bad_job_file_stops_before_any_cluster_starts(trainctl, tmp_path):
    (tmp_path / "job.yaml").write_text("train:\n  gradient_accumulation_steps: 4\n  \x1b[2J: 1\n")
    stderr = trainctl("submit", "job.yaml", code=2, cwd=tmp_path).stderr
    assert "job.yaml:2" in stderr and "train.global_batch_size" in stderr and "\x1b" not in stderr
    assert not trainctl.state_home.exists()


@pytest.mark.parametrize("verb", ["submit", "validate", "preview"])
def test_an_unreadable_row_is_named_by_its_line(trainctl, short_job, verb):
    with (short_job.parent / "train.jsonl").open("a") as rows:
        rows.write('{"input_ids": [1, 2\n')
    stderr = trainctl(verb, short_job, code=2).stderr
    assert "train.jsonl: line 9:" in stderr and "step 1/" not in stderr
    assert not (short_job.parent / "out").exists()


def test_a_missing_model_folder_is_named(trainctl, short_job, tmp_path):
    missing = tmp_path / "no-model"
    result = trainctl("submit", short_job, "--set", f"model.source={missing}", code=2)
    assert str(missing) in result.stderr


def test_a_config_without_weights_is_enough_only_for_devices_that_are_not_there(
    trainctl, tiny_models, tmp_path
):
    (tmp_path / "model").mkdir()
    shutil.copy(tiny_models["llama2"] / "config.json", tmp_path / "model")
    job = write_job(tmp_path, "model", token_rows(4))
    assert "fits these devices" in trainctl("validate", job, "--devices", "2x24GiB").stdout
    for verb in ("validate", "submit"):
        assert "model.safetensors" in trainctl(verb, job, code=2).stderr


def test_a_gated_model_needs_its_token_and_a_missing_one_is_named(
    trainctl, hub, tiny_models, tmp_path
):
    commit = hub.publish("lab/gated", tiny_models["llama2"], token="letmein")
    job = write_job(tmp_path, "lab/gated", token_rows(4))
    assert "HF_TOKEN" in trainctl("submit", job, code=2, env=hub.env).stderr
    missing = trainctl("submit", job, "--set", "model.source=lab/gone", code=2, env=hub.env)
    assert "lab/gone" in missing.stderr
    done = trainctl.json("submit", job, env=hub.env | {"HF_TOKEN": "letmein"})
    assert (done["state"], done["spec"]["model"]["revision"]) == ("SUCCEEDED", commit)


def test_old_results_are_replaced_only_when_asked_and_only_by_new_ones(trainctl, short_job):
    out = short_job.parent / "out"
    trainctl("submit", short_job, "--set", "output.merged=true")
    summary = (out / "summary.json").read_text()
    (out / "notes.txt").write_text("mine")
    assert "--overwrite" in trainctl("submit", short_job, code=2).stderr
    assert len(trainctl.json("list")) == 1

    bad = ("--set", "lora.target_modules=v_porj")
    failed = trainctl.json("submit", short_job, "--overwrite", *bad, code=2)
    assert (failed["state"], failed["error"]["reason"]) == ("FAILED", "bad_input")
    trainctl("fetch", failed["id"], "--out", out, "--overwrite", code=2)
    assert (out / "summary.json").read_text() == summary and (out / "merged").exists()

    trainctl("submit", short_job, "--overwrite")
    assert (out / "summary.json").read_text() != summary and not (out / "merged").exists()
    assert (out / "notes.txt").read_text() == "mine"


def test_results_that_cannot_be_written_are_an_error(trainctl):
    with Path("/dev/full").open("w") as full:
        assert "cannot write" in trainctl("list", stdout=full, code=1).stderr
