#!/usr/bin/env python3
"""Reads one long prompt of random tokens, then times the rounds that follow it.

Usage: scripts/bench_window.py TOKENS -- scripts/launch-tp2.sh MODEL [flags]

Run it with and without --kvmem to compare a window with dense attention. It needs the `requests` package.
"""

import argparse
import random

import requests

from bench_prefix_cache import Server, serve

ORDINARY_TOKENS = range(1000, 3000)


def take_turn(server: Server, label: str, prompt: list[int], reply_tokens: int) -> list[int]:
    before = server.metric("tandem_rounds_total")
    settings = {"ignore_eos": True, "return_token_ids": True, "temperature": 0}
    reply = server.post("/v1/completions", prompt=prompt, max_tokens=reply_tokens, **settings)
    timings, rounds = reply["timings"], server.metric("tandem_rounds_total") - before
    print(
        f"{label}: {timings['cache_n']} tokens cached and {timings['prompt_n']} read in"
        f" {timings['prompt_ms'] / 1000:.2f} s; {timings['predicted_ms'] / rounds:.2f} ms a round",
        flush=True,
    )
    return list(reply["choices"][0]["token_ids"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("tokens", type=int, help="in the first prompt")
    parser.add_argument("--reply", type=int, default=200, help="tokens in each reply")
    parser.add_argument("command", nargs="+", help="the command that starts the server")
    options = parser.parse_args()
    dice = random.Random(0)

    with serve(options.command) as server:
        prompt = dice.choices(ORDINARY_TOKENS, k=options.tokens)
        prompt += take_turn(server, "cold", prompt, options.reply) + dice.choices(ORDINARY_TOKENS, k=200)
        take_turn(server, "next turn", prompt, options.reply)
        ranks = requests.get(server.url + "/status", timeout=10).json()["memory"]["ranks"]
        print("MiB in use by rank:", *(rank["used_bytes"] >> 20 for rank in ranks))


if __name__ == "__main__":
    main()
