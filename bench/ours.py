"""traind as a user runs it: trainctl submit, on a private cluster."""

import contextlib
import json
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from bench.measurement import Measurement
from bench.workloads import TRAINCTL, Workload, private_environment, write_rows

POLL_SECONDS = 0.25


@dataclass(frozen=True)
class Traind:
    ranks: int = 1
    quantization: str = "none"
    share_prefixes: bool = True
    objective: str = "sft"
    learning_rate: float = 2e-4

    def __str__(self) -> str:
        name = "traind" if self.ranks == 1 else f"traind, {self.ranks} sharded ranks"
        name += "" if self.share_prefixes else ", unshared"
        return name if self.quantization == "none" else f"{name}, {self.quantization}"

    def run(self, work: Workload) -> Measurement:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            command = [str(TRAINCTL), "submit", str(self._write_job(folder, work))]
            started = time.time()
            with (folder / "log").open("w") as log:
                env = private_environment(folder)
                process = subprocess.Popen(command, env=env, stdout=log, stderr=log)
                peaks = watch_peaks(process)
            if process.returncode != 0:
                raise RuntimeError(f"trainctl failed:\n{(folder / 'log').read_text()}")
            metrics = (folder / "out" / "metrics.jsonl").read_text().splitlines()
            summary = json.loads((folder / "out" / "summary.json").read_text())
        if summary["fallbacks"]:
            raise RuntimeError(f"these fused ops were not used: {summary['fallbacks']}")
        # Ranks report their own peaks, which a poll could just miss.
        reported = sum(rank["peak_host_bytes"] for rank in summary["ranks"])
        of_ranks = sum(peak for program, peak in peaks if program == "traind-rank")
        total = sum(peak for _, peak in peaks) + max(0, reported - of_ranks)
        return Measurement.of_steps([json.loads(line) for line in metrics], started, total)

    def _write_job(self, folder: Path, work: Workload) -> Path:
        job = {
            "model": {"source": str(work.model), "quantization": self.quantization},
            "data": {
                "train": str(write_rows(folder / "rows.jsonl", work.rows)),
                "shuffle": False,
                "max_length": max(sum(map(len, row.values())) for row in work.rows),
            },
            "lora": {"r": 16},
            "train": {
                "objective": self.objective,
                "learning_rate": self.learning_rate,
                "global_batch_size": work.batch,
                "schedule": "constant",
                "warmup_steps": 0,
                "share_prefixes": self.share_prefixes,
            },
            "resources": {
                "device": "cpu",
                "ranks": self.ranks,
                "sharding": "auto" if self.ranks == 1 else "full_shard",
            },
            "output": {"dir": "out"},
        }
        (folder / "job.yaml").write_text(json.dumps(job))
        return folder / "job.yaml"


def watch_peaks(process: subprocess.Popen[bytes]) -> list[tuple[str, int]]:
    """Waits for `process`. Gives the name and peak resident bytes of it and of each descendant."""
    root = psutil.Process(process.pid)
    peaks = {}
    while process.poll() is None:
        for member in [root, *root.children(recursive=True)]:
            # A process may end at any moment, and then has no such line.
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{member.pid}/status").read_text()
                program, kibibytes = re.findall(r"(?s)Name:\s*(\S+).*VmHWM:\s*(\d+)", status)[0]
                peaks[member.pid] = (program, 1024 * int(kibibytes))
        time.sleep(POLL_SECONDS)
    return list(peaks.values())
