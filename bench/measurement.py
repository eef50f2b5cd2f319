"""What one run of one trainer showed."""

import statistics
from dataclasses import dataclass, fields
from typing import Any

# The first step also compiles, allocates and warms the caches.
WARM_UP_STEPS = 1


@dataclass(frozen=True)
class Measurement:
    # Without padding, over the steps after the warm-up.
    tokens_per_second: float
    seconds_per_step: float
    peak_bytes: float
    # From starting the program to the end of its first step, and of its last.
    first_step_seconds: float
    total_seconds: float
    first_loss: float
    last_loss: float

    @staticmethod
    def of_steps(steps: list[dict[str, Any]], started: float, peak_bytes: int) -> "Measurement":
        """`steps` are like the lines of metrics.jsonl, and `started` is in Unix seconds."""
        timed = steps[WARM_UP_STEPS:]
        seconds = sum(step["step_seconds"] for step in timed)
        return Measurement(
            tokens_per_second=sum(step["tokens"] for step in timed) / seconds,
            seconds_per_step=seconds / len(timed),
            peak_bytes=peak_bytes,
            first_step_seconds=steps[0]["time"] - started,
            total_seconds=steps[-1]["time"] - started,
            first_loss=steps[0]["loss"],
            last_loss=steps[-1]["loss"],
        )

    @staticmethod
    def median(runs: list["Measurement"]) -> "Measurement":
        names = [field.name for field in fields(Measurement)]
        return Measurement(
            *(statistics.median(getattr(run, name) for run in runs) for name in names)
        )
