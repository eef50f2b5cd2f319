"""PEFT, in processes of its own."""

import json
import os
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench.measurement import Measurement
from bench.workloads import Workload, write_rows

SCRIPT = Path(__file__).with_name("peft_peer.py")
TCMALLOC = Path(sys.prefix) / "lib" / "libtcmalloc_minimal.so"


@dataclass(frozen=True)
class Peft:
    dtype: str
    tcmalloc: bool = False
    row_at_a_time: bool = False
    compiled: bool = False
    # Above 1, FSDP2 with the cores divided between the ranks.
    ranks: int = 1

    def __str__(self) -> str:
        traits = {
            "tcmalloc": self.tcmalloc,
            "a row at a time": self.row_at_a_time,
            "compiled": self.compiled,
            f"FSDP2 on {self.ranks} ranks": self.ranks > 1,
        }
        return ", ".join([f"PEFT {self.dtype}", *(name for name, on in traits.items() if on)])

    def run(self, work: Workload) -> Measurement:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            write_rows(folder / "rows.jsonl", work.rows)
            started = time.time()
            wait_for_all([self._start(folder, work, rank) for rank in range(self.ranks)], folder)
            outputs = [(folder / f"{rank}.json").read_text() for rank in range(self.ranks)]
        reports = [json.loads(output.splitlines()[-1]) for output in outputs]
        peak = sum(report["peak_host_bytes"] for report in reports)
        return Measurement.of_steps(reports[0]["steps"], started, peak)

    def _start(self, folder: Path, work: Workload, rank: int) -> subprocess.Popen[bytes]:
        flags = {
            "model": work.model,
            "rows": folder / "rows.jsonl",
            "batch": work.batch,
            "steps": work.steps,
            "dtype": self.dtype,
            "ranks": self.ranks,
            "rank": rank,
            "rendezvous": folder / "rendezvous",
        }
        command = [
            sys.executable,
            str(SCRIPT),
            *(f"--{key}={value}" for key, value in flags.items()),
        ]
        command += ["--row-at-a-time"] * self.row_at_a_time + ["--compile"] * self.compiled
        cores = sorted(os.sched_getaffinity(0))[rank :: self.ranks]
        env = os.environ | {"OMP_NUM_THREADS": str(len(cores)), "HF_HUB_OFFLINE": "1"}
        if self.tcmalloc:
            # The loader would only warn, and the peer would be measured without it.
            env["LD_PRELOAD"] = str(TCMALLOC.resolve(strict=True))
        with (folder / f"{rank}.json").open("w") as out, (folder / "log").open("a") as log:
            process = subprocess.Popen(command, env=env, stdout=out, stderr=log)
        os.sched_setaffinity(process.pid, cores)
        return process


def wait_for_all(processes: list[subprocess.Popen[bytes]], folder: Path) -> None:
    """When one rank fails, the others would wait for it for half an hour."""
    try:
        while set(codes := [process.poll() for process in processes]) != {0}:
            if any(codes):
                raise RuntimeError(f"the peer failed:\n{(folder / 'log').read_text()[-4000:]}")
            time.sleep(0.25)
    finally:
        for process in processes:
            process.kill()
            process.wait()
