"""Jobs that read from a real S3 server, and write there."""

import hashlib
import json
import shutil
import subprocess
import threading
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.certificates import Authority
from tests.support.checkpoints import save_as_meta, save_pickled
from tests.support.cluster import Cluster, command_line, wait_until
from tests.support.jobs import Output, token_rows, write_job, write_rows
from tests.support.models import save_random_model
from tests.support.recovery import Job
from tests.support.s3 import USERS, Gateway, S3Server, aws_environment
from tests.support.tokenizer import write_tokenizer
from tests.support.trainctl import clean_environment

ROWS = [{"prompt": "What is the sky?", "completion": text} for text in ("Blue.", "It is blue.")]
TEAM = "s3://lab/team"
ADAPTER = "adapter/adapter_model.safetensors"


def files_in(folder):
    paths = [path for path in folder.rglob("*") if path.is_file() and path.name[0] != "."]
    return {str(path.relative_to(folder)): path.read_bytes() for path in paths}


def settings(**keys):
    """As flags; data_train stands for data.train."""
    return [f"--set={key.replace('_', '.', 1)}={value}" for key, value in keys.items()]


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


def start_cluster(folder, model_root, gateway, **options):
    """--s3-endpoint must win over the variable, which here bypasses the gateway."""
    env = aws_environment(gateway.server.url) | {"HF_HUB_CACHE": str(folder / "cache")}
    return Cluster(folder, model_root, workers=0, env=env, **options)


def add_worker(cluster, gateway):
    prefixes = [TEAM, "s3://absent/"]
    return cluster.add_worker(flags={"s3-prefix": prefixes, "s3-endpoint": gateway.url})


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


@dataclass
class Twins:
    job_file: Path
    stdout: str
    local: Output
    fetched: Output
    stored: dict
    requests: list
    blobs: set


@pytest.fixture(scope="module")
def twins(tmp_path_factory, s3, shared_gateway, lab):
    """One job, from S3 and then from local files. Its model has shards of several parts each."""
    folder = tmp_path_factory.mktemp("twins")
    model = folder / "model"
    sizes = {"vocab_size": write_tokenizer(model), "intermediate_size": 20_000}
    save_random_model(model, max_shard_size="20MB", model_type="llama", **sizes)
    (model / "merges.txt").touch()
    train = {"max_steps": 3, "global_batch_size": 2, "allow_untrained_loss": True}
    job = write_job(folder, model, ROWS, ROWS[:1], train=train, output={"merged": True})
    in_s3 = settings(
        model_source=s3.put_folder("team/models/chat", model) + "/",
        data_train=s3.put("team/data/train é+1.jsonl", (folder / "train.jsonl").read_bytes()),
        data_eval=s3.put("team/data/eval.jsonl", (folder / "eval.jsonl").read_bytes()),
        output_uri=f"{TEAM}/twin",
        output_dir="fetched",
    )
    shared_gateway.reset()
    stdout = lab.trainctl("submit", job, *in_s3).stdout
    stored, requests = s3.get_folder("team/twin"), shared_gateway.requests
    blobs = {path.name for path in (lab.folder / "state" / "blobs").rglob("*")}
    lab.trainctl("submit", job)
    outputs = Output(folder / "out"), Output(folder / "fetched")
    return Twins(job, stdout, *outputs, stored, requests, blobs)


def test_the_server_wants_credentials_and_listens_only_on_loopback(s3):
    sockets = Path(f"/proc/{s3.process.pid}/fd")
    inodes = {str(path.readlink())[8:-1] for path in sockets.iterdir() if path.is_socket()}
    tables = [Path(f"/proc/net/{name}") for name in ("tcp", "tcp6")]
    rows = [row.split() for path in tables if path.exists() for row in path.read_text().split("\n")]
    listening = {
        row[1].split(":")[0] for row in rows if row and row[3] == "0A" and row[9] in inodes
    }
    assert listening == {"0100007F"}
    with closing(HTTPConnection(s3.address)) as anonymous:
        anonymous.request("GET", "/lab/ready")
        assert anonymous.getresponse().status == 403


