"""A real Prometheus scrapes a real job, and answers the queries of the dashboards and alerts."""

import json
import math
import re
import shutil
import socket
import subprocess
from collections import defaultdict
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import grpc
import pytest
import yaml

from deploy.grafana.generate import generate
from tests.support.cluster import Cluster, wait_until
from tests.support.jobs import Output, token_rows, write_job
from tests.support.preferences import REWARDS, learnable_job
from tests.support.prometheus import Prometheus, read_url

ROOT = Path(__file__).resolve().parents[2]
DASHBOARDS = sorted((ROOT / "deploy/grafana/dashboards").glob("*.json"))
RULES = ROOT / "deploy/prometheus/rules.yaml"
# A job's name can hold no line break, so this one ends in a backslash and an n. A worker's can.
NAME = r'</script><b>"x"\n'
WORKER_NAME = '</script><b>"x"\nforged 1'
SHOWN_WORKER_NAME = WORKER_NAME.replace("\n", r"\n")

needs_promtool = pytest.mark.skipif(
    not shutil.which("promtool"), reason="promtool, of Debian's prometheus, is not on the path"
)


def promtool(*words, **options):
    result = subprocess.run(["promtool", *words], capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr


def as_served(number):
    """prometheus-cpp writes 16 significant digits."""
    return float(f"{number:.16g}")


def panel_queries():
    return [
        pytest.param(target, id=f"{path.stem}: {panel['title']}: {target['refId']}")
        for path in DASHBOARDS
        for panel in json.loads(path.read_text())["panels"]
        if panel["type"] != "row"
        for target in panel["targets"]
    ]


@dataclass
class Scraped:
    cluster: Cluster
    prometheus: Prometheus
    id: str
    output: Output
    # What the coordinator and the worker served once the job had stopped.
    pages: list[str]

    def series(self, name):
        return f'traind_{name}{{job_id="{self.id}"}}'

    def names(self):
        return set(re.findall(r"^# TYPE (traind_\w+)", "".join(self.pages), re.MULTILINE))


def run_until_scraped(cluster, prometheus, job_file):
    """Stops the job once several of its steps, and every rank, have been scraped."""
    job = cluster.trainctl("submit", job_file, "--detach").stdout.strip()
    for condition in [
        "changes(traind_job_loss[1h]) >= 5",
        "count(changes(traind_rank_wait_seconds_total[1h]) > 0) == 2",
    ]:
        wait_until(lambda condition=condition: prometheus.query(condition), condition)
    cluster.trainctl("cancel", job)
    wait_until(lambda: prometheus.query("traind_job_running == 0"), "the last values")
    return job


@pytest.fixture(scope="module")
def scraped(tmp_path_factory, tiny_models, model_root):
    folder = tmp_path_factory.mktemp("monitoring")
    with Cluster(folder / "cluster", model_root, workers=0) as cluster:
        addresses = folder / "worker.json"
        flags = {"name": WORKER_NAME, "metrics-listen": "127.0.0.1:0", "address-file": addresses}
        cluster.add_worker(flags=flags, wait=False)
        wait_until(addresses.exists, "the worker")
        targets = {
            "traind": cluster.metrics_address,
            "traind-worker": json.loads(addresses.read_text())["metrics"],
        }
        with Prometheus(folder / "prometheus", targets, RULES) as prometheus:
            job_file = write_job(
                folder,
                tiny_models["llama2"],
                token_rows(64),
                eval_rows=token_rows(4, seed=1),
                name=NAME,
                train={
                    "max_steps": 10**6,
                    "global_batch_size": 64,
                    "warmup_steps": 0,
                    "eval_every": 7,
                },
                resources={"ranks": 2, "sharding": "full_shard"},
            )
            prometheus.await_ready()
            wait_until(lambda: prometheus.query("sum(up) == 2"), "the first scrapes")
            job = run_until_scraped(cluster, prometheus, job_file)
            cluster.trainctl("fetch", job, "--out", folder / "out", code=None)
            pages = [read_url(f"http://{address}/metrics") for address in targets.values()]
            yield Scraped(cluster, prometheus, job, Output(folder / "out"), pages)


@pytest.fixture(scope="module")
def rewarded(tmp_path_factory, tiny_models, model_root):
    """A job under KTO, which has every reward, and an evaluation of it."""
    folder = tmp_path_factory.mktemp("kto")
    with (
        Cluster(folder / "cluster", model_root) as cluster,
        Prometheus(folder / "prometheus", {"traind": cluster.metrics_address}, RULES) as prometheus,
    ):
        job_file, output = (
            learnable_job(folder, tiny_models["llama2"], "kto"),
            Output(folder / "out"),
        )
        cluster.trainctl("submit", job_file)
        cluster.trainctl("eval", job_file)
        pages = [read_url(f"http://{cluster.metrics_address}/metrics")]
        prometheus.await_ready()
        wait_until(
            lambda: prometheus.query("count(traind_job_running == 0) == 2"), "the last values"
        )
        yield Scraped(cluster, prometheus, output.summary["id"], output, pages)


def ask(prometheus, target, job_id=""):
    """Runs a panel's query as Grafana would."""
    variables = {"$job_id": job_id, "$namespace": ".*", "$__rate_interval": "2s"}
    expression = re.sub(r"\$\w+", lambda name: variables[name[0]], target["expr"])
    if not target["instant"]:
        return prometheus.query_range(expression)
    return [row | {"values": [row["value"]]} for row in prometheus.query(expression)]


@pytest.mark.parametrize("target", panel_queries())
def test_every_panel_has_data(scraped, target):
    rows = ask(scraped.prometheus, target, scraped.id)
    values = [value for row in rows for value in row["values"]]
    assert any(math.isfinite(float(value)) for _, value in values)
    for label in re.findall(r"{{(\w+)}}", target["legendFormat"]):
        assert all(label in row["metric"] for row in rows)


@pytest.mark.parametrize("key", ["loss", "grad_norm", "learning_rate", "step_seconds"])
def test_every_sample_equals_its_line_of_metrics_jsonl(scraped, key):
    lines = {line["step"]: line for line in scraped.output.metrics}
    steps = scraped.prometheus.samples(scraped.series("job_step"))
    samples = scraped.prometheus.samples(scraped.series(f"job_{key}"))
    by_step = {steps[when]: value for when, value in samples.items() if when in steps}
    assert len(by_step) > 5
    assert by_step == {step: as_served(lines[step][key]) for step in by_step}
    assert max(by_step) == max(lines)


def test_the_last_evaluation_and_speed_are_the_outputs(scraped):
    lines = scraped.output.metrics
    evaluated = [line for line in lines if "eval_loss" in line][-1]
    for name, expected in {
        "job_eval_loss": evaluated["eval_loss"],
        "job_eval_token_accuracy": evaluated["eval_token_accuracy"],
        "job_eval_exact_match": evaluated["eval_exact_match"],
        "job_tokens_per_second": lines[-1]["tokens"] / lines[-1]["step_seconds"],
    }.items():
        values = scraped.prometheus.values(scraped.series(name), "job_id")
        assert values == {scraped.id: as_served(expected)}


def test_the_row_of_preferences_has_every_reward_and_a_supervised_job_none(rewarded, scraped):
    row = json.loads((ROOT / "deploy/grafana/dashboards/job.json").read_text())["panels"][-1]
    assert (row["title"], row["collapsed"]) == ("Preferences", True)
    shown = {}
    for target in (target for panel in row["panels"] for target in panel["targets"]):
        (series,) = ask(rewarded.prometheus, target | {"instant": True}, rewarded.id)
        shown[re.search(r"traind_job_(\w+)", target["expr"])[1]] = float(series["value"][1])
        assert ask(scraped.prometheus, target, scraped.id) == []
    keys = [prefix + name for name in REWARDS for prefix in ("", "eval_")]
    assert shown == {key: as_served(rewarded.output.metrics[-1][key]) for key in keys}


def test_layers_sum_up_deltas_jsonl(scraped):
    deltas, ratios = defaultdict(float), defaultdict(float)
    last = scraped.output.metrics[-1]["step"]
    for line in (line for line in scraped.output.deltas if line["step"] == last):
        layer = str(line["layer"])
        deltas[layer] = math.hypot(deltas[layer], line["a_delta"], line["b_delta"])
        ratios[layer] = max(ratios[layer], line["adapter_ratio"])
    assert len(deltas) == 3
    for name, expected in {"layer_adapter_delta": deltas, "layer_adapter_ratio": ratios}.items():
        values = scraped.prometheus.values(scraped.series(name), "layer")
        assert values == pytest.approx(dict(expected), rel=1e-6)


def test_each_rank_has_its_memory_and_times(scraped):
    for name in ["rank_peak_host_bytes", "rank_step_seconds", "rank_wait_seconds_total"]:
        values = scraped.prometheus.values(scraped.series(name), "rank")
        assert values.keys() == {"0", "1"}
        assert min(values.values()) > 0, name


def test_both_programs_measure_their_disks(scraped):
    size = shutil.disk_usage(scraped.cluster.folder).total
    sizes = scraped.prometheus.values("traind_disk_size_bytes", "folder")
    assert (sizes["state"], sizes["work"]) == (size, size)


def test_names_stay_text_in_labels_and_logs(scraped):
    assert scraped.prometheus.values("traind_job_info", "name") == {NAME: 1}
    assert scraped.prometheus.values("traind_rank_info", "worker") == {SHOWN_WORKER_NAME: 1}
    log = scraped.cluster.log("traind")
    assert f"job {scraped.id} QUEUED, named {NAME}\n" in log
    for text in (log, scraped.cluster.trainctl("logs", scraped.id).stdout):
        assert f"2 ranks on {SHOWN_WORKER_NAME}" in text
        assert "\nforged" not in text


def test_no_label_is_one_that_prometheus_sets(scraped):
    assert not [label for label in scraped.prometheus.api("labels") if "exported_" in label]


def test_calls_are_counted_but_unknown_methods_add_no_series(scraped):
    assert scraped.cluster.api.attempt("GetJob", job_id="nothing").code is not None
    options = [("grpc.enable_http_proxy", 0)]
    with grpc.insecure_channel(scraped.cluster.address, options) as channel:
        with pytest.raises(grpc.RpcError) as refusal:
            channel.unary_unary("/traind.v1.JobService/Invented")(b"")
        assert refusal.value.code() == grpc.StatusCode.UNIMPLEMENTED
    page = read_url(f"http://{scraped.cluster.metrics_address}/metrics")
    assert 'traind_rpcs_total{code="NOT_FOUND",method="GetJob"} 1\n' in page
    assert 'traind_rpc_duration_seconds_count{method="SubmitJob"} 1\n' in page
    assert "Invented" not in page


def test_idle_connections_neither_hold_up_a_scrape_nor_stay(coordinator):
    address = coordinator().metrics_address
    host, port = address.split(":")
    with ExitStack() as stack:
        # The time limit is below the 30 seconds after which the library itself would hang up.
        idle = [stack.enter_context(socket.create_connection((host, port), 20)) for _ in range(80)]
        idle[0].sendall(b"GET /met")
        with socket.create_connection((host, port), 20) as scrape:
            scrape.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert b"traind_disk_free_bytes" in scrape.makefile("rb").read()
        for connection in idle:
            assert b"traind_" not in connection.makefile("rb").read()


def test_the_rules_evaluate_and_a_healthy_job_trips_none(scraped):
    groups = scraped.prometheus.api("rules")["groups"]
    assert {rule["health"] for group in groups for rule in group["rules"]} == {"ok"}
    assert not scraped.prometheus.query_range('ALERTS{job_id!=""}')


def test_the_rules_use_only_metrics_that_exist(scraped):
    assert set(re.findall(r"traind_\w+", RULES.read_text())) <= scraped.names()


def test_the_manual_lists_exactly_the_metrics_that_exist(scraped, rewarded):
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert set(re.findall(r"`(traind_\w+)`", manual)) == scraped.names() | rewarded.names()


def test_the_committed_dashboards_are_the_generated_ones():
    stale = "run: ./dev exec python -m deploy.grafana.generate"
    assert {path: path.read_text() for path in DASHBOARDS} == generate(), stale


def test_no_headline_of_the_cluster_outlives_its_coordinator(tmp_path):
    panels = json.loads((ROOT / "deploy/grafana/dashboards/cluster.json").read_text())["panels"]
    targets = [panel["targets"][0] for panel in panels if panel["type"] == "stat"]
    with (
        Cluster(tmp_path / "cluster", tmp_path, workers=0) as cluster,
        Prometheus(tmp_path / "prometheus", {"traind": cluster.metrics_address}, RULES) as source,
    ):
        source.await_ready()
        wait_until(lambda: ask(source, targets[0]), "a scrape")
        cluster.coordinator.kill()
        wait_until(lambda: not any(ask(source, target) for target in targets), "no figures", 20)


@needs_promtool
def test_the_metrics_follow_the_naming_conventions(scraped, rewarded):
    for page in scraped.pages + rewarded.pages:
        lines = [line for line in page.splitlines(keepends=True) if "traind_" in line]
        promtool("check", "metrics", input="".join(lines))


@needs_promtool
def test_each_alert_fires_when_it_should():
    tests = RULES.with_name("rules_test.yaml")
    promtool("test", "rules", tests)
    promtool("check", "config", "--syntax-only", RULES.with_name("prometheus.yaml"))
    groups = yaml.safe_load(RULES.read_text())["groups"]
    cases = [
        case
        for test in yaml.safe_load(tests.read_text())["tests"]
        for case in test["alert_rule_test"]
    ]
    fired = {case["alertname"] for case in cases if case["exp_alerts"]}
    assert fired == {rule["alert"] for group in groups for rule in group["rules"]}
