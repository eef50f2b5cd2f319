"""Pairs and labelled answers get the ids that TRL gives them, and `preview` shows those."""

import json
import os
import random
from types import SimpleNamespace

import pytest
from datasets import Dataset
from trl import DPOTrainer, KTOTrainer

from tests.parity.stock import END_TOKENS, chat, load_tokenizer, trained_texts
from tests.support.data_files import parquet, table
from tests.support.jobs import UNTRAINED, read_rows, write_job
from tests.support.models import save_random_model
from tests.support.tokenizer import END_OF_TURN, write_tokenizer

pytestmark = pytest.mark.usefixtures("utc")

SYSTEM = [{"role": "system", "content": "Say the answer."}]
ASKED = SYSTEM + chat("Hello there", "How are you?", "What is the colour of the sky?")
BETTER = [{"role": "assistant", "content": "The sky is blue."}]
WORSE = [{"role": "assistant", "content": "The sky is Paris."}]
CHATS = [
    {"prompt": ASKED, "chosen": BETTER, "rejected": WORSE},
    {"chosen": ASKED + BETTER, "rejected": ASKED + WORSE},
]
TEXTS = [
    {"prompt": "The sky is", "chosen": " blue.", "rejected": " green."},
    # One answer's first token takes in the prompt's last space.
    {"prompt": "The sky is ", "chosen": "blue.", "rejected": "\nblue."},
    {"chosen": "The sky is blue.", "rejected": "The sky is green."},
    {"chosen": "The answer is yes", "rejected": "The answer is yes, or no."},
    {"chosen": "It is é.", "rejected": "It is è."},
]
SHAREGPT_ROLES = {"system": "system", "human": "user", "gpt": "assistant"}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    size = write_tokenizer(folder)
    save_random_model(folder, model_type="llama", vocab_size=size, max_position_embeddings=32768)
    return folder


def prepared_by(trainer, tokenizer, rows):
    """TRL's own preparation, which needs no model."""
    state = SimpleNamespace(_tokenizer=tokenizer, calculate_KL=False)
    arguments = SimpleNamespace(dataset_num_proc=None, max_length=None)
    dataset = Dataset.from_list(rows)
    return list(trainer._prepare_dataset(state, dataset, tokenizer, arguments, "eval"))


def assert_same_side(tokenizer, ours, prompt, answer):
    """TRL also scores any white space that a template prints after the end of the turn."""
    assert ours["input_ids"] == prompt + answer
    trained = sum(label != UNTRAINED for label in ours["labels"])
    after = answer[trained:]
    assert ours["labels"] == [UNTRAINED] * len(prompt) + answer[:trained] + [UNTRAINED] * len(after)
    assert trained > 0 and not tokenizer.decode(after).strip()


def assert_same_pairs(tokenizer, ours, theirs):
    for row, pair in zip(ours, theirs, strict=True):
        assert_same_side(tokenizer, row, pair["prompt_ids"], pair["chosen_ids"])
        assert_same_side(tokenizer, row["rejected"], pair["prompt_ids"], pair["rejected_ids"])


def assert_same_labelled(tokenizer, ours, theirs):
    for row, labelled in zip(ours, theirs, strict=True):
        assert_same_side(tokenizer, row, labelled["prompt_ids"], labelled["completion_ids"])
        assert row["desirable"] is labelled["label"]


@pytest.mark.parametrize(("rows", "template"), [(CHATS, "auto"), (TEXTS, "none")])
def test_trls_forms_get_its_ids(shared_cluster, model, tmp_path, rows, template):
    tokenizer = load_tokenizer(model)
    job = write_job(tmp_path, model, rows, data={"template": template}, train={"objective": "dpo"})
    theirs = [prepared_by(DPOTrainer, tokenizer, [row])[0] for row in rows]
    assert_same_pairs(tokenizer, shared_cluster.trainctl.json_lines("preview", job), theirs)


def test_kto_takes_a_pair_as_two_labelled_rows(shared_cluster, model, tmp_path):
    tokenizer = load_tokenizer(model)
    rows = [*CHATS, {"prompt": ASKED, "completion": WORSE, "label": False}]
    job = write_job(tmp_path, model, rows, train={"objective": "kto"})
    theirs = [half for row in rows for half in prepared_by(KTOTrainer, tokenizer, [row])]
    assert_same_labelled(tokenizer, shared_cluster.trainctl.json_lines("preview", job), theirs)


# R1's prompt opens a think block that its template never prints, and which TRL therefore drops.
# Mistral Nemo's has the system prompt only in the generation prompt, and Gemma's refuses one.
@pytest.mark.parametrize("name", sorted(set(END_TOKENS) - {"deepseek_r1_distill_llama"}))
def test_pairs_get_trls_ids_under_stock_templates(shared_cluster, stock, tmp_path, name):
    model, data, tokenizer = stock(name)
    rows = [CHATS[0] | {"prompt": ASKED[name in ("gemma", "mistral_nemo_2407") :]}]
    job = write_job(tmp_path, model, rows, data=data, train={"objective": "simpo"})
    ours = shared_cluster.trainctl.json_lines("preview", job)
    assert_same_pairs(tokenizer, ours, prepared_by(DPOTrainer, tokenizer, rows))


