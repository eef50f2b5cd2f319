"""Token rows of preferences."""

import random

END = 1


def preference_rows(objective, count, seed=0, vocabulary=131):
    """Some share a prompt, and some pairs' answers begin alike. Each answer ends with END."""
    generator = random.Random(seed)

    def ids(shortest, longest):
        return generator.choices(range(END + 1, vocabulary), k=generator.randint(shortest, longest))

    rows = []
    for number in range(count):
        prompt = rows[-1]["prompt_ids"] if number % 4 == 3 else ids(2, 24)
        start = ids(0, 2)
        better, worse = ([*start, *ids(1, 14), END] for _ in range(2))
        answers = (
            {"completion_ids": better, "label": generator.random() < 0.6}
            if objective == "kto"
            else {"chosen_ids": better, "rejected_ids": worse}
        )
        rows.append({"prompt_ids": prompt} | answers)
    return rows
