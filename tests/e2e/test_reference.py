"""The server's log-probabilities are those of transformers, for geometries that only random weights can supply."""

import random

import pytest
import torch

from random_model import ORDINARY_TOKENS, logprobs, make_model, save_folder
from server import serve

# With 64-token chunks and pages, both the prompt and the generated tokens cross their edges.
PROMPT = random.Random(0).choices(range(len(ORDINARY_TOKENS)), k=230)
GENERATED = 40

# Rounding every matrix operand to FP16 moves the reference by 0.003 on average and 0.015 at most. Misplacing one
# small tensor of one layer moves it by 0.05 or more on average.
MEAN_LIMIT = 0.01
WORST_LIMIT = 0.06


@pytest.fixture(scope="module", params=["27b-head-ratios", "tied-embeddings", "gguf"])
def checkpoint(request, tmp_path_factory):
    """A transformers model, and the path at which it is stored."""
    path = tmp_path_factory.mktemp(request.param)
    if request.param == "tied-embeddings":
        model = make_model(query_group=4, value_group=1, tied=True)
    else:
        model = make_model(query_group=6, value_group=3, tied=False)
    if request.param == "gguf":
        pytest.importorskip("gguf")
        from random_gguf import quantize_and_save

        path /= "model.gguf"
        quantize_and_save(model, path)
    else:
        save_folder(model, path)
    return model, path


@pytest.fixture(scope="module")
def model(checkpoint):
    return checkpoint[0]


@pytest.fixture(scope="module", params=[1, 2], ids=["1-rank", "2-ranks"])
def server(request, checkpoint):
    with serve(checkpoint[1], "--tp", request.param, "--kv-dtype", "f16", "--prefill-chunk", 64) as running:
        if len(running.get("/status")["workers"]) < request.param:
            pytest.skip("There is one GPU. Set TANDEM_FLAGS='--devices 0,0' to run two ranks on it.")
        yield running


def assert_close(got, expected):
    assert len(got) == len(expected)
    errors = (torch.as_tensor(got) - expected).abs()
    assert errors.mean() < MEAN_LIMIT
    assert errors.max() < WORST_LIMIT


def generate(server, **settings):
    reply = server.post(
        "/v1/completions",
        prompt=PROMPT,
        max_tokens=GENERATED,
        logprobs=1,
        ignore_eos=True,
        return_token_ids=True,
        presence_penalty=0,
        **settings,
    )
    choice = reply["choices"][0]
    assert len(choice["token_ids"]) == GENERATED
    return choice["token_ids"], choice["logprobs"]["token_logprobs"]


def reference_rows(model, generated):
    """The distributions from which the generated tokens were drawn."""
    return logprobs(model, PROMPT + generated[:-1])[-GENERATED:]


def test_echoed_logprobs(server, model):
    reply = server.post("/v1/completions", prompt=PROMPT, echo=True, logprobs=1, max_tokens=0)
    got = reply["choices"][0]["logprobs"]["token_logprobs"]
    assert got[0] is None
    assert_close(got[1:], logprobs(model, PROMPT)[range(len(PROMPT) - 1), PROMPT[1:]])


def test_logprobs_of_sampled_tokens(server, model):
    ids, got = generate(server, temperature=1, seed=1)
    assert_close(got, reference_rows(model, ids)[range(GENERATED), ids])


def test_greedy_tokens_are_the_most_likely(server, model):
    """Compares probabilities and not ids, since rounding may decide a near tie."""
    ids, _ = generate(server, temperature=0)
    rows = reference_rows(model, ids)
    assert_close(rows[range(GENERATED), ids], rows.max(-1).values)
