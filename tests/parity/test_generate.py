"""`generate` and `chat` beside transformers, and their prompts beside a job's rows."""

import gzip
import json
import shutil

import pytest
import torch

from tests.parity import oracle
from tests.parity.stock import chat, chat_ids, load_tokenizer
from tests.parity.test_reasoning_and_calls import MARKERS, OWN, TOOLS, call, calls, says
from tests.support.answers import piped, without_template
from tests.support.jobs import UNTRAINED, run_job, write_job, write_rows
from tests.support.models import save_random_model
from tests.support.tokenizer import CHAT_TEMPLATE, END_OF_TURN, write_tokenizer

pytestmark = pytest.mark.usefixtures("utc")

PROMPTS = ["What is the colour of the sky?", "Hello", "Say the answer, and then stop.", "Où?"]
ONE_TOKEN = ("--max-new-tokens", 1)


@pytest.fixture(scope="module")
def model(tiny_models):
    return tiny_models["chat"]


@pytest.fixture(scope="module")
def tokenizer(model):
    return load_tokenizer(model)


@pytest.fixture(scope="module")
def marked(tmp_path_factory):
    """A base that has the markers of every template, and no template."""
    folder = tmp_path_factory.mktemp("marked")
    size = write_tokenizer(folder, None, added=MARKERS)
    sizes = {"vocab_size": size, "max_position_embeddings": 8192}
    return save_random_model(folder, model_type="llama", **sizes)


def prompt_ids(tokenizer, messages, **options):
    return chat_ids(tokenizer, messages, add_generation_prompt=True, **options)


def greedy(model, ids, limit, stops):
    """The answer without its stop token, and each token's log-probability with it."""
    output = model.generate(
        input_ids=torch.tensor([ids]),
        do_sample=False,
        max_new_tokens=limit,
        eos_token_id=stops,
        pad_token_id=stops[0],
        output_logits=True,
        return_dict_in_generate=True,
    )
    tokens = output.sequences[0, len(ids) :].tolist()
    logprobs = [s[0].log_softmax(0)[t].item() for s, t in zip(output.logits, tokens, strict=True)]
    return [token for token in tokens if token not in stops], logprobs


def stops_of(tokenizer):
    return [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids(END_OF_TURN)]


def before_last_answer(row):
    labels = row["labels"]
    end = max(i for i, label in enumerate(labels) if label != UNTRAINED)
    return row["input_ids"][: max(i for i in range(end) if labels[i] == UNTRAINED) + 1]


def ids_of(trainctl, *words, **options):
    lines = trainctl.json_lines("generate", *words, *ONE_TOKEN, **options)
    return [line["prompt_ids"] for line in lines]


def test_a_file_gets_the_answers_of_transformers(trainctl, model, tokenizer, tmp_path):
    adapter = oracle.write_adapter(tmp_path / "adapter", model)
    chats = [chat(prompt) for prompt in PROMPTS[:3]]
    chats += [[says("system", "Say yes."), *chat("Hello", "Yes", "How are you?")]]
    rows = [
        {"prompt": PROMPTS[0], "id": 7},
        {"prompt": PROMPTS[1], "completion": "left off"},
        {"messages": [*chats[2], says("assistant", "left off")]},
        {"messages": chats[3], "answer": "left off"},
    ]
    words = ("generate", "--adapter", adapter, "--max-new-tokens", 24, "--logprobs")
    lines = trainctl.json_lines(*words, "--prompts", write_rows(tmp_path / "rows.jsonl", rows))
    peft = oracle.load(model, adapter)
    for line, messages in zip(lines, chats, strict=True):
        assert line["prompt_ids"] == prompt_ids(tokenizer, messages)
        answer, logprobs = greedy(peft, line["prompt_ids"], 24, stops_of(tokenizer))
        assert (line["token_ids"], line["text"]) == (answer, tokenizer.decode(answer))
        assert line["finish_reason"] == ("length" if len(answer) == 24 else "stop")
        last = [line["stop_logprob"]] if len(answer) < 24 else []
        assert line["logprobs"] + last == pytest.approx(logprobs, abs=1e-4)
    alone = trainctl.json(*words, "--prompt", PROMPTS[0])
    assert alone == lines[0] | {"logprobs": pytest.approx(lines[0]["logprobs"], abs=1e-4)}


