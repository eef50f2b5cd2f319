"""What transformers and PEFT compute for a job."""

import contextlib
import logging
import warnings
from dataclasses import dataclass

import torch
import transformers
from peft import LoraConfig, PeftModel, get_peft_model
from peft.optimizers import create_loraplus_optimizer
from peft.tuners.lora import LoraLayer
from torch.nn.utils.rnn import pad_sequence
from transformers import Adafactor, AutoConfig, get_scheduler

from tests.support.jobs import UNTRAINED

SCHEDULES = {"constant": "constant_with_warmup", "linear": "linear", "cosine": "cosine"}

# On tiny models, more threads only wait for each other.
torch.set_num_threads(1)


@dataclass
class Run:
    model: PeftModel
    # As the lines of metrics.jsonl, and those of deltas.jsonl by step, layer and module.
    metrics: list[dict]
    deltas: dict[tuple[int, int, str], dict]


def load(folder, adapter=None):
    """As the class that was saved. The other attentions leave out Gemma's cap."""
    kind = getattr(transformers, AutoConfig.from_pretrained(folder).architectures[0])
    model = kind.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    return PeftModel.from_pretrained(model, adapter, is_trainable=True) if adapter else model


def write_adapter(folder, model_folder, b_std=0.05, **config):
    """With B at zero, A would get no gradient, and most faults would hide."""
    torch.manual_seed(1)
    options = {"r": 5, "lora_alpha": 12, "target_modules": "all-linear"} | config
    model = get_peft_model(load(model_folder), LoraConfig(task_type="CAUSAL_LM", **options))
    for name, parameter in model.named_parameters():
        if "lora_B" in name:
            torch.nn.init.normal_(parameter, std=b_std)
        if "lora_magnitude_vector" in name:
            parameter.data *= 1 + 3 * b_std * torch.randn_like(parameter)
    model.save_pretrained(folder)
    return folder


def padded(rows, key, filler):
    values = [torch.tensor(row[key]) for row in rows]
    return pad_sequence(values, batch_first=True, padding_value=filler)


def logits(model, rows):
    with torch.no_grad():
        return model(input_ids=padded(rows, "input_ids", 0)).logits


def loss_and_accuracy(model, rows):
    """Means over all trained tokens. No token sees the padding, which follows it."""
    # transformers picks LongRoPE's frequencies by the padded batch, and we by the row.
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    batches = [[row] for row in rows] if rope.get("rope_type") == "longrope" else [rows]
    total = hits = trained = 0
    for batch in batches:
        labels = padded(batch, "labels", UNTRAINED)
        output = model(input_ids=padded(batch, "input_ids", 0), labels=labels)
        count = (labels[:, 1:] != UNTRAINED).sum().item()
        total += output.loss * count
        hits += (output.logits[:, :-1].argmax(-1) == labels[:, 1:]).sum().item()
        trained += count
    return total / trained, hits / trained


def rows_with_exact_matches(model, rows):
    """Twelve rows and their exact match. Each ends in three greedy tokens, but five miss one."""
    made = []
    for number in range(12):
        ids = list(rows[number % len(rows)]["input_ids"][: 2 + number])
        start = len(ids)
        for place in range(3):
            choices = logits(model, [{"input_ids": ids}])[0, -1]
            wrong = number < 5 and place == number % 3
            ids.append((choices.argmin() if wrong else choices.argmax()).item())
        made.append({"input_ids": ids, "labels": [UNTRAINED] * start + ids[start:]})
    return made, 7 / 12


def loss(model, rows):
    return loss_and_accuracy(model, rows)[0]


def mean_loss(model, rows):
    with torch.no_grad():
        return loss(model, rows).item()


def factors(model):
    """Copies of A and B, the scale and the base weight, by layer and module."""
    found = {}
    layers = model.config.get_text_config().num_hidden_layers
    for name, module in model.named_modules():
        if isinstance(module, LoraLayer):
            parts = name.split(".")
            # The projection for Gemma 4's per-layer embeddings counts as the first layer's.
            number = next((int(part) for part in parts if part.isdigit()), 0)
            layer = layers if parts[-1] == "lm_head" else number
            a, b = (f["default"].weight.detach().clone() for f in (module.lora_A, module.lora_B))
            short = "router.proj" if parts[-1] == "proj" else parts[-1]
            found[layer, short] = (a, b, module.scaling["default"], module.base_layer.weight)
    return found


def deltas_between(before, after):
    deltas = {}
    for key, (a, b, scale, base) in after.items():
        norm = (scale * b @ a).norm().item()
        deltas[key] = {
            "a_delta": (a - before[key][0]).norm().item(),
            "b_delta": (b - before[key][1]).norm().item(),
            "adapter_norm": norm,
            "adapter_ratio": norm / base.norm().item(),
        }
    return deltas


def optimizer_of(model, parameters, settings):
    kind, options = torch.optim.AdamW, {}
    if settings.get("optimizer") == "adafactor":
        # What transformers' Trainer gives it.
        kind, options = Adafactor, {"scale_parameter": False, "relative_step": False}
    rate, decay = settings["learning_rate"], settings["weight_decay"]
    if ratio := settings.get("loraplus_ratio"):
        return create_loraplus_optimizer(
            model, kind, lr=rate, loraplus_lr_ratio=ratio, loraplus_weight_decay=decay, **options
        )
    return kind(parameters, lr=rate, weight_decay=decay, **options)


def train(model_folder, adapter, rows, settings, eval_rows=None, with_deltas=True):
    """`settings` is a job's `train` section, with no key left to its default."""
    model = load(model_folder, adapter)
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = optimizer_of(model, parameters, settings)
    steps, size = settings["max_steps"], settings["global_batch_size"]
    schedule = get_scheduler(
        SCHEDULES[settings["schedule"]], optimizer, settings["warmup_steps"], steps
    )
    batches = [rows[first : first + size] for first in range(0, len(rows), size)]
    run = Run(model, [], {})
    for step in range(1, steps + 1):
        batch = batches[(step - 1) % len(batches)]
        before = factors(model) if with_deltas else None
        step_loss, accuracy = loss_and_accuracy(model, batch)
        step_loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, settings["max_grad_norm"] or torch.inf)
        line = {
            "step": step,
            "loss": step_loss.item(),
            "grad_norm": norm.item(),
            "learning_rate": schedule.get_last_lr()[0],
            "tokens": sum(len(row["input_ids"]) for row in batch),
            "token_accuracy": accuracy,
        }
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        if eval_rows and (step % settings["eval_every"] == 0 or step == steps):
            with torch.no_grad():
                eval_loss, line["eval_token_accuracy"] = loss_and_accuracy(model, eval_rows)
            line["eval_loss"] = eval_loss.item()
        run.metrics.append(line)
        if with_deltas:
            changes = deltas_between(before, factors(model))
            run.deltas |= {(step, *key): change for key, change in changes.items()}
    return run


@contextlib.contextmanager
def no_warnings():
    """Fails on Python's warnings and on those that transformers and PEFT log."""
    logged = []
    handler = logging.Handler(logging.WARNING)
    handler.emit = lambda record: logged.append(record.getMessage())
    loggers = [logging.getLogger(name) for name in ("transformers", "peft")]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
    assert logged + [str(warning.message) for warning in caught] == []
