"""DoRA trains, exports, merges and generates as it does in PEFT."""

import json
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.parity import oracle
from tests.parity.comparison import EVAL_ROWS, ROWS, TRAIN, Comparison, assert_same_metrics, column
from tests.parity.conftest import REAL_MODEL
from tests.parity.dropout import with_our_masks
from tests.parity.preferences import TrlRun
from tests.parity.stock import load_tokenizer
from tests.parity.test_exports import assert_same_logits
from tests.parity.test_families import lora_of
from tests.parity.test_generate import greedy, stops_of
from tests.parity.test_gguf_models import assert_same_answer, merge, save_base
from tests.parity.test_memory_plan import check_peaks
from tests.parity.test_nf4 import expand, with_weights
from tests.parity.test_peft_folders import WEIGHTS, edit_config
from tests.parity.test_quantized import UNEVEN, in_blocks
from tests.support.jobs import read_rows, run_job, token_rows, write_job
from tests.support.models import save_random_model
from tests.support.quantized import save_fp8
from tests.support.shell import ROOT

pytestmark = pytest.mark.filterwarnings("ignore:.*(save_embedding_layers|tie_word_embeddings)")

DORA = {"use_dora": True}
# The keys and the gates lie beside modules that have an adapter.
SOME = DORA | {"target_modules": ["q_proj", "v_proj", "o_proj", "up_proj", "lm_head"]}


def assert_exports_are(output, base, peft):
    with oracle.no_warnings():
        adapted = oracle.load(base, output.adapter).eval()
    assert_same_logits(adapted, peft.model, tolerance=2e-3)
    assert_same_logits(oracle.load(output.merged), adapted)


def as_nf4(model, folder):
    weights = load_file(model / "model.safetensors")
    rounded = {k: expand(v) if k.endswith("_proj.weight") else v for k, v in weights.items()}
    return with_weights(model, folder, rounded)


def run_fresh(trainctl, folder, source, train, ranks=1, quantization="none", **lora):
    return run_job(
        trainctl,
        folder,
        source,
        ROWS,
        eval_rows=EVAL_ROWS,
        model={"dtype": "fp32", "quantization": quantization},
        data={"shuffle": False},
        lora=DORA | {"r": 5} | lora,
        train=train,
        resources={"ranks": ranks, "sharding": "full_shard"},
        output={"merged": True},
    )


@pytest.mark.parametrize(("ranks", "kernels"), [(1, "auto"), (3, "auto"), (1, "reference")])
def test_twenty_steps_with_biases(compare, ranks, kernels):
    comparison = compare("llama_biased", lora=DORA)
    output = comparison.check(ranks, sharding="full_shard", merged=True, kernels=kernels)
    assert_exports_are(output, comparison.model, comparison.peft)
    assert "vLLM and llama.cpp cannot load DoRA" in (output.adapter / "README.md").read_text()


# Between them they have every kind of projection.
@pytest.mark.parametrize("family", ["falcon_40b", "qwen3_5_moe_text", "gemma4", "gemma4_text"])
def test_other_families(compare, family):
    comparison = compare(family, lora=DORA | lora_of(family), max_steps=6)
    output = comparison.check(2, sharding="full_shard", merged=True)
    assert_exports_are(output, comparison.model, comparison.peft)


@pytest.mark.parametrize("dropout", [0, 0.25])
def test_some_modules_and_a_head_of_two_slices(
    shared_cluster, tmp_path_factory, monkeypatch, tmp_path, dropout
):
    biases = {"attention_bias": True, "mlp_bias": True}
    model = save_random_model(tmp_path, model_type="llama", vocab_size=2200, **biases)
    load = oracle.load

    def load_with_masks(folder, adapter=None):
        loaded = load(folder, adapter)
        return with_our_masks(loaded, len(ROWS), TRAIN["global_batch_size"]) if adapter else loaded

    if dropout:
        monkeypatch.setattr(oracle, "load", load_with_masks)
    lora = SOME | {"lora_dropout": dropout}
    comparison = Comparison(shared_cluster.trainctl, tmp_path_factory.mktemp, model, lora)
    output = comparison.check(3, sharding="full_shard", merged=True)
    monkeypatch.undo()
    assert_exports_are(output, model, comparison.peft)


@pytest.mark.parametrize(
    "train",
    [
        {"loraplus_ratio": 4, "weight_decay": 1.0},
        {"optimizer": "adafactor", "weight_decay": 0.5},
    ],
    ids=["loraplus", "adafactor"],
)
def test_the_optimizers_and_trained_tokens(compare, train):
    comparison = compare("llama3", lora=DORA | {"trainable_token_indices": [3, 7]}, **train)
    output = comparison.check(2, sharding="full_shard", merged=True)
    assert_exports_are(output, comparison.model, comparison.peft)
    assert not (output.adapter / "vllm").exists()


@pytest.mark.parametrize("held", ["plain", "nf4", "fp8"])
def test_a_fresh_adapter_starts_and_trains_as_pefts(shared_cluster, tiny_models, tmp_path, held):
    source = plain = tiny_models["llama_biased"]
    if held == "nf4":
        plain = as_nf4(source, tmp_path / "plain")
    if held == "fp8":
        source, plain = save_fp8(source, tmp_path, in_blocks(UNEVEN), UNEVEN)
    options = {"ranks": 3, "quantization": "nf4" if held == "nf4" else "none"}
    still = TRAIN | {"max_steps": 1, "warmup_steps": 0, "learning_rate": 0}
    start = run_fresh(shared_cluster.trainctl, tmp_path / "start", source, still, **options).adapter
    theirs = oracle.write_adapter(tmp_path / "peft", plain, b_std=0, **DORA)
    ours, theirs = (
        {name: each for name, each in load_file(folder / WEIGHTS).items() if "lora_A" not in name}
        for folder in (start, theirs)
    )
    torch.testing.assert_close(ours, theirs)

    output = run_fresh(shared_cluster.trainctl, tmp_path / "job", source, TRAIN, **options)
    peft = oracle.train(plain, start, ROWS, TRAIN, EVAL_ROWS, with_deltas=False)
    assert_same_metrics(output.metrics, peft.metrics)
    assert output.summary["plan"]["quantization"] == held.replace("plain", "")
    assert_exports_are(output, plain, peft)