def test_a_job_in_s3_equals_the_same_job_from_local_files(twins):
    local = files_in(twins.local.folder)
    stored = {name: data for name, data in twins.stored.items() if not name.startswith(".traind/")}
    weights = [name for name in local if name.startswith(("adapter/", "merged/"))]
    assert {name for name in stored if name.startswith(("adapter/", "merged/"))} == set(weights)
    assert ADAPTER in weights
    assert any(name.startswith("merged/") and name.endswith(".safetensors") for name in weights)
    assert len(stored) == len(local)
    naming_the_base = {"adapter/adapter_config.json", "adapter/README.md", "merged/README.md"}
    assert twins.fetched.summary["job"]["model"]["revision"] in stored["merged/README.md"].decode()
    for name in set(weights) - naming_the_base | {"deltas.jsonl"}:
        assert stored[name] == local[name], name
    config = json.loads(local["adapter/adapter_config.json"])
    config["base_model_name_or_path"] = f"{TEAM}/models/chat/"
    assert json.loads(stored["adapter/adapter_config.json"]) == config
    losses = [
        [(line["loss"], line.get("eval_loss")) for line in output.metrics]
        for output in (twins.local, twins.fetched)
    ]
    assert losses[0] == losses[1]


def test_the_uri_has_all_that_was_fetched_and_alone_has_the_merged_model(twins, s3):
    fetched = files_in(twins.fetched.folder)
    only_stored = {name.split("/")[0] for name in twins.stored.keys() - fetched.keys()}
    assert only_stored == {".traind", "merged"}
    assert {name: twins.stored[name] for name in fetched} == fetched
    assert not twins.fetched.merged.exists()
    assert f"{TEAM}/twin" in twins.stdout
    for name, data in twins.stored.items():
        if name.endswith(".safetensors"):
            assert (hashlib.sha256(data).hexdigest() in twins.blobs) == (name == ADAPTER)
    assert twins.requests[-1].completes("/summary.json")
    assert any(request.query.get("partNumber") == "3" for request in twins.requests)
    assert s3.unfinished_uploads("team/twin") == []


def test_the_summary_pins_what_was_read(twins):
    summary = twins.fetched.summary
    assert summary["state"] == "SUCCEEDED"
    assert len(summary["job"]["model"]["revision"]) == 40
    rows = (twins.job_file.parent / "eval.jsonl").read_bytes()
    assert summary["data"]["eval"]["object"] == {
        "uri": f"{TEAM}/data/eval.jsonl",
        "etag": hashlib.md5(rows).hexdigest(),
        "size": len(rows),
        "sha256": hashlib.sha256(rows).hexdigest(),
    }


def test_credentials_reach_no_log_and_no_record(twins, lab):
    kept = [*lab.folder.glob("*.log"), *(lab.folder / "state").glob("traind.db*")]
    for data in [*map(Path.read_bytes, kept), *twins.stored.values()]:
        assert b"WRITERKEY" not in data
        assert USERS["WRITERKEY"][0].encode() not in data


def test_only_a_worker_with_prefixes_starts_the_sdk(lab):
    def has_sdk_threads(worker):
        names = Path(f"/proc/{worker.pid}/task").glob("*/comm")
        return any(name.read_text().startswith("Aws") for name in names)

    assert [has_sdk_threads(worker) for worker in lab.workers] == [False, True]
    listed = lab.trainctl("workers", "--json").stdout
    assert '"s3://absent"' in listed


@pytest.mark.parametrize("key", ["data_train", "data_eval", "model_source", "output_uri"])
@pytest.mark.parametrize(
    ("uri", "cause"),
    [
        ("s3://lab/team-b/x", f"--s3-prefix of worker worker-1; use a URI under {TEAM}"),
        ("s3://other/team/x", "is not under an --s3-prefix"),
        ("s3://lab/team/../team-b/x", "must have a plain key"),
    ],
)
def test_a_uri_outside_the_prefixes_is_refused_unread(lab, gateway, job, key, uri, cause):
    stderr = lab.trainctl("submit", job, *settings(**{key: uri}), code=2).stderr
    assert key.replace("_", ".") in stderr
    assert cause in stderr
    assert gateway.requests == []


