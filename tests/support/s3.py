"""A real S3 server, SeaweedFS, on loopback; and a gateway before it that can plant faults."""

import hashlib
import hmac
import http.client
import json
import os
import ssl
import subprocess
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote, urlencode, urlsplit
from xml.etree import ElementTree

from tests.support.cluster import wait_until
from tests.support.processes import free_ports

BUCKET = "lab"
REGION = "us-east-1"
# By access key: its secret, and what it may do.
USERS = {
    "OWNERKEY": ("owner-secret-7c1d", ["Admin"]),
    "WRITERKEY": ("writer-secret-52ab", ["Read", "List", "Write"]),
    "READERKEY": ("reader-secret-90fe", ["Read", "List"]),
}


def aws_environment(endpoint, user="WRITERKEY"):
    """Leaves AWS's SDK nothing to look for, on this machine or at the cloud's metadata address."""
    return {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_REGION": REGION,
        "AWS_DEFAULT_REGION": REGION,
        "AWS_ACCESS_KEY_ID": user,
        "AWS_SECRET_ACCESS_KEY": USERS[user][0],
        "AWS_SESSION_TOKEN": "",
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": "",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "*",
    }


def _signed_headers(method, host, path, query, body):
    now = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    digest = hashlib.sha256(body).hexdigest()
    headers = {"host": host, "x-amz-content-sha256": digest, "x-amz-date": now}
    names = ";".join(headers)
    lines = "".join(f"{name}:{value}\n" for name, value in headers.items())
    request = "\n".join([method, path, query, lines, names, digest])
    scope = f"{now[:8]}/{REGION}/s3/aws4_request"
    text = f"AWS4-HMAC-SHA256\n{now}\n{scope}\n{hashlib.sha256(request.encode()).hexdigest()}"
    key = f"AWS4{USERS['OWNERKEY'][0]}".encode()
    for part in [*scope.split("/"), text]:
        key = hmac.digest(key, part.encode(), "sha256")
    fields = f"Credential=OWNERKEY/{scope}, SignedHeaders={names}, Signature={key.hex()}"
    return headers | {"authorization": f"AWS4-HMAC-SHA256 {fields}"}


def _exchange(address, method, target, body, headers):
    connection = http.client.HTTPConnection(address, timeout=60)
    try:
        connection.request(method, target, body, headers)
        response = connection.getresponse()
        return response.status, response.getheaders(), response.read()
    finally:
        connection.close()


class S3Server:
    """A context manager. It has the bucket BUCKET, and refuses callers who are not USERS."""

    def __init__(self, folder):
        services = ("master", "volume", "filer", "s3")
        names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        ports = dict(zip(names, free_ports(len(names)), strict=True))
        self.address = f"127.0.0.1:{ports['s3.port']}"
        self.url = f"http://{self.address}"
        identities = [
            {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": may}
            for key, (secret, may) in USERS.items()
        ]
        (folder / "users.json").write_text(json.dumps({"identities": identities}))
        flags = ports | {
            "dir": folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 64,
            "volume.minFreeSpace": "100MiB",
            "filer.localSocket": "filer.socket",
            "s3": "true",
            "s3.config": folder / "users.json",
            "s3.localSocket": "s3.socket",
            "s3.port.iceberg": 0,
        }
        self.log = folder / "weed.log"
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                ["weed", f"-logdir={folder}", "server", *(f"-{k}={v}" for k, v in flags.items())],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | aws_environment(self.url, "OWNERKEY"),
            )

    def __enter__(self):
        try:
            wait_until(lambda: self._accepts(""), "SeaweedFS")
            wait_until(lambda: self._accepts("ready"), "SeaweedFS's volumes")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def _accepts(self, key):
        assert self.process.poll() is None, f"weed ended:\n{self.log.read_text()}"
        with suppress(ConnectionError):
            return self._send("PUT", key, key.encode())[0] in (200, 409)

    def _send(self, method, key, body=b"", **parameters):
        path = quote(f"/{BUCKET}/{key}".removesuffix("/"))
        query = urlencode(sorted(parameters.items()), quote_via=quote)
        headers = _signed_headers(method, self.address, path, query, body)
        status, _, answer = _exchange(self.address, method, f"{path}?{query}", body, headers)
        return status, answer

    def _call(self, *args, **parameters):
        status, answer = self._send(*args, **parameters)
        assert status == 200, answer
        return answer

    def put(self, key, body):
        self._call("PUT", key, body)
        return f"s3://{BUCKET}/{key}"

    def put_folder(self, key, folder):
        for path in folder.iterdir():
            self.put(f"{key}/{path.name}", path.read_bytes())
        return f"s3://{BUCKET}/{key}"

    def get_folder(self, key):
        """The bytes of each object, by its name within the folder."""
        keys = self._keys(prefix=f"{key}/", **{"list-type": "2"})
        return {name.removeprefix(f"{key}/"): self._call("GET", name) for name in keys}

    def unfinished_uploads(self, key):
        return [name for name in self._keys(uploads="") if name.startswith(f"{key}/")]

    def _keys(self, **parameters):
        listing = ElementTree.fromstring(self._call("GET", "", **parameters))
        return [key.text for key in listing.findall(".//{*}Key")]


@dataclass
class Request:
    method: str
    key: str
    query: dict
    # Once it is answered.
    status: int | None = None

    def completes(self, name):
        """Whether it ends the multipart upload of a key that ends so."""
        return self.method == "POST" and "uploadId" in self.query and self.key.endswith(name)


class _Forwarder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self):
        gateway, url = self.server.gateway, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        key = unquote(url.path).removeprefix(f"/{BUCKET}").removeprefix("/")
        request = Request(self.command, key, dict(parse_qsl(url.query, keep_blank_values=True)))
        gateway.requests.append(request)
        fault = gateway.intercept(request)
        if isinstance(fault, int):
            status, headers, answer = fault, [("content-length", "0")], b""
        else:
            status, headers, answer = _exchange(
                gateway.server.address, self.command, self.path, body, dict(self.headers)
            )
        request.status = status
        self.close_connection = fault in ("lose", "cut")
        if fault != "lose":
            self.answer(status, headers, answer, cut=fault == "cut")

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def answer(self, status, headers, body, cut):
        self.send_response_only(status)
        for name, value in headers:
            chunked = name.lower() == "transfer-encoding"
            self.send_header(*(("content-length", len(body)) if chunked else (name, value)))
        with suppress(OSError):
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if cut else body)

    def log_message(self, *_):
        pass


class Gateway:
    """A context manager that passes requests on to `server`, and keeps them in `requests`.

    `intercept(request)` sees each first, and may block. It returns None to pass it on, a status to
    answer with instead, "lose" to lose the server's answer, or "cut" to lose half of that.
    """

    def __init__(self, server, certificate=None):
        self.server = server
        self.reset()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Forwarder)
        self._http.gateway = self
        if certificate:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(certificate["tls-cert"], certificate["tls-key"])
            self._http.socket = tls.wrap_socket(self._http.socket, server_side=True)
        self.url = f"{'https' if certificate else 'http'}://127.0.0.1:{self._http.server_port}"

    def reset(self):
        self.requests = []
        self.intercept = lambda _: None

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
