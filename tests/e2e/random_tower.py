"""Vision towers with seeded random weights: what transformers computes with them, and what Tandem does.

Run with a path, it writes an mmproj file in the shape of the 27B's.
"""

import contextlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from transformers.models.qwen3_5.modeling_qwen3_5 import Qwen3_5VisionConfig, Qwen3_5VisionModel

PROGRAM = Path(os.environ.get("TANDEM_BUILD_DIR", Path(__file__).parents[2] / "build")) / "bin/encode_pictures"
NO_GPU = 77
PATCH = 16
CELL = 32
TOWER_OF_27B = {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304, "num_heads": 16, "out_hidden_size": 5120}


def make_tower(**sizes: Any) -> Qwen3_5VisionModel:
    """FP16 holds the weights exactly. Queries and keys are large enough for attention to prefer some patches."""
    tower = Qwen3_5VisionModel(Qwen3_5VisionConfig(**sizes)).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for name, weight in tower.named_parameters():
        weight.normal_(generator=generator)
        if weight.dim() == 1:
            weight.mul_(0.3).add_("norm" in name and name.endswith("weight"))
        elif name != "pos_embed.weight":
            weight.mul_((1.5 if "qkv" in name else 1) / weight[0].numel() ** 0.5)
        weight.copy_(weight.half())
    return tower


def save_mmproj(tower: Qwen3_5VisionModel, path: Path) -> None:
    """Block tensors get their names from the gguf package, as in llama.cpp's converter."""
    config = tower.config
    writer = gguf.GGUFWriter(path, "clip")
    writer.add_clip_projector_type("qwen3vl_merger")
    writer.add_vision_patch_size(PATCH)
    writer.add_vision_block_count(config.depth)
    writer.add_vision_embedding_length(config.hidden_size)
    writer.add_vision_feed_forward_length(config.intermediate_size)
    writer.add_vision_head_count(config.num_heads)
    writer.add_vision_projection_dim(config.out_hidden_size)
    writer.add_vision_attention_layernorm_eps(1e-6)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.MMPROJ, config.depth)
    ends = {
        "patch_embed.proj": "v.patch_embd",
        "pos_embed": "v.position_embd",
        "merger.norm": "v.post_ln",
        "merger.linear_fc1": "mm.0",
        "merger.linear_fc2": "mm.2",
    }
    for name, weight in tower.named_parameters():
        layer, _, kind = name.rpartition(".")
        stored = f"{ends.get(layer) or names['visual.' + layer]}.{kind}"
        values = (weight.half() if weight.dim() > 1 else weight).cpu().numpy()
        if name == "patch_embed.proj.weight":
            writer.add_tensor(stored, np.ascontiguousarray(values[:, :, 0]))
            writer.add_tensor(stored + ".1", np.ascontiguousarray(values[:, :, 1]))
        else:
            writer.add_tensor(stored, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def random_frames(frames: int, width: int, height: int) -> torch.Tensor:
    """[frame][y][x][channel]."""
    generator = torch.Generator().manual_seed(frames * width + height)
    return torch.randint(256, (frames, height, width, 3), dtype=torch.uint8, generator=generator)


def reference_embeddings(tower: Qwen3_5VisionModel, media: Sequence[torch.Tensor]) -> torch.Tensor:
    """Of stills and videos, all in one pass, in FP32."""
    patches, grids = [], []
    for frames in media:
        pixels = (frames.expand(2, -1, -1, -1) if len(frames) == 1 else frames) / 127.5 - 1
        pairs, rows, columns = len(pixels) // 2, pixels.shape[1] // CELL, pixels.shape[2] // CELL
        cut = pixels.reshape(pairs, 2, rows, 2, PATCH, columns, 2, PATCH, 3).permute(0, 2, 5, 3, 6, 8, 1, 4, 7)
        patches.append(cut.flatten(5).flatten(0, 4))
        grids.append([pairs, 2 * rows, 2 * columns])
    output = tower(torch.cat(patches).to(tower.device), torch.tensor(grids, device=tower.device))
    return output.pooler_output.cpu()


@dataclass
class Encoded:
    """By one rank."""

    values: torch.Tensor
    planned_bytes: int
    used_bytes: int
    milliseconds: list[float]


def encode(
    mmproj: Path, media: Sequence[torch.Tensor], kernels: str, ranks: int, cells: int, budget_mib: int = 0
) -> list[Encoded]:
    """Raises CalledProcessError if a rank fails, with the code NO_GPU if the kernels need one."""
    pictures = [pair for frames in media for pair in frames.split(2)]
    files = [mmproj.with_name(f"picture-{index}") for index in range(len(pictures))]
    listed: list[object] = []
    for file, picture in zip(files, pictures, strict=True):
        picture.numpy().tofile(file)
        listed += [file, picture.shape[2], picture.shape[1], len(picture)]

    with contextlib.ExitStack() as stack:
        shared = stack.enter_context(tempfile.TemporaryFile(dir="/dev/shm")).fileno()
        processes = []
        for rank in range(ranks):
            command = [
                str(word) for word in (PROGRAM, mmproj, kernels, rank, ranks, shared, cells, budget_mib, *listed)
            ]
            processes.append(
                subprocess.Popen(command, pass_fds=[shared], stdout=subprocess.PIPE, stderr=subprocess.PIPE)
            )
            stack.callback(processes[-1].kill)
        results = []
        for rank, process in enumerate(processes):
            output, errors = process.communicate(timeout=600)
            if process.returncode != 0:
                print(errors.decode())
                raise subprocess.CalledProcessError(process.returncode, process.args, output, errors)
            planned, used, *times = output.split()
            values = np.concatenate([np.fromfile(f"{file}.{rank}", np.float32) for file in files])
            results.append(Encoded(torch.from_numpy(values), int(planned), int(used), [float(time) for time in times]))
        return results


if __name__ == "__main__":
    save_mmproj(make_tower(**TOWER_OF_27B), Path(sys.argv[1]))
