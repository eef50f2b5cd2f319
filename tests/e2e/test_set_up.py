"""What a newcomer runs first: init, doctor, completion and --help."""

import json
import os
import pty
import re
import select
import shutil
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.trainctl import BIN, Trainctl, program

SCHEMA = Path(__file__).resolve().parents[2] / "configs" / "job.schema.json"


def test_init_writes_a_job_that_is_valid_also_with_every_example_on(
    shared_cluster, tiny_models, tmp_path
):
    import jsonschema

    trainctl, job = shared_cluster.trainctl, tmp_path / "job.yaml"
    assert trainctl("init", cwd=tmp_path).stdout == "job.yaml\n"
    schema = tmp_path / re.match(r"# yaml-language-server: \$schema=(.+)\n", job.read_text())[1]
    assert schema.read_text() == SCHEMA.read_text()
    everything, examples = re.subn(r"(?m)^( *)# (\w+: )", r"\1\2", job.read_text())
    assert examples > 5
    assert all(f" {key}: " in everything for key in ("fields", "eval_fraction", "sample_prompts"))
    for text in (job.read_text(), everything.replace("20GiB", "1GiB")):
        job.write_text(text)
        jsonschema.validate(yaml.safe_load(text), json.loads(schema.read_text()))
        valid = trainctl.json("validate", job, "--set", f"model.source={tiny_models['chat']}")
        assert sum(valid["preparation"].get(s, {}).get("rows", 0) for s in ("train", "eval")) == 4


def test_init_sets_only_defaults(shared_cluster, tiny_models, tmp_path):
    trainctl = shared_cluster.trainctl
    written = trainctl.json("init", tmp_path / "new" / "full.yaml")
    least = tmp_path / "new" / "least.yaml"
    least.write_text("data: {train: train.jsonl}")
    model = ("--set", f"model.source={tiny_models['chat']}")
    specs = [trainctl.json("validate", job, *model)["spec"] for job in (written["job_file"], least)]
    assert specs[0] == specs[1]


def test_init_replaces_a_job_only_when_told_and_rows_never(trainctl, tmp_path):
    for name in ("job.yaml", "train.jsonl"):
        (tmp_path / name).write_text("mine")
    assert "--overwrite" in trainctl("init", tmp_path, code=2).stderr
    assert (tmp_path / "job.yaml").read_text() == "mine"
    trainctl("init", tmp_path, "--overwrite")
    assert "model:" in (tmp_path / "job.yaml").read_text()
    assert (tmp_path / "train.jsonl").read_text() == "mine"
    assert "train.jsonl" in trainctl("init", tmp_path / "train.jsonl" / "a.yaml", code=2).stderr


def findings_in(text):
    findings = {finding["name"]: finding for finding in json.loads(text)}
    assert all(("cure" in each) == (each["outcome"] != "passed") for each in findings.values())
    return findings


def doctor(trainctl, **options):
    return findings_in(trainctl("doctor", "--json", **options).stdout)


def test_doctor_finds_this_machine_fit_and_writes_nothing(trainctl, tmp_path):
    findings = doctor(trainctl, cwd=tmp_path)
    assert findings.keys() >= {"driver", "devices", "shared_memory", "disk_state", "coordinator"}
    assert findings["programs"]["outcome"] == findings["devices"]["outcome"] == "passed"
    assert str(trainctl.state_home) in findings["disk_state"]["detail"]
    assert list(tmp_path.iterdir()) == []


def test_doctor_names_a_folder_that_cannot_be_used(trainctl, tmp_path):
    (tmp_path / "file").touch()
    result = trainctl("doctor", env={"HF_HUB_CACHE": str(tmp_path / "file" / "hub")}, code=1)
    assert re.search(r"disk_models +FAILED .*file is not .*\n +cure: .*HF_HUB_CACHE", result.stdout)
    assert "1 check failed" in result.stderr


def test_doctor_passes_on_what_the_engine_says_of_its_gpus(trainctl, tmp_path):
    def examine():
        command = [tmp_path / "trainctl", "doctor", "--json"]
        ended = subprocess.run(command, env=trainctl.environment(), capture_output=True)
        return ended.returncode, findings_in(ended.stdout)

    def engine(script):
        (tmp_path / "traind-rank").write_text(f'#!/bin/sh\n[ "$1" = devices ] || exit 0\n{script}')
        (tmp_path / "traind-rank").chmod(0o755)

    shutil.copy(program("trainctl"), tmp_path)
    for name in ("traind", "traind-worker"):
        (tmp_path / name).symlink_to(program(name))
    code, findings = examine()
    assert code == 1 and "traind-rank is missing" in findings["programs"]["detail"]

    engine("echo 'error: install driver 580' >&2; exit 1")
    code, findings = examine()
    assert code == 1 and findings["devices"]["detail"] == "traind-rank: install driver 580"

    gpus = {"gpus": [{"name": "H100", "free_bytes": 2**30, "total_bytes": 2**31}]}
    engine(f"echo noise; echo '{json.dumps(gpus)}'")
    assert examine()[1]["devices"]["detail"] == "H100, 1.00 GiB free of 2.00 GiB"


