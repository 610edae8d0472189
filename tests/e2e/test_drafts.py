"""Drafts that come from the conversation: the head's tail, and lookup through line numbers."""

import pytest
import torch

import ninfer_files
from checkpoints import TINY_QWEN, tiny_qwen
from reciting_model import save_reciting_model
from server import serve

SENTENCE = "the value of this string is not a file name or a list object"
DRAFTERS = {"mtp": (), "dflash": ("--draft-model", TINY_QWEN / "dflash2")}


@pytest.fixture(scope="module")
def short_head(tmp_path_factory):
    """The tiny model with a draft head of single bytes, so that every word must come from the tail."""
    if not TINY_QWEN.exists():
        pytest.skip(f"{TINY_QWEN} does not exist.")
    path = tmp_path_factory.mktemp("short-head") / "model.ninfer"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(ninfer_files, "draft_tokens", lambda _: torch.arange(256))
        ninfer_files.save_ninfer(tiny_qwen(), path, ninfer_files.RECIPES["v1-groupwise"])
    return path


def repeat(server, **options):
    messages = [{"role": "user", "content": f"Repeat after me: {SENTENCE}"}]
    return server.post("/v1/chat/completions", messages=messages, logprobs=True, seed=1, max_tokens=40, **options)


@pytest.mark.parametrize("ranks", [1, 2])
def test_tail_drafts_the_prompts_words_and_changes_nothing(short_head, ranks):
    samplings = [{"temperature": 0, "presence_penalty": 0}, {"temperature": 0.7, "presence_penalty": 0.5}]
    with serve(short_head, "--tp", ranks, "--no-thinking", "--spec", "off") as server:
        plain = [repeat(server, **sampling)["choices"] for sampling in samplings]
    for drafter, flags in DRAFTERS.items():
        with serve(short_head, "--tp", ranks, "--no-thinking", "--no-lookup", "--draft-tokens", 3, *flags) as server:
            replies = [repeat(server, **sampling) for sampling in samplings]
        assert [reply["choices"] for reply in replies] == plain, drafter
        assert replies[0]["choices"][0]["message"]["content"] == SENTENCE
        assert replies[0]["timings"]["draft_n_accepted"] >= 8, drafter


def test_lookup_drafts_from_a_numbered_listing(tmp_path):
    """The prompt ends in the middle of a quotation, and a bias makes the model go on with its next line."""
    lines = [*"uvwxyz", "a" * 8]
    listing = "".join(f"{number:6}\t{line}\n" for number, line in enumerate(lines, 1))
    prompt = listing + "Quote it.\n" + "".join(f"{line}\n" for line in lines[:-1])
    with serve(save_reciting_model(tmp_path)) as server:
        [letter] = server.post("/tokenize", content="a")["tokens"]
        reply = server.post("/v1/completions", prompt=prompt, max_tokens=8, logit_bias={letter: 100})
    assert reply["choices"][0]["text"] == lines[-1]
    assert reply["timings"]["draft_n_accepted"] == 6
