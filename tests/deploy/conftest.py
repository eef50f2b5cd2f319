"""The packaged programs, in folders that a container's user can reach, unlike pytest's own."""

import os
import tempfile
from pathlib import Path

import pytest

from tests.support.images import build_images, stage_wheels


@pytest.fixture(scope="session")
def open_folder():
    mask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="traind-deploy-") as name:
        Path(name).chmod(0o711)
        yield Path(name)
    os.umask(mask)


@pytest.fixture
def volumes(open_folder, request):
    return open_folder / request.node.name


@pytest.fixture(scope="session")
def wheels(open_folder):
    return stage_wheels(open_folder / "wheels")


@pytest.fixture(scope="session")
def images(open_folder, wheels):
    """Each image's root is the folder of its name in this one."""
    return build_images(open_folder / "images", wheels)
