"""Checkpoints, pauses and faults, with real processes. TRAIND_CHAOS_FAULTS sets the length of the
chaos run, and TRAIND_CHAOS_SEED its course."""

import json
import os
import random
import re
import shutil
import signal
import time
from contextlib import suppress
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, wait_until
from tests.support.jobs import Output, read_rows, token_rows, write_job

STEPS_PER_EPOCH = 80
STEPS = 3 * STEPS_PER_EPOCH - 1
MID_SECOND_EPOCH = 120
ENDLESS = "train.max_steps=1000000"


def weights(folder):
    return (folder / "adapter" / "adapter_model.safetensors").read_bytes()


def assert_same_run(output, unbroken):
    assert weights(output.folder) == weights(unbroken.folder)
    assert [line["step"] for line in output.metrics] == list(range(1, STEPS + 1))
    assert [line["loss"] for line in output.metrics] == [line["loss"] for line in unbroken.metrics]
    assert output.deltas == unbroken.deltas


def ranks_of(*workers):
    """The ids of these workers' rank processes, by rank."""
    parents = {worker.pid for worker in workers}
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int((process / "stat").read_text().rpartition(") ")[2].split()[1])
            words = (process / "cmdline").read_text().split("\0")
            if parent in parents and words[1:2] == ["run"]:
                found[int(words[3])] = int(process.name)
    return found


class Job:
    def __init__(self, cluster, path, *settings):
        self.cluster = cluster
        flags = [word for setting in settings for word in ("--set", setting)]
        self.id = cluster.trainctl("submit", path, "--detach", *flags).stdout.strip()

    def __call__(self, verb, *flags, **options):
        return self.cluster.trainctl(verb, self.id, *flags, **options)

    def get(self):
        return self.cluster.trainctl.json("get", self.id)

    def await_event(self, kind, attempt=1):
        """Returns the first event of that kind in that attempt, as soon as there is one."""
        with self.cluster.trainctl.start("watch", self.id, "--json") as watch:
            try:
                for event in map(json.loads, watch.stdout):
                    if kind in event and event["attempt"] == attempt:
                        return event[kind]
            finally:
                watch.kill()
        raise AssertionError(f"the job ended with no such event: {self('get').stdout}")

    def pause(self, attempt=1):
        """Once that attempt has taken a step. Returns the job's checkpoints."""
        self.await_event("step", attempt)
        paused = json.loads(self("pause", "--json").stdout)
        assert paused["state"] == "PAUSED"
        assert paused["checkpoints"][-1]["step"]["step"] == paused["last_step"]["step"]
        return paused["checkpoints"]

    def finish(self, folder):
        self("wait")
        self("fetch", "--out", folder)
        return Output(folder)


def blob(cluster, checkpoint):
    return cluster.folder / "state" / "blobs" / "sha256" / checkpoint["state"]["sha256"]


@pytest.fixture(scope="module")
def job_file(tmp_path_factory, tiny_models):
    """Three shuffled epochs with dropout, on two sharded ranks, which take a few seconds."""
    return write_job(
        tmp_path_factory.mktemp("recovery"),
        tiny_models["llama3"],
        token_rows(12 * STEPS_PER_EPOCH, longest=160),
        lora={"dropout": 0.1},
        train={"max_steps": STEPS, "global_batch_size": 12},
        resources={"ranks": 2, "sharding": "full_shard"},
    )


@pytest.fixture(scope="module")
def unbroken(shared_cluster, job_file):
    return Job(shared_cluster, job_file).finish(job_file.parent / "unbroken")


