"""traind and huggingface_hub share one cache, and downloads survive a bad connection."""

import os
import subprocess
import sys
import time

import pytest

NAME = "owner/tiny"
TOKEN = "hf_secretsecret"


@pytest.fixture
def commit(hub, tiny_models):
    return hub.publish(NAME, tiny_models["chat"])


@pytest.fixture
def generate(trainctl, hub):
    def run(name=NAME, code=0, **env):
        arguments = ["--model", name, "--prompt", "Hi", "--max-new-tokens", 2]
        return trainctl("generate", *arguments, env=hub.env | env, code=code)

    return run


def downloads(hub):
    return [r for r in hub.requests if r.host == "storage" and r.method == "GET"]


def library_download(hub, **env):
    """In a process of its own, since the library reads its settings when it is imported."""
    script = f"import huggingface_hub as h; print(h.hf_hub_download('{NAME}', 'model.safetensors'))"
    command = [sys.executable, "-c", script]
    return subprocess.check_output(command, env=os.environ | hub.env | env, text=True).strip()


def test_the_library_finds_what_we_downloaded(hub, commit, generate, tiny_models):
    generate()
    weights = hub.cache / "models--owner--tiny" / "snapshots" / commit / "model.safetensors"
    assert library_download(hub, HF_HUB_OFFLINE="1") == str(weights)
    assert weights.read_bytes() == (tiny_models["chat"] / "model.safetensors").read_bytes()


@pytest.mark.usefixtures("commit")
def test_we_find_what_the_library_downloaded(hub, generate):
    library_download(hub)
    generate()
    assert len(downloads(hub)) == 1


@pytest.mark.usefixtures("commit")
@pytest.mark.parametrize("honours_ranges", [True, False])
def test_a_broken_download_continues_where_it_stopped(hub, generate, honours_ranges):
    hub.honours_ranges = honours_ranges
    hub.faults = [lambda body: body[:5000]]
    generate()
    assert [request.first_byte for request in downloads(hub)] == [0, 5000]


@pytest.mark.usefixtures("commit")
def test_a_damaged_download_is_never_kept(hub, generate):
    hub.faults = [lambda body: body[:-1] + bytes([body[-1] ^ 1])] * 2
    assert "model.safetensors: it arrived damaged" in generate(code=1).stderr
    assert not list(hub.cache.glob("*/snapshots/*/model.safetensors"))
    generate()


@pytest.mark.usefixtures("commit")
def test_two_processes_download_a_file_once(hub, trainctl):
    hub.faults = [lambda body: time.sleep(1) or body]
    arguments = ["generate", "--model", NAME, "--prompt", "Hi", "--max-new-tokens", 2]
    processes = [trainctl.start(*arguments, env=hub.env) for _ in range(2)]
    results = [(process.communicate(timeout=60)[0], process.returncode) for process in processes]
    assert results[0] == results[1] == (results[0][0], 0)
    assert len(downloads(hub)) == 1


@pytest.mark.usefixtures("commit")
def test_the_cached_copy_serves_when_the_hub_is_away(hub, generate):
    assert "HF_HUB_OFFLINE" in generate(code=2, HF_HUB_OFFLINE="1").stderr
    assert hub.requests == []
    answer = generate().stdout
    hub.close()
    assert generate().stdout == generate(HF_HUB_OFFLINE="1").stdout == answer
    assert "cannot be reached" in generate("owner/other", code=None).stderr


def test_a_gated_model_needs_the_token_which_goes_to_the_hub_alone(hub, generate, tiny_models):
    hub.publish(NAME, tiny_models["chat"], token=TOKEN)
    assert "set HF_TOKEN" in generate(code=2).stderr
    refused = generate(code=2, HF_TOKEN="hf_wrongwrong").stderr
    assert "gated" in refused
    assert "hf_wrongwrong" not in refused

    hub.cache.mkdir(parents=True, exist_ok=True)
    (hub.cache.parent / "token").write_text(TOKEN + "\r\n")
    generate()
    assert [request.authorization for request in downloads(hub)] == [None]


def test_a_missing_model_is_bad_input(generate):
    assert "owner/absent: it was not found on the hub" in generate("owner/absent", code=2).stderr
