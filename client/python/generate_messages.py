"""Compiles the protos into src/traind/v1. The build, the linters and the tests each run it."""

import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent
# A source distribution has a copy of its own.
PROTOS = HERE / "proto" if (HERE / "proto").is_dir() else HERE / "../../proto"

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as out:
        command = [sys.executable, "-m", "grpc_tools.protoc", "--proto_path=."]
        command += [f"--python_out={out}", f"--pyi_out={out}"]
        command += [str(file.relative_to(PROTOS)) for file in PROTOS.glob("traind/v1/*.proto")]
        subprocess.run(command, cwd=PROTOS, check=True)
        # The tests may be reading these files while the linters run.
        for file in Path(out).glob("traind/v1/*"):
            kept = HERE / "src" / file.relative_to(out)
            if not kept.exists() or kept.read_bytes() != file.read_bytes():
                kept.write_bytes(file.read_bytes())
