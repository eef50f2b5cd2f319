"""How soon a job starts on a base that an earlier one has left loaded."""

import json
import os
import statistics
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from bench import workloads
from bench.cases import Settings
from bench.report import Ratio, Report
from bench.service.cases import coordinator, running
from bench.workloads import TRAINCTL, write_rows

JOBS_A_ROUND = 3


@dataclass(frozen=True)
class Start:
    warm: bool
    # From the launch of trainctl to the beginning of step 1, the preparation included.
    seconds: float
    preparation_seconds: float
    bytes_read: int


def write_job(folder: Path, model: Path) -> Path:
    rows = workloads.full_rows(model, steps=2, batch=2, length=128).rows
    job = {
        "model": {"source": str(model)},
        "data": {"train": str(write_rows(folder / "rows.jsonl", rows))},
        "train": {"global_batch_size": 2, "max_steps": 1},
        "resources": {"device": "cpu"},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def measure_start(address: str, job_file: Path, *settings: str) -> Start:
    def trainctl(*words: str) -> str:
        command = [str(TRAINCTL), "--server", address, *words]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout

    flags = [word for setting in settings for word in ("--set", setting)]
    launched = time.time()
    job = trainctl("submit", str(job_file), "--detach", *flags).strip()
    events = [json.loads(line) for line in trainctl("watch", job, "--json").splitlines()]
    preparing = next(e for e in events if e.get("state", {}).get("state") == "PREPARING")
    prepared = next(event for event in events if "prepared" in event)
    step = next(event["step"] for event in events if "step" in event)
    ranks = [event["rank_finished"] for event in events if "rank_finished" in event]
    return Start(
        warm=any("warm_start" in event for event in events),
        seconds=step["time"] - step["step_seconds"] - launched,
        preparation_seconds=prepared["time"] - preparing["time"],
        bytes_read=sum(rank["checkpoint_bytes_read"] for rank in ranks),
    )


def measure_layout(address: str, job_file: Path, ranks: int, rounds: int) -> dict[str, list[Start]]:
    """The last job of a round has a `lora.r` for which the gang has not checked its ops."""
    layout = (f"resources.ranks={ranks}", "resources.sharding=full_shard")
    starts: dict[str, list[Start]] = {"cold": [], "warm": [], "warm, new r": []}
    starts["cold"].append(measure_start(address, job_file, *layout))
    for round_ in range(rounds):
        for seed in range(JOBS_A_ROUND - 1):
            starts["warm"].append(measure_start(address, job_file, *layout, f"train.seed={seed}"))
        new_r = f"lora.r={24 + 8 * round_}"
        starts["warm, new r"].append(measure_start(address, job_file, *layout, new_r))
    return starts


def warm(settings: Settings) -> Report:
    """From `trainctl submit` to the beginning of step 1, cold and on a warm base."""
    report = Report()
    cores = len(os.sched_getaffinity(0))
    with coordinator() as (folder, address, _):
        job_file = write_job(folder, settings.model)
        flags = ["--server", address, "--device", "cpu", "--slots", 2, "--model-root", "/"]
        with running("traind-worker", folder, *flags):
            # Returns once the worker has joined.
            validate = [str(TRAINCTL), "--server", address, "validate", str(job_file)]
            subprocess.run(validate, capture_output=True, check=True)
            for ranks in (1, 2)[:cores]:
                add_layout(report, ranks, measure_layout(address, job_file, ranks, settings.rounds))
    return report


def add_layout(report: Report, ranks: int, starts: dict[str, list[Start]]) -> None:
    layout = "1 rank" if ranks == 1 else f"{ranks} sharded ranks"
    for kind, each in starts.items():
        median = statistics.median(start.seconds for start in each)
        report.figures[f"{layout}, {kind}: median ms"] = 1000 * median
    later = starts["warm"] + starts["warm, new r"]
    if not all(start.warm and start.bytes_read == 0 for start in later):
        raise RuntimeError(f"a job on {layout} loaded the base again")
    preparation = statistics.median(start.preparation_seconds for start in later)
    report.figures[f"{layout}: of which preparation, median ms"] = 1000 * preparation
    worst = max(start.seconds - start.preparation_seconds for start in later)
    name = f"{layout}, warm: seconds beyond the preparation, at worst"
    report.ratios.append(Ratio(name, worst, 1, at_most=True))


CASES = {"warm": warm}
