"""Times transformers' greedy `generate` on one batch, with no stop token, and prints JSON."""

import argparse
import json
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--prompts", type=Path, required=True, help="a JSON list of lists of ids")
    parser.add_argument("--tokens", type=int, required=True)
    parser.add_argument("--fp32", action="store_true")
    parser.add_argument("--compile", action="store_true", help="with a static cache")
    args = parser.parse_args()

    dtype = torch.float32 if args.fp32 else torch.bfloat16
    model: Any = AutoModelForCausalLM.from_pretrained(args.model, dtype=dtype)
    model.generation_config.eos_token_id = None
    prompts = json.loads(args.prompts.read_text())
    width = max(map(len, prompts))
    ids = torch.tensor([[0] * (width - len(row)) + row for row in prompts])
    mask = torch.tensor([[0] * (width - len(row)) + [1] * len(row) for row in prompts])
    options: dict[str, Any] = {"do_sample": False, "attention_mask": mask, "pad_token_id": 0}
    if args.compile:
        model.forward = torch.compile(model.forward)
        options["cache_implementation"] = "static"
    # A compiled model is warmed with the shapes that are timed.
    model.generate(ids, max_new_tokens=args.tokens if args.compile else 2, **options)
    began = time.perf_counter()
    out = model.generate(ids, max_new_tokens=args.tokens, **options)
    print(json.dumps({"seconds": time.perf_counter() - began, "tokens": out[:, width:].tolist()}))


if __name__ == "__main__":
    main()
