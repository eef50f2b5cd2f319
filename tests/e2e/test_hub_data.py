"""Rows from datasets on the hub, beside huggingface_hub and `datasets` on the same mock."""

import gzip
import hashlib
import importlib.util
import json
import os
import random
import subprocess
import sys
from urllib.parse import unquote

import pytest
import yaml

from tests.support.cluster import Cluster, wait_until
from tests.support.hub import MockHub, Refusal
from tests.support.jobs import Output, read_rows, token_rows, write_job
from tests.support.pages import example

TOKEN = "hf_secretsecret"


def rows(start, count=1):
    """Row N has the ids 1, N and 2."""
    return "".join(json.dumps({"input_ids": [1, n, 2]}) + "\n" for n in range(start, start + count))


def card(*configs):
    return f"---\n{yaml.safe_dump({'configs': list(configs)})}---\n# Rows\n"


def repository(paths, readme=None):
    """Each of the files has a row of its own."""
    files = {path: rows(n) for n, path in enumerate(paths.split())}
    return files | ({"README.md": readme} if readme else {})


class Site:
    """A hub, and a job whose data is set for each command."""

    def __init__(self, hub, trainctl, job):
        self.hub, self.trainctl, self.job = hub, trainctl, job

    def run(self, verb, train, held_out=None, **options):
        keys = {"data.train": train} | ({"data.eval": held_out} if held_out else {})
        sets = [word for key, v in keys.items() for word in ("--set", f"{key}={json.dumps(v)}")]
        return self.trainctl(verb, self.job, "--json", *sets, **options)

    def validate(self, train, held_out=None, **options):
        return json.loads(self.run("validate", train, held_out, **options).stdout)

    def files(self, train, **options):
        found = self.validate(train, **options)["preparation"]["train"]["files"]
        return [file["name"].split("/", 5)[-1] for file in found]

    def numbers(self, train, **options):
        lines = self.run("preview", train, **options).stdout.splitlines()
        return [json.loads(line)["input_ids"][1] for line in lines]

    def refusal(self, train, held_out=None, code=2, **options):
        stderr = self.run("validate", train, held_out, code=code, **options).stderr
        return json.loads(stderr.splitlines()[-1])["error"]

    def downloads(self):
        asked = [r.path for r in self.hub.requests if r.method == "GET" and r.host == "hub"]
        return [unquote(path.split("/", 6)[-1]) for path in asked if "/resolve/" in path]

    def python(self, script, **env):
        """In a process of its own, since the libraries read their settings when imported."""
        env = os.environ | self.hub.env | env
        return json.loads(subprocess.check_output([sys.executable, "-c", script], env=env))


@pytest.fixture(scope="module")
def served(tmp_path_factory, model_root):
    folder = tmp_path_factory.mktemp("served")
    hub = MockHub(folder / "hub-home")
    with Cluster(folder / "cluster", model_root, env=hub.env) as cluster:
        yield hub, cluster
    hub.close()


@pytest.fixture
def job(tmp_path, tiny_models):
    train = {"max_steps": 2, "global_batch_size": 2}
    return write_job(tmp_path / "job", tiny_models["llama2"], token_rows(2), train=train)


@pytest.fixture
def site(served, job):
    """With a server. Its tests share a cache, so each names datasets of its own."""
    hub, cluster = served
    hub.requests.clear()
    return Site(hub, cluster.trainctl, job)


@pytest.fixture
def private(hub, trainctl, job):
    """With no server, so the worker has each command's environment."""
    trainctl.env |= hub.env
    return Site(hub, trainctl, job)


