"""How the service bears a load, and how soon it recovers."""

import contextlib
import json
import resource
import signal
import statistics
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import psutil

from bench import workloads
from bench.cases import Settings
from bench.report import Ratio, Report
from bench.workloads import ROOT, TRAINCTL, write_rows

LOAD_PROGRAM = ROOT / "build" / "bench" / "service" / "service_load"
FAULT_ROUNDS = 3


@contextlib.contextmanager
def running(program: str, folder: Path, *flags: Any) -> Iterator[subprocess.Popen[bytes]]:
    with (folder / f"{program}.log").open("w") as log:
        command = [str(TRAINCTL.with_name(program)), *map(str, flags)]
        with subprocess.Popen(command, stdout=log, stderr=log) as process:
            try:
                yield process
            finally:
                process.terminate()


@contextlib.contextmanager
def coordinator() -> Iterator[tuple[Path, str, psutil.Process]]:
    """Gives a folder on the checkout's own disk, since a temporary one may never really sync."""
    with tempfile.TemporaryDirectory(dir=ROOT / "build") as name:
        folder = Path(name)
        address = folder / "address.json"
        flags = ["--listen", "127.0.0.1:0", "--state-dir", folder / "state"]
        with running("traind", folder, *flags, "--address-file", address) as process:
            while not address.exists():
                if process.poll() is not None:
                    raise RuntimeError((folder / "traind.log").read_text())
                time.sleep(0.05)
            yield folder, json.loads(address.read_text())["listen"], psutil.Process(process.pid)


def load(_: Settings) -> Report:
    """1,000 simulated workers, 10,000 queued jobs and 100 watchers."""
    most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with coordinator() as (folder, address, process):
        rows = write_rows(folder / "rows.jsonl", [{"text": "never read"}])
        command = [str(LOAD_PROGRAM), "--server", address, "--rows", str(rows)]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        memory = process.memory_info().rss
        lost = (folder / "traind.log").read_text().count("was lost")
    percentiles = statistics.quantiles(result["submit_ms"], n=100)
    figures = {
        "jobs queued": result["queued"],
        "jobs running": result["running"],
        "events that the watchers got": result["events_watched"],
        "workers taken for lost": lost,
        "the coordinator's MiB": memory / 2**20,
        "submit, median µs": 1000 * percentiles[49],
        "submit, slowest µs": 1000 * max(result["submit_ms"]),
    }
    slow = Ratio("submit, ms at the 99th percentile", percentiles[98], 50, at_most=True)
    return Report(figures=figures, ratios=[slow])


def await_step(events: Iterator[dict[str, Any]], after_attempt: int) -> dict[str, Any]:
    return next(event for event in events if "step" in event and event["attempt"] > after_attempt)


def write_endless_job(folder: Path, model: Path) -> Path:
    rows = workloads.full_rows(model, steps=2, batch=2, length=128).rows
    job = {
        "model": {"source": str(model)},
        "data": {"train": str(write_rows(folder / "rows.jsonl", rows))},
        "train": {"global_batch_size": 2, "max_steps": 10**6, "checkpoint_every": 2},
        "resources": {"ranks": 2, "sharding": "full_shard", "max_retries": 2 * FAULT_ROUNDS},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return folder / "job.yaml"


def recovery(settings: Settings) -> Report:
    """From the death of one of two sharded ranks to the end of the next step."""
    pauses: dict[signal.Signals, list[float]] = {signal.SIGKILL: [], signal.SIGSTOP: []}
    noticed: list[float] = []
    with coordinator() as (folder, address, _), contextlib.ExitStack() as stack:
        flags = ["--server", address, "--device", "cpu", "--slots", 2, "--drain-timeout", 0]
        worker = stack.enter_context(running("traind-worker", folder, *flags, "--model-root", "/"))
        trainctl = [str(TRAINCTL), "--server", address]
        submit = [*trainctl, "submit", str(write_endless_job(folder, settings.model)), "--detach"]
        job = subprocess.run(submit, capture_output=True, text=True, check=True).stdout.strip()
        watch = subprocess.Popen([*trainctl, "watch", job, "--json"], stdout=subprocess.PIPE)
        stack.enter_context(watch)
        stack.callback(watch.kill)
        events = map(json.loads, watch.stdout or ())
        step = await_step(events, 0)
        for fault in [*pauses] * FAULT_ROUNDS:
            next(event for event in events if "checkpoint" in event)
            psutil.Process(worker.pid).children()[-1].send_signal(fault)
            start = time.monotonic()
            next(event for event in events if "interrupted" in event)
            noticed.append(time.monotonic() - start)
            step = await_step(events, step["attempt"])
            pauses[fault].append(time.monotonic() - start)
    return Report(
        figures={
            "killed, median ms": 1000 * statistics.median(pauses[signal.SIGKILL]),
            "frozen, median ms": 1000 * statistics.median(pauses[signal.SIGSTOP]),
            "of which the step itself, ms": 1000 * step["step"]["step_seconds"],
        },
        ratios=[Ratio("seconds to notice a frozen rank, at worst", max(noticed), 10, at_most=True)],
    )


CASES = {case.__name__: case for case in (load, recovery)}
