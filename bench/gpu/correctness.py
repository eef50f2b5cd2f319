"""Whether the GPU trains as PEFT does. Each check adds what it measures to `figures`."""

import functools
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from bench.gpu.cluster import Cluster, start_cluster
from bench.gpu.host import BIN, CheckError, Host, Json, require_within_plan
from bench.gpu.random_job import RandomJob
from bench.gpu.tiny import MAX_GRAD_NORM, SHORT_ROWS, Training

if TYPE_CHECKING:
    from bench.gpu.oracle import Oracle

# A loss's is absolute, and the others are relative.
TOLERANCES = {
    "bf16": {"loss_error": 0.002, "grad_norm_error": 0.01, "update_error": 0.2},
    "fp32": {"loss_error": 1e-4, "grad_norm_error": 1e-3, "update_error": 0.01},
}
# bf16 may choose either of two tokens whose logits are this close.
LOGIT_TOLERANCE = 0.02
ANSWER_TOKENS = 16
TOP_K = 5
# Small enough for ranks that share a card.
MEMORY_LIMIT_MIB = 4096


@dataclass(frozen=True)
class Job:
    training: Training = SHORT_ROWS
    dtype: str = "bf16"
    nf4: bool = False
    offload: bool = False
    ranks: int = 1
    shape: str = "tiny"


@functools.cache
def oracle_of(host: Host, shape: str) -> "Oracle":
    # Importing torch takes seconds, and fails where the check should name the cure.
    from bench.gpu.oracle import Oracle

    return Oracle(host.scratch / f"oracle-{shape}", shape)


def rounded_to_nf4(host: Host, oracle: "Oracle") -> Path:
    """By the CPU's quantiser, which is tested against bitsandbytes. The host may lack that."""
    out = host.folder / "rounded"
    command: list[str | Path] = [BIN / "trainctl", "merge", "--into", "quantized", "--out", out]
    host.run("merge", [*command, "--model", oracle.model, "--adapter", oracle.zero_adapter])
    return out


def write_job(host: Host, job: Job, name: str = "job") -> Path:
    oracle, rows = oracle_of(host, job.shape), host.folder / f"{name}.jsonl"
    rows.write_text("".join(json.dumps(row) + "\n" for row in job.training.rows()))
    spec = {
        "model": {
            "source": oracle.model,
            "dtype": job.dtype,
            "quantization": "nf4" if job.nf4 else "none",
        },
        "data": {"train": rows, "shuffle": False},
        # The oracle's head has a row of zeros, which PEFT does not train.
        "lora": {"init_from": oracle.adapter, "train_unlearned_tokens": False},
        "train": {
            "max_steps": job.training.steps,
            "global_batch_size": len(job.training.epoch[0]),
            "learning_rate": job.training.learning_rate,
            "schedule": "constant",
            "warmup_steps": 0,
            "max_grad_norm": MAX_GRAD_NORM,
        },
        "resources": {
            "device": "cuda",
            "ranks": job.ranks,
            "sharding": "full_shard" if job.ranks > 1 else "auto",
            "offload": "always" if job.offload else "never",
            "memory_limit": f"{MEMORY_LIMIT_MIB}MiB",
            # A retry would hide a crash.
            "max_retries": 0,
        },
        "output": {"dir": f"{name}-out"},
    }
    path = host.folder / f"{name}.yaml"
    path.write_text(json.dumps(spec, default=str))
    return path


def submit(host: Host, cluster: Cluster, job: Job, name: str = "job") -> Path:
    """Gives the folder of its results."""
    return Path(cluster("submit", write_job(host, job, name))["output_dir"])


def read_results(host: Host, out: Path) -> tuple[Json, list[Json]]:
    """The summary and the steps."""
    summary = json.loads((out / "summary.json").read_text())
    host.require_fast_paths(summary["fallbacks"])
    if len(summary["ranks"]) <= len(host.gpus):
        for rank in summary["ranks"]:
            require_within_plan(rank)
    return summary, [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]