SHARD = "-0000{}-of-00002.jsonl".format
LISTED = [{"split": "train", "path": ["b.jsonl", "a*"]}, {"split": "extra", "path": "x/**"}]
# Each has its repository, and for a config and a split, the files that `datasets` reads.
LAYOUTS = {
    "shards": (
        repository(f"data/train{SHARD(1)} data/train{SHARD(0)} data/a_b{SHARD(0)} test.jsonl"),
        {":train": f"data/train{SHARD(0)} data/train{SHARD(1)}", ":a_b": f"data/a_b{SHARD(0)}"},
    ),
    "folders": (
        repository("d/train/b.jsonl d/train/a.jsonl my-dev/train.jsonl testing.jsonl"),
        {":train": "d/train/a.jsonl d/train/b.jsonl", ":validation": "my-dev/train.jsonl"},
    ),
    "names": (
        repository("my_train.jsonl train1.jsonl x/val.jsonl eval.json contest.jsonl train.py"),
        {
            ":train": "train1.jsonl my_train.jsonl",
            ":validation": "x/val.jsonl",
            ":test": "eval.json",
        },
    ),
    "unsplit": (
        repository("b.jsonl x/a.json notes.txt .old.jsonl __x/c.jsonl dataset_infos/.json", "# Hi"),
        {":train": "b.jsonl x/a.json"},
    ),
    "listed": (
        repository(
            "a.jsonl b.jsonl train.jsonl x/y/c.jsonl x/run.sh",
            card({"config_name": "only", "data_files": LISTED}),
        ),
        {":train": "b.jsonl a.jsonl", "only:extra": "x/y/c.jsonl"},
    ),
    "configs": (
        repository(
            "en/rows.jsonl fr/train.jsonl fr/test.jsonl de/a.jsonl de/b.jsonl",
            card(
                {"config_name": "en", "data_files": "en/*"},
                {"config_name": "fr", "data_dir": "fr", "default": True},
                {"config_name": "de", "data_dir": "de", "data_files": ["b.jsonl"]},
            ),
        ),
        {":test": "fr/test.jsonl", "en:train": "en/rows.jsonl", "de:train": "de/b.jsonl"},
    ),
}
SLICED = {"train-a.jsonl": rows(0, 4), "train-b.jsonl": rows(4, 3), "train-c.jsonl": rows(7, 3)}
SLICES = {
    "[:5]": range(5),
    "[4:7]": range(4, 7),
    "[8:99]": range(8, 10),
    "[-4:]": range(6, 10),
    "[1:-8]": range(1, 2),
    "[25%:75%]": range(2, 8),
    "[-15%:]": range(8, 10),
}


def publish_layouts(hub):
    """Gives each split's name, and the rows that it has."""
    hub.publish_dataset("lab/sliced", SLICED)
    expected = {f"lab/sliced::train{ends}": list(kept) for ends, kept in SLICES.items()}
    for name, (files, splits) in LAYOUTS.items():
        hub.publish_dataset(f"lab/{name}", files)
        for split, paths in splits.items():
            expected[f"lab/{name}:{split}"] = [list(files).index(path) for path in paths.split()]
    return expected


def test_splits_and_slices_have_their_rows_in_order(site):
    expected = publish_layouts(site.hub)
    assert {name: site.numbers(name) for name in expected} == expected


@pytest.mark.skipif(not importlib.util.find_spec("datasets"), reason="needs the datasets package")
def test_datasets_reads_the_same_rows(site, tmp_path):
    expected = publish_layouts(site.hub)
    script = f"""
import datasets, json
datasets.config.USE_PARQUET_EXPORT = datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
def numbers(path, name, split):
    return [ids[1] for ids in datasets.load_dataset(path, name or None, split=split)["input_ids"]]
print(json.dumps({{name: numbers(*name.split(":", 2)) for name in {list(expected)}}}))
"""
    assert site.python(script, HF_DATASETS_CACHE=str(tmp_path)) == expected


def test_patterns_match_what_hffilesystem_matches(site):
    paths = "a.jsonl b-1.jsonl ].jsonl é#%.jsonl a/a.jsonl a/b/b-2.jsonl a+/^.jsonl b/a/a.jsonl"
    site.hub.publish_dataset("lab/globbed", repository(paths))
    draw = random.Random(1)
    folders = ["*", "**", "a", "?", "a?", "[ab]", "[!a]*"]
    names = ["*", "**", "a.*", "?.jsonl", "*-[0-9].*", "[]^]*", "[!a-b]*", "[b-]*", "é#%*", "[a*"]
    patterns = sorted(
        {
            "/".join([*draw.choices(folders, k=draw.randrange(3)), draw.choice(names)])
            for _ in range(40)
        }
    )
    theirs = site.python(f"""
import huggingface_hub, json
def files(pattern):
    found = huggingface_hub.HfFileSystem().glob("hf://datasets/lab/globbed/" + pattern, detail=True)
    return [path.split("/", 3)[3] for path, info in found.items() if info["type"] == "file"]
print(json.dumps([files(pattern) for pattern in {patterns}]))
""")
    assert sum(map(bool, theirs)) > 10
    for pattern, files in zip(patterns, theirs, strict=True):
        uri = f"hf://datasets/lab/globbed/{pattern}"
        if files:
            assert site.files(uri) == files, pattern
        else:
            assert "it matches no file; the dataset's files are: ].jsonl, a" in site.refusal(uri)


