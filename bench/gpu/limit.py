"""Prints the rate of a step made of its base and head products alone, in bf16, as JSON."""

import argparse
import json
import statistics
import time
from pathlib import Path
from typing import Any

import torch

TRIES = 9
# The head is timed on this many rows of the vocabulary.
HEAD_SLICE = 16_384


def weights_of(config: dict[str, Any]) -> list[tuple[int, int, float]]:
    """Outputs, inputs, and how many such matrices there are."""
    hidden, wide = config["hidden_size"], config["intermediate_size"]
    layers, heads = config["num_hidden_layers"], config["num_attention_heads"]
    head_dim = config.get("head_dim", hidden // heads)
    head_rows = min(HEAD_SLICE, config["vocab_size"])
    return [
        ((heads + 2 * config["num_key_value_heads"]) * head_dim, hidden, layers),
        (hidden, heads * head_dim, layers),
        (2 * wide, hidden, layers),
        (hidden, wide, layers),
        (head_rows, hidden, config["vocab_size"] / head_rows),
    ]


def pass_seconds(tokens: int, outputs: int, inputs: int, device: str) -> float:
    """A frozen weight's product forwards, and its product backwards."""
    shapes = [(tokens, inputs), (outputs, inputs)]
    x, weight = (torch.randn(shape, dtype=torch.bfloat16, device=device) for shape in shapes)
    # Enough in a row that waiting for the device is a small part.
    repeats = 20 if device == "cuda" else 1
    times = []
    for _ in range(TRIES):
        began = time.perf_counter()
        for _ in range(repeats):
            result = (x @ weight.T) @ weight
        result[0, 0].item()
        times.append((time.perf_counter() - began) / repeats)
    return statistics.median(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--device", choices=("cuda", "cpu"), required=True)
    args = parser.parse_args()
    seconds = sum(
        count * pass_seconds(args.tokens, outputs, inputs, args.device)
        for outputs, inputs, count in weights_of(json.loads(args.config.read_text()))
    )
    print(json.dumps({"tokens_per_second": args.tokens / seconds}))


if __name__ == "__main__":
    main()