def test_the_real_model_answers_and_converses_as_in_transformers(trainctl, real_model, tmp_path):
    tokenizer, real = load_tokenizer(real_model), oracle.load(real_model)
    words = ("--model", real_model, "--dtype", "fp32", "--max-new-tokens", 10)
    questions = ["What is the capital of France?", "And of Spain?"]
    with piped("\n".join(questions)) as stdin:
        lines = trainctl.json_lines("generate", *words, "--prompts", "-", stdin=stdin)
    with piped("\n".join(questions)) as stdin:
        first, second = trainctl.json_lines("chat", *words, stdin=stdin)
    assert first == lines[0] and "Paris" in first["text"]
    history = chat(questions[0], first["text"], questions[1])
    for line, messages in zip([*lines, second], [*map(chat, questions), history], strict=True):
        ids = prompt_ids(tokenizer, messages)
        assert line["prompt_ids"] == ids
        assert line["token_ids"] == greedy(real, ids, 10, [tokenizer.eos_token_id])[0]


def test_draws_stay_within_the_cuts_of_transformers(trainctl, model):
    from transformers import TemperatureLogitsWarper, TopKLogitsWarper, TopPLogitsWarper

    words = ("generate", "--model", model, "--prompt", "Hello", *ONE_TOKEN, "--seed", 1)
    flags = ("--temperature", 0.8, "--top-k", 12, "--top-p", 0.7, "--samples", 2000)
    line = trainctl.json(*words, *flags)
    scores = oracle.logits(oracle.load(model), [{"input_ids": line["prompt_ids"]}])[:, -1]
    for warp in (TemperatureLogitsWarper(0.8), TopKLogitsWarper(12), TopPLogitsWarper(0.7)):
        scores = warp(None, scores)
    expected = scores[0].softmax(0)
    drawn = torch.tensor([sample["token_ids"][0] for sample in line["samples"]])
    shares = torch.bincount(drawn, minlength=len(expected)) / len(drawn)
    assert 1 < expected.count_nonzero() < 12
    assert torch.equal(shares > 0, expected > 0) and (shares - expected).abs().max() < 0.05


ROWS = [
    {"prompt": "Q", "completion": "A"},
    {"instruction": "Q", "input": "more", "output": "A", "system": "S"},
    {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]},
    {"messages": chat("Q", "A", "Q2", "A2")},
    {"messages": [says("user", "Q"), says("assistant", "A", reasoning_content="R")]},
    {"messages": chat("Q", "A"), "chat_template_kwargs": {"enable_thinking": True}},
    {"messages": [says("user", "Q"), calls(call("f"))], "tools": TOOLS},
    {
        "messages": [says("user", "Q"), calls(call("f")), says("tool", "7"), *chat("", "A")[1:]],
        "tools": TOOLS,
    },
]


def compare_with_a_job(trainctl, base, template, folder):
    """Of the rows that the template can train, each prompt is the start of its training row."""
    data = {"template": template, "train_on": "last", "on_error": "skip"}
    job = write_job(folder, base, ROWS, data=data)
    report = trainctl.json("validate", job)["preparation"]["train"]
    bad = {int(row["place"].rpartition(":")[2]) for row in report.get("bad_rows", [])}
    sound = [row for line, row in enumerate(ROWS, 1) if line not in bad]
    assert len(sound) >= 3
    trained = [before_last_answer(row) for row in trainctl.json_lines("preview", job)]
    words = ("--model", base, "--template", template)
    assert ids_of(trainctl, *words, "--prompts", write_rows(folder / "p.jsonl", sound)) == trained


@pytest.mark.parametrize("template", sorted(OWN.iterdir()), ids=lambda path: path.stem)
def test_prompts_are_those_of_training(shared_cluster, marked, template, tmp_path):
    compare_with_a_job(shared_cluster.trainctl, marked, template, tmp_path)


@pytest.mark.parametrize("name", ["gemma4", "gptoss", "llama3_1", "qwen3", "qwen3_5_think"])
def test_so_they_are_under_stock_templates(shared_cluster, marked, samples, name, tmp_path):
    template = samples / "chat-templates" / f"{name}.jinja"
    compare_with_a_job(shared_cluster.trainctl, marked, template, tmp_path)


def test_a_space_that_training_gave_the_answer_is_left_to_it(
    shared_cluster, model, tokenizer, tmp_path
):
    trainctl, base = shared_cluster.trainctl, without_template(model, tmp_path / "base")
    job = write_job(tmp_path, base, [{"prompt": "The sky is ", "completion": "blue"}])
    trained = before_last_answer(trainctl.json("preview", job))
    assert trained == tokenizer("The sky is").input_ids
    assert ids_of(trainctl, "--model", base, "--prompts", tmp_path / "train.jsonl") == [trained]
    untrained = tokenizer("The sky is ").input_ids
    assert ids_of(trainctl, "--model", base, "--prompt", "The sky is ") == [untrained]


