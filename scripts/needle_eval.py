#!/usr/bin/env python3
"""Hides facts in long prompts, asks a server for them turn after turn, and draws what it found by length and depth.

    scripts/needle_eval.py run dense http://127.0.0.1:8080 --lengths 8000,16000
    scripts/needle_eval.py report --picture needles.png

Each run is one arm, and replaces the arm of that name in the results file. The same options give every arm the same
prompts. Any server with OpenAI's Chat Completions will do. It needs `requests`, and `matplotlib` for the picture.
"""

import argparse
import json
import math
import os
import random
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import requests

VERSION = 1
TIMEOUT_SECONDS = 3600
NAMES = ["garden", "window", "river", "castle", "forest", "bridge", "market", "tower", "harbor", "valley"]
CODE_WORDS = ["FALCON", "MAPLE", "ORBIT", "EMBER", "QUARTZ", "TIGER", "NOVA", "DELTA", "RAVEN", "COBALT"]
FILLER_WORDS = ["value", "index", "result", "data", "size", "name", "item", "count", "shape", "array", "state", "order"]
FILLER_LINES = [
    "def {}({}, {}):",
    "    {} = {} + len({})",
    "    if {} is None: return {}({})",
    "    for {} in {}[{}]:",
    "    # Check the {} of {} against {}.",
]


@dataclass(frozen=True)
class Answer:
    length: int
    depth: int  # Which of the prompt's equal parts held the needle.
    turn: int
    found: bool
    reply: str


@dataclass(frozen=True)
class Client:
    url: str
    model: str
    max_tokens: int

    def chat(self, messages: list[dict[str, str]], max_tokens: int | None = None) -> Any:
        body = {
            "model": self.model,
            "messages": messages,
            "temperature": 0,
            "presence_penalty": 0,
            "max_tokens": max_tokens or self.max_tokens,
            "chat_template_kwargs": {"enable_thinking": False},
        }
        key = os.environ.get("OPENAI_API_KEY")
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        route = self.url.rstrip("/").removesuffix("/v1") + "/v1/chat/completions"
        try:
            response = requests.post(route, json=body, headers=headers, timeout=TIMEOUT_SECONDS)
        except requests.RequestException as error:
            raise SystemExit(f"No answer from {route}: {error}") from error
        if not response.ok:
            raise SystemExit(f"{route} answered {response.status_code}: {response.text}")
        return response.json()


def filler(lines: int, rng: random.Random) -> list[str]:
    def identifier() -> str:
        return "_".join(rng.sample(FILLER_WORDS, 2))

    return [rng.choice(FILLER_LINES).format(identifier(), identifier(), identifier()) for _ in range(lines)]


def tokens_per_line(client: Client) -> float:
    """Compares two prompts, so that the template's own tokens cancel."""
    lines = filler(100, random.Random(0))
    short, long = (
        client.chat([{"role": "user", "content": "\n".join(part)}], max_tokens=1)["usage"]["prompt_tokens"]
        for part in (lines[:1], lines)
    )
    return float(long - short) / (len(lines) - 1)


def converse(client: Client, length: int, lines: int, trial: int, options: argparse.Namespace) -> Iterator[Answer]:
    """One conversation. Over as many trials as there are depths, each depth is asked for once in each turn."""
    rng = random.Random(f"{options.seed} {length} {trial}")
    text = filler(lines, rng)
    stride = math.ceil(options.depths / options.needles)
    depths = [(trial + turn * stride) % options.depths for turn in range(options.needles)]
    names = rng.sample(NAMES, options.needles)
    codes = [f"{word}-{rng.randrange(100, 1000)}" for word in rng.sample(CODE_WORDS, options.needles)]
    for depth, name, code in zip(depths, names, codes, strict=True):
        text.insert(int((depth + rng.random()) / options.depths * lines), f"The secret code of {name} is {code}.")

    messages: list[dict[str, str]] = []
    for turn, (depth, name, code) in enumerate(zip(depths, names, codes, strict=True)):
        context = "" if messages else "\n".join(text).strip() + "\n\n"
        messages.append({"role": "user", "content": f"{context}What is the secret code of {name}?"})
        reply = client.chat(messages)["choices"][0]["message"]["content"] or ""
        messages.append({"role": "assistant", "content": reply})
        yield Answer(length, depth, turn, code in reply, reply)


