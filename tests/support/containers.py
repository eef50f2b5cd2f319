"""Runs what a container would as a local process, with its paths mapped to a folder and its
addresses to loopback. As root it takes the container's user, so that permissions count."""

import os
import re
import subprocess
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from tests.support.processes import free_port

IS_ROOT = os.geteuid() == 0


def give(path, mode, user=0, group=0):
    if IS_ROOT:
        os.chown(path, user, group)
    path.chmod(mode)
    return path


@dataclass
class Container:
    name: str
    # The root of its image.
    image: Path
    log_file: Path
    user: int
    groups: list[int]
    # By their paths in the container.
    mounts: dict[str, Path]
    # By their numbers in the container.
    ports: dict[int, int] = field(default_factory=lambda: defaultdict(free_port))
    # The local address of each HOST:PORT that it may dial.
    peers: dict[str, str] = field(default_factory=dict)
    process: subprocess.Popen | None = None

    def local_path(self, path):
        places = self.mounts | {"/opt/traind": self.image / "opt/traind"}
        for inside, outside in places.items():
            if Path(path).is_relative_to(inside):
                return str(outside / Path(path).relative_to(inside))
        raise AssertionError(f"{path} is in neither the image nor a volume of {self.name}")

    def local(self, word):
        flag, value = re.fullmatch(r"(--[\w-]+=)?(.*)", word, re.S).groups("")
        if value.startswith("/"):
            return flag + self.local_path(value)
        if address := re.fullmatch(r"([\w.-]+):(\d+)", value):
            own = address[1] == "0.0.0.0"
            return flag + (f"127.0.0.1:{self.ports[int(address[2])]}" if own else self.peers[value])
        return re.sub(r"(?<=/dev/tcp/127.0.0.1/)\d+", lambda n: str(self.ports[int(n[0])]), word)

    def popen(self, command, env, **streams):
        path = f"{self.local_path('/opt/traind/bin')}:/usr/bin:/bin"
        local_env = {name: self.local(value) for name, value in ({"TMPDIR": "/tmp"} | env).items()}
        identity = {"user": self.user, "group": self.groups[0], "extra_groups": self.groups}
        return subprocess.Popen(
            [self.local(word) for word in command],
            env={"PATH": path} | local_env,
            cwd=self.image,
            stdin=subprocess.DEVNULL,
            **(identity if IS_ROOT else {}),
            **streams,
        )

    def start(self, command, env):
        with self.log_file.open("a") as log:
            self.process = self.popen(command, env, stdout=log, stderr=log)

    def log(self):
        return self.log_file.read_text(errors="replace")

    def check_running(self):
        assert self.process.poll() is None, f"{self.name} ended:\n{self.log()}"
