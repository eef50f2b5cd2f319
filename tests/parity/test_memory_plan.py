"""A rank's measured peak is at most its plan, and at least 85% of it."""

import pytest

from tests.parity.conftest import REAL_MODEL
from tests.support.jobs import run_job, token_rows, write_job


def check_peaks(summary):
    for rank in summary["ranks"]:
        assert 0.85 <= rank["peak_host_bytes"] / rank["planned_bytes"] <= 1, rank


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize(
    ("kernels", "length"), [("auto", 40), ("reference", 40), ("reference", 512)]
)
def test_a_tiny_job_keeps_to_its_plan(
    shared_cluster, tiny_models, tmp_path, ranks, kernels, length
):
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        tiny_models["qwen3"],
        token_rows(4, shortest=length // 2, longest=length),
        resources={"ranks": ranks, "sharding": "full_shard"},
        train={"kernels": kernels},
    )
    check_peaks(output.summary)


@pytest.mark.parametrize(
    "sections",
    [
        {"output": {"merged": True}},
        {"resources": {"ranks": 2, "sharding": "full_shard"}},
        {"train": {"kernels": "reference"}},
    ],
    ids=["merged", "sharded", "reference"],
)
def test_a_real_job_keeps_to_its_plan(shared_cluster, real_model, tmp_path, sections):
    rows = token_rows(2, shortest=100, longest=120)
    check_peaks(run_job(shared_cluster.trainctl, tmp_path, REAL_MODEL, rows, **sections).summary)


def test_a_tight_limit_is_kept_by_recomputing(shared_cluster, real_model, tmp_path):
    rows = token_rows(1, shortest=400, longest=400)
    limit = {"memory_limit": "900MiB"}
    summary = run_job(shared_cluster.trainctl, tmp_path, REAL_MODEL, rows, resources=limit).summary
    assert 0 < summary["plan"]["recomputed_blocks"] < 29
    assert summary["ranks"][0]["peak_host_bytes"] <= 900 * 2**20
    check_peaks(summary)


@pytest.mark.parametrize("place", ["last", "eval"])
def test_a_long_row_that_cannot_fit_is_refused_before_step_1(
    shared_cluster, real_model, tmp_path, place
):
    short, long = token_rows(40), token_rows(1, shortest=2000, longest=2000)
    job = write_job(
        tmp_path,
        REAL_MODEL,
        short + long if place == "last" else short,
        eval_rows=long if place == "eval" else None,
        data={"shuffle": False},
        resources={"memory_limit": "900MiB", "ranks": 1},
    )
    errors = shared_cluster.trainctl("submit", job, code=2).stderr
    assert "the longest row (2000 tokens)" in errors
    assert "data.max_length" in errors
    assert "step 1" not in errors
