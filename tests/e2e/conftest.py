"""Jobs for the end-to-end tests."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cluster import Cluster
from tests.support.faulty_disk import FaultyDisk
from tests.support.jobs import Output, token_rows, write_job
from tests.support.trainctl import Trainctl

CHAT_ROWS = [
    {"prompt": "What is the colour of the sky?", "completion": "The sky is blue."},
    {"prompt": "What is the capital of France?", "completion": "It is Paris."},
]


@pytest.fixture
def short_job(tmp_path, tiny_models):
    return write_job(
        tmp_path / "short", tiny_models["llama2"], token_rows(8), train={"max_steps": 2}
    )


@pytest.fixture
def endless_job(tmp_path, tiny_models):
    """It runs until it is stopped."""
    train = {"max_steps": 10**6, "global_batch_size": 64}
    return write_job(tmp_path / "endless", tiny_models["llama2"], token_rows(64), train=train)


@pytest.fixture
def waiting_job(tmp_path):
    """No worker has its selector, so it stays queued until it is stopped."""
    resources = {"selector": {"pool": "none"}}
    return write_job(tmp_path / "waiting", "lab/unused", token_rows(2), resources=resources)


@pytest.fixture
def coordinator(tmp_path, model_root):
    """Starts clusters that have no worker, taking Cluster's options."""
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(
            Cluster(tmp_path / "cluster", model_root, workers=0, **options)
        )


@pytest.fixture
def disk(tmp_path):
    return FaultyDisk(tmp_path / "disk")


@pytest.fixture
def faulty_cluster(tmp_path, model_root, disk):
    with Cluster(tmp_path / "cluster", model_root, env=disk.env) as running:
        yield running
        disk.heal()


@dataclass
class Finished:
    trainctl: Trainctl
    job_file: Path
    id: str
    stdout: str
    stderr: str
    output: Output


@pytest.fixture(scope="session", params=["private", "server"])
def finished(request, tmp_path_factory, tiny_models, model_root):
    """A profiled job of 40 steps on two sharded ranks, which has learned CHAT_ROWS by heart."""
    folder = tmp_path_factory.mktemp("finished")
    job = write_job(
        folder,
        tiny_models["chat"],
        CHAT_ROWS,
        name="sky",
        train={
            "max_steps": 40,
            "global_batch_size": 2,
            "learning_rate": 1e-2,
            "allow_untrained_loss": True,
        },
        resources={"ranks": 2, "sharding": "full_shard"},
    )

    def run(trainctl):
        result = trainctl("submit", job, "--profile")
        output = Output(folder / "out")
        return Finished(trainctl, job, output.summary["id"], result.stdout, result.stderr, output)

    if request.param == "private":
        yield run(Trainctl(folder / "state-home"))
    else:
        with Cluster(folder / "cluster", model_root) as cluster:
            yield run(cluster.trainctl)
