"""Sweeps and `trainctl compare`, with real processes."""

import json
import os
import random
import re
import signal
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, wait_until
from tests.support.jobs import Output, write_job
from tests.support.recovery import ENDLESS, Job, assert_same_run, ranks_of, weights

STEPS = 36
RUNGS = [4, 12]
DIVERGING_RATE = 100
GRID = {"train.learning_rate": [1e-4, 2e-3, DIVERGING_RATE], "lora.r": [4, 8]}
NUMBERS = range(1, 7)


def counting_rows(count, seed):
    """Each token follows from the one before, so there is something to learn."""
    starts = random.Random(seed).choices(range(64), k=count)
    rows = [[(start + 3 * place) % 64 for place in range(40 + start)] for start in starts]
    return [{"input_ids": ids, "labels": ids} for ids in rows]


def write_counting_job(folder, model, steps=STEPS, **sections):
    return write_job(
        folder,
        model,
        counting_rows(64, seed=0),
        eval_rows=counting_rows(8, seed=1),
        data={"eval_overlap": "keep"},
        lora={"dropout": 0.1},
        train={"max_steps": steps, "global_batch_size": 8},
        **sections,
    )


def trials_of(job):
    return job.get()["sweep"]["trials"]


def trial_output(output, number):
    return Output(output.folder / "trials" / str(number))


@dataclass
class Swept:
    cluster: Cluster
    job_file: Path
    job: Job
    output: Output
    trials: list


@pytest.fixture(scope="module")
def model(tiny_models):
    return tiny_models["llama2"]


@pytest.fixture(scope="module")
def swept(shared_cluster, model, tmp_path_factory):
    """Six trials with halving, of which the last two diverge."""
    folder = tmp_path_factory.mktemp("swept")
    job_file = write_counting_job(folder, model, sweep=GRID | {"halving": True})
    job = Job(shared_cluster, job_file)
    output = job.finish(folder / "out")
    return Swept(shared_cluster, job_file, job, output, trials_of(job))


@pytest.fixture(scope="module")
def alone(swept, model, tmp_path_factory):
    """The trials that do not diverge, each as a job of its own, by number."""
    folder = tmp_path_factory.mktemp("alone")
    job_file = write_counting_job(folder, model)
    outputs = {}
    for trial in swept.trials[:4]:
        settings = [f"{key}={value}" for key, value in trial["settings"].items()]
        job = Job(swept.cluster, job_file, *settings)
        outputs[trial["number"]] = job.finish(folder / str(trial["number"]))
    return outputs


def test_each_trial_follows_the_curve_of_the_same_job_alone(swept, alone):
    for number, whole in alone.items():
        trial = trial_output(swept.output, number)
        losses = [line["loss"] for line in trial.metrics]
        assert len(losses) >= RUNGS[0]
        expected = [line["loss"] for line in whole.metrics[: len(losses)]]
        assert losses == pytest.approx(expected, abs=1e-4)
        assert trial.summary["plan"]["base_dtype"] == "fp32"
        lora = trial.summary["job"]["lora"]
        assert lora["alpha"] == 2 * lora["r"]


def test_halving_stops_the_weak_and_a_trial_that_diverges_stops_alone(swept):
    sound, diverged = swept.trials[:4], swept.trials[4:]
    by_first_rung = sorted(sound, key=lambda trial: trial["rung_losses"][0])
    assert [trial["step"] for trial in by_first_rung[2:]] == [RUNGS[0]] * 2
    best, second = sorted(by_first_rung[:2], key=lambda trial: trial["rung_losses"][1])
    assert (best["step"], best["state"], best["outranked"]) == (STEPS, "SUCCEEDED", False)
    assert (second["step"], second["state"], second["outranked"]) == (RUNGS[1], "CANCELLED", True)
    assert swept.job.get()["sweep"]["best_trial"] == best["number"]
    for trial in diverged:
        assert (trial["state"], trial["step"] <= RUNGS[0]) == ("FAILED", True)
    assert f"is stopped at step {RUNGS[1]}" in swept.job("logs").stdout


