"""Adapters with PEFT's rank_pattern and alpha_pattern train, export and merge as they do there."""

import pytest

from tests.parity import oracle
from tests.parity.test_exports import assert_same_logits

PATTERNS = {
    "names": {"rank_pattern": {"k_proj": 2, "mlp.up_proj": 9}, "alpha_pattern": {"v_proj": 3}},
    # A key must match from a dot to the path's end, so those that begin with "proj" match nothing.
    "expressions": {
        "rank_pattern": {
            r"layers\.[02]\..*(q|gate)_proj": 7,
            r"^model\.layers\.1\..*": 1,
            "proj": 3,
        },
        "alpha_pattern": {
            r"\d+\.self_attn\.[kv]_proj$": 2.5,
            "o_proj|down_proj": 30,
            "layers.1": 1,
        },
    },
    "rslora": {"rank_pattern": {"q_proj": 2, "down_proj": 17}, "use_rslora": True},
    "dora": {
        "rank_pattern": {r".*\.1\..*": 8, "q_proj": 1},
        "alpha_pattern": {"(up|v)_proj": 3},
        "use_dora": True,
    },
}


@pytest.mark.parametrize("name", PATTERNS)
def test_twenty_steps_and_the_exports(compare, name):
    comparison = compare("qwen2", lora=PATTERNS[name])
    assert (
        len({(len(a), scale) for a, _, scale, _ in oracle.factors(comparison.peft.model).values()})
        > 2
    )
    output = comparison.check(2, sharding="full_shard", merged=True)
    with oracle.no_warnings():
        adapted = oracle.load(comparison.model, output.adapter)
    assert_same_logits(adapted, comparison.peft.model, tolerance=2e-3)
    assert_same_logits(oracle.load(output.merged), adapted)