def test_flags_give_tools_and_variables_to_rows_without_their_own(trainctl, marked, tmp_path):
    template, tokenizer = OWN / "qwen3_5_nothink.jinja", load_tokenizer(marked)
    tokenizer.chat_template = template.read_text()
    (tmp_path / "tools.json").write_text(json.dumps(TOOLS))
    own = {"system": "Own.", "tools": TOOLS[:1], "chat_template_kwargs": {"enable_thinking": False}}
    rows = write_rows(tmp_path / "rows.jsonl", [{"prompt": "Q"}, {"prompt": "Q"} | own])
    words = ("generate", "--model", marked, "--template", template, "--max-new-tokens", 4)
    words += ("--system", "S", "--tools", tmp_path / "tools.json")
    words += ("--template-args", "{enable_thinking: true}")
    thinking, plain = trainctl.json_lines(*words, "--prompts", rows)
    assert thinking["prompt_ids"] == prompt_ids(
        tokenizer, [says("system", "S"), *chat("Q")], tools=TOOLS, enable_thinking=True
    )
    assert plain["prompt_ids"] == prompt_ids(
        tokenizer, [says("system", "Own."), *chat("Q")], tools=TOOLS[:1]
    )
    # The prompt holds the opening of the think block.
    assert (thinking["reasoning"], thinking["reply"]) == (thinking["text"].strip(), "")
    assert "reasoning" not in plain
    with trainctl.start(*words, "--prompt", "Q", text=False) as process:
        assert process.stdout.read().decode() == f"<think>\n{thinking['text']}\n"


@pytest.fixture(scope="module")
def classifier(shared_cluster, model, tmp_path_factory):
    """A job's results, and the prompts that it trained on."""
    folder = tmp_path_factory.mktemp("classifier")
    rows = [{"Id": n, "Message": text, "Team": "post"} for n, text in enumerate(PROMPTS)]
    data = {
        "system": "Route.",
        "prompt_format": "This: {Message}",
        "fields": {"completion": "Team"},
    }
    output = run_job(
        shared_cluster.trainctl,
        folder,
        model,
        rows,
        data=data,
        train={"max_steps": 2, "learning_rate": 1e-2, "allow_untrained_loss": True},
        output={"merged": True},
    )
    previewed = shared_cluster.trainctl.json_lines("preview", folder / "job.yaml")
    return output, [before_last_answer(row) for row in previewed]


SHEET = "Id,Message\r\n" + "".join(f'{n},"{text}"\r\n' for n, text in enumerate(PROMPTS))
FILES = {
    "sheet.csv.gz": gzip.compress(SHEET.encode("utf-8-sig")),
    "labelled.tsv": ("Message\tTeam\n" + "".join(f"{p}\tx\n" for p in PROMPTS)).encode(),
    "lines.txt": "\n".join(PROMPTS).encode(),
    "usual.json": json.dumps([{"prompt": prompt} for prompt in PROMPTS]).encode(),
}


@pytest.mark.parametrize("name", FILES)
def test_an_adapter_reads_prompts_as_its_job_did(trainctl, classifier, name, tmp_path):
    output, trained = classifier
    (tmp_path / name).write_bytes(FILES[name])
    assert ids_of(trainctl, "--adapter", output.adapter, "--prompts", tmp_path / name) == trained


def test_a_table_is_recognised_on_standard_input(trainctl, classifier):
    output, trained = classifier
    with piped(FILES["sheet.csv.gz"]) as stdin:
        assert (
            ids_of(trainctl, "--adapter", output.adapter, "--prompts", "-", stdin=stdin) == trained
        )


def test_so_do_its_merged_model_one_prompt_and_a_chat(trainctl, classifier, tmp_path):
    import pyarrow.parquet

    output, trained = classifier
    pyarrow.parquet.write_table(pyarrow.table({"Message": PROMPTS}), tmp_path / "p.parquet")
    assert (
        ids_of(trainctl, "--model", output.merged, "--prompts", tmp_path / "p.parquet") == trained
    )
    adapter = ("--adapter", output.adapter)
    for prompt in ("Hello", "This: Hello"):
        assert ids_of(trainctl, *adapter, "--prompt", prompt) == trained[1:2]
    with piped("Hello\n") as stdin:
        assert trainctl.json("chat", *adapter, *ONE_TOKEN, stdin=stdin)["prompt_ids"] == trained[1]
    other = write_rows(tmp_path / "other.jsonl", [{"Body": "Hello"}])
    assert (
        ids_of(trainctl, *adapter, "--prompts", other, "--fields", "{prompt: Body}") == trained[1:2]
    )


