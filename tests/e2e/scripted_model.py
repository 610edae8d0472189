"""A model that recites: each token depends only on the one before it."""

import itertools
from pathlib import Path

import tokenizers

from random_model import make_model, save_folder

REASONING = "I should look."
CITY = 'Tromsø "N"'
ANSWER = "It rains."

# The prompt ends with a script's first token: the first script is for thinking, and the second for not thinking.
SCRIPTS = [
    [
        "<think>\n",
        f"{REASONING}\n</thi",
        "nk>\n\n<tool_",
        f"call>\n<function=weather>\n<parameter=city>\n{CITY[:3]}",
        f"{CITY[3:]}\n</param",
        "eter>\n<parameter=days>\n3\n</parameter>\n</function>\n</tool_call>",
        "<|im_end|>",
    ],
    ["</think>\n\n", ANSWER[:5], ANSWER[5:], "<|im_end|>"],
]


def save_scripted_model(folder: Path, scripts: list[list[str]] = SCRIPTS) -> None:
    """By default it calls weather(city=CITY, days=3) with thinking, and says ANSWER without."""
    model = make_model(query_group=4, value_group=1, tied=False)
    save_folder(model, folder)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.add_tokens([piece for script in scripts for piece in script[:-1]])

    for weight in model.parameters():
        weight.zero_()
    steps = [step for script in scripts for step in itertools.pairwise(script)]
    for axis, (piece, following) in enumerate(steps):
        model.model.embed_tokens.weight[tokenizer.token_to_id(piece), axis] = 1
        model.lm_head.weight[tokenizer.token_to_id(following), axis] = 4
    save_folder(model, folder)
    tokenizer.save(str(folder / "tokenizer.json"))
