"""Each objective follows TRL for 20 steps."""

import pytest

from tests.parity.comparison import column
from tests.parity.preferences import OBJECTIVES, TrlRun
from tests.parity.test_families import lora_of
from tests.support.jobs import run_job, token_rows


def check(cluster, folder, trl, ranks, **train):
    sections = trl.sections(ranks, **train)
    output = run_job(cluster.trainctl, folder, trl.source, trl.rows, **sections)
    trl.assert_followed_by(output)
    return output


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_with_trls_defaults(shared_cluster, tiny_models, tmp_path, objective):
    trl = TrlRun(tmp_path / "adapter", tiny_models["llama2"], objective)
    for ranks in (1, 3):
        check(shared_cluster, tmp_path / str(ranks), trl, ranks)


@pytest.mark.parametrize(
    ("objective", "train"),
    [
        ("dpo", {"beta": 0.3, "label_smoothing": 0.2, "sft_weight": 0.5}),
        ("ipo", {"beta": 0.5, "sft_weight": 0.25}),
        ("simpo", {"beta": 2.0, "simpo_gamma": 1.2, "label_smoothing": 0.1, "sft_weight": 0.3}),
        ("orpo", {"beta": 0.7}),
        ("kto", {"beta": 0.4, "desirable_weight": 0.8, "undesirable_weight": 1.5}),
    ],
)
def test_with_every_key_of_its_own(shared_cluster, tiny_models, tmp_path, objective, train):
    trl = TrlRun(tmp_path / "adapter", tiny_models["llama2"], objective, **train)
    check(shared_cluster, tmp_path / "job", trl, ranks=2)


# With a window and caps; with experts; and with a recurrent state, which forks at the answers.
@pytest.mark.parametrize("family", ["gemma2", "qwen3_moe", "qwen3_5_text"])
def test_other_families(shared_cluster, tiny_models, tmp_path, family):
    """At the usual rate, a change in an adapter's last bits moves TRL's own Qwen3.5 by 2e-4."""
    options = {"lora": lora_of(family), "learning_rate": 5e-4}
    trl = TrlRun(tmp_path / "adapter", tiny_models[family], "dpo", **options)
    check(shared_cluster, tmp_path / "job", trl, ranks=2)


@pytest.mark.parametrize("objective", ["dpo", "kto"])
def test_a_fresh_adapter_has_the_base_for_its_reference(
    shared_cluster, tiny_models, tmp_path, objective
):
    trainctl, source = shared_cluster.trainctl, tiny_models["llama2"]
    still = {"learning_rate": 0, "max_steps": 1}
    start = run_job(trainctl, tmp_path / "start", source, token_rows(8), train=still)
    trl = TrlRun(start.adapter, source, objective)
    sections = trl.sections(ranks=2) | {"lora": {}}
    trl.assert_followed_by(run_job(trainctl, tmp_path / "job", source, trl.rows, **sections))


def test_a_pairs_prompt_is_computed_once(shared_cluster, tiny_models, tmp_path):
    """Dropout, which would keep the answers apart, is off as it is in TRL."""
    lora = {"lora_dropout": 0.3}
    trl = TrlRun(tmp_path / "adapter", tiny_models["llama2"], "dpo", lora=lora)
    shared = check(shared_cluster, tmp_path / "shared", trl, 1).metrics
    apart = check(shared_cluster, tmp_path / "apart", trl, 1, share_prefixes=False).metrics
    prompts, answers = (
        sum(len(row[key]) for row in trl.rows[:5] for key in keys)
        for keys in (["prompt_ids"], ["chosen_ids", "rejected_ids"])
    )
    assert column(shared, "tokens") == column(apart, "tokens")
    assert shared[0]["tokens"] == 2 * prompts + answers
    # No loss depends on a sequence's last token.
    assert apart[0]["computed_tokens"] == 2 * prompts + answers - 10
    assert shared[0]["computed_tokens"] < prompts + answers
