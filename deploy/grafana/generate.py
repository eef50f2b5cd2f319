"""Writes dashboards/*.json. Run it as: ./dev exec python -m deploy.grafana.generate"""

from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard
from grafana_foundation_sdk.cog.encoder import JSONEncoder

from deploy.grafana.cluster import cluster_dashboard
from deploy.grafana.job import job_dashboard

FOLDER = Path(__file__).parent / "dashboards"


def _encode(builder: Dashboard) -> str:
    dashboard = builder.build()
    for number, panel in enumerate(dashboard.panels or [], start=1):
        panel.id_val = number
    return JSONEncoder(sort_keys=True, indent=2).encode(dashboard) + "\n"


def generate() -> dict[Path, str]:
    return {
        FOLDER / "job.json": _encode(job_dashboard()),
        FOLDER / "cluster.json": _encode(cluster_dashboard()),
    }


if __name__ == "__main__":
    for path, text in generate().items():
        path.write_text(text)
