"""A small mixture of experts with random weights, and the safetensors layouts in which such models are published."""

import copy
import json
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from transformers import Qwen3_5MoeForCausalLM, Qwen3_5MoeTextConfig

from checkpoints import Checkpoint, Tensors, logical_name, random_checkpoint
from random_model import random_weight

EXPERTS, CHOSEN = 11, 8  # The older .ninfer versions do not state how many are chosen.
MATRICES = ("gate", "up", "down")

# Stores a matrix as tensors by suffix, and returns them with the weights that they stand for.
Scheme = Callable[[torch.Tensor], tuple[Tensors, torch.Tensor]]


def stack_experts(tensors: Tensors) -> Tensors:
    """As transformers has them: `experts.gate_up_proj` for the weights, and `experts.gate_up_proj_scale_inv`."""
    stacked = {name: tensor for name, tensor in tensors.items() if ".experts." not in name}
    for name in tensors:
        if match := re.fullmatch(r"(.*\.experts)\.0\.down_proj\.weight(.*)", name):
            prefix, suffix = match.groups()
            gate, up, down = (
                torch.stack([tensors[f"{prefix}.{expert}.{matrix}_proj.weight{suffix}"] for expert in range(EXPERTS)])
                for matrix in MATRICES
            )
            stacked |= {f"{prefix}.gate_up_proj{suffix}": torch.cat([gate, up], 1), f"{prefix}.down_proj{suffix}": down}
    return stacked


class ExpertCheckpoint(Checkpoint):
    """Its `tensors` have each expert apart."""

    def model(self, changed: Tensors | None = None) -> Any:
        with torch.device("meta"):
            model = Qwen3_5MoeForCausalLM(Qwen3_5MoeTextConfig(**copy.deepcopy(self.config)))
        model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
        tensors = stack_experts(self.tensors | (changed or {}))
        model.load_state_dict({name: tensors[logical_name(name)].clone() for name in model.state_dict()}, assign=True)
        model.config.token_count = self.token_count
        return model.eval().requires_grad_(False)


def expert_checkpoint(folder: Path) -> ExpertCheckpoint:
    """Has the 35B's ratios of heads, a layer of each kind, and an MTP layer."""
    layers = {"num_hidden_layers": 2, "layer_types": ["linear_attention", "full_attention"]}
    dense = random_checkpoint(folder, query_group=8, value_group=2, **layers)
    config = dense.config | {"model_type": "qwen3_5_moe_text", "architectures": ["Qwen3_5MoeForCausalLM"]}
    size, hidden = config.pop("intermediate_size"), config["hidden_size"]
    config |= {"num_experts": EXPERTS, "num_experts_per_tok": CHOSEN}
    config |= {"moe_intermediate_size": size, "shared_expert_intermediate_size": size}

    shapes = {"gate": (EXPERTS, hidden), "shared_expert_gate": (1, hidden)}
    for expert in ["shared_expert", *(f"experts.{index}" for index in range(EXPERTS))]:
        shapes |= {f"{expert}.{name}_proj": (hidden, size) if name == "down" else (size, hidden) for name in MATRICES}
    tensors = {name: tensor for name, tensor in dense.tensors.items() if not re.search(r"mlp\.|visual", name)}
    generator = torch.Generator().manual_seed(2)
    for layer in "layers.0", "layers.1", "mtp.layers.0":
        for name, shape in shapes.items():
            weight = random_weight(name, torch.Size(shape), generator)
            tensors[f"{layer}.mlp.{name}.weight"] = weight.bfloat16().float()
    return ExpertCheckpoint(folder, config, {}, tensors, dense.token_count, dense.prompt)


def as_bf16(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    return {"weight": weight.bfloat16()}, weight


def as_block_fp8(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    blocks = weight.unflatten(1, (-1, 128)).unflatten(0, (-1, 128))
    scales = blocks.abs().amax((1, 3), keepdim=True) / 448
    codes = (blocks / scales).to(torch.float8_e4m3fn)
    stored = {"weight": codes.reshape(weight.shape), "weight_scale_inv": scales[:, 0, :, 0]}
    return stored, (codes.float() * scales).reshape(weight.shape)


def as_act_order_gptq(weight: torch.Tensor) -> tuple[Tensors, torch.Tensor]:
    """Each matrix gets an order of its own."""
    rows, columns = weight.shape
    groups = torch.argsort(weight[0], stable=True) // 64
    scales = torch.stack([weight[:, groups == group].abs().amax(1) / 7 for group in range(columns // 64)]).half()
    levels = (weight.T / scales[groups]).round().clamp(-8, 7)
    words = ((levels.long() + 8).unflatten(0, (-1, 8)) << torch.arange(0, 32, 4)[:, None]).sum(1).int()
    zeros = torch.full((columns // 64, rows // 8), 0x77777777, dtype=torch.int32)
    stored = {"qweight": words, "qzeros": zeros, "scales": scales, "g_idx": groups.int()}
    return stored, (levels * scales.float()[groups]).T


def save_experts(
    checkpoint: Checkpoint, folder: Path, scheme: Scheme = as_bf16, *, stacked: bool = False, **settings: Any
) -> Tensors:
    """Stores the routed experts in the scheme, and the rest in BF16. Returns the weights that the files stand for."""
    stored: Tensors = {}
    weights = dict(checkpoint.tensors)
    for name, tensor in checkpoint.tensors.items():
        if ".experts." in name:
            module, weights[name] = scheme(tensor)
            stored |= {name.removesuffix("weight") + suffix: part for suffix, part in module.items()}
        else:
            stored[name] = tensor.bfloat16()
    stored = stack_experts(stored) if stacked else stored
    nested = {name if name.startswith(("mtp.", "lm_head.")) else f"model.{name}": t for name, t in stored.items()}
    folder.mkdir(exist_ok=True)
    save_file({name: tensor.contiguous() for name, tensor in nested.items()}, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(checkpoint.config | {"mtp_num_hidden_layers": 1} | settings))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    shutil.copy(checkpoint.folder / "tokenizer.json", folder)
    return weights
