"""Runs commands, such as those that a page of docs/ shows."""

import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def commands_under(page, heading):
    """The first block of shell commands after a heading."""
    text = (ROOT / "docs" / page).read_text()
    found = re.search(rf"^#+ {re.escape(heading)}\n.*?^```sh\n(.*?)^```", text, re.M | re.S)
    assert found, f"docs/{page} has no commands under {heading}"
    return found[1]


def run(*command, code=0, **options):
    """It must exit with `code`."""
    result = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == code, f"{command}:\n{result.stdout}\n{result.stderr}"
    return result


def run_script(script, **options):
    return run("/bin/bash", "-euo", "pipefail", "-c", script, **options)
