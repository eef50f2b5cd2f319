"""docs/recipes.md works on real weights. Job files and commands are taken from the page."""

import os
import re
import shutil

import pytest

from tests.support.jobs import Output, read_rows
from tests.support.llama_cpp import llama_server
from tests.support.pages import ROOT, blocks, example, run_shell
from tests.support.trainctl import BIN, Trainctl

PAGE = "docs/recipes.md"
DATA = ROOT / "configs/recipes"
NEW_TICKETS = ["billing", "shipping", "account", "technical"]


class Reader:
    """Follows the page in a copy of its data, on private clusters."""

    def __init__(self, home):
        self.folder = shutil.copytree(DATA, home / "recipes")
        env = {"PATH": f"{BIN}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": ""}
        self.trainctl = Trainctl(home / "state-home", env=env | {"LLAMA_OFFLINE": "1"})
        for block in blocks((ROOT / PAGE).read_text()):
            if block.language == "yaml":
                (self.folder / re.match(r"# (\S+)\n", block.text)[1]).write_text(block.text)

    def run(self, holding):
        """Runs the block that holds these words. `pytest -s` shows the figures for the page."""
        output = run_shell(example(PAGE, holding), self.folder, self.trainctl.environment())
        print(output)
        return output

    def output(self, name):
        return Output(self.folder / name)

    def last_scores(self):
        (job,) = self.trainctl.json("list", "--limit", 1)
        return self.trainctl.json("get", job["id"])["evaluation"]["scores"]


@pytest.fixture
def reader(tmp_path):
    return Reader(tmp_path)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    reader = Reader(tmp_path_factory.mktemp("classifier"))
    reader.run("submit tickets.yaml")
    return reader


@pytest.fixture(scope="module")
def chat_model(tmp_path_factory):
    reader = Reader(tmp_path_factory.mktemp("chat"))
    reader.run("submit chat.yaml")
    return reader


def test_a_spreadsheet_becomes_a_classifier(classifier):
    training = classifier.output("tickets").summary["training"]
    predictions = read_rows(classifier.folder / "predictions.jsonl")
    accuracy = sum(line["correct"] for line in predictions) / len(predictions)
    # Guessing gets a quarter.
    assert training["initial_eval_exact_match"] < 0.3
    assert len(predictions) > 30 and accuracy > 0.6
    assert {label["label"] for label in classifier.last_scores()["labels"]} == set(NEW_TICKETS)
    assert classifier.run("--prompts new-tickets.csv").split() == NEW_TICKETS


def test_a_base_model_answers_and_stops(chat_model):
    (sample,) = chat_model.output("chat").summary["samples"]
    assert not sample["before"]["finished"]
    assert sample["after"]["finished"] and "Rome" in sample["after"]["text"]
    first, second = chat_model.run("trainctl chat").splitlines()
    assert "Dickens" in first and len(second.split()) < 20


def test_preferences_shorten_the_chat_models_answers(chat_model):
    chat_model.run("submit brief.yaml")
    summary = chat_model.output("brief").summary
    assert summary["training"]["initial_eval_reward_accuracy"] == 0
    assert summary["training"]["eval_reward_accuracy"] > 0.9
    assert summary["guards"] == []
    (sample,) = summary["samples"]
    assert len(sample["before"]["text"].split()) > 3
    assert sample["after"] == {"text": "Rome.", "finished": True}


def test_tool_calls_parse_and_are_right(reader):
    reader.run("submit calls.yaml")
    assert reader.output("calls").summary["training"]["initial_eval_exact_match"] < 0.2
    calls = reader.last_scores()["tool_calls"]
    assert calls["count"] > 15 and calls["parsed"] > 0.9 and calls["equal"] > 0.7
    assert reader.run("--tools tools.json") == example(PAGE, "<tool_call>")


def test_llama_cpp_gives_the_answers_of_the_adapter(classifier):
    classifier.run("--format gguf")
    assert classifier.run("llama-completion").split()[0] == "shipping"

    rows = read_rows(classifier.folder / "tickets/held_out.jsonl")
    chats = [[{"role": "user", "content": row["Message"]}] for row in rows]
    with llama_server(classifier.folder / "tickets-gguf") as server:
        replies = [server("v1/chat/completions", messages=chat, temperature=0) for chat in chats]
    answers = [reply["choices"][0]["message"]["content"] for reply in replies]
    ours = [line["predicted"] for line in read_rows(classifier.folder / "predictions.jsonl")]
    others = [pair for pair in zip(answers, ours, strict=True) if pair[0] != pair[1]]
    print(f"llama.cpp differs on {len(others)} of {len(rows)} rows")
    # Rounding to 8 bits may tip a close call.
    assert len(others) <= 2


def test_every_file_of_data_is_used():
    page = (ROOT / PAGE).read_text()
    assert [file.name for file in DATA.iterdir() if file.name not in page] == []
