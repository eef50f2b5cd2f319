"""Clusters that reach S3 through a gateway, and what tests of their jobs share."""

from tests.support.cluster import Cluster
from tests.support.s3 import aws_environment

TEAM = "s3://lab/team"
ADAPTER = "adapter/adapter_model.safetensors"


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name[0] != "."]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def settings(**keys):
    """As flags; data_train stands for data.train."""
    return [f"--set={key.replace('_', '.', 1)}={value}" for key, value in keys.items()]


def start_cluster(folder, model_root, gateway, **options):
    """--s3-endpoint must win over the variable, which here bypasses the gateway."""
    env = aws_environment(gateway.server.url) | {"HF_HUB_CACHE": str(folder / "cache")}
    return Cluster(folder, model_root, workers=0, env=env, **options)


def add_worker(cluster, gateway):
    prefixes = [TEAM, "s3://absent/"]
    return cluster.add_worker(flags={"s3-prefix": prefixes, "s3-endpoint": gateway.url})
