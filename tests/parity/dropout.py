"""Gives a PEFT model the dropout masks of a job with seed 0 that does not shuffle its rows."""

import numpy as np
import torch
from peft.tuners.lora import LoraLayer

# In the order of the engine's `Module`.
MODULES = ["q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head"]
DROPOUT_STREAM = 2


def mix(key, *values):
    """As in common/random.h, for each value in turn."""
    for value in values:
        key = (key + (value + 1) * 0x9E3779B97F4A7C15) % 2**64
        key = (key ^ key >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        key = (key ^ key >> 27) * 0x94D049BB133111EB % 2**64
        key ^= key >> 31
    return key


def words(values):
    return np.array(values, np.uint64).astype(np.uint32)


def scramble(bits):
    bits = (bits ^ bits >> 16) * np.uint32(0x85EBCA6B)
    bits = (bits ^ bits >> 13) * np.uint32(0xC2B2AE35)
    return bits ^ bits >> 16


class Steps:
    """Follows the training passes, each of which is a step."""

    def __init__(self, rows, batch_size):
        self.firsts, self.step = range(0, rows, batch_size), 0

    def begin(self, _module, inputs):
        if not torch.is_grad_enabled():
            return
        first = self.firsts[self.step % len(self.firsts)]
        self.step += 1
        rows, length = inputs[0].shape
        keys = [mix(0, DROPOUT_STREAM, self.step, first + row) for row in range(rows)]
        self.token_keys = words([[mix(key, place) for place in range(length)] for key in keys])


class Dropout(torch.nn.Module):
    def __init__(self, probability, key, steps):
        super().__init__()
        self.probability, self.key, self.steps = probability, key, steps

    def forward(self, x):
        if not torch.is_grad_enabled():
            return x
        columns = scramble(words([self.key]) + words(range(x.shape[-1])))
        kept = scramble(self.steps.token_keys[..., None] ^ columns) >= self.probability * 2**32
        return x * torch.from_numpy(kept) / (1 - self.probability)


def with_our_masks(model, rows, batch_size):
    steps = Steps(rows, batch_size)
    model.get_input_embeddings().register_forward_pre_hook(steps.begin)
    for name, module in list(model.named_modules()):
        if isinstance(module, LoraLayer):
            parts = name.split(".")
            layer = next(map(int, filter(str.isdigit, parts)), model.config.num_hidden_layers)
            key = mix(DROPOUT_STREAM, layer, MODULES.index(parts[-1]))
            module.lora_dropout["default"] = Dropout(module.lora_dropout["default"].p, key, steps)
    return model.train()
