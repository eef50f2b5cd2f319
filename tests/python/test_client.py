"""The client against a real coordinator."""

import hashlib
import os
import pickle
import signal
import threading
import time

import pytest
import traind
from traind import JobState

from tests.support.certificates import Authority
from tests.support.cluster import Cluster, wait_until
from tests.support.jobs import Output, token_rows, write_job
from tests.support.relay import losing_first_answer

MIB = 1 << 20


@pytest.fixture(scope="module")
def client(shared_cluster):
    with traind.Client(shared_cluster.address, tls=False, token="") as connected:
        yield connected


@pytest.fixture(scope="module")
def result(client, tmp_path_factory, tiny_models):
    folder = tmp_path_factory.mktemp("python")
    job = write_job(
        folder, tiny_models["llama2"], token_rows(8), name="a b", train={"max_steps": 3}
    )
    return client.run(job, {"output.dir": None, "output.merged": True})


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def restart_soon(cluster, how=signal.SIGKILL):
    """Ends the coordinator now. Join the result before the cluster closes."""
    cluster.coordinator.send_signal(how)
    cluster.coordinator.wait()
    timer = threading.Timer(0.3, cluster.start_coordinator, [cluster.address])
    timer.start()
    return timer


def test_run_leaves_what_trainctl_would(result, shared_cluster, tmp_path):
    assert result.folder.parts[-2:] == ("out", f"a-b-{result.job.id}")
    assert Output(result.folder).metrics[-1]["loss"] == pytest.approx(result.job.last_step.loss)
    shared_cluster.trainctl("fetch", result.job.id, "--out", tmp_path)
    assert contents(result.folder) == contents(tmp_path)


def test_a_sweep_runs_as_a_job_does_and_lists_its_trials(client, result, tiny_models, tmp_path):
    sections = {"train": {"max_steps": 2}, "sweep": {"lora.r": [2, 4]}}
    job = write_job(tmp_path, tiny_models["chat"], token_rows(8), **sections)
    swept = client.run(job, {"output.gguf": True})
    best = swept.folder / "trials" / str(swept.job.sweep.best_trial)
    for name in ("adapter", "gguf"):
        assert contents(swept.folder / name) == contents(best / name) != {}
    assert [trial.spec.lora.r for trial in client.list(parent=swept.job.id)] == [4, 2]


def test_events_and_logs_go_on_from_a_cursor(client, result):
    events = list(client.events(result.job.id, deltas=True))
    assert [event.step.step for event in events if event.step.HasField("deltas")] == [1, 2, 3]
    assert list(client.events(result.job.id, after=5, deltas=True)) == events[5:]
    lines = list(client.logs(result.job.id))
    assert list(client.logs(result.job.id, after=1)) == lines[1:] != lines


def test_overwriting_replaces_results_and_keeps_other_files(client, result, job, tmp_path):
    folder = tmp_path / "results"
    folder.mkdir()
    (folder / "summary.json").write_text("mine")
    with pytest.raises(traind.BadInput, match="is not empty"):
        client.run(job, {"output.dir": folder, "labels.refused": "yes"})
    assert not client.list(labels={"refused": "yes"})
    client.download(result.job.id, folder, overwrite=True)
    seen = []
    second = client.run(job, {"output.dir": folder}, overwrite=True, on_event=seen.append)
    assert seen[-1].state.state == JobState.JOB_STATE_SUCCEEDED
    assert Output(folder).summary["id"] == second.job.id
    assert (folder / "summary.json.old").read_text() == "mine"
    assert not (folder / "merged").exists()


def test_a_download_goes_on_where_it_stopped_and_is_verified(client, result, tmp_path):
    def stop_at_the_weights(file, _):
        if file.name == "adapter/adapter_model.safetensors":
            raise KeyboardInterrupt

    def interrupted():
        with pytest.raises(KeyboardInterrupt):
            client.download(result.job.id, tmp_path, progress=stop_at_the_weights)
        assert [path.name for path in tmp_path.iterdir()] == [".traind-partial"]
        return max(tmp_path.glob("*/*"), key=lambda path: path.stat().st_size)

    interrupted().write_bytes(b"damaged")
    with pytest.raises(traind.DataDamaged, match="safetensors arrived damaged"):
        client.download(result.job.id, tmp_path)
    os.truncate(interrupted(), 100)
    client.download(result.job.id, tmp_path)
    assert contents(tmp_path) == contents(result.folder)


@pytest.mark.parametrize("name", ["../x", "/x", "a//b", ".traind-files", "a\nb"])
def test_a_result_cannot_be_named_out_of_its_folder(tmp_path, name):
    folder = traind._output_folder.OutputFolder(tmp_path / "out", overwrite=True)
    with pytest.raises(traind.DataDamaged, match="unsafe"):
        folder.install([traind.FileRef(name=name, sha256="0" * 64)], pytest.fail)


