"""Writes a checkpoint as a .ninfer file, following NInfer's description of its container and layouts."""

import json
import re
import struct
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch

from checkpoints import Checkpoint, Tensors
from random_gguf import Q4_K, Q6_K, block_pool

# Bits and group size. t2 has the levels -1 to 1, and q2 -1 to 2.
INTEGERS = {"q4_g64_fp16": (4, 64), "q5_g64_fp16": (5, 64), "q6_g64_fp16": (6, 64), "q8_g32_fp16": (8, 32)}
INTEGERS |= {"t2_g128_fp16": (2, 128), "q2_g64_fp16": (2, 64)}
Q4, Q5, Q6, Q8, T2, Q2 = INTEGERS
FP8 = "fp8_e4m3fn_row_bf16"
OLDER_FORMATS = {Q4: "Q4G64_F16S", Q5: "Q5G64_F16S", Q6: "Q6G64_F16S", Q8: "W8G32_F16S", FP8: "FP8_E4M3FN_ROW_BF16S"}
E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
DRAFT_STEP = 3  # The draft head leaves out every third token.

RENAMES = [
    (r"^layers\.(\d+)\.", r"text/layers/\1/"),
    (r"^mtp\.layers\.0\.", "mtp/layers/0/"),
    (r"^visual\.blocks\.(\d+)\.", r"vision/layers/\1/"),
    (r"^visual\.merger\.", "vision/merger/"),
    (r"^(vision/.*norm\d?)\.weight", r"\1_weight"),
    (r"\.weight$", ""),
    (r"\.bias$", "_bias"),
    (r"visual\.patch_embed\.proj", "vision/patch_embedding"),
    (r"visual\.pos_embed", "vision/position_embedding"),
    (r"^embed_tokens", "text/token_embedding"),
    (r"^norm", "text/final_norm"),
    (r"^lm_head", "text/output_head"),
    (r"^mtp\.fc", "mtp/input_projection"),
    (r"^mtp\.pre_fc_norm_(\w+)", r"mtp/\1_norm"),
    (r"^mtp\.norm", "mtp/final_norm"),
    (r"layernorm", "norm"),
    (r"linear_attn\.", "gdn/"),
    (r"(self_)?attn\.", "attention/"),
    (r"mlp\.gate$", "moe/router"),
    (r"mlp\.shared_expert_gate", "moe/shared_score"),
    (r"mlp\.shared_expert\.", "moe/shared/"),
    (r"mlp\.experts\.(\d+)\.", r"moe/experts/\1/"),
    (r"mlp\.", "mlp/"),
    (r"linear_fc", "fc"),
    (r"/(o_|out_)?proj", "/output"),
    (r"in_proj_([ab])", r"\1_projection"),
    (r"in_proj_|_proj$", ""),
    (r"/q_norm", "/query_norm"),
    (r"/k(_norm)?$", r"/key\1"),
    (r"/v$", "/value"),
    (r"A_log", "a_log"),
    (r"conv1d", "convolution"),
]


def _aligned(*planes: bytes, alignment: int = 256) -> bytes:
    return b"".join(plane + bytes(-len(plane) % alignment) for plane in planes[:-1]) + planes[-1]


def _raw(tensor: torch.Tensor) -> bytes:
    return bytes(tensor.contiguous().view(torch.uint8).numpy().tobytes())


def _bit_stream(codes: torch.Tensor, bits: int) -> bytes:
    planes = np.unpackbits(codes.to(torch.uint8).numpy().reshape(-1, 1), axis=1, count=bits, bitorder="little")
    return bytes(np.packbits(planes, bitorder="little").tobytes()) if bits else b""


def _row_split(weight: torch.Tensor, format: str) -> tuple[bytes, torch.Tensor]:
    bits, group = INTEGERS[format]
    most = 2 ** (bits - 1) - 1
    groups = torch.nn.functional.pad(weight, (0, -weight.shape[1] % 128)).unflatten(1, (-1, group))
    scales = (groups.abs().amax(-1, keepdim=True) / (2 if bits == 2 else most)).half()
    levels = (groups / scales).nan_to_num().round().clamp(-most, 2 if format == Q2 else most).int()
    codes = (levels + (format == Q2)) % 2**bits
    low = 4 if bits in (5, 6) else bits
    data = _aligned(_bit_stream(codes, low), _bit_stream(codes >> 4, bits - low), _raw(scales))
    return data, (levels * scales.float()).flatten(1)[:, : weight.shape[1]]


