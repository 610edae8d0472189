"""Saves a checkpoint in each quantized safetensors scheme, and returns the weights that the files then stand for.

compressed-tensors writes and decodes its own schemes. Those of ModelOpt, AWQ and Qwen's FP8 are written here, and read
back by that library's converters. GPTQ, and ModelOpt's input scale, are both written and decoded here.
"""

import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from compressed_tensors import ModelCompressor
from compressed_tensors.compressors.mx_utils import decompress_mx_scale
from compressed_tensors.compressors.naive_quantized import NaiveQuantizationCompressor
from compressed_tensors.compressors.nvfp4.helpers import unpack_fp4_from_uint8
from compressed_tensors.compressors.pack_quantized import PackedQuantizationCompressor
from compressed_tensors.entrypoints.convert.converters import AutoAWQConverter, FP8BlockDequantizer, ModelOptConverter
from compressed_tensors.quantization import (
    QuantizationArgs,
    QuantizationConfig,
    QuantizationScheme,
    apply_quantization_config,
    preset_name_to_scheme,
)
from compressed_tensors.quantization.lifecycle.forward import dequantize
from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam
from safetensors.torch import save_file

from checkpoints import Checkpoint, Tensors, logical_name, read_tensors

PROJECTIONS = r"re:.*(_proj|in_proj_qkv|in_proj_z)$"
GROUP = 64  # Of AWQ and GPTQ.


def _preset(name: str) -> QuantizationArgs:
    return preset_name_to_scheme(name, []).weights


def _integers(bits: int, group: int | None, symmetric: bool) -> QuantizationArgs:
    strategy = "group" if group else "channel"
    return QuantizationArgs(num_bits=bits, type="int", strategy=strategy, group_size=group, symmetric=symmetric)


NVFP4, FP8_ROW, FP8_TENSOR, FP8_BLOCK = map(_preset, ("NVFP4A16", "FP8_DYNAMIC", "FP8", "FP8_BLOCK"))
ASYMMETRIC = _integers(4, GROUP, symmetric=False)


