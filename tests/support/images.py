"""What docker/Dockerfile's images would hold, made by its own steps on this machine."""

import os
import re
import shlex
import shutil
import sysconfig
from pathlib import Path

from tests.support.shell import ROOT, run, run_script

DOCKERFILE = ROOT / "docker/Dockerfile"
SITE_PACKAGES = Path(sysconfig.get_path("purelib"))


def link_or_copy(source, target):
    try:
        os.link(source, target)
    except OSError:
        shutil.copy(source, target)


def stage_wheels(folder):
    """The installed wheels' libraries, without the download, where any user can read them."""
    for pattern in ("torch/lib/*.so*", "nvidia/*/lib/*.so*", "*.dist-info/WHEEL"):
        for file in SITE_PACKAGES.glob(pattern):
            target = folder / file.relative_to(SITE_PACKAGES)
            target.parent.mkdir(parents=True, exist_ok=True)
            link_or_copy(file, target)
    return folder


def instructions():
    """Each as (stage, keyword, flags, the rest)."""
    text = re.sub(r"^#.*\n|\\\n", "", DOCKERFILE.read_text(), flags=re.M)
    for keyword, flags, rest in re.findall(r"^([A-Z]+) +((?:--\S+ +)*)(.*)", text, re.M):
        if keyword == "FROM":
            stage = rest.split()[-1]
        yield stage, keyword, flags.strip(), rest


def _copy(source, target, into):
    if into:
        target /= source.name
    target.parent.mkdir(parents=True, exist_ok=True)
    if source.is_symlink():
        target.symlink_to(source.resolve())
    elif source.is_dir():
        shutil.copytree(source, target, copy_function=link_or_copy, dirs_exist_ok=True)
    else:
        shutil.copy(source, target)


def build_images(folder, wheels):
    """Each stage's root is a folder of its name. The checkout stands for its own copy."""
    for stage, keyword, flags, rest in instructions():
        root = folder / stage
        if keyword == "COPY" and rest != ". .":
            source, target = rest.split()
            origin = folder / flags.removeprefix("--from=") if flags else ROOT
            _copy(origin / source.lstrip("/"), root / target.lstrip("/"), target.endswith("/"))
        elif keyword == "RUN" and rest.endswith("/fetch_libtorch.py"):
            run(root / rest.lstrip("/"), "--from", wheels)
        elif keyword == "RUN" and not rest.startswith("apt-get "):
            steps = rest.split("&&")
            assert all(step.split()[0] == "./dev" for step in steps), f"cannot test {rest}"
            run_script(rest.replace(" /out/", f" {shlex.quote(str(root))}/out/"), cwd=ROOT)
    return folder
