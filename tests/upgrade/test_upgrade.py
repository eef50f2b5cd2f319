"""Today's programs on the state folders of releases, which save_state.py made."""

import re
import tarfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load

from tests.support.cluster import Cluster
from tests.support.database import overwrite_last_page
from tests.support.jobs import Output
from tests.support.recovery import assert_only_steps_since_a_checkpoint_were_repeated, weights
from tests.upgrade.save_state import MODEL, STEPS

# All is in fp32, so another CPU or another kernel changes only the order of sums.
TOLERANCE = 1e-4


@pytest.fixture(params=["c1ae20c"])
def release(request, tmp_path, hub):
    """Its stored files are decades old, so any that is taken for unneeded goes at once."""
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as tar:
        tar.extractall(tmp_path / "release", filter="data")
    hub.publish(MODEL, tmp_path / "release/model")
    return tmp_path / "release"


@pytest.fixture
def cluster(release, tmp_path, hub):
    with Cluster(release, tmp_path, env=hub.env) as running:
        yield running


def jobs_of(cluster):
    listed = cluster.trainctl.json("list")
    return {job["spec"]["name"]: job for job in listed if not job.get("parent_id")}


def fetch(cluster, name):
    """Returns the results of today's programs, and those of the release's."""
    cluster.trainctl("fetch", jobs_of(cluster)[name]["id"], "--out", cluster.folder / name)
    return Output(cluster.folder / name), Output(cluster.folder / "expected" / name)


def resume(cluster, name):
    for verb in ("resume", "wait"):
        cluster.trainctl(verb, jobs_of(cluster)[name]["id"])
    return fetch(cluster, name)


def files_of(output):
    files = filter(Path.is_file, output.folder.rglob("*"))
    return {file.relative_to(output.folder): file.read_bytes() for file in files}


def assert_same_curves(output, expected):
    for key in ("step", "tokens", "learning_rate", "loss", "eval_loss"):
        ours, theirs = ([line.get(key, 0) for line in each.metrics] for each in (output, expected))
        assert ours == pytest.approx(theirs, rel=TOLERANCE), key


def assert_same_adapter(output, expected):
    ours, theirs = load(weights(output.folder)), load(weights(expected.folder))
    assert ours.keys() == theirs.keys()
    for name, tensor in theirs.items():
        assert np.linalg.norm(ours[name] - tensor) <= TOLERANCE * np.linalg.norm(tensor), name


def test_every_job_is_listed_and_the_finished_one_is_whole(cluster):
    jobs = jobs_of(cluster)
    states = {name: cluster.trainctl.json("get", job["id"])["state"] for name, job in jobs.items()}
    assert states == {"finished": "SUCCEEDED", "paused": "PAUSED", "sweep": "PAUSED"}
    trials = cluster.trainctl.json("list", "--parent", jobs["sweep"]["id"])
    assert [trial["state"] for trial in trials] == ["PAUSED"] * 3
    assert "step 5 of 5" in cluster.trainctl("logs", jobs["finished"]["id"]).stdout
    output, expected = fetch(cluster, "finished")
    assert files_of(output) == files_of(expected)


def test_the_stored_jobs_have_reports(cluster, tmp_path):
    for name, job in jobs_of(cluster).items():
        cluster.trainctl("report", job["id"], "--out", tmp_path / f"{name}.html")
        assert job["id"] in (tmp_path / f"{name}.html").read_text()
    finished = jobs_of(cluster)["finished"]["id"]
    loss = Output(cluster.folder / "expected/finished").metrics[-1]["eval_loss"]
    assert re.search(
        rf"AFTER STEP 5\nloss .* {loss:.4f}\n", cluster.trainctl("get", finished).stdout
    )


def test_the_paused_job_goes_on_from_its_checkpoint(cluster, tmp_path):
    job = jobs_of(cluster)["paused"]
    step = job["last_step"]["step"]
    assert 0 < step < STEPS
    cluster.trainctl("fetch", job["id"], "--checkpoint", step, "--out", tmp_path / "so-far")
    assert load(weights(tmp_path / "so-far"))
    output, expected = resume(cluster, "paused")
    assert [attempt["first_step"] for attempt in output.summary["attempts"]] == [1, step + 1]
    assert_same_curves(output, expected)
    assert_same_adapter(output, expected)
    events = cluster.trainctl.json_lines("watch", job["id"])
    assert_only_steps_since_a_checkpoint_were_repeated(events)


def test_the_paused_sweep_comes_to_the_same_ranking(cluster):
    output, expected = resume(cluster, "sweep")
    assert output.summary["sweep"]["best_trial"] == expected.summary["sweep"]["best_trial"]
    assert_same_adapter(output, expected)
    for number in "123":
        ours, theirs = (Output(each.folder / "trials" / number) for each in (output, expected))
        assert_same_curves(ours, theirs)
        starts = [[a["first_step"] for a in each.summary["attempts"]] for each in (ours, theirs)]
        assert starts[0] == starts[1]


def test_a_stored_sweep_keeps_the_defaults_of_its_release(cluster):
    spec = cluster.trainctl.json("get", jobs_of(cluster)["sweep"]["id"])["spec"]
    data = {key: spec["data"][key] for key in ("max_length", "overlong", "eval_overlap")}
    assert data == {"max_length": 2048, "overlong": "drop", "eval_overlap": "keep"}
    assert spec["lora"]["train_unlearned_tokens"] is False
    assert spec["lora"]["include_experts"] is False
    assert spec["train"]["share_prefixes"] is False


def test_a_damaged_database_is_salvaged_and_then_upgraded(release, tmp_path, hub):
    overwrite_last_page(release / "state", "jobs_by_end_time")
    with Cluster(release, tmp_path, env=hub.env) as cluster:
        assert "had damaged pages" in cluster.log("traind")
        assert_same_adapter(*resume(cluster, "paused"))
