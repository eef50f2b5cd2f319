"""The client of traind, which fine-tunes language models with LoRA."""

from traind._client import Client, Result, load_job
from traind._errors import (
    AccessDenied,
    BadInput,
    DataDamaged,
    Error,
    JobCancelled,
    JobError,
    JobFailed,
    LimitReached,
    NotFound,
    Timeout,
    Unavailable,
    WrongState,
)
from traind.v1.blob_service_pb2 import FileRef
from traind.v1.job_pb2 import Event, Job, JobState, LogLine
from traind.v1.job_spec_pb2 import JobSpec
from traind.v1.reports_pb2 import Prediction, Rewards

__all__ = [
    "AccessDenied",
    "BadInput",
    "Client",
    "DataDamaged",
    "Error",
    "Event",
    "FileRef",
    "Job",
    "JobCancelled",
    "JobError",
    "JobFailed",
    "JobSpec",
    "JobState",
    "LimitReached",
    "LogLine",
    "NotFound",
    "Prediction",
    "Result",
    "Rewards",
    "Timeout",
    "Unavailable",
    "WrongState",
    "load_job",
]
