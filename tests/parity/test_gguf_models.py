"""llama.cpp computes from a GGUF export what transformers and PEFT do from the base and adapter."""

import json

import pytest
import torch

from tests.parity import oracle
from tests.parity.stock import chat_ids, load_tokenizer
from tests.support.jobs import Output, token_rows, write_job
from tests.support.llama_cpp import llama_server
from tests.support.models import FAMILIES, OTHER_FAMILIES, YARN_ROPE, save_random_model
from tests.support.tokenizer import write_tokenizer

ALL = FAMILIES | OTHER_FAMILIES
# Long enough that its fastest pairs are not slowed, as in published models.
LONG_YARN = YARN_ROPE | {"rope_theta": 1e4, "original_max_position_embeddings": 2048}
UNSHARPENED = {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1}
LINEAR = {"rope_type": "linear", "rope_theta": 300.0, "factor": 3.0}
DELTA_NET = {"linear_key_head_dim": 16, "linear_value_head_dim": 16}
# Each is a tiny model, and what differs from it.
MODELS = {
    "llama2": ("llama2", {"rope_parameters": LINEAR}),
    "llama3": ("llama3", {}),
    "llama_biased_yarn": ("llama_biased", {"rope_parameters": YARN_ROPE | {"beta_slow": 0.2}}),
    "mllama": ("mllama", {}),
    "mixtral": ("mixtral", {"sliding_window": None}),
    "mistral_small": ("mistral_small", {}),
    "ministral3": ("mistral3", {}),
    "ministral3_long": ("ministral3", {"rope_parameters": LONG_YARN | UNSHARPENED}),
    "qwen2": ("qwen2", {"use_sliding_window": False}),
    "qwen2_yarn": ("qwen2", {"use_sliding_window": False, "rope_parameters": YARN_ROPE}),
    "qwen3_yarn": ("qwen3", {"rope_parameters": LONG_YARN}),
    "qwen3_moe": ("qwen3_moe", {"norm_topk_prob": True}),
    "qwen3_5": ("qwen3_5_text", DELTA_NET),
    "qwen3_5_moe": ("qwen3_5_moe", DELTA_NET),
    "gemma": ("gemma", {}),
    "gemma2": ("gemma2", {"rope_parameters": {"rope_type": "default", "rope_theta": 300.0}}),
    "gemma3": ("gemma3", {}),
    # llama.cpp takes a Gemma of these depths for the 27B, and scales its attention otherwise.
    "gemma2_27b": ("gemma2", {"num_hidden_layers": 46}),
    "gemma3_27b": ("gemma3_text", {"num_hidden_layers": 62, "layer_types": None}),
    "gemma4_small": ("gemma4", {}),
    "gemma4_experts": ("gemma4_text", {}),
    "gemma4_unified": ("gemma4_unified", {}),
}
PROMPT = "What is the colour of the sky? Say the answer, 1 2 3, and then stop."
PROJECTIONS = r"(?!.*(vis|cross|audio)).*(_proj|in_proj_\w+|per_layer_\w+(gate|projection))"


def save_base(folder, family, dtype="float32", **changes):
    """Its embedding has more rows than its tokenizer has tokens, as Qwen's has."""
    config = ALL[family]
    changes["vocab_size"] = write_tokenizer(folder) + 3
    if "text_config" in config:
        changes = {"text_config": config["text_config"] | changes}
    return save_random_model(folder, dtype, **(config | changes))


def merge(trainctl, base, adapter, *flags, **options):
    out = adapter.parent / "gguf"
    words = ("merge", "--model", base, "--adapter", adapter, "--format", "gguf", "--out", out)
    return out, trainctl(*words, *flags, **options)


def greedy_steps(server, prompt, tokenizer, size):
    """Among the tokens of ASCII text, since the server holds back parts of a character."""
    allowed = [
        id_
        for id_ in range(len(tokenizer))
        if id_ not in tokenizer.added_tokens_decoder and tokenizer.decode([id_]).isascii()
    ]
    banned = [[id_, False] for id_ in set(range(size)) - set(allowed)]
    options = {"n_predict": 8, "temperature": 0, "n_probs": 20, "logit_bias": banned}
    return server("completion", prompt=prompt, **options)["completion_probabilities"], allowed


def assert_same_answer(out, base, adapter, tolerance, exact_choices=True):
    tokenizer, model = load_tokenizer(base), oracle.load(base, adapter)
    prompt = tokenizer(PROMPT)["input_ids"]
    with llama_server(out) as server:
        steps, allowed = greedy_steps(server, prompt, tokenizer, len(tokenizer) + 3)
    answer = [step["id"] for step in steps]
    logits = oracle.logits(model, [{"input_ids": prompt + answer}])[0, len(prompt) - 1 : -1]
    assert len(answer) == 8
    for step, expected in zip(steps, logits.log_softmax(-1), strict=True):
        found = {top["id"]: top["logprob"] for top in step["top_logprobs"]}
        assert found == pytest.approx({id_: expected[id_].item() for id_ in found}, abs=tolerance)
    if exact_choices:
        assert answer == [allowed[place] for place in logits[:, allowed].argmax(-1)]


