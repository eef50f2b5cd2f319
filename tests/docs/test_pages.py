"""The pages agree with the real programs, the job's schema and the tree."""

import pytest

from tests.support.page_checks import block_faults, command_faults, link_faults
from tests.support.pages import PAGES, ROOT


def faults(markdown, page=ROOT / "README.md"):
    return [*command_faults(markdown), *block_faults(markdown), *link_faults(markdown, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_has_sound_commands_jobs_and_links(page):
    assert faults(page.read_text(), page) == []


@pytest.mark.parametrize(
    ("markdown", "complaint"),
    [
        ("Run `trainctl sumbit job.yaml`.", "no verb sumbit"),
        ("Run `trainctl --server head:1 get JOB [--detach]`.", "trainctl get has no flag --detach"),
        ("```sh\nA=b traind --listen :1 \\\n  --state-dir s --port 1\n```", "no flag --port"),
        ("```sh\ntraind-worker --server s:1 --device tpu\n```", "--device cannot be tpu"),
        ("```sh\nkubectl exec pod -- trainctl fetch 1\n```", "fetch needs --out"),
        ("```sh\nid=$(bin/trainctl submit j --set train.steps=1)\n```", "names no key"),
        ("```sh\nif true; then\n```", "syntax error"),
        ("```\n./dev publish  # uploads\n```", "no command publish"),
        ("Run `./dev lint --all`.", "no flag --all"),
        ("Run `./dev build everything`.", "no target everything"),
        ("Run `./dev exec python -m pytest tests/gone.py`.", "no tests/gone.py"),
        ("```yaml\ntrain:\n  epoch: 2\n```", "'epoch' was unexpected"),
        ("```python\nclient.run(\n```", "is no python"),
        ("See [this](docs/gone.md).", "leads nowhere"),
        ("See [this](docs/job.md#gone).", "names no heading"),
    ],
)
def test_a_fault_is_found(markdown, complaint):
    (fault,) = faults(markdown)
    assert complaint in fault