def test_a_failed_job_raises_with_its_reason_and_spoils_no_results(client, result, job):
    assert client.validate(job).preparation.train.rows == 8
    (job.parent / "train.jsonl").write_text("not JSON\n")
    with pytest.raises(traind.BadInput, match=r"train\.jsonl: line 1"):
        client.validate(job)
    with pytest.raises(traind.JobFailed, match=r"train\.jsonl: line 1") as raised:
        client.run(job)
    failure = pickle.loads(pickle.dumps(raised.value))
    assert failure.reason == "BAD_INPUT"
    assert client.wait(failure.job.id, check=False) == failure.job
    with pytest.raises(traind.BadInput, match="may not overwrite"):
        client.download(failure.job.id, result.folder, overwrite=True)


def test_a_running_job_is_paused_resumed_and_cancelled(client, job, tmp_path):
    job_id = client.submit(job, {"train.max_steps": 10**6}).id
    try:
        next(event for event in client.events(job_id) if event.HasField("step"))
        assert any(job_id in worker.job_ids for worker in client.workers())
        paused = client.pause(job_id)
        assert paused.state == JobState.JOB_STATE_PAUSED
        assert job_id in [each.id for each in client.list(states="paused")]
        with pytest.raises(traind.Timeout, match=job_id):
            client.wait(job_id, timeout=0.2)
        client.download(job_id, tmp_path / "at", checkpoint=paused.checkpoints[-1].step.step)
        assert (tmp_path / "at/adapter/adapter_config.json").exists()
        assert client.resume(job_id, ranks=2).spec.resources.ranks == 2
        assert reason_of(traind.WrongState, client.resume, job_id) == "WRONG_STATE"
    finally:
        assert client.cancel(job_id).state == JobState.JOB_STATE_CANCELLED
    assert reason_of(traind.JobCancelled, client.wait, job_id) == "CANCELLED"
    client.delete(job_id)
    assert reason_of(traind.NotFound, client.delete, job_id) == "JOB_NOT_FOUND"


def reason_of(kind, call, *arguments, **options):
    with pytest.raises(kind) as raised:
        call(*arguments, **options)
    return raised.value.reason


def test_events_have_no_gap_or_repeat_when_the_coordinator_is_killed(cluster, job):
    with traind.Client(cluster.address) as client:
        job_id = client.submit(job, {"train.max_steps": 10**6}).id
        events, seen = client.events(job_id), []

        def read_until(condition):
            for event in events:
                seen.append(event)
                if condition(event):
                    return event
            pytest.fail("the stream ended early")

        read_until(lambda event: event.HasField("step"))
        for how in (signal.SIGKILL, signal.SIGTERM):
            restart, ended = restart_soon(cluster, how), time.time_ns()
            # Only a later event shows that the stream has outlasted the restart.
            read_until(lambda event, ended=ended: event.time.ToNanoseconds() > ended)
            restart.join()
        client.cancel(job_id)
        seen += events
        assert [event.sequence for event in seen] == list(range(1, len(seen) + 1))
        assert seen == list(client.events(job_id))


def test_an_upload_outlasts_a_killed_coordinator_and_is_not_repeated(idle, tmp_path):
    data = os.urandom(24 * MIB + 1)
    (path := tmp_path / "big").write_bytes(data)
    sha256 = hashlib.sha256(data).hexdigest()
    done, restarts = [], []

    def held():
        return int(idle.api("BlobService/StatBlob", sha256=sha256).get("size", 0))

    def kill_halfway(_, count):
        done.append(count)
        if count == 12 * MIB and not restarts:
            wait_until(lambda: held() >= 4 * MIB, "a part to arrive")
            restarts.append(restart_soon(idle))

    with traind.Client(idle.address) as client:
        assert client.upload(path, progress=kill_halfway).sha256 == sha256
        restarts[0].join()
        assert min(done[done.index(12 * MIB) :]) >= 4 * MIB
        assert idle.api("BlobService/StatBlob", sha256=sha256)["complete"]
        done.clear()
        client.upload(path, progress=kill_halfway)
        assert done == [len(data)]


@pytest.mark.parametrize(
    ("change", "error"), [(b"b" * 9, traind.DataDamaged), (b"", traind.BadInput)]
)
def test_a_file_that_changes_during_its_upload_is_refused(client, tmp_path, change, error):
    (path := tmp_path / "rows").write_bytes(os.urandom(9))
    with pytest.raises(error):
        client.upload(path, progress=lambda *_: path.write_bytes(change))


def test_a_call_whose_answer_is_lost_acts_once(idle, waiting_job):
    with traind.Client(idle.address) as direct:
        with (
            losing_first_answer(idle.address, "SubmitJob", direct.list) as address,
            traind.Client(address) as client,
        ):
            job_id = client.submit(waiting_job).id
        assert [job.id for job in direct.list()] == [job_id]
        direct.cancel(job_id)
        with (
            losing_first_answer(idle.address, "DeleteJob", lambda: not direct.list()) as address,
            traind.Client(address) as client,
        ):
            client.delete(job_id)


