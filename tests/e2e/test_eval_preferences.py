"""trainctl eval of preferences, beside the job that it evaluates and beside PEFT."""

import math
import shutil

import pytest
import torch

from tests.parity import oracle
from tests.support.jobs import Output, read_rows, run_job, token_rows, write_job
from tests.support.preferences import learnable_job, learnable_rows, rewards_in

SHARDED = ["--set", "resources.ranks=2", "--set", "resources.sharding=full_shard"]


@pytest.fixture(scope="module")
def start(shared_cluster, tiny_models, tmp_path_factory):
    """A supervised adapter, which differs much from the base."""
    folder, train = tmp_path_factory.mktemp("start"), {"max_steps": 6, "learning_rate": 1e-2}
    return run_job(
        shared_cluster.trainctl, folder, tiny_models["llama2"], token_rows(16), train=train
    ).adapter


def log_prob(model, prompt, answer):
    with torch.no_grad():
        logits = model.eval()(torch.tensor([prompt + answer])).logits[0, len(prompt) - 1 : -1]
    return logits.log_softmax(-1)[range(len(answer)), answer].sum().item()


@pytest.mark.parametrize(
    ("objective", "continues"), [("dpo", False), ("dpo", True), ("kto", True), ("simpo", True)]
)
def test_an_adapter_has_its_jobs_rewards_and_each_row_those_of_peft(
    shared_cluster, tiny_models, start, tmp_path, objective, continues
):
    trainctl, base, output = (
        shared_cluster.trainctl,
        tiny_models["llama2"],
        Output(tmp_path / "out"),
    )
    # The reference lacks the token that the job adds.
    lora = {"init_from": start, "trainable_tokens": ["70"]} if continues else {}
    job = learnable_job(tmp_path, base, objective, train={"beta": 0.3}, lora=lora)
    trainctl("submit", job)
    result = trainctl.json(
        "eval", job, "--adapter", output.adapter, "--out", tmp_path / "p.jsonl", *SHARDED
    )
    last, lines, rows = (
        output.metrics[-1],
        read_rows(tmp_path / "p.jsonl"),
        learnable_rows(objective, 10, seed=1),
    )
    assert (result["rows"], result["exact_match"]) == (len(rows), last["eval_exact_match"])
    assert result["loss"] == pytest.approx(last["eval_loss"], abs=1e-5)
    assert rewards_in(result) == pytest.approx(rewards_in(last, "eval_"), abs=1e-5)

    model = oracle.load(base, output.adapter)
    reference = oracle.load(base, start) if continues else oracle.load(base)

    def reward(row, side):
        prompt, answer = row["prompt_ids"], row[f"{side}_ids"]
        own = log_prob(model, prompt, answer)
        return 0.3 * (
            own / len(answer) if objective == "simpo" else own - log_prob(reference, prompt, answer)
        )

    for number, (line, row) in enumerate(zip(lines, rows, strict=True), 1):
        assert line["line"] == number
        if objective == "kto":
            value = line["chosen_reward" if row["label"] else "rejected_reward"]
            assert value == pytest.approx(reward(row, "completion"), abs=1e-4)
            assert [line["expected"], line["predicted"]] == [
                str(each).lower() for each in (row["label"], value > 0)
            ]
        else:
            for side in ("chosen", "rejected"):
                assert line[f"{side}_reward"] == pytest.approx(reward(row, side), abs=1e-4)
            assert line["correct"] == (line["chosen_reward"] > line["rejected_reward"])
        assert line["correct"] == (line["predicted"] == line["expected"])

    shown = trainctl("get", result["id"]).stdout
    assert f"{result['reward_margin']:.4f}" in shown
    assert ("\nreference " in shown) == (continues and objective != "simpo")


def test_the_start_is_its_own_reference_and_its_rows_are_shown_as_text(
    shared_cluster, tiny_models, tmp_path
):
    def pair(word):
        prompt, answers = (
            [{"role": "user", "content": word}],
            {"chosen": "blue", "rejected": "Paris"},
        )
        return {"prompt": prompt} | {
            side: [{"role": "assistant", "content": text}] for side, text in answers.items()
        }

    job = write_job(
        tmp_path, tiny_models["chat"], [pair("stop")], [pair("sky")], train={"objective": "dpo"}
    )
    result = shared_cluster.trainctl.json("eval", job, "--out", tmp_path / "p.jsonl")
    assert (result["loss"], result["reward_margin"]) == (pytest.approx(math.log(2)), 0)
    (line,) = read_rows(tmp_path / "p.jsonl")
    assert "sky" in line["prompt"] and "blue" not in line["prompt"]
    assert (line["expected"], line["predicted"], line["correct"]) == ("blue", "Paris", False)
    assert (
        "generates nothing"
        in shared_cluster.trainctl("eval", job, "--max-new-tokens", 4, code=2).stderr
    )


def test_a_reference_that_is_damaged_or_of_another_form_is_refused(
    shared_cluster, tiny_models, start, tmp_path
):
    trainctl, model = shared_cluster.trainctl, tiny_models["llama2"]
    other = run_job(
        trainctl, tmp_path / "other", model, token_rows(4), lora={"r": 2}, train={"max_steps": 1}
    )
    copy = shutil.copytree(start, tmp_path / "copy")
    job = learnable_job(tmp_path, model, "dpo", lora={"init_from": copy})
    assert (
        "was not trained from that one"
        in trainctl("eval", job, "--adapter", other.adapter, code=2).stderr
    )
    (copy / "adapter_model.safetensors").write_bytes(b"damaged")
    refusal = trainctl("eval", job, "--adapter", start, code=2).stderr
    assert f"the adapter that the job starts from: {copy}" in refusal


def test_a_forgotten_start_or_system_prompt_is_a_warning(shared_cluster, tiny_models, tmp_path):
    trainctl, model = shared_cluster.trainctl, tiny_models["chat"]
    train = {"max_steps": 2, "allow_untrained_loss": True}
    rows = [{"prompt": "Hello", "completion": "yes"}]
    first = run_job(trainctl, tmp_path / "sft", model, rows, data={"system": "Hi"}, train=train)
    pairs = [{"prompt": f"Is it {n}?", "chosen": "yes", "rejected": "no"} for n in range(6)]
    sections = {"lora": {"init_from": first.adapter}, "train": train | {"objective": "dpo"}}
    job = write_job(tmp_path, model, pairs[:4], pairs[4:], **sections)
    assert "trained with data.system" in trainctl("validate", job).stdout
    assert "trained with data.system" not in trainctl("submit", job, "--set=data.system=Hi").stderr

    evaluate = ("eval", job, "--adapter", tmp_path / "out/adapter")
    assert "against the base" not in trainctl(*evaluate).stderr
    assert "against the base" in trainctl(*evaluate, "--set=lora.init_from=null").stderr
