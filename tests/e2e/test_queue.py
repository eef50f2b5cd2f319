"""The order in which jobs run, and what bounds their time and their disk."""

import os
import shutil
import signal
import time

import pytest

from tests.support.cluster import Cluster, wait_until
from tests.support.jobs import Output, run_job, token_rows, write_job
from tests.support.recovery import ranks_of


@pytest.fixture
def submit(tmp_path, tiny_models):
    def start(cluster, name, steps=10**6, **resources):
        train = {"max_steps": steps, "global_batch_size": 16}
        model = tiny_models["llama2"]
        job = write_job(tmp_path / name, model, token_rows(32), train=train, resources=resources)
        return cluster.trainctl("submit", job, "--detach").stdout.strip()

    return start


def await_job(cluster, job_id, condition, what):
    def look():
        job = cluster.trainctl.json("get", job_id)
        return condition(job) and job

    return wait_until(look, what)


def await_steps(cluster, job_id):
    return await_job(cluster, job_id, lambda job: "last_step" in job, "a step")


def await_reason(cluster, job_id, text):
    return await_job(cluster, job_id, lambda job: text in job.get("wait_reason", ""), text)


def blobs(cluster):
    return set((cluster.folder / "state" / "blobs" / "sha256").iterdir())


def test_a_small_job_cannot_take_the_slots_that_a_large_one_waits_for(cluster, submit):
    first = submit(cluster, "first", ranks=1)
    await_steps(cluster, first)
    large = submit(cluster, "large", steps=2, ranks=3)
    await_reason(cluster, large, "needs 3 CPU slots, 2 are free")
    small = submit(cluster, "small", steps=2, ranks=1)
    await_reason(cluster, small, "2 are held for jobs ahead of it")
    assert "held for jobs ahead of it" in cluster.trainctl("get", small).stdout

    cluster.trainctl("cancel", first)
    cluster.trainctl("wait", small)
    large, small = (cluster.trainctl.json("get", job)["attempts"][0] for job in (large, small))
    assert large["start_time"] < small["start_time"]


def test_a_job_whose_rank_crashed_keeps_its_slots_from_a_later_one(cluster, submit):
    first = submit(cluster, "first", ranks=3)
    await_steps(cluster, first)
    later = submit(cluster, "later", ranks=1)
    await_reason(cluster, later, "0 are free")
    os.kill(ranks_of(*cluster.workers)[1], signal.SIGKILL)
    await_job(cluster, first, lambda job: len(job["attempts"]) == 2, "a second attempt")
    assert cluster.trainctl.json("get", later)["attempts"] == []


def test_a_job_leaves_a_worker_that_cannot_prepare_it(cluster, submit):
    (scratch,) = (cluster.folder / "worker-0").iterdir()
    shutil.rmtree(scratch)
    scratch.write_text("no longer a folder")
    job = submit(cluster, "job", steps=2, max_retries=6)
    wait_until(lambda: "failed" in cluster.log("worker-0"), "the first failure")
    cluster.add_worker(slots=1)
    job = cluster.trainctl.json("wait", job)
    assert [rank["worker"] for rank in job["attempts"][-1]["plan"]["ranks"]] == ["worker-1"]


def test_a_preempted_job_loses_no_step_and_spends_no_retry(
    tmp_path, model_root, tiny_models, submit
):
    with Cluster(tmp_path / "cluster", model_root, slots=1) as cluster:
        low = submit(cluster, "low", max_retries=0)
        await_steps(cluster, low)
        high = submit(cluster, "high", steps=2, priority=1)
        cluster.trainctl("wait", high)
        job = await_job(cluster, low, lambda job: len(job["attempts"]) == 2, "a second attempt")
        cause = job["attempts"][0]["interruption"]
        assert cause["reason"] == "preempted"
        assert high in cause["message"]

        resumed_at = job["attempts"][1]["first_step"]
        await_job(cluster, low, lambda job: job["last_step"]["step"] > resumed_at, "more steps")
        cluster.trainctl("cancel", low)
        events = cluster.trainctl.json_lines("watch", low, code=1)
        steps = [event["step"]["step"] for event in events if "step" in event]
        assert steps == list(range(1, len(steps) + 1))


def test_a_job_runs_only_on_workers_with_its_labels(cluster, submit):
    job = submit(cluster, "job", steps=2, selector={"zone": "east"})
    await_reason(cluster, job, "no connected worker has device cpu and label zone=east")
    cluster.add_worker(1, flags={"label": "zone=east"})
    cluster.trainctl("wait", job)
    (rank,) = cluster.trainctl.json("get", job)["attempts"][0]["plan"]["ranks"]
    assert rank["worker"] == "worker-1"


def test_a_job_past_its_time_fails_and_keeps_what_it_has_learned(cluster, submit, tmp_path):
    job_id = submit(cluster, "job", max_run_time="10s")
    errors = cluster.trainctl("wait", job_id, code=1).stderr
    job = cluster.trainctl.json("get", job_id)
    assert job["error"]["reason"] == "time_limit"
    step = job["last_step"]["step"]
    assert f"trainctl fetch {job_id} --checkpoint {step} " in errors
    cluster.trainctl("fetch", job_id, "--checkpoint", step, "--out", tmp_path / "out")
    assert (Output(tmp_path / "out").adapter / "adapter_model.safetensors").exists()


def test_deleting_a_job_frees_its_files_but_none_that_another_needs(cluster, tiny_models, tmp_path):
    def run(name, seed):
        train = {"max_steps": 3, "checkpoint_every": 1, "seed": seed}
        model = tiny_models["llama2"]
        return run_job(cluster.trainctl, tmp_path / name, model, token_rows(8), train=train)

    kept = run("kept", 1)
    before = blobs(cluster)
    deleted = run("deleted", 2)
    assert blobs(cluster) > before
    cluster.trainctl("delete", deleted.summary["id"])
    assert blobs(cluster) == before
    cluster.trainctl("fetch", kept.summary["id"], "--out", tmp_path / "again")
    assert Output(tmp_path / "again").metrics == kept.metrics


def test_retention_removes_ended_jobs_and_stray_files_only(tmp_path, model_root, submit):
    with Cluster(tmp_path / "cluster", model_root, workers=0, flags={"retention": "2s"}) as cluster:
        waiting = submit(cluster, "waiting")
        (needed,) = blobs(cluster)
        old, fresh = needed.with_name("0" * 64), needed.with_name("1" * 64)
        broken_off = needed.parents[1] / "partial" / ("2" * 64)
        for path in (old, fresh, broken_off):
            path.touch()
        for path in (needed, old, broken_off):
            os.utime(path, (time.time() - 25 * 3600,) * 2)
        wait_until(lambda: not old.exists() and not broken_off.exists(), "the sweep")

        ended = submit(cluster, "ended")
        cluster.trainctl("cancel", ended)
        wait_until(lambda: cluster.trainctl("get", ended, code=None).returncode == 2, "deletion")
        assert [job["id"] for job in cluster.trainctl.json("list")] == [waiting]
        assert {needed, fresh} <= blobs(cluster)
