"""llama.cpp gives a GGUF export's text and chats the ids that transformers does."""

import json
import random
import unicodedata

import pytest
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from transformers.convert_slow_tokenizer import TikTokenConverter
from transformers.models.qwen2.tokenization_qwen2 import PRETOKENIZE_REGEX as QWEN2
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX as QWEN3_5

from tests.parity.stock import END_TOKENS, chat_ids, load_tokenizer
from tests.support.gguf import export_text
from tests.support.jobs import run_job
from tests.support.llama_cpp import llama_server
from tests.support.models import save_random_model
from tests.support.tokenizer import (
    BOS,
    CHAT_TEMPLATE,
    CORPUS,
    END_OF_TURN,
    EOS,
    TURN,
    write_tokenizer,
)

LLAMA3 = TikTokenConverter().pattern
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
TEKKEN = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{UPPER}*{LOWER}+|[^\r\n\p{{L}}\p{{N}}]?{UPPER}+{LOWER}*"
    r"|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
PIECES = [
    *("the", " answer", "Paris", "camelCase", "HTTPServer", "I'M", "it's", "we'LL"),
    *("1234567", "3.14", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n ", "\xa0"),
    *("...", "//", "a/b", "!?", "\x7f", "naïve", "日本語", "привет", "🙂", "👩‍💻", "½"),
    *("<think>", "<th", END_OF_TURN, TURN),
]
CHAT = [
    {"role": role, "content": text}
    for role, text in [("user", "Is it blue?"), ("assistant", "It is."), ("user", "Say 12 日本")]
]


def awkward_texts(seed, count, pieces=PIECES):
    draw = random.Random(seed)
    texts = ("".join(draw.choices(pieces, k=draw.randint(1, 12))) for _ in range(count))
    return [unicodedata.normalize("NFC", text) for text in texts]


def train(tokenizer, **options):
    """On the awkward pieces, so that merges cross each boundary that the pipeline does not keep."""
    trainer = trainers.BpeTrainer(vocab_size=900, show_progress=False, **options)
    tokenizer.train_from_iterator([CORPUS, *awkward_texts(0, 300)], trainer)
    return tokenizer


def byte_level(*splits, ignore_merges=False, normalizer=None, add_prefix_space=False):
    """Its merges are learned without the splits, so that any other splits give other ids."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    train(tokenizer, initial_alphabet=pre_tokenizers.ByteLevel.alphabet())
    steps = [
        pre_tokenizers.Split(Regex(s), "isolated") if isinstance(s, str) else s for s in splits
    ]
    use_regex = not any(isinstance(split, str) for split in splits)
    steps.append(pre_tokenizers.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizers.Sequence(steps)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentencepiece(normalizer=None, pre_tokenizer=None, byte_fallback=True):
    """The rarest characters are left to their bytes."""
    learner = Tokenizer(models.BPE())
    marked = [normalizers.Replace(" ", "▁")]
    learner.normalizer = normalizers.Sequence(marked)
    learner.pre_tokenizer = pre_tokenizers.Split(Regex(r"\n+"), "isolated")
    learned = json.loads(train(learner, limit_alphabet=60).to_str())["model"]
    tokens = ["<unk>", *(f"<0x{byte:02X}>" for byte in range(256)), *learned["vocab"]]
    vocabulary = {token: id_ for id_, token in enumerate(tokens)}
    merges = [tuple(pair) for pair in learned["merges"]]
    model = models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=byte_fallback)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.add_special_tokens(["<unk>"])
    return tokenizer


def gemma():
    split = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer = sentencepiece(normalizers.Replace(" ", "▁"), split)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("▁▁", "\n\n")])
    return tokenizer


def prefixed():
    return sentencepiece(
        normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    )


def mistral():
    return sentencepiece(None, pre_tokenizers.Metaspace(prepend_scheme="first", split=False))


def save(tokenizer, folder, template=CHAT_TEMPLATE, added=None):
    tokenizer.add_special_tokens([BOS, EOS, TURN, END_OF_TURN])
    tokenizer.add_tokens([added or AddedToken("<think>", normalized=False)])
    tokenizer.post_processor = processors.TemplateProcessing(
        single=f"{BOS} $A", special_tokens=[(BOS, tokenizer.token_to_id(BOS))]
    )
    folder.mkdir()
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": BOS, "eos_token": EOS}
    (folder / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": template}))
    return folder


PIPELINES = {
    "gpt2": byte_level,
    "smollm": lambda: byte_level(pre_tokenizers.Digits(True)),
    "llama3": lambda: byte_level(LLAMA3, ignore_merges=True),
    "llama3_with_merges": lambda: byte_level(LLAMA3),
    "qwen2": lambda: byte_level(QWEN2, normalizer=normalizers.NFC()),
    "qwen3_5": lambda: byte_level(QWEN3_5, normalizer=normalizers.NFC()),
    "tekken": lambda: byte_level(TEKKEN, ignore_merges=True),
    "llama2": prefixed,
    "gemma": gemma,
    "gemma4": gemma,
}


@pytest.mark.parametrize("name", PIPELINES)
def test_each_pipeline_gives_the_same_ids(trainctl, tmp_path, name):
    base = save(PIPELINES[name](), tmp_path / "model")
    out, _ = export_text(trainctl, base, family="gemma4_text" if name == "gemma4" else "llama2")
    tokenizer = load_tokenizer(base)
    with llama_server(out) as server:
        for text in awkward_texts(1, 150):
            ids = tokenizer(text)["input_ids"]
            assert server.ids(text, add_special=True) == ids, repr(text)
            if name != "llama2":
                assert server("detokenize", tokens=ids[1:])["content"] == text
        assert server.chat_ids(CHAT) == chat_ids(tokenizer, CHAT, add_generation_prompt=True)


def test_a_space_before_only_the_first_text_follows_the_way_that_the_model_is_used(
    trainctl, tmp_path
):
    base = save(mistral(), tmp_path / "model")
    tokenizer = load_tokenizer(base)
    with llama_server(export_text(trainctl, base)[0]) as server:
        assert server.chat_ids(CHAT) == chat_ids(tokenizer, CHAT, add_generation_prompt=True)
    plain = save(mistral(), tmp_path / "plain", template=None)
    with llama_server(export_text(trainctl, plain)[0]) as server:
        assert server.ids("the answer", add_special=True) == tokenizer("the answer")["input_ids"]
    both = save(mistral(), tmp_path / "both", CHAT_TEMPLATE.replace("{{ bos_token }}", "Chat:"))
    assert "before only some of the texts" in export_text(trainctl, both, code=2)[1]


def test_the_real_tokenizer_gives_the_same_ids(trainctl, real_model, tmp_path):
    base = tmp_path / "model"
    tokenizer = load_tokenizer(real_model)
    tokenizer.save_pretrained(base)
    with llama_server(export_text(trainctl, base)[0]) as server:
        for text in awkward_texts(2, 150, [*PIECES, "<|im_end|>", "हिन्दी"]):
            assert server.ids(text, add_special=True) == tokenizer(text)["input_ids"], repr(text)


def test_llama_2s_tokenizer_gives_the_same_ids_unless_a_template_meets_its_fault(trainctl, llama2):
    tokenizer = load_tokenizer(llama2)
    with llama_server(export_text(trainctl, llama2)[0]) as server:
        for text in awkward_texts(3, 150):
            assert server.ids(text, add_special=True) == tokenizer(text)["input_ids"], repr(text)
    template = "{% for m in messages %}[{{ m.content }} {{ eos_token }}{% endfor %}"
    (llama2 / "chat_template.jinja").write_text(template)
    assert '"</s>" in its chat template' in export_text(trainctl, llama2, code=2)[1]
    # As in the later revisions of that model.
    for path in llama2.glob("tokenizer*.json"):
        path.write_text(path.read_text().replace('"normalized": true', '"normalized": false'))
    expected = chat_ids(load_tokenizer(llama2), CHAT, add_generation_prompt=True)
    with llama_server(export_text(trainctl, llama2)[0]) as server:
        assert server.chat_ids(CHAT) == expected


@pytest.mark.parametrize(
    ("make", "added", "cause"),
    [
        (lambda: byte_level(r"\w+|\W"), None, "the pre_tokenizer of"),
        (lambda: byte_level(QWEN2, ignore_merges=True), None, "the ignore_merges of"),
        (lambda: byte_level(normalizer=normalizers.Lowercase()), None, "the normalizer of"),
        (lambda: byte_level(add_prefix_space=True), None, "the add_prefix_space of"),
        (byte_level, AddedToken("<x>", rstrip=True), 'rstrip, which its token "<x>" has'),
        (lambda: sentencepiece(None, pre_tokenizers.Metaspace()), None, "the pre_tokenizer of"),
        (lambda: sentencepiece(normalizers.Replace(" ", "▁"), None, False), None, "byte_fallback"),
    ],
)
def test_a_tokenizer_that_llama_cpp_lacks_is_refused(trainctl, tmp_path, make, added, cause):
    out, error = export_text(trainctl, save(make(), tmp_path / "model", added=added), code=2)
    assert cause in error and "convert_hf_to_gguf.py" in error and not out.exists()


def test_a_template_without_bos_gets_none_and_a_system_prompt_stays_text(trainctl, tmp_path):
    system = "Say \"{{ 7 }}\" %} \\n 'a'\r\n\tnow {# 日本 #}\x01"
    template = CHAT_TEMPLATE.replace("bos_token", "pad_token")
    base = save(byte_level(), tmp_path / "model", template)
    tokenizer = load_tokenizer(base)
    tokenizer.pad_token = EOS
    tokenizer.save_pretrained(base)
    own = [{"role": "system", "content": "Be brief."}, *CHAT]
    with llama_server(export_text(trainctl, base, "--system", system)[0]) as server:
        for given, meant in [(CHAT, [{"role": "system", "content": system}, *CHAT]), (own, own)]:
            assert server.chat_ids(given) == chat_ids(tokenizer, meant, add_generation_prompt=True)


def test_a_job_that_trained_without_thinking_is_served_so_and_stops_on_its_own_token(
    shared_cluster, tmp_path
):
    thinking = "{% if enable_thinking is not false %}Think.{% endif %}" + CHAT_TEMPLATE
    base = tmp_path / "model"
    save_random_model(base, model_type="llama", vocab_size=write_tokenizer(base, thinking))
    rows = [{"prompt": "Is it blue?", "completion": "yes"}] * 2
    output = run_job(
        shared_cluster.trainctl,
        tmp_path,
        base,
        rows,
        data={"template_args": {"enable_thinking": False}},
        train={"allow_untrained_loss": True, "max_steps": 40, "learning_rate": 1e-2},
        output={"gguf": True},
    )
    with llama_server(output.folder / "gguf") as server:
        expected = chat_ids(load_tokenizer(output.adapter), CHAT[:1], add_generation_prompt=True)
        assert server.chat_ids(CHAT[:1]) == expected
        reply = server("v1/chat/completions", messages=CHAT[:1], temperature=0, max_tokens=9)
    assert reply["choices"][0]["finish_reason"] == "stop"
    assert reply["choices"][0]["message"]["content"] == "yes"


@pytest.mark.parametrize("name", ["gemma3", "llama3_1", "mistral_nemo_2407", "qwen3"])
def test_stock_templates_take_the_default_system_prompt(trainctl, samples, tmp_path, name):
    base = tmp_path / "model"
    template = (samples / "chat-templates" / f"{name}.jinja").read_text()
    write_tokenizer(base, template, added=END_TOKENS.values())
    meant = [{"role": "system", "content": "Be brief."}, *CHAT]
    expected = chat_ids(load_tokenizer(base), meant, add_generation_prompt=True)
    with llama_server(export_text(trainctl, base, "--system", "Be brief.")[0]) as server:
        assert server.chat_ids(CHAT) == expected