def test_no_rung_lies_within_the_warm_up(shared_cluster, model, tmp_path):
    """Its first step has a rate of 0, after which every trial has the same loss."""
    sweep = {"train.learning_rate": [1e-5, 1e-4, 2e-3], "halving": True}
    job = Job(shared_cluster, write_counting_job(tmp_path, model, steps=3, sweep=sweep))
    job("wait")
    assert [trial["step"] for trial in trials_of(job)] == [2, 2, 3]


def test_the_adapter_is_the_best_trials_and_every_trial_has_its_folder(swept, alone):
    summary = swept.output.summary
    best = summary["sweep"]["best_trial"]
    assert (summary["id"], summary["state"]) == (swept.job.id, "SUCCEEDED")
    assert_same_run(swept.output, alone[best])
    assert weights(trial_output(swept.output, best).folder) == weights(swept.output.folder)
    assert summary["job"]["lora"]["r"] == int(swept.trials[best - 1]["settings"]["lora.r"])
    ids = [trial_output(swept.output, number).summary["id"] for number in NUMBERS]
    assert ids == [trial["job_id"] for trial in swept.trials]


def test_trials_share_the_tokens_and_the_base(swept):
    def tokenized(trial):
        events = swept.cluster.trainctl.json_lines("watch", trial["job_id"], code=None)
        return any(event.get("progress", {}).get("phase") == "tokenize" for event in events)

    assert [tokenized(trial) for trial in swept.trials] == [True] + [False] * 5
    data = [trial_output(swept.output, number).summary["data"] for number in NUMBERS]
    assert data == [data[0]] * 6
    assert [rank["checkpoint_bytes_read"] for rank in swept.output.summary["ranks"]] == [0]


def test_a_later_trial_has_the_held_out_rows_and_prompts_of_the_job_alone(
    shared_cluster, tiny_models, tmp_path
):
    def run(name, seed, **sections):
        rows = [{"prompt": f"What follows {n}?", "completion": f"{n + 1}."} for n in range(20)]
        train = {"max_steps": 2, "seed": seed, "allow_untrained_loss": True}
        train |= {"sample_prompts": ["What follows 3?"], "sample_max_tokens": 4}
        sections |= {"train": train, "data": {"eval_fraction": 0.25}}
        job_file = write_job(tmp_path, tiny_models["chat"], rows, **sections)
        return Job(shared_cluster, job_file).finish(tmp_path / name)

    trial = trial_output(run("sweep", 1, sweep={"train.seed": [1, 2]}), 2)
    whole = run("alone", 2)
    assert_same_run(trial, whole)
    assert trial.metrics[-1]["eval_loss"] == whole.metrics[-1]["eval_loss"]
    assert trial.summary["samples"] == whole.summary["samples"] != []
    assert trial.summary["data"] == whole.summary["data"]
    for name in ("held_out.jsonl", "held_out_index.json"):
        expected = (whole.folder / name).read_text()
        assert (trial.folder / name).read_text() == expected
        assert (tmp_path / "sweep" / name).read_text() == expected


