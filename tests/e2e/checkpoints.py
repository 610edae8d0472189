"""BF16 checkpoints for the tests to save in other formats."""

import copy
import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

from random_model import ORDINARY_TOKENS, make_model, random_weight, save_folder

SHARED = Path(__file__).parents[3] / "shared"  # Material that is kept outside the repository, and may be absent.
TINY_QWEN = SHARED / "tiny-qwen"
VISION = {"depth": 1, "hidden_size": 144, "intermediate_size": 272, "num_heads": 2, "num_position_embeddings": 16}

Tensors = dict[str, torch.Tensor]


def logical_name(name: str) -> str:
    return name.removeprefix("model.").removeprefix("language_model.")


def read_tensors(folder: Path) -> Tensors:
    shards = sorted(folder.glob("*.safetensors"))
    return {name: tensor for shard in shards for name, tensor in load_file(shard).items()}


@dataclass
class Checkpoint:
    folder: Path
    config: dict[str, Any]  # Of the text model.
    vision: dict[str, Any]
    tensors: Tensors  # FP32, by logical name.
    token_count: int
    prompt: list[int]

    def model(self, changed: Tensors | None = None) -> Qwen3_5ForCausalLM:
        """In FP32, with the `changed` tensors in place of its own."""
        with torch.device("meta"):
            model = Qwen3_5ForCausalLM(Qwen3_5TextConfig(**copy.deepcopy(self.config)))
        model.model.rotary_emb = type(model.model.rotary_emb)(model.config)
        tensors = self.tensors | (changed or {})
        model.load_state_dict({name: tensors[logical_name(name)].clone() for name in model.state_dict()}, assign=True)
        model.config.token_count = self.token_count
        return model.eval().requires_grad_(False)


def _load(folder: Path, token_count: int, prompt: list[int]) -> Checkpoint:
    config = json.loads((folder / "config.json").read_text())
    tensors = {logical_name(name): tensor.float() for name, tensor in read_tensors(folder).items()}
    return Checkpoint(
        folder, config.get("text_config", config), config.get("vision_config", {}), tensors, token_count, prompt
    )


def tiny_qwen() -> Checkpoint:
    """A trained model of 10M parameters, with an MTP layer and a vision tower."""
    return _load(TINY_QWEN / "hf", 4033, json.loads((TINY_QWEN / "expected.json").read_text())["ids"][:200])


def _extra_shapes(tensors: Tensors, hidden: int) -> dict[str, tuple[int, ...]]:
    width, mlp = VISION["hidden_size"], VISION["intermediate_size"]
    shapes = {name.replace("layers.1.", "mtp.layers.0."): w.shape for name, w in tensors.items() if "layers.1." in name}
    shapes |= {f"mtp.{norm}.weight": (hidden,) for norm in ("norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden")}
    shapes |= {"mtp.fc.weight": (hidden, 2 * hidden), "visual.pos_embed.weight": (16, width)}
    for module, shape in {
        "patch_embed.proj": (width, 1536),
        "blocks.0.norm1": (width,),
        "blocks.0.norm2": (width,),
        "blocks.0.attn.qkv": (3 * width, width),
        "blocks.0.attn.proj": (width, width),
        "blocks.0.mlp.linear_fc1": (mlp, width),
        "blocks.0.mlp.linear_fc2": (width, mlp),
        "merger.norm": (width,),
        "merger.linear_fc1": (4 * width, 4 * width),
        "merger.linear_fc2": (hidden, 4 * width),
    }.items():
        shapes |= {f"visual.{module}.weight": shape, f"visual.{module}.bias": shape[:1]}
    return shapes


def random_checkpoint(folder: Path, query_group: int = 2, value_group: int = 3, **sizes: Any) -> Checkpoint:
    """By default with the 27B's ratio of value heads. Its MTP layer and vision tower are not in the folder."""
    save_folder(make_model(query_group=query_group, value_group=value_group, tied=False, **sizes), folder)
    prompt = random.Random(0).choices(range(len(ORDINARY_TOKENS)), k=100)
    checkpoint = _load(folder, len(ORDINARY_TOKENS) + 3, prompt)
    generator = torch.Generator().manual_seed(1)
    for name, shape in _extra_shapes(checkpoint.tensors, checkpoint.config["hidden_size"]).items():
        checkpoint.tensors[name] = random_weight(name, torch.Size(shape), generator).bfloat16().float()
    checkpoint.vision = VISION | {"patch_size": 16, "spatial_merge_size": 2}
    return checkpoint
