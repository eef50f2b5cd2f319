"""Kills and freezes of ranks, workers and the coordinator, in every phase of a job.

TRAIND_CHAOS_FAULTS sets the length of the run, and TRAIND_CHAOS_SEED its course."""

import itertools
import os
import random
import signal
import time
from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from tests.support.cluster import Cluster, wait_until
from tests.support.faulty_disk import Call, FaultyDisk, Mode
from tests.support.recovery import (
    Job,
    assert_only_steps_since_a_checkpoint_were_repeated,
    assert_same_run,
    ranks_of,
    write_long_job,
)

LEASE = 2
# More, with no checkpoint between them, would spend the run's time in back-offs.
FAULTS_PER_JOB = 4

# Most phases last milliseconds, so a job is held in each at one of these file calls. In the order
# in which a job meets them.
GATES = {
    "preparing": ("traind-worker", "data.train", Call.READ),
    "queued": None,
    "starting": ("traind-rank", "model.safetensors", Call.OPEN),
    "loading": ("traind-rank", "model.safetensors", Call.READ),
    "training": ("traind-rank", "train.tokens", Call.READ),
    "checkpointing": ("traind-rank", "/checkpoints/", Call.WRITE),
    "uploading a checkpoint": ("traind-worker", "/checkpoints/", Call.READ),
    "exporting": ("traind-rank", "adapter_model", Call.WRITE),
    "uploading the results": ("traind-worker", "adapter_model", Call.READ),
    "publishing": ("traind", "/blobs/new/", Call.WRITE),
}
WITHOUT_RANKS = {"preparing", "queued", "uploading the results", "publishing"}
# A rank reads these files in earlier phases too. So many reads pass, and `get` names the phase.
MIDWAY = {"loading": (range(6, 24), "load"), "training": (range(40, 240), "train")}


class Fault(NamedTuple):
    phase: str
    victim: str
    signal: signal.Signals
    # Otherwise the job is let go, and struck a random moment later.
    held: bool = True


EVERY_FAULT = [
    Fault(*each)
    for each in itertools.product(
        GATES, ("rank", "worker", "coordinator"), (signal.SIGKILL, signal.SIGSTOP)
    )
    if each[1] != "rank" or each[0] not in WITHOUT_RANKS
]


def choose_faults(count, dice):
    """Every fault where there is room; otherwise no phase twice before all have had one."""
    shuffled = dice.sample(EVERY_FAULT, len(EVERY_FAULT))
    seen = Counter()
    turns = {}
    for fault in shuffled:
        turns[fault] = seen[fault.phase]
        seen[fault.phase] += 1
    faults = sorted(shuffled, key=turns.get)[:count]
    faults += [dice.choice(EVERY_FAULT)._replace(held=False) for _ in range(count - len(faults))]
    dice.shuffle(faults)
    return faults