def test_a_rank_killed_in_the_second_epoch_changes_no_byte(
    shared_cluster, job_file, unbroken, tmp_path
):
    job = Job(shared_cluster, job_file, f"train.checkpoint_every={MID_SECOND_EPOCH}")
    job.await_event("checkpoint")
    os.kill(ranks_of(*shared_cluster.workers)[1], signal.SIGKILL)
    output = job.finish(tmp_path / "out")

    assert_same_run(output, unbroken)
    first, second = output.summary["attempts"]
    assert (first["first_step"], second["first_step"]) == (1, MID_SECOND_EPOCH + 1)
    assert re.match(r"rank 1 on worker worker-0: .*SIGKILL", first["interruption"]["message"])
    plans = [attempt["plan"] for attempt in job.get()["attempts"]]
    assert plans[0] == plans[1]
    drawn = shared_cluster.trainctl.json_lines("deltas", job.id)
    assert [line["step"] for line in drawn] == [line["step"] for line in unbroken.deltas]


def test_a_job_paused_at_2_ranks_and_resumed_at_3_and_at_1_follows_the_curve(
    shared_cluster, job_file, unbroken, tmp_path
):
    job = Job(shared_cluster, job_file)
    first_steps = [1]
    for attempt, ranks in [(1, 3), (2, 1)]:
        first_steps.append(job.pause(attempt)[-1]["step"]["step"] + 1)
        assert not ranks_of(*shared_cluster.workers)
        job("resume", "--ranks", ranks)
    assert "not paused" in job("resume", code=1).stderr
    output = job.finish(tmp_path / "out")

    attempts = output.summary["attempts"]
    assert [attempt["ranks"] for attempt in attempts] == [2, 3, 1]
    assert [attempt["first_step"] for attempt in attempts] == first_steps
    assert [line["loss"] for line in output.metrics] == pytest.approx(
        [line["loss"] for line in unbroken.metrics], abs=1e-4
    )
    assert "already ended" in job("pause", code=1).stderr


def test_a_damaged_checkpoint_gives_way_to_the_last_whole_one(
    shared_cluster, job_file, unbroken, tmp_path
):
    settings = ("train.checkpoint_every=5", "train.keep_checkpoints=3", "resources.max_retries=0")
    job = Job(shared_cluster, job_file, *settings)
    wait_until(lambda: len(job.get()["checkpoints"]) == 3, "three checkpoints")
    whole, cut, flipped = job.pause()
    os.truncate(blob(shared_cluster, cut), 1000)
    with blob(shared_cluster, flipped).open("r+b") as file:
        file.seek(1000)
        file.write(b"damage")
    refused = job("fetch", "--checkpoint", flipped["step"]["step"], "--out", tmp_path, code=1)
    assert "is damaged" in refused.stderr
    job("resume")
    output = job.finish(tmp_path / "out")

    assert_same_run(output, unbroken)
    assert output.summary["attempts"][-1]["first_step"] == whole["step"]["step"] + 1


def test_the_newest_checkpoints_are_kept_and_each_is_a_peft_adapter(
    shared_cluster, tiny_models, tmp_path
):
    rows = [{"prompt": "What is the colour of the sky?", "completion": "The sky is blue."}]
    train = {"schedule": "constant", "warmup_steps": 0, "allow_untrained_loss": True}
    path = write_job(tmp_path / "job", tiny_models["chat"], rows, train=train)
    short = Job(shared_cluster, path, "train.max_steps=8").finish(tmp_path / "short")
    job = Job(shared_cluster, path, "train.max_steps=12", "train.checkpoint_every=2")
    events = shared_cluster.trainctl.json_lines("watch", job.id)

    assert re.search(r"checkpoints +steps 8, 10\n", job("get").stdout)
    taken = [event["checkpoint"] for event in events if "checkpoint" in event]
    assert [each["step"]["step"] for each in taken if blob(shared_cluster, each).exists()] == [
        8,
        10,
    ]
    job("fetch", "--checkpoint", 8, "--out", tmp_path / "at-8")
    fetched = {file.name: file.read_bytes() for file in (tmp_path / "at-8" / "adapter").iterdir()}
    assert fetched == {file.name: file.read_bytes() for file in short.adapter.iterdir()}
    assert "tokenizer.json" in fetched
    pruned = job("fetch", "--checkpoint", 6, "--out", tmp_path / "at-6", code=2)
    assert "it keeps 8, 10" in pruned.stderr


