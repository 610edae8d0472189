"""Under --kvmem, attention sees the pages that the window holds, at their own positions, and nothing else."""

import random

import pytest
import torch

from random_model import ORDINARY_TOKENS, logprobs, make_model, save_folder, token_count
from server import serve
from small_window import EXACT_TOKENS, PAGE, POOL, window_masks

PROMPT = random.Random(0).choices(range(len(ORDINARY_TOKENS)), k=EXACT_TOKENS + 6 * PAGE)
ROUNDING = 0.06


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    model, path = make_model(query_group=2, value_group=1, tied=True), tmp_path_factory.mktemp("model")
    save_folder(model, path)
    return model, path


@pytest.fixture(autouse=True)
def pages_start_as_nan(monkeypatch):
    monkeypatch.setenv("TANDEM_POISON_PAGES", "1")


def windowed_logprobs(model, ids):
    logits = model(torch.tensor([ids]), attention_mask=window_masks(len(ids)), use_cache=False).logits[0]
    return logits[:, : token_count(model.config)].log_softmax(-1)


def complete(server, prompt, **settings):
    settings |= {"logprobs": 0, "return_token_ids": True, "ignore_eos": True, "seed": 1}
    return server.post("/v1/completions", prompt=prompt, max_tokens=20, **settings)


def test_the_window_alone_is_masked_attention(checkpoint):
    model, path = checkpoint
    with serve(path, *POOL, "--kvmem-retrieve", 0) as server:
        choice = complete(server, PROMPT, echo=True)["choices"][0]
    ids = PROMPT + choice["token_ids"][-20:]
    rows, targets = torch.arange(len(ids) - 1), torch.tensor(ids[1:])
    served = choice["logprobs"]["token_logprobs"][1:]
    assert served == pytest.approx(windowed_logprobs(model, ids)[rows, targets].tolist(), abs=ROUNDING)
    assert served != pytest.approx(logprobs(model, ids)[rows, targets].tolist(), abs=2 * ROUNDING)


def test_a_repeated_request_retrieves_the_same_and_the_next_turn_resumes(checkpoint):
    with serve(checkpoint[1], *POOL) as server:
        first, again = complete(server, PROMPT), complete(server, PROMPT)
        assert again["choices"] == first["choices"]
        assert again["timings"]["prompt_n"] == PAGE
        turn = complete(server, PROMPT + first["choices"][0]["token_ids"] + PROMPT[:100])
        assert turn["timings"]["prompt_n"] == 101
        assert server.metric("tandem_kvmem_requests_total") == 3