class Chaos:
    def __init__(self, cluster, disk, dice):
        self.cluster = cluster
        self.disk = disk
        self.dice = dice
        self.struck = []

    def run_job(self, path, faults):
        """Returns the job once it has met those of `faults` that it does not end before."""
        faults = sorted(faults, key=lambda fault: list(GATES).index(fault.phase))
        # With one worker, the job is prepared and then stays queued.
        for worker in self._workers()[1:]:
            worker.terminate()
            worker.wait()
        self._set_gate(faults[0])
        job = Job(self.cluster, path, "train.checkpoint_every=3", "resources.max_retries=1000")
        for fault, following in itertools.pairwise([*faults, None]):
            if fault.phase not in ("preparing", "queued"):
                self._have_workers(2)
            if not self._await_phase(job, fault):
                break
            self._strike(fault, following)
        self.disk.heal()
        self._have_workers(2)
        return job

    def _set_gate(self, fault):
        if fault is None or GATES[fault.phase] is None:
            self.disk.heal()
        else:
            skip = self.dice.choice(MIDWAY[fault.phase][0]) if fault.phase in MIDWAY else 0
            self.disk.set(Mode.HOLD, *GATES[fault.phase], skip=skip)

    def _is_in(self, phase, job):
        if phase == "queued":
            return job["state"] == "QUEUED" and "preparation" in job
        if phase not in WITHOUT_RANKS and not ranks_of(*self._workers()):
            return False
        if phase in MIDWAY and job.get("progress", {}).get("phase") != MIDWAY[phase][1]:
            return False
        return self.disk.is_holding()

    def _await_phase(self, job, fault):
        """Whether the job got there."""
        held_elsewhere = 0

        def outcome():
            nonlocal held_elsewhere
            now = job.get()
            if self._is_in(fault.phase, now):
                return "there"
            # An attempt that the last fault doomed may have used up the reads that were to pass.
            held_elsewhere = held_elsewhere + 1 if self.disk.is_holding() else 0
            if held_elsewhere > 10:
                self._set_gate(fault)
            ended = now["state"] in ("SUCCEEDED", "FAILED")
            return (ended or (fault.phase == "preparing" and "preparation" in now)) and "past"

        return wait_until(outcome, fault, seconds=180) == "there"

    def _strike(self, fault, following):
        if not fault.held:
            self._set_gate(following)
            time.sleep(self.dice.choice([0.003, 0.03, 0.3]) * self.dice.random())
        with suppress(IndexError, ProcessLookupError):  # The ranks may have ended by now.
            getattr(self, f"_strike_{fault.victim}")(fault.signal, following)
            self.struck.append(fault)
            return
        self._set_gate(following)

    def _strike_rank(self, number, following):
        rank = self.dice.choice(sorted(ranks_of(*self._workers()).items()))[1]
        os.kill(rank, number)
        self._set_gate(following)
        wait_until(lambda: rank not in ranks_of(*self._workers()).values(), "the rank's removal")

    def _strike_worker(self, number, following):
        workers = self._workers()
        self._signal(self.dice.choice(workers), number, following)
        self._have_workers(len(workers))

    def _strike_coordinator(self, number, following):
        self._signal(self.cluster.coordinator, number, following)
        if number == signal.SIGKILL:
            self.cluster.start_coordinator(self.cluster.address)

    def _signal(self, process, number, following):
        process.send_signal(number)
        if number == signal.SIGKILL:
            process.wait()
        self._set_gate(following)
        if number == signal.SIGSTOP:
            time.sleep(self.dice.uniform(0.75, 1.5) * LEASE)
            process.send_signal(signal.SIGCONT)

    def _workers(self):
        return [worker for worker in self.cluster.workers if worker.poll() is None]

    def _have_workers(self, count):
        while len(self._workers()) < count:
            self.cluster.add_worker(slots=1)


def test_no_run_of_faults_changes_a_byte(tiny_models, model_root, tmp_path):
    dice = random.Random(int(os.environ.get("TRAIND_CHAOS_SEED", "1")))
    count = int(os.environ.get("TRAIND_CHAOS_FAULTS", len(GATES)))
    faults = choose_faults(count, dice)
    path = write_long_job(tmp_path / "job", tiny_models["llama3"], steps_per_epoch=8)
    disk = FaultyDisk(tmp_path / "disk")
    # A job that starts warm passes no gate of loading.
    flags = {"worker-timeout": LEASE, "keep-warm": 0}
    options = {"workers": 2, "slots": 1, "env": disk.env, "flags": flags}
    attempts = []
    with Cluster(tmp_path / "cluster", model_root, **options) as cluster:
        unbroken = Job(cluster, path).finish(tmp_path / "unbroken")
        chaos = Chaos(cluster, disk, dice)
        for number in itertools.count(1):
            assert number <= count, f"no job can be struck by {faults}"
            job = chaos.run_job(path, faults[:FAULTS_PER_JOB])
            output = job.finish(tmp_path / job.id)
            assert_same_run(output, unbroken)
            assert_only_steps_since_a_checkpoint_were_repeated(job.events())
            attempts += output.summary["attempts"]
            for fault in chaos.struck[count - len(faults) :]:
                faults.remove(fault)
            if not faults:
                break
        assert not ranks_of(*cluster.workers)

    held = {fault for fault in chaos.struck if fault.held}
    print(f"{len(chaos.struck)} faults in {number} jobs of {len(attempts)} attempts")
    assert len({fault.phase for fault in held}) == min(count, len(GATES))
    assert count < len(EVERY_FAULT) or held == set(EVERY_FAULT)
    assert any(attempt["interruption"] for attempt in attempts)
    assert any(attempt["first_step"] > 1 for attempt in attempts)
