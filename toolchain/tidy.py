"""Runs clang-tidy on the named C++ sources, or all, unless they have passed as they are."""

import argparse
import functools
import hashlib
import json
import os
import re
import subprocess
import sys
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
TOOLCHAIN = Path(os.environ["TRAIND_TOOLCHAIN"])
PASSED = TOOLCHAIN.parent / "tidy-passed"
SETTINGS = [ROOT / ".clang-tidy", ROOT / "toolchain/conda.txt", Path(__file__).resolve()]


@functools.cache
def includes_of(file: Path) -> list[Path]:
    names = re.findall(r'^(?:#include|import) "(.+)"', file.read_text(), re.MULTILINE)
    # A generated header stands for its proto.
    names = [re.sub(r"^(.+?)(\.grpc)?\.pb\.h$", r"\1.proto", name) for name in names]
    return [
        path for name in names for path in (ROOT / name, ROOT / "proto" / name) if path.exists()
    ]


def fingerprint(source: Path, command: str) -> str:
    files = [source]
    for file in files:
        files.extend(header for header in includes_of(file) if header not in files)
    digest = hashlib.sha256(command.replace(str(ROOT), "").encode())
    for file in files + SETTINGS:
        digest.update(file.read_bytes())
    return digest.hexdigest()


def passes(source: Path, command: str) -> bool:
    stamp = PASSED / fingerprint(source, command)
    if stamp.exists():
        return True
    sysroot = TOOLCHAIN / "x86_64-conda-linux-gnu/sysroot"
    # The compiler's own warnings are GCC's to give.
    flags = [f"--extra-arg={flag}" for flag in (f"--sysroot={sysroot}", "-w")]
    result = subprocess.run(
        ["clang-tidy", "--quiet", "-p", ROOT / "build", *flags, source],
        capture_output=True,
        text=True,
        check=False,
    )
    if result.returncode == 0:
        stamp.touch()
    else:
        print(result.stdout or result.stderr, flush=True)
    return result.returncode == 0


def git_paths(*arguments: str) -> list[Path]:
    names = subprocess.check_output(["git", *arguments, "-z"], cwd=ROOT, text=True)
    return [ROOT / name for name in names.split("\0") if name]


def newest_first(sources: Collection[Path]) -> list[Path]:
    """Orders by last change. A header stands for its own source, or for one that includes it."""
    users = {header: source for source in sources for header in includes_of(source)}
    users |= {source.with_suffix(suffix): source for source in sources for suffix in (".h", ".cc")}
    changed = [
        *git_paths("ls-files", "--others", "--exclude-standard"),
        *git_paths("diff", "--name-only", "HEAD"),
        *git_paths("log", "--name-only", "--format="),
    ]
    return list(dict.fromkeys(users[file] for file in changed if file in users))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path)
    parser.add_argument("--newest", type=int, metavar="N", help="only the N that changed last")
    args = parser.parse_args()
    PASSED.mkdir(exist_ok=True)
    commands = {
        Path(entry["file"]): entry["command"]
        for entry in json.loads((ROOT / "build/compile_commands.json").read_text())
        if entry["file"].endswith(".cc") and not entry["file"].endswith(".pb.cc")
    }
    sources = [source.resolve() for source in args.sources] or list(commands)
    if args.newest:
        print(f"clang-tidy: of {len(sources)} sources, only the {args.newest} that changed last")
        sources = newest_first(sources)[: args.newest]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(passes, sources, [commands[source] for source in sources]))
    print(f"clang-tidy: {sum(results)} of {len(results)} sources are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
