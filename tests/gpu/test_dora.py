"""DoRA follows PEFT on a GPU."""

import pytest

from tests.gpu.jobs import Reference, run_gpu_job
from tests.parity.comparison import TRAIN, column
from tests.parity.test_dora import DORA, SOME, as_nf4
from tests.support.models import save_random_model

pytestmark = pytest.mark.filterwarnings("ignore:.*(save_embedding_layers|tie_word_embeddings)")

SHARDED = {"ranks": 3, "sharding": "full_shard"}


def test_twenty_steps(shared_gpus, tiny_models, tmp_path):
    reference = Reference(tmp_path, tiny_models["llama_biased"], lora=SOME, **TRAIN)
    alone = reference.check(shared_gpus, tmp_path / "alone")
    # The norms are in the graph of a step's first pass.
    assert [step["graph_launches"] for step in alone.counts[2:4]] == [1, 1]
    reference.check(shared_gpus, tmp_path / "sharded", **SHARDED)


def test_nf4_offloaded(shared_gpus, tiny_models, tmp_path):
    model = tiny_models["llama2"]
    reference = Reference(tmp_path, model, plain=as_nf4(model, tmp_path / "plain"), lora=DORA)
    reference.check(shared_gpus, tmp_path, quantization="nf4", offload="always", **SHARDED)


def test_a_fresh_adapter_with_dropout_in_bf16(shared_gpus, tmp_path):
    config = {"model_type": "qwen3", "head_dim": 64, "initializer_range": 0.05}
    model = save_random_model(tmp_path, "bfloat16", **config)
    exact, rounded = (
        run_gpu_job(
            shared_gpus.trainctl,
            tmp_path / dtype,
            model,
            model={"dtype": dtype},
            lora=SOME | {"dropout": 0.1},
        ).metrics
        for dtype in ("fp32", "bf16")
    )
    assert column(rounded, "loss") == pytest.approx(column(exact, "loss"), abs=0.002)
    assert column(rounded, "grad_norm") == pytest.approx(column(exact, "grad_norm"), rel=0.01)
