"""What TRL's own trainers compute for a job of preferences."""

import tempfile

from datasets import Dataset
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast
from trl import DPOConfig, DPOTrainer, KTOConfig, KTOTrainer
from trl.experimental.cpo import CPOConfig, CPOTrainer
from trl.experimental.orpo import ORPOConfig, ORPOTrainer

from tests.parity import oracle
from tests.support.preferences import END

NAMES = {
    "loss": "loss",
    "rewards/chosen": "reward_chosen",
    "rewards/rejected": "reward_rejected",
    "rewards/margins": "reward_margin",
    "rewards/accuracies": "reward_accuracy",
    "kl": "kl",
}
METRICS = (
    NAMES
    | {f"eval_{theirs}": f"eval_{ours}" for theirs, ours in NAMES.items()}
    | {"grad_norm": "grad_norm", "learning_rate": "learning_rate"}
)


def tokenizer_of(size):
    """Reads each id's number as that id, so that TRL prepares the rows itself."""
    tokenizer = Tokenizer(models.WordLevel({f"<{id}>": id for id in range(size)}, "<0>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, eos_token=f"<{END}>", pad_token="<0>"
    )


def as_text(rows):
    def text(value):
        return "".join(f" <{id}>" for id in value) if isinstance(value, list) else value

    return Dataset.from_list(
        [{key.removesuffix("_ids"): text(value) for key, value in row.items()} for row in rows]
    )


def dpo_options(objective, smoothing, sft_weight):
    weights = {"ipo" if objective == "ipo" else "sigmoid": 1.0}
    if smoothing:
        # DPOTrainer has no conservative loss by name, but it is this sum of two that it has.
        weights = {"sigmoid": 2 * (1 - smoothing), "robust": 2 * smoothing - 1}
    if sft_weight:
        weights["sft"] = sft_weight
    return {
        "loss_type": list(weights),
        "loss_weights": list(weights.values()),
        "label_smoothing": smoothing,
    }


def trainer_for(settings):
    """A trainer's class, its config's, and its options. An unset key keeps TRL's default."""
    objective, sft_weight = settings["objective"], settings.get("sft_weight", 0.0)
    same = ("beta", "label_smoothing", "simpo_gamma", "desirable_weight", "undesirable_weight")
    options = {key: settings[key] for key in same if key in settings}
    if objective == "simpo":
        return CPOTrainer, CPOConfig, options | {"loss_type": "simpo", "cpo_alpha": sft_weight}
    if objective == "orpo":
        return ORPOTrainer, ORPOConfig, options
    # As in supervised training, traind has no loss that balances experts.
    options["router_aux_loss_coef"] = 0.0
    if objective == "kto":
        return KTOTrainer, KTOConfig, options
    options |= dpo_options(objective, settings.get("label_smoothing", 0.0), sft_weight)
    return DPOTrainer, DPOConfig, options


def train(model_folder, adapter, rows, settings, eval_rows):
    """Gives lines like those of metrics.jsonl. `settings` is a job's `train` section."""
    kind, config, options = trainer_for(settings)
    model = oracle.load(model_folder, adapter)
    with tempfile.TemporaryDirectory() as folder:
        args = config(
            output_dir=folder,
            use_cpu=True,
            bf16=False,
            gradient_checkpointing=False,
            optim="adamw_torch",
            train_sampling_strategy="sequential",
            per_device_train_batch_size=settings["global_batch_size"],
            per_device_eval_batch_size=settings["global_batch_size"],
            lr_scheduler_type=oracle.SCHEDULES[settings["schedule"]],
            eval_strategy="steps",
            eval_steps=settings["eval_every"],
            logging_steps=1,
            save_strategy="no",
            report_to=[],
            disable_tqdm=True,
            remove_unused_columns=kind not in (CPOTrainer, ORPOTrainer),
            **{
                key: settings[key]
                for key in ("max_steps", "learning_rate", "warmup_steps", "max_grad_norm")
            },
            **options,
        )
        tokenizer = tokenizer_of(model.config.vocab_size)
        trainer = kind(
            model=model,
            args=args,
            train_dataset=as_text(rows),
            eval_dataset=as_text(eval_rows),
            processing_class=tokenizer,
        )
        if kind is KTOTrainer:
            # It shuffles the set of that name.
            trainer.train_dataset = trainer._prepare_dataset(as_text(rows), tokenizer, args, "rows")
        trainer.train()
    lines = {}
    for entry in trainer.state.log_history:
        line = lines.setdefault(entry["step"], {"step": entry["step"]})
        line |= {METRICS[key]: value for key, value in entry.items() if key in METRICS}
    return list(lines.values())
