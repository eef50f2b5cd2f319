"""A job of preferences, and what TRL gives for it."""

import pytest

from tests.parity import oracle, trl_oracle
from tests.parity.comparison import TRAIN, column
from tests.support.preferences import preference_rows

OBJECTIVES = ["dpo", "ipo", "simpo", "orpo", "kto"]


class TrlRun:
    """`folder` gets a random adapter to start from, unless it has one."""

    def __init__(self, folder, source, objective, lora=None, **train):
        self.source = source
        # Four steps an epoch, the last with fewer rows than three ranks. TRL evaluates in batches,
        # whose means are ours only where there is one.
        self.rows = preference_rows(objective, 17, seed=1)
        self.eval_rows = preference_rows(objective, 5, seed=2)
        self.train = TRAIN | {"objective": objective, "eval_every": 10} | train
        self.adapter = folder
        if not folder.exists():
            oracle.write_adapter(folder, source, **(lora or {}))
        self.metrics = trl_oracle.train(source, self.adapter, self.rows, self.train, self.eval_rows)

    def sections(self, ranks, **train):
        return {
            "eval_rows": self.eval_rows,
            "model": {"dtype": "fp32"},
            "data": {"shuffle": False},
            "lora": {"init_from": self.adapter},
            "train": self.train | train,
            "resources": {"ranks": ranks, "sharding": "full_shard"},
        }

    def assert_followed_by(self, output):
        assert output.summary["fallbacks"] == []
        assert len(output.metrics) == len(self.metrics) == self.train["max_steps"]
        for key in trl_oracle.METRICS.values():
            ours, theirs = column(output.metrics, key), column(self.metrics, key)
            if key.endswith("reward_accuracy"):
                if self.train["objective"] == "kto":
                    continue
                # Until the first update every margin is 0, but for rounding.
                ours, theirs = ({s: v for s, v in of.items() if s > 2} for of in (ours, theirs))
            tolerance = {"rel": 1e-3} if key == "grad_norm" else {"rel": 1e-5, "abs": 1e-4}
            assert ours == pytest.approx(theirs, **tolerance), key
