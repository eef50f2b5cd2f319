"""The client reads a job as trainctl does, and the schema says what the coordinator does."""

import json
import os
import random
import re
from pathlib import Path

import pytest
import traind
import yaml
from google.protobuf.json_format import MessageToDict
from traind._job_file import find_trainctl, read_job

from tests.support.pages import ROOT

LEAST = "model: {source: lab/model}\ndata: {train: rows.jsonl}\n"

EVERYTHING = """
name: 2024
labels: {version: 1.10, shipped: no, a.b: "null"}
model: {source: ../base, revision: 0123, dtype: ~}
data:
  train: ./rows.jsonl
  eval: ~/rows.jsonl
  template: sub/../chat.jinja
  fields: {completion: answer}
  max_length: 1_024
  shuffle: Off
\u00a0 system:\u00a0Oui\u00a0! \u00a0# pasted
  template_args: {a: no, b: "no", c: 3, d: [x, {e: ~}, 1_0, inf]}
  overlong: Drop
  prompt_format: |
    Note:\u00a0{question}\u00a0
lora:
  init_from: adapter
  target_modules: q_proj, v_proj
  dropout: .1
train: {learning_rate: 2e-4, max_steps: 1e3, seed: 9007199254740993, weight_decay: "0", epochs: }
resources: {priority: -5, memory_limit: 2GiB, ranks: &two 2, min_ranks: *two}
output: {dir: out, merged: yes}
"""

