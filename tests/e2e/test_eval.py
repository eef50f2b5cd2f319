"""trainctl eval, beside the job that it evaluates and beside transformers' generate."""

import json
import random
import re
import shutil
import signal
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch

from tests.parity import oracle
from tests.parity.stock import load_tokenizer
from tests.parity.test_reasoning_and_calls import MARKERS, OWN, TOOLS, call, calls, says
from tests.support.cluster import Cluster, wait_until
from tests.support.jobs import (
    UNTRAINED,
    Output,
    read_rows,
    run_job,
    token_rows,
    write_job,
    write_rows,
)
from tests.support.models import save_random_model
from tests.support.prometheus import read_url
from tests.support.tokenizer import END_OF_TURN, write_tokenizer

LABELS = {"sky": "blue", "France": "Paris", "stop": "no\x1b[2J"}
SYSTEM = "Say the answer."
TRAIN = {"max_steps": 40, "learning_rate": 1e-2, "allow_untrained_loss": True}


def tickets(count):
    """A few have a wrong label, so that no model gets all of them right."""
    words = list(LABELS)
    return [
        {"number": n, "word": words[n % 3], "completion": LABELS[words[(n + (n % 7 == 0)) % 3]]}
        for n in range(count)
    ]


@dataclass
class Trained:
    job: Path
    output: Output
    model: Path


@pytest.fixture(scope="module")
def trained(shared_cluster, tmp_path_factory, tiny_models):
    folder, model = tmp_path_factory.mktemp("classifier"), tiny_models["chat"]
    data = {"eval_fraction": 0.3, "system": SYSTEM, "prompt_format": "{number}: {word}"}
    lora = {"trainable_tokens": [END_OF_TURN], "dropout": 0.05}
    output = run_job(
        shared_cluster.trainctl, folder, model, tickets(80), data=data, lora=lora, train=TRAIN
    )
    return Trained(folder / "job.yaml", output, model)


def evaluate(trainctl, job, out, *flags):
    result = trainctl.json("eval", job, "--out", out, *flags)
    lines = read_rows(out)
    assert result["rows"] == len(lines)
    assert result["exact_match"] == sum(line["correct"] for line in lines) / len(lines)
    assert [path.name for path in out.parent.glob(".*.unfinished")] == []
    return result, lines


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_adapter_has_its_jobs_scores_and_the_answers_of_peft(
    shared_cluster, trained, tmp_path, ranks
):
    flags = ["--adapter", trained.output.adapter]
    flags += ["--set", f"resources.ranks={ranks}", "--set", "resources.sharding=full_shard"]
    result, lines = evaluate(shared_cluster.trainctl, trained.job, tmp_path / "p.jsonl", *flags)
    last = trained.output.metrics[-1]
    assert result["loss"] == pytest.approx(last["eval_loss"], abs=1e-5)
    assert 0 < result["exact_match"] == result["eval_exact_match"] == last["eval_exact_match"] < 1
    assert result["warnings"] == []
    evaluation = shared_cluster.trainctl.json("get", result["id"])
    assert len(evaluation["ranks"]) == ranks
    for rank in evaluation["ranks"]:
        assert rank["peak_host_bytes"] <= rank["planned_bytes"]

    model = oracle.load(trained.model, trained.output.adapter).eval()
    tokenizer = load_tokenizer(trained.model)
    stop, rows, labelled = tokenizer.convert_tokens_to_ids(END_OF_TURN), tickets(80), []
    assert [rows[line["line"] - 1] for line in lines] == read_rows(
        trained.output.folder / "held_out.jsonl"
    )
    for line in lines:
        row = rows[line["line"] - 1]
        messages = [says("system", SYSTEM), says("user", f"{row['number']}: {row['word']}")]
        ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
        answer = model.generate(
            torch.tensor([ids]), do_sample=False, max_new_tokens=20, eos_token_id=stop
        )
        assert line["prompt"] == tokenizer.decode(ids)
        assert line["expected"] == row["completion"]
        assert line["predicted"] + END_OF_TURN == tokenizer.decode(answer[0, len(ids) :])
        assert line["correct"] == (line["predicted"] == line["expected"])
        assert Path(line["file"]).name == "train.jsonl"
        expected = tokenizer.encode(row["completion"] + END_OF_TURN, add_special_tokens=False)
        labelled.append({"input_ids": ids + expected, "labels": [UNTRAINED] * len(ids) + expected})
    assert result["loss"] == pytest.approx(oracle.mean_loss(model, labelled), abs=1e-5)
    assert {label["label"] for label in result["labels"]} == set(LABELS.values())

    job = shared_cluster.trainctl.json("get", trained.output.summary["id"])
    found = {
        kind: [f[kind] for f in job["findings"] if kind in f] for kind in ("wrong_row", "outcome")
    }
    keys = ("prompt", "expected", "predicted")
    assert [[row[key] for key in keys] for row in found["wrong_row"]] == [
        [line[key] for key in keys] for line in lines if not line["correct"]
    ][:5]
    assert found["outcome"][0]["eval_exact_match"] == last["eval_exact_match"]