def test_doctor_tries_the_coordinator(shared_cluster, coordinator, tmp_path):
    assert "1 worker" in doctor(shared_cluster.trainctl)["coordinator"]["detail"]
    empty = coordinator(secure=True)
    assert "traind-worker --server" in doctor(empty.trainctl)["coordinator"]["cure"]
    assert "TRAIND_TOKEN" in doctor(empty.trainctl_of("nobody"), code=1)["coordinator"]["cure"]
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        lost = Trainctl(tmp_path, f"127.0.0.1:{unheard.getsockname()[1]}")
        assert lost.server in doctor(lost, code=3)["coordinator"]["detail"]


def complete_in_a_terminal(shell, set_up, lines, folder):
    """Types each line and a tab into a real shell. Gives what the line has then become."""
    ours, theirs = pty.openpty()
    env = {"PATH": f"{BIN}:{os.defpath}", "HOME": str(folder), "TERM": "xterm"}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}

    def run(keys):
        os.write(ours, keys.encode() + b"\n")
        screen = ""
        while not (answer := re.search(r"<<(.*)>>\r\n(?s:.*)ready:", screen)):
            assert select.select([ours], [], [], 60)[0], screen
            screen += os.read(ours, 4096).decode(errors="replace")
        return answer[1]

    with subprocess.Popen(shell, env=env, cwd=folder, start_new_session=True, **streams) as process:
        try:
            run(f"{set_up}; trainctl() {{ echo \"<<$*>>\"; }}; PS1=ready':'; trainctl")
            return [run(f"{line}\t") for line in lines]
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def complete_in_fish(fish, lines, folder):
    env = {"PATH": f"{BIN}:{os.defpath}", "HOME": str(folder), "fish_history": ""}
    script = "trainctl completion fish | source; for line in $argv; echo (complete -C $line); end"
    ended = subprocess.run(
        [fish, "--no-config", "-c", script, *lines], env=env, cwd=folder, capture_output=True
    )
    assert ended.stderr == b""
    offers = [line.split("\t")[0] for line in ended.stdout.decode().splitlines()]
    return [
        (line[: line.rindex(" ") + 1] + offer if offer else line).removeprefix("trainctl ")
        for line, offer in zip(lines, offers, strict=True)
    ]


COMPLETIONS = {
    "val": "validate",
    "--ser": "--server",
    "--server list rep": "--server list report",
    "submit --det": "submit --detach",
    "get --det": "get --det",
    "submit my-j": "submit my-job.yaml",
    "get my-j": "get my-j",
    "generate --prompts my-j": "generate --prompts my-job.yaml",
    "chat --temper": "chat --temperature",
    "deltas 7 --measure b_": "deltas 7 --measure b_delta",
    "deltas 7 --measure=b_": "deltas 7 --measure=b_delta",
    "fetch 7 --out my-": "fetch 7 --out my-folder",
    "completion fi": "completion fish",
}


@pytest.mark.parametrize("name", ["bash", "zsh", "fish"])
def test_a_shell_completes_verbs_flags_choices_and_paths(name, tmp_path):
    shell = shutil.which(name) or pytest.skip(f"{name} is not on the PATH")
    (tmp_path / "my-job.yaml").touch()
    (tmp_path / "my-folder").mkdir()
    lines = [f"trainctl {start}" for start in COMPLETIONS]
    if name == "fish":
        completed = complete_in_fish(shell, lines, tmp_path)
    elif name == "zsh":
        install = (
            "trainctl completion zsh > _trainctl; fpath+=($PWD); autoload compinit; compinit -u"
        )
        completed = complete_in_a_terminal([shell, "-f", "-i"], install, lines, tmp_path)
    else:
        install = "source <(trainctl completion bash)"
        completed = complete_in_a_terminal([shell, "--norc", "-i"], install, lines, tmp_path)
    assert [line.rstrip("/=") for line in completed] == list(COMPLETIONS.values())


def test_each_verbs_help_ends_with_its_own_examples(trainctl):
    verbs = re.findall(r"(?m)^  ([a-z]+)  ", trainctl("--help").stdout.split("VERBS")[-1])
    assert {"init", "submit", "report", "doctor", "completion"} <= set(verbs)
    for verb in verbs:
        examples = trainctl(verb, "--help").stdout.split("Examples:")[1].strip().splitlines()
        assert {tuple(line.split()[:2]) for line in examples} == {("trainctl", verb)}
