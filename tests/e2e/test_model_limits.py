"""A template or a weights file past a limit is refused, by a cluster that has little memory."""

import resource
import shutil
import struct

import pytest

from tests.support.jobs import write_job
from tests.support.tokenizer import CHAT_TEMPLATE

ROWS = [{"prompt": "boom", "completion": str(number)} for number in range(200)]
DOUBLING = "{% for i in range(60) %}{% set ns.x = ns.x ~ ns.x %}{% endfor %}"
ENDLESS = "{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}"


def cap_memory():
    resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))


@pytest.fixture
def model(tiny_models, tmp_path):
    return shutil.copytree(tiny_models["chat"], tmp_path / "model")


@pytest.mark.parametrize(("bomb", "limit"), [(DOUBLING, "256 MiB"), (ENDLESS, "2 seconds")])
def test_a_template_past_a_limit_refuses_the_file_though_rows_may_be_skipped(
    trainctl, model, tmp_path, bomb, limit
):
    trap = "{% set ns = namespace(x='x') %}{% if messages[0].content == 'boom' %}"
    (model / "chat_template.jinja").write_text(trap + bomb + "{% endif %}" + CHAT_TEMPLATE)
    job = write_job(tmp_path, model, ROWS, data={"on_error": "skip"})
    assert f"limit of {limit}" in trainctl("validate", job, code=2, preexec_fn=cap_memory).stderr


def test_a_safetensors_header_past_a_limit_is_refused(trainctl, model, tmp_path):
    job = write_job(tmp_path, model, ROWS)
    crowded = b'{"a":[' + b"{}," * 5_000_000 + b"{}]}"
    for size, header, limit in [
        (2**32, b"{", "at most 16 MiB"),
        (len(crowded), crowded, "1000000"),
    ]:
        with (model / "model.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", size) + header)
            file.truncate(8 + size)
        assert limit in trainctl("validate", job, code=2, preexec_fn=cap_memory).stderr