@pytest.mark.parametrize("framed", [True, False], ids=["own template", "no template"])
def test_held_out_rows_get_the_prompts_of_their_evaluation(shared_cluster, model, framed, tmp_path):
    trainctl = shared_cluster.trainctl
    (tmp_path / "t.jinja").write_text("{{ mood }}" + CHAT_TEMPLATE)
    rows = [{"Id": n, "Subject": f"Case {n}", "Body": "Help", "Team": "post"} for n in range(12)]
    data = {"prompt_format": "{Subject}: {Body} ", "fields": {"completion": "Team"}}
    data |= {"eval_fraction": 0.4, "template": "none"}
    if framed:
        data |= {"template": "t.jinja", "template_args": {"mood": "calm"}, "system": "Route."}
    train = {"max_steps": 1, "allow_untrained_loss": True}
    output = run_job(trainctl, tmp_path, model, rows, data=data, train=train)
    previewed = trainctl.json_lines("preview", tmp_path / "job.yaml", "--eval")
    words = ("--adapter", output.adapter, "--prompts", output.folder / "held_out.jsonl")
    prompts = ids_of(trainctl, *words)
    assert len(prompts) > 1 and prompts == [before_last_answer(row) for row in previewed]
    typed = trainctl("generate", *words[:2], "--prompt", "Help", *ONE_TOKEN, "--json")
    assert "the prompt format names several columns" in typed.stderr
    if framed:
        decode = load_tokenizer(model).decode
        assert decode(prompts[0]).startswith("calm") and "Route." in decode(prompts[0])
        other = ids_of(trainctl, *words, "--template-args", "{mood: grim}")
        assert decode(other[0]) == decode(prompts[0]).replace("calm", "grim")


def test_an_adapter_without_its_summary_says_what_it_lacks(
    trainctl, classifier, tokenizer, tmp_path
):
    output, trained = classifier
    words = (
        "--adapter",
        shutil.copytree(output.adapter, tmp_path / "adapter"),
        "--prompt",
        "Hello",
    )
    summary = output.summary
    summary["data"]["train"]["files"][0]["sha256"] = "another job's"
    (tmp_path / "summary.json").write_text(json.dumps(summary))
    said = trainctl("generate", *words, *ONE_TOKEN, "--json").stderr
    assert "give it as --system" in said and "give it as --prompt-format" in said
    assert (
        ids_of(trainctl, *words, "--system", "Route.", "--prompt-format", "This: {a}")
        == trained[1:2]
    )
    bare = ("--adapter", output.adapter, "--prompt", "Hello", "--system", "", "--prompt-format", "")
    assert ids_of(trainctl, *bare) == [prompt_ids(tokenizer, chat("Hello"))]


def test_a_chat_keeps_its_history_as_transformers_would(trainctl, model, tokenizer):
    script = "Hello\r\n\nTwo \\\nlines\n/undo\n/etc/hosts\n/clear\nAgain\n/exit\nUnread\n"
    words = ("chat", "--model", model, "--system", "S", "--max-new-tokens", 8)
    with piped(script) as stdin:
        lines = trainctl.json_lines(*words, stdin=stdin)
    first = ("Hello", lines[0]["text"])
    expected = [
        chat("Hello"),
        chat(*first, "Two \nlines"),
        chat(*first, "/etc/hosts"),
        chat("Again"),
    ]
    plain = oracle.load(model)
    for line, messages in zip(lines, expected, strict=True):
        ids = prompt_ids(tokenizer, [says("system", "S"), *messages])
        assert line["prompt_ids"] == ids
        assert line["token_ids"] == greedy(plain, ids, 8, stops_of(tokenizer))[0]


def test_a_chats_template_drops_earlier_reasoning(trainctl, marked, tmp_path):
    template = tmp_path / "drops.jinja"
    template.write_text(
        "{% for m in messages %}"
        "{{ '<|im_start|>' + m.role + '\\n' + m.content.split('</think>')[-1] | trim }}<|im_end|>"
        "{% endfor %}"
        "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n<think>\\n' }}{% endif %}"
    )
    words = ("chat", "--model", marked, "--template", template, "--max-new-tokens", 6)
    with piped("One\nTwo\n") as stdin:
        first, second = trainctl.json_lines(*words, stdin=stdin)
    tokenizer = load_tokenizer(marked)
    tokenizer.chat_template = template.read_text()
    assert first["reasoning"]
    assert second["prompt_ids"] == prompt_ids(tokenizer, chat("One", first["reply"], "Two"))
