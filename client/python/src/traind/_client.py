"""The calls of the API, as methods."""

import os
import time
import uuid
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from google.protobuf.message import Message

from traind import _blobs
from traind._blobs import Progress
from traind._connection import NEVER, RETRY_SECONDS, Connection, Deadline
from traind._credentials import StrPath, Token, is_loopback, server_address, tls_credentials
from traind._errors import BadInput, Error, JobCancelled, JobFailed, Timeout, Unavailable
from traind._job_file import JobSource, find_trainctl, read_job
from traind._local_job import LocalJob
from traind._output_folder import OutputFolder, default_name
from traind.v1 import job_service_pb2 as api
from traind.v1.blob_service_pb2 import FileRef
from traind.v1.job_pb2 import Event, Job, JobInputs, JobState, LogLine
from traind.v1.job_spec_pb2 import EvaluationSpec, JobSpec
from traind.v1.reports_pb2 import Prediction

_Response = TypeVar("_Response", bound=Message)

_UNSUCCESSFUL = (JobState.JOB_STATE_FAILED, JobState.JOB_STATE_CANCELLED)
_ENDED = (JobState.JOB_STATE_SUCCEEDED, *_UNSUCCESSFUL)
_LARGEST_PAGE = 500


@dataclass(frozen=True)
class Result:
    """A job that succeeded, and the folder that has its results."""

    job: Job
    folder: Path


def _state(state: JobState | str) -> JobState | str:
    if not isinstance(state, str):
        return state
    names = [name.removeprefix("JOB_STATE_").lower() for name in JobState.keys()[1:]]
    if state.lower() not in names:
        raise BadInput(f"a state is one of {', '.join(names)}; not {state!r}")
    return f"JOB_STATE_{state.upper()}"


