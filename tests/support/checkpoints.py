"""A model that transformers saved, written again in other forms."""

import json
import re
import shutil

# Meta's name for each module, and the axis along which it is cut into parts.
META_MODULES = {
    "embed_tokens": ("tok_embeddings", None),
    "lm_head": ("output", 0),
    "norm": ("norm", None),
    "input_layernorm": ("attention_norm", None),
    "post_attention_layernorm": ("ffn_norm", None),
    "q_proj": ("attention.wq", 0),
    "k_proj": ("attention.wk", 0),
    "v_proj": ("attention.wv", 0),
    "o_proj": ("attention.wo", 1),
    "gate_proj": ("feed_forward.w1", 0),
    "down_proj": ("feed_forward.w2", 1),
    "up_proj": ("feed_forward.w3", 0),
}


def save_pickled(folder, source, shards=1):
    """As pytorch_model.bin, or as several with an index."""
    import torch
    from safetensors.torch import load_file

    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors"))
    weights = load_file(source / "model.safetensors")
    files = [f"pytorch_model-{i + 1:05}-of-{shards:05}.bin" for i in range(shards)]
    if shards == 1:
        files = ["pytorch_model.bin"]
    places = {name: files[i % shards] for i, name in enumerate(weights)}
    for file in files:
        torch.save({name: weights[name] for name in places if places[name] == file}, folder / file)
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    return folder


def save_as_meta(folder, source, params, parts=1, embedding_axis=0):
    """As params.json and a consolidated file for each of `parts` devices."""
    import torch
    from safetensors.torch import load_file

    head_dim = params["dim"] // params["n_heads"]
    states = [{"rope.freqs": torch.ones(head_dim // 2)} for _ in range(parts)]
    for name, weight in load_file(source / "model.safetensors").items():
        module = name.split(".")[-2]
        theirs, axis = META_MODULES[module]
        if module == "embed_tokens":
            axis = embedding_axis
        if module in ("q_proj", "k_proj"):
            halves = weight.view(-1, 2, head_dim // 2, params["dim"])
            weight = halves.transpose(1, 2).reshape(weight.shape)
        layer = re.search(r"layers\.\d+\.|$", name)[0]
        pieces = [weight] * parts if axis is None else weight.chunk(parts, axis)
        for state, piece in zip(states, pieces, strict=True):
            state[f"{layer}{theirs}.weight"] = piece.contiguous()
    folder.mkdir(exist_ok=True)
    for index, state in enumerate(states):
        torch.save(state, folder / f"consolidated.{index:02}.pth")
    (folder / "params.json").write_text(json.dumps(params))
    return folder