def test_a_sweep_by_exact_match_prefers_right_answers_to_a_low_loss(
    shared_cluster, model, tmp_path
):
    """One evaluation row of four contradicts the training, and costs more the better that goes."""
    right = [{"input_ids": [n, 9, 5], "labels": [-100, -100, 5]} for n in range(10, 21)]
    contrary = {"input_ids": [30, 9, *[7, 8] * 20], "labels": [-100, -100, *[7, 8] * 20]}
    job_file = write_job(
        tmp_path,
        model,
        right[:8],
        eval_rows=[*right[8:], contrary],
        train={"max_steps": 40, "schedule": "constant"},
        guards={"explosion": "ignore", "eval_rising": "ignore"},
        sweep={"train.learning_rate": [1e-6, 1e-2], "metric": "exact_match", "halving": True},
    )
    trainctl = shared_cluster.trainctl
    stdout = trainctl("submit", job_file).stdout
    summary = Output(tmp_path / "out").summary
    idle, learned = summary["sweep"]["trials"]
    assert idle["rung_losses"][0] < learned["rung_losses"][0]
    assert (idle["rung_exact_matches"], learned["rung_exact_matches"]) == ([0], [0.75])
    assert (summary["sweep"]["best_trial"], idle["outranked"]) == (2, True)
    assert learned["eval_exact_match"] == summary["training"]["exported_eval_exact_match"] == 0.75
    assert re.match(r"Trial 2 is the best\.\n\n.*\n.*\nexact match +0\.0% +75\.0%", stdout)
    assert "ranked by exact match" in stdout and "with an exact match of 75.0% and" in stdout

    assert "exact match, by rank" in trainctl("compare", summary["id"]).stdout
    for flags, metric in [((), "exact_match"), (("--metric", "loss"), "loss")]:
        compared = trainctl.json("compare", summary["id"], *flags)
        assert compared["metric"] == metric
        assert compared["jobs"][0]["curves"]["eval_exact_match"][0] == {"step": 0, "value": 0}


def test_trials_are_listed_under_their_sweep_and_keep_their_checkpoints(swept, tmp_path):
    trainctl, first = swept.cluster.trainctl, swept.trials[0]["job_id"]
    listed = trainctl.json("list", "--parent", swept.job.id)
    assert [job["id"] for job in listed] == [f"{swept.job.id}-{n}" for n in reversed(NUMBERS)]
    assert {job["parent_id"] for job in listed} == {swept.job.id}
    assert "6/6 trials" in trainctl("list").stdout
    trainctl("fetch", first, "--checkpoint", RUNGS[0], "--out", tmp_path)
    assert weights(tmp_path)
    assert trainctl.refusal("delete", first) == "WRONG_STATE"
    assert "name one of its trials" in swept.job("deltas", code=2).stderr


def test_compare_ranks_jobs_and_shows_only_what_differs(swept, alone):
    trainctl = swept.cluster.trainctl
    by_id = {output.summary["id"]: output for output in alone.values()}
    compared = trainctl.json("compare", *by_id)
    assert compared["keys"] == ["lora.alpha", "lora.r", "train.learning_rate"]
    ranked = sorted(by_id, key=lambda job: by_id[job].metrics[-1]["eval_loss"])
    assert [(job["rank"], job["id"]) for job in compared["jobs"]] == list(enumerate(ranked, 1))
    for job in compared["jobs"]:
        metrics = by_id[job["id"]].metrics
        assert job["eval_loss"] == metrics[-1]["eval_loss"]
        curve = [point["value"] for point in job["curves"]["loss"]]
        assert curve == pytest.approx([line["loss"] for line in metrics])

    table, *plots = trainctl("compare", *by_id).stdout.split("\n\n")
    assert [line.split()[1] for line in table.splitlines()[1:]] == ranked
    assert [plot.split(",")[0] for plot in plots] == ["evaluation loss", "training loss"]
    assert plots[0].splitlines()[-2].endswith("1")
    trainctl("compare", ranked[0], "absent", code=2)


def test_compare_takes_a_sweep_for_its_trials(swept):
    compared = swept.cluster.trainctl.json("compare", swept.job.id)
    assert compared["keys"] == sorted(GRID)
    assert [job["step"] for job in compared["jobs"][:4]] == [STEPS, RUNGS[1], RUNGS[0], RUNGS[0]]
    assert [job["state"] for job in compared["jobs"][4:]] == ["FAILED"] * 2


