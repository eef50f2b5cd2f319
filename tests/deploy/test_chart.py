"""What Helm alone can tell of the chart."""

import json
import os
import re

import pytest
import yaml

from tests.support.cluster import Cluster
from tests.support.jobs import token_rows, write_job
from tests.support.kubernetes import CHART, tool
from tests.support.recovery import Job, blob
from tests.support.shell import ROOT, run
from tests.support.trainctl import BIN

# The chart's own would cost two RSA keys for each rendering.
OWN_TLS = ("--set", "tls.secretName=tls")


@pytest.fixture
def helm(tmp_path):
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path)}
    return lambda *words, code=0: run(tool("helm"), *words, env=env, code=code)


def render(helm, *words, chart=CHART):
    """By kind and name."""
    items = yaml.safe_load_all(helm("template", "traind", chart, *OWN_TLS, *words).stdout)
    return {(item["kind"], item["metadata"]["name"]): item for item in items if item}


def test_helm_lints_it_and_its_version_is_the_programs(helm, trainctl):
    helm("lint", "--strict", CHART, *OWN_TLS)
    version = trainctl("--version").stdout.split()[-1]
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == version
    tags = re.findall(r"/traind(?:-worker)?:(\S+)", (ROOT / "docs/getting-started.md").read_text())
    assert set(tags) == {version}


BAD_VALUES = {
    "workers.replicas": 2,
    "worker.gpu": 4,
    "worker.gpus": -1,
    "worker.replicas": "two",
    "worker.sharedMemory": "16GiB",
    "worker.cache.size": "500m",
    "worker.drainSeconds": 86401,
    "worker.env.NCCL_IB_TC": 41,
    "worker.labels.pool": "$(POD_NAME)",
    "worker.modelClaims": ["../etc"],
    "worker.resources.requests.memory": "lots",
    "coordinator.retention": "30",
    "coordinator.service.type": "Ingress",
    "backup.schedule": "nightly",
    "backup.keep": 0,
    "userId": 0,
    "image.tag": "a:b",
    "tls.extraAddresses": ["example.com"],
    "tokens.extra": ["traind_0123 admin ada"],
    "hub.endpoint": "mirror.example.com",
    "s3.prefixes": ["bucket/folder"],
    "networkPolicy.clients": [{}],
    "monitoring.interval": 15,
}


@pytest.mark.parametrize("key", BAD_VALUES)
def test_the_schema_refuses_a_bad_value_by_its_name(helm, key):
    words = ("--set-json", f"{key}={json.dumps(BAD_VALUES[key])}")
    complaint = helm("template", CHART, *words, code=1).stderr
    assert "don't meet the specifications of the schema" in complaint
    unknown = {"workers.replicas": "'workers'", "worker.gpu": "'gpu'"}
    assert unknown.get(key, "/" + key.replace(".", "/")) in complaint


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ("worker.gpus=2,worker.slots=3", "worker.slots is more than worker.gpus"),
        ("worker.gpus=0,rdma.resource=rdma/ib", "only ranks on GPUs use RDMA"),
        ("backup.schedule=@daily", "needs backup.claim"),
        ("s3.secretName=aws", "s3.prefixes is empty"),
        ("tls.extraNames={head}", "do nothing beside tls.secretName"),
        (f"tokens.secretName=own,tokens.extra={{sha256:{'0' * 64} admin a}}", "does nothing"),
    ],
)
def test_values_that_contradict_each_other_are_refused(helm, values, complaint):
    assert complaint in helm("template", CHART, *OWN_TLS, "--set", values, code=1).stderr


def test_no_clients_or_scrapers_means_nobody_rather_than_everybody(helm):
    chart = render(helm, "--set-json", 'networkPolicy={"clients":[],"scrapers":[]}')
    workers = chart["StatefulSet", "traind-worker"]["spec"]["selector"]
    for name in ("traind-coordinator", "traind-worker"):
        (rule,) = chart["NetworkPolicy", name]["spec"]["ingress"]
        assert rule["from"] == [{"podSelector": workers}]


