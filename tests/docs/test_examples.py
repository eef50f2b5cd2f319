"""The pages' quick examples run as they are written, but with a tiny model and a test's cluster."""

import json
import os

import pytest

from tests.support.cluster import Cluster
from tests.support.jobs import Output, read_rows, token_rows, write_job, write_rows
from tests.support.pages import MODEL, ROOT, SERVER, example, run, run_shell
from tests.support.trainctl import BIN


@pytest.fixture
def model(tiny_models):
    return tiny_models["chat"]


@pytest.fixture
def job(tmp_path, model):
    return write_job(tmp_path, model, token_rows(8), train={"max_steps": 2})


def environment(trainctl):
    return trainctl.environment({"PATH": f"{BIN}:{os.environ['PATH']}"})


def test_the_readme_trains_an_adapter_that_the_manual_then_uses(tmp_path, trainctl, model):
    write_rows(tmp_path / "train.jsonl", token_rows(20))
    (tmp_path / "job.yaml").write_text(example("README.md", "# job.yaml", {MODEL: model}))
    (tmp_path / "build").symlink_to(BIN.parent)
    env = trainctl.environment({"CUDA_VISIBLE_DEVICES": ""})
    run_shell(example("README.md", "trainctl validate", {MODEL: model}), tmp_path, env)
    assert Output(tmp_path / "out").metrics
    assert (tmp_path / "out/gguf/model.gguf").exists()

    (tmp_path / "tickets.csv").write_text("prompt\nHello\nGoodbye\n")
    (tmp_path / "letter.txt").write_text("Dear reader,\n")
    for holding in ("# the base", "--prompts", "--out out/merged"):
        run_shell(example("docs/results.md", holding), tmp_path, environment(trainctl))
    assert read_rows(tmp_path / "predictions.jsonl")
    assert len(read_rows(tmp_path / "answers.jsonl")) == 2
    assert (tmp_path / "out/merged/config.json").exists()


def test_a_first_job(tmp_path, shared_cluster, model):
    random_base = f" job.yaml --set model.source={model} --set train.allow_untrained_loss=true "
    script = example("docs/getting-started.md", "trainctl init", {" job.yaml ": random_base})
    run_shell(script, tmp_path, environment(shared_cluster.trainctl))
    assert (tmp_path / "first-job/out/report.html").exists()


def test_a_spreadsheet_trains_a_classifier(tmp_path, shared_cluster, model):
    rows = [f"{n},Parcel {n} is late.,{('post', 'sales')[n % 2]}\n" for n in range(20)]
    (tmp_path / "tickets.csv").write_text("Id,Customer message,Team\n" + "".join(rows))
    (tmp_path / "job.yaml").write_text(example("docs/data.md", "# job.yaml", {MODEL: model}))
    random_base = {"submit job.yaml": "submit job.yaml --set train.allow_untrained_loss=true"}
    script = example("docs/data.md", "trainctl preview", random_base)
    shown = run_shell(script, tmp_path, environment(shared_cluster.trainctl))
    assert "You route tickets." in shown and "Route this: Parcel" in shown
    folder = tmp_path / "out"
    assert Output(folder).summary["data"]["train"]["unread"] == [{"name": "Id", "rows": 20}]
    assert "eval_exact_match" in Output(folder).metrics[-1]
    card = (folder / "adapter/README.md").read_text()
    assert "You route" not in card and "Route this" not in card


def test_planning_for_absent_gpus(job, shared_cluster):
    script = example("docs/trainctl.md", "--devices 8x80GiB")
    assert "GiB" in run_shell(script, job.parent, environment(shared_cluster.trainctl))


def test_changing_keys_on_the_command_line(job, coordinator_alone):
    trainctl = coordinator_alone.trainctl
    script = example("docs/job.md", "--set", {"submit": "submit --detach"})
    run_shell(script, job.parent, environment(trainctl))
    second, first = (each["spec"] for each in trainctl.json("list"))
    assert first["lora"]["target_modules"] == ["q_proj", "v_proj"]
    assert second["resources"]["selector"] == {"gpu": "h100"}


@pytest.fixture
def coordinator_alone(tmp_path, model_root):
    with Cluster(tmp_path / "cluster", model_root, workers=0) as cluster:
        yield cluster


def test_the_certificate_and_tokens_of_the_manual_let_a_job_run(job, trainctl, model_root):
    folder, env = job.parent, environment(trainctl)
    run_shell(example("docs/access.md", "openssl req"), folder, env)
    lines = example("docs/access.md", "trainctl token").splitlines()
    run_shell("\n".join(line for line in lines if line.startswith("trainctl token")), folder, env)
    flags = {"tls-cert": "server.pem", "tls-key": "server.key", "tokens-file": "tokens"}
    flags = {flag: folder / name for flag, name in flags.items()}
    with Cluster(folder / "cluster", model_root, workers=0, flags=flags) as cluster:
        access = {"tls-ca": folder / "ca.pem", "token-file": folder / "node-1.token"}
        cluster.add_worker(flags=access, wait=False)
        run_shell("\n".join(lines[-2:]).replace("head:7070", cluster.address), folder, env)
        listed = f"{lines[-2]}\ntrainctl list --json".replace("head:7070", cluster.address)
        (ran,) = json.loads(run_shell(listed, folder, env))
    assert (ran["owner"], ran["state"]) == ("ada", "SUCCEEDED")


def test_grpcurl_runs_a_job_once(job, shared_cluster, model):
    # The padding makes the upload take several messages.
    write_rows(job.parent / "train.jsonl", [row | {"note": "x" * 10**5} for row in token_rows(20)])
    replace = {MODEL: model, SERVER: shared_cluster.address}
    script, ids = example("docs/clients.md", "SubmitJob", replace), set()
    for _ in range(2):
        output = run_shell(script, job.parent, environment(shared_cluster.trainctl))
        assert "JOB_STATE_SUCCEEDED" in output
        assert "adapter/adapter_model.safetensors" in output
        ids.add(json.loads((job.parent / "submitted.json").read_text())["job"]["id"])
    (job_id,) = ids

    script = example("docs/api.md", "grpcurl", replace | {"3f9a1c07be": job_id})
    output = run_shell(script, job.parent, environment(shared_cluster.trainctl))
    assert "SERVING" in output
    assert "JOB_STATE_SUCCEEDED" in output


def test_a_cpp_program_builds_against_the_installed_library_and_runs_a_job(job, shared_cluster):
    prefix, results = job.parent / "prefix", job.parent / "results"
    env = shared_cluster.trainctl.environment({"PREFIX": str(prefix)})
    # The programs are built already, and the tests may be running under the build's lock.
    script = example("docs/clients.md", "cmake --install", {"./dev build trainctl\n": ""})
    run_shell(script, ROOT, env)
    installed = "".join(file.read_text() for file in prefix.glob("lib/cmake/traind/*"))
    assert str(ROOT) not in installed

    output = run([prefix / "example/run_job", shared_cluster.address, job, results], "/", env={})
    losses = [float(line.split()[-1]) for line in output.splitlines()]
    assert losses == pytest.approx(
        [row["loss"] for row in read_rows(results / "metrics.jsonl")], rel=1e-5
    )
    assert len(losses) == 2
