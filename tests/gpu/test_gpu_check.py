"""The GPU check passes on simulated GPUs, and fails on planted faults."""

import json
import os
import subprocess
import sys
import tarfile
import time
from dataclasses import dataclass

import pytest

from bench.gpu.correctness import TOLERANCES
from bench.gpu.items import CORRECTNESS, QUICK, SPEED
from tests.support.pages import ROOT


@dataclass
class Run:
    code: int
    output: str
    report: dict
    # How many results the file had, at each look while the check ran.
    progress: set[int]

    @property
    def results(self):
        return self.report["results"]

    @property
    def verdicts(self):
        return {name: result["verdict"] for name, result in self.results.items()}

    def logs(self, item):
        logs = self.report["logs"].items()
        return "\n".join(line for name, log in logs if name.startswith(f"{item}/") for line in log)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    """As a GPU host has it: unpacked from the archive, away from the checkout."""
    packed, unpacked = tmp_path_factory.mktemp("packed"), tmp_path_factory.mktemp("unpacked")
    subprocess.run([ROOT / "bench/gpu/bundle.sh", packed], check=True)
    with tarfile.open(packed / "gpu-check.tar.xz") as archive:
        archive.extractall(unpacked, filter="data")
    return unpacked / "gpu-check"


@pytest.fixture
def check(bundle, tmp_path):
    def run(*words, gpus=1, **variables):
        simulate = [ROOT / "tests/simulator/simulate", str(gpus)] if gpus else []
        folder, log = tmp_path / "results", tmp_path / "log"
        folder.mkdir()
        file, progress = folder / "gpu-check.json", set()
        with log.open("w") as output:
            process = subprocess.Popen(
                [*simulate, bundle / "run", *words],
                cwd=folder,
                env=os.environ | {"PYTHON": sys.executable} | variables,
                stdout=output,
                stderr=output,
            )
        while process.poll() is None:
            if file.exists():
                progress.add(len(json.loads(file.read_text())["results"]))
            time.sleep(0.5)
        print(log.read_text())
        assert list(folder.iterdir()) == [file]
        return Run(process.returncode, log.read_text(), json.loads(file.read_text()), progress)

    return run


def test_the_whole_check_passes_on_one_gpu_while_nccl_logs(check):
    run = check("--all", NCCL_DEBUG="INFO")
    assert run.verdicts == {item.name: "ok" for item in [*CORRECTNESS, *SPEED]}
    assert (run.code, run.report["trains_correctly"]) == (0, True)
    assert len(run.progress) > len(CORRECTNESS)
    for item in ("sharded", "hybrid"):
        assert "NCCL INFO" in run.logs(item)

    assert run.report["simulated"]
    assert all("mean nothing" in run.results[item.name]["note"] for item in SPEED)
    ragged = run.results["llama-8b-ragged"]
    rates = {each["layout"]: each["tokens_per_second"] for each in ragged["peft"]}
    assert rates.keys() == {"padded", "padding-free"}
    assert ragged["times_peft"] == ragged["tokens_per_second"] / max(rates.values())


@pytest.mark.parametrize("kernel", ["RotatePairs", "AdamWKernel"], ids=["no RoPE", "no update"])
def test_it_fails_on_a_step_that_is_broken(check, kernel):
    run = check(QUICK[0].name, TRAIND_PLANT=f"skip:{kernel}")
    assert (run.code, run.report["trains_correctly"]) == (1, False)
    (result,) = run.results.values()
    assert "differs from PEFT" in result["why"]
    for name, tolerance in TOLERANCES["bf16"].items():
        assert result[name] > 2 * tolerance, name


def test_ranks_take_a_gpu_each_and_what_does_not_fit_the_time_is_named(check):
    run = check("--seconds", "170", "sharded", "headline", "llama-70b", gpus=3)
    assert run.verdicts == {"sharded": "ok", "headline": "ok", "llama-70b-nf4": "left out"}
    assert run.results["sharded"]["ranks"] == 3
    assert "worker-0 joined with 3 slots" in run.logs("sharded")
    assert "Left out: llama-70b-nf4" in run.output
    assert run.code == 0


def test_a_check_that_had_no_time_does_not_pass(check):
    run = check("--quick", "--seconds", "1")
    assert run.verdicts == {item.name: "left out" for item in QUICK}
    assert (run.code, run.report["trains_correctly"]) == (3, None)


def test_a_machine_without_a_gpu_is_told_so(check):
    run = check("--quick", gpus=0, CUDA_VISIBLE_DEVICES="")
    assert "no NVIDIA GPU" in run.report["error"]
    assert (run.code, run.report["trains_correctly"]) == (1, None)


def test_the_peer_computes_one_loss_however_its_rows_are_laid_out(tiny_models):
    import torch

    from bench.gpu import peer

    model = peer.build_model(tiny_models["llama2"] / "config.json", "cpu").float()
    rows = [torch.randint(100, (length,)) for length in (9, 70, 30, 41)]
    alone = sum(
        model(input_ids=row[None], labels=row[None], num_items_in_batch=146).loss for row in rows
    )
    for layout, (attention, *_) in peer.LAYOUTS.items():
        model.get_base_model().set_attn_implementation(attention)
        batches = peer.micro_batches(rows, layout, 128, "cpu")
        assert 1 < len(batches) < len(rows)
        loss = sum(model(**inputs).loss for inputs in batches)
        assert loss.item() == pytest.approx(alone.item(), abs=1e-5), layout
