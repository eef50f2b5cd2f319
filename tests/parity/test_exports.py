"""What a job, `merge` and `generate` give is what PEFT and transformers take and give."""

import json
import shutil
import subprocess
import sys

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer, PreTrainedTokenizerFast

from tests.parity import oracle
from tests.parity.comparison import EVAL_ROWS, ROWS, assert_same_deltas
from tests.support.jobs import run_job, token_rows, write_job
from tests.support.models import FAMILIES, save_random_model
from tests.support.tokenizer import END_OF_TURN, write_tokenizer
from tests.support.trainctl import program


def load_whole(folder):
    with oracle.no_warnings():
        model, report = AutoModelForCausalLM.from_pretrained(folder, output_loading_info=True)
    assert not any(report.values()), report
    return model


def assert_same_logits(model, expected, tolerance=1e-4):
    torch.testing.assert_close(
        oracle.logits(model, EVAL_ROWS), oracle.logits(expected, EVAL_ROWS), atol=tolerance, rtol=0
    )


@pytest.mark.parametrize("family", FAMILIES)
def test_the_exports_load_with_no_warning_and_are_the_trained_model(usual, family):
    comparison = usual(family)
    output = comparison.run(2, "full_shard", merged=True)
    with oracle.no_warnings():
        adapted = PeftModel.from_pretrained(oracle.load(comparison.model), output.adapter)
    merged = load_whole(output.merged)

    # The last evaluation is our own forward pass over the weights that were exported.
    ours = output.metrics[-1]["eval_loss"]
    assert oracle.mean_loss(adapted, EVAL_ROWS) == pytest.approx(ours, abs=1e-5)
    assert_same_logits(merged, adapted)
    assert_same_logits(adapted, comparison.peft.model, tolerance=2e-3)
    assert abs(oracle.mean_loss(oracle.load(comparison.model), EVAL_ROWS) - ours) > 1e-3


def merged_by_alpha_over_r(base, adapter):
    config = json.loads((adapter / "adapter_config.json").read_text())
    factors = load_file(adapter / "adapter_model.safetensors")
    model = oracle.load(base).requires_grad_(False)
    for name in (name for name in factors if "lora_A" in name):
        weight = model.get_parameter(name.removeprefix("base_model.model.").replace(".lora_A", ""))
        update = factors[name.replace("lora_A", "lora_B")] @ factors[name]
        weight += config["lora_alpha"] / config["r"] * update
    assert config["base_model_name_or_path"] == str(base)
    return model


def test_a_reader_that_knows_only_alpha_over_r_gets_the_same_model(usual):
    comparison = usual("qwen2")
    output = comparison.run()
    model = merged_by_alpha_over_r(comparison.model, output.adapter)
    assert oracle.mean_loss(model, EVAL_ROWS) == pytest.approx(
        output.metrics[-1]["eval_loss"], abs=1e-5
    )


def test_the_deltas_are_those_between_saved_adapters(usual):
    comparison = usual("llama3")
    earlier, later = (
        comparison.run(2, "full_shard", schedule="constant", max_steps=steps) for steps in (6, 7)
    )
    before, after = (
        oracle.factors(oracle.load(comparison.model, output.adapter)) for output in (earlier, later)
    )
    expected = {(7, *key): delta for key, delta in oracle.deltas_between(before, after).items()}
    assert_same_deltas([line for line in later.deltas if line["step"] == 7], expected, rel=1e-4)


@pytest.mark.filterwarnings("ignore:.*(save_embedding_layers|tie_word_embeddings)")
@pytest.mark.parametrize(
    ("family", "targets"),
    [("qwen3", "all-linear"), ("llama2", ["lm_head"]), ("llama3", ["lm_head", "o_proj"])],
    ids=["blocks", "untied_head", "tied_head"],
)
def test_merge_gives_the_logits_of_the_adapter(trainctl, tiny_models, tmp_path, family, targets):
    base = tiny_models[family]
    adapter = oracle.write_adapter(tmp_path / "adapter", base, target_modules=targets)
    trainctl("merge", "--model", base, "--adapter", adapter, "--out", tmp_path / "merged")
    assert_same_logits(load_whole(tmp_path / "merged"), oracle.load(base, adapter))


def first_loss(cluster, folder, model):
    output = run_job(
        cluster.trainctl,
        folder,
        model,
        ROWS[:5],
        model={"dtype": "fp32"},
        resources={"ranks": 2, "sharding": "full_shard"},
    )
    return output.metrics[0]["loss"]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_16_bit_checkpoint_in_several_files_loads_exactly(shared_cluster, tmp_path, dtype):
    model = save_random_model(tmp_path / "model", dtype, "20KB", **FAMILIES["qwen2"])
    assert len(list(model.glob("*.safetensors"))) > 2
    (model / "consolidated.safetensors").write_text("not part of the index")
    expected = oracle.mean_loss(oracle.load(model), ROWS[:5])
    assert first_loss(shared_cluster, tmp_path, model) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("keeps_embedding", [True, False])
