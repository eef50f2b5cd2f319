"""SmolLM2-135M-Instruct follows PEFT's curve. Rows are short, since PEFT is slow on a CPU."""

import pytest

from tests.parity import oracle
from tests.parity.comparison import TRAIN, column
from tests.parity.conftest import REAL_MODEL
from tests.support.jobs import read_rows, run_job, write_job

# Model-written.
FACTS = [
    ("Which planet is closest to the Sun?", "Mercury is the closest planet to the Sun."),
    ("What is nine times seven?", "Nine times seven is sixty-three."),
    ("Name a metal that is liquid at room temperature.", "Mercury stays liquid in a warm room."),
    ("Translate 'good morning' into French.", "In French, people say bonjour in the morning."),
    ("Why is the sea salty?", "Rivers carry dissolved minerals from rocks into the sea."),
    ("How many legs has a spider?", "A spider has eight legs, and an insect has six."),
    ("What do bees make?", "Bees make honey and wax from what they gather."),
]
ROWS = [
    {"messages": [{"role": role, "content": text} for role, text in turns]}
    for turns in (
        [("system", "Be brief."), ("user", question), ("assistant", answer)]
        for question, answer in FACTS
    )
]
SETTINGS = TRAIN | {"global_batch_size": 1, "learning_rate": 2e-4}


@pytest.fixture(scope="module")
def start(real_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("adapter")
    return oracle.write_adapter(folder, real_model, b_std=0.005, r=16, lora_alpha=32)


@pytest.fixture(scope="module")
def peft_curve(shared_cluster, real_model, start, tmp_path_factory):
    job = write_job(tmp_path_factory.mktemp("rows"), REAL_MODEL, ROWS)
    rows = shared_cluster.trainctl.json_lines("preview", job)
    return column(
        oracle.train(real_model, start, rows, SETTINGS, with_deltas=False).metrics, "loss"
    )


@pytest.mark.parametrize(("dtype", "ranks", "tolerance"), [("fp32", 1, 1e-3), ("bf16", 2, 0.04)])
def test_it_follows_the_fp32_curve_of_peft(
    shared_cluster, start, peft_curve, tmp_path, dtype, ranks, tolerance
):
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        REAL_MODEL,
        ROWS,
        model={"dtype": dtype},
        data={"shuffle": False},
        lora={"init_from": start},
        train=SETTINGS,
        resources={"ranks": ranks, "sharding": "full_shard"},
    )
    assert column(output.metrics, "loss") == pytest.approx(peft_curve, abs=tolerance)
    assert output.summary["fallbacks"] == []
    assert output.summary["plan"]["base_dtype"] == dtype


@pytest.mark.usefixtures("real_model")
def test_its_loss_on_the_first_gsm8k_rows_is_the_known_one(shared_cluster, samples, tmp_path):
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        REAL_MODEL,
        read_rows(samples / "datasets" / "gsm8k_train.jsonl")[:8],
        data={"fields": {"prompt": "question", "completion": "answer"}},
    )
    assert column(output.metrics, "loss") == {1: pytest.approx(1.29, abs=0.005)}