def curve_errors(got: Sequence[Json], wanted: Sequence[Json]) -> dict[str, float]:
    if len(got) != len(wanted):
        raise CheckError(f"it has {len(got)} steps, and should have {len(wanted)}")
    pairs = list(zip(got, wanted, strict=True))
    return {
        "loss_error": max(abs(a["loss"] - b["loss"]) for a, b in pairs),
        "grad_norm_error": max(abs(a["grad_norm"] / b["grad_norm"] - 1) for a, b in pairs),
    }


def require_within(errors: dict[str, float], dtype: str, reference: str, figures: Json) -> None:
    figures |= errors
    excesses = [
        f"{name} is {error:.2g}, and may be {TOLERANCES[dtype][name]}"
        for name, error in errors.items()
        if not error <= TOLERANCES[dtype][name]
    ]
    if excesses:
        raise CheckError(f"it differs from {reference}: {'; '.join(excesses)}")


def compare(host: Host, job: Job, steps: list[Json], adapter: Path, figures: Json) -> None:
    oracle, wanted = oracle_of(host, job.shape), host.folder / "peft-adapter"
    base = rounded_to_nf4(host, oracle) if job.nf4 else oracle.model
    errors = curve_errors(steps, oracle.train(base, job.training, wanted))
    errors["update_error"] = oracle.update_error(adapter, wanted)
    require_within(errors, job.dtype, "PEFT", figures)


def train(job: Job, host: Host, figures: Json) -> None:
    with start_cluster(host, job.ranks) as cluster:
        out = submit(host, cluster, job)
    summary, steps = read_results(host, out)
    if job.ranks > 1:
        figures |= {"ranks": job.ranks, "transport": summary["transport"]}
    compare(host, job, steps, out / "adapter", figures)


def sharded(host: Host, figures: Json) -> None:
    train(Job(ranks=max(2, len(host.gpus))), host, figures)


def warm_gang(host: Host, figures: Json) -> None:
    """The first job has other shapes, so that a graph or a buffer that outlived it would show."""
    with start_cluster(host) as cluster:
        submit(host, cluster, Job(Training(((21, 40),), steps=3)), "first")
        out = submit(host, cluster, Job())
    summary, steps = read_results(host, out)
    if not summary["attempts"][-1]["warm"]:
        raise CheckError("the second job did not start on the first one's ranks")
    compare(host, Job(), steps, out / "adapter", figures)


def resume(host: Host, figures: Json) -> None:
    """A GPU would end a short job before it could be paused, so PEFT follows an endless one as far
    as it got. That may be thousands of steps, over which only fp32 at a very low rate stays
    close: at 1e-4, sound trainers part within 300."""
    endless = Job(Training(((9, 20), (14, 5)), steps=1_000_000, learning_rate=3e-6), "fp32")
    out, checkpoint = host.folder / "out", host.folder / "checkpoint"
    with start_cluster(host) as cluster:
        id = cluster("submit", write_job(host, endless), "--detach")["id"]
        with cluster.watch(id) as watch:

            def pause_after(step: int) -> int:
                def reached() -> bool:
                    return any(each.get("step", {}).get("step") == step for each in watch.objects())

                cluster.wait_until(reached, watch)
                return int(cluster("pause", id)["last_step"]["step"])

            first = pause_after(1)
            cluster("resume", id)
            last = pause_after(first + 2)
        cluster("cancel", id)
        cluster("fetch", id, "--out", out)
        cluster("fetch", id, "--out", checkpoint, "--checkpoint", str(last))
    summary, steps = read_results(host, out)
    figures |= {"paused_at": first, "steps": last}
    if (starts := [each["first_step"] for each in summary["attempts"]]) != [1, first + 1]:
        raise CheckError(f"it paused after step {first}, but its attempts began at {starts}")
    job = replace(endless, training=replace(endless.training, steps=last))
    compare(host, job, steps, checkpoint / "adapter", figures)