def in_trls_form(row):
    if "input" in row:
        better, worse = row["preferred_output"], row["non_preferred_output"]
        return {"prompt": row["input"]["messages"], "chosen": better, "rejected": worse}
    if "label" in row:
        *prompt, answer = row["messages"]
        return {"prompt": prompt, "completion": [answer], "label": row["label"]}
    turns = [*row["conversations"], row["chosen"], row["rejected"]]
    *prompt, better, worse = [
        {"role": SHAREGPT_ROLES[turn["from"]], "content": turn["value"]} for turn in turns
    ]
    return {"prompt": prompt, "chosen": [better], "rejected": [worse]}


@pytest.mark.parametrize(
    "name",
    [
        "foundry_orca_dpo_validation.jsonl",
        "llamafactory_dpo_en_demo.json",
        "llamafactory_kto_en_demo.json",
    ],
)
def test_real_files_are_read_as_they_are(shared_cluster, samples, model, tmp_path, name):
    path = samples / "preferences" / name
    rows = json.loads(path.read_text()) if path.suffix == ".json" else read_rows(path)
    is_labelled = "label" in rows[0]
    objective = "kto" if is_labelled else "dpo"
    job = write_job(tmp_path, model, [], data={"train": path}, train={"objective": objective})
    trainctl, tokenizer = shared_cluster.trainctl, load_tokenizer(model)
    tried = list(zip(trainctl.json_lines("preview", job), map(in_trls_form, rows), strict=True))
    if not os.environ.get("TRAIND_ALL_ROWS"):
        tried = random.Random(0).sample(tried, 30)
    ours, given = map(list, zip(*tried, strict=True))
    if is_labelled:
        assert_same_labelled(tokenizer, ours, prepared_by(KTOTrainer, tokenizer, given))
    else:
        assert_same_pairs(tokenizer, ours, prepared_by(DPOTrainer, tokenizer, given))
    refusal = trainctl("validate", job, "--set", "train.objective=sft", code=2).stderr
    assert f"train.objective to {objective}" in refusal


def test_tables_give_the_ids_of_the_same_rows_in_json(shared_cluster, model, tmp_path):
    rows = [CHATS[1] | {"prompt": ASKED[-1]["content"], "messages": CHATS[1]["chosen"]}]
    job = write_job(tmp_path, model, rows, train={"objective": "orpo"})
    expected = shared_cluster.trainctl.json_lines("preview", job)
    for name, content in {"a.csv": table(rows), "a.parquet": parquet(rows)}.items():
        (tmp_path / name).write_bytes(content)
        setting = f"data.train={tmp_path / name}"
        assert shared_cluster.trainctl.json_lines("preview", job, "--set", setting) == expected


def test_one_sides_reasoning_turns_thinking_on_for_both(shared_cluster, model, tmp_path):
    template = tmp_path / "thinks.jinja"
    template.write_text(
        "{% for m in messages %}<|turn|>{{ m.role }}\n\n{% if m.role == 'assistant' %}<think>\n\n"
        "{{ m.reasoning_content }}\n</think>\n\n{% endif %}{{ m.content }}<|over|>{% endfor %}"
        "{% if add_generation_prompt %}<|turn|>assistant\n\n<think>\n\n"
        "{% if not enable_thinking %}{{ '\\n</think>\\n\\n' }}{% endif %}{% endif %}"
    )
    rows = [{"prompt": "Hi", "chosen": BETTER, "rejected": [WORSE[0] | {"reasoning": "Hm."}]}]
    job = write_job(tmp_path, model, rows, data={"template": template}, train={"objective": "dpo"})
    [row] = shared_cluster.trainctl.json_lines("preview", job)
    tokenizer = load_tokenizer(model)
    assert trained_texts(tokenizer, row) == [f"\n</think>\n\nThe sky is blue.{END_OF_TURN}"]
    assert trained_texts(tokenizer, row["rejected"]) == [
        f"Hm.\n</think>\n\nThe sky is Paris.{END_OF_TURN}"
    ]


def test_preview_shows_both_sides_and_the_label(shared_cluster, model, tmp_path):
    rows = [{"prompt": "Hi", "chosen": "Yes", "rejected": "No"}]
    job = write_job(tmp_path, model, rows, train={"objective": "dpo"})
    for objective, headings in {
        "dpo": ["row 1, chosen:", "row 1, rejected:"],
        "kto": ["row 1, labelled good:", "row 2, labelled bad:"],
    }.items():
        shown = shared_cluster.trainctl("preview", job, "--set", f"train.objective={objective}")
        parts = [headings[0], f"⟦Yes{END_OF_TURN}⟧", headings[1], f"⟦No{END_OF_TURN}⟧"]
        places = [shown.stdout.index(part) for part in parts]
        assert places == sorted(places)


def test_kto_warns_of_labels_that_are_uneven_or_all_alike(shared_cluster, model, tmp_path):
    def labelled(labels):
        return [
            {"prompt_ids": [5, len(labels), n], "completion_ids": [6], "label": label}
            for n, label in enumerate(labels)
        ]

    def said(labels, eval_rows=None, **weights):
        train = {"objective": "kto"} | weights
        job = write_job(tmp_path, model, labelled(labels), eval_rows, train=train)
        result = shared_cluster.trainctl("validate", job)
        return " ".join((result.stdout + result.stderr).split())

    assert "set train.undesirable_weight to 3 " in said([1, 1, 1, 0])
    assert "set train.desirable_weight to 4 " in said([1, 0, 0], undesirable_weight=2)
    assert "even them out" not in said([1, 1, 1, 0], undesirable_weight=3)
    assert "no training row is labelled bad" in said([1, 1])
    assert "no evaluation row is labelled good" in said([1, 0], labelled([0]))
