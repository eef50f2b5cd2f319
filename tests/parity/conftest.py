import functools
import json
import shutil
import time
from pathlib import Path

import pytest

from tests.support.models import save_random_model
from tests.support.tokenizer import write_tokenizer
from tests.support.trainctl import Trainctl

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def compare(shared_cluster, tiny_models, tmp_path_factory):
    """Makes a Comparison for a tiny model."""
    from tests.parity.comparison import Comparison

    def make(family, **options):
        return Comparison(
            shared_cluster.trainctl, tmp_path_factory.mktemp, tiny_models[family], **options
        )

    return make


@pytest.fixture(scope="session")
def usual(compare):
    """The same with the usual settings, for which PEFT runs only once."""
    return functools.cache(compare)


@pytest.fixture(scope="session")
def real_model(tmp_path_factory):
    """Its folder. traind downloads it, so that the oracle reads what our own client fetched."""
    from huggingface_hub import try_to_load_from_cache

    trainctl = Trainctl(tmp_path_factory.mktemp("state-home"))
    trainctl(
        "generate", "--model", REAL_MODEL, "--prompt", "Hi", "--max-new-tokens", 1, timeout=900
    )
    return Path(try_to_load_from_cache(REAL_MODEL, "model.safetensors")).parent


@pytest.fixture(scope="session")
def stock(samples, tmp_path_factory):
    """A model that has every end token, and the `data` keys and tokenizer for a stock template."""
    from tests.parity.stock import END_TOKENS, load_tokenizer

    model = tmp_path_factory.mktemp("stock")
    size = write_tokenizer(model, added=END_TOKENS.values())
    save_random_model(model, model_type="llama", vocab_size=size, max_position_embeddings=8192)

    def choose(name):
        path = samples / "chat-templates" / f"{name}.jinja"
        tokenizer = load_tokenizer(model)
        tokenizer.chat_template = path.read_text()
        return model, {"template": path, "max_length": 8192}, tokenizer

    return choose


@pytest.fixture
def utc(monkeypatch):
    """Templates print the date, which a job takes in UTC."""
    monkeypatch.setenv("TZ", "UTC")
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.fixture
def llama2(samples, tmp_path):
    """A tiny model with Llama 2's real tokenizer."""
    source = samples / "model-configs" / "llama-2"
    model = save_random_model(tmp_path / "model", model_type="llama", vocab_size=32_000)
    shutil.copyfile(source / "tokenizer_config.json", model / "tokenizer_config.json")
    # Three merges of this copy have lost their no-break spaces, and the library rejects them.
    content = json.loads((source / "tokenizer.json").read_text())
    content["model"]["merges"] = [m for m in content["model"]["merges"] if m.count(" ") == 1]
    (model / "tokenizer.json").write_text(json.dumps(content))
    return model
