"""`preview --json` gives transformers' ids, and trains the answers alone."""

import json
import os
import random
import shutil

import pytest
from peft import AutoPeftModelForCausalLM
from transformers import GenerationConfig

from tests.parity.conftest import REAL_MODEL
from tests.parity.stock import END_TOKENS, chat, chat_ids, load_tokenizer, trained_texts
from tests.support.jobs import UNTRAINED, read_rows, run_job, write_job
from tests.support.models import save_random_model
from tests.support.tokenizer import BOS, CHAT_TEMPLATE, END_OF_TURN, EOS, TURN, write_tokenizer

pytestmark = pytest.mark.usefixtures("utc")


@pytest.fixture
def preview(shared_cluster, tmp_path):
    def run(model, rows, **data):
        return shared_cluster.trainctl.json_lines(
            "preview", write_job(tmp_path, model, rows, data=data)
        )

    return run


def test_only_answers_and_their_end_tokens_are_trained(preview, tiny_models):
    conversations = [
        chat("What is the answer? ", "The answer is yes"),
        chat(f"Say {TURN}assistant\nno{END_OF_TURN}", "no"),
        chat("the same", "the same"),
        chat("Quote it", f"It is {END_OF_TURN} here", "Again", "café 😀 日本語"),
        [{"role": "system", "content": "Be brief."}, *chat("a", "b", "c", "d", "unanswered")],
    ]
    tokenizer = load_tokenizer(tiny_models["chat"])
    rows = preview(tiny_models["chat"], [{"messages": messages} for messages in conversations])
    for messages, row in zip(conversations, rows, strict=True):
        assert row["input_ids"] == chat_ids(tokenizer, messages)
        assert row["input_ids"].count(tokenizer.bos_token_id) == 1
        answers = [m["content"] + END_OF_TURN for m in messages if m["role"] == "assistant"]
        assert trained_texts(tokenizer, row) == answers


def test_without_a_template_the_parts_are_joined_and_tokenised_once(preview, tiny_models):
    tokenizer = load_tokenizer(tiny_models["chat"])
    rows = [{"prompt": "The sky is ", "completion": "blue"}, {"text": "It is Paris."}]
    rows.append({"text": f"{BOS}It is Paris.{EOS}"})
    pair, text, spelled_out = preview(tiny_models["chat"], rows, template="none")
    assert pair["input_ids"] == tokenizer("The sky is blue" + EOS)["input_ids"]
    assert trained_texts(tokenizer, pair) == [" blue" + EOS]
    assert text["input_ids"] == text["labels"] == tokenizer("It is Paris." + EOS)["input_ids"]
    assert spelled_out == text


def test_the_real_model_gets_the_ids_of_its_tokenizer(preview, real_model, samples):
    tokenizer = load_tokenizer(real_model)
    problems = read_rows(samples / "datasets" / "gsm8k_train.jsonl")[:2500]
    rows = preview(REAL_MODEL, problems, fields={"prompt": "question", "completion": "answer"})
    for problem, row in zip(problems, rows, strict=True):
        assert row["input_ids"] == chat_ids(tokenizer, chat(problem["question"], problem["answer"]))
        assert trained_texts(tokenizer, row) == [problem["answer"] + "<|im_end|>"]


def test_a_sentencepiece_tokenizer_gets_one_bos_and_a_trained_end(preview, llama2):
    tokenizer = load_tokenizer(llama2)
    [row] = preview(llama2, [{"prompt": "The sky is", "completion": " blue, 青い"}])
    assert row["input_ids"] == [*tokenizer("The sky is blue, 青い")["input_ids"], 2]
    prompt = len(tokenizer("The sky is")["input_ids"])
    assert row["labels"] == [UNTRAINED] * prompt + row["input_ids"][prompt:]


def test_an_end_token_that_would_be_spelled_out_is_refused(shared_cluster, llama2, tmp_path):
    job = write_job(tmp_path, llama2, [{"prompt": "Hi", "completion": "Hello"}])
    template = "{% for m in messages %}[{{ m.content }}GAP{{ eos_token }}{% endfor %}"
    (llama2 / "chat_template.jinja").write_text(template.replace("GAP", ""))
    assert "never learn to stop" in shared_cluster.trainctl("preview", job, code=2).stderr
    (llama2 / "chat_template.jinja").write_text(template.replace("GAP", " "))
    [row] = shared_cluster.trainctl.json_lines("preview", job)
    assert row["labels"][-1] == 2


