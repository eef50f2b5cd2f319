"""A real coordinator and real workers, on loopback."""

import json
import signal
import subprocess
import time

from tests.support.api import Api
from tests.support.certificates import Authority
from tests.support.processes import stop
from tests.support.trainctl import Trainctl, clean_environment, program


def wait_until(condition, what, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


def command_line(binary, flags):
    """In `flags`, a list repeats its flag, and True gives it no value."""
    words = [program(binary)]
    for name, values in flags.items():
        for value in values if isinstance(values, list) else [values]:
            words += [f"--{name}"] if value is True else [f"--{name}", str(value)]
    return words


class Cluster:
    """A context manager. `coordinator` and `workers` are Popen objects, with logs in `folder`."""

    def __init__(self, folder, model_root, workers=1, slots=3, env=None, flags=None, secure=False):
        """`flags` are the coordinator's, as in {"worker-timeout": 2}. A secure cluster has TLS and
        tokens, and its `trainctl` and `api` are an admin's."""
        self.flags = flags or {}
        self.folder = folder
        self.model_root = model_root
        self.env = env or {}
        self.workers = []
        self._processes = []
        self.authority = Authority(folder / "tls") if secure else None
        self.tokens_file = folder / "tokens"
        # By name.
        self.tokens = {}
        if secure:
            self.flags = self.flags | self.authority.issue() | {"tokens-file": self.tokens_file}
            self.add_token("admin", "admin")
            self.add_token("worker", "worker")
        try:
            self.start_coordinator()
            for _ in range(workers):
                self.add_worker(slots)
        except BaseException:
            self.close()
            raise

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def start_coordinator(self, listen="127.0.0.1:0"):
        """To restart it, end `coordinator` and pass `address`."""
        self.folder.mkdir(parents=True, exist_ok=True)
        address_file = self.folder / "address.json"
        address_file.unlink(missing_ok=True)
        flags = {
            "listen": listen,
            "state-dir": self.folder / "state",
            "metrics-listen": "127.0.0.1:0",
            "address-file": address_file,
        }
        self.coordinator = self._spawn("traind", "traind", flags | self.flags)
        self._wait_for(self.coordinator, "traind", address_file.exists)
        addresses = json.loads(address_file.read_text())
        self.address = addresses["listen"]
        self.metrics_address = addresses["metrics"]
        self.trainctl = self.trainctl_of("admin")
        self.api = self.api_of("admin")

    def add_token(self, name, role):
        """A running coordinator takes a moment to notice it."""
        words = ("token", name, "--role", role, "--tokens-file", self.tokens_file)
        self.tokens[name] = Trainctl(self.folder / "client")(*words).stdout.strip()
        return self.tokens[name]

    def credentials(self, name):
        """The variables by which the holder of a token reaches the coordinator."""
        if not self.authority:
            return {}
        return {
            "TRAIND_TLS_CA": str(self.authority.file),
            "TRAIND_TOKEN": self.tokens.get(name, ""),
        }

    def trainctl_of(self, name):
        return Trainctl(self.folder / "client", self.address, self.credentials(name))

    def api_of(self, name):
        return Api(self.address, self.authority and self.authority.file, self.tokens.get(name))

    def add_worker(self, slots=3, flags=None, wait=True):
        """Returns once the coordinator lists it, unless `wait` is false."""
        name = f"worker-{len(self.workers)}"
        usual = {
            "server": self.address,
            "name": name,
            "device": "cpu",
            "slots": slots,
            "model-root": self.model_root,
            "work-dir": self.folder / name,
        }
        worker = self._spawn(
            "traind-worker", name, usual | (flags or {}), self.credentials("worker")
        )
        self.workers.append(worker)
        if wait:
            self._wait_for(
                worker, name, lambda: f'"{name}"' in self.trainctl("workers", "--json").stdout
            )
        return worker

    def log(self, name):
        """Of "traind", or of a worker such as "worker-0"."""
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def close(self):
        for process in reversed(self._processes):
            process.send_signal(signal.SIGCONT)  # A test may have frozen it.
            stop(process)

    def _spawn(self, binary, name, flags, env=None):
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                command_line(binary, flags),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=clean_environment() | (env or {}) | self.env,
            )
        self._processes.append(process)
        return process

    def _wait_for(self, process, name, condition):
        wait_until(lambda: process.poll() is not None or condition(), name)
        assert process.poll() is None, f"{name} ended:\n{self.log(name)}"
