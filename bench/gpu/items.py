"""The check's items. What matters most comes first."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from bench.gpu import correctness, speed
from bench.gpu.correctness import Job, train
from bench.gpu.host import Host, Json
from bench.gpu.speed import beside, ours, race
from bench.gpu.tiny import FEW_ROWS, LONG_ROWS


@dataclass(frozen=True)
class Item:
    name: str
    # An estimate for an H100 whose host has compiled nothing yet.
    seconds: float
    # Adds what it measures to the mapping, which is reported even if it then fails.
    run: Callable[[Host, Json], None]
    # The free memory that it needs.
    gib: int = 4


CORRECTNESS = [
    # The first also imports torch.
    Item("bf16", 25, partial(train, Job())),
    Item("long-rows", 15, partial(train, Job(LONG_ROWS))),
    Item("warm-gang", 12, correctness.warm_gang),
    Item("resume", 22, correctness.resume),
    Item("generate", 8, correctness.generate),
    Item("sample", 10, correctness.sample),
    Item("sharded", 20, correctness.sharded),
    Item("fp32", 10, partial(train, Job(dtype="fp32"))),
    Item("nf4", 14, partial(train, Job(nf4=True))),
    Item("offload", 10, partial(train, Job(offload=True))),
    Item("tiny-qwen3.5", 12, partial(train, Job(FEW_ROWS, shape="tiny-qwen3.5"))),
    Item("tiny-gemma-4", 12, partial(train, Job(FEW_ROWS, shape="tiny-gemma-4"))),
    Item("hybrid", 30, correctness.hybrid, gib=6),
    Item("device-tests", 45, correctness.device_tests),
]
HEADLINE = Item("headline", 40, speed.headline)
SPEED = [
    Item("llama-8b-ragged", 170, partial(race, speed.LLAMA_RAGGED), gib=46),
    Item("qwen3-0.6b-ragged", 120, partial(race, speed.QWEN_RAGGED), gib=15),
    Item("llama-8b-4096", 100, partial(race, speed.LLAMA_EVEN), gib=46),
    Item("qwen3-0.6b-2048", 65, partial(race, speed.QWEN_EVEN), gib=10),
    Item("qwen3.5-0.8b-2048", 180, partial(race, speed.QWEN35_EVEN), gib=22),
    Item("gemma-4-e2b-2048", 180, partial(race, speed.GEMMA4_EVEN), gib=36),
    Item(
        "llama-8b-in-20GiB",
        45,
        partial(beside, speed.IN_20_GIB, replace(speed.IN_20_GIB, budgets_mib=()), 0.7),
        gib=38,
    ),
    Item("llama-8b-65536", 50, partial(ours, speed.LONG_ROW), gib=76),
    Item(
        "llama-8b-nf4-speed",
        55,
        partial(beside, speed.NF4, replace(speed.NF4, nf4=False), 0.85),
        gib=30,
    ),
    Item("llama-8b-nf4-in-8GiB", 35, partial(ours, speed.NF4_IN_8_GIB), gib=8),
    Item("llama-70b-nf4", 180, partial(ours, speed.NF4_70B), gib=76),
]
QUICK = [*CORRECTNESS[:5], HEADLINE]
