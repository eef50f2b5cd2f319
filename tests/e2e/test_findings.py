"""What a job learns of its data and of itself reaches the terminal, the summary and the card."""

import hashlib
import json
import re

import pytest
import yaml

from tests.e2e.conftest import CHAT_ROWS
from tests.support.jobs import Output, write_job, write_rows
from tests.support.scalars import read_scalars

PROMPT = CHAT_ROWS[0]["prompt"]
ODD_NAME = "b ```\\n# <b>.jsonl"


@pytest.fixture(scope="module")
def job(tmp_path_factory, tiny_models):
    folder = tmp_path_factory.mktemp("findings")
    (folder / "parts").mkdir()
    write_rows(folder / "parts/a.jsonl", [*CHAT_ROWS, {"prompt": "No answer follows."}])
    write_rows(folder / "parts" / ODD_NAME, CHAT_ROWS[:1])
    return write_job(
        folder,
        tiny_models["chat"],
        [],
        eval_rows=CHAT_ROWS[1:],
        data={"train": "parts/*.jsonl", "on_error": "skip", "eval_overlap": "keep"},
        train={
            "max_steps": 40,
            "global_batch_size": 3,
            "learning_rate": 1e-2,
            "eval_every": 20,
            "allow_untrained_loss": True,
            "sample_prompts": [PROMPT],
            "sample_max_tokens": 24,
        },
        guards={"explosion": "ignore"},
        output={"merged": True},
    )


@pytest.fixture(scope="module")
def output(shared_cluster, job):
    shared_cluster.trainctl("submit", job)
    return Output(job.parent / "out")


def sections(card):
    blocks = re.findall(r"^## (\w+)\n\n```json\n(.*?)\n```$", card, re.M | re.S)
    return {title: json.loads(text) for title, text in blocks}


def test_validate_reports_on_the_data(shared_cluster, job):
    text = shared_cluster.trainctl("validate", job).stdout
    for line in (
        r"train +3 rows, \d+ tokens \(\d+% trained\)",
        r"steps +40, each of 3 rows",
        r"a\.jsonl +JSONL",
        r"Lengths of the training rows:\n.*\n +\d+-\d+ +\d+ +\d+\.\d%",
        r"duplicates, which are kept +1 +0",
        r"overlap with training +1",
        r"Skipped:\n.*a\.jsonl:3: ",
    ):
        assert re.search(line, text), f"{line}\n{text}"


def test_the_summary_and_get_have_the_answers_before_and_after(shared_cluster, output):
    (sample,) = output.summary["samples"]
    assert sample["prompt"] == PROMPT
    assert sample["after"] == {"text": CHAT_ROWS[0]["completion"], "finished": True}
    assert sample["before"]["text"] != sample["after"]["text"]
    text = shared_cluster.trainctl("get", output.summary["id"]).stdout
    assert re.search(f"after +{CHAT_ROWS[0]['completion']}", text)


def test_accuracy_and_the_first_evaluation_are_recorded(output):
    first, last, training = output.metrics[0], output.metrics[-1], output.summary["training"]
    assert first["token_accuracy"] < 0.5
    assert last["token_accuracy"] == last["eval_token_accuracy"] == 1
    assert training["initial_eval_loss"] > 2 * training["eval_loss"]
    assert (training["exported_step"], training["stopped_early"]) == (40, False)


def test_the_exact_match_reaches_every_reader(shared_cluster, output):
    trainctl, job, training = (
        shared_cluster.trainctl,
        output.summary["id"],
        output.summary["training"],
    )
    assert output.metrics[-1]["eval_exact_match"] == 1
    assert training["initial_eval_exact_match"] == 0
    assert training["eval_exact_match"] == training["exported_eval_exact_match"] == 1
    scalars = read_scalars(output.folder / "tensorboard")["eval/exact_match"]
    assert [step for step, _, _ in scalars] == [0, 20, 40]
    assert training["exported_eval_token_accuracy"] == 1
    assert re.search(
        r"BEFORE +AFTER STEP 40\n.*\nexact match +0.0% +100.0%", trainctl("get", job).stdout
    )
    assert re.search("eval exact match 100.0%.* token accuracy 100.0%", trainctl("get", job).stdout)
    assert re.search(r"EXACT MATCH\n.* 100\.0%", trainctl("compare", job).stdout)
    assert trainctl.json("compare", job)["jobs"][0]["eval_exact_match"] == 1


def test_the_card_records_the_base_the_hashes_and_the_settings(job, output):
    card = (output.adapter / "README.md").read_text()
    assert yaml.safe_load(card.split("---\n")[1])["library_name"] == "peft"
    recorded = sections(card)
    assert recorded["Base"]["name"] == "chat"
    assert recorded["Data"]["train"]["files"] == [
        {"name": file.name, "sha256": hashlib.sha256(file.read_bytes()).hexdigest()}
        for file in sorted((job.parent / "parts").iterdir())
    ]
    assert recorded["Settings"]["train"]["learning_rate"] == 1e-2
    assert recorded["Settings"]["lora"]["alpha"] == 32
    assert recorded["Results"]["initial_eval_exact_match"] == 0
    assert str(job.parent.parent) not in card and PROMPT not in card
    merge = sections((output.merged / "README.md").read_text())["Base"]["merge"]
    assert merge == output.summary["merge"] and merge["dtype"] == "fp32"
