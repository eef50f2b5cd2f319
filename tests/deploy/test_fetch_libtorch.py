"""The archive's one step, with real pip and a folder of small wheels for its index."""

import hashlib
import importlib.metadata
import os
import re
import shutil
import zipfile
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.shell import ROOT, run

SOURCES = ROOT / "toolchain/package"
WHEEL = "torch-9.0-cp312-cp312-manylinux_2_28_x86_64.whl"


def write_wheel(path, library):
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr("torch/lib/libtorch_cpu.so", library)
        wheel.writestr("torch/nn.py", "")
        metadata = "Metadata-Version: 2.1\nName: torch\nVersion: 9.0\nRequires-Dist: sympy\n"
        wheel.writestr("torch-9.0.dist-info/METADATA", metadata)
        wheel.writestr("torch-9.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    return hashlib.sha256(path.read_bytes()).hexdigest()


@dataclass
class Fetch:
    home: Path
    index: Path

    def __call__(self, *words, code=0):
        pip = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.index)}
        env = {"PATH": os.environ["PATH"], "PIP_CONFIG_FILE": os.devnull} | pip
        return run(self.home / "bin/fetch_libtorch.py", *words, env=env, code=code)


@pytest.fixture
def fetch(tmp_path):
    home = tmp_path / "traind"
    for folder in ("bin", "lib", "share/traind"):
        (home / folder).mkdir(parents=True)
    shutil.copy(SOURCES / "fetch_libtorch.py", home / "bin")
    digest = write_wheel(tmp_path / WHEEL, "the library")
    (home / "share/traind/wheels.txt").write_text(f"torch==9.0 --hash=sha256:{digest}\n")
    return Fetch(home, tmp_path)


def test_it_keeps_the_libraries_and_downloads_them_once(fetch):
    fetch()
    (fetch.index / WHEEL).unlink()
    fetch()
    assert (fetch.home / "lib/wheels/torch/lib/libtorch_cpu.so").read_text() == "the library"
    assert not (fetch.home / "lib/wheels/torch/nn.py").exists()
    assert [path.name for path in (fetch.home / "lib").iterdir()] == ["wheels"]


def test_a_wheel_with_another_hash_leaves_nothing(fetch):
    write_wheel(fetch.index / WHEEL, "another library")
    assert "DO NOT MATCH THE HASHES" in fetch(code=1).stderr
    assert list((fetch.home / "lib").iterdir()) == []


def test_it_links_only_to_the_pinned_versions(fetch, tmp_path):
    for version in ("8.0", "9.0+cpu", "9.0+cu130"):
        (tmp_path / version / f"torch-{version}.dist-info").mkdir(parents=True)
    fetch("--from", tmp_path / "9.0+cu130")
    for other in ("8.0", "9.0+cpu", "absent"):
        assert "lacks torch==9.0" in fetch("--from", tmp_path / other, code=1).stderr
    assert (fetch.home / "lib/wheels").resolve() == tmp_path / "9.0+cu130"


def test_the_pins_are_the_wheels_that_the_programs_are_built_against():
    text = (SOURCES / "wheels.txt").read_text()
    pins = dict(re.findall(r"^([\w-]+)==(\S+) --hash=sha256:[0-9a-f]{64}$", text, re.M))
    assert pins == {
        wheel.name.replace("_", "-"): wheel.version
        for wheel in importlib.metadata.distributions()
        if re.match(r"torch$|nvidia", wheel.name)
    }