class Client:
    """A connection to a coordinator. It connects at the first call, and threads may share it.

    An argument that is left out is read from TRAIND_SERVER, TRAIND_TLS, TRAIND_TLS_CA, TRAIND_TOKEN
    or TRAIND_TOKEN_FILE. `insecure` lets a token go without TLS beyond loopback.

    Calls outlast a break of `patience` seconds and still act once; streams and transfers go on
    where they stopped. A coordinator that has never answered is given two seconds at most.
    """

    def __init__(
        self,
        server: str | None = None,
        *,
        tls: bool | None = None,
        tls_ca: StrPath | None = None,
        token: str | None = None,
        token_file: StrPath | None = None,
        insecure: bool = False,
        patience: float = 30.0,
    ) -> None:
        address = server_address(server)
        credentials = tls_credentials(tls, tls_ca)
        bearer = Token(token, token_file)
        if bearer.headers() and not (credentials or insecure or is_loopback(address)):
            raise BadInput(
                f"the token would go to {address} in clear; use TLS with `tls` or `tls_ca`, or "
                "accept the risk with insecure=True"
            )
        self._connection = Connection(address, credentials, bearer, patience)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def run(
        self,
        job: JobSource,
        overrides: Mapping[str, Any] | None = None,
        *,
        request_id: str | None = None,
        overwrite: bool = False,
        on_event: Callable[[Event], object] | None = None,
    ) -> Result:
        """Submits a job, waits for it, and downloads its results into its `output.dir`."""
        local = self._read(job, overrides)
        spec, parent = local.spec, local.folder / "out"
        if spec.output.dir:
            OutputFolder(Path(spec.output.dir), overwrite).check_spares(spec)
        # The default folder is named after the job's id, so only its parent can be checked now.
        OutputFolder(Path(spec.output.dir or parent), overwrite or not spec.output.dir).check()
        job_id = self._submit(local, request_id).id
        if on_event:
            for event in self.events(job_id):
                on_event(event)
        ended = self.wait(job_id)
        folder = Path(spec.output.dir or parent / default_name(ended.spec.name, job_id))
        self.download(job_id, folder, overwrite=overwrite)
        return Result(ended, folder)

    def submit(
        self,
        job: JobSource,
        overrides: Mapping[str, Any] | None = None,
        *,
        request_id: str | None = None,
        profile: bool = False,
        progress: Progress | None = None,
    ) -> Job:
        """Uploads the job's files, and returns once the coordinator has it on disk.

        `job` and `overrides` are as for `load_job`. The same job with the same `request_id` is
        created only once, even by another process; the default is a random id.
        """
        return self._submit(self._read(job, overrides), request_id, profile, progress)

    def evaluate(
        self,
        job: JobSource,
        overrides: Mapping[str, Any] | None = None,
        *,
        adapter: StrPath | None = None,
        max_new_tokens: int | None = None,
        request_id: str | None = None,
        progress: Progress | None = None,
    ) -> Job:
        """As `submit`, for a job that trains nothing, and scores and answers the evaluation rows.

        Without `adapter`, it evaluates what the job starts from. The scores are in `evaluation` of
        the job that `wait` gives, and `predictions` or `download` gives the answers. For
        preferences nothing is generated, and rewards are measured against what the job starts from.
        """
        local = self._read(job, overrides)
        evaluation = EvaluationSpec(
            max_tokens=max_new_tokens, continued=local.spec.lora.HasField("init_from")
        )
        reference = []
        if evaluation.continued and local.spec.train.objective not in ("", "sft"):
            evaluation.reference = local.spec.lora.init_from
            fields = {"adapter_config": "reference_config", "adapter_weights": "reference_weights"}
            reference = [(fields[name], path) for name, path in local.inputs if name in fields]
        if adapter is not None:
            local = self._read(
                job, {**(overrides or {}), "lora.init_from": Path(adapter).absolute()}
            )
        local.spec.evaluation.CopyFrom(evaluation)
        local.inputs += reference
        return self._submit(local, request_id, progress=progress)

    def predictions(self, job_id: str, *, follow: bool = True) -> Generator[Prediction, None, None]:
        """An evaluation's, once and in order. It ends as `events` does, however the job ends."""
        for event in self.events(job_id, follow=follow):
            if event.HasField("prediction"):
                yield event.prediction

    def validate(
        self, job: JobSource, overrides: Mapping[str, Any] | None = None
    ) -> api.ValidateJobResponse:
        """Runs every check short of training, and plans the job's memory."""
        local = self._read(job, overrides)
        request = api.ValidateJobRequest(spec=local.spec, inputs=self._upload_inputs(local, None))
        return self._ask("ValidateJob", request, api.ValidateJobResponse)

    def load_job(self, job: JobSource, overrides: Mapping[str, Any] | None = None) -> JobSpec:
        """As `traind.load_job`, but always read by this coordinator. Nothing is uploaded."""
        return self._read(job, overrides).spec

    def upload(self, path: StrPath, *, progress: Progress | None = None) -> FileRef:
        """Sends what the coordinator lacks of a file. `submit` does this for a job's files."""
        return _blobs.upload(self._connection, Path(path), progress)

    def get(self, job_id: str) -> Job:
        return self._get(job_id, NEVER)

    def list(
        self,
        *,
        states: Iterable[JobState | str] | str = (),
        owner: str | None = None,
        labels: Mapping[str, str] | None = None,
        parent: str | None = None,
        limit: int | None = None,
    ) -> Sequence[Job]:
        """The jobs that pass every filter, newest first. States are as in ["queued", "running"].

        `parent` is the id of a sweep, whose trials alone are then listed.
        """
        wanted = [states] if isinstance(states, str) else states
        request = api.ListJobsRequest(
            states=map(_state, wanted), owner=owner, labels=labels, parent_id=parent
        )
        jobs: list[Job] = []
        while (left := _LARGEST_PAGE if limit is None else limit - len(jobs)) > 0:
            request.page_size = min(left, _LARGEST_PAGE)
            page = self._ask("ListJobs", request, api.ListJobsResponse)
            jobs += page.jobs
            if not page.next_page_token:
                break
            request.page_token = page.next_page_token
        return jobs

    def workers(self) -> Sequence[api.Worker]:
        return list(
            self._ask("ListWorkers", api.ListWorkersRequest(), api.ListWorkersResponse).workers
        )

    def events(
        self,
        job_id: str,
        *,
        after: int = 0,
        follow: bool = True,
        deltas: bool = False,
        timeout: float | None = None,
    ) -> Generator[Event, None, None]:
        """Each event whose sequence is past `after`, once and in order.

        It ends with the job or, unless `follow`, with the events so far. `deltas` keeps each
        step's per-module figures. A job that restarts reports the steps since its checkpoint again,
        in new events with a higher `attempt`.
        """
        request = api.WatchJobRequest(
            job_id=job_id, after_sequence=after, omit_deltas=not deltas, stop_at_present=not follow
        )
        for response in self._follow("WatchJob", request, api.WatchJobResponse, Deadline(timeout)):
            for event in response.events:
                request.after_sequence = event.sequence
                yield event

    def logs(
        self, job_id: str, *, after: int = 0, follow: bool = False
    ) -> Generator[LogLine, None, None]:
        request = api.ReadLogsRequest(job_id=job_id, after_sequence=after, follow=follow)
        for response in self._follow("ReadLogs", request, api.ReadLogsResponse, NEVER):
            for line in response.lines:
                request.after_sequence = line.sequence
                yield line

    def wait(self, job_id: str, *, timeout: float | None = None, check: bool = True) -> Job:
        """The job, once it has ended. With `check`, it must have succeeded. A pause is no end."""
        deadline = Deadline(timeout)
        try:
            job = self._get(job_id, deadline)
            while job.state not in _ENDED:
                for _ in self.events(job_id, timeout=deadline.remaining()):
                    pass
                job = self.get(job_id)
        except Timeout:
            raise Timeout(f"job {job_id} has not ended after {timeout} seconds") from None
        if check and job.state in _UNSUCCESSFUL:
            raise JobFailed(job) if job.state == JobState.JOB_STATE_FAILED else JobCancelled(job)
        return job

    def cancel(self, job_id: str) -> Job:
        """The job, once it has stopped."""
        job = self._ask("CancelJob", api.CancelJobRequest(job_id=job_id), api.CancelJobResponse).job
        return self._poll(job, until=lambda job: job.state in _ENDED)

    def pause(self, job_id: str) -> Job:
        """The job, once it is paused or, having been too near its end, has ended."""
        job = self._ask("PauseJob", api.PauseJobRequest(job_id=job_id), api.PauseJobResponse).job
        return self._poll(job, until=lambda job: not job.HasField("requested_state"))

    def resume(self, job_id: str, *, ranks: int | None = None) -> Job:
        """Queues a paused job, by default for as many ranks as before."""
        request = api.ResumeJobRequest(job_id=job_id, ranks=ranks)
        paused = self.get(job_id).state == JobState.JOB_STATE_PAUSED
        self._change("ResumeJob", request, api.ResumeJobResponse, "WRONG_STATE" if paused else None)
        return self.get(job_id)

    def delete(self, job_id: str) -> None:
        """Removes a job that has ended, with its logs, checkpoints and results."""
        # An id that never was must not pass for one that a lost try has deleted.
        self.get(job_id)
        request = api.DeleteJobRequest(job_id=job_id)
        self._change("DeleteJob", request, api.DeleteJobResponse, "JOB_NOT_FOUND")

    def download(
        self,
        job_id: str,
        folder: StrPath,
        *,
        checkpoint: int | None = None,
        overwrite: bool = False,
        progress: Progress | None = None,
    ) -> Sequence[FileRef]:
        """Fetches the results of a job that has ended, or any job's adapter at a checkpoint's step.

        No file appears in `folder` until all have arrived with the right hash. `overwrite` replaces
        earlier results, and renames any other file that is in the way to NAME.old.
        """
        output = OutputFolder(Path(folder), overwrite)
        output.check()
        request = api.ListArtifactsRequest(job_id=job_id, checkpoint_step=checkpoint)
        files = list(self._ask("ListArtifacts", request, api.ListArtifactsResponse).files)
        job = self.get(job_id)
        output.check_spares(job.spec)
        if checkpoint is None and not output.is_empty() and job.state in _UNSUCCESSFUL:
            raise BadInput(
                f"job {job_id} did not succeed, so it may not overwrite results; download it into "
                "an empty folder"
            )
        output.install(
            files, lambda file, path: _blobs.download(self._connection, file, path, progress)
        )
        return files

    def _read(self, job: JobSource, overrides: Mapping[str, Any] | None) -> LocalJob:
        return read_job(job, overrides, lambda ask: self._ask("ReadJob", ask, api.ReadJobResponse))

    def _submit(
        self,
        job: LocalJob,
        request_id: str | None,
        profile: bool = False,
        progress: Progress | None = None,
    ) -> Job:
        if request_id == "":
            raise BadInput("request_id must not be empty")
        request = api.SubmitJobRequest(
            spec=job.spec,
            inputs=self._upload_inputs(job, progress),
            profile=profile,
            request_id=request_id or uuid.uuid4().hex,
        )
        return self._ask("SubmitJob", request, api.SubmitJobResponse).job

    def _upload_inputs(self, job: LocalJob, progress: Progress | None) -> JobInputs:
        inputs = JobInputs()
        for name, path in job.inputs:
            field = getattr(inputs, name)
            entry = field.add() if name.endswith("_files") else field
            entry.CopyFrom(self.upload(path, progress=progress))
            if name == "adapter_files":
                entry.name = str(path.relative_to(job.spec.lora.init_from))
        return inputs

    def _get(self, job_id: str, deadline: Deadline) -> Job:
        return self._ask(
            "GetJob", api.GetJobRequest(job_id=job_id), api.GetJobResponse, deadline
        ).job

    def _ask(
        self, method: str, request: Message, answer: type[_Response], deadline: Deadline = NEVER
    ) -> _Response:
        return self._connection.persist(
            lambda: self._connection.unary(f"JobService/{method}", request, answer, deadline),
            deadline,
        )

    def _change(
        self, method: str, request: Message, answer: type[Message], if_repeated: str | None
    ) -> None:
        """After a try whose answer was lost, the refusal `if_repeated` shows that it acted."""
        tries = 0

        def attempt() -> None:
            nonlocal tries
            tries += 1
            try:
                self._connection.unary(f"JobService/{method}", request, answer)
            except Error as error:
                if tries == 1 or error.reason != if_repeated:
                    raise

        self._connection.persist(attempt)

    def _poll(self, job: Job, until: Callable[[Job], bool]) -> Job:
        """Needs no stream, so that a job can be stopped while the coordinator takes no more."""
        while not until(job):
            time.sleep(RETRY_SECONDS)
            job = self.get(job.id)
        return job

    def _follow(
        self,
        method: str,
        request: api.WatchJobRequest | api.ReadLogsRequest,
        answer: type[_Response],
        deadline: Deadline,
    ) -> Generator[_Response, None, None]:
        """The caller moves the cursor in `request`, from which a broken stream goes on."""
        while True:
            # A stream may be silent for hours, so only a plain call can tell when a break is over.
            self._get(request.job_id, deadline)
            try:
                yield from self._connection.receive(
                    f"JobService/{method}", request, answer, deadline
                )
                return
            except Unavailable:
                time.sleep(RETRY_SECONDS)


def load_job(job: JobSource, overrides: Mapping[str, Any] | None = None) -> JobSpec:
    """The job as it would be submitted: checked, with absolute paths, and without defaults.

    Relative paths start at a job file, and otherwise at the working folder. `overrides` are as in
    {"train.max_steps": 10}, and None unsets a key. The trainctl on PATH reads the job or, where
    there is none, the coordinator that TRAIND_SERVER names.
    """
    if trainctl := find_trainctl():
        return read_job(job, overrides, trainctl).spec
    if not os.environ.get("TRAIND_SERVER"):
        raise Error(
            "load_job needs trainctl on PATH, or a coordinator in TRAIND_SERVER; or call "
            "load_job on a Client"
        )
    with Client() as client:
        return client.load_job(job, overrides)
