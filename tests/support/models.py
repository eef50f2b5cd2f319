"""Tiny random models, saved by transformers when a test first asks for one."""

from tests.support.tokenizer import write_tokenizer

# No size is a multiple of a vector's width or of three ranks, where that can be avoided.
SIZES = {
    "vocab_size": 131,
    "hidden_size": 40,
    "intermediate_size": 70,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    # Large enough that attention is far from uniform, so that positions and windows matter.
    "initializer_range": 0.15,
    "bos_token_id": 0,
    "eos_token_id": 1,
}

LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}

FAMILIES = {
    "llama2": {"model_type": "llama", "num_key_value_heads": 4},
    "llama3": {"model_type": "llama", "tie_word_embeddings": True, "rope_parameters": LLAMA3_ROPE},
    "llama_biased": {"model_type": "llama", "attention_bias": True, "mlp_bias": True},
    "mistral": {"model_type": "mistral", "sliding_window": 7, "num_key_value_heads": 1},
    "qwen2": {
        "model_type": "qwen2",
        "tie_word_embeddings": True,
        "use_sliding_window": True,
        "sliding_window": 5,
        "max_window_layers": 1,
    },
    "qwen3": {"model_type": "qwen3", "head_dim": 16},
}


def save_random_model(folder, dtype="float32", max_shard_size="5GB", **config):
    """Its norms and biases are random too, so that one left out changes the result."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(**(SIZES | config)))
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.ndim == 1:
                parameter += 0.2 * torch.randn_like(parameter)
    model.to(getattr(torch, dtype)).save_pretrained(folder, max_shard_size=max_shard_size)
    return folder


class TinyModels:
    """Folders by name: the FAMILIES, which take rows of token ids, and "chat", which also has a
    tokenizer and a chat template. Tests share them, so copy one before changing it."""

    def __init__(self, root):
        self.root = root

    def __getitem__(self, name):
        folder = self.root / name
        if (folder / "model.safetensors").exists():
            return folder
        if name == "chat":
            return save_random_model(folder, model_type="llama", vocab_size=write_tokenizer(folder))
        return save_random_model(folder, **FAMILIES[name])