def test_the_base_has_the_loss_of_step_0_and_the_job_is_like_any_other(
    shared_cluster, trained, tmp_path
):
    trainctl, out = shared_cluster.trainctl, tmp_path / "p.jsonl"
    result, lines = evaluate(trainctl, trained.job, out, "--max-new-tokens", 3)
    start = trained.output.summary["training"]["initial_eval_loss"]
    assert result["loss"] == pytest.approx(start, abs=1e-5)
    assert (result["adapter"], result["not_a_label"]) == (None, 24)
    assert result["cut_off"] == sum(line["cut_off"] for line in lines) > 0

    trainctl("fetch", result["id"], "--out", tmp_path / "fetched")
    fetched = Output(tmp_path / "fetched")
    assert {path.name for path in fetched.folder.glob("[a-z]*")} == {
        "predictions.jsonl",
        "report.html",
        "summary.json",
    }
    assert (fetched.folder / "predictions.jsonl").read_bytes() == out.read_bytes()
    assert fetched.summary["evaluation"].items() < result.items()
    assert "24/24 rows" in trainctl("list", "--limit", 1).stdout
    described = trainctl("get", result["id"]).stdout
    assert "no\\x1b[2J" in described
    assert "\x1b" not in described + out.read_text()
    assert "Paris" not in trainctl("logs", result["id"]).stdout
    metrics = read_url(f"http://{shared_cluster.metrics_address}/metrics")
    assert f'traind_job_predicted_rows{{job_id="{result["id"]}"}} 24' in metrics


def test_without_an_adapter_it_evaluates_what_the_job_starts_from(
    shared_cluster, trained, tmp_path
):
    flags = ["--set", f"lora.init_from={trained.output.adapter}"]
    result = shared_cluster.trainctl.json("eval", trained.job, *flags, cwd=tmp_path)
    assert result["loss"] == pytest.approx(trained.output.metrics[-1]["eval_loss"], abs=1e-5)
    assert list(tmp_path.iterdir()) == []


def test_a_jobs_sweep_and_outputs_are_left_out(shared_cluster, trained):
    sweep = "{lora.r: [2, 4], data.shuffle: [true, false], data.max_length: [64, 128]}"
    settings = [
        f"sweep={sweep}",
        "output.gguf=true",
        "output.merged=true",
        "output.uri=s3://bucket/f",
    ]
    flags = [word for setting in settings for word in ("--set", setting)]
    ran = shared_cluster.trainctl(
        "eval", trained.job, "--adapter", trained.output.adapter, "--json", *flags
    )
    result = json.loads(ran.stdout)
    assert result["loss"] == pytest.approx(trained.output.metrics[-1]["eval_loss"], abs=1e-5)
    assert re.findall(r"the sweep varies ([\w.]+)", ran.stderr) == ["data.max_length"]


def test_it_warns_of_rows_that_the_adapter_may_have_been_trained_on(
    shared_cluster, trained, tmp_path
):
    def warns(*settings):
        flags = [word for setting in settings for word in ("--set", setting)]
        adapter = trained.output.adapter
        result = shared_cluster.trainctl.json("eval", trained.job, "--adapter", adapter, *flags)
        return any("may have been trained on" in warning for warning in result["warnings"])

    assert warns("data.eval_fraction=0.5")
    assert not warns("data.system=Be brief, and say yes or no.")
    other = write_rows(tmp_path / "other.jsonl", tickets(90)[80:])
    own = trained.job.with_name("train.jsonl")
    assert warns(f"data.train={other}", f"data.eval={own}", "data.eval_fraction=null")
    assert not warns(f"data.eval={other}", "data.eval_fraction=null")