def test_a_changed_base_is_refused(shared_cluster, job_file, tiny_models, tmp_path):
    model = shutil.copytree(tiny_models["llama3"], tmp_path / "model")
    job = Job(shared_cluster, job_file, f"model.source={model}", ENDLESS)
    job.pause()
    changed = bytearray((model / "model.safetensors").read_bytes())
    changed[-4] ^= 1
    (model / "model.safetensors").write_bytes(changed)
    job("resume")
    assert "have changed since the checkpoint" in job("wait", code=2).stderr
    assert len(job.get()["attempts"]) == 2


def test_a_failed_check_is_not_retried(shared_cluster, job_file):
    job = Job(shared_cluster, job_file, "train.learning_rate=1e30")
    assert "not finite" in job("wait", code=1).stderr
    assert len(job.get()["attempts"]) == 1


def test_a_frozen_rank_is_named_and_retries_run_out(shared_cluster, job_file):
    job = Job(shared_cluster, job_file, ENDLESS, "resources.max_retries=1")
    for attempt, fault in [(1, signal.SIGKILL), (2, signal.SIGSTOP)]:
        job.await_event("step", attempt)
        os.kill(ranks_of(*shared_cluster.workers)[1], fault)
    said = job("wait", code=1).stderr
    assert re.search(r"rank 1 on worker worker-0: the process is frozen.*all are spent", said)
    assert not ranks_of(*shared_cluster.workers)


def test_a_rank_whose_training_thread_hangs_is_named(shared_cluster, job_file):
    settings = ("train.checkpoint_every=60", "resources.stall_seconds=2", "resources.max_retries=0")
    job = Job(shared_cluster, job_file, ENDLESS, *settings)
    work = shared_cluster.folder / "worker-0"
    (folder,) = wait_until(lambda: list(work.glob("*/*/checkpoints")), "rank 0's folder")
    # A disk that hangs: this checkpoint is never written, and the next one waits for it.
    os.mkfifo(folder / "60")
    assert "rank 0 on worker worker-0: it is stuck" in job("wait", code=1).stderr
    assert job.get()["last_step"]["step"] == 120


def test_a_drained_worker_loses_no_step_and_the_job_goes_on_with_the_rest(
    job_file, model_root, tmp_path
):
    with Cluster(tmp_path / "cluster", model_root, workers=2, slots=1) as cluster:
        job = Job(cluster, job_file, "resources.max_retries=0", "resources.min_ranks=1")
        job.await_event("step")
        leaving = next(worker for worker in cluster.workers if 0 in ranks_of(worker))
        leaving.terminate()
        assert leaving.wait(60) == 0
        events = cluster.trainctl.json_lines("watch", job.id)
        first, second = job.get()["attempts"]
    assert [event["step"]["step"] for event in events if "step" in event] == [*range(1, STEPS + 1)]
    assert first["interruption"]["message"].endswith("was shut down")
    assert len(second["plan"]["ranks"]) == 1


@pytest.mark.parametrize("interrupt", [signal.SIGINT, signal.SIGHUP])
def test_an_interrupted_private_job_says_which_command_continues_it(
    trainctl, job_file, unbroken, tmp_path, interrupt
):
    with trainctl.start("submit", job_file, "--set", f"output.dir={tmp_path / 'out'}") as submit:
        try:
            next(line for line in submit.stderr if line.startswith("step 1/"))
            submit.send_signal(interrupt)
            said = submit.stderr.read()
            assert submit.wait(30) == 1
        finally:
            submit.kill()
    (paused,) = trainctl.json("list")
    assert paused["state"] == "PAUSED"
    trainctl(*re.search(r"To continue the job: trainctl (.*)", said)[1].split())

    output = Output(tmp_path / "out")
    assert_same_run(output, unbroken)
    assert output.summary["attempts"][1]["first_step"] == paused["last_step"]["step"] + 1