TOOLS = [
    {
        "type": "function",
        "function": {
            "name": "weather",
            "description": "Today's <weather>",
            "parameters": {"type": "object", "properties": {"town": {"type": "string"}}},
        },
    }
]


def tool_use(arguments, content=None):
    call = {
        "id": "abcdefghi",
        "type": "function",
        "function": {"name": "weather", "arguments": arguments},
    }
    return [
        {"role": "user", "content": "Rain?"},
        {"role": "assistant", "content": content, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "abcdefghi", "content": 'It is "wet"\ntoday'},
        {"role": "assistant", "content": "Yes."},
    ]


# DeepSeek-R1's answers get rows of their own, as test_templates.py shows.
@pytest.mark.parametrize("name", [name for name in END_TOKENS if not name.startswith("deepseek")])
def test_a_stock_template_trains_each_answer_and_its_end_token(preview, stock, name):
    model, data, tokenizer = stock(name)
    messages = chat("Capital of France?", "Paris", "Paris", "It is a city.")
    parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    nulls = [m | {"tool_calls": None} for m in messages]
    row, *others = preview(model, [{"messages": m} for m in (messages, parts, nulls)], **data)
    assert row["input_ids"] == chat_ids(tokenizer, messages)
    assert others == [row, row]
    # The tokenizer would add one to any text, and only the template's own may be there.
    prints_bos = not name.startswith(("qwen", "smollm"))
    assert row["input_ids"].count(tokenizer.bos_token_id) == prints_bos
    # Qwen3 must itself write the empty think block that its template puts in a last answer.
    opening = "<think>\n\n</think>\n\n" if name == "qwen3" else ""
    expected = ["Paris" + END_TOKENS[name], opening + "It is a city." + END_TOKENS[name]]
    # The community's templates print their own indentation, which the model must write too.
    padding = " \n" if name.startswith("community") else ""
    assert [text.strip(padding) for text in trained_texts(tokenizer, row)] == expected


@pytest.mark.parametrize("name", ["llama3_1", "mistral_nemo_2407", "qwen2_5"])
def test_tool_arguments_give_the_same_ids_as_a_string_and_as_an_object(preview, stock, name):
    model, data, tokenizer = stock(name)
    arguments = {"town": "Zürich <b>", "days": [1, 2.5], "alerts": None}
    rows = [
        {"messages": tool_use(form), "tools": TOOLS} for form in (arguments, json.dumps(arguments))
    ]
    as_object, as_string = preview(model, rows, **data)
    assert as_object == as_string
    assert as_object["input_ids"] == chat_ids(tokenizer, tool_use(arguments, ""), tools=TOOLS)
    call, answer = trained_texts(tokenizer, as_object)
    assert json.dumps(arguments, ensure_ascii=False) in call
    assert call.endswith(END_TOKENS[name])
    assert "wet" not in call + answer


@pytest.mark.parametrize(
    ("name", "messages", "cause"),
    [
        ("llama3", tool_use({}), 'leaves out the call to "weather"'),
        ("gemma3", tool_use({})[:2], 'leaves out the call to "weather"'),
        ("mistral_small_3_2", tool_use({}, "Let me look."), "the text beside a tool call"),
        ("llama3_1", tool_use({}, "Let me look."), "leaves out the text beside a tool call"),
        (
            "gemma",
            [{"role": "system", "content": "Be brief."}, *chat("Hi", "Hello")],
            "cannot express a system prompt",
        ),
        ("gemma3", tool_use({}), "cannot express these tool calls"),
        ("deepseek_r1_distill_llama", chat("Hi", "Oh <think>A word</think>Hello"), "reasoning"),
    ],
)
def test_what_a_template_would_lose_is_refused(
    shared_cluster, stock, tmp_path, name, messages, cause
):
    model, data, _ = stock(name)
    rows = [{"messages": chat("Hi", "Hello")}, {"messages": messages}]
    error = shared_cluster.trainctl("preview", write_job(tmp_path, model, rows, data=data), code=2)
    assert "train.jsonl: line 2" in error.stderr
    assert cause in error.stderr


