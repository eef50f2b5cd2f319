"""What a job can reach on a worker, and the secrets that it must not bring back."""

import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.support.cluster import Cluster, wait_until
from tests.support.jobs import token_rows, write_job
from tests.support.models import save_random_model
from tests.support.recovery import ranks_of

CHAT_ROWS = [{"prompt": "What is the colour of the sky?", "completion": "It is blue."}] * 3
OUTSIDE = "leads outside the worker's --model-root folders"
HUB_TOKEN = "hf_" + "Secret42" * 4


@dataclass
class Site:
    cluster: Cluster
    folder: Path
    original: Path

    def model(self, name):
        """A copy of the model under the first root."""
        return shutil.copytree(self.original, self.folder / "first" / name)

    def job(self, name, source, **train):
        train |= {"allow_untrained_loss": True, "global_batch_size": 2}
        return write_job(self.folder / "jobs" / name, source, CHAT_ROWS, train=train)


@pytest.fixture(scope="module")
def site(tmp_path_factory, tiny_models):
    """A worker with two roots and a hub cache. "outside" has a whole model too, in shards."""
    folder = tmp_path_factory.mktemp("site")
    original = shutil.copytree(tiny_models["chat"], folder / "outside")
    vocabulary = json.loads((original / "config.json").read_text())["vocab_size"]
    (original / "model.safetensors").unlink()
    save_random_model(original, max_shard_size="150KB", model_type="llama", vocab_size=vocabulary)
    (original / "merges.txt").write_text("only copied")
    roots = [folder / "first", folder / "second"]
    for root in roots:
        root.mkdir()
    env = {"HF_HUB_CACHE": str(folder / "cache"), "HF_HUB_OFFLINE": "1"}
    with Cluster(folder / "cluster", roots, env=env) as cluster:
        yield Site(cluster, folder, original)


def relink(path, target):
    link = path.with_name("new-link")
    link.symlink_to(target)
    link.replace(path)


def test_files_may_be_links_into_any_root_and_the_hub_cache(site):
    model, places = site.model("linked"), [site.folder / "second", site.folder / "cache" / "blobs"]
    for index, file in enumerate(sorted(model.iterdir())):
        places[index % 2].mkdir(parents=True, exist_ok=True)
        moved = file.rename(places[index % 2] / file.name)
        file.symlink_to(moved.relative_to(model, walk_up=True) if index % 3 else moved)
    (model / "README.md").symlink_to(site.original / "merges.txt")
    job = site.job("linked", model, max_steps=2)
    site.cluster.trainctl("submit", job, "--set", "output.merged=true")
    assert (job.parent / "out" / "adapter" / "merges.txt").read_text() == "only copied"


def test_a_folder_in_the_hub_cache_is_reached_only_by_a_link_in_a_root(site):
    cached = shutil.copytree(site.original, site.folder / "cache" / "snapshot")
    (site.folder / "first" / "cached").symlink_to(cached)
    site.cluster.trainctl("validate", site.job("cached", site.folder / "first" / "cached"))
    stderr = site.cluster.trainctl("validate", site.job("direct", cached), code=2).stderr
    assert "not under a --model-root" in stderr


def test_no_file_may_lead_outside_and_the_refusal_hides_what_is_there(site):
    model = site.model("escaping")
    job = site.job("escaping", model)
    names = sorted(file.name for file in model.iterdir())
    assert {"config.json", "tokenizer.json", "model.safetensors.index.json"} < set(names)
    for name in names:
        refusals = set()
        for target in (site.original / name, site.folder / "nothing" / name):
            relink(model / name, target)
            refusals.add(site.cluster.trainctl("validate", job, code=2).stderr)
        (refusal,) = refusals
        assert f"{model / name} {OUTSIDE}" in refusal
        (model / name).unlink()
        shutil.copy(site.original / name, model)
    site.cluster.trainctl("validate", job)


def test_a_source_shows_nothing_of_the_paths_outside(site):
    site.model("inside")
    (site.folder / "first" / "to-outside").symlink_to(site.original)
    (site.folder / "first" / "to-nothing").symlink_to(site.folder / "nothing")
    refusals = set()
    for form in ("{}", "{}/config.json", "first/../{}", "{}/../first/inside", "first/to-{}"):
        for name in ("outside", "nothing"):
            source = f"{site.folder}/{form.format(name)}"
            stderr = site.cluster.trainctl("validate", site.job("probe", source), code=2).stderr
            refusals.add(stderr.replace(source, "SOURCE"))
    (refusal,) = refusals
    assert "SOURCE is not under a --model-root" in refusal


