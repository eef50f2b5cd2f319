"""An S3 server, a gateway and a cluster for each module, and a job that uses them."""

import pytest

from tests.support.jobs import token_rows, write_job, write_rows
from tests.support.object_storage import add_worker, start_cluster
from tests.support.s3 import Gateway, S3Server


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    with S3Server(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def shared_gateway(s3):
    with Gateway(s3) as running:
        yield running


@pytest.fixture
def gateway(shared_gateway):
    shared_gateway.reset()
    yield shared_gateway
    shared_gateway.reset()


@pytest.fixture(scope="module")
def lab(tmp_path_factory, model_root, shared_gateway):
    """Only the second of its workers has prefixes."""
    with start_cluster(tmp_path_factory.mktemp("lab"), model_root, shared_gateway) as cluster:
        cluster.add_worker(slots=4)
        add_worker(cluster, shared_gateway)
        yield cluster


@pytest.fixture(scope="module")
def stored_model(s3, tiny_models):
    return s3.put_folder("team/tiny", tiny_models["llama2"])


@pytest.fixture
def out(request):
    """The key of a folder for this test's results."""
    return f"team/out/{request.node.originalname}"


@pytest.fixture
def job(tmp_path, s3, stored_model, out):
    """A short job that has everything in S3."""
    rows = write_rows(tmp_path / "rows.jsonl", token_rows(8)).read_bytes()
    return write_job(
        tmp_path / "job",
        stored_model,
        [],
        data={"train": s3.put("team/rows.jsonl", rows)},
        train={"max_steps": 2},
        output={"uri": f"s3://lab/{out}", "merged": True},
    )