def test_a_scheduled_backup_drops_the_oldest_only_once_it_has_succeeded(helm, tmp_path):
    values = "backup.schedule=@daily,backup.claim=safe,backup.keep=2"
    chart = render(helm, "--set", values)
    pod = chart["CronJob", "traind-backup"]["spec"]["jobTemplate"]["spec"]["template"]
    callers = chart["NetworkPolicy", "traind-coordinator"]["spec"]["ingress"][0]["from"]
    assert {"podSelector": {"matchLabels": pod["metadata"]["labels"]}} in callers

    backups = tmp_path / "backups"
    before = {"lost+found", "traind-20000101T000000Z", "traind-20000102T000000Z"}
    for name in (*before, "unfinished/blobs"):
        (backups / name).mkdir(parents=True)
    (container,) = pod["spec"]["containers"]
    env = {each["name"]: each["value"] for each in container["env"]}
    with Cluster(tmp_path / "cluster", tmp_path, workers=0, secure=True) as cluster:
        token = tmp_path / "token"
        env |= {"PATH": f"{BIN}:/usr/bin:/bin", "BACKUPS": str(backups)}
        env |= {"TRAIND_SERVER": cluster.address, "TRAIND_TOKEN_FILE": str(token)}
        env |= {"TRAIND_TLS_CA": str(cluster.authority.file)}
        token.write_text(cluster.tokens["worker"])
        run(*container["command"], env=env, code=1)
        assert {path.name for path in backups.iterdir()} == before
        token.write_text(cluster.tokens["admin"])
        job = Job(cluster, write_job(tmp_path / "job", "lab/unused", token_rows(2)))
        rows = blob(cluster, job.get()["inputs"]["train"])
        lost = rows.rename(tmp_path / "lost")
        for _ in range(2):
            run(*container["command"], env=env, code=1)
        assert {path.name for path in backups.iterdir()} == before | {"incomplete"}
        assert (backups / "incomplete/traind.db").exists()
        lost.rename(rows)
        run(*container["command"], env=env)
    *kept, newest = sorted(backups.iterdir())
    assert [path.name for path in kept] == ["incomplete", "lost+found", "traind-20000102T000000Z"]
    assert (newest / "traind.db").exists()


def test_values_from_before_there_were_backups_still_render(helm):
    assert ("CronJob", "traind-backup") not in render(helm, "--set", "backup=null")


def test_an_autoscaler_can_own_the_number_of_workers(helm):
    def workers(replicas):
        return render(helm, "--set", f"worker.replicas={replicas}")["StatefulSet", "traind-worker"]

    assert "replicas" not in workers("null")["spec"]
    assert workers(0)["spec"]["replicas"] == 0


@pytest.mark.parametrize(
    ("values", "limit"),
    [
        ("worker.gpus=8", "256Gi"),
        ("worker.gpus=1", "64Gi"),
        ("worker.resources.requests=null", "256Gi"),
        ("worker.resources.requests.memory=100Gi", "100Gi"),
        ("worker.resources.requests.memory=100Gi,worker.resources.limits.memory=1Ti", "1Ti"),
    ],
)
def test_a_worker_always_has_a_memory_limit(helm, values, limit):
    workers = render(helm, "--set", values)["StatefulSet", "traind-worker"]
    (container,) = workers["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["limits"]["memory"] == limit


@pytest.mark.parametrize(
    ("values", "limit"),
    [
        ("worker.cache.persistent=false", "250Gi"),
        ("worker.cache.size=1.5T", "0.75T"),
        ("worker.env.TRAIND_MODEL_CACHE_SIZE=400Gi", "400Gi"),
    ],
)
def test_downloads_may_take_half_of_a_workers_cache(helm, values, limit):
    workers = render(helm, "--set", values)["StatefulSet", "traind-worker"]
    (container,) = workers["spec"]["template"]["spec"]["containers"]
    assert {"name": "TRAIND_MODEL_CACHE_SIZE", "value": limit} in container["env"]


def test_a_packaged_chart_carries_the_rules_and_dashboards(helm, tmp_path):
    helm("package", CHART, "--destination", tmp_path)
    (packaged,) = tmp_path.glob("*.tgz")
    values = "monitoring.rules=true,monitoring.dashboards=true"
    chart = render(helm, "--set", values, chart=packaged)
    rules = yaml.safe_load((ROOT / "deploy/prometheus/rules.yaml").read_text())
    assert chart["PrometheusRule", "traind"]["spec"] == rules
    assert chart["ConfigMap", "traind-dashboards"]["data"] == {
        f"traind-{name}": (ROOT / "deploy/grafana/dashboards" / name).read_text()
        for name in ("job.json", "cluster.json")
    }
