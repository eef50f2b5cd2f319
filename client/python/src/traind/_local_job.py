"""Looks on this machine for the files that a job names, which a coordinator cannot do."""

import glob
import os
import re
from collections.abc import Iterator
from pathlib import Path

from traind._errors import BadInput, Error
from traind.v1.job_service_pb2 import ReadJobResponse
from traind.v1.job_spec_pb2 import JobSpec, setting

_MAX_DATA_FILES = 1000
_DATASET_SCHEME = "hf://datasets/"
_REMOTE_SCHEMES = ("s3://", "hf://")
_HUB_NAME = r"[A-Za-z0-9_-][A-Za-z0-9_.-]{0,95}"
_DATA_FILE = re.compile(
    r"\.(jsonl?|ndjson|csv|tsv|tab|te?xt|md|gz|gzip|parquet|zstd?|zip|xlsx|arrow)$", re.IGNORECASE
)


def dataset_id(text: str, folder: Path) -> str | None:
    """The OWNER/NAME with which `text` starts, if it is no path in `folder` and unlike a file's.

    LooksLikeDatasetId, in job/spec/dataset_uri.h, has the same rule.
    """
    found = re.match(rf"{_HUB_NAME}/{_HUB_NAME}(?=[@:]|$)", text)
    if not found or "--" in found[0] or _DATA_FILE.search(found[0]) or _DATA_FILE.search(text):
        return None
    is_local = os.path.lexists(folder / text) or glob.glob(text, root_dir=folder)  # noqa: PTH207
    return None if is_local else found[0]


def named_paths(spec: JobSpec) -> Iterator[tuple[str, str]]:
    """Each text that job_spec.proto says may be a local path, after its key. It may be empty."""
    for section in spec.DESCRIPTOR.fields:
        for key in section.message_type.fields if section.message_type else ():
            if key.GetOptions().Extensions[setting].path:  # type: ignore[index]
                keys = getattr(spec, section.name)
                for text in (getattr(keys, key.name), *getattr(keys, f"{key.name}_files", ())):
                    yield f"{section.name}.{key.name}", text


