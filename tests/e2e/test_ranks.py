"""Two and four ranks read a chunk that is cut in two, and recover when a write between them is lost."""

import random

import pytest

from agreement import check_prompt_logprobs, check_sampled_logprobs
from random_model import ORDINARY_TOKENS, make_model, save_folder
from server import EXTRA_FLAGS, serve

PROMPT = random.Random(0).choices(range(len(ORDINARY_TOKENS)), k=1101)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    """The smallest model that four ranks can share: each gets one KV head."""
    model = make_model(
        query_group=2,
        value_group=2,
        tied=False,
        num_key_value_heads=4,
        intermediate_size=1024,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
    )
    folder = tmp_path_factory.mktemp("four-kv-heads")
    save_folder(model, folder)
    return model, folder


@pytest.fixture(scope="module")
def trigger(tmp_path_factory):
    """Creating this file makes a rank lose one write."""
    with pytest.MonkeyPatch.context() as patch:
        path = tmp_path_factory.mktemp("link") / "lose"
        patch.setenv("TANDEM_LOSE_WRITE", str(path))
        yield path


@pytest.fixture(scope="module", params=[2, 4], ids=["2-ranks", "4-ranks"])
def server(request, checkpoint, trigger):
    flags = "--tp", request.param, "--kv-dtype", "f16", "--max-context", 2048, "--prefill-chunk", 2048
    with serve(checkpoint[1], *flags, "--no-prefix-reuse") as running:
        if len(running.get("/status")["workers"]) < request.param:
            pytest.skip("There are too few GPUs. Set TANDEM_FLAGS='--devices 0,0,0,0' to run all ranks on one.")
        yield running


def test_logprobs_are_those_of_transformers(server, checkpoint):
    check_prompt_logprobs(server, checkpoint[0], PROMPT)
    check_sampled_logprobs(server, checkpoint[0], PROMPT)


def test_a_lost_write_is_a_fault_that_recovery_mends(server, trigger):
    def complete():
        return server.post("/v1/completions", prompt=PROMPT, max_tokens=4, temperature=0, logprobs=3)["choices"][0]

    undisturbed = complete()
    restarts, route = server.metric("tandem_worker_restarts_total"), server.get("/status")["collective"]
    trigger.touch()
    assert complete() == undisturbed
    assert not trigger.exists()
    assert server.metric("tandem_worker_restarts_total") == restarts + 1
    if "mailbox" in route and "--collective" not in EXTRA_FLAGS:
        assert server.get("/status")["collective"] == "host"
