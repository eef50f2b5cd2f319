"""Compiles the protos into src/traind/v1. The build, the linters and the tests each run it."""

import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# A source distribution has a copy of its own.
PROTOS = HERE / "proto" if (HERE / "proto").is_dir() else HERE / "../../proto"

if __name__ == "__main__":
    command = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
    command += [f"--python_out={HERE / 'src'}", f"--pyi_out={HERE / 'src'}"]
    command += [file.relative_to(PROTOS).as_posix() for file in PROTOS.glob("traind/v1/*.proto")]
    subprocess.run(command, cwd=PROTOS, check=True)