def _calibrate(module: torch.nn.Module) -> None:
    """Sets the scales from the weights' extremes."""
    args, weight = module.quantization_scheme.weights, module.weight.float()
    rows, columns = module.weight_scale.shape if module.weight_scale.dim() == 2 else (1, 1)
    tiles = weight.reshape(rows, weight.shape[0] // rows, columns, -1)
    global_scale = None
    if hasattr(module, "weight_global_scale"):
        global_scale = generate_gparam(weight.min(), weight.max())
        module.weight_global_scale.copy_(global_scale)
    scale, zero = calculate_qparams(tiles.amin((1, 3)), tiles.amax((1, 3)), args, global_scale)
    module.weight_scale.copy_(scale.reshape(module.weight_scale.shape))
    if not args.symmetric:
        module.weight_zero_point.copy_(zero)


def _decode(module: Tensors, args: QuantizationArgs) -> torch.Tensor:
    """In FP32, where the library would round to the type of the scales."""
    scale = module["weight_scale"]
    scale = (decompress_mx_scale(scale) if scale.dtype == torch.uint8 else scale).float()
    if args.type == "float" and args.num_bits == 4:
        rows, pairs = module["weight_packed"].shape
        codes = unpack_fp4_from_uint8(module["weight_packed"], rows, 2 * pairs, torch.float32)
        return dequantize(codes, scale, args=args, global_scale=module.get("weight_global_scale"))
    compressor = PackedQuantizationCompressor if "weight_packed" in module else NaiveQuantizationCompressor
    scheme = QuantizationScheme(targets=[], weights=args)
    return compressor.decompress(module | {"weight_scale": scale}, scheme)["weight"]


def _module(tensors: Tensors, name: str) -> Tensors:
    return {key.removeprefix(name + "."): value for key, value in tensors.items() if key.startswith(name + ".")}


def _compress(checkpoint: Checkpoint, folder: Path, groups: dict[str, QuantizationArgs]) -> dict[str, QuantizationArgs]:
    """Has the library write the folder, and returns each quantized module's scheme."""
    model = checkpoint.model().bfloat16()
    schemes = {target: QuantizationScheme(targets=[target], weights=args) for target, args in groups.items()}
    apply_quantization_config(model, QuantizationConfig(config_groups=schemes))
    modules = {name: module for name, module in model.named_modules() if hasattr(module, "quantization_scheme")}
    for module in modules.values():
        _calibrate(module)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(str(folder))
    for file in [*checkpoint.folder.glob("tokenizer*"), *checkpoint.folder.glob("*.jinja")]:
        shutil.copyfile(file, folder / file.name)
    return {name: module.quantization_scheme.weights for name, module in modules.items()}


Save = Callable[[Checkpoint, Path], Tensors]
# Takes a module as the library stores it, and returns it in another scheme, with the weight that this stands for.
Respell = Callable[[Tensors, QuantizationArgs], tuple[Tensors, torch.Tensor]]


def _own(groups: dict[str, QuantizationArgs]) -> Save:
    def save(checkpoint: Checkpoint, folder: Path) -> Tensors:
        modules = _compress(checkpoint, folder, groups)
        stored = {logical_name(name): tensor for name, tensor in read_tensors(folder).items()}
        names = {logical_name(name): args for name, args in modules.items()}
        return {f"{name}.weight": _decode(_module(stored, name), args) for name, args in names.items()}

    return save


def _foreign(groups: dict[str, QuantizationArgs], respell: Respell, **quantization: Any) -> Save:
    def save(checkpoint: Checkpoint, folder: Path) -> Tensors:
        modules = _compress(checkpoint, folder, groups)
        stored, weights = {logical_name(name): tensor for name, tensor in read_tensors(folder).items()}, {}
        for name, args in ((logical_name(name), args) for name, args in modules.items()):
            module = {key: stored.pop(f"{name}.{key}") for key in _module(stored, name)}
            respelled, weights[f"{name}.weight"] = respell(module, args)
            stored |= {f"{name}.{key}": tensor.contiguous() for key, tensor in respelled.items()}
        prefixed = {(name if "lm_head" in name else f"model.language_model.{name}"): t for name, t in stored.items()}
        save_file(prefixed, folder / "model.safetensors")
        config = json.loads((folder / "config.json").read_text())
        (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
        return weights

    return save


def _convert(converter: Any, module: Tensors) -> Tensors:
    return _module(converter.process({f"m.{key}": tensor for key, tensor in module.items()}), "m")


def _as_modelopt(module: Tensors, args: QuantizationArgs) -> tuple[Tensors, torch.Tensor]:
    stored = {"weight_scale": module["weight_scale"], "input_scale": torch.tensor(0.5)}
    if args.num_bits == 4:
        stored |= {"weight": module["weight_packed"], "weight_scale_2": 1 / module["weight_global_scale"][0]}
    else:
        stored |= {"weight": module["weight"], "weight_scale": module["weight_scale"].float()[0]}
    converter = ModelOptConverter(quant_algo="NVFP4" if args.num_bits == 4 else "FP8")
    return stored, _decode(_convert(converter, stored), args)


def _as_smoothed_modelopt(module: Tensors, args: QuantizationArgs) -> tuple[Tensors, torch.Tensor]:
    stored, weight = _as_modelopt(module, args)
    scale = (0.75 + 0.5 * torch.rand(weight.shape[1], generator=torch.Generator().manual_seed(0))).bfloat16()
    return stored | {"pre_quant_scale": scale}, weight * scale.float()


def _as_block_fp8(module: Tensors, _: QuantizationArgs) -> tuple[Tensors, torch.Tensor]:
    stored = {"weight": module["weight"], "weight_scale_inv": module["weight_scale"].float()}
    return stored, _convert(FP8BlockDequantizer(targets=["m"], dtype=torch.float32), stored)["weight"]


def _nibbles(words: torch.Tensor) -> torch.Tensor:
    return torch.stack([words >> shift & 15 for shift in range(0, 32, 4)], -1).flatten(-2)


def _words(nibbles: torch.Tensor, order: tuple[int, ...] = tuple(range(8))) -> torch.Tensor:
    """Packs each row, so that nibble i of a word holds value `order[i]` of its eight."""
    eights = nibbles.long().unflatten(-1, (-1, 8))[..., list(order)]
    return (eights << torch.arange(0, 32, 4)).sum(-1).int()


def _unpack_asymmetric(module: Tensors) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Codes [inputs, outputs], and zero points and FP16 scales [groups, outputs]."""
    return _nibbles(module["weight_packed"]).T, _nibbles(module["weight_zero_point"].T), module["weight_scale"].T.half()


def _as_awq(module: Tensors, args: QuantizationArgs) -> tuple[Tensors, torch.Tensor]:
    codes, zeros, scales = _unpack_asymmetric(module)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    stored = {"qweight": _words(codes, order), "qzeros": _words(zeros, order), "scales": scales}
    return stored, _decode(_convert(AutoAWQConverter(group_size=GROUP), stored), args)


def _as_gptq(zero_bias: int, act_order: bool) -> Respell:
    def respell(module: Tensors, _: QuantizationArgs) -> tuple[Tensors, torch.Tensor]:
        codes, zeros, scales = _unpack_asymmetric(module)
        zeros = zeros.clamp(min=zero_bias)
        groups = torch.arange(len(codes)) // GROUP
        if act_order:  # Matrices that read the same input get the same order, as calibration gives them.
            weight = (codes - zeros[groups]) * scales.float()[groups]
            groups = groups[torch.randperm(len(codes), generator=torch.Generator().manual_seed(0))]
            codes = (weight / scales.float()[groups] + zeros[groups]).round().clamp(0, 15).long()
        stored = {"qweight": _words(codes.T).T, "qzeros": _words(zeros - zero_bias), "scales": scales}
        return stored | {"g_idx": groups.int()}, ((codes - zeros[groups]) * scales.float()[groups]).T

    return respell


MIXED = {
    r"re:.*gate_proj$": NVFP4,
    r"re:.*up_proj$": _integers(4, 32, symmetric=False),
    r"re:.*down_proj$": _preset("MXFP4A16"),
    r"re:.*(q_proj|in_proj_a|in_proj_b)$": FP8_ROW,
    r"re:.*k_proj$": FP8_TENSOR,
    r"re:.*v_proj$": _integers(8, None, symmetric=True),
    r"re:.*o_proj$": FP8_BLOCK,
    r"re:.*in_proj_qkv$": _integers(6, 128, symmetric=True),
    r"re:.*in_proj_z$": _integers(3, 64, symmetric=False),
    r"re:.*out_proj$": _integers(5, 32, symmetric=True),
    "lm_head": NVFP4,
}
MODELOPT = {r"re:.*mlp.*_proj$": NVFP4, r"re:.*attn.*(_proj|in_proj_qkv|in_proj_z)$": FP8_TENSOR, "lm_head": NVFP4}

SCHEMES: dict[str, Save] = {
    "nvfp4": _own({PROJECTIONS: NVFP4}),
    "fp8-by-row": _own({PROJECTIONS: FP8_ROW}),
    "int4": _own({PROJECTIONS: _integers(4, 32, symmetric=True)}),
    "mixed": _own(MIXED),
    "fp8-by-block": _foreign({PROJECTIONS: FP8_BLOCK}, _as_block_fp8, quant_method="fp8"),
    "modelopt": _foreign(MODELOPT, _as_modelopt, quant_method="modelopt"),
    "modelopt-smoothed": _foreign({PROJECTIONS: NVFP4}, _as_smoothed_modelopt, quant_method="modelopt"),
    "awq": _foreign({PROJECTIONS: ASYMMETRIC}, _as_awq, quant_method="awq", bits=4, version="gemm"),
    "gptq": _foreign({PROJECTIONS: ASYMMETRIC}, _as_gptq(1, act_order=False), quant_method="gptq", bits=4),
    "gptq-v2-act-order": _foreign(
        {PROJECTIONS: ASYMMETRIC}, _as_gptq(0, act_order=True), quant_method="gptq", checkpoint_format="gptq_v2"
    ),
}
