"""Hands a job to the reader of job files, which is in the coordinator and in trainctl."""

import json
import numbers
import os
import re
import shutil
import subprocess
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from traind._credentials import StrPath
from traind._errors import BadInput, Error
from traind._local_job import LocalJob, dataset_id, named_paths
from traind.v1.job_service_pb2 import ReadJobRequest, ReadJobResponse
from traind.v1.job_spec_pb2 import JobSpec

JobSource = StrPath | Mapping[str, Any] | JobSpec
Reader = Callable[[ReadJobRequest], ReadJobResponse]

# More than the reader takes, so that it can say when a job is too long.
_MAX_SENT_BYTES = 2 << 20
_MAX_DEPTH = 32


def read_job(job: JobSource, overrides: Mapping[str, Any] | None, reader: Reader) -> LocalJob:
    request, folder = ReadJobRequest(), Path.cwd()
    if isinstance(job, JobSpec):
        request.base.CopyFrom(job)
    elif isinstance(job, Mapping):
        request.text = _encode(_to_yaml(job))
    else:
        request.file_name = os.fsencode(job).decode(errors="backslashreplace")
        try:
            with Path(job).open("rb") as file:
                request.text = file.read(_MAX_SENT_BYTES)
        except OSError as error:
            raise BadInput(f"cannot read the job file {job}: {error.strerror}") from None
        if Path(job).is_file():
            folder = Path(job).absolute().parent
    for key, value in (overrides or {}).items():
        request.overrides.append(_encode(f"{key}={_to_yaml(value, key)}"))
    response = reader(request)
    if response.faults:
        raise BadInput(response.faults)
    _check_named(request, response.spec, folder)
    # In a JobSpec, as in the API, a source that is not absolute is a hub id.
    return LocalJob(response, folder, find_model=not isinstance(job, JobSpec))


def find_trainctl() -> Reader | None:
    if not (trainctl := shutil.which("trainctl")):
        return None

    def read(request: ReadJobRequest) -> ReadJobResponse:
        command, question = [trainctl, "--read-job"], request.SerializeToString()
        done = subprocess.run(command, input=question, capture_output=True, check=False)
        if done.returncode != 0:
            cause = done.stderr.decode(errors="replace").strip()
            raise Error(f"{trainctl} cannot read a job for this package; upgrade it ({cause})")
        return ReadJobResponse.FromString(done.stdout)

    return read


def _encode(text: str) -> bytes:
    """What is not UTF-8 goes as it is, so that the reader can name its key."""
    return text.encode(errors="surrogatepass")[:_MAX_SENT_BYTES]


def _to_yaml(value: object, key: str = "", depth: int = 0) -> str:
    if depth > _MAX_DEPTH:
        raise BadInput("this is nested too deeply to be a job")
    if isinstance(value, Mapping):
        pairs = (
            f"{_to_yaml(name, key)}: {_to_yaml(inner, f'{key}.{name}'.lstrip('.'), depth + 1)}"
            for name, inner in value.items()
        )
        return "{" + ", ".join(pairs) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(_to_yaml(item, key, depth + 1) for item in value) + "]"
    if isinstance(value, os.PathLike):
        value = os.fsdecode(value)
    if isinstance(value, numbers.Real):
        return str(value).lower()
    if value is None or isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    raise BadInput(f"{key} cannot be a value of the type {type(value).__name__}")


def _check_named(request: ReadJobRequest, spec: JobSpec, folder: Path) -> None:
    """A coordinator must not choose what is uploaded, or where results go."""

    def words(text: bytes) -> bytes:
        """What is the same however YAML quotes, escapes and folds it."""
        text = re.sub(rb"\\(?:\r?\n\s*|(?=/))|\0", b"", text)
        noise = rb"(?:\\(?:x..|u....|U.{8}|[LNP_])|[^\w./~*?-])+"
        return re.sub(noise, b" ", b" " + text + b" ")

    def pattern(text: bytes) -> bytes:
        return re.sub(rb"[^][!]", b"", text)

    def written_part(key: str, path: str) -> str:
        """The reader joins a dataset's id to its split, and nothing is uploaded for a dataset."""
        if key not in ("data.train", "data.eval"):
            return path
        uri = re.match(r"hf://[^@:]*", path)
        return uri[0] if uri else dataset_id(path, folder) or path

    uncommented = re.sub(rb"(?m)(?:^|\s)#[^\"'\n]*$", b"", request.text)
    written = b"\n".join([uncommented, *request.overrides])
    in_base = {path for _, path in named_paths(request.base)}
    for key, path in named_paths(spec):
        if path in in_base:
            continue
        named = written_part(key, path).encode()
        # Brackets part YAML's words, but in a path they match other names.
        if words(named) not in words(written) or pattern(named) not in pattern(written):
            raise Error(f"the job came back with the path {path!r}, which it does not name")
