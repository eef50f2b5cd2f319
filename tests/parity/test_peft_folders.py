"""Adapter folders in the forms that PEFT saves give PEFT's model, or a refusal with the cause."""

import json

import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM

from tests.parity import oracle
from tests.parity.comparison import ROWS
from tests.parity.test_exports import assert_same_logits
from tests.support.jobs import run_job, write_job
from tests.support.recovery import Job

WEIGHTS = "adapter_model.safetensors"
HEAD = "base_model.model.lm_head"
NEWER_MULTIMODAL = ["qwen3_5", "gemma4", "gemma4_unified", "mistral3"]


def edit_config(adapter, **keys):
    path = adapter / "adapter_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def edit_weights(adapter, change):
    save_file(change(load_file(adapter / WEIGHTS)), adapter / WEIGHTS)


def save_with_embeddings(adapter, base):
    oracle.load(base, adapter).save_pretrained(adapter, save_embedding_layers=True)


@pytest.fixture
def check(shared_cluster, tmp_path):
    """Holds a merge of the adapter, and a job that goes on from it, to PEFT's model."""

    def run(base, adapter, expected=None):
        expected = expected or oracle.load(base, adapter)
        shared_cluster.trainctl("merge", "--adapter", adapter, "--out", tmp_path / "merged")
        assert_same_logits(oracle.load(tmp_path / "merged"), expected)
        output = run_job(
            shared_cluster.trainctl, tmp_path, base, ROWS[:5], lora={"init_from": adapter}
        )
        loss = oracle.mean_loss(expected, ROWS[:5])
        assert output.metrics[0]["loss"] == pytest.approx(loss, abs=1e-5)
        return output

    return run


@pytest.fixture
def refusals(shared_cluster, tmp_path):
    def run(base, adapter):
        job = write_job(tmp_path, base, ROWS, lora={"init_from": adapter})
        commands = [
            ("validate", job),
            ("merge", "--adapter", adapter, "--out", tmp_path / "merged"),
            ("generate", "--adapter", adapter, "--prompt", "Hi"),
        ]
        return [shared_cluster.trainctl(*words, code=2).stderr for words in commands]

    return run


@pytest.mark.filterwarnings("ignore:Found unexpected adapter keys")
@pytest.mark.parametrize(
    ("family", "lora"),
    [
        ("llama2", {}),
        ("llama3", {"trainable_token_indices": [3, 7]}),
        ("gemma3", {}),
    ],
    ids=["untied", "tied_with_tokens", "multimodal"],
)
def test_unchanged_embeddings_may_lie_beside_the_factors(
    check, tiny_models, tmp_path, family, lora
):
    base = tiny_models[family]
    adapter = oracle.write_adapter(tmp_path / "adapter", base, target_modules=["up_proj"], **lora)
    save_with_embeddings(adapter, base)
    assert any(len(each) == 131 for each in load_file(adapter / WEIGHTS).values())
    check(base, adapter)


@pytest.mark.filterwarnings("ignore:Setting `save_embedding_layers`")
@pytest.mark.parametrize(
    ("target", "name", "change", "said"),
    [
        (
            "lm_head",
            f"{HEAD}.base_layer.weight",
            lambda head: head.index_fill(0, torch.tensor([77]), 0.5),
            "in 1 of its rows, first for token 77",
        ),
        ("q_proj", f"{HEAD}.weight", lambda head: torch.cat([head, head[:2]]), "133 tokens"),
    ],
    ids=["one_row", "resized"],
)
def test_a_saved_head_that_differs_is_refused(
    refusals, tiny_models, tmp_path, target, name, change, said
):
    base = tiny_models["llama2"]
    adapter = oracle.write_adapter(tmp_path / "adapter", base, target_modules=[target])
    save_with_embeddings(adapter, base)
    edit_weights(adapter, lambda weights: weights | {name: change(weights[name])})
    for message in refusals(base, adapter):
        assert f"{adapter / WEIGHTS}: {name} differs from the base's" in message and said in message


@pytest.mark.parametrize("start", ["nora", "mica"])
def test_a_pickled_adapter_with_a_start_that_spares_the_base(check, tiny_models, tmp_path, start):
    base, adapter = tiny_models["qwen2"], tmp_path / "adapter"
    # As lists do that serve several families, it has a name that matches nothing.
    made = oracle.write_adapter(tmp_path / "made", base, target_modules=["v_proj", "wqkv"])
    edit_config(made, init_lora_weights=start)
    oracle.load(base, made).save_pretrained(adapter, safe_serialization=False)
    assert not (adapter / WEIGHTS).exists()
    check(base, adapter)


def test_magnitudes_may_have_their_parameters_names(check, tiny_models, tmp_path):
    base = tiny_models["qwen2"]
    adapter = oracle.write_adapter(tmp_path / "adapter", base, use_dora=True)
    edit_weights(
        adapter,
        lambda weights: {k.replace("_vector", "_vector.weight"): v for k, v in weights.items()},
    )
    check(base, adapter)


