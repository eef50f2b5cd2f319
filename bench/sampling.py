"""The sampler, beside transformers' batched `generate` and beside llama.cpp."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bench import workloads
from bench.cases import Settings
from bench.limit import promising_dtypes
from bench.peers import TCMALLOC
from bench.report import Ratio, Report
from bench.workloads import ROOT, TRAINCTL, Unavailable

OURS: list[str | Path] = [ROOT / "build" / "bench" / "sample_speed"]
PEER: list[str | Path] = [sys.executable, Path(__file__).with_name("generate_peer.py")]
NEW_TOKENS = 128


def output_of(*command: str | Path, **env: str) -> Any:
    done = subprocess.run(command, env=os.environ | env, capture_output=True, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"{command[0]} failed:\n{done.stderr[-4000:]}")
    return json.loads(done.stdout)


def gsm8k_prompts(model: Path, count: int) -> list[list[int]]:
    rows = workloads.gsm8k_rows(model, count)
    return [row["input_ids"][: row["labels"].count(-100)] for row in rows]


def flags_for(model: Path, prompts: list[list[int]], folder: Path) -> list[str]:
    path = folder / "prompts.json"
    path.write_text(json.dumps(prompts))
    return [f"--model={model}", f"--prompts={path}", f"--tokens={NEW_TOKENS}"]


def save_fresh_adapter(model: Path, folder: Path) -> Path:
    """It costs what a trained one does, and leaves the answers those of the base."""
    from peft import LoraConfig, get_peft_model
    from transformers import AutoModelForCausalLM

    config = LoraConfig(r=16, target_modules="all-linear", task_type="CAUSAL_LM")
    get_peft_model(AutoModelForCausalLM.from_pretrained(model), config).save_pretrained(str(folder))
    return folder


def in_turns(runs: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    speeds: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(rounds):
        for name, run in runs.items():
            speeds[name].append(run())
            print(f"  {name}: {speeds[name][-1]:.0f} tokens/s", file=sys.stderr)
    return {name: statistics.median(values) for name, values in speeds.items()}


def report_of(speeds: dict[str, float]) -> Report:
    return Report(figures={f"{name}, in new tokens/s": speed for name, speed in speeds.items()})


def sample(settings: Settings) -> Report:
    """32 GSM8K prompts with 128 new tokens each, beside transformers' best-tuned `generate`."""
    answers: dict[str, list[list[int]]] = {}
    with tempfile.TemporaryDirectory() as folder:
        flags = flags_for(settings.model, gsm8k_prompts(settings.model, 32), Path(folder))
        adapter = save_fresh_adapter(settings.model, Path(folder) / "adapter")

        def run(name: str, *command: str | Path, **env: str) -> float:
            result = output_of(*command, *flags, **env)
            answers[name] = result["tokens"]
            return float(sum(map(len, result["tokens"])) / result["seconds"])

        def peer(dtype: str, compiled: bool) -> tuple[str, Callable[[], float]]:
            name = f"transformers {dtype}" + ", compiled" * compiled
            more = ["--fp32"] * (dtype == "fp32") + ["--compile"] * compiled
            tcmalloc = str(TCMALLOC.resolve(strict=True))
            return name, partial(run, name, *PEER, *more, LD_PRELOAD=tcmalloc)

        forms = (False, True) if settings.compile else (False,)
        peers = dict(peer(dtype, compiled) for dtype in promising_dtypes() for compiled in forms)
        tried = in_turns(peers, 1)
        best = max(tried, key=tried.__getitem__)
        ours = {
            "traind bf16": [],
            "traind bf16, with an adapter": [f"--adapter={adapter}"],
            "traind fp32": ["--fp32"],
        }
        runs: dict[str, Callable[[], float]] = {
            name: partial(run, name, *OURS, *more) for name, more in ours.items()
        }
        speeds = tried | in_turns(runs | {best: peers[best]}, settings.rounds)
    report = report_of(speeds)
    report.ratios = [Ratio(f"speed over {best}", speeds["traind bf16"] / speeds[best], 2)]
    if "transformers fp32" in answers:
        pairs = zip(answers["traind fp32"], answers["transformers fp32"], strict=True)
        same = statistics.mean(one == other for one, other in pairs)
        report.ratios.append(Ratio("share of fp32 answers that are transformers'", same))
    return report


def decode(settings: Settings) -> Report:
    """128 new tokens after one GSM8K prompt, beside llama.cpp in its faster 16-bit type."""
    if "LLAMA_BENCH" not in os.environ:
        raise Unavailable(
            "it needs $LLAMA_BENCH, a llama-bench that was built for this CPU; conda-forge's "
            "uses no AVX, and is several times slower"
        )
    prompts = gsm8k_prompts(settings.model, 1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        flags = flags_for(settings.model, prompts, folder)
        adapter = save_fresh_adapter(settings.model, folder / "adapter")
        merge = ["merge", f"--model={settings.model}", f"--adapter={adapter}", "--json"]
        dtypes = ("bf16", "fp16")
        for dtype in dtypes:
            output_of(
                TRAINCTL, *merge, "--format=gguf", f"--dtype={dtype}", "--out", folder / dtype
            )

        def ours(*more: str) -> float:
            result = output_of(*OURS, *flags, *more)
            return float((NEW_TOKENS - 1) / (result["seconds"] - result["first_token_seconds"]))

        def llama_cpp(dtype: str, flash_attention: int) -> float:
            options = {
                "model": folder / dtype / "model.gguf",
                "n-prompt": 0,
                "n-depth": len(prompts[0]),
                "n-gen": NEW_TOKENS,
                "threads": len(os.sched_getaffinity(0)),
                "flash-attn": flash_attention,
                "repetitions": 1,
                "output": "json",
            }
            words = [word for key, value in options.items() for word in (f"--{key}", str(value))]
            return float(output_of(os.environ["LLAMA_BENCH"], *words)[0]["avg_ts"])

        peers: dict[str, Callable[[], float]] = {
            f"llama.cpp {dtype}" + ", flash attention" * flash: partial(llama_cpp, dtype, flash)
            for dtype in dtypes
            for flash in (0, 1)
        }
        runs: dict[str, Callable[[], float]] = {
            "traind": ours,
            "traind, with an adapter": partial(ours, f"--adapter={adapter}"),
        }
        speeds = in_turns(runs | peers, 3 * settings.rounds)
    best = max(peers, key=speeds.__getitem__)
    report = report_of(speeds)
    report.ratios = [Ratio(f"speed over {best}", speeds["traind"] / speeds[best], 0.7)]
    return report


CASES = {case.__name__: case for case in (sample, decode)}