def answers_of(host: Host, flags: Sequence[str | Path], count: int) -> list[Json]:
    oracle = oracle_of(host, "tiny")
    command: list[str | Path] = [BIN / "trainctl", "generate", "--json", "--device", "cuda"]
    command += ["--model", oracle.model, "--adapter", oracle.adapter]
    command += ["--max-new-tokens", str(ANSWER_TOKENS), *flags]
    process = host.run("generate", command, host.only_gpus(0))
    if warning := re.search("^warning: (.*)", process.err.read_text(), re.MULTILINE):
        raise CheckError(warning[1])
    host.require_fast_paths([])
    answers = process.objects()[-count:]
    lengths = [len(answer["token_ids"]) for answer in answers]
    if lengths != [ANSWER_TOKENS] * count:
        raise CheckError(f"it gave answers of {lengths} tokens, not {count} of {ANSWER_TOKENS}")
    return answers


def logit_error(host: Host, answers: list[Json], top_k: int) -> float:
    error_of = oracle_of(host, "tiny").logit_error
    return max(error_of(answer["prompt_ids"], answer["token_ids"], top_k) for answer in answers)


def require_kept(host: Host, answers: list[Json], top_k: int, figures: Json) -> None:
    figures["logit_error"] = error = logit_error(host, answers, top_k)
    if not error <= LOGIT_TOLERANCE:
        raise CheckError(f"a token's logit in PEFT is {error:.2g} below the best {top_k}")


def prompt_of(words: int) -> str:
    return " ".join(f"w{10 + 4 * place % 90}" for place in range(words))


def generate(host: Host, figures: Json) -> None:
    require_kept(host, answers_of(host, ["--prompt", prompt_of(23)], 1), 1, figures)


def sample(host: Host, figures: Json) -> None:
    """The prompts begin alike, so they share pages of the cache."""
    prompts, lengths = host.folder / "prompts.jsonl", (3, 150, 150, 55, 70)
    prompts.write_text("".join(json.dumps({"prompt": prompt_of(n)}) + "\n" for n in lengths))
    flags = ["--temperature", "1", "--top-k", str(TOP_K), "--seed", "0"]
    answers = answers_of(host, ["--prompts", prompts, *flags], len(lengths))
    require_kept(host, answers, TOP_K, figures)
    if logit_error(host, answers, 1) <= LOGIT_TOLERANCE:
        raise CheckError("it always chose the likeliest token, despite its temperature")


def hybrid(host: Host, figures: Json) -> None:
    """What no job can ask of one card: nodes of two ranks, and unequal shards. It also has dropout,
    which PEFT draws differently. So the reference is one rank, which replays graphs."""
    alone = RandomJob("tiny", (33, 70, 5, 40), 4, 4, (MEMORY_LIMIT_MIB,), bf16=False, nf4=True)
    alone = replace(alone, dropout=0.1, learning_rate=2e-3)
    budgets = (MEMORY_LIMIT_MIB, 2 * MEMORY_LIMIT_MIB) * 2
    ranks = replace(alone, budgets_mib=budgets, ranks_per_node=2).run(host)
    figures["base_bytes"] = [rank["base_bytes"] for rank in ranks]
    if len(set(figures["base_bytes"])) == 1:
        raise CheckError("its shards should be unequal")
    got = [step for rank in ranks for step in rank["steps"]]
    wanted = alone.run(host)[0]["steps"] * len(ranks)
    require_within(curve_errors(got, wanted), "fp32", "one rank", figures)


def device_tests(host: Host, figures: Json) -> None:
    command: list[str | Path] = [BIN / "gpu_test", "--gtest_brief=1"]
    variables = host.only_gpus(0) | {"TRAIND_TEST_DEVICE": "cuda"}
    output = host.run("gpu_test", command, variables).output()
    totals = re.findall(r"^\[ +(PASSED|SKIPPED) +\] (\d+) test", output, re.MULTILINE)
    figures |= {outcome.lower(): int(count) for outcome, count in totals}
    if not figures.get("passed"):
        raise CheckError("no test ran")
