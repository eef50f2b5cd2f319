"""A tiny byte-level tokenizer with a chat template, both the tests' own."""

import json

BOS, EOS, TURN, END_OF_TURN = "<|begin|>", "<|finish|>", "<|turn|>", "<|over|>"

CHAT_TEMPLATE = (
    "{{ bos_token }}"
    "{% for message in messages %}"
    "{{ '<|turn|>' + message.role + '\\n' + message.content + '<|over|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|turn|>assistant\\n' }}{% endif %}"
)

# Model-written. It only has to give merges, some of them across a space.
CORPUS = """system user assistant tool
What is the colour of the sky? The sky is blue. What is the capital of France? It is Paris.
Say the answer and then stop. The answer is yes, or the answer is no. Hello there, how are you?
"""


def write_tokenizer(folder, chat_template=CHAT_TEMPLATE, added=(), bos=BOS, eos=EOS):
    """Returns the size of its vocabulary. With a `bos`, it puts that before every plain text."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=340,
        special_tokens=list(dict.fromkeys([bos or BOS, eos, TURN, END_OF_TURN, *added])),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator([CORPUS], trainer)
    if bos:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"{bos} $A", special_tokens=[(bos, tokenizer.token_to_id(bos))]
        )
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": bos, "eos_token": eos}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    if chat_template:
        (folder / "chat_template.jinja").write_text(chat_template)
    return tokenizer.get_vocab_size()
