"""Measures traind beside PEFT, on the same rows and cores, and then the service.

Tokens a second leave out padding and the first step. Our memory is the sum of the peak resident
sizes of trainctl, the coordinator, the worker and everything that it starts; the peer's is that of
its training processes. The last step repeats the first one's rows, and the loss is shown for both.
Each figure is the median over the rounds.
"""

import argparse
import json
import os
import re
from pathlib import Path
from typing import Any

from bench import cases, data, preferences, sampling, simulated, sweep
from bench.measurement import WARM_UP_STEPS
from bench.service import cases as service_cases
from bench.service import warm
from bench.workloads import ROOT, Unavailable, find_model

CASES = {
    name: case
    for module in (cases, preferences, sampling, data, sweep, service_cases, warm, simulated)
    for name, case in module.CASES.items()
}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="./dev bench",
        description=__doc__,
        epilog="cases:\n"
        + "\n".join(f"  {name:10} {case.__doc__}" for name, case in CASES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("cases", nargs="*", choices=CASES, metavar="CASE", help="default: all")
    parser.add_argument("--steps", type=positive, default=3, help="timed steps a run (default 3)")
    parser.add_argument("--rounds", type=positive, default=2, help="runs a trainer (default 2)")
    parser.add_argument("--cores", type=positive, default=2, help="cores to use (default 2)")
    parser.add_argument(
        "--megabytes", type=positive, default=100, help="the data case's file (default 100)"
    )
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--no-compile", action="store_true", help="do not try torch.compile")
    parser.add_argument(
        "--out", type=Path, default=ROOT / "out" / "bench.json", help="the JSON file"
    )
    return parser.parse_args()


def main() -> None:
    args = parse_arguments()
    os.environ["HF_HUB_DISABLE_PROGRESS_BARS"] = "1"
    # Every process that we start inherits this.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: args.cores])
    settings = cases.Settings(
        find_model(args.model),
        args.steps + WARM_UP_STEPS,
        args.rounds,
        not args.no_compile,
        args.megabytes,
    )
    results: dict[str, Any] = {
        "format_version": 1,
        "cpu": re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0],
        "cores": len(os.sched_getaffinity(0)),
        "model": args.model,
        "timed_steps": args.steps,
        "compile_tried": settings.compile,
        "cases": {},
    }
    print(f"{args.model} on {results['cores']} cores of {results['cpu']}")
    args.out.parent.mkdir(parents=True, exist_ok=True)
    for name in args.cases or CASES:
        print(f"\n{name}: {CASES[name].__doc__}", flush=True)
        try:
            report = CASES[name](settings)
        except Unavailable as reason:
            print(f"skipped: {reason}")
            results["cases"][name] = {"skipped": str(reason)}
        else:
            print(report, flush=True)
            results["cases"][name] = report.as_json()
        args.out.write_text(json.dumps(results, indent=2, ensure_ascii=False) + "\n")
    print(f"\nWrote {args.out}")


if __name__ == "__main__":
    main()
