"""A config.json means to us what it means to transformers."""

import json
import subprocess

import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from tests.support.models import FAMILIES, LLAMA3_ROPE, SIZES
from tests.support.trainctl import BIN

SUPPORTED = ["llama", "mistral", "qwen2", "qwen3"]
SMALL = {"hidden_size": 256, "num_hidden_layers": 2}
OLD_LLAMA3_ROPE = {key: value for key, value in LLAMA3_ROPE.items() if key != "rope_theta"}

CONFIGS = {
    **{f"defaults_of_{name}": {"model_type": name} for name in SUPPORTED},
    **{name: SIZES | config for name, config in FAMILIES.items()},
    "old_rope_keys": SMALL
    | {"model_type": "llama", "rope_theta": 5e5, "rope_scaling": OLD_LLAMA3_ROPE},
    "linear_rope": SMALL
    | {"model_type": "llama", "rope_scaling": {"type": "linear", "factor": 4.0}},
    "null_window": SMALL | {"model_type": "mistral", "sliding_window": None},
    "window_switched_off": SMALL
    | {"model_type": "qwen2", "sliding_window": 9, "max_window_layers": 0},
    "null_key_heads": SMALL
    | {"model_type": "qwen3", "num_attention_heads": 4, "num_key_value_heads": None},
    "biased_qwen3": SMALL | {"model_type": "qwen3", "attention_bias": True},
    "layer_types": SMALL
    | {
        "model_type": "qwen3",
        "use_sliding_window": True,
        "layer_types": ["sliding_attention", "full_attention"],
    },
}


def describe(path):
    command = [BIN.parent / "tests" / "describe_model", path]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def assert_read_as_transformers_reads(path):
    described = describe(path)
    assert described.returncode == 0, described.stderr
    ours = json.loads(described.stdout)
    config = AutoConfig.from_pretrained(path.parent)
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config)
    every_layer = config.sliding_window if config.model_type == "mistral" else None
    windows = [
        getattr(layer.self_attn, "sliding_window", every_layer) for layer in model.model.layers
    ]
    frequencies = type(model.model.rotary_emb)(config).inv_freq.tolist()

    assert ours["tensors"] == {name: list(value.shape) for name, value in model.named_parameters()}
    assert ours["rope_frequencies"] == pytest.approx(frequencies, rel=2e-6, abs=0), path
    assert ours["windows"] == [window or 0 for window in windows]
    assert ours["norm_epsilon"] == pytest.approx(config.rms_norm_eps)
    assert ours["max_positions"] == config.max_position_embeddings


@pytest.mark.parametrize("name", CONFIGS)
def test_a_config_gives_the_tensors_windows_and_frequencies_of_transformers(tmp_path, name):
    (tmp_path / "config.json").write_text(json.dumps(CONFIGS[name]))
    assert_read_as_transformers_reads(tmp_path / "config.json")


def test_each_published_config_is_read_exactly_or_refused_by_name(samples):
    paths = sorted(samples.glob("model-configs/*/config.json"))
    assert paths
    for path in paths:
        model_type = json.loads(path.read_text())["model_type"]
        if model_type in SUPPORTED:
            assert_read_as_transformers_reads(path)
        else:
            assert f'model_type is "{model_type}"' in describe(path).stderr
