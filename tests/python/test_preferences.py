"""Preferences through the Python client."""

import pytest
import traind

from tests.support.jobs import Output, token_rows, write_job
from tests.support.preferences import learnable_job


def test_rewards_come_in_events_and_an_evaluation_has_its_jobs_reference(
    shared_cluster, tiny_models, tmp_path
):
    model = tiny_models["llama2"]
    supervised = write_job(
        tmp_path / "start", model, token_rows(16), train={"max_steps": 6, "learning_rate": 1e-2}
    )
    job = learnable_job(tmp_path, model, "orpo")
    with traind.Client(shared_cluster.address, tls=False, token="") as client:
        overrides = {
            "lora.init_from": client.run(supervised).folder / "adapter",
            "train.objective": "dpo",
        }
        events = []
        result = client.run(job, overrides, on_event=events.append)
        output = Output(result.folder)
        job_id = client.evaluate(job, overrides, adapter=output.adapter).id
        predictions = list(client.predictions(job_id))
        rewards = client.wait(job_id).evaluation.teacher_forced.rewards
        assert client.validate(result.job.spec).spec.train == result.job.spec.train

        local = client._read(job, overrides)
        local.spec.evaluation.continued = True
        with pytest.raises(traind.Error, match=r"lacks evaluation\.reference"):
            client.wait(client._submit(local, None).id)

    # Those of dpo, and not of the file's orpo.
    assert (
        result.job.spec.train.sft_weight,
        result.job.spec.train.HasField("label_smoothing"),
    ) == (0, True)
    margins = [event.step.rewards.margin for event in events if event.HasField("step")]
    assert margins == [line["reward_margin"] for line in output.metrics]
    assert isinstance(rewards, traind.Rewards)
    assert rewards.margin == pytest.approx(output.metrics[-1]["eval_reward_margin"], abs=1e-5)
    assert rewards.accuracy == sum(row.correct for row in predictions) / len(predictions)