def test_a_tied_model_may_store_its_head(shared_cluster, tiny_models, tmp_path, keeps_embedding):
    model = shutil.copytree(tiny_models["llama3"], tmp_path / "model")
    weights = load_file(tiny_models["llama3"] / "model.safetensors")
    weights["lm_head.weight"] = weights["model.embed_tokens.weight"].clone()
    weights["model.layers.0.self_attn.rotary_emb.inv_freq"] = torch.ones(5)
    if not keeps_embedding:
        del weights["model.embed_tokens.weight"]
    save_file(weights, model / "model.safetensors")
    expected = oracle.mean_loss(oracle.load(tiny_models["llama3"]), ROWS[:5])
    assert first_loss(shared_cluster, tmp_path, model) == pytest.approx(expected, abs=1e-4)


def greedy_answer(model, tokenizer, prompt, limit, **options):
    messages = [{"role": "user", "content": prompt}]
    ids = tokenizer.apply_chat_template(messages, add_generation_prompt=True, return_tensors="pt")
    generated = model.generate(**ids, do_sample=False, max_new_tokens=limit, **options)
    return generated[0, ids["input_ids"].shape[1] :].tolist()


@pytest.mark.parametrize("family", ["llama3", "mistral", "qwen2", "qwen3"])
def test_generate_gives_the_greedy_tokens_of_transformers(trainctl, tmp_path, family):
    base = tmp_path / "model"
    save_random_model(base, vocab_size=write_tokenizer(base), **FAMILIES[family])
    adapter = oracle.write_adapter(tmp_path / "adapter", base)
    tokenizer = PreTrainedTokenizerFast.from_pretrained(base)
    stops = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids(END_OF_TURN)]
    prompt = "What is the colour of the sky?"
    expected = greedy_answer(oracle.load(base, adapter), tokenizer, prompt, 30, eos_token_id=stops)
    answer = trainctl.json(
        "generate",
        "--model",
        base,
        "--adapter",
        adapter,
        "--prompt",
        prompt,
        "--max-new-tokens",
        30,
    )
    assert len(expected) > 10
    assert answer["token_ids"] == [token for token in expected if token not in stops]


def test_generate_frames_a_system_prompt_as_transformers_does(trainctl, tiny_models):
    model = tiny_models["chat"]
    words = ("--system", "Say yes.", "--prompt", "Hello", "--max-new-tokens", 1)
    chat = [{"role": "system", "content": "Say yes."}, {"role": "user", "content": "Hello"}]
    tokenizer = PreTrainedTokenizerFast.from_pretrained(model)
    expected = tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"]
    assert trainctl.json("generate", "--model", model, *words)["prompt_ids"] == expected


def test_an_overfitted_export_stops_on_the_token_that_it_was_taught(
    shared_cluster, tiny_models, tmp_path
):
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        tiny_models["chat"],
        [{"prompt": "Hello there", "completion": "It is Paris."}],
        train={"max_steps": 60, "learning_rate": 1e-2, "allow_untrained_loss": True},
        output={"merged": True},
    )
    for folder in (output.adapter, output.merged):
        with oracle.no_warnings():
            tokenizer = AutoTokenizer.from_pretrained(folder)
        assert END_OF_TURN in tokenizer.chat_template
    answer = greedy_answer(load_whole(output.merged), tokenizer, "Hello there", 30)
    assert tokenizer.decode(answer) == "It is Paris." + END_OF_TURN


@pytest.mark.parametrize("name", ["tokenizer.json", "generation_config.json"])
def test_a_file_that_the_export_needs_is_checked_before_training(
    shared_cluster, tiny_models, tmp_path, name
):
    model = shutil.copytree(tiny_models["llama2"], tmp_path / "model")
    if name == "tokenizer.json":
        (model / name).symlink_to("nowhere")
    else:
        (model / name).write_text("{")
    job = write_job(tmp_path, model, token_rows(4), output={"merged": True})
    assert str(model / name) in shared_cluster.trainctl("validate", job, code=2).stderr


def peak_of_merge(trainctl, base, adapter, out, *flags):
    """In bytes. A process of its own starts it, since a child inherits its parent's peak."""
    measure = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    merge = [program("trainctl"), "merge", "--model", base, "--adapter", adapter, "--out", out]
    printed = subprocess.check_output(
        [sys.executable, "-c", measure, *merge, *flags], env=trainctl.environment()
    )
    return 1024 * int(printed.split()[-1])


def test_merging_needs_no_more_memory_than_a_block(trainctl, tiny_models, tmp_path):
    # The probe's activations grow with the width, and a block with its square.
    sizes = {"hidden_size": 1536, "intermediate_size": 6144, "num_hidden_layers": 3}
    large = save_random_model(tmp_path / "model", "bfloat16", **FAMILIES["llama2"] | sizes)
    block = (large / "model.safetensors").stat().st_size / 3
    small = shutil.copytree(tiny_models["llama2"], tmp_path / "small")
    peaks = []
    for base, r in [(small, 1), (large, 192)]:
        write_tokenizer(base)
        adapter = oracle.write_adapter(tmp_path / f"adapter-{r}", base, r=r)
        peaks.append(
            [
                peak_of_merge(trainctl, base, adapter, tmp_path / f"{form}-{r}", "--format", form)
                for form in ("safetensors", "gguf")
            ]
        )
    assert (adapter / "adapter_model.safetensors").stat().st_size > block
    assert all(grown - least < block for least, grown in zip(*peaks, strict=True))
