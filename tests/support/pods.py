"""Does a kubelet's part for the pods of one namespace, with local processes for containers."""

import base64
import http.client
import re
import tempfile
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from tests.support.cluster import wait_until
from tests.support.containers import Container, give
from tests.support.processes import is_listening, stop


def selects(selector, item):
    return selector.items() <= item["metadata"].get("labels", {}).items()


def secret_value(secret, key):
    return base64.b64decode(secret["data"][key])


def port_number(container, port):
    named = {each["name"]: each["containerPort"] for each in container["ports"]}
    return named[port] if isinstance(port, str) else port


def project(folder, volume, secrets, group):
    """Each file is a link through ..data, which an update swaps, and is root's and the group's."""
    files = give(Path(tempfile.mkdtemp(prefix="..", dir=folder)), 0o755, group=group)
    for source in volume["sources"]:
        for item in source["secret"]["items"]:
            file = files / item["path"]
            file.write_bytes(secret_value(secrets[source["secret"]["name"]], item["key"]))
            give(file, volume["defaultMode"], group=group)
            with suppress(FileExistsError):
                (folder / item["path"]).symlink_to(f"..data/{item['path']}")
    (folder / "..new").symlink_to(files.name)
    (folder / "..new").replace(folder / "..data")


class Pod:
    def __init__(self, record, folder, images):
        self.record, self.spec, self.folder = record, record["spec"], folder
        self.name = record["metadata"]["name"]
        (self.container,) = self.spec["containers"]
        identity = self.spec["securityContext"]
        self.volume_group = identity.get("fsGroup", 0)
        self.volumes = {each["name"]: self._make_volume(each) for each in self.spec["volumes"]}
        self.local = Container(
            self.name,
            images / self.container["image"].split("/")[-1].split(":")[0],
            folder / f"{self.name}.log",
            identity["runAsUser"],
            [identity["runAsGroup"], self.volume_group],
            {m["mountPath"]: self.volumes[m["name"]] for m in self.container["volumeMounts"]},
        )

    def port(self, port):
        return self.local.ports[port_number(self.container, port)]

    def mount_secrets(self, secrets):
        for volume in self.spec["volumes"]:
            if "projected" in volume:
                folder = self.volumes[volume["name"]]
                project(folder, volume["projected"], secrets, self.volume_group)

    def start(self, secrets):
        self.mount_secrets(secrets)
        env = {}
        for source in self.container.get("envFrom", []):
            secret = secrets[source["secretRef"]["name"]]
            env |= {key: secret_value(secret, key).decode() for key in secret["data"]}
        env |= {each["name"]: self._value_of(each) for each in self.container.get("env", [])}
        words = self.container["command"] + self.container["args"]
        self.local.start([re.sub(r"\$\((\w+)\)", lambda m: env[m[1]], w) for w in words], env)

    def passes(self, probe_name):
        self.local.check_running()
        probe = self.container[probe_name]
        if "exec" in probe:
            with self.local.log_file.with_suffix(".probes").open("a") as log:
                return self.local.popen(probe["exec"]["command"], {}, stderr=log).wait() == 0
        if "tcpSocket" in probe:
            return is_listening(self.port(probe["tcpSocket"]["port"]))
        connection = http.client.HTTPConnection("127.0.0.1", self.port(probe["httpGet"]["port"]))
        with suppress(ConnectionError), closing(connection):
            connection.request("GET", probe["httpGet"]["path"])
            return connection.getresponse().status == 200
        return False

    def await_probe(self, probe_name):
        wait_until(lambda: self.passes(probe_name), f"the {probe_name} of {self.name}")

    def stop(self):
        return stop(self.local.process, self.spec["terminationGracePeriodSeconds"])

    def _make_volume(self, volume):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        folder = self.folder / (claim or f"{self.name}-{volume['name']}")
        folder.mkdir(parents=True, exist_ok=True)
        return give(folder, 0o755 if "projected" in volume else 0o2770, group=self.volume_group)

    def _value_of(self, variable):
        if "valueFrom" not in variable:
            return variable.get("value", "")
        section, key = variable["valueFrom"]["fieldRef"]["fieldPath"].split(".")
        # A pod whose claim nothing provides has no node.
        return self.record[section].get(key, "no-node")


class LocalPods(ExitStack):
    """A context manager, which stops the pods that it started. Claims stay in `folder`."""

    def __init__(self, kubernetes, namespace, folder, images):
        super().__init__()
        self._list = lambda kind: kubernetes.items(namespace, kind)
        self.pods = {name: Pod(pod, folder, images) for name, pod in self._list("pods").items()}
        self.addresses = {
            f"{name}.{namespace}.svc:{port['port']}": f"127.0.0.1:{pod.port(port['targetPort'])}"
            for name, service in self._list("services").items()
            for port in service["spec"]["ports"]
            for pod in self.pods.values()
            if selects(service["spec"]["selector"], pod.record)
        }

    def start(self, name):
        pod = self.pods[name]
        pod.local.peers = self.addresses
        pod.start(self._list("secrets"))
        self.callback(stop, pod.local.process)
        return pod

    def start_all(self):
        for pod in [self.start(name) for name in self.pods]:
            for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
                pod.await_probe(probe)

    def update_secrets(self):
        for pod in self.pods.values():
            pod.mount_secrets(self._list("secrets"))
