"""Runs `generate` and `chat` with input, and on a terminal."""

import os
import pty
import select
import shutil
import tempfile
from contextlib import contextmanager

from tests.support.models import save_random_model
from tests.support.tokenizer import write_tokenizer


@contextmanager
def piped(data):
    """Standard input that holds these bytes or this text."""
    with tempfile.TemporaryFile() as file:
        file.write(data if isinstance(data, bytes) else data.encode())
        file.seek(0)
        yield file


def save_endless_model(folder, context):
    """A chat model that never ends a greedy answer, since its end tokens' logits are 0."""
    from safetensors.torch import load_file, save_file

    size = write_tokenizer(folder)
    save_random_model(folder, model_type="llama", vocab_size=size, max_position_embeddings=context)
    weights = {name: w.clone() for name, w in load_file(folder / "model.safetensors").items()}
    weights["lm_head.weight"][:4] = 0
    save_file(weights, folder / "model.safetensors")
    return folder


def without_template(model, folder):
    return shutil.copytree(model, folder, ignore=shutil.ignore_patterns("*.jinja"))


class Terminal:
    """A command whose three streams are a terminal."""

    def __init__(self, trainctl, *words):
        self.ours, theirs = pty.openpty()
        self.process = trainctl.start(*words, stdin=theirs, stdout=theirs, stderr=theirs)
        os.close(theirs)
        self.unread = b""

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.wait()
        os.close(self.ours)

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def read_through(self, text):
        """What it shows next, up to the end of `text`."""
        while text.encode() not in self.unread:
            assert select.select([self.ours], [], [], 120)[0], self.unread
            self.unread += os.read(self.ours, 65536)
        before, found, self.unread = self.unread.partition(text.encode())
        return (before + found).decode().replace("\r\n", "\n")
