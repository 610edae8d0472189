"""A random DFlash2 drafter as its makers' package builds it, and a way to see what Tandem drafts with a drafter."""

import contextlib
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import pytest
import torch
from safetensors.torch import save_file
from transformers import Qwen3_5ForCausalLM, Qwen3Config

import ninfer_files
from random_model import TOKENS, make_model
from server import PROGRAMS

PROGRAM = PROGRAMS / "run_dflash"
NO_GPU = 77
NINFER_NAMES = {
    "fc": "feature_projection",
    "hidden_norm": "context_norm",
    "norm": "final_norm",
    "input_layernorm": "input_norm",
    "post_attention_layernorm": "post_attention_norm",
    "self_attn": "attention",
    "q_proj": "query",
    "k_proj": "key",
    "v_proj": "value",
    "o_proj": "output",
    "q_norm": "query_norm",
    "k_norm": "key_norm",
    "gate_proj": "gate",
    "up_proj": "up",
    "down_proj": "down",
}


def make_target() -> Qwen3_5ForCausalLM:
    """Four ranks can share it, and it has layers enough for five taps."""
    sizes = {"num_hidden_layers": 6, "layer_types": ["linear_attention", "full_attention"] * 3}
    return make_model(query_group=2, value_group=2, tied=False, num_key_value_heads=4, intermediate_size=1024, **sizes)


def drafter_config(target: Qwen3_5ForCausalLM, taps: list[int]) -> dict[str, Any]:
    """With the published drafter's ratio of heads and its selector."""
    own = {"block_size": 8, "conv_group_size": 16, "conv_kernel_size": 2, "selector_rank": 256, "selector_top_k": 16}
    return {
        "architectures": ["DFlash2DraftModel"],
        "model_type": "qwen3",
        "dflash_config": own | {"mask_token_id": len(TOKENS) - 1, "target_layer_ids": taps},
        "hidden_size": target.config.hidden_size,
        "vocab_size": target.config.vocab_size,
        "num_target_layers": target.config.num_hidden_layers,
        "num_hidden_layers": 2,
        "layer_types": ["sliding_attention"] * 2,
        "intermediate_size": 768,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "head_dim": 128,
        "is_causal": False,
        "use_sliding_window": True,
        "sliding_window": 600,
        "max_position_embeddings": 262144,
        "rms_norm_eps": 1e-6,
        "rope_parameters": {"rope_theta": 1e7, "rope_type": "default"},
    }


def make_drafter(config: dict[str, Any]) -> Any:
    """Attention is sharp, so that each key matters, and the selector moves a logit by about 1."""
    package = pytest.importorskip("dflash")
    drafter = (
        package.DFlash2DraftModel(Qwen3Config.from_dict(json.loads(json.dumps(config)))).eval().requires_grad_(False)
    )
    generator = torch.Generator().manual_seed(0)
    for name, weight in drafter.named_parameters():
        normal = torch.randn(weight.shape, generator=generator)
        if "norm" in name:
            values = (2 if "q_norm" in name else 1) + 0.3 * normal
        elif "base_kernel" in name or "codebook" in name:
            values = normal / (2 if "base_kernel" in name else 4)
        else:
            values = normal / weight.shape[1] ** 0.5 / (3 if "kernel_projection" in name else 1)
        weight.copy_(values.bfloat16())
    return drafter


def save_drafter(drafter: Any, config: dict[str, Any], folder: Path) -> Path:
    folder.mkdir()
    tensors = {name.replace("codebook.weight", "codebook"): w.bfloat16() for name, w in drafter.named_parameters()}
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def add_to_ninfer(
    weights: dict[str, torch.Tensor], config: dict[str, Any], container: ninfer_files.Container
) -> dict[str, Any]:
    """Returns its component. The first layer's matrices are fused, as they are in files before version 3."""
    tensors = {}
    for name, weight in weights.items():
        parts = name.removesuffix(".weight").split(".")
        tensors["/".join(["dflash2", *(NINFER_NAMES.get(part, part) for part in parts)])] = weight
    for prefix, members in ("attention/", ["query", "key", "value"]), ("mlp/", ["gate", "up"]):
        stem = "dflash2/layers/0/" + prefix
        tensors[stem + "_".join(members)] = torch.cat([tensors.pop(stem + member) for member in members])
    for name, weight in tensors.items():
        container.add_tensor(name, {name: weight}, "bf16")
    left_out = {"hidden_size", "vocab_size", "num_target_layers", "is_causal"}
    return {"config": {key: value for key, value in config.items() if key not in left_out}}


def run_rounds(kernels: str, ranks: int, **job: object) -> list[list[dict[str, Any]]]:
    """Returns each prompt's greedy rounds, with their position, anchor, drafts, accepted, candidates and logits.

    The job has a `model` with so many `tokens`, a `drafter`, `prompts`, the number of `drafts` for each, the `chunk`
    and the least `rounds`. Unless it says to `verify` drafts, it keeps a varying number of them, right or wrong.
    With `as_stored`, a large drafter is not rounded.
    """
    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(tempfile.TemporaryFile(dir="/dev/shm")).fileno()
        processes = []
        for rank in range(ranks):
            command = [str(word) for word in (PROGRAM, json.dumps(job, default=str), kernels, rank, ranks, shared)]
            processes.append(subprocess.Popen(command, pass_fds=[shared], stdout=subprocess.PIPE))
            stack.callback(processes[-1].kill)
        outputs = [process.communicate(timeout=300)[0] for process in processes]
    if processes[0].returncode == NO_GPU:
        pytest.skip("There is no usable GPU.")
    assert [process.returncode for process in processes] == [0] * ranks
    first, *others = (json.loads(output.splitlines()[-1]) for output in outputs)
    assert all(other == first for other in others)
    assert first["saturations"] == 0
    return list(first["rounds"])
