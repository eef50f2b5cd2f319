"""How fast the device trains, beside compiled PEFT and the limit."""

import json
import sys
from dataclasses import dataclass, replace

from bench.gpu.host import CheckError, Host, Job, Json, tokens_per_second

# What a job would find free on an idle H100.
WHOLE_CARD = (78 * 1024,)
SHARE_OF_UNCONSTRAINED = 0.7
SHARE_OF_UNQUANTIZED = 0.85


@dataclass(frozen=True)
class Race:
    job: Job
    # Where a whole step would not fit on the card.
    peft_row_at_a_time: bool
    wanted_rate: float
    wanted_ratio: float


RACES = {
    "llama-8b-4096": Race(Job("llama-8b", (4096,) * 4, 8, WHOLE_CARD), True, 14_000, 1.3),
    "qwen3-0.6b-2048": Race(Job("qwen3-0.6b", (2048,) * 4, 20, WHOLE_CARD), False, 70_000, 1.5),
}
BUDGETED = Job("llama-8b", (2048,) * 4, 6, (20 * 1024,))
LONG_ROW = Job("llama-8b", (65_536,), 2, WHOLE_CARD)
ONE_ROW = Job("llama-8b", (2048,), 8, WHOLE_CARD)
# Neither offloads. At rank 16 the first is planned at 8.5 GiB.
QUANTIZED = {
    "llama-8b-nf4-in-8GiB": replace(ONE_ROW, budgets_mib=(8 * 1024,), nf4=True, r=4),
    "llama-70b-nf4": Job("llama-70b", (2048,), 3, WHOLE_CARD, nf4=True, seconds=240),
}


def sized_for(host: Host, job: Job) -> Job:
    """On a CPU, a miniature that only exercises the check."""
    if host.device == "cuda":
        return job
    return replace(job, shape="tiny", lengths=[length // 64 for length in job.lengths], steps=2)


def ours(host: Host, name: str, job: Job) -> Json:
    (rank,) = host.train(name, sized_for(host, job))
    return {
        "tokens_per_second": tokens_per_second(rank["steps"]),
        "peak_device_bytes": rank["peak_device_bytes"],
        "planned_bytes": rank["planned_bytes"],
    }


def race(host: Host, name: str, race: Race) -> Json:
    figures = ours(host, name, race.job)
    met = figures["tokens_per_second"] >= race.wanted_rate
    return {**figures, "wanted_tokens_per_second": race.wanted_rate, "met": met}


def within_budget(host: Host, name: str, job: Job) -> Json:
    figures = ours(host, name, job)
    if figures["peak_device_bytes"] > job.budgets_mib[0] << 20:
        raise CheckError(f"its peak of {figures['peak_device_bytes']} bytes is over the budget")
    return figures


def quantized_speed(host: Host) -> Json:
    packed = ours(host, "quantized", replace(ONE_ROW, nf4=True))
    share = packed["tokens_per_second"] / ours(host, "unquantized", ONE_ROW)["tokens_per_second"]
    return {**packed, "share_of_unquantized": share, "met": share >= SHARE_OF_UNQUANTIZED}


def under_budget(host: Host) -> Json:
    tight = within_budget(host, "budgeted", BUDGETED)
    free = ours(host, "unconstrained", replace(BUDGETED, budgets_mib=WHOLE_CARD))
    share = tight["tokens_per_second"] / free["tokens_per_second"]
    return {**tight, "share_of_unconstrained": share, "met": share >= SHARE_OF_UNCONSTRAINED}


def limit(host: Host, name: str, race: Race, our_figures: Json) -> Json:
    job = sized_for(host, race.job)
    flags = [f"--tokens={sum(job.lengths)}"]
    rate = rival(host, f"{name}-limit", "bench.gpu.limit", job, flags)["tokens_per_second"]
    return {"tokens_per_second": rate, "our_ratio": ratio(our_figures, rate)}


def peft(host: Host, name: str, race: Race, our_figures: Json) -> Json:
    job = sized_for(host, race.job)
    flags = [f"--length={job.lengths[0]}", f"--batch={len(job.lengths)}", f"--steps={job.steps}"]
    flags += ["--dtype=bf16", *["--row-at-a-time"] * race.peft_row_at_a_time]
    # On a CPU it would need a C++ compiler.
    flags += ["--compile"] * (host.device == "cuda")
    report = rival(host, f"{name}-peft", "bench.peft_peer", job, flags)
    rate = tokens_per_second(report["steps"])
    our_ratio = ratio(our_figures, rate)
    return {
        "tokens_per_second": rate,
        "peak_device_bytes": report["peak_device_bytes"],
        "our_ratio": our_ratio,
        "wanted_ratio": race.wanted_ratio,
        "met": None if our_ratio is None else our_ratio >= race.wanted_ratio,
    }


def rival(host: Host, name: str, module: str, job: Job, flags: list[str]) -> Json:
    command = [sys.executable, "-P", "-B", "-m", module, f"--config={job.config}"]
    output = host.run(name, [*command, f"--device={host.device}", *flags], seconds=200)
    report: Json = json.loads(output.splitlines()[-1])
    return report


def ratio(our_figures: Json, rate: float) -> float | None:
    """None where our own run failed or was left out."""
    ours = our_figures.get("tokens_per_second")
    return None if ours is None else float(ours / rate)
