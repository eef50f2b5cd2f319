"""A job with DoRA that is paused goes on to the same bytes."""

import pytest
from safetensors.numpy import load_file

from tests.support.recovery import Job, assert_same_run, write_long_job


@pytest.mark.parametrize("optimizer", ["adamw", "adafactor"])
def test_to_the_same_bytes(shared_cluster, tiny_models, tmp_path, optimizer):
    path = write_long_job(tmp_path / "job", tiny_models["llama2"])
    settings = ("lora.use_dora=true", f"train.optimizer={optimizer}")
    unbroken = Job(shared_cluster, path, *settings).finish(tmp_path / "unbroken")
    job = Job(shared_cluster, path, *settings)
    step = job.pause()[-1]["step"]["step"]
    job("fetch", "--checkpoint", step, "--out", tmp_path / "paused")
    names = load_file(tmp_path / "paused/adapter/adapter_model.safetensors")
    assert sum(name.endswith("lora_magnitude_vector") for name in names) == 3 * 7
    job("resume")
    resumed = job.finish(tmp_path / "resumed")
    assert resumed.summary["attempts"][1]["first_step"] == step + 1
    assert_same_run(resumed, unbroken)
