"""The dashboard of the whole service."""

from grafana_foundation_sdk.builders.dashboard import Dashboard, Row
from grafana_foundation_sdk.models.dashboard import DynamicConfigValue, VariableOption

from deploy.grafana import job
from deploy.grafana.panels import board, curves, label_variable, listing, number


def _series(name: str, *matchers: str) -> str:
    return "traind_" + name + "{" + ", ".join(['namespace=~"$namespace"', *matchers]) + "}"


def _rate(name: str) -> str:
    return f"rate({_series(name)}[$__rate_interval])"


def _jobs(state: str) -> str:
    return "sum(" + _series("jobs", f'state="{state}"') + ")"


def _add_headline(cluster: Dashboard) -> None:
    cluster.with_panel(number("Running jobs", _jobs("RUNNING")))
    cluster.with_panel(number("Queued jobs", _jobs("QUEUED")))
    cluster.with_panel(number("Workers", f"sum({_series('workers')})"))
    cluster.with_panel(number("Free slots", f"sum({_series('free_slots')})"))
    cluster.with_panel(number("Slots waited for", f"sum({_series('wanted_slots')})"))
    cluster.with_panel(number("Tokens a second", f"sum({_rate('tokens_total')})", "short"))


def _add_jobs(cluster: Dashboard) -> None:
    cluster.with_row(Row("Jobs"))
    done = f"max by (job_id) ({_series('job_step')} / {_series('job_planned_steps')})"
    named = f"max by (job_id, name) ({_series('job_info')}) * on (job_id) group_left () {done}"
    url = f"/d/{job.UID}?var-job_id=${{__value.raw}}&${{datasource:queryparam}}"
    link = DynamicConfigValue(id_val="links", value=[{"title": "Open this job", "url": url}])
    jobs = listing("Running or just stopped", named, "progress", "percentunit")
    cluster.with_panel(jobs.override_by_name("job_id", [link]))
    unended = _series("jobs", 'state=~"QUEUED|PREPARING|RUNNING|PAUSED"')
    states = {"{{state}}": f"sum by (state) ({unended})"}
    cluster.with_panel(curves("Queue", "Jobs that have not ended.", "none", states).min(0))
    speed = {"tokens a second": f"sum({_rate('tokens_total')})"}
    cluster.with_panel(curves("Throughput", "Of all jobs.", "short", speed).min(0))
    restarts = {"{{reason}}": f"sum by (reason) ({_series('restarts_total')})"}
    about = "Jobs that were cut short and queued again, since the coordinator started."
    cluster.with_panel(curves("Restarts", about, "none", restarts).min(0))


def _add_workers(cluster: Dashboard) -> None:
    cluster.with_row(Row("Workers"))
    slots = {
        "{{device}} " + legend: f"sum by (device) ({_series(name)})"
        for legend, name in [
            ("in all", "slots"),
            ("free", "free_slots"),
            ("wanted", "wanted_slots"),
        ]
    }
    about = "Wanted slots are those that queued jobs wait for."
    cluster.with_panel(curves("Slots", about, "none", slots).min(0))
    workers = {
        "with a lease": f"sum({_series('workers')})",
        "lost": f"sum({_series('workers_lost_total')})",
    }
    about = "Losses are counted since the coordinator started."
    cluster.with_panel(curves("Workers and losses", about, "none", workers).min(0))
    memory = {"{{instance}}": _series("worker_available_host_bytes")}
    cluster.with_panel(curves("Free host memory", "By worker.", "bytes", memory).min(0))


def _add_service(cluster: Dashboard) -> None:
    cluster.with_row(Row("Service"))
    buckets = f"sum by (method, le) ({_rate('rpc_duration_seconds_bucket')})"
    latency = {"{{method}}": f"histogram_quantile(0.99, {buckets})"}
    about = "The 99th percentile, without streams and long polls."
    cluster.with_panel(curves("RPC latency", about, "s", latency).min(0))
    calls = {"{{code}}": f"sum by (code) ({_rate('rpcs_total')})"}
    cluster.with_panel(curves("RPCs by outcome", "", "reqps", calls).min(0))
    used = f"1 - {_series('disk_free_bytes')} / {_series('disk_size_bytes')}"
    disks = curves("Disk used", "", "percentunit", {"{{folder}} on {{instance}}": used})
    cluster.with_panel(disks.min(0).max(1))


def cluster_dashboard() -> Dashboard:
    # Outside Kubernetes there is no such label, and .* matches its absence.
    namespace = label_variable("Namespace", "traind_workers", "namespace")
    namespace.include_all(True).all_value(".*").current(VariableOption(text="All", value="$__all"))
    cluster = board("traind-cluster", "traind: cluster").with_variable(namespace)
    _add_headline(cluster)
    _add_jobs(cluster)
    _add_workers(cluster)
    _add_service(cluster)
    return cluster
