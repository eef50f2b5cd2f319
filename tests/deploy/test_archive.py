"""./dev package, as someone with no toolchain meets it."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.jobs import Output, token_rows, write_job
from tests.support.shell import ROOT, commands_under, run, run_script

TWO_RANKS = {"ranks": 2, "sharding": "full_shard"}
# glibc; and NVIDIA's driver and libnuma, which are used where a system has them.
SYSTEMS = re.compile(r"ld-linux.*|lib(c|m|dl|rt|pthread|resolv|util|nss_.+|cuda|nvidia-.+|numa)")


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    printed = run(ROOT / "dev", "package", "--out", tmp_path_factory.mktemp("dist")).stdout
    return Path(printed.strip())


@pytest.fixture(scope="module")
def installed(archive, wheels, tiny_models, tmp_path_factory):
    """The folder in which the page's commands have run, with the loader's trace of each process."""
    folder = tmp_path_factory.mktemp("a folder")
    shutil.copy(archive, folder)
    rows, train = token_rows(8), {"max_steps": 3}
    write_job(folder, tiny_models["llama2"], rows, train=train, resources=TWO_RANKS)
    script = commands_under("getting-started.md", "On the machine that is to run it").replace(
        "traind-fetch-libtorch\n",
        f'"{sys.executable}" "$(command -v traind-fetch-libtorch)" --from "{wheels}"\n'
        'export LD_DEBUG=files LD_DEBUG_OUTPUT="$PWD/loader"\n',
    )
    run_script(script, cwd=folder, env={"PATH": "/usr/bin:/bin", "HOME": str(folder)})
    return folder


@pytest.fixture(scope="module")
def home(installed):
    return next(installed.glob("traind-*/bin")).parent


def test_it_trains_on_two_ranks(installed):
    output = Output(installed / "out")
    assert [step["step"] for step in output.metrics] == [1, 2, 3]
    assert [rank["rank"] for rank in output.summary["ranks"]] == [0, 1]
    assert (output.adapter / "adapter_model.safetensors").stat().st_size > 0


def test_it_loads_only_its_own_libraries_the_wheels_and_glibc(installed, home, wheels):
    trace = "".join(file.read_text() for file in installed.glob("loader.*"))
    loaded = {Path(path).resolve() for path in re.findall(r"calling init: (.+)", trace)}
    names = {path.name.partition(".so")[0] for path in loaded}
    assert {"libtorch_cuda", "libgrpc", "libucc_tl_ucp", "libuct_cma", "libstdc++"} <= names
    assert "libggml-base" in names
    foreign = [path for path in loaded if home not in path.parents and wheels not in path.parents]
    assert [path for path in foreign if not SYSTEMS.fullmatch(path.name.partition(".so")[0])] == []


def test_no_file_names_the_toolchain_or_needs_a_glibc_after_2_28(home):
    toolchain = os.environ["TRAIND_TOOLCHAIN"]
    files = [Path(folder, name) for folder, _, names in os.walk(home) for name in names]
    found = [file for file in files if file.read_bytes().startswith(b"\x7fELF")]
    assert home / "libexec/traind-rank" in found
    assert [file for file in files if toolchain.encode() in file.read_bytes()] == []
    needs = run(f"{toolchain}/bin/x86_64-conda-linux-gnu-objdump", "-p", *found).stdout
    assert max(int(minor) for minor in re.findall(r"GLIBC_2\.(\d+)", needs)) <= 28
    searched = re.findall(r"^ +R(?:UN)?PATH +(.+)", needs, re.M)
    assert all(path.startswith("$ORIGIN") for paths in searched for path in paths.split(":"))


@pytest.mark.parametrize("program", ["traind", "traind-worker", "traind-rank", "trainctl"])
def test_a_link_to_a_program_works_beside_other_libraries(archive, home, tmp_path, program):
    (tmp_path / program).symlink_to(home / "bin" / program)
    for library in ("libstdc++.so.6", "libcudart.so.13"):
        (tmp_path / library).write_text("of another version")
    env = {"LD_LIBRARY_PATH": str(tmp_path), "PATH": "/usr/bin:/bin"}
    name, version = run(tmp_path / program, "--version", env=env).stdout.split()
    assert (name, archive.name) == (program, f"traind-{version}-linux-x86_64.tar.gz")


def test_it_has_completions_the_schema_and_a_starter_job(home, tmp_path):
    env = {"PATH": f"{home}/bin:/usr/bin:/bin", "HOME": str(tmp_path)}
    for shell in ("bash", "zsh", "fish"):
        (script,) = home.glob(f"share/{shell}*/*/*trainctl*")
        assert script.read_text() == run("trainctl", "completion", shell, env=env).stdout
    assert (home / "share/traind/configs/job.schema.json").exists()
    run("trainctl", "init", env=env, cwd=tmp_path)
    assert (tmp_path / "job.yaml").exists()


def test_cmake_finds_the_client_library_in_it(home, tmp_path):
    example = ("-S", ROOT / "client/example", "-B", tmp_path, "-G", "Ninja")
    run("cmake", *example, f"-DCMAKE_PREFIX_PATH={home}")
    link = run("ninja", "-C", tmp_path, "-t", "commands").stdout.splitlines()[-1]
    assert f"{home}/lib/traind/" in link
    assert f"{os.environ['TRAIND_TOOLCHAIN']}/lib/libcrypto.so" in link


def test_a_job_without_libtorch_names_the_cure(home, tmp_path, tiny_models):
    bare = tmp_path / "bare"
    shutil.copytree(home, bare, copy_function=os.link, ignore=shutil.ignore_patterns("wheels"))
    job = write_job(tmp_path, tiny_models["llama2"], token_rows(8), resources={"max_retries": 0})
    failed = run(bare / "bin/trainctl", "submit", job, env={"HOME": str(tmp_path)}, code=1)
    assert f"run {bare}/bin/traind-fetch-libtorch" in failed.stderr


def test_packaging_refuses_a_bad_argument_and_an_existing_folder(tmp_path):
    script = ROOT / "toolchain/package/package.sh"
    assert "unknown argument: --al" in run(script, "--al", code=2).stderr
    assert "--out needs a folder" in run(script, "--out", code=2).stderr
    assert "exists already" in run(script, "--unpacked", "--out", tmp_path, code=2).stderr