def test_only_the_needed_files_are_fetched_into_the_librarys_cache(site):
    packed = gzip.compress(rows(0, 3).encode())
    files = {"train/1.jsonl.gz": packed, "train/2.jsonl": rows(3), "test/1.jsonl": rows(4)}
    commit = site.hub.publish_dataset("lab/needed", files | {"README.md": "# Rows"})
    (file,) = site.validate("lab/needed:train[:2]")["preparation"]["train"]["files"]
    assert (file["name"], file["rows"]) == ("hf://datasets/lab/needed/train/1.jsonl.gz", 2)
    assert file["sha256"] == hashlib.sha256(packed).hexdigest()
    assert site.downloads() == ["README.md", "train/1.jsonl.gz"]

    script = """
import huggingface_hub as h, json
print(json.dumps(h.hf_hub_download("lab/needed", "{}", repo_type="dataset")))
"""
    ours = site.hub.cache / "datasets--lab--needed/snapshots" / commit / "train/1.jsonl.gz"
    assert site.python(script.format("train/1.jsonl.gz"), HF_HUB_OFFLINE="1") == str(ours)
    site.python(script.format("test/1.jsonl"))
    site.hub.requests.clear()
    assert site.numbers("lab/needed:test") == [4]
    assert site.downloads() == []


def test_every_spelling_is_pinned_in_the_spec(site):
    files = repository("train.jsonl test.jsonl")
    main = site.hub.publish_dataset("lab/spelled", files)
    draft = site.hub.publish_dataset("lab/spelled", {"a.jsonl": rows(9)}, revision="refs/pr/1")
    site.hub.publish_dataset("lab/spelled", {"a.jsonl": rows(9)}, revision="v/2")
    spellings = {
        "lab/spelled": f"{main}:train",
        "hf://datasets/lab/spelled@main:default:train": f"{main}:train",
        "hf://datasets/lab/spelled@refs/pr/1/*.jsonl": f"{draft}/*.jsonl",
        "lab/spelled@v%2F2": f"{draft}:train",
    }
    arguments = {"path": "lab/spelled", "revision": "v/2", "split": "train[:1]"}
    found = site.validate([*spellings, arguments, "train.jsonl"], "lab/spelled")
    pinned = [f"hf://datasets/lab/spelled@{end}" for end in spellings.values()]
    pinned += [f"{pinned[-1]}[:1]", str(site.job.parent / "train.jsonl")]
    data = found["spec"]["data"]
    assert (data["train"], data["train_files"]) == (pinned[0], pinned)
    assert data["eval"] == f"hf://datasets/lab/spelled@{main}:test"
    assert found["preparation"]["train"]["rows"] == 7
    # Train and eval cannot see two commits, since the hub is asked about a revision only once.
    assert sum(r.path.endswith("/revision/main") for r in site.hub.requests) == 1
    assert site.validate(pinned)["spec"]["data"]["train_files"] == pinned


TWO_CONFIGS = card(*({"config_name": name, "data_files": "a.jsonl"} for name in ("en", "fr\x1b")))
THREE_SPLITS = repository("train.jsonl dev.jsonl test.jsonl")


@pytest.mark.parametrize(
    ("files", "end", "complaint"),
    [
        (repository("a.jsonl", TWO_CONFIGS), "", r"CONFIG:SPLIT; its configs are: en, fr\x1b"),
        (repository("a.jsonl", TWO_CONFIGS), ":de:train", 'no config "de"; its configs are: en, '),
        (THREE_SPLITS, ":dev", 'no split "dev"; its splits are: train, validation, test'),
        (
            repository("test.jsonl"),
            "",
            "name one split, as in lab/faulty:SPLIT; its splits are: test",
        ),
        (repository("faulty.py train.jsonl"), "", "it is a loading script, faulty.py"),
        (repository("train.arrow"), "", '"train.arrow", which is not JSON, CSV, Parquet or text'),
        (repository("a.jsonl", "---\na: 1\nconfigs: 3\n---\n"), "", "README.md: line 3: configs"),
        (repository("b.jsonl", TWO_CONFIGS), ":en:", 'names the file "a.jsonl", which it lacks'),
        (repository("data/a.jsonl"), "/data", "it is a folder"),
        (repository("a.jsonl"), "/a.jsonl[:5]", "only a split takes a slice"),
        (repository("a.jsonl"), ":train[5:]", "the slice holds no row of the split's 1"),
        (repository("a.jsonl"), "@gone", "the hub has no such revision"),
        (repository("a.jsonl"), "@..%2F..%2Fx", "is no branch, tag or commit"),
        (repository("a.jsonl"), "-gone", "it was not found on the hub"),
        (repository("x/../../../../out.jsonl"), "", "has no plain name"),
        ({"a\x1b[2J.jsonl": rows(0)}, "/*", "has no plain name"),
        ({f"{n}.jsonl": "" for n in range(1001)}, "", "data.train has more than 1000 files"),
        (dict.fromkeys(map(str, range(50_001)), ""), "/1", "more than the limit of 50000 files"),
    ],
)
def test_a_fault_is_named_before_any_rows_are_fetched(site, files, end, complaint):
    site.hub.publish_dataset("lab/faulty", files)
    error = site.refusal(f"hf://datasets/lab/faulty{end}")
    assert error.startswith(f"data.train: hf://datasets/lab/faulty{end}: ")
    assert complaint in error and error.isprintable()
    # A slice can be placed only among rows that have been counted.
    assert set(site.downloads()) <= {"README.md"} or "holds no row" in error


