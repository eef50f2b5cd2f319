"""The package as a user gets it. pip needs its index, for the build and the dependencies."""

import os
import shutil
import sys

import pytest

from tests.support.jobs import Output, token_rows, write_job
from tests.support.pages import MODEL, ROOT, SERVER, example, run, run_shell


@pytest.fixture(scope="module")
def python(tmp_path_factory):
    """Of a fresh environment, into which the manual's command has installed from a git URL."""
    folder = tmp_path_factory.mktemp("package")
    origin = folder / "origin"
    for part in ("client/python", "proto"):
        shutil.copytree(ROOT / part, origin / part)
    git = "git -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false"
    run_shell(f"git init -q && git add . && {git} commit -qm copy", origin, None)
    run([sys.executable, "-m", "venv", "--without-pip", "venv"], folder, None)
    python = folder / "venv/bin/python"
    pip = {"pip install": f"{sys.executable} -m pip --python {python} install --no-compile"}
    command = example("docs/clients.md", "git+", pip).splitlines()[-1]
    run_shell(command, folder, os.environ | {"REPOSITORY_URL": origin.as_uri()})
    shutil.rmtree(origin)
    return python


def test_the_manuals_examples_run_jobs(python, tmp_path, tiny_models, shared_cluster):
    model = tiny_models["llama2"]
    write_job(tmp_path, model, token_rows(8))
    script = example("docs/clients.md", "client.run(")
    output = run([python, "-c", script], tmp_path, {"TRAIND_SERVER": shared_cluster.address})
    loss, adapter = output.split()
    assert float(loss) == pytest.approx(Output(tmp_path / "out").metrics[9]["loss"])
    assert adapter == str(tmp_path / "out/adapter")

    replace = {MODEL: model, SERVER: shared_cluster.address}
    output = run(
        [python, "-c", example("docs/clients.md", "client.submit(", replace)], tmp_path, {}
    )
    losses = [float(line.split()[1]) for line in output.splitlines()]
    assert losses == pytest.approx([row["loss"] for row in Output(tmp_path / "results").metrics])
    assert len(losses) == 10


def test_it_ships_its_types_and_has_the_programs_version(python, trainctl):
    (site,) = python.parents[1].glob("lib/*/site-packages")
    assert (site / "traind/py.typed").exists()
    assert (site / "traind/v1/job_pb2.pyi").exists()
    version = trainctl("--version").stdout.split()[1]
    assert (site / f"traind-{version}.dist-info").exists()
