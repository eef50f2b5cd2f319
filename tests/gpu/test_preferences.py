"""Each objective follows TRL on a GPU, for as long as on a CPU."""

import pytest

from tests.gpu.jobs import run_gpu_job
from tests.parity.preferences import OBJECTIVES, TrlRun


@pytest.mark.parametrize("objective", OBJECTIVES)
def test_twenty_steps(shared_gpus, tiny_models, tmp_path, objective):
    trl = TrlRun(tmp_path / "adapter", tiny_models["llama2"], objective)
    for ranks in (1, 3):
        folder, sections = tmp_path / str(ranks), trl.sections(ranks)
        trl.assert_followed_by(
            run_gpu_job(shared_gpus.trainctl, folder, trl.source, trl.rows, **sections)
        )
