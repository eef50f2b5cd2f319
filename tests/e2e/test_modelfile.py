"""A Modelfile frames a chat as the model's own template does. Ollama is not run: these tests follow
its rules for quotes, and Helm lends them Go's real templates."""

import base64
import json
import random
import re
import subprocess

import pytest
import yaml

from tests.support.gguf import export_text
from tests.support.kubernetes import tool
from tests.support.tokenizer import BOS, CHAT_TEMPLATE, END_OF_TURN, EOS, write_tokenizer

# As Mistral's, it puts the system prompt in the last turn.
LATE_SYSTEM = (
    "{{ bos_token }}{% for message in messages if message.role != 'system' %}"
    "{% if message.role == 'user' %}<|turn|>"
    "{% if loop.last and messages[0].role == 'system' %}{{ messages[0].content }}\n\n{% endif %}"
    "{{ message.content }}[/INST]{% else %}{{ message.content + eos_token }}{% endif %}{% endfor %}"
)
TRIMMING = CHAT_TEMPLATE.replace("message.content", "message.content|trim")
AWKWARD = [
    *('"', '"""', "\n", "\r", " ", "\t", "\\"),
    *("{{ .X }}", "}}", "\xa0", "é", "👩‍💻", "\nFROM x"),
]


def read_modelfile(path):
    """A value ends with the first line that leaves it closed."""
    text = path.read_bytes().decode()
    assert all(c.isprintable() or c in "\n\t" for c in text), "Ollama would drop the others"
    value = r'"""(.*?)"""[ \t]*|"([^\n]*)"|([^"\n]+)'
    line = re.compile(rf"#[^\n]*\n|(PARAMETER \w+|[A-Z]+) (?:{value})\n", re.DOTALL)
    found, place = {}, 0
    while place < len(text):
        match = line.match(text, place)
        place = match.end()
        if match[1]:
            found.setdefault(match[1], []).append(match[match.lastindex])
    return found


def render_in_go(folder, template, chats):
    (folder / "templates").mkdir(parents=True, exist_ok=True)
    (folder / "Chart.yaml").write_text("{apiVersion: v2, name: chats, version: 1.0.0}")
    (folder / "templates/out.yaml").write_text(
        "texts:{{ range .Values.chats }}\n- '{{ tpl $.Values.template . | b64enc }}'{{ end }}"
    )
    values = [
        {
            "System": chat[0]["content"] if chat[0]["role"] == "system" else "",
            "Messages": [{"Role": turn["role"], "Content": turn["content"]} for turn in chat],
        }
        for chat in chats
    ]
    values = json.dumps({"template": template, "chats": values}, ensure_ascii=False)
    (folder / "values.yaml").write_text(values)
    shown = subprocess.run([tool("helm"), "template", folder], capture_output=True, text=True)
    assert shown.returncode == 0, shown.stderr
    return [base64.b64decode(text).decode() for text in yaml.safe_load(shown.stdout)["texts"]]


def assert_same_chats(base, modelfile, system=None):
    from tests.parity.stock import load_tokenizer

    turns = [{"role": ("user", "assistant")[n % 2], "content": f"Turn {n}."} for n in range(9)]
    own = [{"role": "system", "content": "Be brief."}]
    default = [{"role": "system", "content": system}] if system else []
    cases = [(start, turns[:count]) for start in ([], own) for count in (1, 3, 9)]
    (template,) = modelfile["TEMPLATE"]
    # Ollama puts SYSTEM before a chat that has no system prompt.
    given = [{"role": "system", "content": text} for text in modelfile.get("SYSTEM", [])]
    chats = [(start or given) + rest for start, rest in cases]
    found = render_in_go(base.parent / "chart", template, chats)
    tokenizer = load_tokenizer(base)
    for text, (start, rest) in zip(found, cases, strict=True):
        meant = (start or default) + rest
        expected = tokenizer.apply_chat_template(meant, tokenize=False, add_generation_prompt=True)
        # Ollama adds the BOS itself.
        assert text == expected.removeprefix(BOS)


@pytest.mark.parametrize("template", [CHAT_TEMPLATE, LATE_SYSTEM], ids=["plain", "late_system"])
@pytest.mark.parametrize("system", [None, 'Route "tickets".\nBe naïve: "yes"'])
def test_it_has_the_template_the_system_prompt_and_the_stops(trainctl, tmp_path, template, system):
    base = tmp_path / "model"
    write_tokenizer(base, template)
    out, _ = export_text(trainctl, base, *(["--system", system] if system else []))
    modelfile = read_modelfile(out / "Modelfile")
    assert modelfile["FROM"] == ["./model.gguf"]
    assert modelfile.get("SYSTEM") == ([system] if system else None)
    ends = {EOS, END_OF_TURN} if template == CHAT_TEMPLATE else {EOS}
    assert set(modelfile["PARAMETER stop"]) == ends
    assert_same_chats(base, modelfile, system)


@pytest.mark.parametrize("seed", range(6))
def test_any_system_prompt_stays_text(trainctl, tmp_path, seed):
    system = "a" + "".join(random.Random(seed).choices(AWKWARD, k=3 * seed + 2))
    base = tmp_path / "model"
    write_tokenizer(base)
    modelfile = read_modelfile(export_text(trainctl, base, "--system", system)[0] / "Modelfile")
    assert modelfile["FROM"] == ["./model.gguf"] and modelfile.get("SYSTEM") in (None, [system])
    assert_same_chats(base, modelfile, system)


@pytest.mark.parametrize("template", [CHAT_TEMPLATE, TRIMMING], ids=["plain", "trimming"])
def test_a_system_prompt_is_trimmed_only_where_the_template_does_so(trainctl, tmp_path, template):
    base, system = tmp_path / "model", "As YAML ends a block.\n"
    write_tokenizer(base, template)
    out, _ = export_text(trainctl, base, "--system", system)
    assert_same_chats(base, read_modelfile(out / "Modelfile"), system)


def test_a_template_that_go_cannot_follow_is_left_to_the_model(trainctl, tmp_path):
    base = tmp_path / "model"
    write_tokenizer(base, CHAT_TEMPLATE.replace("message.role", "loop.index|string"))
    assert "TEMPLATE" not in read_modelfile(export_text(trainctl, base)[0] / "Modelfile")


def test_a_model_without_a_template_gets_its_prompt_as_it_is(trainctl, tmp_path):
    base = tmp_path / "model"
    write_tokenizer(base, chat_template=None)
    out, _ = export_text(trainctl, base)
    assert read_modelfile(out / "Modelfile")["TEMPLATE"] == ["{{ .Prompt }}"]
    assert "needs a chat template" in export_text(trainctl, base, "--system", "Hi", code=2)[1]


@pytest.mark.parametrize(
    "name", ["gemma3", "gemma4", "llama3_1", "mistral_nemo_2407", "qwen2_5", "qwen3_5_think"]
)
def test_stock_templates_have_a_form_in_go(trainctl, samples, tmp_path, name):
    from tests.parity.stock import END_TOKENS

    base = tmp_path / "model"
    template = (samples / "chat-templates" / f"{name}.jinja").read_text()
    write_tokenizer(base, template, added=[*END_TOKENS.values(), "<turn|>"])
    assert_same_chats(base, read_modelfile(export_text(trainctl, base)[0] / "Modelfile"))