def test_the_first_pattern_in_the_file_counts(check, tiny_models, tmp_path):
    """PEFT sorts the keys as it saves them, but not as it loads them."""
    base = tiny_models["llama2"]
    adapter = oracle.write_adapter(tmp_path / "adapter", base)
    edit_config(adapter, alpha_pattern={"v_proj": 30, ".*_proj": 3})
    check(base, adapter)


def older_name(name):
    return (
        name.replace("model.language_model.", "language_model.model.")
        .replace("model.vision_tower.", "vision_tower.vision_model.")
        .replace("model.vision_model.", "vision_model.")
    )


@pytest.mark.parametrize(
    ("family", "targets", "rename", "use_dora"),
    [
        ("gemma3", ["q_proj", "fc1", "patch_embedding"], str, False),
        ("gemma3", ["q_proj", "fc1", "patch_embedding"], older_name, True),
        ("gemma3", ["q_proj", "fc1"], older_name, False),
        ("mllama", ["q_proj", "multi_modal_projector"], older_name, False),
        *((family, "all-linear", str, False) for family in NEWER_MULTIMODAL),
    ],
    ids=["gemma3", "gemma3_dora", "gemma3_older", "mllama_older", *NEWER_MULTIMODAL],
)
def test_lora_on_a_vision_model_is_merged_and_kept(
    check, shared_cluster, tiny_models, tmp_path, family, targets, rename, use_dora
):
    base = tiny_models[family]
    patterns = {"rank_pattern": {".*fc1": 2}, "alpha_pattern": {".*fc1": 7}}
    lora = {"target_modules": targets, "use_dora": use_dora}
    lora |= patterns if family in ("gemma3", "qwen3_5") else {}
    adapter = oracle.write_adapter(tmp_path / "adapter", base, **lora)
    expected, saved = oracle.load(base, adapter), load_file(adapter / WEIGHTS)
    edit_weights(adapter, lambda weights: {rename(name): each for name, each in weights.items()})
    output = check(base, adapter, expected)
    torch.testing.assert_close(
        oracle.load(tmp_path / "merged").state_dict(), expected.merge_and_unload().state_dict()
    )

    with oracle.no_warnings():
        continued = oracle.load(base, output.adapter).state_dict()
    for name in filter(lambda name: "vision" in name or "visual" in name, saved):
        assert torch.equal(continued[name.removesuffix(".weight") + ".default.weight"], saved[name])
    assert load_file(output.adapter / WEIGHTS).keys() == saved.keys()


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_5_moe"])
def test_an_adapter_of_the_text_model_goes_on_under_the_whole_models_names(
    check, tiny_models, tmp_path, family
):
    """AutoModelForCausalLM loads only the text model, and vLLM needs the whole model's names."""
    base, adapter = tiny_models[family], tmp_path / "adapter"

    def text_model():
        return AutoModelForCausalLM.from_pretrained(base, attn_implementation="eager")

    config = LoraConfig(
        target_modules="all-linear",
        target_parameters=["experts.gate_up_proj", "experts.down_proj"]
        if "moe" in family
        else None,
        exclude_modules=["layers.0.linear_attn.out_proj"],
        alpha_pattern={"^model.layers.2.linear_attn.in_proj_z": 3},
        init_lora_weights=False,
    )
    made = get_peft_model(text_model(), config)
    made.save_pretrained(adapter)
    assert not any("language_model" in name for name in load_file(adapter / WEIGHTS))
    output = check(base, adapter, made)

    assert all(".model.language_model." in name for name in load_file(output.adapter / WEIGHTS))
    with oracle.no_warnings():
        oracle.load(base, output.adapter)
    # Rather than that PEFT should go on with none of the adapter's weights.
    with pytest.raises(ValueError, match=r"not found|No target_modules|No modules"):
        PeftModel.from_pretrained(text_model(), output.adapter)


def test_a_checkpoint_keeps_lora_on_a_vision_model(shared_cluster, tiny_models, tmp_path):
    base, trainctl = tiny_models["gemma3"], shared_cluster.trainctl
    adapter = oracle.write_adapter(tmp_path / "adapter", base, target_modules=["q_proj"])
    train = {"max_steps": 100_000, "checkpoint_every": 1}
    file = write_job(tmp_path, base, ROWS, lora={"init_from": adapter}, train=train)
    job = Job(shared_cluster, file)
    job.await_event("step")
    step = job.pause()[-1]["step"]["step"]
    trainctl("fetch", job.id, "--checkpoint", step, "--out", tmp_path / "out")
    job("cancel")
    assert (
        load_file(tmp_path / "out/adapter" / WEIGHTS).keys() == load_file(adapter / WEIGHTS).keys()
    )
    assert (tmp_path / "out/adapter/traind_base.json").exists()
