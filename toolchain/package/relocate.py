"""Copies programs into a folder that works anywhere, with the toolchain's libraries in its lib/.

The wheels' libraries are left out. Programs seek them in lib/wheels, and then on the usual path.
"""

import argparse
import json
import os
import re
import subprocess
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

TOOLCHAIN = Path(os.environ["TRAIND_TOOLCHAIN"])
LIBRARIES = TOOLCHAIN / "lib"
WHEEL_FOLDERS = ("torch/lib", "nvidia/nccl/lib", "nvidia/cu13/lib")
# What a library loads at run time, unseen by ldd. These are the parts that ranks on a CPU use.
PLUGINS = {
    "libucc.so.1": [
        f"ucc/libucc_{part}.so" for part in ("cl_basic", "tl_ucp", "tl_self", "mc_cpu", "ec_cpu")
    ],
    "libuct.so.0": ["ucx/libuct_cma.so.0"],
}


def linked_libraries(binaries: Iterable[Path]) -> set[Path]:
    """Those in the toolchain, but for the ones that the wheels supply."""
    listing = subprocess.run(["ldd", *binaries], check=True, capture_output=True, text=True).stdout
    if missing := re.search(r"(\S+) => not found", listing):
        raise SystemExit(f"{missing[1]} is missing from the toolchain; remove {TOOLCHAIN}")
    paths = {Path(path) for path in re.findall(r"=> (.+) \(0x", listing)}
    return {
        LIBRARIES / path.name
        for path in paths
        if path.parent.samefile(LIBRARIES) and not path.name.startswith("libcudart.")
    }


def plugins_of(libraries: Iterable[Path]) -> set[Path]:
    return {LIBRARIES / name for library in libraries for name in PLUGINS.get(library.name, ())}


def needed_libraries(programs: Iterable[Path]) -> set[Path]:
    found = linked_libraries(programs)
    # A plug-in may link a library that has plug-ins of its own.
    while plugins := plugins_of(found) - found:
        found |= plugins | linked_libraries(plugins)
    return found


def forget_toolchain(file: Path) -> None:
    """Libraries such as OpenSSL and UCX hold the path that they were installed at, and would load
    settings and code from whoever owns it on another machine. Nothing can lie under /dev/null."""
    prefix = bytes(TOOLCHAIN)
    content = file.read_bytes()
    if prefix in content:
        file.write_bytes(content.replace(prefix, b"/dev/null".ljust(len(prefix), b"/")))


def copy_binary(source: Path, target: Path, search_folders: Iterable[Path]) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    strip = TOOLCHAIN / "bin/x86_64-conda-linux-gnu-strip"
    subprocess.run([strip, "-o", target, source], check=True)
    search = ":".join(f"$ORIGIN/{os.path.relpath(each, target.parent)}" for each in search_folders)
    # Unlike a RUNPATH, an RPATH wins over LD_LIBRARY_PATH, which often names another CUDA.
    subprocess.run(["patchelf", "--force-rpath", "--set-rpath", search, target], check=True)


def describe_packages(libraries: Iterable[Path]) -> str:
    files = {str(library.relative_to(TOOLCHAIN)) for library in libraries}
    lines = ["The libraries in this folder are conda-forge's builds of these packages.\n"]
    for record in sorted(TOOLCHAIN.glob("*-meta/*.json"), key=lambda path: path.name):
        package = json.loads(record.read_text())
        if not files.isdisjoint(package["files"]):
            lines.append(f"{package['name']} {package['version']}: {package.get('license')}")
    return "\n".join(lines) + "\n"


def relocate(folder: Path, programs: dict[str, Path]) -> None:
    lib = folder / "lib"
    libraries = needed_libraries(programs.values())
    search = [lib, *(lib / "wheels" / each for each in WHEEL_FOLDERS)]
    copies = [(source, folder / name, search) for name, source in programs.items()]
    copies += [(source, lib / source.relative_to(LIBRARIES), [lib]) for source in libraries]
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda copy: copy_binary(*copy), copies))
    for file in filter(Path.is_file, folder.rglob("*")):
        forget_toolchain(file)
    (lib / "THIRD_PARTY.txt").write_text(describe_packages(libraries))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("programs", nargs="+", metavar="PATH_IN_FOLDER=PROGRAM")
    arguments = parser.parse_args()
    pairs = (program.split("=", 1) for program in arguments.programs)
    relocate(arguments.folder, {name: Path(source) for name, source in pairs})


if __name__ == "__main__":
    main()