@pytest.mark.parametrize(
    ("key", "uri", "cause"),
    [
        ("data_train", f"{TEAM}/gone.jsonl", "there is no such object"),
        ("data_eval", "s3://absent/rows.jsonl", "there is no such bucket"),
        ("data_train", f"{TEAM}/tiny/config.json", f"{TEAM}/tiny/config.json: line 1"),
        ("model_source", f"{TEAM}/tin", "holds no object"),
        ("model_source", f"{TEAM}/data", "has no config.json"),
        ("model_revision", "v2", "has no branches or tags"),
        ("output_uri", f"{TEAM}/tiny", "is not empty"),
        ("output_uri", f"{TEAM}/twin", "holds the results of job"),
        ("output_uri", "s3://absent/out", "there is no such bucket"),
    ],
)
def test_bad_input_stops_the_job_before_training(twins, lab, s3, job, out, key, uri, cause):
    result = lab.trainctl("submit", job, "--json", *settings(**{key: uri}), code=2)
    ended = json.loads(result.stdout)
    assert cause in ended["error"]["message"]
    assert ended["attempts"] == []
    assert s3.get_folder(out) == {}


@pytest.mark.parametrize(
    ("user", "secret", "cause"),
    [
        ("WRITERKEY", "wrong-secret", "refuses the worker's credentials"),
        ("READERKEY", USERS["READERKEY"][0], "credentials that allow s3:PutObject"),
    ],
)
def test_credentials_that_cannot_write_stop_the_job_before_training(
    trainctl, s3, job, user, secret, cause
):
    env = aws_environment(s3.url, user) | {"AWS_SECRET_ACCESS_KEY": secret}
    result = trainctl("submit", job, "--json", env=env, code=2)
    assert cause in result.stderr
    assert secret not in result.stdout + result.stderr
    assert json.loads(result.stdout)["attempts"] == []


@pytest.mark.parametrize(
    "flags",
    [
        {"s3-prefix": "lab/team"},
        {"s3-prefix": "s3://lab/team/.."},
        {"s3-prefix": TEAM, "s3-endpoint": "http://me:hunter2@127.0.0.1:1"},
    ],
)
def test_a_worker_refuses_bad_flags(lab, flags):
    words = command_line("traind-worker", {"server": lab.address, "device": "cpu"} | flags)
    env = clean_environment() | lab.env
    result = subprocess.run(words, env=env, capture_output=True, text=True, timeout=60)
    assert result.returncode == 2
    assert f"--{list(flags)[-1]} must" in result.stderr
    assert "hunter2" not in result.stderr


def test_two_unended_jobs_cannot_share_a_folder(lab, job, out):
    waiting = Job(lab, job, "resources.selector.pool=none")
    try:
        inside = settings(output_uri=f"s3://lab/{out}/more")
        assert f"job {waiting.id}" in lab.trainctl("submit", job, *inside, code=2).stderr
    finally:
        waiting("cancel")


def test_a_private_cluster_uses_the_users_settings_over_tls(trainctl, tmp_path, s3, job, out):
    authority = Authority(tmp_path / "tls")
    with Gateway(s3, authority.issue()) as secure:
        env = aws_environment(secure.url) | {"HF_HUB_CACHE": str(tmp_path / "cache")}
        assert "AWS_CA_BUNDLE" in trainctl("validate", job, env=env, code=2).stderr
        trainctl("submit", job, env=env | {"AWS_CA_BUNDLE": str(authority.file)})
    stored = s3.get_folder(out)
    assert stored[ADAPTER] == (job.parent / "out" / ADAPTER).read_bytes()
    assert {"merged/model.safetensors", "summary.json"} <= stored.keys()


def test_validating_writes_nothing_and_downloads_no_weights(
    lab, gateway, s3, tiny_models, job, out
):
    fresh = settings(model_source=s3.put_folder("team/unread", tiny_models["llama2"]))
    lab.trainctl("validate", job, *fresh)
    assert len(lab.trainctl.json_lines("preview", job, *fresh)) == 8
    assert not any(request.key.endswith(".safetensors") for request in gateway.requests)
    assert s3.get_folder(out) == {}
    assert s3.unfinished_uploads(out) == []