def test_a_slice_of_a_hub_dataset_has_its_own_rows_until_the_dataset_moves_on(
    hub, trainctl, tiny_models, tmp_path
):
    rows = token_rows(24)

    def publish(rows):
        text = "".join(json.dumps(row) + "\n" for row in rows)
        return hub.publish_dataset("acme/rows", {"train.jsonl": text})

    publish(rows)
    trainctl.env |= hub.env
    job = {"data": {"train": "acme/rows:train[8:]", "eval_fraction": 0.25}}
    output = run_job(trainctl, tmp_path, tiny_models["llama2"], [], train={"max_steps": 2}, **job)
    held = read_rows(output.folder / "held_out.jsonl")
    places = json.loads((output.folder / "held_out_index.json").read_text())["rows"]
    assert held == [rows[place["row"] - 1] for place in places] and len(held) == 4

    command = (tmp_path / "job.yaml", tmp_path / "p.jsonl", "--adapter", output.adapter)
    result, lines = evaluate(trainctl, *command)
    assert result["loss"] == pytest.approx(output.metrics[-1]["eval_loss"], abs=1e-5)
    assert result["warnings"] == []
    for line, row in zip(lines, held, strict=True):
        assert line["file"] == "hf://datasets/acme/rows/train.jsonl"
        assert rows[line["line"] - 1] == row
        assert (
            line["prompt"].split()
            == [*map(str, row["input_ids"])][: row["labels"].count(UNTRAINED)]
        )

    publish(rows[::-1])
    (warning,) = evaluate(trainctl, *command, "--overwrite")[0]["warnings"]
    assert "may have been trained on" in warning


def test_the_best_step_has_the_scores_and_the_wrong_rows(shared_cluster, tiny_models, tmp_path):
    rows, trainctl = token_rows(4), shared_cluster.trainctl
    train = {"max_steps": 60, "learning_rate": 1e-2, "eval_every": 2, "early_stopping_patience": 2}
    job = {"eval_rows": [rows[0], *token_rows(3, seed=1)], "data": {"eval_overlap": "keep"}}
    output = run_job(trainctl, tmp_path, tiny_models["llama2"], rows, train=train, **job)
    findings = trainctl.json("get", output.summary["id"])["findings"]
    (outcome,) = [finding["outcome"] for finding in findings if "outcome" in finding]
    best = output.metrics[outcome["exported_step"] - 1]
    assert best != output.metrics[-1]
    result, lines = evaluate(
        trainctl, tmp_path / "job.yaml", tmp_path / "p.jsonl", "--adapter", output.adapter
    )
    assert result["loss"] == pytest.approx(best["eval_loss"], abs=1e-5)
    assert outcome["eval_token_accuracy"] == best["eval_token_accuracy"]
    shown = [finding["wrong_row"]["predicted"] for finding in findings if "wrong_row" in finding]
    assert shown == [line["predicted"] for line in lines if not line["correct"]] != []


def test_rows_that_are_trained_whole_keep_their_loss_and_their_answers(
    shared_cluster, tiny_models, tmp_path
):
    """The export renames the end token, with which a plain text must still not end."""
    chat = [
        says("user", "Hello"),
        says("assistant", "yes"),
        says("user", "And"),
        says("assistant", "no"),
    ]
    rows = [{"messages": chat}, {"text": "The sky is blue. It is Paris."}]
    job = {"data": {"train_on": "all", "eval_overlap": "keep"}, "train": TRAIN}
    trainctl = shared_cluster.trainctl
    output = run_job(trainctl, tmp_path, tiny_models["chat"], rows, eval_rows=rows, **job)
    result, (conversation, text) = evaluate(
        trainctl, tmp_path / "job.yaml", tmp_path / "p.jsonl", "--adapter", output.adapter
    )
    assert result["loss"] == pytest.approx(output.metrics[-1]["eval_loss"], abs=1e-5)
    assert [answer["predicted"] for answer in conversation["answers"]] == ["yes", "no"]
    assert conversation["prompt"].endswith("And<|over|>\n<|turn|>assistant\n")
    assert text["prompt"] + text["predicted"] == "<|begin|>" + rows[1]["text"]
    assert result["exact_match"] == 1