def _nvfp4(weight: torch.Tensor, divisor_count: int) -> tuple[bytes, torch.Tensor]:
    rows = len(weight)
    divisors = 448 * 6 / weight.reshape(divisor_count, -1).abs().amax(1)
    by_row = divisors.repeat_interleave(rows // divisor_count)[:, None, None]
    groups = weight.unflatten(1, (-1, 16)) * by_row
    scales = (groups.abs().amax(-1, keepdim=True) / 6).clamp(2**-9, 448).to(torch.float8_e4m3fn)
    indices = torch.bucketize((groups / scales.float()).abs(), (E2M1[1:] + E2M1[:-1]) / 2)
    tiles = scales.view(torch.uint8).reshape(rows // 128, 4, 32, -1, 4).permute(0, 3, 2, 1, 4)
    data = _aligned(_bit_stream(indices + 8 * (groups < 0), 4), _raw(tiles)) + _raw(divisors)
    return data, (E2M1[indices] * groups.sign() * scales.float() / by_row).flatten(1)


def _described_blocks(weight: torch.Tensor) -> tuple[bytes, torch.Tensor]:
    """The `gguf` package cannot round to K-quants, so these are random blocks of the weights' size."""
    rows, is_q6 = len(weight), weight.shape[1] > 512
    blocks, values = block_pool(Q6_K if is_q6 else Q4_K, 0.05)
    count = weight.numel() // 256
    descriptors = 2 * torch.arange(rows) * (count // rows * blocks.shape[1]) + is_q6
    return _aligned(_raw(descriptors), _raw(blocks[:count])), values[:count].reshape(weight.shape)


def encode(weight: torch.Tensor, format: str, divisors: int = 1) -> tuple[str, bytes, torch.Tensor]:
    """The layout, the bytes, and the values that they stand for."""
    if format in INTEGERS:
        return "row_split_k128_v1", *_row_split(weight, format)
    if format == "nvfp4":
        return "block_scale_k16_m128x4_v1", *_nvfp4(weight, divisors)
    if format == "GGML_K":
        return "ggml-k256-v1", *_described_blocks(weight)
    if format == FP8:
        scales = (weight.abs().amax(1, keepdim=True) / 440).bfloat16()
        codes = (weight / scales).to(torch.float8_e4m3fn)
        return "row_scale_v1", _aligned(_raw(codes), _raw(scales)), codes.float() * scales.float()
    if format.startswith("gguf_"):
        kind = gguf.GGMLQuantizationType[format.removeprefix("gguf_").upper()]
        blocks = gguf.quantize(weight.contiguous().numpy(), kind)
        return "gguf_blocks_v1", blocks.tobytes(), torch.from_numpy(gguf.dequantize(blocks, kind))
    stored = weight.to({"bf16": torch.bfloat16, "fp32": torch.float32, "int32": torch.int32}[format])
    return "contiguous_le_v1", _raw(stored), stored.float()


def rotate(rows: torch.Tensor) -> torch.Tensor:
    """The normalized Hadamard transform of each 1024 columns, which is its own inverse."""
    matrix = torch.ones(1, 1, dtype=torch.float64)
    while len(matrix) < 1024:
        matrix = torch.kron(torch.tensor([[1, 1], [1, -1]]), matrix)
    return (rows.double().unflatten(1, (-1, 1024)) @ matrix / 32).flatten(1).float()


@dataclass
class Container:
    version: int
    objects: list[dict[str, Any]] = field(default_factory=list)
    bindings: dict[str, Any] = field(default_factory=dict)
    uses: list[dict[str, Any]] = field(default_factory=list)
    payload: bytearray = field(default_factory=bytearray)

    def add(self, name: str, data: bytes, **record: Any) -> str:
        """Returns the object's id, which in version 3 means nothing."""
        self.payload += bytes(-len(self.payload) % 256)
        identity = {"id": f"o{len(self.objects)}"} if self.version == 3 else {"name": name}
        self.objects.append(identity | record | {"offset": len(self.payload), "bytes": len(data)})
        self.payload += data
        return next(iter(identity.values()))

    def add_tensor(self, name: str, parameters: Tensors, format: str) -> Tensors:
        """Stores the parameters one after the other, and returns their rounded values."""
        whole = torch.cat(list(parameters.values()))
        divisors = len(parameters) if self.version == 3 and name.endswith("gate_up") and format == "nvfp4" else 1
        layout, data, decoded = encode(whole, format, divisors)
        if self.version < 3:
            format = OLDER_FORMATS.get(format, "I32" if format == "int32" else format.upper())
            layout = layout.replace("block_scale", "blockscale").replace("_", "-")
        record = {"shape": list(whole.shape), "format": format, "layout": layout}
        stored = self.add(name, data, kind="tensor", **record, **({"divisors": divisors} if divisors > 1 else {}))
        end = 0
        for parameter, values in parameters.items():
            begin, end = end, end + values.numel()
            parts = [{"object": stored, "range": [begin, end]}]
            self.bindings[parameter] = {"object": stored} if len(parameters) == 1 else {"parts": parts}
        return dict(zip(parameters, decoded.split([len(values) for values in parameters.values()]), strict=True))

    def add_auxiliary(self, parameter: str, role: str, values: torch.Tensor, format: str) -> None:
        self.add_tensor(role, {role: values}, format)
        self.uses.append({"parameter": parameter, "input": "x", "auxiliaries": {role: self.bindings.pop(role)}})

    def write(self, path: Path, components: dict[str, Any], part_bytes: int = 1 << 40) -> None:
        pieces = [bytes(self.payload[start : start + part_bytes]) for start in range(0, len(self.payload), part_bytes)]
        names = [None] + [f"{path.name}.part-{index:04}" for index in range(1, len(pieces))]
        files = [{"path": name, "payload_bytes": len(piece)} for name, piece in zip(names, pieces, strict=True)]
        root: dict[str, Any] = {"components": components, "bindings": self.bindings, "uses": self.uses, "files": files}
        if self.version < 3:
            root = {"model_id": "qwen3.6-27b"} if self.version == 1 else {"identity": {"model_id": "qwen3.8-27b"}}
        text = json.dumps(root | {"objects": self.objects}).encode() + b"   "
        artifact = bytes(range(16)) if self.version == 3 else b""
        header = b"NINFER\0" + struct.pack("<BQ", self.version, len(text)) + artifact + text
        path.write_bytes(_aligned(header, pieces[0], alignment=4096))
        for index, piece in enumerate(pieces[1:], 1):
            header = b"NINPRT\0\3" + struct.pack("<Q", index) + artifact
            path.with_name(str(names[index])).write_bytes(_aligned(header, piece, alignment=4096))


def _places(name: str, tensor: torch.Tensor, config: dict[str, Any]) -> Tensors:
    """NInfer's parameters for a tensor, as indices into its flattened values."""
    for pattern, replacement in RENAMES:
        name = re.sub(pattern, replacement, name)
    indices = torch.arange(tensor.numel()).reshape(len(tensor), *([-1] if tensor.dim() > 1 else []))
    if name.endswith("attention/q"):
        halves = indices.unflatten(0, (-1, 2, 256))
        return {name + "uery": halves[:, 0].flatten(0, 1), name[:-1] + "gate": halves[:, 1].flatten(0, 1)}
    if "/qkv" in name:
        keys = config["linear_num_key_heads"] * 128 if "gdn" in name else len(tensor) // 3
        thirds = indices.split([keys, keys, len(tensor) - 2 * keys])
        return {name.replace("qkv", role): rows for role, rows in zip(("query", "key", "value"), thirds, strict=True)}
    return {name: indices.T if name.endswith("convolution") else indices}


@dataclass
class Recipe:
    version: int
    formats: dict[str, str]  # By a pattern for an object's name. What none matches is BF16.
    fusions: tuple[str, ...]  # Each names its parameters in order.
    part_bytes: int = 1 << 40
    maps_inputs: bool = False  # Rotates the attention output, and reorders the columns of two other matrices.

    def format_of(self, name: str, values: torch.Tensor) -> str:
        if name.endswith("token_ids"):
            return "int32"
        if values.dim() == 1 or re.search("convolution|position|gdn/[ab]_", name):
            return "fp32" if name.endswith(("a_log", "dt_bias")) else "bf16"
        return next((format for pattern, format in self.formats.items() if re.search(pattern, name)), "bf16")

    def objects(self, parameters: list[str]) -> dict[str, list[str]]:
        """The parameters that each object holds."""
        objects: dict[str, list[str]] = {}
        for name in parameters:
            holder = name
            for pattern, replacement in MOE_OBJECTS:
                holder = re.sub(pattern, replacement, holder)
            objects.setdefault(holder, []).append(name)
        for prefix in sorted({name.rsplit("/", 1)[0] + "/" for name in parameters}):
            for fusion in VISION_FUSIONS if prefix.startswith("vision") else self.fusions:
                members = [prefix + member for member in fusion.split()]
                if all(member in objects for member in members):
                    objects[prefix + FUSED_NAMES.get(fusion, fusion.replace(" ", "_"))] = members
                    objects = {name: held for name, held in objects.items() if name not in members}
        return objects


MOE_OBJECTS = [
    (r"moe/(router|shared_score)$", "moe/router_shared_gate"),
    (r"moe/experts/\d+/", "moe/routed_"),
    (r"moe/shared/", "moe/shared_"),
    (r"(moe/(routed|shared))_(gate|up)$", r"\1_gate_up"),
]
VISION_FUSIONS = ("query key value", "query_bias key_bias value_bias")
FUSED_NAMES = {VISION_FUSIONS[0]: "qkv", VISION_FUSIONS[1]: "qkv_bias", "a_projection b_projection": "a_b_projection"}
PAIRED = ("query key", "gate value", "value z", "gate up")
WHOLE = ("query key gate value", "query key value z", "a_projection b_projection", "gate up")
GROUPWISE = {"^mtp": Q8, "patch|token_emb|output_head": Q6, "query_key|gate_up|qkv|fc1|proposal": Q4, "": Q5}
NVFP4 = {"^mtp|^vision": Q8, "proposal": Q4, "mlp": "nvfp4", "": FP8}
BLOCKS = {"^vision": Q8, "0/mlp/gate": T2, "1/mlp/down": Q2, "mlp": "nvfp4", "gdn": "gguf_q5_0", "": "gguf_q8_0"}

RECIPES = {
    "v1-groupwise": Recipe(1, GROUPWISE, PAIRED),
    "v2-nvfp4": Recipe(2, NVFP4, WHOLE),
    "v2-k-quants": Recipe(2, {"^vision": Q8, "": "GGML_K"}, WHOLE),
    "v3-groupwise-in-parts": Recipe(3, GROUPWISE, PAIRED, part_bytes=2_500_001),
    "v3-blocks-and-rotation": Recipe(3, BLOCKS, WHOLE, maps_inputs=True),
}


def _older_name(name: str) -> str:
    name = name.replace("mtp/layers/0/", "mtp/layer/").replace("proposal/head", "text/draft_head")
    return re.sub(r"(norm\d?)_(weight|bias)", r"\1/\2", name.replace("proposal/", "text/draft_head_"))


def _add_object(container: Container, recipe: Recipe, name: str, held: Tensors, config: dict[str, Any]) -> Tensors:
    first = next(iter(held.values()))
    format, columns = recipe.format_of(name, first), first.shape[-1]
    generator = torch.Generator().manual_seed(0)
    if recipe.maps_inputs and re.match("text.*attention/output", name):
        signs = torch.randint(2, (columns,), generator=generator) * 2.0 - 1
        container.add_auxiliary(name, "hadamard_signs", signs, "bf16")
        return {name: rotate(container.add_tensor(name, {name: rotate(first * signs)}, format)[name]) * signs}
    if name.endswith("gdn/output") and (recipe.maps_inputs or format == "GGML_K"):
        order = torch.arange(columns).reshape(config["linear_num_key_heads"], -1, 128).transpose(0, 1).flatten()
    elif recipe.maps_inputs and name.endswith("2/mlp/down"):
        order = torch.randperm(columns, generator=generator)
    else:
        return container.add_tensor(_older_name(name), held, format)
    if recipe.maps_inputs:
        container.add_auxiliary(name, "input_columns", order, "int32")
    return {name: container.add_tensor(name, {name: first[:, order]}, format)[name][:, order.argsort()]}


def draft_tokens(checkpoint: Checkpoint) -> torch.Tensor:
    """In an order of their own, as NInfer ranks them by frequency."""
    ids = torch.arange(checkpoint.token_count)
    return ids[ids % DRAFT_STEP != 1].flip(0)


def save_ninfer(checkpoint: Checkpoint, path: Path, recipe: Recipe) -> Tensors:
    """Returns the tensors that the file stands for. The draft head's are only the rows that it has."""
    tensors = checkpoint.tensors | {"proposal/token_ids": draft_tokens(checkpoint).float()}
    tensors["proposal/head"] = tensors["lm_head.weight"][draft_tokens(checkpoint)]
    places = {name: _places(name, tensor, checkpoint.config) for name, tensor in tensors.items()}
    parameters = {part: tensors[name].flatten()[indices] for name in tensors for part, indices in places[name].items()}

    container = Container(recipe.version)
    rounded: Tensors = {}
    files = [*checkpoint.folder.glob("tokenizer*"), *checkpoint.folder.glob("*.jinja")]
    resources = {
        file.name: container.add(f"frontend/{file.name}", file.read_bytes(), kind="resource") for file in files
    }
    for name, members in recipe.objects(list(parameters)).items():
        held = {member: parameters[member] for member in members}
        rounded |= _add_object(container, recipe, name, held, checkpoint.config)
    text = {"config": {"model_type": "qwen3_5_text"} | checkpoint.config, "resources": resources}
    container.write(path, {"text": text, "vision": {"config": checkpoint.vision}}, recipe.part_bytes)

    decoded = {name: torch.empty_like(tensor) for name, tensor in tensors.items()}
    for name, tensor in decoded.items():
        for part, indices in places[name].items():
            tensor.view(-1)[indices] = rounded[part]
    return decoded
