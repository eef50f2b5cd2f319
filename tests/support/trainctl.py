"""Runs the real trainctl."""

import json
import os
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

BIN = Path(__file__).resolve().parents[2] / "build" / "bin"


def clean_environment():
    """Without the settings by which the user reaches a coordinator of their own."""
    theirs = ("TRAIND_SERVER", "TRAIND_TLS", "TRAIND_TOKEN")
    return {key: value for key, value in os.environ.items() if not key.startswith(theirs)}


def program(name):
    path = BIN / name
    assert path.exists(), f"{path} is missing; run ./dev build"
    return str(path)


@dataclass
class Trainctl:
    """trainctl with a state folder of its own; on a private cluster unless it has a server."""

    state_home: Path
    server: str | None = None
    env: dict[str, str] = field(default_factory=dict)

    def environment(self, extra=None):
        env = clean_environment()
        env["XDG_STATE_HOME"] = str(self.state_home)
        if self.server:
            env["TRAIND_SERVER"] = self.server
        return env | self.env | (extra or {})

    def command(self):
        return [program("trainctl")]

    def start(self, *args, env=None, **popen):
        """Starts it and returns. The caller waits for it."""
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        }
        return subprocess.Popen(
            [*self.command(), *map(str, args)],
            env=self.environment(env),
            **({"text": True} | streams | popen),
        )

    def __call__(self, *args, code=0, timeout=180, env=None, **popen):
        """Runs it to its end. It must exit with `code`, unless that is None."""
        with self.start(*args, env=env, **popen) as process:
            try:
                out, err = process.communicate(timeout=timeout)
            except BaseException:
                process.kill()
                raise
        assert code in (None, process.returncode), f"exit {process.returncode}:\n{out}\n{err}"
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def refusal(self, *args, code=1, **options):
        """It must fail. Returns the reason."""
        stderr = self(*args, "--json", code=code, **options).stderr
        return json.loads(stderr.splitlines()[-1])["reason"]

    def json_lines(self, *args, **options):
        lines = self(*args, "--json", **options).stdout.split("\n")
        return [json.loads(line) for line in lines if line]