class LocalJob:
    """`spec` has absolute paths, and no patterns. Relative paths started at `folder`."""

    def __init__(self, read: ReadJobResponse, folder: Path, *, find_model: bool) -> None:
        self.spec = read.spec
        self.folder = folder
        # The files to upload, each after its field in JobInputs.
        self.inputs: list[tuple[str, Path]] = []
        self._read = read
        self._faults: dict[str, str] = {}
        if find_model:
            self._find_model()
        self._find_rows("train")
        self._find_rows("eval")
        if read.HasField("template_search"):
            self._find_template()
        if self.spec.lora.init_from:
            self._find_adapter()
        if self.spec.output.dir:
            self.spec.output.dir = self._absolute(self.spec.output.dir)
        if self._faults:
            raise BadInput("\n".join(self._faults.values()))

    def _refuse(self, key: str, message: str) -> None:
        place = self._read.places.get(key)
        self._faults.setdefault(key, f"{place}: {key} {message}" if place else f"{key} {message}")

    def _add(self, field: str, key: str, path: Path, cure: str) -> None:
        self.inputs.append((field, path))
        if not os.access(path, os.R_OK) or not path.is_file():
            self._refuse(key, f"needs {path}, which is not a file that you may read; {cure}")

    def _absolute(self, text: str) -> str:
        path = Path(text).expanduser() if text.startswith("~/") else self.folder / text
        # Past a link, ".." cannot be resolved from the text alone.
        absolute = os.path.realpath(path) if ".." in path.parts else str(path)
        try:
            absolute.encode()
        except UnicodeEncodeError:
            shown = os.fsencode(absolute).decode(errors="backslashreplace")
            raise BadInput(
                f"{shown} is not UTF-8; rename that file or folder, or reach it through a link"
            ) from None
        return absolute

    def _find_model(self) -> None:
        source = self.spec.model.source
        # An absolute folder need only exist on a worker.
        if source.startswith(("/", "s3://")):
            return
        path = self._absolute(source)
        if os.path.exists(path):  # noqa: PTH110 - Path.exists raises for a name that is too long.
            self.spec.model.source = path
        elif source.count("/") != 1 or source.startswith((".", "~")) or source.endswith("/"):
            message = f"is neither a hub id (owner/name) nor a folder: {path} does not exist"
            self._refuse("model.source", message)

    def _matches(self, text: str, key: str) -> list[str]:
        """A file whose name only looks like a pattern is that file."""
        if text.startswith(_REMOTE_SCHEMES):
            return [text]
        path = self._absolute(text)
        if dataset_id(text, self.folder):
            uri = _DATASET_SCHEME + text
            # Within a folder that exists, it is more likely a mistyped path.
            if os.path.lexists(self.folder / text.partition("/")[0]):
                message = f"needs {path}, which does not exist; the hub's dataset would be {uri}"
                self._refuse(key, message)
            return [uri]
        if not re.search(r"[*?[]", text) or os.path.exists(path):  # noqa: PTH110
            return [path]
        if "**" in text:
            self._refuse(key, "cannot hold **; write */ for each level of folders")
            return []
        root = Path.home() if text.startswith("~/") else self.folder
        # Unlike Path.glob, it takes absolute patterns and leaves hidden files out, as a shell does.
        names = sorted(glob.glob(text.removeprefix("~/"), root_dir=root))  # noqa: PTH207
        files = [self._absolute(str(root / name)) for name in names if not (root / name).is_dir()]
        if not files:
            self._refuse(key, f"has the pattern {text[:80]!r}, which matches no file in {root}")
        return files

    def _find_rows(self, name: str) -> None:
        key, data = f"data.{name}", self.spec.data
        first = getattr(data, name)
        texts = getattr(data, f"{name}_files") or ([first] if first else [])
        files = [file for text in texts for file in self._matches(text, key)]
        if len(files) > _MAX_DATA_FILES:
            self._refuse(key, f"names more than {_MAX_DATA_FILES} files; join them into fewer")
        elif files:
            setattr(data, name, files[0])
            getattr(data, f"{name}_files")[:] = files if len(files) > 1 else []
        field = f"{name}_files" if len(files) > 1 else name
        for file in files:
            if not file.startswith(_REMOTE_SCHEMES):
                self._add(field, key, Path(file), f"relative paths start at {self.folder}")

    def _find_template(self) -> None:
        search, path = self._read.template_search, self._absolute(self.spec.data.template)
        if search.accept_folder and os.path.isdir(path):  # noqa: PTH112
            self.spec.data.template = path.rstrip("/") + "/"
        elif search.if_missing or os.path.isfile(path):  # noqa: PTH113
            self.spec.data.template = path
            self._add("chat_template", "data.template", Path(path), search.if_missing)

    def _find_adapter(self) -> None:
        self.spec.lora.init_from = self._absolute(self.spec.lora.init_from)
        folder, read = Path(self.spec.lora.init_from), self._read
        if any(
            re.search(r"^/|\.\.", name) for name in (*read.adapter_weights, *read.adapter_files)
        ):
            raise Error("the job came back with files outside its adapter's folder")
        weights = [folder / name for name in read.adapter_weights]
        files = [
            ("adapter_config", folder / "adapter_config.json"),
            ("adapter_weights", next(filter(os.path.exists, weights), weights[0])),
        ]
        # Unlike Path.glob, it keeps a link to nothing, which is then reported.
        names = [name for each in read.adapter_files for name in glob.glob(each, root_dir=folder)]  # noqa: PTH207
        files += [("adapter_files", folder / name) for name in sorted(names)]
        for field, path in files:
            self._add(field, "lora.init_from", path, "name the folder of a PEFT adapter")
