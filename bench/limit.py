"""How fast this machine multiplies matrices, which no trainer can beat."""

import functools
import json
import os
import subprocess
import time
from pathlib import Path

from bench.workloads import ROOT

PROBE_SECONDS = 1.0
# Rows, inputs and outputs: a square product, and two of a small model's.
SHAPES = [(1024, 1024, 1024), (2048, 576, 1536), (2048, 1536, 576)]


@functools.cache
def torch_rate(dtype: str) -> float:
    """The best rate of torch.mm, in operations a second."""
    import torch

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    kind = {"bf16": torch.bfloat16, "fp32": torch.float32}[dtype]
    best = 0.0
    for rows, inputs, outputs in SHAPES:
        left, right = (
            torch.randn(rows, inputs, dtype=kind),
            torch.randn(outputs, inputs, dtype=kind),
        )
        out = torch.empty(rows, outputs, dtype=kind)
        deadline = time.perf_counter() + PROBE_SECONDS
        while (began := time.perf_counter()) < deadline:
            torch.mm(left, right.T, out=out)
            best = max(best, 2 * rows * inputs * outputs / (time.perf_counter() - began))
    return best


def promising_dtypes() -> list[str]:
    """Leaves out a dtype whose products run at under a third of the other's rate.

    Half is not enough: much of the peer's step is not products, and may be slower in bf16.
    """
    rates = {dtype: torch_rate(dtype) for dtype in ("fp32", "bf16")}
    return [dtype for dtype, rate in rates.items() if 3 * rate >= max(rates.values())]


def limit_seconds(model: Path, tokens: int, trained: int) -> float:
    """One step's base and head products alone, at the better of our rate and torch's."""
    flags = {
        "config": model / "config.json",
        "tokens": tokens,
        "trained": trained,
        "threads": len(os.sched_getaffinity(0)),
    }
    arguments = [word for key, value in flags.items() for word in (f"--{key}", str(value))]
    ours = json.loads(subprocess.check_output([ROOT / "build/bench/product_limit", *arguments]))
    return float(min(ours["seconds"], ours["flops"] / max(map(torch_rate, ("fp32", "bf16")))))