@pytest.mark.parametrize("name", MODELS)
def test_each_family_gives_the_same_answer(trainctl, tmp_path, name):
    family, changes = MODELS[name]
    base = save_base(tmp_path / "model", family, **changes)
    stacks = ["experts.gate_up_proj", "experts.down_proj"]
    targets = {"target_modules": PROJECTIONS}
    if "moe" in name or name in ("mixtral", "gemma4_experts"):
        targets = {"target_modules": ["q_proj", "k_proj", "o_proj"], "target_parameters": stacks}
    adapter = oracle.write_adapter(tmp_path / "adapter", base, **targets)
    out, _ = merge(trainctl, base, adapter, "--dtype", "fp32")
    # ggml looks GELU up in a table of 16 bits.
    assert_same_answer(out, base, adapter, 1e-2 if "gemma" in name else 1e-3)


def test_an_adapter_on_a_tied_head_unties_it(trainctl, tmp_path):
    base = save_base(tmp_path / "model", "llama3")
    adapter = oracle.write_adapter(tmp_path / "adapter", base, target_modules=["k_proj", "lm_head"])
    out, _ = merge(trainctl, base, adapter, "--dtype", "fp32")
    assert_same_answer(out, base, adapter, 1e-3)


# The MLP's width is no whole number of Q8_0's blocks, and its weights have two chunks.
@pytest.mark.parametrize(
    ("stored", "asked", "written", "bytes_each", "tolerance"),
    [
        ("bfloat16", "auto", "bf16", 2, 0.1),
        ("float16", "auto", "fp16", 2, 0.02),
        ("bfloat16", "q8_0", "q8_0", 1.35, 0.2),
    ],
)
def test_narrow_types(trainctl, tmp_path, stored, asked, written, bytes_each, tolerance):
    sizes = {"hidden_size": 64, "intermediate_size": 4200, "initializer_range": 0.05}
    base = save_base(tmp_path / "model", "llama2", stored, num_hidden_layers=1, **sizes)
    adapter = oracle.write_adapter(tmp_path / "adapter", base)
    out, result = merge(trainctl, base, adapter, "--dtype", asked, "--json")
    report = json.loads(result.stdout)
    assert report["dtype"] == written and 0 < report["effect_lost"] < 0.1
    assert sorted(path.name for path in out.iterdir()) == ["Modelfile", "model.gguf"]
    parameters = oracle.load(base).num_parameters()
    assert (out / "model.gguf").stat().st_size / parameters == pytest.approx(bytes_each, rel=0.03)
    assert_same_answer(out, base, adapter, tolerance, exact_choices=False)


def test_an_effect_that_rounding_would_lose_widens_the_file_or_stops(trainctl, tmp_path):
    base = save_base(tmp_path / "model", "llama2", "bfloat16", hidden_size=64)
    adapter = oracle.write_adapter(tmp_path / "adapter", base, b_std=1e-6)
    for dtype in ("bf16", "q8_0"):
        out, result = merge(trainctl, base, adapter, "--dtype", dtype, code=1)
        assert f"rounding to {dtype} would lose" in result.stderr and not out.exists()
    assert "The model is in fp32, since" in merge(trainctl, base, adapter)[1].stderr


def test_a_window_that_llama_cpp_lacks_becomes_the_context(trainctl, tmp_path):
    base = save_base(tmp_path / "model", "mistral", sliding_window=64)
    adapter = oracle.write_adapter(tmp_path / "adapter", base)
    out, _ = merge(trainctl, base, adapter, "--dtype", "fp32")
    with llama_server(out) as server:
        assert server("props")["default_generation_settings"]["n_ctx"] == 64
    assert_same_answer(out, base, adapter, 1e-3)


@pytest.mark.parametrize(
    ("family", "changes", "lora", "cause"),
    [
        ("phi3", {}, {}, "its model_type is phi3"),
        ("qwen3", {"attention_bias": True}, {}, "attention_bias"),
        ("qwen3", {"rope_parameters": LONG_YARN | {"beta_slow": 0.2}}, {}, "scaling of RoPE"),
        ("qwen3_moe", {}, {}, "norm_topk_prob"),
        ("qwen3_moe_mixed", {}, {}, "experts in only some layers"),
        ("qwen3_5_text", {}, {}, "keys and values differ in size"),
        ("gemma2", {}, {"target_modules": ["lm_head"]}, "a head apart from the embedding"),
    ],
)
def test_validate_refuses_what_llama_cpp_would_compute_otherwise(
    shared_cluster, tmp_path, family, changes, lora, cause
):
    base = save_base(tmp_path / "model", family, **changes)
    job = write_job(tmp_path, base, token_rows(4), lora=lora, output={"gguf": True})
    error = shared_cluster.trainctl("validate", job, code=2).stderr
    assert "output.gguf" in error and cause in error and "convert_hf_to_gguf.py" in error