def read_arms(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    results = json.loads(path.read_text())
    if results.get("version") != VERSION:
        raise SystemExit(f"{path} is not a results file of version {VERSION}; name another with --results.")
    return dict(results["arms"])


def share_found(answers: list[Answer]) -> float:
    return sum(answer.found for answer in answers) / len(answers)


def tally(answers: list[Answer]) -> str:
    return f"{sum(answer.found for answer in answers)} of {len(answers)}"


def run(options: argparse.Namespace) -> None:
    read_arms(options.results)  # A wrong file is refused before the long wait.
    client = Client(options.url, options.model, options.max_tokens)
    line_tokens = tokens_per_line(client)
    answers: list[Answer] = []
    for length in options.lengths:
        start = len(answers)
        for trial in range(options.repeats * options.depths):
            answers += converse(client, length, round(length / line_tokens), trial, options)
        print(f"{options.arm}, {length} tokens: {tally(answers[start:])}", flush=True)
    arm = {"depths": options.depths, "answers": [asdict(answer) for answer in answers]}
    options.results.write_text(
        json.dumps({"version": VERSION, "arms": read_arms(options.results) | {options.arm: arm}})
    )


def draw(arms: dict[str, list[Answer]], depths: dict[str, int], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.6 * len(arms) + 0.8, 3.4), layout="constrained")
    for axes, (name, answers) in zip(figure.subplots(1, len(arms), squeeze=False)[0], arms.items(), strict=True):
        lengths, parts = sorted({answer.length for answer in answers}), depths[name]
        shares = [
            [share_found([a for a in answers if (a.length, a.depth) == (length, depth)]) for length in lengths]
            for depth in range(parts)
        ]
        axes.imshow(shares, cmap="viridis", vmin=0, vmax=1, aspect="auto")
        for row, values in enumerate(shares):
            for column, share in enumerate(values):
                axes.text(column, row, f"{share:.0%}", ha="center", va="center", color="k" if share > 0.5 else "w")
        axes.set_xticks(range(len(lengths)), [f"{length:,}" for length in lengths])
        axes.set_yticks(range(parts), [f"{100 * i // parts}-{100 * (i + 1) // parts}%" for i in range(parts)])
        axes.set(title=f"{name}: {tally(answers)}", xlabel="Prompt tokens")
    figure.axes[0].set_ylabel("Depth of the needle")
    figure.savefig(path, dpi=90)


def report(options: argparse.Namespace) -> None:
    stored = read_arms(options.results)
    if not stored:
        raise SystemExit(f"{options.results} has no results; start with `run`.")
    arms = {name: [Answer(**answer) for answer in arm["answers"]] for name, arm in stored.items()}
    first_name, first = next(iter(arms.items()))
    known = {index for index, answer in enumerate(first) if answer.found}
    print(f"| Arm | First turns | Follow-ups | Of those that {first_name} found |\n|---|---|---|---|")
    for name, answers in arms.items():
        is_comparable = [(a.length, a.depth) for a in answers] == [(a.length, a.depth) for a in first]
        shared = tally([answers[index] for index in known]) if is_comparable else "other prompts"
        opening, later = [a for a in answers if a.turn == 0], [a for a in answers if a.turn > 0]
        print(f"| {name} | {tally(opening)} | {tally(later)} | {shared} |")
    if options.picture:
        draw(arms, {name: arm["depths"] for name, arm in stored.items()}, options.picture)


def positive(text: str) -> int:
    if not text.isdigit() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    runner = commands.add_parser("run", help="ask one server")
    runner.set_defaults(command=run)
    runner.add_argument("arm", help="a name for this server's settings")
    runner.add_argument("url", help="of the server; OPENAI_API_KEY is sent to it if set")
    runner.add_argument(
        "--lengths", type=lambda text: [positive(part) for part in text.split(",")], required=True, help="in tokens"
    )
    runner.add_argument("--depths", type=positive, default=5, help="equal parts of a prompt [5]")
    runner.add_argument(
        "--needles", type=int, choices=range(1, len(NAMES) + 1), default=3, help="in a prompt, a turn for each [3]"
    )
    runner.add_argument("--repeats", type=positive, default=1, help="conversations for each length and depth [1]")
    runner.add_argument("--max-tokens", type=positive, default=48, help="in a reply [48]")
    runner.add_argument("--model", default="default")
    runner.add_argument("--seed", type=int, default=0)
    reporter = commands.add_parser("report", help="print a table of all arms")
    reporter.set_defaults(command=report)
    reporter.add_argument("--picture", type=Path, help="also draw the heat maps into this file")
    for command in (runner, reporter):
        command.add_argument("--results", type=Path, default=Path("needles.json"), help="[needles.json]")
    options = parser.parse_args()
    options.command(options)


if __name__ == "__main__":
    main()
