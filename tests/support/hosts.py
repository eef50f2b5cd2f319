"""Hosts of a test's own: namespaces with a private folder each, joined by a bridge that is itself
in a namespace. Nothing here touches the machine's interfaces, routes or mounts."""

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, command_line
from tests.support.trainctl import Trainctl, clean_environment

SPACES = ("--net", "--mount", "--ipc", "--uts", "--pid")
IP = shutil.which("ip", path=os.environ["PATH"] + ":/usr/sbin:/sbin")


class Host:
    """Its namespaces, and every process in them, last until it is closed or the test run dies."""

    def __init__(self, outer=None):
        """Within `outer`'s user namespace, or else a new one."""
        if not (IP and shutil.which("unshare") and shutil.which("nsenter")):
            pytest.skip("test hosts need iproute2 and util-linux")
        user = outer.entry("--user") if outer else []
        unshare = ["unshare", *([] if outer else ["--user", "--map-root-user"]), *SPACES]
        self._keeper = subprocess.Popen(
            [*user, *unshare, "--fork", "--mount-proc", "sh", "-c", "echo ready; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )
        if not self._keeper.stdout.readline():
            pytest.skip(f"namespaces cannot be made here: {self._keeper.communicate()[1]}")
        self.pid = self._keeper.pid
        self.ip("link set dev lo up")

    def close(self):
        self._keeper.communicate()

    def entry(self, *spaces):
        return ["nsenter", f"--target={self.pid}", "--preserve-credentials", *spaces]

    def inside(self):
        """The words before a command that is to run on this host."""
        processes = f"--pid=/proc/{self.pid}/ns/pid_for_children"
        return self.entry("--user", *SPACES[:-1], processes)

    def run(self, *command):
        words = [*self.inside(), *map(str, command)]
        return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout

    def ip(self, words):
        return self.run(IP, *words.split())

    def mount_empty(self, folder, size="256m"):
        self.run("mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder)

    def path(self, path):
        """Where the test finds what this host has at `path`."""
        return Path(f"/proc/{self.pid}/root{path}")

    def received_bytes(self):
        (link,) = json.loads(self.ip("-json -stats link show dev eth0"))
        return link["stats64"]["rx"]["bytes"]

    def programs(self):
        names = self.path("/proc").glob("[0-9]*/comm")
        return subprocess.run(["cat", *names], capture_output=True, text=True).stdout.split()


@dataclass
class HostedTrainctl(Trainctl):
    host: Host | None = None

    def command(self):
        # In no other process namespace, so that a signal reaches trainctl itself.
        return [*self.host.entry("--user", "--net"), *super().command()]


class HostedCluster(Cluster):
    """The coordinator and trainctl are on `hub`, as are workers with no other host."""

    def __init__(self, hub, folder, model_root, **options):
        self.hub = self._host = hub
        self._env = {}
        super().__init__(folder, model_root, workers=0, **options)

    def start_coordinator(self, listen="127.0.0.1:0"):
        super().start_coordinator(listen)
        self.trainctl = HostedTrainctl(self.trainctl.state_home, self.address, host=self.hub)

    def add_worker_on(self, host, slots=1, env=None):
        self._host, self._env = host, env or {}
        try:
            return self.add_worker(slots)
        finally:
            self._host, self._env = self.hub, {}

    def close(self):
        """The processes end with their hosts."""

    def _spawn(self, binary, name, flags, env=None):
        with (self.folder / f"{name}.log").open("a") as log:
            return subprocess.Popen(
                [*self._host.inside(), *command_line(binary, flags)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=clean_environment() | (env or {}) | self.env | self._env,
            )


class Network:
    """A context manager: `hub`, which has the bridge, and `hosts` on it. Each of those has an empty
    folder of its own at `private`."""

    HUB_ADDRESS = "10.77.0.1"

    def __init__(self, count, private):
        self.hub = Host()
        self.hosts = []
        try:
            self.hub.ip("link add name bridge0 address 02:00:00:00:00:01 type bridge")
            self.hub.ip(f"address add {self.HUB_ADDRESS}/24 dev bridge0")
            self.hub.ip("link set dev bridge0 up")
            for index in range(count):
                self._add_host(index, private)
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for host in [*self.hosts, self.hub]:
            host.close()

    def unplug(self, index):
        """Its packets are dropped, and its link stays up."""
        self.hub.ip(f"link set dev port{index} nomaster")

    def plug(self, index):
        self.hub.ip(f"link set dev port{index} master bridge0")

    def isolate(self, *indices, on=True):
        """These no longer reach each other, and still reach the hub and the rest."""
        for index in indices:
            state = "on" if on else "off"
            self.hub.ip(f"link set dev port{index} type bridge_slave isolated {state}")

    def _add_host(self, index, private):
        host = Host(self.hub)
        self.hosts.append(host)
        for folder in (private, "/dev/shm"):
            host.mount_empty(folder)
        # Outside the hub's process namespace, where the host's id means something.
        pair = f"link add name port{index} up type veth peer name eth0 netns {host.pid}"
        subprocess.run([*self.hub.entry("--user", "--net"), IP, *pair.split()], check=True)
        self.plug(index)
        host.ip(f"address add 10.77.0.{index + 2}/24 dev eth0")
        host.ip("link set dev eth0 up")
        # UCX finds its interfaces there.
        host.run("mount", "-t", "sysfs", "sysfs", "/sys")
