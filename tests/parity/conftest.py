import functools
from pathlib import Path

import pytest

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
