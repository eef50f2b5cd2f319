"""Token rows of preferences."""

import random

from tests.support.jobs import write_job

END = 1
REWARDS = [
    "reward_chosen",
    "reward_rejected",
    "reward_margin",
    "reward_accuracy",
    "chosen_loss",
    "kl",
]


def preference_rows(objective, count, seed=0, vocabulary=131):
    """Some share a prompt, and some pairs' answers begin alike. Each answer ends with END."""
    generator = random.Random(seed)

    def ids(shortest, longest):
        return generator.choices(range(END + 1, vocabulary), k=generator.randint(shortest, longest))

    rows = []
    for number in range(count):
        prompt = rows[-2]["prompt_ids"] if number % 4 == 3 else ids(2, 24)
        start = ids(0, 2)
        better, worse = ([*start, *ids(1, 14), END] for _ in range(2))
        answers = (
            {"completion_ids": better, "label": generator.random() < 0.6}
            if objective == "kto"
            else {"chosen_ids": better, "rejected_ids": worse}
        )
        rows.append({"prompt_ids": prompt} | answers)
    return rows


def learnable_rows(objective, count, seed=0):
    """Better answers are made of one set of tokens, and worse answers of another."""
    generator = random.Random(seed)
    rows = []
    for number in range(count):
        prompt = generator.choices(range(10, 60), k=generator.randint(2, 8))
        better, worse = ([*generator.choices(range(low, low + 4), k=5), END] for low in (70, 80))
        answers = (
            {"completion_ids": worse if number % 2 else better, "label": number % 2 == 0}
            if objective == "kto"
            else {"chosen_ids": better, "rejected_ids": worse}
        )
        rows.append({"prompt_ids": prompt} | answers)
    return rows


def learnable_job(folder, model, objective, train=None, **sections):
    """Of 12 steps, with an evaluation after every fourth."""
    keys = {"max_steps": 12, "global_batch_size": 8, "learning_rate": 3e-3, "eval_every": 4}
    rows = learnable_rows(objective, 32), learnable_rows(objective, 10, seed=1)
    return write_job(
        folder, model, *rows, train={"objective": objective} | keys | (train or {}), **sections
    )


def rewards_in(document, prefix=""):
    return {name: document[prefix + name] for name in REWARDS if prefix + name in document}
