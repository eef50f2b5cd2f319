"""Whether the device computes the right thing."""

import functools
from dataclasses import replace

from bench.gpu.host import BUNDLE, CheckError, Host, Job, Json

# Equal steps, so that all but the first two replay a graph.
PACKED = Job(
    "tiny", (33, 70, 5, 129), 12, budgets_mib=(4096,), bf16=False, dropout=0.1, learning_rate=2e-3
)
# On Hopper, these go to cuDNN.
EVEN = replace(PACKED, lengths=(512, 512), dropout=0)
# Enough blocks for offloaded inputs to take turns.
DEEP = replace(PACKED, shape="tiny-deep")

# Of a loss, and relatively of a gradient's norm; by whether the base is bf16.
LOSS_TOLERANCE = {False: 1e-4, True: 0.02}
NORM_TOLERANCE = {False: 1e-3, True: 0.05}


def device_tests(host: Host) -> Json:
    output = host.run("device-tests", [BUNDLE / "bin/gpu_test", "--gtest_brief=1"], seconds=120)
    totals = [line for line in output.splitlines() if line.startswith(("[  PASS", "[  SKIP"))]
    return {"totals": totals}


@functools.cache
def cpu_curve(host: Host, job: Job) -> list[Json]:
    """One rank of the CPU engine in fp32, which the parity tests hold to PEFT."""
    steps: list[Json] = host.train(f"cpu-{len(job.lengths)}-rows", job, "cpu")[0]["steps"]
    return steps


def training(host: Host, name: str, job: Job) -> Json:
    plain = replace(job, bf16=False, offload=False, ranks_per_node=0)
    wanted = cpu_curve(host, replace(plain, budgets_mib=PACKED.budgets_mib))
    ranks = host.train(name, job)
    pairs = [pair for rank in ranks for pair in zip(rank["steps"], wanted, strict=True)]
    loss_error = max(abs(got["loss"] - want["loss"]) for got, want in pairs)
    norm_error = max(abs(got["grad_norm"] / want["grad_norm"] - 1) for got, want in pairs)
    if loss_error > LOSS_TOLERANCE[job.bf16] or norm_error > NORM_TOLERANCE[job.bf16]:
        raise CheckError(
            f"a loss differs from the CPU's by {loss_error:.2g}, "
            f"and a gradient's norm by {norm_error:.2%}"
        )
    return {
        "device": ranks[0]["device"],
        "transport": ranks[0]["transport"],
        "base_bytes": [rank["base_bytes"] for rank in ranks],
        "loss_error": loss_error,
        "grad_norm_error": norm_error,
    }


TRAINING = {
    "fp32": PACKED,
    "bf16-packed": replace(PACKED, bf16=True),
    "bf16-even": replace(EVEN, bf16=True),
    "two-equal-shards": replace(PACKED, bf16=True, budgets_mib=(4096, 4096)),
    "two-unequal-shards": replace(PACKED, budgets_mib=(4096, 8192)),
    "nf4": replace(PACKED, bf16=True, nf4=True),
    "offloaded": replace(DEEP, offload=True),
    "two-by-two-nf4-offloaded": replace(
        DEEP, nf4=True, offload=True, budgets_mib=(4096,) * 4, ranks_per_node=2
    ),
}
