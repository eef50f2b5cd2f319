"""DPO on the Orca pairs, beside TRL; and the learning rate that suits each objective."""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench import workloads
from bench.cases import Settings
from bench.limit import promising_dtypes
from bench.measurement import Measurement
from bench.ours import Traind
from bench.report import Ratio, Report
from bench.workloads import TRAINCTL, Row, Workload, private_environment, write_rows

ORCA = "preferences/foundry_orca_dpo_validation.jsonl"
# TRL's defaults.
BATCH, MAX_LENGTH = 8, 1024
LEARNING_RATE = 5e-5
OBJECTIVES = ("dpo", "ipo", "simpo", "orpo", "kto")
# In tokens. They keep the twenty runs of `rates` to a quarter of an hour.
SHORT_PROMPT, OPENING = 160, 48


@dataclass(frozen=True)
class Trl:
    dtype: str

    def __str__(self) -> str:
        return f"TRL {self.dtype}"

    def run(self, work: Workload) -> Measurement:
        with tempfile.TemporaryDirectory() as folder:
            flags = {
                "model": work.model,
                "rows": write_rows(Path(folder) / "rows.jsonl", work.rows),
                "batch": work.batch,
                "learning-rate": LEARNING_RATE,
                "dtype": self.dtype,
            }
            command = [sys.executable, str(Path(__file__).with_name("trl_peer.py"))]
            command += [f"--{key}={value}" for key, value in flags.items()]
            started = time.time()
            done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode != 0:
            raise RuntimeError(f"the peer failed:\n{done.stderr[-4000:]}")
        report = json.loads(done.stdout.splitlines()[-1])
        return Measurement.of_steps(report["steps"], started, report["peak_host_bytes"])


def orca_pairs(model: Path, max_length: int) -> list[Row]:
    """As token ids, without those that have a side of more than `max_length`."""
    with workloads.sample_file(ORCA).open(encoding="utf-8-sig") as lines:
        rows: list[Any] = workloads.tokenize(model, map(json.loads, lines), objective="dpo")
    pairs = []
    for row in rows:
        chosen, rejected = row["input_ids"], row["rejected"]["input_ids"]
        prompt = next(place for place, label in enumerate(row["labels"]) if label != -100)
        if max(len(chosen), len(rejected)) <= max_length:
            answers = {"chosen_ids": chosen[prompt:], "rejected_ids": rejected[prompt:]}
            pairs.append({"prompt_ids": chosen[:prompt]} | answers)
    return pairs


def held_out_figures(model: Path, pairs: list[Row], **train: Any) -> list[dict[str, float]]:
    """Trains on three pairs in four. Gives the others' figures before, and at each evaluation."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        kept = [pair for number, pair in enumerate(pairs) if number % 4]
        job = {
            "model": {"source": str(model)},
            "data": {
                "train": str(write_rows(folder / "train.jsonl", kept)),
                "eval": str(write_rows(folder / "eval.jsonl", pairs[::4])),
            },
            "train": train,
            # A rate that diverges has its figures too.
            "guards": {"explosion": "warn"},
            "resources": {"device": "cpu"},
            "output": {"dir": "out"},
        }
        (folder / "job.yaml").write_text(json.dumps(job))
        command: list[str | Path] = [TRAINCTL, "submit", folder / "job.yaml"]
        done = subprocess.run(command, env=private_environment(folder), capture_output=True)
        if done.returncode != 0:
            raise RuntimeError(f"trainctl failed:\n{done.stderr.decode()}")
        start = json.loads((folder / "out" / "summary.json").read_text())["training"]
        lines = map(json.loads, (folder / "out" / "metrics.jsonl").read_text().splitlines())
        first = {key.removeprefix("initial_"): start[key] for key in start if "initial_" in key}
        return [first | {"step": 0}, *(line for line in lines if "eval_loss" in line)]


def dpo(settings: Settings) -> Report:
    """DPO on Orca pairs at batch 8, beside TRL as installed, in its faster dtype."""
    pairs = orca_pairs(settings.model, MAX_LENGTH)
    work = workloads.ending_as_it_began(
        settings.model, pairs[: (settings.steps - 1) * BATCH], BATCH
    )
    ours = Traind(objective="dpo", learning_rate=LEARNING_RATE)
    peers = [Trl(dtype) for dtype in promising_dtypes()]
    report = Report()
    for _ in range(settings.rounds):
        report.measure(ours, work)
        for peer in peers:
            report.measure(peer, work)
        peers = [max(peers, key=report.speed)]
    memory = report[ours].peak_bytes / report[peers[0]].peak_bytes
    report.ratios = [
        Ratio(f"speed over {peers[0]}", report.speed(ours) / report.speed(peers[0]), 4),
        Ratio(f"memory over {peers[0]}", memory, 0.25, at_most=True),
    ]
    return report


def rewards(settings: Settings) -> Report:
    """An epoch of DPO on the Orca pairs with default settings, and the held-out reward accuracy."""
    pairs = orca_pairs(settings.model, MAX_LENGTH)
    lines = held_out_figures(settings.model, pairs, objective="dpo", eval_every=4)
    ratios = [
        Ratio(f"step {line['step']}: held-out {key.replace('_', ' ')}", line[f"eval_{key}"])
        for line in lines
        for key in ("reward_accuracy", "reward_margin", "loss")
    ]
    return Report(ratios=ratios)


def rates(settings: Settings) -> Report:
    """Each objective at several learning rates, on the openings of the Orca pairs' answers."""
    pairs = [
        pair | {side: pair[side][:OPENING] for side in ("chosen_ids", "rejected_ids")}
        for pair in orca_pairs(settings.model, MAX_LENGTH)
        if len(pair["prompt_ids"]) <= SHORT_PROMPT
    ]
    print(f"  {len(pairs)} pairs", file=sys.stderr)
    report = Report()
    for objective in OBJECTIVES:
        for rate in (1e-5, 5e-5, 2e-4, 1e-3):
            first, *_, last = held_out_figures(
                settings.model, pairs, objective=objective, learning_rate=rate, global_batch_size=4
            )
            figures = {
                "loss": last["eval_loss"],
                "reward accuracy": last["eval_reward_accuracy"],
                "rise in chosen_loss": last["eval_chosen_loss"] - first["eval_chosen_loss"],
            }
            print(f"  {objective} at {rate:g}: {figures}", file=sys.stderr)
            report.ratios += [Ratio(f"{objective} at {rate:g}: {k}", v) for k, v in figures.items()]
    return report


CASES = {case.__name__: case for case in (dpo, rewards, rates)}