def test_validate_lists_the_trials_and_names_one_that_cannot_run(swept, model, tmp_path):
    trainctl = swept.cluster.trainctl
    validation = trainctl.json("validate", swept.job_file)
    assert [trial["settings"] for trial in validation["trials"]] == [
        trial["settings"] for trial in swept.trials
    ]
    assert validation["spec"]["lora"]["r"] == 8
    wrong = write_counting_job(
        tmp_path, model, sweep={"lora.target_modules": [["q_proj"], ["v_porj"]]}
    )
    assert "trial 2 (lora.target_modules=v_porj)" in trainctl("validate", wrong, code=2).stderr


def test_a_bad_row_is_read_once_and_fails_the_sweep(shared_cluster, model, tmp_path):
    job_file = write_job(tmp_path, model, [{"nothing": 1}], sweep={"lora.r": [2, 4, 8]})
    job = Job(shared_cluster, job_file)
    assert "no trial succeeded. Trial 1 (lora.r=2): " in job("wait", code=2).stderr
    trials = trials_of(job)
    assert len({trial["error"]["message"] for trial in trials}) == 1
    logs = [shared_cluster.trainctl("logs", trial["job_id"]).stdout for trial in trials]
    assert ["PREPARING" in log for log in logs] == [True, False, False]


def test_a_trial_whose_own_settings_are_wrong_fails_alone(shared_cluster, model, tmp_path):
    sweep = {"lora.target_modules": [["v_porj"], ["q_proj"]]}
    job = Job(shared_cluster, write_counting_job(tmp_path, model, steps=1, sweep=sweep))
    job("wait")
    assert [trial["state"] for trial in trials_of(job)] == ["FAILED", "SUCCEEDED"]


def test_a_sweep_warns_where_its_trials_are_evaluated_on_other_tokens(swept, model, tmp_path):
    def warns(job):
        return any("evaluated on different tokens" in text for text in job.get()["warnings"])

    for lengths, cuts_rows in [([128, 256], False), ([80, 128], True)]:
        sweep = {"data.max_length": lengths}
        job_file = write_counting_job(tmp_path / str(cuts_rows), model, steps=1, sweep=sweep)
        job = Job(swept.cluster, job_file, "data.overlong=truncate")
        job("wait")
        assert warns(job) == cuts_rows


def test_a_sweep_survives_kills_and_comes_to_the_same_bytes(cluster, model, tmp_path):
    sweep = {"train.learning_rate": [1e-4, 5e-4, 2e-3], "halving": True, "halving_factor": 2}
    resources = {"ranks": 2, "sharding": "full_shard", "max_retries": 10}
    job_file = write_counting_job(tmp_path, model, steps=160, sweep=sweep, resources=resources)
    unbroken = Job(cluster, job_file).finish(tmp_path / "unbroken")

    def kill_coordinator():
        cluster.coordinator.kill()
        cluster.coordinator.wait()
        cluster.start_coordinator(cluster.address)

    def kill_rank():
        with suppress(ProcessLookupError):
            ranks = wait_until(lambda: ranks_of(cluster.workers[-1]), "a rank")
            os.kill(max(ranks.values()), signal.SIGKILL)

    def kill_worker():
        cluster.workers[-1].kill()
        cluster.add_worker()

    def when(number, key, least):
        def reached():
            value = trials_of(job)[number - 1][key]
            return (len(value) if key == "rung_losses" else value) >= least

        wait_until(reached, f"{key} of trial {number}")

    cluster.flags["worker-timeout"] = 3
    job = Job(cluster, job_file)
    kill_coordinator()
    when(2, "step", 1)
    kill_rank()
    when(3, "step", 1)
    kill_worker()
    when(3, "rung_losses", 1)
    kill_coordinator()
    output = job.finish(tmp_path / "out")

    assert_same_run(output, unbroken)
    for number in (1, 2, 3):
        ours, theirs = (trial_output(each, number).metrics for each in (output, unbroken))
        assert [line["loss"] for line in ours] == [line["loss"] for line in theirs]
    ours, theirs = (each.summary["sweep"]["trials"] for each in (output, unbroken))
    assert [trial["rung_losses"] for trial in ours] == [trial["rung_losses"] for trial in theirs]
    trials = cluster.trainctl.json("list", "--parent", job.id)
    assert len(trials) == 3
    assert any("interruption" in attempt for trial in trials for attempt in trial["attempts"])


