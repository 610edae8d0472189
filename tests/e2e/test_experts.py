"""A mixture of experts is read from every format, and served as transformers computes it."""

import json
import os
import signal
import subprocess

import gguf
import pytest
import torch

from decoded_tensors import assert_decodes_to, run_reader
from llama_cpp_converter import convert
from ninfer_files import Q4, Q5, Q8, WHOLE, Recipe, save_ninfer
from random_experts import CHOSEN, EXPERTS, as_act_order_gptq, as_bf16, as_block_fp8, expert_checkpoint, save_experts
from random_model import logprobs
from server import PROGRAMS, serve
from small_window import POOL


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return expert_checkpoint(tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="module")
def released(checkpoint, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    save_experts(checkpoint, folder, stacked=True)
    return folder


def assert_served_as(path, checkpoint, weights, *flags):
    """Rounding can swap two nearly tied experts, so a few tokens may be further off than in a dense model."""
    settings = {"echo": True, "logprobs": 1, "max_tokens": 30, "ignore_eos": True, "return_token_ids": True}
    with serve(path, "--kv-dtype", "f16", "--draft-tokens", 2, *flags) as server:
        choice = server.post("/v1/completions", prompt=checkpoint.prompt, seed=1, **settings)["choices"][0]
    ids = checkpoint.prompt + choice["token_ids"][-30:]
    expected = logprobs(checkpoint.model(weights), ids)[range(len(ids) - 1), ids[1:]]
    errors = (torch.tensor(choice["logprobs"]["token_logprobs"][1:]) - expected).abs()
    for part in errors[:-30], errors[-30:]:
        assert part.mean() < 0.015
        assert part.quantile(0.85) < 0.015


@pytest.mark.parametrize(
    ("scheme", "stacked", "method", "ranks"),
    [
        (as_bf16, True, None, 1),
        (as_block_fp8, False, "fp8", 2),
        (as_block_fp8, True, "fp8", 1),
        (as_act_order_gptq, False, "gptq", 2),
    ],
)
def test_safetensors(checkpoint, tmp_path, scheme, stacked, method, ranks):
    quantization = {"quantization_config": {"quant_method": method}} if method else {}
    weights = save_experts(checkpoint, tmp_path, scheme, stacked=stacked, **quantization)
    assert_decodes_to(tmp_path, weights)
    assert_served_as(tmp_path, checkpoint, weights, "--tp", ranks)


@pytest.mark.parametrize("version", [2, 3])
def test_ninfer(checkpoint, tmp_path, version):
    formats = {"router": "bf16", "shared|^mtp": Q8, "routed_down": Q5, "": Q4}
    weights = save_ninfer(checkpoint, tmp_path / "m.ninfer", Recipe(version, formats, WHOLE))
    assert_decodes_to(tmp_path / "m.ninfer", {name: t for name, t in weights.items() if "proposal" not in name})
    assert_served_as(tmp_path / "m.ninfer", checkpoint, weights, "--tp", 2, "--prefill-chunk", 64)


def test_gguf_from_llama_cpps_converter(checkpoint, released, tmp_path):
    apart, fused = tmp_path / "apart.gguf", tmp_path / "fused.gguf"
    runs = [[released, "--outfile", apart], [released, "--outfile", fused, "--fuse-gate-up-exps"]]
    convert(runs, tmp_path / "samples.npz")
    assert "blk.2.ffn_gate_up_exps.weight" in [tensor.name for tensor in gguf.GGUFReader(fused).tensors]
    for path in apart, fused:
        assert_decodes_to(path, checkpoint.tensors)
    assert_served_as(apart, checkpoint, {}, "--tp", 2)


def complete(server, prompt, **settings):
    settings = {"logprobs": 0, "return_token_ids": True, "ignore_eos": True, "seed": 1, "max_tokens": 20} | settings
    reply = server.post("/v1/completions", prompt=prompt, **settings)
    choice = reply["choices"][0]
    return (choice["token_ids"], choice["logprobs"]["token_logprobs"]), reply["timings"]["cache_n"]


def test_the_cache_a_fault_and_a_grammar(checkpoint, released):
    prompt = (checkpoint.prompt * 300)[:300]
    with serve(released, "--tp", 2) as server:
        first, _ = complete(server, prompt)
        again, cached = complete(server, prompt)
        assert (again, cached > 250) == (first, True)
        os.kill(server.get("/status")["workers"][0]["pid"], signal.SIGKILL)
        assert complete(server, prompt)[0] == first
        assert "The workers are back" in server.log()
        reply = server.post(
            "/v1/chat/completions",
            messages=[{"role": "user", "content": "Pick one."}],
            chat_template_kwargs={"enable_thinking": False},
            response_format={"type": "json_schema", "json_schema": {"name": "n", "schema": {"enum": ["yes", "no"]}}},
        )
        assert json.loads(reply["choices"][0]["message"]["content"]) in ("yes", "no")


def test_drafts_change_nothing_beyond_a_kvmem_window(checkpoint, released):
    prompt = (checkpoint.prompt * 1300)[:1300]
    with serve(released, *POOL, "--spec", "off") as server:
        plain = complete(server, prompt)
    with serve(released, *POOL, "--draft-tokens", 3) as server:
        assert complete(server, prompt) == plain


def inspect(folder, *flags):
    return subprocess.run([PROGRAMS / "tandem", "inspect", folder, *flags], capture_output=True, text=True, check=False)


def test_inspect_shows_the_experts_and_quantizing_spares_the_routers(released):
    result = inspect(released, "--cards", "16,16", "--quantize", "4")
    assert result.returncode == 0, result.stderr
    assert f"{CHOSEN} of {EXPERTS} for each token" in result.stdout
    assert any(line.split()[:2] == ["BF16", "8"] for line in result.stdout.splitlines()), result.stdout


def test_four_ranks_are_refused_with_the_reason(released):
    result = inspect(released, "--cards", "16,16,16,16")
    assert "KV heads (2) cannot be cut into 4" in result.stdout + result.stderr


@pytest.mark.parametrize(
    ("change", "mention"),
    [
        ({"num_experts": 512}, "512 experts, but Tandem runs up to 256"),
        ({"num_experts": 10}, "does not fit the experts"),
        ({"num_experts_per_tok": 12}, "chooses 12 of 11 experts"),
        ({"shared_expert_intermediate_size": 1024}, "shared expert of size 1024"),
        ({"model_type": "qwen3_moe"}, "architecture 'qwen3_moe'"),
    ],
)
def test_unusable_config(checkpoint, released, tmp_path, change, mention):
    (tmp_path / "model.safetensors").symlink_to(released / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(checkpoint.config | change))
    result = run_reader(tmp_path, {"embed_tokens.weight": ("matrix", (1024, 256))})
    assert result.returncode == 1
    assert mention in result.stderr.decode()