def test_evaluation_needs_its_split_named_where_there_are_two(site):
    site.hub.publish_dataset("lab/three", THREE_SPLITS)
    assert "data.eval: hf://datasets/lab/three: name one split" in site.refusal(*["lab/three"] * 2)
    assert site.downloads() == []


def test_a_bad_row_is_named_by_the_datasets_file_and_line(site):
    readme = card({"config_name": "default", "data_files": "d/*", "field": "rows"})
    site.hub.publish_dataset("lab/bad", {"d/a.jsonl": rows(0, 4) + "{]\n", "README.md": readme})
    error = site.refusal("lab/bad:train[2:]")
    assert "hf://datasets/lab/bad/d/a.jsonl: line 5" in error and "snapshots" not in error
    (warning,) = site.validate("lab/bad:train[:4]")["warnings"]
    assert "sets field for its files, which traind does not apply" in warning


def test_a_local_path_wins_and_a_mistyped_one_stays_here(site):
    site.hub.publish_dataset("lab/rows", {"a.jsonl": rows(1)})
    (site.job.parent / "lab").mkdir()
    (site.job.parent / "lab/rows").write_text(rows(2))
    assert site.numbers("lab/rows") == site.numbers({"path": "lab/rows"}) == [2]
    for mistyped in ("lab/rwos", "lab/rows:train", "lba/rows.jsonl", "./lba/rows", "a/b/c", "rwos"):
        assert "No such file or directory" in site.refusal(mistyped)
    assert "the hub's dataset would be hf://datasets/lab/rwos" in site.refusal("lab/rwos")
    assert site.hub.requests == []
    assert site.numbers("hf://datasets/lab/rows") == [1]


@pytest.mark.parametrize(
    ("written", "complaint"),
    [
        ({"path": "lab/rows", "type": "alpaca"}, 'has the key "type"; remove it'),
        ([{"path": "lab/rows", "subset": "en"}], 'has the key "subset"; write name'),
        ({"split": "train"}, "must have a path"),
        ({"path": "lab/rows.jsonl", "split": "train"}, "give a file by its path alone"),
        ({"path": "lab/rows", "split": "train+test"}, "cannot join splits with +"),
        ("hf://lab/rows/a.jsonl", "must have the form hf://datasets/OWNER/NAME/PATTERN"),
        ("https://huggingface.co/datasets/lab/rows", "is a web address"),
    ],
)
def test_a_wrong_spelling_says_what_to_write(site, written, complaint):
    assert complaint in site.refusal(written)


def test_a_damaged_download_is_fetched_again_and_a_damaged_copy_is_named(site):
    packed = gzip.compress(rows(0, 50).encode())
    site.hub.publish_dataset("lab/damaged", {"a.jsonl.gz": packed})
    site.hub.refusals = [Refusal(503)]
    site.hub.faults = [lambda body: body[:20], lambda body: body[::-1]]
    assert site.numbers("lab/damaged") == list(range(50))
    assert site.hub.faults == []
    blob = site.hub.cache / "datasets--lab--damaged/blobs" / hashlib.sha256(packed).hexdigest()
    blob.write_bytes(gzip.compress(rows(0).encode()))
    assert f"is damaged; remove {blob}" in site.refusal("lab/damaged")