def test_a_request_id_names_one_job(idle, waiting_job):
    with traind.Client(idle.address) as client:
        first, second = (client.submit(waiting_job, request_id="7").id for _ in range(2))
        assert first == second
        reason = reason_of(
            traind.BadInput, client.submit, waiting_job, {"name": "b"}, request_id="7"
        )
        assert reason == "REQUEST_ID_REUSED"
        assert reason_of(traind.WrongState, client.validate, waiting_job) == "NO_WORKER"


def test_a_key_that_is_newer_than_the_coordinator_is_refused(idle, waiting_job):
    spec = traind.load_job(waiting_job)
    # Field 2047, with the value 1.
    spec.train.MergeFromString(b"\xf8\x7f\x01")
    with traind.Client(idle.address) as client, pytest.raises(traind.BadInput, match="is newer"):
        client.submit(spec)


def test_a_list_is_paged_and_filtered(idle, waiting_job, monkeypatch):
    monkeypatch.setattr("traind._client._LARGEST_PAGE", 2)
    with traind.Client(idle.address) as client:
        ids = [client.submit(waiting_job, {"labels.odd": n % 2}).id for n in range(5)][::-1]
        assert [job.id for job in client.list()] == ids
        assert [job.id for job in client.list(limit=3)] == ids[:3]
        assert [job.id for job in client.list(labels={"odd": "1"})] == ids[1::2]
        assert not client.list(states=["running", JobState.JOB_STATE_FAILED])
        with pytest.raises(traind.BadInput, match="a state is one of queued"):
            client.list(states=["done"])


def test_a_coordinator_that_stays_away_is_an_error(idle, waiting_job):
    with traind.Client(idle.address, patience=0.3) as client:
        events = client.events(client.submit(waiting_job).id)
        next(events)
        idle.coordinator.kill()
        with pytest.raises(traind.Unavailable, match=f"lost the coordinator at {idle.address}"):
            list(events)


def test_tls_and_tokens_come_from_trainctls_variables(
    tmp_path, model_root, waiting_job, monkeypatch
):
    flags = {"max-queued-jobs": 1}
    with Cluster(tmp_path / "cluster", model_root, workers=0, flags=flags, secure=True) as cluster:
        for name, value in cluster.credentials("admin").items():
            monkeypatch.setenv(name, value)
        monkeypatch.setenv("TRAIND_SERVER", cluster.address)
        with traind.Client() as client:
            assert client.submit(waiting_job).owner == "admin"
            assert reason_of(traind.LimitReached, client.submit, waiting_job) == "QUEUE_FULL"
        with traind.Client(token="") as client:
            assert reason_of(traind.AccessDenied, client.list) == "TOKEN_MISSING"

        (file := tmp_path / "token").write_text("wrong\n")
        monkeypatch.setenv("TRAIND_TOKEN_FILE", str(file))
        monkeypatch.setenv("TRAIND_TLS", "1")
        monkeypatch.setenv("SSL_CERT_FILE", os.environ["TRAIND_TLS_CA"])
        monkeypatch.delenv("TRAIND_TLS_CA")
        monkeypatch.delenv("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH", raising=False)
        with traind.Client() as client:
            assert reason_of(traind.AccessDenied, client.list) == "TOKEN_UNKNOWN"
            file.write_text(cluster.tokens["worker"])
            assert reason_of(traind.AccessDenied, client.list) == "ROLE_FORBIDS"
            file.write_text(cluster.tokens["admin"])
            assert len(client.list()) == 1


def test_a_disagreement_about_tls_is_explained(tmp_path, model_root, idle):
    def complaint(address, **options):
        with traind.Client(address, patience=0, **options) as client:
            with pytest.raises(traind.Unavailable) as raised:
                client.list()
            return str(raised.value)

    other, authority = Authority(tmp_path / "other"), Authority(tmp_path / "tls")
    flags = authority.issue(host="DNS:elsewhere")
    with Cluster(tmp_path / "secure", model_root, workers=0, flags=flags) as cluster:
        assert "as one with TLS does" in complaint(cluster.address)
        assert "authority is not trusted" in complaint(cluster.address, tls_ca=other.file)
        assert "for another host name" in complaint(cluster.address, tls_ca=authority.file)
    assert "does not speak TLS" in complaint(idle.address, tls_ca=other.file)
    assert "that traind is running" in complaint(f"unix:{tmp_path}/none")


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "no coordinator is named"),
        ({"server": "http://127.0.0.1:1"}, "take HOST:PORT"),
        # Only the usual spellings count as loopback.
        ({"server": "127.1:1", "token": "secret"}, "in clear"),
        ({"server": "127.0.0.1:1", "token": "secret two"}, "must hold one token"),
        ({"server": "127.0.0.1:1", "token_file": "/gone"}, "cannot read /gone"),
        ({"server": "127.0.0.1:1", "tls_ca": os.devnull}, "holds no certificate"),
    ],
)
def test_bad_settings_are_refused_at_once(options, complaint):
    with pytest.raises(traind.BadInput, match=complaint) as raised:
        traind.Client(**options)
    assert "secret" not in str(raised.value)