SWEEP = """
model: {source: lab/model}
data: {train: [rows.jsonl, "adapter/*", "s3://rows/more.csv"], eval: "~/r?ws.jsonl"}
lora: {layers: [5, 0-2], trainable_tokens: ["<|a|>", 7]}
train:
  sample_prompts: Hello, you
resources: {device: cpu}
sweep:
  halving: true
  train.learning_rate: [1e-4, 3e-4]
  lora: {r: [8, 32], layers: [[0-1], 3], use_rslora: [on, off]}
  train.seed: [9007199254740993]
  lora.target_modules: [all-linear, [q_proj, v_proj]]
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "jobs"
    adapter = ("adapter/adapter_config.json", "adapter/adapter_model.safetensors")
    for name in ("rows.jsonl", "../rows.jsonl", "chat.jinja", "sub/x", "../base/x", *adapter):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    return folder


def write(folder, text):
    (folder / "job.yaml").write_text(text)
    return folder / "job.yaml"


def test_both_clients_send_the_same_files_of_an_adapter(folder, idle):
    adapter = folder / "adapter"
    (adapter / "adapter_model.safetensors").rename(adapter / "adapter_model.bin")
    (adapter / "additional_chat_templates").mkdir()
    sent = sorted(["additional_chat_templates/tool_use.jinja", "README.md", "tokenizer.json"])
    for name in (*sent, "optimizer.pt", "additional_chat_templates/notes.txt"):
        (adapter / name).write_text(name)
    file = write(folder, LEAST + "lora: {init_from: adapter}")
    with traind.Client(idle.address) as client:
        theirs = client.get(idle.trainctl.json("submit", file, "--detach")["id"]).inputs
        ours = client.submit(file).inputs
    assert ours.adapter_files == theirs.adapter_files
    assert [each.name for each in ours.adapter_files] == sent
    assert ours.adapter_weights.name.endswith(".bin") and theirs.adapter_weights.name.endswith(
        ".bin"
    )


def test_a_file_gives_the_job_that_trainctl_makes_of_it(folder, idle):
    (folder / "sweep.yaml").write_text(SWEEP)
    files = [write(folder, EVERYTHING), folder / "sweep.yaml", *(ROOT / "configs").rglob("*.yaml")]
    for index, template in enumerate(["chatml", "lab/model", "../base", "/on/a/worker/"]):
        files.append(folder / f"{index}.yaml")
        files[-1].write_text(EVERYTHING.replace("sub/../chat.jinja", template))
    with traind.Client(idle.address) as client:
        for file in files:
            theirs = client.get(
                idle.trainctl("submit", file, "--detach", "--overwrite").stdout.strip()
            )
            ours = client.submit(file)
            assert ours.spec == theirs.spec
            assert hashes(ours) == hashes(theirs)
    spec = traind.load_job(files[0])
    assert (spec.train.learning_rate, spec.labels["version"]) == (2e-4, "1.10")


def test_template_arguments_are_shown_as_written_and_bounded_in_the_api(folder, idle):
    arguments = {"a": False, "b": {"c": [1, "2", None]}}
    spec = traind.load_job(write(folder, LEAST), {"data.template_args": arguments})
    with traind.Client(idle.address) as client:
        job = idle.trainctl.json("get", client.submit(spec).id)
        assert job["spec"]["data"]["template_args"] == arguments
        spec.data.template_args["deep"] = json.loads("[" * 17 + "]" * 17)
        with pytest.raises(traind.BadInput, match="at most 16 levels"):
            client.submit(spec)


def hashes(job):
    return {
        field.name: [file.sha256 for file in (files if field.is_repeated else [files])]
        for field, files in job.inputs.ListFields()
    }


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (LEAST + "train:\n  learning_rat: 1", ":4: unknown key .* is train.learning_rate"),
        (LEAST + "max_steps: 1", ":3: unknown key .* is train.max_steps"),
        (LEAST + "lora: {r: 1, r: 2}", ":3: lora.r is a duplicate"),
        (LEAST + "lora: {r: 1.5}", ":3: lora.r must be a whole number"),
        (LEAST + "lora: 8", ":3: lora must be a section"),
        (LEAST + "lora: {target_modules: []}", ":3: lora.target_modules must be a name or a list"),
        (LEAST + "resources: {ranks: 4294967296}", ":3: resources.ranks must be a whole number"),
        (LEAST + "labels: {gpu=h100}", ":3: labels must be a mapping with one value"),
        (LEAST + "output: {merged: 1}", ":3: output.merged must be true or false"),
        (LEAST + "output: {dir: ''}", ":3: output.dir must not be empty"),
        (LEAST + "output: {dir: 's3://lab/out'}", ":3: output.dir must be a local folder"),
        (LEAST + "lora: {init_from: 's3://lab/a'}", ":3: lora.init_from cannot be read from"),
        (LEAST + "lora: {layers: [3-1]}", ":3: lora.layers must be a list of layers"),
        (LEAST + "sweep: {lora.r: 8}", ":3: sweep.lora.r must be a list"),
        (LEAST + "sweep: {lora.alfa: [8]}", ":3: unknown key .* is lora.alpha"),
        (LEAST + "sweep: {lora.r: [8], lora: {r: [4]}}", ":3: sweep.lora.r is a duplicate"),
        (LEAST.replace("rows", "x*"), ":2: data.train has the pattern .* matches no file"),
        (LEAST + "---\nname: b", ":4: .*a second document"),
        (LEAST + "name: [", "invalid YAML"),
        (LEAST + "name: " + "[\n " * 2000, "nested too deeply"),
        (LEAST.replace("rows", "gone"), ":2: data.train needs .*gone.jsonl"),
        (LEAST.replace("lab/", ""), ":1: model.source is neither a hub id"),
        ("- a", ":1: a job .*sections such as"),
        ("", "model.source is required"),
    ],
    ids=lambda value: re.sub(r"\W+", "-", value.removeprefix(LEAST))[:24],
)
def test_a_fault_is_refused_as_trainctl_refuses_it(folder, trainctl, text, complaint):
    file = write(folder, text)
    with pytest.raises(traind.BadInput, match=complaint):
        traind.load_job(file)
    assert re.search(complaint, trainctl("validate", file, code=2).stderr)


def test_a_dict_means_the_same_with_paths_from_the_working_folder(folder, monkeypatch):
    monkeypatch.chdir(folder)
    keys = {
        "model": {"source": "lab/model"},
        "data": {"train": Path("rows.jsonl"), "eval": None},
        "train": {"learning_rate": "2e-4", "weight_decay": 1e-7, "seed": 0},
        "lora": {"target_modules": ("q_proj",)},
        "output": {"merged": False},
    }
    text = "train: {learning_rate: 2e-4, weight_decay: 1e-7, seed: 0}\n"
    text += "lora: {target_modules: q_proj}\noutput: {merged: false}"
    assert traind.load_job(keys) == traind.load_job(write(folder, LEAST + text))
    with pytest.raises(traind.BadInput, match=r"^unknown key .lora.alfa.; .* is lora.alpha"):
        traind.load_job(keys | {"lora": {"alfa": 1}})
    with pytest.raises(traind.BadInput, match=r"lora.r cannot be a value of the type set"):
        traind.load_job(keys | {"lora": {"r": {1}}})


def test_overrides_set_and_unset_keys(folder):
    overrides = {"train.seed": 0, "data.eval": None, "labels.a.b": None, "labels.c": 1}
    spec = traind.load_job(write(folder, EVERYTHING), overrides)
    assert spec.train.HasField("seed")
    assert (spec.train.seed, spec.train.learning_rate) == (0, 2e-4)
    assert not spec.data.HasField("eval")
    assert set(spec.labels) == {"version", "shipped", "c"}


def test_without_trainctl_the_coordinator_reads_the_job(folder, idle, monkeypatch):
    file = write(folder, EVERYTHING)
    expected = traind.load_job(file)
    monkeypatch.setenv("PATH", str(folder))
    with traind.Client(idle.address) as client:
        assert client.load_job(file) == expected
    with pytest.raises(traind.Error, match="needs trainctl on PATH, or a coordinator"):
        traind.load_job(file)
    monkeypatch.setenv("TRAIND_SERVER", idle.address)
    assert traind.load_job(file) == traind.load_job(expected) == expected


def test_any_text_means_the_same_in_a_dict_an_override_and_a_file(folder, idle, monkeypatch):
    monkeypatch.chdir(folder)
    draw = random.Random(1)
    letters = "aZ0 \u00a0\u00e9\u4e2d\U0001f600\"'\\#:,{}[]&!|>=%-"
    with traind.Client(idle.address) as client:
        for _ in range(100):
            text = "x" + "".join(draw.choices(letters, k=draw.randrange(60)))
            (folder / text).touch()
            keys = {"model": {"source": "lab/model"}, "data": {"train": text, "system": text}}
            spec = client.load_job(keys)
            assert (spec.data.train, spec.data.system) == (str(folder / text), text)
            overrides = {"data.train": text, "data.system": text}
            assert client.load_job(write(folder, LEAST), overrides) == spec
            assert client.load_job(write(folder, yaml.dump(keys))) == spec


def test_the_coordinator_bounds_what_it_reads_and_looks_for_no_file(folder, idle):
    bomb = "name:\n- &n0 [x, x]\n" + "".join(f"- &n{n + 1} [*n{n}, *n{n}]\n" for n in range(64))
    cases = [
        (bomb, {}, "aliases may stand for at most 1 MiB"),
        ("#" * (3 << 20), {}, "a job file may be at most 1 MiB"),
        (LEAST, {f"labels.{n}": n for n in range(1001)}, "at most 1000 overrides"),
    ]
    with traind.Client(idle.address) as client:
        for text, overrides, complaint in cases:
            with pytest.raises(traind.BadInput, match=complaint):
                client.load_job(write(folder, text), overrides)
    base = {"model": {"source": "lab/model"}, "data": {"train": str(folder / "gone*")}}
    assert idle.api("ReadJob", base=base)["spec"] == base


@pytest.mark.parametrize("path", ["../base/x", ".???", "??????.???", "*", ".", "[!model][!source]"])
def test_a_reader_cannot_name_other_files_to_upload(folder, path):
    def read_with_other_rows(request):
        response = find_trainctl()(request)
        response.spec.data.train = path
        return response

    with pytest.raises(traind.Error, match="which it does not name"):
        read_job(write(folder, LEAST + "# 2 * 3 .\n"), None, read_with_other_rows)


STORED = {
    "model": {"source": "s3://models/base/"},
    "data": {"train": "s3://rows/a b/train.jsonl", "eval": "s3://rows/eval.jsonl"},
    "output": {"uri": "s3://results/7/"},
}


def test_uris_pass_untouched_and_are_not_uploaded(idle):
    assert MessageToDict(traind.load_job(STORED)) == STORED
    with traind.Client(idle.address) as client:
        job = client.submit(STORED)
    assert (job.spec.data.train, job.spec.output.uri) == (
        STORED["data"]["train"],
        "s3://results/7/",
    )
    assert hashes(job) == {}


@pytest.mark.parametrize(
    ("written", "read"),
    [
        ("lab/rows", "lab/rows"),
        ("lab/rows@v1:en:train[:10%]", "lab/rows@v1:en:train[:10%]"),
        ("hf://datasets/lab/rows/**/*.jsonl", "lab/rows/**/*.jsonl"),
        ({"path": "lab/rows", "name": "en", "split": "test[:9]"}, "lab/rows:en:test[:9]"),
        ([{"path": "hf://datasets/lab/rows", "revision": "a/b"}], "lab/rows@a%2Fb"),
    ],
)
def test_a_hub_dataset_is_left_to_a_worker(tmp_path, idle, written, read):
    job = write(tmp_path, yaml.dump({"model": {"source": "a/b"}, "data": {"train": written}}))
    with traind.Client(idle.address) as client:
        submitted = client.submit(job)
    assert (submitted.spec.data.train, hashes(submitted)) == (f"hf://datasets/{read}", {})


def test_a_local_path_wins_over_a_datasets_id(tmp_path):
    (tmp_path / "lab").mkdir()
    (tmp_path / "lab/rows").touch()
    job = write(tmp_path, LEAST)
    assert traind.load_job(job, {"data.train": "lab/rows"}).data.train == str(tmp_path / "lab/rows")
    for mistyped in ("lab/rwos", "lba/rows.jsonl", "lba/rows.CSV:train"):
        with pytest.raises(traind.BadInput, match=f"needs {tmp_path / mistyped}"):
            traind.load_job(job, {"data.train": mistyped})


def schema_keys():
    schema = json.loads((ROOT / "configs/job.schema.json").read_text())
    for section, keys in schema["properties"].items():
        yield from ((section, name, key) for name, key in keys.get("properties", {}).items())


def edges(key):
    """Values that the schema allows, and values just past them."""
    if "enum" in key:
        return key["enum"][:-1], ["other"]
    step = 1 if "integer" in key["type"] else 1e-3
    allowed, refused = [], []
    for name, outward in (("minimum", -step), ("maximum", step)):
        if name in key:
            allowed, refused = [*allowed, key[name]], [*refused, key[name] + outward]
        if (end := key.get(f"exclusive{name.title()}")) is not None:
            allowed, refused = [*allowed, end - outward], [*refused, end]
    return allowed, refused


NEEDS_OBJECTIVE = {
    name: {"train.objective": objective}
    for objective, names in {
        "simpo": ("beta", "label_smoothing", "sft_weight", "simpo_gamma", "metric"),
        "kto": ("desirable_weight", "undesirable_weight"),
    }.items()
    for name in names
}


def test_the_schemas_defaults_choices_and_ranges_are_the_coordinators(folder, idle):
    file = write(folder, LEAST)
    with traind.Client(idle.address) as client:
        defaults = client.submit(file).spec
        for section, name, key in schema_keys():
            needs = {"data.eval_fraction": 0.5} | (
                {"sweep.lora.r": [1]} if section == "sweep" else {}
            )
            needs |= NEEDS_OBJECTIVE.get(name, {})
            # A sweep is stored as it was written.
            if "default" in key and section != "sweep":
                value = getattr(getattr(defaults, section), name)
                assert value == ([key["default"]] if "items" in key else key["default"]), name
            allowed, refused = edges(key)
            for value in allowed:
                client.submit(file, needs | {f"{section}.{name}": value})
            for value in refused:
                with pytest.raises(traind.BadInput, match=f"{section}.{name} must be"):
                    client.submit(file, needs | {f"{section}.{name}": value})


def test_a_folder_whose_name_is_not_utf8_is_named(tmp_path):
    folder = tmp_path / os.fsdecode(b"caf\xe9")
    folder.mkdir()
    (folder / "job.yaml").write_text(LEAST)
    with pytest.raises(traind.BadInput, match=r"caf\\xe9/\S+ is not UTF-8"):
        traind.load_job(folder / "job.yaml")