def test_neither_an_index_nor_a_revision_names_another_path(site):
    index = site.model("indexed") / "model.safetensors.index.json"
    job, text = site.job("indexed", index.parent), index.read_text()
    for prefix in ("../../outside/", f"{site.original}/"):
        index.write_text(text.replace('"model-0', f'"{prefix}model-0'))
        assert "no file beside it" in site.cluster.trainctl("validate", job, code=2).stderr
    job = site.job("revised", "lab/model")
    for revision in ("../../../outside/config.json", str(site.original), "refs/../../x"):
        stderr = site.cluster.trainctl(
            "validate", job, "--set", f"model.revision={revision}", code=2
        ).stderr
        assert "is no branch, tag or commit" in stderr


def test_the_paths_in_a_spec_and_the_names_of_inputs_are_only_words(site):
    inputs = site.cluster.trainctl.json(
        "submit", site.job("words", site.model("words")), "--detach"
    )["inputs"]
    target = site.folder / "planted"
    spec = {
        "model": {"source": str(site.folder / "first" / "words")},
        "data": {"train": str(site.original / "config.json")},
        "train": {"max_steps": 1, "allow_untrained_loss": True},
        "output": {"dir": str(target)},
    }
    inputs["train"]["name"] = f"../../../../../../../../../..{target}"
    job = site.cluster.api("SubmitJob", spec=spec, inputs=inputs)["job"]["id"]
    assert site.cluster.trainctl.json("wait", job)["preparation"]["train"]["rows"] == len(CHAT_ROWS)
    assert not list(site.folder.glob("planted*"))
    spec["data"]["template"] = str(site.original / "merges.txt")
    assert site.cluster.api.attempt("SubmitJob", spec=spec, inputs=inputs).reason == "BAD_INPUT"


def test_a_link_that_appears_while_a_job_waits_stops_it_before_training(site):
    trainctl, model = site.cluster.trainctl, site.model("late")
    path = site.job("late", model, max_steps=2)
    job = trainctl.json("submit", path, "--detach", "--set", "resources.ranks=4")["id"]
    wait_until(lambda: "preparation" in trainctl.json("get", job), "the preparation")
    relink(model / "merges.txt", site.original / "merges.txt")
    site.cluster.add_worker(slots=1)
    ended = trainctl.json("wait", job, code=2)
    assert f"merges.txt {OUTSIDE}" in ended["error"]["message"] and "last_step" not in ended


def test_a_link_that_appears_once_the_ranks_run_is_not_exported(site):
    trainctl, model = site.cluster.trainctl, site.model("later")
    wait_until(lambda: not ranks_of(*site.cluster.workers), "earlier ranks to end")
    job = trainctl.json("submit", site.job("later", model, max_steps=500), "--detach")["id"]
    wait_until(lambda: ranks_of(*site.cluster.workers), "a rank")
    relink(model / "merges.txt", site.original / "merges.txt")
    ended = trainctl.json("wait", job, code=2)
    assert re.match(rf"rank 0 .*merges.txt {OUTSIDE}", ended["error"]["message"])
    fetched = trainctl.json("fetch", job, "--out", site.folder / "later")
    assert "merges.txt" not in json.dumps([fetched, ended.get("checkpoints")])


def test_no_secret_is_in_any_log_event_or_result(tmp_path, model_root, hub, tiny_models):
    hub.publish("lab/gated", tiny_models["llama2"], token=HUB_TOKEN)
    hub.publish("lab/rude", tiny_models["llama3"])
    env, debug = hub.env | {"HF_TOKEN": HUB_TOKEN}, {"log-level": "debug"}
    path = write_job(tmp_path / "job", "lab/gated", token_rows(8), resources={"max_retries": 0})
    with Cluster(tmp_path / "cluster", model_root, 0, env=env, flags=debug, secure=True) as cluster:
        cluster.add_worker(flags=debug)
        trainctl, said = cluster.trainctl, []
        job = trainctl.json("submit", path, "--detach", "--set", "train.max_steps=1000000")["id"]
        wait_until(lambda: "last_step" in trainctl.json("get", job), "a step")
        rank = re.search(r"as process (\d+)", trainctl("logs", job).stdout)[1]
        assert cluster.tokens["worker"].encode() not in Path(f"/proc/{rank}/environ").read_bytes()
        trainctl("cancel", job)
        for hub.echoes_token_with in (401, 500, 200):
            said.append(
                trainctl("submit", path, "--set", "model.source=lab/rude", code=None).stderr
            )
        assert "[HF_TOKEN]" in said[-1]
        cluster.tokens["stranger"] = "traind_" + "5" * 64
        said.append(cluster.trainctl_of("stranger")("list", code=1).stderr)
        for job in trainctl.json("list"):
            said += [
                trainctl(verb, job["id"], "--json", code=None).stdout for verb in ("watch", "logs")
            ]
            trainctl("fetch", job["id"], "--out", tmp_path / job["id"])
    assert len(list(tmp_path.glob("*/summary.json"))) == 4
    written = {file: file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()}
    written = {file: content for file, content in written.items() if hub.cache not in file.parents}
    written["the terminal"] = "".join(said).encode()
    for secret in (HUB_TOKEN, *cluster.tokens.values()):
        assert [place for place, content in written.items() if secret.encode() in content] == []
