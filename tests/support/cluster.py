"""A real coordinator and real workers, on loopback."""

import json
import os
import signal
import subprocess
import time

from tests.support.trainctl import Trainctl, program


def wait_until(condition, what, seconds=60):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return value


class Cluster:
    """A context manager. `coordinator` and `workers` are Popen objects, with logs in `folder`."""

    def __init__(self, folder, model_root, workers=1, slots=3, env=None, flags=None):
        """`flags` are the coordinator's, as in {"worker-timeout": 2}."""
        self.flags = flags or {}
        self.folder = folder
        self.model_root = model_root
        self.env = env or {}
        self.workers = []
        self._processes = []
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
        self.trainctl = Trainctl(self.folder / "client", server=self.address)

    def add_worker(self, slots=3):
        """Returns once the coordinator lists it."""
        name = f"worker-{len(self.workers)}"
        flags = {
            "server": self.address,
            "name": name,
            "device": "cpu",
            "slots": slots,
            "model-root": self.model_root,
            "work-dir": self.folder / name,
        }
        worker = self._spawn("traind-worker", name, flags)
        self.workers.append(worker)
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
            process.terminate()
            try:
                process.wait(timeout=20)
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _spawn(self, binary, name, flags):
        arguments = [word for key, value in flags.items() for word in (f"--{key}", str(value))]
        with (self.folder / f"{name}.log").open("a") as log:
            process = subprocess.Popen(
                [program(binary), *arguments],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | self.env,
            )
        self._processes.append(process)
        return process

    def _wait_for(self, process, name, condition):
        wait_until(lambda: process.poll() is not None or condition(), name)
        assert process.poll() is None, f"{name} ended:\n{self.log(name)}"