def test_a_gated_dataset_needs_the_workers_token(private):
    private.hub.publish_dataset("lab/gated", {"a.jsonl.gz": gzip.compress(rows(3).encode())}, TOKEN)
    assert "it is gated; accept its terms on the hub, and set HF_TOKEN" in private.refusal(
        "lab/gated"
    )
    assert private.numbers("lab/gated", env={"HF_TOKEN": TOKEN}) == [3]
    assert {r.authorization for r in private.hub.requests if r.host == "storage"} == {None}


def test_the_cache_serves_when_the_hub_does_not(private):
    hub, offline = private.hub, {"HF_HUB_OFFLINE": "1"}
    hub.publish_dataset("lab/rows", repository("train.jsonl test.jsonl"))
    assert "not in the cache" in private.refusal("lab/rows", env=offline)
    assert private.numbers("lab/rows") == [0]
    hub.requests.clear()
    assert private.numbers("lab/rows", env=offline) == [0]
    error = private.refusal("lab/rows:test", env=offline)
    assert "its copy in the cache lacks test.jsonl; unset HF_HUB_OFFLINE" in error
    assert hub.requests == []

    hub.publish_dataset("lab/rows", {"train.jsonl": rows(5), "test.jsonl": rows(6)})
    hub.refusals = [Refusal(503)]
    assert private.numbers("lab/rows") == [0]
    # The copy lacks this split, so a busy hub is worth a wait.
    hub.refusals = [Refusal(503), Refusal(503)]
    assert private.numbers("lab/rows:test") == [6]


def test_a_copy_that_the_library_made_serves_offline(private):
    offline = {"HF_HUB_OFFLINE": "1"}
    for name in ("whole", "part"):
        private.hub.publish_dataset(f"lab/{name}", repository("train1.jsonl train2.jsonl"))
    private.python("""
import huggingface_hub as h
h.snapshot_download("lab/whole", repo_type="dataset")
h.hf_hub_download("lab/part", "train2.jsonl", repo_type="dataset")
print(0)
""")
    assert private.numbers(["lab/whole", "hf://datasets/lab/part/train2.jsonl"], env=offline) == [
        0,
        1,
        1,
    ]
    # Whether the pattern matches other files too cannot be known.
    assert "has no list" in private.refusal("hf://datasets/lab/part/*", env=offline)


def test_data_keeps_to_the_caches_limit(private):
    small = {"TRAIND_MODEL_CACHE_SIZE": "1KB"}
    private.hub.publish_dataset("lab/rows", {f"{n}.jsonl": rows(n, 25) for n in (10, 11)})
    assert "larger than the cache's limit of 1000 B" in private.refusal("lab/rows", env=small)
    assert private.downloads() == []
    for name in ("10.jsonl", "11.jsonl"):
        assert private.files(f"hf://datasets/lab/rows/{name}", env=small) == [name]
    assert [path.name for path in private.hub.cache.glob("*/snapshots/*/*")] == ["11.jsonl"]


def test_a_job_keeps_and_records_its_commit(site, served):
    commit = site.hub.publish_dataset("lab/moving", {"train.jsonl": rows(0, 8), "test.csv": ""})
    pinned = f"hf://datasets/lab/moving@{commit}:train"
    trainctl = site.trainctl
    data = ("--set", "data.train=lab/moving:train[:6]", "--set", "data.eval=lab/moving:train[6:]")
    # No worker has the slots, so it stays prepared until it is resumed on fewer.
    job = trainctl.json("submit", site.job, *data, "--set", "resources.ranks=4", "--detach")["id"]
    wait_until(lambda: commit in trainctl("get", job).stdout, "the job to be prepared")
    trainctl("pause", job)
    site.hub.publish_dataset("lab/moving", {"train.jsonl": rows(20, 3)})
    cluster = served[1]
    cluster.coordinator.terminate()
    cluster.coordinator.wait()
    cluster.start_coordinator(cluster.address)
    trainctl("resume", job, "--ranks", 1)
    trainctl("watch", job)
    trainctl("fetch", job, "--out", site.job.parent / "out")

    output = Output(site.job.parent / "out")
    assert output.summary["job"]["data"]["train"] == f"{pinned}[:6]"
    assert (output.summary["data"]["train"]["rows"], output.summary["data"]["eval"]["rows"]) == (
        6,
        2,
    )
    text = (output.adapter / "README.md").read_text()
    assert yaml.safe_load(text.split("---")[1])["datasets"] == ["lab/moving"]
    assert f"{pinned}[:6]" in text and f"{pinned}[6:]" in text


