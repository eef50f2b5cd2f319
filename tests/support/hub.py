"""The hub, on loopback. Like the real one, it sends large files to a second host."""

import hashlib
import json
import re
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

LARGE = (".safetensors", ".parquet", ".gz")


@dataclass
class Repository:
    files: dict[str, bytes]
    commit: str
    # Where set, the files need this token.
    token: str | None


@dataclass
class Request:
    host: str  # "hub" or "storage"
    method: str
    path: str
    authorization: str | None
    first_byte: int
    time: float = field(default_factory=time.time)


@dataclass
class Refusal:
    status: int
    headers: dict[str, str] = field(default_factory=dict)
    # It waits for a request to this host.
    host: str = "hub"


class MockHub:
    def __init__(self, home):
        # By name, which for a dataset starts with "datasets/".
        self.repositories = {}
        # By name and commit or other revision, all that was ever published.
        self.history = {}
        # By old name, the new one.
        self.renamed = {}
        self.requests = []
        # Each of these answers one request in place of the hub, in turn.
        self.refusals = []
        # Each download of a large file takes the next of these, and sends what it makes of it.
        self.faults = []
        self.honours_ranges = True
        # Where set, small files get this status and a complaint that quotes the token.
        self.echoes_token_with = None
        self._servers = {host: self._serve(host) for host in ("hub", "storage")}
        self.cache = home / "hub"
        # For the programs under test, in place of any settings of the user's.
        self.env = {
            "HF_ENDPOINT": self.url("hub"),
            "HF_HOME": str(home),
            "HF_HUB_CACHE": str(self.cache),
            "HF_TOKEN_PATH": str(home / "token"),
            "HF_TOKEN": "",
            "HUGGING_FACE_HUB_TOKEN": "",
            "HF_HUB_OFFLINE": "",
            "TRANSFORMERS_OFFLINE": "",
            "no_proxy": "127.0.0.1,localhost",
        }

    def publish(self, name, folder, token=None):
        """Makes `folder` the main revision of `name`, gated by `token`. Returns the commit."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.repositories[name] = self.history[name, commit] = Repository(files, commit, token)
        return commit

    def publish_dataset(self, name, files, token=None, revision="main"):
        """As `publish`, with each file's text or bytes by its path."""
        name = f"datasets/{name}"
        files = {path: c.encode() if isinstance(c, str) else c for path, c in files.items()}
        repository = Repository(files, hashlib.sha1(repr(files).encode()).hexdigest(), token)
        self.history[name, repository.commit] = self.history[name, revision] = repository
        if revision == "main":
            self.repositories[name] = repository
        return repository.commit

    def url(self, host):
        name = "127.0.0.1" if host == "hub" else "localhost"
        return f"http://{name}:{self._servers[host].server_port}"

    def close(self):
        for server in self._servers.values():
            server.shutdown()
            server.server_close()

    def _serve(self, host):
        server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        server.hub, server.host = self, host
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        return server


def _git_hash(content):
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


def _tree(files, folder, recursive):
    """The files and folders within `folder`, which is empty for the top."""
    entries = {}
    for name, content in files.items():
        entries[name] = {"type": "file", "size": len(content), "oid": _git_hash(content)}
        while name := name.rpartition("/")[0]:
            entries[name] = {"type": "directory", "oid": _git_hash(name.encode())}
    start = f"{folder}/" if folder else ""
    return [
        entry | {"path": path}
        for path, entry in entries.items()
        if path.startswith(start) and (recursive or "/" not in path.removeprefix(start))
    ]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server.hub
        wanted = re.fullmatch(r"bytes=(\d+)-", self.headers.get("Range", ""))
        first_byte = int(wanted[1]) if wanted else 0
        authorization = self.headers.get("Authorization")
        hub.requests.append(
            Request(self.server.host, self.command, self.path, authorization, first_byte)
        )
        url = urlsplit(self.path)
        found = re.fullmatch(
            r"(?:/api/models|/api)?/((?:datasets/)?[^/]+/[^/]+)"
            r"(?:/(revision|resolve|tree|paths-info)/([^/]+)(?:/(.+))?)?",
            url.path,
        )
        name, verb, revision, file = map(unquote, found.groups("")) if found else [""] * 4
        main = hub.repositories.get(name)
        is_main = main and revision in ("", "main", main.commit)
        repository = main if is_main else hub.history.get((name, revision))
        if hub.refusals and hub.refusals[0].host == self.server.host:
            refusal = hub.refusals.pop(0)
            self.answer(refusal.status, refusal.headers)
        elif name in hub.renamed:
            self.answer(307, {"Location": self.path.replace(name, hub.renamed[name])})
        elif main is None:
            self.refuse(401, "RepoNotFound")
        elif repository is None:
            self.refuse(404, "RevisionNotFound")
        elif verb == "tree":
            recursive = "recursive=true" in url.query.lower()
            self.send_entries(repository, _tree(repository.files, file, recursive))
        elif verb == "paths-info":
            form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
            entries = _tree(repository.files, "", recursive=True)
            self.send_json([entry for entry in entries if entry["path"] in form["paths"]])
        elif not file:
            siblings = [{"rfilename": path} for path in repository.files]
            short_name = name.removeprefix("datasets/")
            self.send_json({"id": short_name, "sha": repository.commit, "siblings": siblings})
        elif self.server.host == "storage":
            self.send_stored(repository.files[file], first_byte if hub.honours_ranges else 0)
        elif repository.token and authorization != f"Bearer {repository.token}":
            self.refuse(401, "GatedRepo")
        elif file not in repository.files:
            self.send_missing(repository)
        else:
            self.resolve(repository, file)

    do_HEAD = do_POST = do_GET

    def send_json(self, value):
        self.answer(200, {}, json.dumps(value).encode())

    def send_entries(self, repository, entries):
        if entries:
            self.send_json(entries)
        else:
            self.send_missing(repository)

    def send_missing(self, repository):
        self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": repository.commit})

    def resolve(self, repository, name):
        content = repository.files[name]
        headers = {"X-Repo-Commit": repository.commit}
        if name.endswith(LARGE):
            headers["Location"] = self.server.hub.url("storage") + self.path
            headers["X-Linked-Etag"] = f'"{hashlib.sha256(content).hexdigest()}"'
            headers["X-Linked-Size"] = len(content)
            self.answer(302, headers)
        elif status := self.server.hub.echoes_token_with:
            complaint = f"bad credentials: {self.headers.get('Authorization')}"
            headers |= {"X-Error-Message": complaint, "X-Error-Code": complaint, "ETag": '"echo"'}
            headers["Retry-After"] = 3600
            self.answer(status, headers, json.dumps({"model_type": complaint}).encode())
        else:
            self.answer(200, headers | {"ETag": f'"{_git_hash(content)}"'}, content)

    def send_stored(self, content, first_byte):
        faults, body = self.server.hub.faults, content[first_byte:]
        # As long as a SHA-256, but not the file's.
        headers = {
            "Content-Length": len(body),
            "ETag": f'"{hashlib.sha3_256(content).hexdigest()}"',
        }
        if first_byte:
            headers["Content-Range"] = f"bytes {first_byte}-{len(content) - 1}/{len(content)}"
        self.answer(206 if first_byte else 200, headers, faults.pop(0)(body) if faults else body)

    def refuse(self, status, code):
        self.answer(status, {"X-Error-Code": code})

    def answer(self, status, headers, body=b""):
        self.send_response(status)
        for name, value in ({"Content-Length": len(body)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def log_message(self, *_):
        pass
