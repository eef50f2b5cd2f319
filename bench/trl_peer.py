"""Trains LoRA with TRL's DPOTrainer on a CPU, and prints what it measured as a JSON line.

Every setting that the comparison does not fix is TRL's default.
"""

import argparse
import json
import re
import time
from pathlib import Path
from typing import Any

from datasets import Dataset
from peft import LoraConfig
from transformers import TrainerCallback
from trl.trainer.dpo_config import DPOConfig
from trl.trainer.dpo_trainer import DPOTrainer


class TokenTrainer(DPOTrainer):
    def _prepare_dataset(self, dataset: Any, *_: Any, **__: Any) -> Any:
        return dataset


class Timer(TrainerCallback):  # type: ignore[misc]
    def __init__(self) -> None:
        self.began = 0.0
        self.steps: list[dict[str, float]] = []

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.began = time.time()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.steps.append({"time": time.time(), "step_seconds": time.time() - self.began})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a model's folder")
    parser.add_argument("--rows", type=Path, required=True, help="JSONL of pairs of token ids")
    parser.add_argument("--batch", type=int, required=True, help="pairs a step")
    parser.add_argument("--learning-rate", type=float, required=True)
    parser.add_argument("--dtype", choices=["bf16", "fp32"], required=True)
    args = parser.parse_args()

    rows = [json.loads(line) for line in args.rows.read_text().splitlines()]
    config = DPOConfig(
        output_dir=str(args.rows.parent),
        use_cpu=True,
        bf16=args.dtype == "bf16",
        model_init_kwargs={"dtype": "bfloat16" if args.dtype == "bf16" else "float32"},
        per_device_train_batch_size=args.batch,
        train_sampling_strategy="sequential",
        num_train_epochs=1,
        learning_rate=args.learning_rate,
        lr_scheduler_type="constant",
        logging_steps=1,
        save_strategy="no",
        report_to=[],
    )
    lora = LoraConfig(r=16, lora_alpha=32, target_modules="all-linear", task_type="CAUSAL_LM")
    timer = Timer()
    trainer = TokenTrainer(
        args.model,
        args=config,
        train_dataset=Dataset.from_list(rows),
        peft_config=lora,
        callbacks=[timer],
    )
    trainer.train()
    for index, step in enumerate(timer.steps):
        batch = rows[index * args.batch : (index + 1) * args.batch]
        step["tokens"] = sum(len(row["prompt_ids"]) + sum(map(len, row.values())) for row in batch)
        step["loss"] = trainer.state.log_history[index]["loss"]
    peak = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    print("\n" + json.dumps({"steps": timer.steps, "peak_host_bytes": peak}))


if __name__ == "__main__":
    main()
