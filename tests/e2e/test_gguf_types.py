"""Every GGUF block type decodes as the `gguf` package says, and rotated or scaled files run as the model they store."""

import random
import subprocess

import numpy as np
import pytest

import ternary_blocks
from agreement import check_prompt_logprobs, check_sampled_logprobs
from random_model import ORDINARY_TOKENS, make_config
from server import PROGRAMS, serve

gguf = pytest.importorskip("gguf")

PROGRAM = PROGRAMS / "decode_blocks"
TYPES = [
    *("F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"),
    *("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S", "IQ4_NL", "IQ4_XS"),
    *("MXFP4", "NVFP4", "TQ1_0", "TQ2_0"),
]
BLOCKS = 2000  # Enough to meet every entry of the largest grid some 30 times.
PROMPT = random.Random(0).choices(range(len(ORDINARY_TOKENS)), k=230)


def decode(type_id, blocks):
    if not PROGRAM.exists():
        pytest.skip(f"{PROGRAM} is not built.")
    done = subprocess.run([PROGRAM, str(type_id)], input=blocks.tobytes(), capture_output=True, check=True)
    return np.frombuffer(done.stdout, np.float32).reshape(len(blocks), -1)


@pytest.mark.parametrize("name", TYPES)
def test_random_blocks_decode_as_in_the_gguf_package(name):
    kind = gguf.GGMLQuantizationType[name]
    blocks = np.random.default_rng(0).integers(0, 256, (BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    if name == "NVFP4":
        blocks[:, :4] &= 127  # Scales have no sign.
    with np.errstate(all="ignore"):
        expected = gguf.dequantize(blocks, kind)
    finite = np.isfinite(expected).all(axis=1)
    assert finite.mean() > 0.9
    np.testing.assert_array_equal(decode(kind.value, blocks)[finite], expected[finite])


@pytest.mark.parametrize("type_id", ternary_blocks.BLOCK_VALUES)
def test_ternary_types_of_the_bonsai_files(type_id):
    rng = np.random.default_rng(0)
    trits = rng.integers(-1, 2, (BLOCKS, ternary_blocks.BLOCK_VALUES[type_id]))
    scales = rng.normal(size=(BLOCKS, 1)).astype(np.float16)
    np.testing.assert_array_equal(decode(type_id, ternary_blocks.pack(type_id, trits, scales)), trits * scales)


@pytest.mark.parametrize(("kind", "ranks"), [("bonsai", 1), ("bonsai", 2), ("bonsai-tiled", 2), ("nvfp4", 2)])
def test_agrees_with_transformers(tmp_path, kind, ranks):
    """Half of the MLP or of the value heads is one and a half Hadamard blocks, as half of the 27B's MLP is 8.5."""
    from random_gguf import make_nvfp4_model, make_rotated_model

    config = make_config(
        hidden_size=512,
        intermediate_size=1536,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        num_attention_heads=4,
        linear_num_value_heads=12,
        tie_word_embeddings=False,
    )
    path = tmp_path / "model.gguf"
    if kind == "nvfp4":
        model = make_nvfp4_model(config, path)
    else:
        model = make_rotated_model(config, path, block_size=512, untiled=kind == "bonsai")
    with serve(path, "--tp", ranks, "--kv-dtype", "f16", "--prefill-chunk", 256) as server:
        if len(server.get("/status")["workers"]) < ranks:
            pytest.skip("There is one GPU. Set TANDEM_FLAGS='--devices 0,0' to run two ranks on it.")
        check_prompt_logprobs(server, model, PROMPT)
        check_sampled_logprobs(server, model, PROMPT[:20])
        grows = kind != "nvfp4" and server.get("/status")["kernels"] != "cpu"
        assert ("PQ2_0, PTQ1_0" in server.log()) == grows
