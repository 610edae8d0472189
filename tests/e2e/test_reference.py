"""The server's log-probabilities are those of transformers, for geometries that only random weights can supply."""

import functools
import random

import pytest

from agreement import check_greedy_tokens, check_prompt_logprobs, check_sampled_logprobs
from random_model import ORDINARY_TOKENS, make_config, make_model, save_folder
from server import serve

# With 64-token chunks and pages, both the prompt and the generated tokens cross their edges.
PROMPT = random.Random(0).choices(range(len(ORDINARY_TOKENS)), k=230)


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


def test_echoed_logprobs(server, model):
    check_prompt_logprobs(server, model, PROMPT)


def test_logprobs_of_sampled_tokens(server, model):
    check_sampled_logprobs(server, model, PROMPT)


def test_greedy_tokens_are_the_most_likely(server, model):
    check_greedy_tokens(server, model, PROMPT)


def test_yarn_past_the_trained_positions(tmp_path):
    make = functools.partial(make_model, query_group=2, value_group=1, tied=False)
    save_folder(make(max_position_embeddings=128), tmp_path)
    yarn = make_config().rope_parameters | {"rope_type": "yarn", "factor": 3.0, "original_max_position_embeddings": 128}
    stretched = make(max_position_embeddings=384, rope_parameters=yarn)
    flags = "--rope", "yarn", "--yarn-factor", 3, "--max-context", 384, "--kv-dtype", "f16", "--prefill-chunk", 64
    with serve(tmp_path, *flags) as server:
        check_prompt_logprobs(server, stretched, PROMPT)
        check_sampled_logprobs(server, stretched, PROMPT)
