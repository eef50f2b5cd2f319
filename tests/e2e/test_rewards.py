"""What a user sees of a job that learns from preferences, and of a sweep of such jobs."""

import json
import math
import re

import pytest

from tests.support.jobs import Output, run_job, token_rows, write_job
from tests.support.preferences import REWARDS, learnable_job, learnable_rows, rewards_in
from tests.support.scalars import float32, read_scalars


@pytest.fixture(scope="module", params=["dpo", "kto"])
def trained(request, shared_cluster, tiny_models, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    job = learnable_job(folder, tiny_models["llama2"], request.param)
    ran = shared_cluster.trainctl("submit", job)
    names = {name for name in REWARDS if name != "kl" or request.param == "kto"}
    return Output(folder / "out"), names, ran.stdout + ran.stderr


def test_the_files_agree_on_every_reward(trained):
    output, names, _ = trained
    lines, training = output.metrics, output.summary["training"]
    last = lines[-1]
    assert set(rewards_in(last)) == set(rewards_in(last, "eval_")) == names
    assert rewards_in(lines[0], "eval_") == {}
    assert last["reward_margin"] == last["reward_chosen"] - last["reward_rejected"]
    assert last["eval_reward_accuracy"] > 0.9
    assert training["initial_eval_reward_margin"] == 0

    card = (output.adapter / "README.md").read_text()
    assert (
        f"on preferences, with the objective `{output.summary['job']['train']['objective']}`"
        in card
    )
    results = json.loads(re.search(r"## Results\n\n```json\n(.*?)```", card, re.DOTALL)[1])
    for document in (training, results):
        assert rewards_in(document, "last_") == rewards_in(last)
        assert rewards_in(document, "eval_") == rewards_in(last, "eval_")
        assert set(rewards_in(document, "initial_eval_")) == names
    assert rewards_in(training, "exported_eval_") == rewards_in(last, "eval_")

    scalars = read_scalars(output.folder / "tensorboard")
    start = {"step": 0} | {
        key.removeprefix("initial_"): value
        for key, value in training.items()
        if key.startswith("initial_")
    }
    for name in names:
        for tag, key in [(f"train/{name}", name), (f"eval/{name}", f"eval_{name}")]:
            expected = [
                (line["step"], float32(line[key])) for line in [start, *lines] if key in line
            ]
            assert [(step, value) for step, _, value in scalars[tag]] == expected


def test_the_terminal_and_the_log_have_the_accuracy_and_the_margin(shared_cluster, trained):
    output, _, printed = trained
    last, job = output.metrics[-1], output.summary["id"]
    accuracy, margin = f"{last['eval_reward_accuracy']:.1%}", f"{last['eval_reward_margin']:.4f}"
    assert (
        f"reward accuracy {last['reward_accuracy']:.1%}  margin {last['reward_margin']:.4f}"
        in printed
    )
    assert f"eval reward accuracy {accuracy}  eval margin {margin}" in printed
    table = rf"AFTER STEP 12\nreward accuracy +0.0% +{accuracy}\nreward margin +0.0000 +{margin}\n"
    shown = shared_cluster.trainctl("get", job).stdout
    assert re.search(table, shown)
    assert re.search(r"objective +(dpo|kto), beta 0.1, ", shown)
    assert (
        f"with reward accuracy {accuracy}, margin {margin}"
        in shared_cluster.trainctl("logs", job).stdout
    )


def test_the_summary_has_only_the_keys_of_its_objective(trained):
    train = trained[0].summary["job"]["train"]
    is_kto = train["objective"] == "kto"
    assert (train["beta"], train["sft_weight"]) == (0.1, 0)
    assert train.get("desirable_weight") == (1 if is_kto else None)
    assert train.get("label_smoothing") == (None if is_kto else 0)


def test_a_supervised_job_shows_no_rewards(shared_cluster, tiny_models, tmp_path):
    trainctl = shared_cluster.trainctl
    job = write_job(
        tmp_path,
        tiny_models["llama2"],
        token_rows(8),
        token_rows(4, seed=1),
        train={"max_steps": 2},
    )
    ran = trainctl("submit", job)
    output = Output(tmp_path / "out")
    name = output.summary["id"]
    texts = [ran.stdout, ran.stderr, *read_scalars(output.folder / "tensorboard")]
    texts += [trainctl(verb, name).stdout for verb in ("get", "logs", "compare")]
    texts += [
        (output.folder / file).read_text()
        for file in ("metrics.jsonl", "summary.json", "adapter/README.md")
    ]
    assert [
        text for text in texts if re.search("reward|chosen|preference", text, re.IGNORECASE)
    ] == []
    assert (
        "these are supervised"
        in trainctl("compare", name, "--metric", "reward_accuracy", code=2).stderr
    )


def test_the_starter_job_takes_the_defaults_of_the_objective_that_is_set(
    shared_cluster, tiny_models, tmp_path
):
    trainctl = shared_cluster.trainctl
    trainctl("init", cwd=tmp_path)
    least = write_job(
        tmp_path / "least",
        tiny_models["llama2"],
        learnable_rows("simpo", 8),
        train={"objective": "simpo"},
    )
    settings = [
        f"model.source={tiny_models['llama2']}",
        "data.train=least/train.jsonl",
        "train.objective=SimPO",
    ]
    flags = [word for setting in settings for word in ("--set", setting)]
    train = trainctl.json("validate", tmp_path / "job.yaml", *flags, cwd=tmp_path)["spec"]["train"]
    assert train == trainctl.json("validate", least)["spec"]["train"]
    assert (train["objective"], train["simpo_gamma"]) == ("simpo", 0.5)


def test_early_stopping_exports_the_best_steps_rewards(shared_cluster, tiny_models, tmp_path):
    """Some evaluation pairs contradict the training, so the loss turns as the margins grow."""
    rows = learnable_rows("dpo", 12, seed=1)
    for row in rows[::3]:
        row["chosen_ids"], row["rejected_ids"] = row["rejected_ids"], row["chosen_ids"]
    train = {
        "objective": "dpo",
        "beta": 0.5,
        "learning_rate": 3e-3,
        "max_steps": 200,
        "eval_every": 1,
        "early_stopping_patience": 2,
    }
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        tiny_models["llama2"],
        learnable_rows("dpo", 32),
        eval_rows=rows,
        train=train,
    )
    training, lines = output.summary["training"], output.metrics
    best = min(lines, key=lambda line: line["eval_loss"])
    assert training["stopped_early"]
    assert training["exported_step"] == best["step"] == len(lines) - 2
    assert (
        rewards_in(training, "exported_eval_")
        == rewards_in(best, "eval_")
        != rewards_in(lines[-1], "eval_")
    )
    result = shared_cluster.trainctl.json(
        "eval", tmp_path / "job.yaml", "--adapter", output.adapter
    )
    assert rewards_in(result) == pytest.approx(rewards_in(best, "eval_"), abs=1e-5)


