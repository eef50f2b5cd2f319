"""A job that faults are planted in, and what it must still come to."""

import json
from contextlib import suppress
from pathlib import Path

from tests.support.jobs import Output, token_rows, write_job

STEPS_PER_EPOCH = 40
STEPS = 3 * STEPS_PER_EPOCH - 1
KEPT_CHECKPOINTS = 2
ENDLESS = "train.max_steps=1000000"


def write_long_job(folder, model, steps_per_epoch=STEPS_PER_EPOCH):
    """Three shuffled epochs with dropout, on two sharded ranks."""
    return write_job(
        folder,
        model,
        token_rows(12 * steps_per_epoch, longest=160),
        lora={"dropout": 0.1},
        train={"max_steps": 3 * steps_per_epoch - 1, "global_batch_size": 12},
        resources={"ranks": 2, "sharding": "full_shard"},
    )


def weights(folder):
    return (folder / "adapter" / "adapter_model.safetensors").read_bytes()


def assert_same_run(output, unbroken):
    assert weights(output.folder) == weights(unbroken.folder)
    assert [line["step"] for line in output.metrics] == list(range(1, len(unbroken.metrics) + 1))
    assert [line["loss"] for line in output.metrics] == [line["loss"] for line in unbroken.metrics]
    assert output.deltas == unbroken.deltas


def _is_interrupted(event, reason):
    return event.get("interrupted", {}).get("cause", {}).get("reason") == reason


def assert_only_steps_since_a_checkpoint_were_repeated(events, damaged=False):
    """Also that no attempt reported a step after a later one had started. Only where checkpoints
    were `damaged` may the job drop one."""
    kept, next_step = [], 0
    for event in events:
        if "checkpoint" in event:
            kept = [*kept, event["checkpoint"]["step"]["step"]][-KEPT_CHECKPOINTS:]
            assert kept[-1] < next_step
        if damaged and _is_interrupted(event, "checkpoint_damaged"):
            kept.pop()
        if "started" in event:
            next_step = event["started"]["first_step"]
            assert next_step == max(kept, default=0) + 1
        if "step" in event:
            assert event["step"]["step"] == next_step
            next_step += 1
    assert [event["sequence"] for event in events] == list(range(1, len(events) + 1))


def ranks_of(*workers):
    """The ids of these workers' rank processes, by rank, without those that only keep a base."""
    parents = {worker.pid for worker in workers}
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            parent = int((process / "stat").read_text().rpartition(") ")[2].split()[1])
            words = (process / "cmdline").read_text().split("\0")
            if parent in parents and words[1:2] == ["run"] and words[2].strip() != "idle":
                found[int(words[3])] = int(process.name)
    return found


def blob(cluster, file):
    return cluster.folder / "state" / "blobs" / "sha256" / file["sha256"]


class Job:
    """Submits the job, and runs trainctl's verbs on it."""

    def __init__(self, cluster, path, *settings):
        self.cluster = cluster
        flags = [word for setting in settings for word in ("--set", setting)]
        self.id = cluster.trainctl("submit", path, "--detach", *flags).stdout.strip()

    def __call__(self, verb, *flags, **options):
        return self.cluster.trainctl(verb, self.id, *flags, **options)

    def get(self):
        return self.cluster.trainctl.json("get", self.id)

    def events(self):
        """Returns when the job has ended."""
        return self.cluster.trainctl.json_lines("watch", self.id, code=None)

    def await_event(self, kind, attempt=1, where=lambda _: True):
        """Returns the first event of that kind in that attempt, as soon as there is one."""
        with self.cluster.trainctl.start("watch", self.id, "--json") as watch:
            try:
                for event in map(json.loads, watch.stdout):
                    if kind in event and event["attempt"] == attempt and where(event[kind]):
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
