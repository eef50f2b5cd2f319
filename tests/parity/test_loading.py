"""No rank ever holds the whole of a model with a billion parameters."""

import json
import math
import struct

import pytest
import torch
from transformers import AutoModelForCausalLM, LlamaConfig

from tests.support.jobs import run_job, token_rows

CONFIG = {
    "vocab_size": 32_000,
    "hidden_size": 2048,
    "intermediate_size": 5632,
    "num_hidden_layers": 21,
    "num_attention_heads": 32,
    "num_key_value_heads": 4,
    "dtype": "bfloat16",
}


def write_weights(path, shapes):
    """Repeats one block of random bf16 values, which is much quicker than drawing 2 GB of them."""
    block = (0.02 * torch.randn(1_000_003)).bfloat16().view(torch.uint8).numpy().tobytes()
    header, size = {}, 0
    for name, shape in shapes.items():
        end = size + 2 * math.prod(shape)
        header[name] = {"dtype": "BF16", "shape": list(shape), "data_offsets": [size, end]}
        size = end
    text = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        for done in range(0, size, len(block)):
            file.write(block[: size - done])
    return size


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large-model")
    config = LlamaConfig(**CONFIG)
    config.save_pretrained(folder)
    with torch.device("meta"):
        tensors = AutoModelForCausalLM.from_config(config).state_dict()
    weights = folder / "model.safetensors"
    size = write_weights(weights, {name: tensor.shape for name, tensor in tensors.items()})
    assert size > 2e9
    yield folder, size
    weights.unlink()


@pytest.mark.parametrize("ranks", [2, 3])
def test_each_rank_holds_and_loads_only_its_shard(shared_cluster, large_model, tmp_path, ranks):
    folder, size = large_model
    summary = run_job(
        shared_cluster.trainctl,
        tmp_path,
        folder,
        token_rows(ranks, longest=6),
        timeout=600,
        model={"dtype": "bf16"},
        lora={"r": 4},
        resources={"ranks": ranks, "sharding": "full_shard"},
    ).summary
    assert summary["model"]["parameters"] == size // 2
    assert sum(rank["base_bytes"] for rank in summary["ranks"]) >= size
    for rank in summary["ranks"]:
        assert rank["base_bytes"] <= 1.1 * size / ranks
        loaded = rank["load_peak_host_bytes"] - rank["start_host_bytes"]
        assert 0.9 * rank["base_bytes"] <= loaded <= rank["base_bytes"] + 300e6
    read = [rank["checkpoint_bytes_read"] for rank in summary["ranks"]]
    assert read[0] >= size
    assert read[1:] == [0] * (ranks - 1)
