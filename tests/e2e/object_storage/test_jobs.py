"""Jobs that read from a real S3 server, and write there."""

import hashlib
import json
import shutil
import subprocess
from contextlib import closing
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path

import pytest

from tests.support.certificates import Authority
from tests.support.checkpoints import save_as_meta, save_pickled
from tests.support.cluster import command_line
from tests.support.jobs import Output, write_job
from tests.support.models import save_random_model
from tests.support.object_storage import (
    ADAPTER,
    TEAM,
    add_worker,
    files_in,
    settings,
    start_cluster,
)
from tests.support.recovery import Job
from tests.support.s3 import USERS, Gateway, aws_environment
from tests.support.tokenizer import write_tokenizer
from tests.support.trainctl import clean_environment

ROWS = [{"prompt": "What is the sky?", "completion": text} for text in ("Blue.", "It is blue.")]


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
    held = [{"prompt": "What is the sea?", "completion": "Blue."}]
    job = write_job(folder, model, ROWS, held, train=train, output={"merged": True, "gguf": True})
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
    weights = [name for name in local if name.startswith(("adapter/", "merged/", "gguf/"))]
    assert {name for name in stored if name.startswith(("adapter/", "merged/", "gguf/"))} == set(
        weights
    )
    assert {ADAPTER, "gguf/model.gguf", "gguf/Modelfile"} <= set(weights)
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
    assert only_stored == {".traind", "merged", "gguf"}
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


def test_templates_are_fetched_and_a_revision_from_before_them_still_holds(
    lab, s3, tiny_models, job
):
    source = s3.put_folder("team/templates", tiny_models["llama2"])
    local = settings(model_source=source, output_uri="null", output_merged="false")
    first = lab.trainctl.json("submit", job, *local)
    name = "additional_chat_templates/tool_use.jinja"
    s3.put(f"team/templates/{name}", b"{{ tools }}")
    lab.trainctl("submit", job, "--overwrite", *local)
    assert (job.parent / "out/adapter" / name).read_text() == "{{ tools }}"
    shutil.rmtree(lab.folder / "cache")
    pin = settings(model_revision=first["spec"]["model"]["revision"])
    lab.trainctl("submit", job, "--overwrite", *local, *pin)
    assert not (job.parent / "out/adapter" / name).exists()


def test_stored_weights_make_room_for_others_and_come_back(gateway, s3, tiny_models, job, tmp_path):
    with start_cluster(tmp_path / "cluster", tmp_path, gateway) as cluster:
        cluster.env["TRAIND_MODEL_CACHE_SIZE"] = "0GiB"
        add_worker(cluster, gateway)
        for name in ("first", "second", "first"):
            source = s3.put_folder(f"team/{name}", tiny_models["llama2"])
            local = settings(model_source=source, output_uri="null", output_merged="false")
            cluster.trainctl("submit", job, "--overwrite", *local)
            assert len(list(cluster.folder.glob("cache/*/*/snapshots/*/model.safetensors"))) == 1
        assert cluster.log("worker-0").count("to make room in the model cache") == 2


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


def test_the_uri_gets_the_places_of_held_out_rows_and_not_the_rows(lab, s3, job, out):
    lab.trainctl("submit", job, "--set", "data.eval_fraction=0.25")
    stored = s3.get_folder(out)
    places = json.loads(stored["held_out_index.json"])["rows"]
    assert [place["file"] for place in places] == [f"{TEAM}/rows.jsonl"] * 2
    assert "held_out.jsonl" not in stored
    assert json.loads(stored["summary.json"])["wrong_rows"] == []


def test_a_sweep_puts_all_its_results_in_a_folder_that_it_found_free(lab, s3, job, out):
    job.write_text(job.read_text() + "sweep:\n  train.learning_rate: [1e-3, 100]\n")
    lab.trainctl("submit", job)
    stored = {name: data for name, data in s3.get_folder(out).items() if name[0] != "."}
    assert stored == files_in(job.parent / "out")
    assert {ADAPTER, f"trials/1/{ADAPTER}", "trials/2/summary.json"} <= stored.keys()

    again = lab.trainctl("submit", job, "--overwrite", "--json", code=2)
    assert "holds the results of job" in again.stderr
    assert [trial["step"] for trial in json.loads(again.stdout)["sweep"]["trials"]] == [0, 0]
