"""How fast, and in how much memory, a large file of conversations becomes tokens."""

import json
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from bench.cases import Settings
from bench.ours import watch_peaks
from bench.report import Ratio, Report
from bench.workloads import ROOT, TRAINCTL, private_environment

MEGABYTE = 10**6
# The library's rate is taken on the file's start, since it keeps every token in memory.
PEER_MEGABYTES = 50
PEER_BATCH = 1000

Messages = list[dict[str, str]]


def conversations() -> Iterator[Messages]:
    """One to three exchanges each, whose texts are runs of words from this project's docs."""
    pages = sorted((ROOT / "docs").glob("*.md"))
    words = " ".join(page.read_text() for page in pages).split()
    generator = random.Random(0)

    def message(role: str, longest: int) -> dict[str, str]:
        first = generator.randrange(len(words) - longest)
        text = " ".join(words[first : first + generator.randint(5, longest)])
        return {"role": role, "content": text}

    while True:
        turns = generator.randint(1, 3) * [("user", 60), ("assistant", 200)]
        yield [message(*turn) for turn in turns]


def write_file(path: Path, megabytes: float) -> None:
    with path.open("wb") as file:
        for messages in conversations():
            file.write(json.dumps({"messages": messages}, ensure_ascii=False).encode() + b"\n")
            if file.tell() >= megabytes * MEGABYTE:
                return


def run_ours(folder: Path, model: Path, rows: Path) -> tuple[float, int]:
    """Tokens a second over all of `trainctl validate`, and the sum of its processes' peaks."""
    job = {"model": {"source": str(model)}, "data": {"train": str(rows), "max_length": 4096}}
    (folder / "job.yaml").write_text(json.dumps(job))
    command = [str(TRAINCTL), "validate", "job.yaml", "--json", "--devices", "1x80GiB"]
    started = time.perf_counter()
    with (folder / "out").open("w") as out:
        process = subprocess.Popen(command, cwd=folder, env=private_environment(folder), stdout=out)
        peaks = watch_peaks(process)
    seconds = time.perf_counter() - started
    if process.returncode != 0:
        raise RuntimeError("trainctl validate failed")
    tokens = json.loads((folder / "out").read_text())["preparation"]["train"]["tokens"]
    return int(tokens) / seconds, sum(peak for _, peak in peaks)


def run_peer(model: Path, rows: Path) -> float:
    """Tokens a second within `encode_batch` alone, on text that is already read and rendered."""
    from tokenizers import Tokenizer
    from transformers import AutoTokenizer

    with rows.open() as file:
        lines = file.readlines(PEER_MEGABYTES * MEGABYTE)
    chats = [json.loads(line)["messages"] for line in lines]
    texts = AutoTokenizer.from_pretrained(model).apply_chat_template(chats, tokenize=False)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokens = 0
    started = time.perf_counter()
    for first in range(0, len(texts), PEER_BATCH):
        batch = tokenizer.encode_batch(texts[first : first + PEER_BATCH], add_special_tokens=False)
        tokens += sum(map(len, batch))
    return tokens / (time.perf_counter() - started)


def data(settings: Settings) -> Report:
    """A JSONL file of conversations through `trainctl validate`, beside the tokenizers library."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        rows = folder / "rows.jsonl"
        print(f"  writing {settings.megabytes} MB...", file=sys.stderr, flush=True)
        write_file(rows, settings.megabytes)
        ours, peak = run_ours(folder, settings.model, rows)
        peer = run_peer(settings.model, rows)
    return Report(
        figures={
            "the file, in MB": settings.megabytes,
            "traind, in tokens/s": ours,
            "tokenizers' encode_batch, in tokens/s": peer,
        },
        ratios=[
            Ratio("speed over tokenizers", ours / peer, 0.7),
            Ratio("peak memory, in MB", peak / MEGABYTE, 500, at_most=True),
        ],
    )


CASES = {"data": data}
