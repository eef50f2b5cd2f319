"""A real Prometheus, on loopback."""

import json
import subprocess
import time
import urllib.parse
import urllib.request

import yaml

from tests.support.cluster import wait_until
from tests.support.processes import free_port

SCRAPE_SECONDS = 0.25


def read_url(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return answer.read().decode()


class Prometheus:
    """A context manager. `targets` has an address for each of its jobs."""

    def __init__(self, folder, targets, rules):
        interval = f"{int(SCRAPE_SECONDS * 1000)}ms"
        config = {
            "global": {"scrape_interval": interval, "evaluation_interval": interval},
            "rule_files": [str(rules)],
            "scrape_configs": [
                {"job_name": name, "static_configs": [{"targets": [address]}]}
                for name, address in targets.items()
            ],
        }
        folder.mkdir(parents=True)
        (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
        # Prometheus does not say which port it got.
        self.address = f"127.0.0.1:{free_port()}"
        self.start_time = time.time()
        self._log = folder / "log"
        with self._log.open("w") as log:
            command = ["prometheus", f"--web.listen-address={self.address}"]
            self._process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def await_ready(self):
        def ready():
            assert self._process.poll() is None, self._log.read_text()
            return "Server is ready" in self._log.read_text()

        wait_until(ready, "Prometheus")

    def api(self, path, **parameters):
        query = urllib.parse.urlencode(parameters)
        return json.loads(read_url(f"http://{self.address}/api/v1/{path}?{query}"))["data"]

    def query(self, expression):
        return self.api("query", query=expression)["result"]

    def query_range(self, expression):
        """Over its whole life."""
        span = {"start": self.start_time, "end": time.time(), "step": SCRAPE_SECONDS}
        return self.api("query_range", query=expression, **span)["result"]

    def values(self, expression, label):
        """The value now, by a label."""
        return {row["metric"][label]: float(row["value"][1]) for row in self.query(expression)}

    def samples(self, selector):
        """All that were scraped of one series, by their time."""
        [series] = self.query(f"{selector}[1h]")
        return {when: float(value) for when, value in series["values"]}
