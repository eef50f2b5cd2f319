"""A sweep with halving, beside a run of PEFT for each of its trials."""

import itertools
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from bench import peers, workloads
from bench.cases import Settings
from bench.limit import promising_dtypes
from bench.report import Ratio, Report
from bench.workloads import TRAINCTL, private_environment, write_rows

RATES = [1e-4, 3e-4, 1e-3]
RANKS = [8, 32]
BATCH = 2
EVAL_ROWS = 8


@dataclass(frozen=True)
class Outcome:
    # Of the whole command.
    seconds: float
    eval_loss: float


@dataclass(frozen=True)
class Search:
    """Its rows are train.jsonl and eval.jsonl in `folder`."""

    model: Path
    folder: Path
    steps: int

    def with_traind(self) -> Outcome:
        job = {
            "model": {"source": str(self.model)},
            "data": {"train": "train.jsonl", "eval": "eval.jsonl", "shuffle": False},
            "train": {
                "global_batch_size": BATCH,
                "schedule": "constant",
                "warmup_steps": 0,
                "eval_on_start": False,
            },
            "sweep": {"train.learning_rate": RATES, "lora.r": RANKS, "halving": True},
            "resources": {"device": "cpu"},
            "output": {"dir": "out"},
        }
        (self.folder / "job.yaml").write_text(json.dumps(job))
        seconds, printed = self._time([str(TRAINCTL), "submit", "job.yaml", "--json"])
        standing = json.loads(printed)["sweep"]
        best = standing["trials"][standing["best_trial"] - 1]
        return announce(f"traind, whose best is {best['settings']}", seconds, best["eval_loss"])

    def with_peft(self, dtype: str, rate: float, rank: int) -> Outcome:
        flags = {
            "model": self.model,
            "rows": "train.jsonl",
            "eval-rows": "eval.jsonl",
            "batch": BATCH,
            "steps": self.steps,
            "dtype": dtype,
            "learning-rate": rate,
            "lora-rank": rank,
        }
        words = [f"--{key}={value}" for key, value in flags.items()]
        seconds, printed = self._time([sys.executable, str(peers.SCRIPT), *words])
        loss = json.loads(printed.splitlines()[-1])["eval_loss"]
        return announce(f"PEFT {dtype}, rate {rate}, rank {rank}", seconds, loss)

    def _time(self, command: list[str]) -> tuple[float, str]:
        env = private_environment(self.folder) | {"HF_HUB_OFFLINE": "1"}
        started = time.perf_counter()
        done = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"{' '.join(command)} failed:\n{done.stderr[-4000:]}")
        return time.perf_counter() - started, done.stdout


def announce(name: str, seconds: float, eval_loss: float) -> Outcome:
    print(f"  {name}: {seconds:.1f} s, evaluation loss {eval_loss:.4f}", file=sys.stderr)
    return Outcome(seconds, eval_loss)


def run_peers(search: Search) -> tuple[str, list[Outcome]]:
    """The first trial finds the faster dtype, and only that one's time counts."""
    first, *rest = itertools.product(RATES, RANKS)
    tries = {dtype: search.with_peft(dtype, *first) for dtype in promising_dtypes()}
    dtype = min(tries, key=lambda name: tries[name].seconds)
    return dtype, [tries[dtype], *(search.with_peft(dtype, *trial) for trial in rest)]


def sweep(settings: Settings) -> Report:
    """Six trials on GSM8K rows with halving, beside six runs of PEFT as installed. One round."""
    steps = 3 * settings.steps
    rows = workloads.gsm8k_rows(settings.model, steps * BATCH + EVAL_ROWS)
    with tempfile.TemporaryDirectory() as name:
        search = Search(settings.model, Path(name), steps)
        write_rows(search.folder / "eval.jsonl", rows[:EVAL_ROWS])
        write_rows(search.folder / "train.jsonl", rows[EVAL_ROWS:])
        ours = search.with_traind()
        dtype, theirs = run_peers(search)
    their_seconds = sum(run.seconds for run in theirs)
    their_best = min(run.eval_loss for run in theirs)
    return Report(
        figures={"the sweep, in seconds": ours.seconds, "six runs, in seconds": their_seconds},
        ratios=[
            Ratio(f"time over PEFT {dtype}", ours.seconds / their_seconds, 0.25, at_most=True),
            Ratio("best evaluation loss over its", ours.eval_loss / their_best, 1.02, at_most=True),
        ],
    )


CASES = {"sweep": sweep}
