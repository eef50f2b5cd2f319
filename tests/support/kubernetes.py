"""A real Kubernetes control plane on loopback. It has no kubelet; see pods.py."""

import json
import os
import secrets
import shutil
import ssl
import subprocess
import urllib.request
from contextlib import ExitStack, suppress

from tests.support.certificates import Authority
from tests.support.cluster import wait_until
from tests.support.processes import free_port, stop
from tests.support.shell import ROOT, run, run_script

CHART = ROOT / "deploy/helm/traind"


def tool(name):
    assert shutil.which(name), f"{name} is missing; ./dev test installs it"
    return name


class Kubernetes(ExitStack):
    """A context manager. Its commands see nothing of the user's own clusters."""

    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder)}
        self.env["KUBECONFIG"] = str(folder / "kubeconfig")
        self._authority = Authority(folder / "tls")
        self._trust = ssl.create_default_context(cafile=self._authority.file)
        self._token = secrets.token_hex()
        self._port = free_port()
        self._processes = {}
        try:
            self._write_kubeconfig()
            self._start_api_server(self._start_etcd())
            self._start_controllers()
        except BaseException:
            self.close()
            raise

    def api(self, path, body=None):
        """GETs a path, or POSTs to it."""
        with self._open(path, body and json.dumps(body).encode()) as response:
            return json.load(response)

    def items(self, namespace, kind, group="api/v1"):
        """By name."""
        listed = self.api(f"/{group}/namespaces/{namespace}/{kind}")["items"]
        return {item["metadata"]["name"]: item for item in listed}

    def kubectl(self, *words, **options):
        return run(tool("kubectl"), *words, env=self.env, **options)

    def helm(self, *words, **options):
        return run(tool("helm"), *words, env=self.env, **options)

    def script(self, text, folder):
        return run_script(text, env=self.env, cwd=folder)

    def _open(self, path, data=None):
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"https://127.0.0.1:{self._port}{path}", data, headers)
        opener = urllib.request.build_opener(
            urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=self._trust)
        )
        return opener.open(request, timeout=30)

    def _spawn(self, name, flags):
        words = [f"--{flag}={value}" for flag, value in flags.items()]
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen([tool(name), *words], stdout=log, stderr=log, env=self.env)
        self._processes[name] = process
        # They hold nothing worth a graceful stop, which takes the API server seconds.
        self.callback(stop, process, seconds=0)

    def _write_kubeconfig(self):
        cluster = {
            "server": f"https://127.0.0.1:{self._port}",
            "certificate-authority": str(self._authority.file),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        (self.folder / "kubeconfig").touch(0o600)
        (self.folder / "kubeconfig").write_text(json.dumps(config))

    def _start_etcd(self):
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        flags = {
            "data-dir": self.folder / "etcd",
            "listen-client-urls": client,
            "advertise-client-urls": client,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
        }
        self._spawn("etcd", flags)
        return client

    def _start_api_server(self, etcd):
        pair = self._authority.issue()
        (self.folder / "tokens.csv").write_text(f"{self._token},test,test,system:masters\n")
        flags = {
            "etcd-servers": etcd,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "endpoint-reconciler-type": "none",
            "secure-port": self._port,
            "tls-cert-file": pair["tls-cert"],
            "tls-private-key-file": pair["tls-key"],
            "token-auth-file": self.folder / "tokens.csv",
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": pair["tls-cert"],
            "service-account-signing-key-file": pair["tls-key"],
            "service-cluster-ip-range": "10.96.0.0/24",
            # No kubelet will ever report a node as ready.
            "disable-admission-plugins": "TaintNodesByCondition",
        }
        self._spawn("kube-apiserver", flags)
        wait_until(self._is_ready, "the API server", seconds=180)

    def _is_ready(self):
        for name, process in self._processes.items():
            assert process.poll() is None, (self.folder / f"{name}.log").read_text()[-3000:]
        with suppress(OSError), self._open("/readyz"):
            return True
        return False

    def _start_controllers(self):
        flags = {"kubeconfig": self.env["KUBECONFIG"], "secure-port": 0, "leader-elect": "false"}
        self._spawn("kube-scheduler", flags)
        controllers = "statefulset-controller,serviceaccount-controller"
        self._spawn("kube-controller-manager", flags | {"controllers": controllers})
