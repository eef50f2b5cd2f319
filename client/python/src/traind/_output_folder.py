"""Where a job's results go. As in trainctl, a hidden list says which files there are results."""

import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from traind._blobs import FileLost
from traind._errors import BadInput, DataDamaged
from traind._local_job import named_paths
from traind.v1.blob_service_pb2 import FileRef
from traind.v1.job_spec_pb2 import JobSpec

_LIST = ".traind-files"
_LIST_HEADER = "traind files, version 1"
_STAGING = ".traind-partial"
# What a job may leave at the top of the folder.
_RESULTS = (
    *("adapter", "merged", "gguf", "trials", "tensorboard", "metrics.jsonl", "deltas.jsonl"),
    *("summary.json", "report.html", "trace.json", "held_out.jsonl", "held_out_index.json"),
)


def default_name(job_name: str, job_id: str) -> str:
    return re.sub(r"[^\w.\x80-\U0010ffff]", "-", f"{job_name}-{job_id}").lstrip(".-")


def _is_safe(name: str) -> bool:
    """A relative path that stays inside the folder, and clear of our hidden files."""
    return all(re.fullmatch(r"[^.\\\x00-\x1f][^\\\x00-\x1f]*", part) for part in name.split("/"))


def _move_aside(path: Path) -> None:
    names = (Path(f"{path}.old{number if number > 1 else ''}") for number in count(1))
    path.rename(next(name for name in names if not os.path.lexists(name)))


def _route(path: Path) -> Iterator[Path]:
    """Every folder, link and file that opening `path`, which exists, goes by."""
    for step in (path, *path.parents):
        yield step
        if step.is_symlink():
            yield from _route(step.parent / step.readlink())


class OutputFolder:
    def __init__(self, path: Path, overwrite: bool) -> None:
        self.path = path.absolute()
        self.overwrite = overwrite

    def check(self) -> None:
        """Whether results could be installed. It creates nothing."""
        existing = next(path for path in (self.path, *self.path.parents) if os.path.lexists(path))
        if not existing.is_dir() or not os.access(existing, os.W_OK | os.X_OK):
            raise BadInput(
                f"results cannot go to {self.path}: {existing} is not a folder that you may write "
                "in; choose another"
            )
        if not self.overwrite and not self.is_empty():
            raise BadInput(
                f"the output folder {self.path} is not empty; choose another, or pass "
                "overwrite=True to replace its results"
            )

    def check_spares(self, spec: JobSpec) -> None:
        """That results would not take the place of a file or folder that the job reads."""
        named = [(key, name) for key, name in named_paths(spec) if not key.startswith("output.")]
        local = [(key, Path(name)) for key, name in named if name.startswith("/")]
        inputs = [(key, top, path) for key, top in local for path in (top, *top.glob("*"))]
        for key, top, path in inputs:
            if not self.path.exists() or not os.access(path, os.F_OK):
                continue
            # Results may lie beside a model's own files.
            if path.parent == top and path.name in _RESULTS:
                continue
            for step in _route(path):
                if step.name in _RESULTS and step.parent.samefile(self.path):
                    raise BadInput(
                        f"the results would replace {self.path / step.name}, which the job reads "
                        f"as {key}; choose another output folder, or move that out of it"
                    )

    def is_empty(self) -> bool:
        return all(entry.name in (_LIST, _STAGING) for entry in self.path.glob("*"))

    def install(self, files: Sequence[FileRef], download: Callable[[FileRef, Path], None]) -> None:
        """Changes nothing until every file has arrived. What did is kept for the next try.

        If the coordinator has lost files, the others are installed only into an empty folder.
        """
        for file in files:
            if not _is_safe(file.name) or not re.fullmatch(r"[0-9a-f]{64}", file.sha256):
                raise DataDamaged(f"the coordinator lists an unsafe result: {file.name!r}")
        self.check()
        staging = self.path / _STAGING
        staging.mkdir(parents=True, exist_ok=True)
        staged = {file.name: staging / f"{n}-{file.sha256}" for n, file in enumerate(files)}
        lost = []
        for file in files:
            try:
                download(file, staged[file.name])
            except FileLost:
                lost.append(file.name)
                del staged[file.name]
        loss = f"these results are lost or damaged on the coordinator: {', '.join(lost)}"
        if lost and not self.is_empty():
            raise DataDamaged(f"{loss}; download the other results into an empty folder")
        self._replace(staged)
        shutil.rmtree(staging)
        if lost:
            raise DataDamaged(f"{loss}; the other results are in {self.path}")

    def _replace(self, staged: dict[str, Path]) -> None:
        old = self._listed()
        for name in staged.keys() - old:
            if os.path.lexists(blocker := self._blocking_parent(name) or self.path / name):
                _move_aside(blocker)
        # Listing both sets first keeps them ours, should we be killed halfway.
        self._write_list(old | staged.keys())
        for name, file in staged.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            file.replace(self.path / name)
        for name in old - staged.keys():
            (self.path / name).unlink()
            with suppress(OSError):
                for parent in Path(name).parents[:-1]:
                    (self.path / parent).rmdir()
        self._write_list(staged)

    def _blocking_parent(self, name: str) -> Path | None:
        """The first parent of `name` that is there but is no real folder."""
        parents = (self.path / parent for parent in reversed(Path(name).parents[:-1]))
        return next((path for path in parents if path.is_symlink() or path.is_file()), None)

    def _listed(self) -> set[str]:
        try:
            header, *names = (self.path / _LIST).read_text("utf-8", "replace").split("\n")
        except FileNotFoundError:
            return set()
        return {
            name
            for name in names
            if header == _LIST_HEADER
            and _is_safe(name)
            and not self._blocking_parent(name)
            and (self.path / name).is_file()
            and not (self.path / name).is_symlink()
        }

    def _write_list(self, names: Iterable[str]) -> None:
        draft = self.path / _STAGING / "list"
        draft.write_text("\n".join([_LIST_HEADER, *sorted(names), ""]), "utf-8")
        draft.replace(self.path / _LIST)
