"""The rows and models that the trainers are given."""

import itertools
import json
import os
import random
import subprocess
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
TRAINCTL = ROOT / "build" / "bin" / "trainctl"

Row = dict[str, list[int]]


class Unavailable(Exception):
    """A case lacks something that it needs."""


@dataclass(frozen=True)
class Workload:
    """One pass over rows of token ids, in order."""

    model: Path
    rows: list[Row]
    batch: int

    @property
    def steps(self) -> int:
        return len(self.rows) // self.batch


def ending_as_it_began(model: Path, rows: list[Row], batch: int) -> Workload:
    """Adds a last step on the first step's rows, so that their two losses show what was learned."""
    return Workload(model, rows + rows[:batch], batch)


def write_rows(path: Path, rows: Iterable[Any]) -> Path:
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def private_environment(folder: Path) -> dict[str, str]:
    """Has trainctl start a cluster of its own, with its state in `folder`."""
    env = {key: value for key, value in os.environ.items() if key != "TRAIND_SERVER"}
    return env | {"XDG_STATE_HOME": str(folder)}


def find_model(source: str) -> Path:
    if Path(source).is_dir():
        return Path(source).resolve()
    from huggingface_hub import snapshot_download

    patterns = ["*.json", "*.jinja", "model*.safetensors"]
    return Path(snapshot_download(source, allow_patterns=patterns, ignore_patterns=["*/*"]))


def tokenize(model: Path, rows: Iterable[Any], objective: str = "sft", **data: Any) -> list[Row]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        train = write_rows(folder / "rows.jsonl", rows)
        job = {
            "model": {"source": str(model)},
            "data": {"train": str(train), **data},
            "train": {"objective": objective},
        }
        (folder / "job.yaml").write_text(json.dumps(job))
        command = [str(TRAINCTL), "preview", str(folder / "job.yaml"), "--json"]
        done = subprocess.run(
            command, env=private_environment(folder), capture_output=True, text=True
        )
    if done.returncode != 0:
        raise RuntimeError(f"trainctl preview failed:\n{done.stderr}")
    return [json.loads(line) for line in done.stdout.splitlines()]


def sample_file(name: str) -> Path:
    path = Path(os.environ.get("TRAIND_SAMPLES", "")) / name
    if "TRAIND_SAMPLES" not in os.environ or not path.exists():
        raise Unavailable(f"it needs $TRAIND_SAMPLES/{name}")
    return path.resolve()


def sample_rows(name: str, count: int) -> list[Any]:
    """The first rows of a sample dataset, begun again where it has too few."""
    with sample_file(f"datasets/{name}").open(encoding="utf-8-sig") as lines:
        return [json.loads(line) for line in itertools.islice(itertools.cycle(lines), count)]


def gsm8k_rows(model: Path, count: int) -> list[Row]:
    problems = sample_rows("gsm8k_train.jsonl", count)
    return tokenize(model, problems, fields={"prompt": "question", "completion": "answer"})


def gsm8k(model: Path, steps: int) -> Workload:
    batch = 8
    return ending_as_it_began(model, gsm8k_rows(model, (steps - 1) * batch), batch)


def tool_calls(model: Path, steps: int) -> Workload:
    """Chats that all begin with one system prompt and one list of tools."""
    batch = 16
    chats = sample_rows("foundry_stock_toolcall_training.jsonl", (steps - 1) * batch)
    template = str(sample_file("chat-templates/qwen2_5.jinja"))
    return ending_as_it_began(model, tokenize(model, chats, template=template), batch)


def full_rows(model: Path, steps: int, batch: int, length: int) -> Workload:
    """Rows of equal length with every token trained, cut from the project's own headers."""
    texts = [{"text": path.read_text()} for path in sorted(ROOT.glob("model/*.h"))]
    rows = tokenize(model, texts, max_length=8192, overlong="truncate")
    stream = itertools.cycle([token for row in rows for token in row["input_ids"]])
    pieces = [list(itertools.islice(stream, length)) for _ in range((steps - 1) * batch)]
    return ending_as_it_began(model, [{"input_ids": ids, "labels": ids} for ids in pieces], batch)


SMALL_CONFIG = {
    "vocab_size": 4096,
    "hidden_size": 256,
    "intermediate_size": 768,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "max_position_embeddings": 8192,
}


def save_small_model(folder: Path) -> Path:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(0)
    LlamaForCausalLM(LlamaConfig(**SMALL_CONFIG)).save_pretrained(folder)
    return folder


def small_model_flops(length: int) -> float:
    """The least arithmetic that training on one row takes, leaving out the adapters."""
    hidden, layers = SMALL_CONFIG["hidden_size"], SMALL_CONFIG["num_hidden_layers"]
    block = hidden * (4 * hidden + 3 * SMALL_CONFIG["intermediate_size"])
    weights = layers * block + hidden * SMALL_CONFIG["vocab_size"]
    # A frozen weight is in one product forwards and one backwards. Attention has two and five,
    # each over the half of the pairs that is causal.
    return 2 * 2 * weights * length + 7 * layers * hidden * length**2


# What Qwen3.5-0.8B's text model has in place of transformers' defaults.
QWEN3_5_CONFIG = {
    "hidden_size": 1024,
    "intermediate_size": 3584,
    "num_hidden_layers": 24,
    "num_attention_heads": 8,
    "num_key_value_heads": 2,
    "linear_num_value_heads": 16,
    "tie_word_embeddings": True,
}


def save_qwen3_5(folder: Path) -> Path:
    import torch
    from transformers import AutoModelForCausalLM, Qwen3_5TextConfig

    torch.manual_seed(0)
    config = Qwen3_5TextConfig(**QWEN3_5_CONFIG)
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    return folder


def random_rows(model: Path, steps: int, batch: int, length: int) -> Workload:
    generator = random.Random(0)
    vocabulary = range(SMALL_CONFIG["vocab_size"])
    pieces = [generator.choices(vocabulary, k=length) for _ in range((steps - 1) * batch)]
    return ending_as_it_began(model, [{"input_ids": ids, "labels": ids} for ids in pieces], batch)