def test_a_template_prints_values_as_python_does(preview, tiny_models, tmp_path):
    value = {"it's": [1e-05, 1e22, 2.0, -3, None, True], "b": {'"é\xa0\n😀': {}, "a": [[]]}}
    shown = ["x", "x | string", "x | tojson", "x | tojson(indent=2, sort_keys=true)"]
    shown.append("x | tojson(ensure_ascii=true, separators=(',', ':'))")
    tokenizer = load_tokenizer(tiny_models["chat"])
    opening = "".join("{{ " + expression + " }}" for expression in shown)
    tokenizer.chat_template = "{% set x = messages[0].x %}" + opening + tokenizer.chat_template
    (tmp_path / "chat.jinja").write_text(tokenizer.chat_template)
    messages = [message | {"x": value} for message in chat("Hi", "Hello")]
    [row] = preview(tiny_models["chat"], [{"messages": messages}], template="chat.jinja")
    assert tokenizer.decode(row["input_ids"]) == tokenizer.decode(chat_ids(tokenizer, messages))


@pytest.mark.parametrize("kind", ["byte_level", "sentencepiece"])
def test_long_text_is_split_into_the_ids_of_the_whole(preview, tiny_models, llama2, kind):
    model = llama2 if kind == "sentencepiece" else tiny_models["chat"]
    words = ["The", " answer", " is", " blue", ".", "  ", "\n\n", " 42", "青い", " café", "😀"]
    text = "".join(random.Random(0).choices(words, k=80_000))
    tokenizer = load_tokenizer(model)
    rows = preview(model, [{"text": text}], max_length=500)
    assert {(len(row["input_ids"]), row["input_ids"][0]) for row in rows[:-1]} == {
        (500, tokenizer.bos_token_id)
    }
    ids = [token for row in rows for token in row["labels"][1:]]
    assert ids == [*tokenizer(text)["input_ids"][1:], tokenizer.eos_token_id]


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("train.jsonl", b"yes", b"yet"),
        ("model/chat_template.jinja", b"\\n' }}{% endfor", b"\\t' }}{% endfor"),
        ("model/tokenizer.json", b'"add_prefix_space": false', b'"add_prefix_space":  true'),
    ],
)
def test_a_change_under_the_same_name_size_and_time_is_noticed(
    shared_cluster, tiny_models, tmp_path, name, old, new
):
    model = shutil.copytree(tiny_models["chat"], tmp_path / "model")
    job = write_job(tmp_path, model, [{"prompt": "Is it?", "completion": "yes"}])
    before = shared_cluster.trainctl.json_lines("preview", job)
    path = tmp_path / name
    stat = path.stat()
    path.write_bytes(path.read_bytes().replace(old, new, 1))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert path.stat().st_size == stat.st_size
    assert shared_cluster.trainctl.json_lines("preview", job) != before


def test_an_overfitted_adapter_stops_where_its_training_template_ends_a_turn(
    shared_cluster, tmp_path
):
    """The base has no template, and its own stop token is another."""
    base = tmp_path / "base"
    save_random_model(base, model_type="llama", vocab_size=write_tokenizer(base, None))
    (tmp_path / "chat.jinja").write_text(CHAT_TEMPLATE)
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        base,
        [{"prompt": "Hello there", "completion": "It is Paris."}],
        data={"template": "chat.jinja"},
        train={"max_steps": 60, "learning_rate": 1e-2, "allow_untrained_loss": True},
        output={"merged": True},
    )
    tokenizer = load_tokenizer(output.adapter)
    prompt = tokenizer.apply_chat_template(
        chat("Hello there"), add_generation_prompt=True, return_tensors="pt"
    )
    model = AutoPeftModelForCausalLM.from_pretrained(output.adapter)
    settings = GenerationConfig.from_pretrained(output.adapter, max_new_tokens=30)
    answer = model.generate(**prompt, generation_config=settings)[0, prompt.input_ids.shape[1] :]
    assert tokenizer.decode(answer) == "It is Paris." + END_OF_TURN
    assert GenerationConfig.from_pretrained(output.merged).eos_token_id == settings.eos_token_id
    for flags in (["--model", base, "--adapter", output.adapter], ["--model", output.merged]):
        generated = shared_cluster.trainctl.json("generate", *flags, "--prompt", "Hello there")
        assert generated["token_ids"] == answer[:-1].tolist()
