"""A tiny model, and what transformers and PEFT compute with it in fp32 on the CPU."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file
from tokenizers import Tokenizer, models, pre_tokenizers

from bench.gpu.host import Json
from bench.gpu.tiny import MAX_GRAD_NORM, SHAPES, UNTRAINED, Row, Training

END = "<end>"
TEMPLATE = "{% for message in messages %}w1 {{ message.content }} w2{% endfor %}"

# On a tiny model, more threads only wait for each other.
torch.set_num_threads(1)
transformers.logging.disable_progress_bar()


def randomise(name: str, weight: Any, config: Any) -> None:
    gemma = config.model_type == "gemma4_text"
    if name.endswith("A_log"):
        # DeltaNet's state then lasts for longer than a chunk.
        weight.normal_(-5, 0.5)
    elif gemma and name.endswith("k_norm.weight"):
        # This takes the place of a scale on the scores.
        weight.normal_(1, 0.1).div_(len(weight) ** 0.5)
    elif gemma and ".post_" in name:
        # With branches as large as the stream, PEFT's own gradient norm in bf16 is over 1% off.
        weight.normal_(0.3, 0.03)
    elif weight.ndim == 1:
        weight.normal_(float(weight.mean()), 0.1)
    else:
        # Large weights make attention sharp, so that positions matter. A small head keeps the
        # logits, and so their rounding, small.
        weight.normal_(0, 0.03 if "lm_head" in name else 0.1)


def write_model(folder: Path, shape: str) -> None:
    """In bf16, so that a job in either dtype has exactly the oracle's weights."""
    torch.manual_seed(0)
    config = transformers.AutoConfig.from_pretrained(SHAPES / f"{shape}.json")
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            randomise(name, weight, config)
        # No answer ends early.
        model.lm_head.weight[config.eos_token_id] = 0
    model.to(torch.bfloat16).save_pretrained(folder)

    words = {f"w{id}": id for id in range(config.vocab_size) if id != config.eos_token_id}
    tokenizer = Tokenizer(models.WordLevel(words | {END: config.eos_token_id}, unk_token=END))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    (folder / "chat_template.jinja").write_text(TEMPLATE)


def write_adapter(folder: Path, base: Path, b_std: float) -> None:
    torch.manual_seed(1)
    lora = LoraConfig(r=8, lora_alpha=16, target_modules="all-linear", task_type="CAUSAL_LM")
    model = get_peft_model(load_base(base), lora)
    for name, weight in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(weight, std=b_std)
    model.save_pretrained(folder)


def load_base(base: Path) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(base, dtype=torch.float32)


def load(base: Path, adapter: Path) -> Any:
    return PeftModel.from_pretrained(load_base(base), adapter, is_trainable=True)


def loss_of(model: Any, rows: Sequence[Row]) -> Any:
    """The mean over the trained tokens. No token sees the padding, which follows it."""

    def padded(key: str, filler: int) -> Any:
        values = [torch.tensor(row[key]) for row in rows]
        return torch.nn.utils.rnn.pad_sequence(values, batch_first=True, padding_value=filler)

    return model(input_ids=padded("input_ids", 0), labels=padded("labels", UNTRAINED)).loss


def values_of(adapter: Path) -> Any:
    tensors = load_file(adapter / "adapter_model.safetensors")
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


class Oracle:
    """Writes the model, the adapter that every job starts from, and one that changes nothing."""

    def __init__(self, folder: Path, shape: str) -> None:
        self.model = folder / "model"
        self.adapter = folder / "adapter"
        self.zero_adapter = folder / "zero-adapter"
        write_model(self.model, shape)
        # With B at zero, A would get no gradient, and many faults would hide.
        write_adapter(self.adapter, self.model, b_std=0.05)
        write_adapter(self.zero_adapter, self.model, b_std=0)

    def train(self, base: Path, training: Training, out: Path) -> list[Json]:
        """Gives each step's loss and gradient norm, and saves the trained adapter in `out`."""
        model = load(base, self.adapter)
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer = torch.optim.AdamW(weights, lr=training.learning_rate, weight_decay=0)
        steps = []
        for step in range(training.steps):
            loss = loss_of(model, training.batch(step))
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(weights, MAX_GRAD_NORM)
            optimizer.step()
            optimizer.zero_grad()
            steps.append({"loss": loss.item(), "grad_norm": norm.item()})
        model.save_pretrained(out)
        return steps

    def update_error(self, got: Path, wanted: Path) -> float:
        """The distance between two trained adapters, over that which `wanted` has travelled."""
        end = values_of(wanted)
        return float(end.dist(values_of(got)) / end.dist(values_of(self.adapter)))

    def logit_error(self, prompt: list[int], answer: list[int], top_k: int) -> float:
        """The most by which a token of the answer lies below the `top_k` best in its place."""
        with torch.no_grad():
            output = load(self.model, self.adapter)(input_ids=torch.tensor([prompt + answer]))
        logits = output.logits[0, len(prompt) - 1 : -1]
        least = logits.topk(top_k).values[:, -1]
        return float((least - logits[range(len(answer)), answer]).max())
