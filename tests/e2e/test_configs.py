"""Every file in configs/ is valid. A tiny model stands in for a job's own."""

import json
import re
from pathlib import Path

import jsonschema
import pytest
import yaml

from tests.support.jobs import read_rows
from toolchain import job_reference

CONFIGS = Path(__file__).resolve().parents[2] / "configs"
SCHEMA = json.loads((CONFIGS / "job.schema.json").read_text())
LEAST = {"model": {"source": "lab/model"}, "data": {"train": "train.jsonl"}}

each_job = pytest.mark.parametrize("job", sorted(CONFIGS.rglob("*.yaml")), ids=lambda job: job.stem)


@each_job
def test_an_example_is_valid(shared_cluster, tiny_models, job):
    model = ("--set", f"model.source={tiny_models['chat']}")
    validation = shared_cluster.trainctl.json("validate", job, *model, "--devices", "2x24GiB")
    assert validation["preparation"]["train"]["rows"] > 0
    assert validation["preparation"]["train"]["dropped_rows"] == 0


@each_job
def test_an_example_names_the_schema_and_passes_it(job):
    named = re.match(r"# yaml-language-server: \$schema=(.+)", job.read_text())
    jsonschema.validate(
        yaml.safe_load(job.read_text()), json.loads((job.parent / named[1]).read_text())
    )


def test_every_other_file_is_one_that_is_checked():
    """Rows are read by their jobs, the script by shellcheck, and recipes/ by its tests."""
    checked = {CONFIGS / "job.schema.json", CONFIGS / "demo/run.sh", *CONFIGS.glob("recipes/*")}
    for job in CONFIGS.rglob("*.yaml"):
        data = yaml.safe_load(job.read_text())["data"]
        checked |= {job, *(job.parent / data[key] for key in ("train", "eval") if key in data)}
    assert {path for path in CONFIGS.rglob("*") if path.is_file()} == checked


def test_the_schema_and_the_reference_are_not_stale():
    for file, text in job_reference.generated_files().items():
        assert file.read_text() == text, "run ./dev exec python -m toolchain.job_reference"


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"train": {"learning_rat": 1e-4}}, "'learning_rat' was unexpected"),
        ({"modle": {}}, "'modle' was unexpected"),
        ({"model": {}}, "'source' is a required property"),
        ({"train": {"schedule": "cosin"}}, "'cosin' is not one of"),
        ({"train": {"learning_rate": "fast"}}, "'fast' does not match"),
        ({"lora": {"r": 0}}, "less than the minimum"),
        ({"lora": {"r": 1.5}}, "is not of type 'integer'"),
    ],
)
def test_the_schema_refuses_a_fault(change, complaint):
    jsonschema.validate(LEAST | {"lora": None, "train": {"schedule": None}}, SCHEMA)
    with pytest.raises(jsonschema.ValidationError, match=complaint):
        jsonschema.validate(LEAST | change, SCHEMA)


def test_the_demo_asks_and_evaluates_what_it_did_not_train_on():
    trained = {row["prompt"] for row in read_rows(CONFIGS / "demo/train.jsonl")}
    assert trained.isdisjoint(row["prompt"] for row in read_rows(CONFIGS / "demo/eval.jsonl"))
    script = (CONFIGS / "demo/run.sh").read_text()
    assert not any(prompt in script for prompt in trained)