@pytest.mark.parametrize("action", ["warn", "stop"])
def test_a_collapse_of_the_better_answers_reaches_the_user(
    shared_cluster, tiny_models, tmp_path, action
):
    """A worse answer repeats the better one, so the two part only as their tokens fall."""
    rows = [
        {"prompt_ids": [10 + n, 11], "chosen_ids": [70, 71] * 2, "rejected_ids": [70, 71] * 12}
        for n in range(8)
    ]
    train = {"objective": "dpo", "beta": 0.01, "learning_rate": 1e-2, "max_steps": 30}
    lora = {"target_modules": ["lm_head"]}
    guards = {"likelihood_collapse": action, "explosion": "ignore"}
    job = write_job(tmp_path, tiny_models["llama2"], rows, train=train, lora=lora, guards=guards)
    ran = shared_cluster.trainctl("submit", job, code=1 if action == "stop" else 0)
    if action == "stop":
        (listed,) = shared_cluster.trainctl.json("list", "--limit", 1)
        shared_cluster.trainctl("fetch", listed["id"], "--out", tmp_path / "out")
    output = Output(tmp_path / "out")
    (alarm,) = [
        guard for guard in output.summary["guards"] if guard["name"] == "likelihood_collapse"
    ]
    assert "train.sft_weight" in alarm["message"]
    assert alarm["message"] in ran.stderr
    lines = output.metrics
    assert lines[alarm["step"] - 1]["chosen_loss"] > lines[0]["chosen_loss"] + math.log(2)
    assert (len(lines), output.adapter.exists()) == (
        (alarm["step"], False) if action == "stop" else (30, True)
    )


