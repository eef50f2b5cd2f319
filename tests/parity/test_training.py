"""Twenty steps on tiny fp32 models give PEFT's losses, gradient norms and deltas."""

import pytest

from tests.parity import oracle
from tests.parity.comparison import ROWS, column
from tests.support.jobs import run_job, token_rows
from tests.support.models import FAMILIES

LAYOUTS = [(1, "auto"), (2, "full_shard"), (3, "full_shard"), (2, "replicate"), (3, "replicate")]


@pytest.mark.parametrize(("ranks", "sharding"), LAYOUTS)
@pytest.mark.parametrize("family", FAMILIES)
def test_every_family_trains_as_in_peft(usual, family, ranks, sharding):
    output = usual(family).check(ranks, sharding=sharding)
    assert sharding in ("auto", output.summary["plan"]["sharding"])


@pytest.mark.parametrize("family", FAMILIES)
def test_the_reference_kernels_train_as_in_peft(usual, family):
    usual(family).check(kernels="reference")


@pytest.mark.parametrize(
    ("family", "change"),
    [
        ("mistral", {"sliding_window": 8}),
        ("qwen2", {"sliding_window": 6}),
        ("llama3", {"rope_parameters": {"rope_type": "default", "rope_theta": 500.0}}),
    ],
)
def test_the_rows_are_long_enough_to_tell_a_wrong_window_or_rope(tiny_models, family, change):
    from transformers import AutoModelForCausalLM

    changed = AutoModelForCausalLM.from_pretrained(tiny_models[family], **change)
    right = oracle.mean_loss(oracle.load(tiny_models[family]), ROWS[:5])
    assert abs(oracle.mean_loss(changed, ROWS[:5]) - right) > 1e-3


@pytest.mark.filterwarnings("ignore:.*(save_embedding_layers|tie_word_embeddings)")
@pytest.mark.parametrize("family", ["llama2", "llama3"], ids=["untied", "tied"])
def test_an_adapter_on_the_head_trains_as_in_peft(compare, family):
    comparison = compare(family, lora={"target_modules": ["lm_head", "v_proj"]})
    comparison.check()
    comparison.check(3, sharding="full_shard")


@pytest.mark.filterwarnings("ignore:.*save_embedding_layers")
@pytest.mark.parametrize(
    "lora",
    [
        {"target_modules": ["q_proj", "v_proj"]},
        {"target_modules": ["k_proj", "up_proj"], "r": 17},
        {"target_modules": ["layers.1.mlp.down_proj", "layers.2.self_attn.o_proj"], "r": 1},
        {"target_modules": r".*\.[02]\.mlp\.gate_proj"},
        {"target_modules": ["lm_head"]},
    ],
    ids=["q_and_v", "k_and_up", "single_layers", "pattern", "head_alone"],
)
def test_adapters_on_some_modules_train_as_in_peft(compare, lora):
    compare("qwen3", lora=lora).check(2, sharding="full_shard")


@pytest.mark.parametrize("warmup_steps", [0, 5])
@pytest.mark.parametrize("schedule", ["constant", "linear", "cosine"])
def test_the_schedules_are_those_of_transformers(compare, schedule, warmup_steps):
    output = compare("llama2", schedule=schedule, warmup_steps=warmup_steps).check()
    assert output.metrics[0]["learning_rate"] == (0 if warmup_steps else pytest.approx(2e-3))


def test_weight_decay_is_adamws(compare, usual):
    decayed = compare("llama2", weight_decay=2.0)
    decayed.check()
    assert abs(decayed.peft.metrics[-1]["loss"] - usual("llama2").peft.metrics[-1]["loss"]) > 1e-3


def test_clipping_scales_only_the_steps_that_exceed_the_limit(compare):
    unclipped = compare("llama2", max_grad_norm=0)
    unclipped.check()
    norms = sorted(column(unclipped.peft.metrics, "grad_norm").values())
    clipped = compare("llama2", max_grad_norm=norms[len(norms) // 2])
    clipped.check(2, sharding="full_shard")
    assert abs(clipped.peft.metrics[-1]["loss"] - unclipped.peft.metrics[-1]["loss"]) > 2e-4


def test_a_job_of_one_step_trains(shared_cluster, tiny_models, tmp_path):
    output = run_job(shared_cluster.trainctl, tmp_path, tiny_models["llama2"], token_rows(3))
    assert [line["learning_rate"] for line in output.metrics] == [2e-4]
    assert all(line["b_delta"] > 0 for line in output.deltas)
