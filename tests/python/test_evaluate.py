"""Evaluation jobs, from the Python client."""

import os
import sys

import pytest
import traind

from tests.support.jobs import Output, read_rows, token_rows, write_job
from tests.support.pages import ROOT, example, run


def test_an_adapter_is_evaluated_and_its_predictions_come_in_order(
    shared_cluster, tiny_models, tmp_path
):
    rows = token_rows(5, seed=1)
    job = write_job(tmp_path, tiny_models["llama2"], token_rows(8), rows, train={"max_steps": 2})
    with traind.Client(shared_cluster.address, tls=False, token="") as client:
        output = Output(client.run(job).folder)
        left_out = {"sweep": {"lora.r": [2, 4]}, "output.gguf": True, "output.uri": "s3://bucket/f"}
        job_id = client.evaluate(job, left_out, adapter=output.adapter, max_new_tokens=2).id
        predictions = list(client.predictions(job_id))
        result = client.wait(job_id).evaluation
        client.download(job_id, tmp_path / "evaluation")
        with pytest.raises(traind.BadInput, match="no evaluation rows"):
            client.evaluate(job, {"data.eval": None})
    assert result.teacher_forced.loss == pytest.approx(output.metrics[-1]["eval_loss"], abs=1e-5)
    assert [prediction.line for prediction in predictions] == [1, 2, 3, 4, 5]
    assert max(len(prediction.predicted.split()) for prediction in predictions) == 2
    lines = read_rows(tmp_path / "evaluation" / "predictions.jsonl")
    assert [line["predicted"] for line in lines] == [each.predicted for each in predictions]

    script = example("docs/clients.md", "client.evaluate(")
    package = str(ROOT / "client/python/src")
    env = os.environ | {"TRAIND_SERVER": shared_cluster.address, "PYTHONPATH": package}
    *wrong, scores = run([sys.executable, "-c", script], tmp_path, env).splitlines()
    expected = [result.teacher_forced.loss, 1 - len(wrong) / len(rows)]
    assert list(map(float, scores.split())) == pytest.approx(expected)
