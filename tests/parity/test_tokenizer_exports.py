"""An export, opened with AutoTokenizer, gives the trained ids and stops on the taught token."""

import json
import shutil
from pathlib import Path

import pytest
from tokenizers import Tokenizer
from transformers import AutoConfig, AutoTokenizer, GenerationConfig

from tests.parity.stock import chat, chat_ids
from tests.support.jobs import run_job
from tests.support.models import save_random_model
from tests.support.tokenizer import CHAT_TEMPLATE, END_OF_TURN, EOS
from tests.support.tokenizer_forms import STEPS, VOCABULARY, edit_json, write_pipeline

CHAT = chat(STEPS, "It is <tool_call> blue")
EOS_ID, END_OF_TURN_ID = 1, 3
TOOL_TEMPLATE = "Tools. " + CHAT_TEMPLATE


def make_base(folder, model_type="llama", kind="byte_level", label="GPT2Tokenizer", **config):
    save_random_model(folder, model_type=model_type, vocab_size=VOCABULARY, pad_token_id=None)
    write_pipeline(folder, kind, label, **config)
    return folder


@pytest.fixture
def train(shared_cluster, tmp_path):
    """Gives the results of one step on one row, and that row's ids."""

    def run(base, row=None, **data):
        trainctl = shared_cluster.trainctl
        output = run_job(
            trainctl,
            tmp_path,
            base,
            [row or {"messages": CHAT}],
            data=data,
            train={"max_steps": 1, "allow_untrained_loss": True, "warmup_steps": 0},
            output={"merged": True},
        )
        [trained] = trainctl.json_lines("preview", tmp_path / "job.yaml")
        return output, trained["input_ids"]

    return run


@pytest.fixture
def merge(shared_cluster, tmp_path):
    def run(base, adapter, code=0):
        out = tmp_path / "by-verb"
        flags = ["--model", base, "--adapter", adapter, "--out", out, "--overwrite"]
        result = shared_cluster.trainctl("merge", *flags, code=code)
        return result.stderr if code else out

    return run


@pytest.mark.parametrize(
    ("model_type", "kind", "label", "config"),
    [
        ("llama", "sentencepiece", "LlamaTokenizer", {}),
        ("llama", "sentencepiece", "LlamaTokenizer", {"add_prefix_space": False}),
        ("llama", "digits", "GPT2Tokenizer", {"additional_special_tokens": ["<tool_call>"]}),
        ("llama", "byte_level", "LlamaTokenizerFast", {"add_prefix_space": True}),
        ("qwen2", "qwen2", "LlamaTokenizerFast", {"added_tokens_decoder": {}}),
        ("qwen2", "digits", "LlamaTokenizerFast", {}),
        ("phi3", "digits", "GPT2Tokenizer", {}),
    ],
)
def test_every_export_gives_the_trained_ids(
    train, merge, tmp_path, model_type, kind, label, config
):
    base = make_base(tmp_path / "base", model_type, kind, label, **config)
    (base / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    output, ids = train(base)
    by_verb = merge(base, output.adapter)
    for folder in (output.adapter, output.merged, by_verb):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert chat_ids(tokenizer, CHAT) == ids
        alone = Tokenizer.from_file(str(folder / "tokenizer.json"))
        text = tokenizer.apply_chat_template(CHAT, tokenize=False)
        assert alone.encode(text, add_special_tokens=False).ids == ids
        assert len(tokenizer) == alone.get_vocab_size()
        assert tokenizer.padding_side == AutoTokenizer.from_pretrained(base).padding_side
    for folder in (output.merged, by_verb):
        exported = json.loads((folder / "tokenizer_config.json").read_text())
        assert (exported["tokenizer_class"] == label) == (model_type == "phi3")
        assert ("trust_remote_code" in exported) == ((model_type, kind) == ("qwen2", "digits"))


def assert_stops_on_the_end_of_turn(folder):
    tokenizer = AutoTokenizer.from_pretrained(folder)
    assert (tokenizer.eos_token, tokenizer.pad_token) == (END_OF_TURN, EOS)
    generation = GenerationConfig.from_pretrained(folder)
    assert (generation.eos_token_id, generation.pad_token_id) == ([EOS_ID, END_OF_TURN_ID], EOS_ID)
    if (folder / "config.json").exists():
        assert AutoConfig.from_pretrained(folder).eos_token_id == END_OF_TURN_ID


def test_a_base_that_was_taught_to_chat_stops_on_its_new_token(train, merge, tmp_path):
    base = make_base(tmp_path / "base")
    edit_json(base / "special_tokens_map.json", eos_token={"content": EOS})
    (base / "tokenizer.model").write_bytes(b"for other programs")
    (tmp_path / "chat.jinja").write_text(CHAT_TEMPLATE)
    output, ids = train(base, template="chat.jinja")
    for folder in (output.adapter, output.merged):
        assert_stops_on_the_end_of_turn(folder)

    def keep_only(*names):
        adapter = tmp_path / f"adapter-{len(names)}"
        adapter.mkdir()
        for name in ("adapter_config.json", "adapter_model.safetensors", *names):
            shutil.copy(output.adapter / name, adapter)
        return adapter

    template, config = "chat_template.jinja", "tokenizer_config.json"
    for names in ([template], [template, config], [template, config, "tokenizer.json"]):
        merged = merge(base, keep_only(*names))
        assert_stops_on_the_end_of_turn(merged)
        assert chat_ids(AutoTokenizer.from_pretrained(merged), CHAT) == ids
        assert (merged / "tokenizer.model").read_bytes() == b"for other programs"
    (tmp_path / "adapter-1" / template).write_text("{% broken")
    assert "generation_config.json" in merge(base, tmp_path / "adapter-1", code=2)


def test_the_manuals_snippet_stops(shared_cluster, tmp_path, capsys):
    (tmp_path / "chat.jinja").write_text(CHAT_TEMPLATE)
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        make_base(tmp_path / "base"),
        [{"prompt": "Hello", "completion": "It is Paris."}],
        data={"template": "chat.jinja"},
        train={"max_steps": 60, "learning_rate": 1e-2, "allow_untrained_loss": True},
    )
    page = (Path(__file__).parents[2] / "docs/results.md").read_text()
    snippet = page.split("```python\n")[1].split("```")[0]
    exec(snippet.replace("out/adapter", str(output.adapter)), {})
    assert capsys.readouterr().out.endswith(f"assistant\nIt is Paris.{END_OF_TURN}\n")