def test_an_outranked_trial_goes_on_once_the_leader_is_out(shared_cluster, model, tmp_path):
    """The longer trial leads at the rung, and is then still far from its end."""
    sweep = {"train.max_steps": [32, 4800], "halving": True, "halving_factor": 16}
    rows = [{"input_ids": [1, 2, 3], "labels": [1, 2, 3]}]
    train = {"global_batch_size": 1, "eval_every": 10**6}
    keys = {"data": {"eval_overlap": "keep"}, "train": train, "sweep": sweep}
    job = Job(shared_cluster, write_job(tmp_path, model, rows, rows, **keys))
    wait_until(lambda: trials_of(job)[0]["outranked"], "the rung")
    shared_cluster.trainctl("cancel", f"{job.id}-2")
    output = job.finish(tmp_path / "out")
    assert (output.summary["sweep"]["best_trial"], len(output.metrics)) == (1, 32)
    assert [attempt["first_step"] for attempt in output.summary["attempts"]] == [1, 3]


def test_pausing_cancelling_and_deleting_a_sweep_reach_its_trials(shared_cluster, model, tmp_path):
    trainctl = shared_cluster.trainctl
    job_file = write_counting_job(tmp_path, model, sweep={"lora.r": [2, 4, 8], "parallel": 2})
    job = Job(shared_cluster, job_file, ENDLESS)

    def states():
        return [trial["state"] for trial in reversed(trainctl.json("list", "--parent", job.id))]

    def await_two_at_once():
        wait_until(lambda: states() == ["RUNNING", "RUNNING", "QUEUED"], "two trials")

    try:
        await_two_at_once()
        assert json.loads(job("pause", "--json").stdout)["state"] == "PAUSED"
        assert states() == ["PAUSED"] * 3
        assert "trial of a paused sweep" in trainctl("resume", f"{job.id}-1", code=1).stderr
        job("resume")
        await_two_at_once()
        assert trainctl.refusal("delete", job.id) == "WRONG_STATE"
    finally:
        job("cancel")
    assert states() == ["CANCELLED"] * 3
    assert all(worker["job_ids"] == [] for worker in trainctl.json("workers"))
    job("delete")
    assert states() == []


def test_a_private_sweep_is_paused_by_an_interrupt_and_resumed(trainctl, model, tmp_path):
    """With no evaluation and no halving, and batches that give the trials different lengths."""
    job_file = write_job(
        tmp_path,
        model,
        counting_rows(64, seed=0),
        # A pause reaches the rank up to a hundred of these steps late.
        train={"epochs": 100, "learning_rate": 1e-3},
        sweep={"train.global_batch_size": [8, 32]},
    )
    with trainctl.start("submit", job_file) as submit:
        assert any(line.startswith("trial 1: step") for line in submit.stderr)
        submit.send_signal(signal.SIGINT)
        assert "To continue the job" in submit.stderr.read()
    (paused,) = trainctl.json("list")
    assert paused["state"] == "PAUSED"

    assert "best   trial 1 (train.global_batch_size=8)" in trainctl("resume", paused["id"]).stdout
    output = Output(tmp_path / "out")
    assert [len(trial_output(output, number).metrics) for number in (1, 2)] == [800, 200]
    assert len(trial_output(output, 1).summary["attempts"]) == 2
    assert trial_output(output, 2).summary["attempts"][-1]["warm"]
    assert trainctl.json("get", f"{paused['id']}-2")["state"] == "SUCCEEDED"
    assert len(trainctl.json("compare", paused["id"])["jobs"]) == 2
