"""Calls the coordinator's API with grpcurl, which shares no code with our own client."""

import json
import subprocess
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass
class Answer:
    messages: list
    # These are None after a success.
    code: int | None = None
    reason: str | None = None


def _objects(text):
    decoder, text = json.JSONDecoder(), text.strip()
    while text:
        value, end = decoder.raw_decode(text)
        yield value
        text = text[end:].lstrip()


def _reason(detail):
    assert detail["@type"] == "type.googleapis.com/google.rpc.ErrorInfo"
    assert detail["domain"] == "traind"
    return detail["reason"]


@dataclass
class Api:
    address: str
    tls_ca: object = None
    token: str | None = None

    def _command(self, *words, options=()):
        command = ["grpcurl", *(["-cacert", self.tls_ca] if self.tls_ca else ["-plaintext"])]
        if self.token:
            command += ["-H", f"authorization: Bearer {self.token}"]
        return [*command, "-max-time", "120", *options, self.address, *words]

    def _grpcurl(self, *words, options=()):
        return subprocess.run(
            self._command(*words, options=options), capture_output=True, text=True
        )

    def methods(self):
        """All that reflection lists in our own package, such as "JobService/GetJob"."""
        services = [name for name in self._grpcurl("list").stdout.split() if "traind" in name]
        names = [
            name for service in services for name in self._grpcurl("list", service).stdout.split()
        ]
        return {"/".join(name.split(".")[-2:]) for name in names}

    def attempt(self, method, **request):
        """`method` is as `methods` gives it; JobService may be left out."""
        path = f"traind.v1.{method}" if "/" in method else f"traind.v1.JobService/{method}"
        result = self._grpcurl(path, options=["-format-error", "-d", json.dumps(request)])
        messages = list(_objects(result.stdout))
        if result.returncode == 0:
            return Answer(messages)
        assert result.stderr.startswith("{"), result.stderr
        status = json.loads(result.stderr)
        assert status.get("details"), f"{method} failed with no reason: {status}"
        return Answer(messages, status["code"], _reason(*status["details"]))

    def __call__(self, method, **request):
        """It must succeed. Returns the first message."""
        answer = self.attempt(method, **request)
        assert answer.code is None, answer
        return answer.messages[0]

    @contextmanager
    def stalled_upload(self):
        """Holds a transfer open."""
        blob = {"sha256": "ab" * 32}
        command = self._command("traind.v1.BlobService/UploadBlob", options=["-d", "@"])
        with subprocess.Popen(command, stdin=subprocess.PIPE, text=True) as upload:
            try:
                print(json.dumps(blob | {"size": 9, "data": "AAAA"}), file=upload.stdin, flush=True)
                while not self("BlobService/StatBlob", **blob):
                    assert upload.poll() is None
                yield
            finally:
                upload.kill()
