"""Runs the bundle's programs on a host, against the libraries of its torch wheel."""

import importlib.metadata
import json
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

BUNDLE = Path(__file__).resolve().parents[2]
SHAPES = Path(__file__).with_name("shapes")
WHEEL_LIBRARIES = ("torch/lib", "nvidia/nccl/lib", "nvidia/cu13/lib")

Json = dict[str, Any]


class CheckError(Exception):
    """One item failed. The others still run."""


@dataclass(frozen=True)
class Job:
    """A random model of one of the shapes, with adapters on all linear layers."""

    shape: str
    lengths: Sequence[int]
    steps: int
    # One for each rank.
    budgets_mib: Sequence[int]
    bf16: bool = True
    dropout: float = 0
    learning_rate: float = 2e-4
    r: int = 16
    nf4: bool = False
    offload: bool = False
    # Shards the base among this many ranks at a time; 0 for all.
    ranks_per_node: int = 0
    # The time that it may take.
    seconds: float = 120

    @property
    def config(self) -> Path:
        return SHAPES / f"{self.shape}.json"


def tokens_per_second(steps: Sequence[Json]) -> float:
    """The median of the later steps: the first ones make plans and graphs, or compile."""
    later = steps[len(steps) // 2 :]
    return float(statistics.median(step["tokens"] / step["step_seconds"] for step in later))


def wheel_library_path() -> str:
    wanted = (BUNDLE / "torch-version").read_text().strip()
    try:
        torch = importlib.metadata.distribution("torch")
    except importlib.metadata.PackageNotFoundError:
        raise SystemExit(f"This Python has no torch: set PYTHON to one with {wanted}") from None
    if torch.version.partition("+")[0] != wanted:
        raise SystemExit(f"The bundle needs torch {wanted}, and this Python has {torch.version}")
    return ":".join(str(torch.locate_file(folder)) for folder in WHEEL_LIBRARIES)


class Host:
    def __init__(self, device: str, logs: Path, seconds: float) -> None:
        self.device = device
        self._logs = logs
        self._deadline = time.monotonic() + seconds
        paths = [wheel_library_path(), os.environ.get("LD_LIBRARY_PATH")]
        self._environment = {
            **os.environ,
            "LD_LIBRARY_PATH": ":".join(filter(None, paths)),
            "HF_HUB_OFFLINE": "1",
            "TRAIND_TEST_DEVICE": device,
        }

    def run_together(
        self,
        name: str,
        commands: Sequence[tuple[Sequence[str | Path], Mapping[str, str]]],
        seconds: float,
    ) -> list[str]:
        """Gives what each command printed. A command comes with its own environment variables."""
        deadline = min(self._deadline, time.monotonic() + seconds)
        if deadline <= time.monotonic():
            raise CheckError("no time was left")
        outputs = [self._logs / f"{name}-{index}.out" for index in range(len(commands))]
        with ExitStack() as stack:
            processes = []
            for (command, variables), output in zip(commands, outputs, strict=True):
                process = subprocess.Popen(
                    command,
                    env={**self._environment, **variables},
                    stdout=stack.enter_context(output.open("w")),
                    stderr=stack.enter_context(output.with_suffix(".err").open("w")),
                )
                stack.enter_context(process)
                stack.callback(process.kill)
                processes.append(process)
            wait_for_all(processes, outputs, deadline)
        return [output.read_text() for output in outputs]

    def run(self, name: str, command: Sequence[str | Path], seconds: float) -> str:
        return self.run_together(name, [(command, {})], seconds)[0]

    def train(self, name: str, job: Job, device: str | None = None) -> list[Json]:
        """Gives each rank's figures. All ranks share the first GPU."""
        with tempfile.TemporaryDirectory() as folder:
            command: list[str | Path] = [
                BUNDLE / "bin/gpu_job",
                f"--config={job.config}",
                f"--folder={folder}",
                f"--lengths={','.join(map(str, job.lengths))}",
                f"--budgets_mib={','.join(map(str, job.budgets_mib))}",
                f"--steps={job.steps}",
                f"--cuda={(device or self.device) == 'cuda'}",
                f"--bf16={job.bf16}",
                f"--dropout={job.dropout}",
                f"--learning_rate={job.learning_rate}",
                f"--r={job.r}",
                f"--nf4={job.nf4}",
                f"--offload={job.offload}",
                f"--ranks_per_node={job.ranks_per_node}",
            ]
            commands = [
                ([*command, f"--rank={rank}"], loopback_variables(rank))
                for rank in range(len(job.budgets_mib))
            ]
            outputs = self.run_together(name, commands, seconds=job.seconds)
        # NCCL may print before it.
        ranks: list[Json] = [json.loads(output.splitlines()[-1]) for output in outputs]
        if ranks[0]["fallbacks"]:
            raise CheckError(f"these ops differ from their twins: {ranks[0]['fallbacks']}")
        for line in (self._logs / f"{name}-0.err").read_text(errors="replace").splitlines():
            if line.startswith("Going on without"):
                raise CheckError(line)
        return ranks


def loopback_variables(rank: int) -> dict[str, str]:
    """NCCL refuses two ranks on one GPU, unless they seem to be on different hosts."""
    return {
        "NCCL_HOSTID": f"rank-{rank}",
        "NCCL_NET": "Socket",
        "NCCL_SOCKET_IFNAME": "lo",
        "UCX_NET_DEVICES": "lo",
    }


def wait_for_all(
    processes: Sequence[subprocess.Popen[bytes]], outputs: Sequence[Path], deadline: float
) -> None:
    """Stops at the first failure, since a rank whose peer has died may wait for ever."""
    while True:
        codes = [process.poll() for process in processes]
        for code, output in zip(codes, outputs, strict=True):
            if code:
                text = output.read_text() + output.with_suffix(".err").read_text(errors="replace")
                lines = text.strip().splitlines()
                raise CheckError(f"exit code {code} (see {output.stem}.*): {' '.join(lines[-1:])}")
        if None not in codes:
            return
        if time.monotonic() > deadline:
            raise CheckError("it ran out of time")
        time.sleep(0.05)