def test_a_pinned_model_comes_from_the_cache_or_is_refused(lab, gateway, s3, tiny_models, job):
    cache = lab.folder / "cache"
    source = s3.put_folder("team/pinned", tiny_models["llama2"])
    local = settings(model_source=source, output_uri="null", output_merged="false")

    def run(*flags, **options):
        return lab.trainctl.json("submit", job, "--overwrite", *local, *flags, **options)

    first = run()
    pin = settings(model_revision=first["spec"]["model"]["revision"])
    weights = bytearray((tiny_models["llama2"] / "model.safetensors").read_bytes())
    weights[-2] ^= 0x10
    s3.put("team/pinned/model.safetensors", bytes(weights))

    gateway.reset()
    assert run(*pin)["last_step"]["loss"] == first["last_step"]["loss"]
    assert {request.key for request in gateway.requests} == {"team/rows.jsonl"}
    changed = run()
    assert changed["spec"]["model"]["revision"] != first["spec"]["model"]["revision"]
    assert changed["last_step"]["loss"] != first["last_step"]["loss"]
    read = {request.key for request in gateway.requests if "pinned" in request.key}
    assert read == {"team/pinned/model.safetensors"}
    shutil.rmtree(cache)
    assert "has changed since" in run(*pin, code=2)["error"]["message"]


def test_pickled_and_metas_weights_are_read_from_objects(lab, s3, tiny_models, job, tmp_path):
    base = tiny_models["llama2"]
    params = {"dim": 40, "n_layers": 3, "n_heads": 4, "vocab_size": 131, "hidden_dim": 70}
    forms = [
        base,
        save_pickled(tmp_path / "pickled", base, shards=2),
        save_as_meta(tmp_path / "meta", base, params | {"norm_eps": 1e-6}),
    ]
    losses = set()
    for folder in forms:
        source = s3.put_folder(f"team/forms/{folder.name}", folder)
        flags = settings(model_source=source, model_dtype="fp32", output_uri="null")
        losses.add(lab.trainctl.json("submit", job, "--overwrite", *flags)["last_step"]["loss"])
    assert len(losses) == 1


def test_an_object_that_changes_while_it_is_read_is_refused(lab, gateway, s3, job):
    def change(request):
        if request.method == "GET" and request.key == "team/rows.jsonl":
            s3.put(request.key, b'{"input_ids": [1, 2], "labels": [1, 2]}\n' * 100)

    gateway.intercept = change
    assert "changed while it was being read" in lab.trainctl("submit", job, code=2).stderr


@pytest.mark.parametrize(
    ("shard", "cause"),
    [("../../../../escaped.safetensors", "no file beside it"), ("gone.safetensors", "lacks gone")],
)
def test_an_index_can_name_only_objects_beside_it(lab, s3, tiny_models, job, shard, cause):
    s3.put("team/indexed/config.json", (tiny_models["llama2"] / "config.json").read_bytes())
    index = json.dumps({"weight_map": {"lm_head.weight": shard}}).encode()
    s3.put("team/indexed/model.safetensors.index.json", index)
    stderr = lab.trainctl("submit", job, *settings(model_source=f"{TEAM}/indexed"), code=2).stderr
    assert cause in stderr
    assert "traind-s3" not in stderr
    assert list(lab.folder.rglob("escaped*")) == []


def test_outages_are_waited_for(lab, gateway, s3, tiny_models, job, out):
    faults = {
        ("HEAD", "rows.jsonl"): [503, 500, 503],
        ("GET", "flaky/model.safetensors"): ["cut", "lose"],
        ("PUT", "merged/model.safetensors"): [503, "lose"],
        ("POST", "summary.json"): ["lose", None, "lose"],
    }

    def plant(request):
        for (method, name), left in faults.items():
            if left and request.method == method and request.key.endswith(name):
                return left.pop(0)

    lab.trainctl("submit", job, *settings(output_uri="null", output_dir="calm"))
    gateway.intercept = plant
    source = s3.put_folder("team/flaky", tiny_models["llama2"])
    ended = lab.trainctl.json("submit", job, *settings(model_source=source))
    assert not any(faults.values())
    assert len(ended["attempts"]) == 1
    assert any("waits for object storage" in warning for warning in ended["warnings"])
    stored, calm = s3.get_folder(out), files_in(job.parent / "calm")
    for name in (ADAPTER, "merged/model.safetensors"):
        assert stored[name] == calm[name]
    assert stored["summary.json"] == (job.parent / "out" / "summary.json").read_bytes()
    assert s3.unfinished_uploads(out) == []


