"""The GPU check: tests, then benchmarks. It runs from the bundle that ./dev gpu-check builds."""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path

from bench.gpu import checks, rows
from bench.gpu.host import CheckError, Host, Json


def items(host: Host, results: Mapping[str, Json]) -> Iterator[tuple[str, Callable[[], Json]]]:
    """What matters most comes first, and PEFT, which must compile, last."""
    yield "device-tests", partial(checks.device_tests, host)
    for name, job in checks.TRAINING.items():
        yield name, partial(checks.training, host, name, job)
    for name, race in rows.RACES.items():
        yield name, partial(rows.race, host, name, race)
    yield "llama-8b-2048-in-20GiB", partial(rows.under_budget, host)
    yield "llama-8b-65536", partial(rows.ours, host, "long-row", rows.LONG_ROW)
    yield "llama-8b-nf4-speed", partial(rows.quantized_speed, host)
    for name, job in rows.QUANTIZED.items():
        yield name, partial(rows.within_budget, host, name, job)
    for rival in (rows.limit, rows.peft):
        for name, race in rows.RACES.items():
            yield (
                f"{name}-{rival.__name__}",
                partial(rival, host, name, race, results.get(name, {})),
            )


def attempt(item: Callable[[], Json]) -> Json:
    start = time.monotonic()
    try:
        result = item()
    except CheckError as error:
        result = {"error": str(error)}
    return {**result, "seconds": round(time.monotonic() - start, 1)}


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu tests the check itself"
    )
    parser.add_argument("--out", type=Path, default=Path("gpu-check-results"))
    parser.add_argument("--seconds", type=float, default=570, help="the time for everything")
    parser.add_argument("only", nargs="*", help="run only the items whose names start with these")
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    logs = arguments.out / "logs"
    logs.mkdir(parents=True, exist_ok=True)
    host = Host(arguments.device, logs, arguments.seconds)
    if host.device == "cpu":
        print("On a CPU, every model is a miniature: the speeds below mean nothing.")
    results: dict[str, Json] = {}
    for name, item in items(host, results):
        if arguments.only and not name.startswith(tuple(arguments.only)):
            continue
        result = results[name] = attempt(item)
        if host.device == "cpu":
            result.pop("met", None)
        verdict = "FAILED" if "error" in result else "slow" if result.get("met") is False else "ok"
        print(f"{verdict:6} {name:24} {json.dumps(result)}", flush=True)
        report = {"version": 1, "device": host.device, "results": results}
        (arguments.out / "results.json").write_text(json.dumps(report, indent=2) + "\n")
    if not results:
        sys.exit(f"No item's name starts with {' or '.join(arguments.only)}")
    return int(any("error" in result for result in results.values()))


if __name__ == "__main__":
    sys.exit(main())
