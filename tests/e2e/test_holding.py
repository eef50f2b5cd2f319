"""Offload and hybrid sharding change where the base lies, and nothing that a job computes."""

import shutil

import pytest

from tests.support.cluster import Cluster
from tests.support.hosts import HostedCluster, Network
from tests.support.jobs import run_job, token_rows
from tests.support.models import save_random_model

STEPS = 6
ROWS = token_rows(14, seed=3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Deep enough for offloaded inputs to take turns, and far larger than its adapters."""
    sizes = {"hidden_size": 128, "intermediate_size": 350, "num_hidden_layers": 6}
    folder = tmp_path_factory.mktemp("deep")
    return save_random_model(folder, model_type="llama", initializer_range=0.08, **sizes)


@pytest.fixture(scope="module")
def run(model, tmp_path_factory):
    def run_on(cluster, steps=STEPS, **resources):
        return run_job(
            cluster.trainctl,
            tmp_path_factory.mktemp("job"),
            model,
            ROWS,
            model={"dtype": "fp32"},
            lora={"r": 4, "dropout": 0.1},
            train={
                "max_steps": steps,
                "global_batch_size": 6,
                "learning_rate": 2e-3,
                "schedule": "constant",
                "warmup_steps": 0,
            },
            resources=resources,
        )

    return run_on


def curve(output):
    return [line[key] for line in output.metrics[:STEPS] for key in ("loss", "grad_norm")]


@pytest.fixture(scope="module")
def alone(run, shared_cluster):
    return curve(run(shared_cluster, ranks=1))


def test_offload_changes_no_bit(run, shared_cluster, alone):
    output = run(shared_cluster, ranks=1, offload="always")
    assert output.summary["plan"]["offload_base"]
    assert output.summary["plan"]["offload_activations"]
    assert curve(output) == alone


def test_uneven_nodes_with_offload_train_as_one_rank_does(run, alone, tmp_path, model_root):
    with Cluster(tmp_path / "cluster", model_root, slots=2) as cluster:
        cluster.add_worker(slots=1)
        output = run(cluster, ranks=3, sharding="hybrid", offload="always")
    assert curve(output) == pytest.approx(alone, rel=2e-5)
    small, other, whole = sorted(rank["base_bytes"] for rank in output.summary["ranks"])
    assert small == other == pytest.approx(whole / 2, rel=0.01)


def test_only_the_adapters_sum_crosses_between_two_nodes_of_two(
    run, alone, model, model_root, tmp_path
):
    more_steps = 12
    with Network(2, private=model_root) as network:
        shutil.copytree(model, network.hosts[0].path(model))
        flags = {"listen": f"{Network.HUB_ADDRESS}:0", "insecure": True}
        cluster = HostedCluster(network.hub, tmp_path / "cluster", model_root, flags=flags)
        for host in network.hosts:
            cluster.add_worker_on(host, slots=2)

        def measure(steps):
            before = sum(host.received_bytes() for host in network.hosts)
            output = run(cluster, steps, ranks=4, sharding="hybrid", warm=False)
            return output, sum(host.received_bytes() for host in network.hosts) - before

        output, short = measure(STEPS)
        _, long = measure(STEPS + more_steps)

    assert output.summary["plan"]["sharding"] == "hybrid"
    assert curve(output) == pytest.approx(alone, rel=2e-5)
    base = [rank["base_bytes"] for rank in output.summary["ranks"]]
    model_bytes = (model / "model.safetensors").stat().st_size
    assert base == pytest.approx([model_bytes / 2] * 4, rel=0.01)

    # Each of the second node's ranks sends its gradients and gets their sum, or one does for both.
    gradients = 4 * output.summary["model"]["adapter_parameters"]
    each_step = (long - short) / more_steps
    print(f"{each_step:.0f} bytes a step for {gradients} of gradients")
    assert 2 * gradients <= each_step <= 4.5 * gradients < model_bytes / 4