def test_token_ids_need_no_tokenizer_and_a_warm_base_serves_them(
    shared_cluster, tiny_models, tmp_path
):
    model, trainctl = tiny_models["llama2"], shared_cluster.trainctl
    rows, share = oracle.rows_with_exact_matches(oracle.load(model), token_rows(12, seed=1))
    run_job(trainctl, tmp_path, model, token_rows(4), eval_rows=rows, train={"max_steps": 1})
    result, lines = evaluate(trainctl, tmp_path / "job.yaml", tmp_path / "p.jsonl")
    assert result["exact_match"] == result["eval_exact_match"] == share
    prompt = rows[0]["input_ids"][: rows[0]["labels"].count(UNTRAINED)]
    assert lines[0]["prompt"] == " ".join(map(str, prompt))
    assert trainctl.json("get", result["id"])["attempts"][0]["warm"]


@pytest.fixture(scope="module")
def marked_base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("marked")
    size = write_tokenizer(folder, None, added=MARKERS)
    return save_random_model(
        folder, model_type="llama", vocab_size=size, max_position_embeddings=8192
    )


SAMPLES = ["llama3_1", "mistral_7b_v0_3", "mistral_small_3_2", "qwen2_5", "qwen3", "qwen3_coder"]
SAMPLES += ["qwen3_5_think", "gemma4", "gptoss"]


@pytest.mark.parametrize(
    "name", [*(f"own/{path.stem}" for path in sorted(OWN.iterdir())), *SAMPLES]
)
def test_the_calls_that_a_template_writes_are_read_and_reasoning_is_set_apart(
    shared_cluster, marked_base, tmp_path, request, name
):
    kind, _, stem = name.rpartition("/")
    folder = OWN if kind else request.getfixturevalue("samples") / "chat-templates"
    reasons = {"reasoning_content": "Why not?"} if stem.startswith(("gptoss", "qwen3_5")) else {}
    answers = [calls(call("f", id="abcdefghi"), **reasons), says("assistant", "Yes.", **reasons)]
    rows = [{"messages": [says("user", "Q"), answer], "tools": TOOLS[:1]} for answer in answers]
    data = {"template": folder / f"{stem}.jinja", "eval_overlap": "keep"}
    job = write_job(tmp_path, marked_base, rows, eval_rows=rows, data=data)
    result, lines = evaluate(
        shared_cluster.trainctl, job, tmp_path / "p.jsonl", "--max-new-tokens", 1
    )
    assert result["tool_calls"] == {"count": 1, "parsed": 0, "equal": 0}
    assert lines[1]["expected"].strip() == "Yes."


def test_bad_input_is_named_and_harms_no_file(shared_cluster, trained, short_job, tmp_path):
    def refusal(*words):
        return shared_cluster.trainctl("eval", *words, code=2).stderr

    mine = tmp_path / "mine.jsonl"
    mine.write_text("mine")
    assert "no evaluation rows" in refusal(short_job)
    assert "adapter_config.json; name the folder" in refusal(trained.job, "--adapter", tmp_path)
    assert "exists; choose another name" in refusal(trained.job, "--out", mine)
    assert "not a plain file" in refusal(trained.job, "--out", tmp_path, "--overwrite")
    data = trained.job.with_name("train.jsonl")
    assert "the job's own files" in refusal(trained.job, "--out", data, "--overwrite")

    other = shutil.copytree(trained.model, tmp_path / "other")
    size = json.loads((other / "config.json").read_text())["vocab_size"]
    save_random_model(other, model_type="llama", vocab_size=size, initializer_range=0.1)
    flags = ["--adapter", trained.output.adapter, "--set", f"model.source={other}"]
    message = refusal(trained.job, *flags, "--out", mine, "--overwrite")
    assert "--adapter: " in message
    assert "lora.allow_other_base" in message
    assert mine.read_text() == "mine"
    assert list(tmp_path.glob(".*")) == []