def test_published_configs_of_the_four_families_are_accepted(shared_cluster, samples, tmp_path):
    paths = list(samples.glob("*model-configs/*/config.json"))
    assert len(paths) > 20
    for path in paths:
        base = tmp_path / path.parent.name
        base.mkdir()
        (base / "config.json").write_bytes(path.read_bytes())
        job = base / "job.yaml"
        keys = {"model": {"source": str(base)}, "data": {"max_length": 64}}
        job.write_text(json.dumps(keys | {"output": {"gguf": True}}))
        is_other = base.name.startswith("gpt-oss")
        result = shared_cluster.trainctl(
            "validate", job, "--devices", "8x141GiB", code=2 if is_other else 0
        )
        assert ("convert_hf_to_gguf.py" in result.stderr) == is_other


def test_the_verb_refuses_early_and_keeps_what_is_there(trainctl, tmp_path):
    base = save_base(tmp_path / "model", "phi3")
    adapter = oracle.write_adapter(tmp_path / "adapter", base)
    out, result = merge(trainctl, base, adapter, code=2)
    assert "convert_hf_to_gguf.py" in result.stderr and not out.exists()
    out.mkdir()
    (out / "model.gguf").write_text("old")
    assert "--overwrite" in merge(trainctl, base, adapter, code=2)[1].stderr
    merge(trainctl, base, adapter, "--overwrite", code=2)
    assert [path.read_text() for path in out.iterdir()] == ["old"]
    for flags in (("--dtype", "q8_0"), ("--system", "Be brief.")):
        error = trainctl("merge", "--adapter", adapter, "--out", tmp_path / "m", *flags, code=2)
        assert "needs --format gguf" in error.stderr


def test_a_job_writes_what_the_verb_does(shared_cluster, tmp_path):
    trainctl, base = shared_cluster.trainctl, save_base(tmp_path / "model", "llama3")
    rows = [{"prompt": f"Say {n}.", "completion": "yes"} for n in range(4)]
    job = write_job(
        tmp_path,
        base,
        rows,
        data={"system": "Be brief.", "prompt_format": "Q: {prompt}"},
        lora={"trainable_tokens": ["<|over|>", "<|turn|>"]},
        train={"allow_untrained_loss": True, "max_steps": 3, "learning_rate": 1e-2},
        resources={"ranks": 2},
        output={"gguf": True, "gguf_dtype": "fp32"},
    )
    trainctl("submit", job)
    output = Output(tmp_path / "out")
    assert output.summary["gguf"]["dtype"] == "fp32" and output.summary["merge"] is None
    outcomes = {check["name"]: check["outcome"] for check in output.summary["checks"]}
    assert outcomes["gguf_export"] == "passed"
    again = tmp_path / "again"
    verb = ("merge", "--adapter", output.adapter, "--format", "gguf", "--dtype", "fp32", "--out")
    lacking = "cannot hold data.prompt_format"
    assert lacking in trainctl(*verb, again).stderr and lacking in str(output.summary["warnings"])
    assert "Be brief." in (again / "Modelfile").read_text()
    trainctl(*verb, tmp_path / "bare", "--system", "")
    assert b"Be brief." not in (tmp_path / "bare/model.gguf").read_bytes()
    assert (again / "Modelfile").read_text() == (output.folder / "gguf/Modelfile").read_text()
    for folder in (output.folder / "gguf", again):
        assert_same_answer(folder, base, output.adapter, 1e-3)


@pytest.mark.parametrize(("asked", "written"), [("auto", "bf16"), ("q8_0", "q8_0")])
def test_the_real_model_answers_alike_through_its_chat_template(
    trainctl, real_model, tmp_path, asked, written
):
    adapter = oracle.write_adapter(tmp_path / "adapter", real_model, b_std=0.015, r=16)
    system = {"role": "system", "content": "Answer in one word."}
    question = {"role": "user", "content": "What is the capital of France?"}
    flags = ("--system", system["content"], "--dtype", asked, "--json")
    out, result = merge(trainctl, real_model, adapter, *flags)
    assert json.loads(result.stdout)["dtype"] == written
    tokenizer = load_tokenizer(real_model)
    prompt = chat_ids(tokenizer, [system, question], add_generation_prompt=True)
    model = oracle.load(real_model, adapter)
    expected = model.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=24)
    with llama_server(out) as server:
        assert server.chat_ids([question]) == prompt
        (choice,) = server("v1/chat/completions", messages=[question], temperature=0)["choices"]
    assert choice["finish_reason"] == "stop"
    answer = tokenizer.decode(expected[0, len(prompt) :], skip_special_tokens=True)
    assert choice["message"]["content"] == answer