def test_plain_text_teaches_no_new_end(train, tmp_path):
    base = make_base(tmp_path / "base", chat_template=CHAT_TEMPLATE)
    output, _ = train(base, {"text": "The sky is blue."})
    assert AutoTokenizer.from_pretrained(output.merged).eos_token == EOS
    assert AutoConfig.from_pretrained(output.merged).eos_token_id == EOS_ID


def test_an_eos_token_that_the_template_prints_keeps_its_name(train, tmp_path):
    base = make_base(tmp_path / "base", chat_template="{{ eos_token }}" + CHAT_TEMPLATE)
    output, ids = train(base)
    assert chat_ids(AutoTokenizer.from_pretrained(output.merged), CHAT) == ids
    assert AutoConfig.from_pretrained(output.merged).eos_token_id == [END_OF_TURN_ID, EOS_ID]


@pytest.mark.parametrize("form", ["files", "list", "processor"])
def test_templates_in_any_form_are_used_and_exported(train, merge, tmp_path, form):
    base = make_base(tmp_path / "base")
    expected = {"default": CHAT_TEMPLATE, "tool_use": TOOL_TEMPLATE}
    if form == "files":
        edit_json(base / "tokenizer_config.json", chat_template="outdated")
        (base / "chat_template.jinja").write_text(CHAT_TEMPLATE)
        (base / "additional_chat_templates").mkdir()
        (base / "additional_chat_templates/tool_use.jinja").write_text(TOOL_TEMPLATE)
    elif form == "list":
        listed = [{"name": name, "template": text} for name, text in expected.items()]
        edit_json(base / "tokenizer_config.json", chat_template=listed)
    else:
        edit_json(base / "chat_template.json", chat_template=CHAT_TEMPLATE)
        expected = CHAT_TEMPLATE
    output, ids = train(base)
    merge(base, output.adapter)
    for folder in (output.adapter, output.merged, merge(base, output.adapter)):
        tokenizer = AutoTokenizer.from_pretrained(folder)
        assert tokenizer.chat_template == expected
        assert chat_ids(tokenizer, CHAT) == ids
        assert "outdated" not in (folder / "tokenizer_config.json").read_text()
