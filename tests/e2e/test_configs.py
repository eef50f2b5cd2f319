"""Every job in configs/ is valid. A tiny model stands in for its own, so nothing is downloaded."""

from pathlib import Path

import pytest

from tests.support.jobs import read_rows

CONFIGS = Path(__file__).resolve().parents[2] / "configs"


@pytest.mark.parametrize("job", sorted(CONFIGS.rglob("*.yaml")), ids=lambda job: job.stem)
def test_an_example_is_valid(shared_cluster, tiny_models, job):
    model = ("--set", f"model.source={tiny_models['chat']}")
    validation = shared_cluster.trainctl.json("validate", job, *model, "--devices", "2x24GiB")
    assert validation["preparation"]["train"]["rows"] > 0
    assert validation["preparation"]["train"]["dropped_rows"] == 0


def test_the_demo_asks_and_evaluates_what_it_did_not_train_on():
    trained = {row["prompt"] for row in read_rows(CONFIGS / "demo/train.jsonl")}
    assert trained.isdisjoint(row["prompt"] for row in read_rows(CONFIGS / "demo/eval.jsonl"))
    script = (CONFIGS / "demo/run.sh").read_text()
    assert not any(prompt in script for prompt in trained)
