"""A job of preferences that is paused goes on with the reference that it began with."""

import json

import pytest

from tests.support.jobs import run_job, token_rows, write_job
from tests.support.preferences import preference_rows
from tests.support.recovery import Job, assert_same_run, weights


@pytest.mark.parametrize(("objective", "continues"), [("dpo", True), ("kto", False)])
def test_to_the_same_bytes(shared_cluster, tiny_models, tmp_path, objective, continues):
    model, lora = tiny_models["llama2"], {}
    if continues:
        first = run_job(shared_cluster.trainctl, tmp_path / "sft", model, token_rows(64))
        lora = {"init_from": first.adapter}
    path = write_job(
        tmp_path / "job",
        model,
        preference_rows(objective, 1200),
        preference_rows(objective, 20, seed=1),
        lora=lora,
        train={"objective": objective, "epochs": 2, "global_batch_size": 12},
        resources={"ranks": 2, "sharding": "full_shard"},
    )
    unbroken = Job(shared_cluster, path).finish(tmp_path / "unbroken")
    job = Job(shared_cluster, path)
    job.pause()
    job("resume")
    resumed = job.finish(tmp_path / "resumed")
    assert resumed.summary["attempts"][1]["first_step"] > 1
    assert_same_run(resumed, unbroken)
    assert resumed.metrics[-1]["eval_loss"] == unbroken.metrics[-1]["eval_loss"]


def test_a_pause_keeps_what_the_initial_adapter_has_scored(shared_cluster, tiny_models, tmp_path):
    model = tiny_models["llama2"]
    first = run_job(shared_cluster.trainctl, tmp_path / "sft", model, token_rows(64))
    path = write_job(
        tmp_path / "job",
        model,
        preference_rows("dpo", 6000),
        lora={"init_from": first.adapter},
        train={"objective": "dpo", "global_batch_size": 40},
        resources={"ranks": 2, "sharding": "full_shard"},
    )
    unbroken = Job(shared_cluster, path).finish(tmp_path / "unbroken")
    job = Job(shared_cluster, path)
    job.await_event("progress", where=lambda progress: progress["phase"] == "reference")
    paused = json.loads(job("pause", "--json").stdout)
    assert [kept["step"]["step"] for kept in paused["checkpoints"]] == [0]
    job("fetch", "--checkpoint", 0, "--out", tmp_path / "start")
    assert weights(tmp_path / "start") == weights(first.folder)
    job("resume")
    assert_same_run(job.finish(tmp_path / "resumed"), unbroken)

    moved = Job(shared_cluster, path)
    moved.pause()
    moved("resume", "--ranks", 3)
    losses = [line["loss"] for line in moved.finish(tmp_path / "moved").metrics]
    assert losses == pytest.approx([line["loss"] for line in unbroken.metrics], abs=1e-3)
