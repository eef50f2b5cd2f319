"""The real llama.cpp, serving a GGUF file on loopback."""

import json
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tests.support.processes import free_port

# Its usual cache and attention are in 16 bits, which would hide small faults.
EXACT = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")
SMALL = ("--threads", "1", "--threads-http", "1", "--parallel", "1", "--ctx-size", "512")
QUICK = ("--no-warmup", "--fit", "off", "--cache-ram", "0")


class LlamaServer:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def __call__(self, path: str, **body: Any) -> Any:
        data = json.dumps(body).encode() if body else None
        with self.opener.open(f"{self.url}/{path}", data, timeout=120) as reply:
            return json.load(reply)

    def is_ready(self) -> bool:
        try:
            return bool(self("health"))
        except urllib.error.URLError:
            return False

    def ids(self, text: str, add_special: bool = False) -> list[int]:
        return list(self("tokenize", content=text, add_special=add_special)["tokens"])

    def chat_ids(self, messages: list[dict[str, str]]) -> list[int]:
        """What the model is given for a chat."""
        return self.ids(self("apply-template", messages=messages)["prompt"], add_special=True)


@contextmanager
def llama_server(folder: Path) -> Iterator[LlamaServer]:
    """Serves the folder's model.gguf, and leaves its log beside the folder."""
    port, log = free_port(), folder.with_suffix(".log")
    command = ["llama-server", "--model", str(folder / "model.gguf"), *EXACT, *SMALL, *QUICK]
    command += ["--offline", "--device", "none", "--host", "127.0.0.1", "--port", str(port)]
    with log.open("w") as output:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    try:
        server, deadline = LlamaServer(port), time.monotonic() + 120
        while not server.is_ready():
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.02)
        yield server
    finally:
        process.kill()
        process.wait()