class Chaos:
    """Each fault is over when its method returns."""

    LEASE = 2
    FAULTS = (
        "kill_rank",
        "freeze_rank",
        "kill_worker",
        "freeze_worker",
        "kill_coordinator",
        "freeze_coordinator",
    )

    def __init__(self, cluster, dice):
        self.cluster = cluster
        self.dice = dice

    def kill_rank(self):
        with suppress(IndexError, ProcessLookupError):
            os.kill(self._rank(), signal.SIGKILL)

    def freeze_rank(self):
        with suppress(IndexError, ProcessLookupError):
            rank = self._rank()
            os.kill(rank, signal.SIGSTOP)
            wait_until(lambda: rank not in ranks_of(*self._workers()).values(), "its removal")

    def kill_worker(self):
        worker = self.dice.choice(self._workers())
        worker.kill()
        worker.wait()
        self.cluster.add_worker(slots=1)

    def freeze_worker(self):
        self._freeze(self.dice.choice(self._workers()))

    def kill_coordinator(self):
        self.cluster.coordinator.kill()
        self.cluster.coordinator.wait()
        self.cluster.start_coordinator(self.cluster.address)

    def freeze_coordinator(self):
        self._freeze(self.cluster.coordinator)

    def _freeze(self, process):
        process.send_signal(signal.SIGSTOP)
        time.sleep(self.dice.uniform(0.75, 1.5) * self.LEASE)
        process.send_signal(signal.SIGCONT)

    def _workers(self):
        return [worker for worker in self.cluster.workers if worker.poll() is None]

    def _rank(self):
        ranks = ranks_of(*self._workers())
        return ranks[self.dice.choice(sorted(ranks))]


def assert_only_steps_since_a_checkpoint_were_repeated(events):
    checkpointed = 0
    for event in events:
        if "checkpoint" in event:
            checkpointed = event["checkpoint"]["step"]["step"]
        if "started" in event:
            assert event["started"]["first_step"] == checkpointed + 1
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))


def test_no_run_of_faults_changes_a_byte(job_file, unbroken, model_root, tmp_path):
    dice = random.Random(int(os.environ.get("TRAIND_CHAOS_SEED", "1")))
    count = int(os.environ.get("TRAIND_CHAOS_FAULTS", len(Chaos.FAULTS)))
    faults = [Chaos.FAULTS[index % len(Chaos.FAULTS)] for index in range(count)]
    dice.shuffle(faults)
    flags = {"worker-timeout": Chaos.LEASE}
    attempts = []
    with Cluster(tmp_path / "cluster", model_root, workers=2, slots=1, flags=flags) as cluster:
        chaos = Chaos(cluster, dice)
        while faults:
            job = Job(cluster, job_file, "train.checkpoint_every=7", "resources.max_retries=1000")
            log = tmp_path / f"{job.id}.jsonl"
            with (
                log.open("w") as stream,
                cluster.trainctl.start("watch", job.id, "--json", stdout=stream) as watch,
            ):
                try:
                    while faults and watch.poll() is None:
                        wait_until(
                            lambda: watch.poll() is not None or ranks_of(*cluster.workers),
                            "ranks",
                            seconds=120,
                        )
                        time.sleep(dice.uniform(0, 2))
                        if watch.poll() is None:
                            getattr(chaos, faults.pop())()
                    assert watch.wait(180) == 0, watch.stderr.read()
                finally:
                    watch.kill()
            output = job.finish(tmp_path / job.id)
            assert_same_run(output, unbroken)
            assert_only_steps_since_a_checkpoint_were_repeated(read_rows(log))
            attempts += output.summary["attempts"]
    assert any(attempt["interruption"] for attempt in attempts)
