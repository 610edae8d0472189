"""One rank, two ranks and Volta's kernels agree with transformers on four layers of the 27B's shape, in Q4_K.

That shape wants a GPU and 30 GB of memory, so it runs only with TANDEM_TEST_FULL_SHAPE=1. A small one always runs.
"""

import os
import random

import pytest
import torch

from agreement import check_greedy_tokens, check_prompt_logprobs, check_sampled_logprobs
from random_model import make_config, token_count
from server import serve

SHAPES = {
    "small": {"vocab_size": 2048, "num_attention_heads": 12, "linear_num_value_heads": 12},
    "27b": {
        "vocab_size": 248320,
        "hidden_size": 5120,
        "intermediate_size": 17408,
        "num_attention_heads": 24,
        "num_key_value_heads": 4,
        "linear_num_key_heads": 16,
        "linear_num_value_heads": 48,
    },
}
LAYERS = ["linear_attention"] * 3 + ["full_attention"]
# The prompt's second chunk is short enough for the kernels of a round, and the generated tokens cross a page's edge.
PROMPT_TOKENS = 300
CHUNK_TOKENS = 256
REFERENCE_BYTES = 30e9


def reference_device():
    if not torch.cuda.is_available() or torch.cuda.mem_get_info()[0] < REFERENCE_BYTES:
        return "cpu"
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    return "cuda"


@pytest.fixture(scope="module", params=SHAPES)
def checkpoint(request, tmp_path_factory):
    """A transformers model, and the path at which it is stored."""
    if request.param == "27b" and os.environ.get("TANDEM_TEST_FULL_SHAPE") != "1":
        pytest.skip("Set TANDEM_TEST_FULL_SHAPE=1 on a machine with a GPU.")
    pytest.importorskip("gguf")
    from random_gguf import make_k_quant_model

    path = tmp_path_factory.mktemp(request.param) / "model.gguf"
    config = make_config(layer_types=LAYERS, tie_word_embeddings=False, **SHAPES[request.param])
    yield make_k_quant_model(config, path, reference_device()), path
    path.unlink()


@pytest.mark.parametrize(("ranks", "kernels"), [(1, "auto"), (2, "auto"), (2, "volta")])
def test_agrees_with_transformers(checkpoint, ranks, kernels):
    model, path = checkpoint
    prompt = random.Random(0).choices(range(token_count(model.config)), k=PROMPT_TOKENS)
    with serve(
        path, "--tp", ranks, "--kernels", kernels, "--kv-dtype", "f16", "--prefill-chunk", CHUNK_TOKENS
    ) as server:
        status = server.get("/status")
        if len(status["workers"]) < ranks:
            pytest.skip("There is one GPU. Set TANDEM_FLAGS='--devices 0,0' to run two ranks on it.")
        if kernels == "volta" and status["kernels"] == "cpu":
            pytest.skip("Volta's kernels need a GPU.")
        check_prompt_logprobs(server, model, prompt)
        check_sampled_logprobs(server, model, prompt)
        check_greedy_tokens(server, model, prompt)
