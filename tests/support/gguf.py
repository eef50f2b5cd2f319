"""GGUF exports of tiny models, for tests of their text alone."""

import json
from pathlib import Path

from tests.support.trainctl import Trainctl


def export_text(
    trainctl: Trainctl, base: Path, *flags: str, family: str = "llama2", code: int = 0
) -> tuple[Path, str]:
    """Gives `base`, which has a tokenizer, weights and an adapter that changes nothing. Returns
    the export's folder, and what the command printed as errors."""
    import torch
    from safetensors.torch import save_file
    from tokenizers import Tokenizer

    from tests.support.models import FAMILIES, OTHER_FAMILIES, SIZES, save_random_model

    size = Tokenizer.from_file(str(base / "tokenizer.json")).get_vocab_size()
    config = (FAMILIES | OTHER_FAMILIES)[family]
    save_random_model(base, **config, vocab_size=size, bos_token_id=None, eos_token_id=None)
    adapter, out = base.parent / "adapter", base.parent / "gguf"
    adapter.mkdir(exist_ok=True)
    lora = {"r": 1, "lora_alpha": 1, "target_modules": ["down_proj"], "layers_to_transform": [0]}
    (adapter / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA"} | lora))
    module = "base_model.model.model.layers.0.mlp.down_proj"
    factors = {
        f"{module}.lora_A.weight": torch.zeros(1, int(SIZES["intermediate_size"])),
        f"{module}.lora_B.weight": torch.zeros(int(SIZES["hidden_size"]), 1),
    }
    save_file(factors, adapter / "adapter_model.safetensors")
    words = ("merge", "--model", base, "--adapter", adapter, "--format", "gguf", "--out", out)
    return out, trainctl(*words, "--dtype", "fp32", "--overwrite", *flags, code=code).stderr