def test_an_outage_that_lasts_fails_the_job_but_loses_no_adapter(
    tmp_path, model_root, gateway, job
):
    gateway.intercept = lambda _: 503
    with start_cluster(tmp_path / "cluster", model_root, gateway) as cluster:
        cluster.add_worker(flags={"s3-prefix": TEAM, "s3-endpoint": gateway.url, "s3-timeout": 0.3})
        assert "HTTP 503; gave up" in cluster.trainctl("submit", job, code=1).stderr

        gateway.intercept = lambda request: 503 if request.completes("/model.safetensors") else None
        late = Job(cluster, job)
        assert "The trained adapter is kept" in late("wait", code=1).stderr
        assert len(late.get()["attempts"]) == 1
        late("fetch", "--out", tmp_path / "kept")
        assert (tmp_path / "kept" / ADAPTER).exists()


@pytest.mark.parametrize(
    ("name", "reason"), [("model.safetensors", "bad_input"), ("summary.json", "storage_failed")]
)
def test_results_that_cannot_be_written_fail_the_job_and_keep_its_adapter(
    lab, gateway, s3, tmp_path, job, out, name, reason
):
    out = f"{out}/{reason}"
    gateway.intercept = lambda request: 403 if request.completes(f"/{name}") else None
    denied = Job(lab, job, f"output.uri=s3://lab/{out}")
    denied("wait", code=None)
    ended = denied.get()
    assert (ended["state"], ended["error"]["reason"]) == ("FAILED", reason)
    assert "access is denied" in ended["error"]["message"]
    denied("fetch", "--out", tmp_path / "kept")
    stored = s3.get_folder(out)
    assert (tmp_path / "kept" / ADAPTER).read_bytes() == stored[ADAPTER]
    assert Output(tmp_path / "kept").summary["state"] == "FAILED"
    assert "summary.json" not in stored
    assert s3.unfinished_uploads(out) == []


def test_an_attempt_writes_nothing_once_a_later_one_has_the_folder(lab, gateway, s3, job, out):
    def overtake(request):
        if request.method == "PUT" and request.key.endswith(".1"):
            s3.put(request.key.removesuffix("1") + "2", b"{}")

    gateway.intercept = overtake
    stderr = lab.trainctl("submit", job, *settings(resources_max_retries=0), code=1).stderr
    assert "taken over by a later attempt" in stderr
    assert all(name.startswith(".traind/") for name in s3.get_folder(out))


@pytest.mark.parametrize(("name", "attempts"), [(ADAPTER, 2), ("summary.json", 1)])
def test_a_lost_workers_last_write_cannot_arrive_late(
    tmp_path, model_root, gateway, s3, job, out, name, attempts
):
    out = f"{out}/{attempts}"
    held, release = [], threading.Event()

    def hold(request):
        if request.completes(name) and not held:
            held.append(request)
            release.wait()

    gateway.intercept = hold
    flags = {"worker-timeout": 2}
    with start_cluster(tmp_path / "cluster", model_root, gateway, flags=flags) as cluster:
        try:
            first = add_worker(cluster, gateway)
            running = Job(cluster, job, f"output.uri=s3://lab/{out}")
            wait_until(lambda: held, "the write")
            assert running.get()["state"] == "RUNNING"
            first.kill()
            add_worker(cluster, gateway)
            output = running.finish(tmp_path / "fetched")
            before = s3.get_folder(out)
        finally:
            release.set()
    assert len(output.summary["attempts"]) == attempts
    assert before[name] == (output.folder / name).read_bytes()
    assert wait_until(lambda: held[0].status, "the late write") == 404
    assert s3.get_folder(out) == before


def test_a_sweep_puts_all_its_results_in_a_folder_that_it_found_free(lab, s3, job, out):
    job.write_text(job.read_text() + "sweep:\n  train.learning_rate: [1e-3, 100]\n")
    lab.trainctl("submit", job)
    stored = {name: data for name, data in s3.get_folder(out).items() if name[0] != "."}
    assert stored == files_in(job.parent / "out")
    assert {ADAPTER, f"trials/1/{ADAPTER}", "trials/2/summary.json"} <= stored.keys()

    again = lab.trainctl("submit", job, "--overwrite", "--json", code=2)
    assert "holds the results of job" in again.stderr
    assert [trial["step"] for trial in json.loads(again.stdout)["sweep"]["trials"]] == [0, 0]