def test_rows_of_zeros_train_where_peft_gives_nan(shared_cluster, tiny_models, tmp_path):
    model = shutil.copytree(tiny_models["llama2"], tmp_path / "model")
    weights = load_file(model / "model.safetensors")
    weights["model.layers.1.self_attn.v_proj.weight"][:3] = 0
    save_file(weights, model / "model.safetensors", metadata={"format": "pt"})
    output = run_fresh(shared_cluster.trainctl, tmp_path, model, TRAIN | {"max_steps": 5})
    for trained in (oracle.load(model, output.adapter), oracle.load(output.merged)):
        loss = oracle.mean_loss(trained, EVAL_ROWS)
        assert loss == pytest.approx(output.metrics[-1]["eval_loss"], abs=1e-4)


@pytest.mark.parametrize("objective", ["dpo", "kto"])
def test_preferences_follow_trl(shared_cluster, tiny_models, tmp_path, objective):
    trl = TrlRun(tmp_path / "adapter", tiny_models["llama2"], objective, lora=DORA)
    sections = trl.sections(ranks=3)
    trl.assert_followed_by(
        run_job(shared_cluster.trainctl, tmp_path, trl.source, trl.rows, **sections)
    )


def test_generate_and_eval_give_pefts_answers(shared_cluster, tiny_models, tmp_path):
    model, trainctl = tiny_models["chat"], shared_cluster.trainctl
    adapter = oracle.write_adapter(tmp_path / "adapter", model, **SOME)
    peft = oracle.load(model, adapter)
    words = ("--adapter", adapter, "--prompt", "Hello", "--max-new-tokens", 12, "--logprobs")
    line = trainctl.json("generate", *words)
    answer, logprobs = greedy(peft, line["prompt_ids"], 12, stops_of(load_tokenizer(model)))
    assert line["token_ids"] == answer
    assert line["logprobs"] == pytest.approx(logprobs[: len(answer)], abs=1e-4)

    job = write_job(tmp_path, model, ROWS, EVAL_ROWS, lora={"init_from": adapter})
    loss = trainctl.json("eval", job)["loss"]
    assert loss == pytest.approx(oracle.mean_loss(peft, EVAL_ROWS), abs=1e-5)


def test_llama_cpp_runs_the_merge(trainctl, tmp_path):
    base = save_base(tmp_path / "model", "llama3")
    adapter = oracle.write_adapter(tmp_path / "adapter", base, **SOME)
    out, _ = merge(trainctl, base, adapter, "--dtype", "fp32")
    assert_same_answer(out, base, adapter, tolerance=1e-3)


def test_a_real_job_keeps_to_its_plan(shared_cluster, real_model, tmp_path):
    rows = token_rows(2, shortest=200, longest=220)
    output = run_job(shared_cluster.trainctl, tmp_path, REAL_MODEL, rows, lora=DORA)
    check_peaks(output.summary)


def test_real_text_trains_in_the_default_dtype_as_in_fp32(shared_cluster, real_model, tmp_path):
    rows = read_rows(ROOT / "configs/recipes/chats.jsonl")[:8]
    train = {"max_steps": 3, "warmup_steps": 0, "learning_rate": 5e-4}
    default, exact = (
        run_job(
            shared_cluster.trainctl,
            tmp_path / dtype,
            REAL_MODEL,
            rows,
            model={"dtype": dtype},
            lora=DORA,
            train=train,
        ).metrics
        for dtype in ("auto", "fp32")
    )
    assert column(default, "loss") == pytest.approx(column(exact, "loss"), rel=0.02)
    assert exact[-1]["loss"] < 0.8 * exact[0]["loss"]


def test_experts_are_refused_with_the_cure(shared_cluster, tiny_models, tmp_path):
    base, trainctl = tiny_models["mixtral"], shared_cluster.trainctl
    job = write_job(tmp_path, base, ROWS, lora=DORA)
    assert "Set lora.include_experts: false" in trainctl("validate", job, code=2).stderr
    assert "DoRA" in trainctl("validate", job, "--set", "lora.include_experts=false").stdout

    stacks = {"target_modules": [], "target_parameters": ["experts.down_proj"]}
    adapter = oracle.write_adapter(tmp_path / "adapter", base, **stacks)
    edit_config(adapter, **DORA)
    refusal = trainctl("merge", "--adapter", adapter, "--out", tmp_path / "merged", code=2)
    assert "PEFT has no DoRA for experts" in refusal.stderr


@pytest.mark.parametrize("saved", [False, True])
def test_the_key_must_agree_with_an_initial_adapter(shared_cluster, tiny_models, tmp_path, saved):
    base = tiny_models["llama2"]
    adapter = oracle.write_adapter(tmp_path / "adapter", base, use_dora=saved)
    job = write_job(tmp_path, base, ROWS, lora={"init_from": adapter, "use_dora": not saved})
    assert "lora.use_dora differs" in shared_cluster.trainctl("validate", job, code=2).stderr
    shared_cluster.trainctl("validate", job, "--set", f"lora.use_dora={json.dumps(saved)}")