def test_a_sweep_over_beta_halves_and_ranks_by_reward_accuracy(
    shared_cluster, tiny_models, tmp_path
):
    """Some evaluation pairs contradict the training, which gives a large beta a large loss."""
    rows = learnable_rows("dpo", 16, seed=1)
    for row in rows[::4]:
        row["chosen_ids"], row["rejected_ids"] = row["rejected_ids"], row["chosen_ids"]
    sweep = {
        "train.beta": [0.1, 20],
        "train.learning_rate": [0, 1e-2],
        "halving": True,
        "halving_factor": 2,
    }
    train = {"objective": "dpo", "max_steps": 12, "global_batch_size": 8}
    trainctl = shared_cluster.trainctl
    output = run_job(
        trainctl,
        tmp_path,
        tiny_models["llama2"],
        learnable_rows("dpo", 32),
        eval_rows=rows,
        train=train,
        sweep=sweep,
    )
    standing, name = output.summary["sweep"], output.summary["id"]
    trials = standing["trials"]
    first_rung = sorted(
        trials, key=lambda trial: (-trial["rung_reward_accuracies"][0], trial["rung_losses"][0])
    )
    assert [len(trial["rung_losses"]) for trial in first_rung] == [2, 2, 1, 1]
    # By the loss, a trial that learned nothing would have gone on.
    assert first_rung[1]["rung_losses"][0] > first_rung[2]["rung_losses"][0]
    best = trials[standing["best_trial"] - 1]
    assert best == min(
        first_rung[:2],
        key=lambda trial: (-trial["rung_reward_accuracies"][1], trial["rung_losses"][1]),
    )
    assert (
        best["eval_reward_accuracy"] == output.summary["training"]["exported_eval_reward_accuracy"]
    )

    shown = trainctl("get", name).stdout
    assert "ranked by reward accuracy" in shown and "REWARD ACCURACY" in shown
    assert f"with a reward accuracy of {best['eval_reward_accuracy']:.1%} and" in shown
    assert "reward accuracy, by rank" in trainctl("compare", name).stdout
    compared = trainctl.json("compare", *(trial["job_id"] for trial in first_rung[1:]))
    assert (compared["metric"], compared["jobs"][0]["id"]) == (
        "reward_accuracy",
        first_rung[1]["job_id"],
    )
    assert compared["jobs"][0]["curves"]["eval_reward_accuracy"][0] == {"step": 0, "value": 0}

    warned = trainctl("eval", tmp_path / "job.yaml", "--adapter", output.adapter).stderr
    assert re.findall(r"the sweep varies ([\w.]+)", warned) == ["train.beta"]


def test_a_sweep_warns_where_its_rows_have_no_reward_accuracy(
    shared_cluster, tiny_models, tmp_path
):
    good = [row for row in learnable_rows("kto", 8, seed=1) if row["label"]]
    sections = {"train": {"objective": "kto", "max_steps": 2}, "sweep": {"train.beta": [0.1, 0.2]}}
    job = write_job(tmp_path, tiny_models["llama2"], learnable_rows("kto", 8), good, **sections)
    assert "there is no reward accuracy" in shared_cluster.trainctl("submit", job).stderr
