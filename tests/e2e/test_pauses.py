"""A chunk that pauses between layers for a stream changes no bit of either. With TANDEM_FLAGS, this runs on GPUs."""

import random

import pytest

from random_model import ORDINARY_TOKENS, make_model, save_folder
from server import serve

PROMPT = random.Random(0).choices(range(len(ORDINARY_TOKENS)), k=1101)  # Several ranks cut its chunk in two.
OPTIONS = {"temperature": 1, "seed": 1, "logprobs": 3, "ignore_eos": True}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("four-layers")
    model = make_model(query_group=2, value_group=2, tied=False, num_key_value_heads=4, intermediate_size=1024)
    save_folder(model, path)
    return path


def stream(server):
    """Yields the log-probabilities of each token."""
    for choice in server.stream("/v1/completions", {"prompt": PROMPT[:9], "max_tokens": 600, **OPTIONS}):
        if logprobs := choice.get("logprobs"):
            yield from zip(logprobs["tokens"], logprobs["token_logprobs"], logprobs["top_logprobs"], strict=True)


def read_prompt(server):
    """Returns the reply, and the steps that its prompt took."""

    def prefill_steps():
        url = server.get("/status")["workers"][0]["metrics_url"]
        return server.metric('tandem_worker_step_seconds_count{phase="prefill"}', url)

    before = prefill_steps()
    choices = server.post("/v1/completions", prompt=PROMPT, max_tokens=8, **OPTIONS)["choices"]
    return choices, prefill_steps() - before


@pytest.mark.parametrize("ranks", [1, 2, 4])
def test_a_stream_and_a_prompt_beside_it_keep_their_bits(folder, ranks):
    with serve(folder, "--tp", ranks, "--max-context", 2048, "--prefill-chunk", 2048, "--no-prefix-reuse") as server:
        if len(server.get("/status")["workers"]) < ranks:
            pytest.skip("There are too few GPUs. Set TANDEM_FLAGS='--devices 0,0,0,0' to run all ranks on one.")
        stream_alone = list(stream(server))
        reply_alone, steps_alone = read_prompt(server)

        running = stream(server)
        first = next(running)
        reply, steps = read_prompt(server)
        assert [first, *running] == stream_alone
    assert len(stream_alone) == 600
    assert reply == reply_alone
    assert steps > steps_alone, "the chunk did not pause"
