#!/usr/bin/env python3
"""Gives this copy of traind the LibTorch and CUDA libraries that it was built against.

It downloads the pinned wheels with pip, whose settings it follows, and keeps their libraries in
lib/wheels. traind needs no Python afterwards.
"""

# This runs on the user's own Python, which may be as old as 3.8.
from __future__ import annotations

import argparse
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HOME = Path(__file__).resolve().parents[1]
PINS = HOME / "share/traind/wheels.txt"
WHEELS = HOME / "lib/wheels"
# Shared libraries, and each wheel's version and licence.
KEPT = re.compile(r".*/lib/[^/]+\.so[.\d]*|[^/]+\.dist-info/.*")


def missing_wheels(folder: Path) -> list[str]:
    pins = re.findall(r"^([\w-]+)==(\S+)", PINS.read_text(), re.MULTILINE)
    installed = {path.stem for path in folder.glob("*.dist-info")}
    # PyTorch's own index has the same build under this suffix.
    installed = {name.replace("+cu130", "") for name in installed}
    return [
        f"{name}=={version}"
        for name, version in pins
        if f"{name.replace('-', '_')}-{version}" not in installed
    ]


def download(folder: Path) -> None:
    if importlib.util.find_spec("pip") is None:
        sys.exit(f"error: {sys.executable} has no pip; install it, as with apt install python3-pip")
    command = [sys.executable, "-m", "pip", "download", "--no-deps", "--no-cache-dir"]
    command += ["--only-binary", ":all:", "--python-version", "3.12", "--require-hashes"]
    command += ["--requirement", str(PINS), "--dest", str(folder)]
    # /tmp is often too small for them.
    if subprocess.run(command, env={**os.environ, "TMPDIR": str(folder)}).returncode != 0:
        sys.exit("error: pip could not download the wheels, for the reason above; nothing changed")


def unpack(wheel: Path, folder: Path) -> None:
    with zipfile.ZipFile(wheel) as archive:
        for name in filter(KEPT.fullmatch, archive.namelist()):
            # An older zipfile fails if another thread makes the folder first.
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            archive.extract(name, folder)
    wheel.unlink()


def fetch(target: Path) -> None:
    download(target.parent)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda wheel: unpack(wheel, target), list(target.parent.glob("*.whl"))))


def link(packages: Path, target: Path) -> None:
    if missing := missing_wheels(packages):
        sys.exit(f"error: {packages} lacks {', '.join(missing)}; leave out --from to download them")
    if WHEELS in (packages, *packages.parents):
        sys.exit(f"error: --from must name a folder outside {WHEELS}")
    target.symlink_to(packages)


def install(packages: Path | None) -> None:
    """lib/wheels appears whole, or not at all."""
    WHEELS.parent.mkdir(exist_ok=True)
    work = Path(tempfile.mkdtemp(prefix="fetching-", dir=WHEELS.parent))
    try:
        if packages:
            link(packages.resolve(), work / "new")
        else:
            fetch(work / "new")
        if os.path.lexists(WHEELS):
            WHEELS.rename(work / "old")
        (work / "new").rename(WHEELS)
    finally:
        shutil.rmtree(work)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--from",
        dest="packages",
        type=Path,
        metavar="SITE_PACKAGES",
        help="download nothing, and link to a Python's folder that has the same wheels",
    )
    packages = parser.parse_args().packages
    os.umask(0o022)
    try:
        if packages or missing_wheels(WHEELS):
            install(packages)
    except OSError as error:
        sys.exit(f"error: cannot fill {WHEELS}: {error}")
    print(f"LibTorch is in {WHEELS}")


if __name__ == "__main__":
    main()