def test_rows_held_out_of_a_slice_are_the_ones_saved_shown_and_scored(site):
    site.hub.publish_dataset("lab/held", {f"train{n}.jsonl": rows(10 * n, 10) for n in (1, 2, 3)})
    trainctl = site.trainctl
    keys = yaml.safe_load(site.job.read_text())
    keys["data"] = {"train": ["lab/held:train[6:14]", "lab/held:train[24:]"], "eval_fraction": 0.5}
    site.job.write_text(yaml.safe_dump(keys))
    trained = [row["input_ids"][1] for row in trainctl.json_lines("preview", site.job)]
    shown = trainctl.json_lines("preview", site.job, "--eval")
    held = [row["input_ids"][1] for row in shown]
    assert sorted(trained + held) == [*range(16, 24), *range(34, 40)] and len(held) == 7
    name = "hf://datasets/lab/held/train{}.jsonl".format
    places = [{"file": name(n // 10), "line": n % 10 + 1, "row": n % 10 + 1} for n in held]
    assert [row["place"] for row in shown] == places

    trainctl("submit", site.job)
    out = site.job.parent / "out"
    assert [row["input_ids"][1] for row in read_rows(out / "held_out.jsonl")] == held
    assert json.loads((out / "held_out_index.json").read_text())["rows"] == places
    assert trainctl.json("eval", site.job, "--adapter", out / "adapter")["rows"] == len(held)
    as_eval = ("--set", "data.eval_fraction=null", "--set", "data.eval=lab/held:train[15:17]")
    shown = trainctl.json_lines("preview", site.job, "--eval", *as_eval)
    assert [(row["input_ids"][1], row["place"]["line"]) for row in shown] == [(25, 6), (26, 7)]


def test_every_trial_of_a_sweep_has_the_first_ones_commit(site):
    hub = site.hub
    first = hub.publish_dataset("lab/swept", repository("train.jsonl test.jsonl"))

    class MovesOnceAsked(list):
        def append(self, request):
            if any(earlier.path.endswith("/revision/main") for earlier in self):
                hub.publish_dataset("lab/swept", {"train.jsonl": rows(5, 2), "test.jsonl": rows(9)})
            super().append(request)

    hub.requests = MovesOnceAsked()
    keys = yaml.safe_load(site.job.read_text())
    keys["data"] = {"train": ["lab/swept", "train.jsonl"], "eval": "lab/swept"}
    # The first two share their tokens, and the others read the rows again.
    keys["sweep"] = {"data.max_length": [48, 64], "train.learning_rate": [1e-3, 1e-4]}
    site.job.write_text(yaml.safe_dump(keys))
    try:
        sweep = site.trainctl.json("submit", site.job, "--detach")["id"]
        site.trainctl("watch", sweep)
    finally:
        hub.requests = []
    assert hub.repositories["datasets/lab/swept"].commit != first
    trials = site.trainctl.json("get", sweep)["sweep"]["trials"]
    assert len(trials) == 4
    for trial in trials:
        job = site.trainctl.json("get", trial["job_id"])
        assert job["spec"]["data"]["train_files"][0] == f"hf://datasets/lab/swept@{first}:train"
        assert job["spec"]["data"]["eval"] == f"hf://datasets/lab/swept@{first}:test"
        assert job["preparation"]["train"]["rows"] == 3


def test_the_manuals_example_reads_parquet(site, tiny_models):
    import pyarrow
    import pyarrow.parquet

    def parquet(start, count):
        numbers = range(start, start + count)
        table = pyarrow.table({"question": [f"{n}?" for n in numbers], "answer": ["Yes"] * count})
        pyarrow.parquet.write_table(table, sink := pyarrow.BufferOutputStream())
        return sink.getvalue().to_pybytes()

    def config(name):
        splits = [{"split": split, "path": f"{name}/{split}-*"} for split in ("train", "test")]
        return {"config_name": name, "data_files": splits}

    files = {"main/train-0.parquet": parquet(0, 2100), "main/test-0.parquet": parquet(3000, 250)}
    readme = card(config("main"), config("socratic"))
    commit = site.hub.publish_dataset("openai/gsm8k", files | {"README.md": readme})
    data = example("docs/data.md", "gsm8k")
    site.job.write_text(f"model:\n  source: {tiny_models['chat']}\n{data}")
    shown = site.trainctl("validate", site.job).stdout
    assert "2,000 rows" in shown and "200 rows" in shown
    assert f"hf://datasets/openai/gsm8k@{commit}:main:train[:2000]" in shown