@pytest.fixture
def endless_evaluation(tmp_path, tiny_models):
    """It has far more to generate than any test waits for."""
    generator = random.Random(0)
    ids = [generator.choices(range(2, 64), k=104) for _ in range(20_000)]
    rows = [{"input_ids": row, "labels": [UNTRAINED] * 4 + row[4:]} for row in ids]
    return write_job(tmp_path / "job", tiny_models["llama2"], token_rows(2), eval_rows=rows)


def await_more(out, process, rows=0):
    def has_more():
        return out.exists() and out.read_bytes().count(b"\n") > rows

    wait_until(lambda: process.poll() is not None or has_more(), "more predictions")
    assert process.poll() is None, process.communicate()


def assert_each_row_came_once(trainctl, out, earlier):
    (job,) = trainctl.json("list")
    trainctl("cancel", job["id"])
    trainctl("fetch", job["id"], "--out", out.with_name("fetched"))
    fetched = out.with_name("fetched") / "predictions.jsonl"
    assert fetched.read_bytes().startswith(out.read_bytes())
    assert out.read_bytes().startswith(earlier)
    lines = [line["line"] for line in read_rows(fetched)]
    assert lines == list(range(1, len(lines) + 1))
    events = trainctl.json_lines("watch", job["id"], code=1)
    assert sum("evaluated" in event for event in events) == 1
    starts = {}
    for event in events:
        if event.get("progress", {}).get("phase") == "predict":
            starts.setdefault(event["attempt"], event["progress"]["done"])
    assert 0 not in list(starts.values())[1:]
    return starts


def test_a_private_evaluation_goes_on_after_an_interrupt_and_a_kill(
    trainctl, endless_evaluation, tmp_path
):
    out = tmp_path / "p.jsonl"
    command = ("eval", endless_evaluation, "--out", out)
    with trainctl.start(*command) as process:
        await_more(out, process)
        assert "another command is writing" in trainctl(*command, code=2).stderr
        process.send_signal(signal.SIGINT)
        assert "The same eval command goes on" in process.communicate()[1]
    (job,) = trainctl.json("list")
    assert (job["state"], job["evaluation"]["rows"]) == ("PAUSED", len(read_rows(out)))
    assert "other settings" in trainctl(*command, "--max-new-tokens", 5, code=2).stderr

    earlier = out.read_bytes()
    out.write_text("mine\n")
    assert "holds something other" in trainctl(*command, code=2).stderr
    assert out.read_text() == "mine\n"
    out.write_bytes(earlier)
    for words in (command, ("resume", job["id"])):
        rows = trainctl.json("get", job["id"])["evaluation"]["rows"]
        with trainctl.start(*words) as process:
            await_more(out, process, rows)
            process.kill()
    assert len(assert_each_row_came_once(trainctl, out, earlier)) >= 3


def test_an_evaluation_outlasts_its_worker_and_its_coordinator(
    model_root, endless_evaluation, tmp_path
):
    out = tmp_path / "p.jsonl"
    with (
        Cluster(tmp_path / "cluster", model_root, flags={"rejoin-timeout": 0}) as cluster,
        cluster.trainctl.start("eval", endless_evaluation, "--out", out) as process,
    ):
        try:
            await_more(out, process)
            cluster.workers[0].kill()
            cluster.coordinator.kill()
            cluster.coordinator.wait()
            earlier = out.read_bytes()
            cluster.start_coordinator(cluster.address)
            (job,) = cluster.trainctl.json("list")
            cluster.add_worker()
            await_more(out, process, job["evaluation"]["rows"])
        finally:
            process.kill()
        assert len(assert_each_row_came_once(cluster.trainctl, out, earlier)) >= 2


def test_the_same_command_collects_what_a_server_finished_meanwhile(coordinator, trained, tmp_path):
    cluster, out = coordinator(), tmp_path / "p.jsonl"
    with cluster.trainctl.start("eval", trained.job, "--out", out) as process:
        job_id = process.stderr.readline().split()[2].rstrip(",")
        process.kill()
    cluster.add_worker()
    cluster.trainctl("wait", job_id)
    result, _ = evaluate(cluster.trainctl, trained.job, out)
    assert result["id"] == job_id
