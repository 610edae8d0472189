"""Writes a random model as a GGUF file, with the conventions of llama.cpp's converter."""

import contextlib
import functools
from collections.abc import Callable, Iterator
from pathlib import Path

import gguf
import numpy as np
import torch
from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

import ternary_blocks
from random_model import CONTROL_TOKENS, MERGES, ORDINARY_TOKENS, TOKENS, deviation, random_weight, token_count

F32, F16, Q8_0, Q4_K, Q6_K = (gguf.GGMLQuantizationType[name] for name in ("F32", "F16", "Q8_0", "Q4_K", "Q6_K"))
K_BLOCK = 256
POOL_BLOCKS = 1 << 14

# Matrices that a server may fuse, such as gate and up, differ in type here, as they do in published files.
TENSORS = {
    "embed_tokens.weight": ("token_embd.weight", Q8_0),
    "norm.weight": ("output_norm.weight", F32),
    "lm_head.weight": ("output.weight", F16),
    "input_layernorm.weight": ("attn_norm.weight", F32),
    "post_attention_layernorm.weight": ("post_attention_norm.weight", F32),
    "mlp.gate_proj.weight": ("ffn_gate.weight", Q8_0),
    "mlp.up_proj.weight": ("ffn_up.weight", F16),
    "mlp.down_proj.weight": ("ffn_down.weight", Q8_0),
    "self_attn.q_proj.weight": ("attn_q.weight", Q8_0),
    "self_attn.k_proj.weight": ("attn_k.weight", Q8_0),
    "self_attn.v_proj.weight": ("attn_v.weight", F16),
    "self_attn.o_proj.weight": ("attn_output.weight", F16),
    "self_attn.q_norm.weight": ("attn_q_norm.weight", F32),
    "self_attn.k_norm.weight": ("attn_k_norm.weight", F32),
    "linear_attn.in_proj_qkv.weight": ("attn_qkv.weight", Q8_0),
    "linear_attn.in_proj_z.weight": ("attn_gate.weight", F16),
    "linear_attn.in_proj_a.weight": ("ssm_alpha.weight", F32),
    "linear_attn.in_proj_b.weight": ("ssm_beta.weight", Q8_0),
    "linear_attn.A_log": ("ssm_a", F32),
    "linear_attn.dt_bias": ("ssm_dt.bias", F32),
    "linear_attn.conv1d.weight": ("ssm_conv1d.weight", F32),
    "linear_attn.norm.weight": ("ssm_norm.weight", F32),
    "linear_attn.out_proj.weight": ("ssm_out.weight", Q8_0),
}


def _stored_as(name: str) -> tuple[str, gguf.GGMLQuantizationType]:
    name = name.removeprefix("model.")
    if not name.startswith("layers."):
        return TENSORS[name]
    _, layer, rest = name.split(".", 2)
    return f"blk.{layer}.{TENSORS[rest][0]}", TENSORS[rest][1]


def _tile(rows: torch.Tensor, config: Qwen3_5TextConfig) -> torch.Tensor:
    """Orders value heads so that head j pairs with key head j mod K."""
    key_heads = config.linear_num_key_heads
    by_head = rows.reshape(key_heads, config.linear_num_value_heads // key_heads, -1)
    return by_head.transpose(0, 1).reshape(rows.shape)


def _convert(name: str, weight: torch.Tensor, config: Qwen3_5TextConfig) -> torch.Tensor:
    if name.endswith("norm.weight"):
        return weight if "linear_attn" in name else weight + 1
    if "linear_attn" not in name:
        return weight
    if "out_proj" in name:
        return _tile(weight.T, config).T
    if "in_proj_qkv" in name or "conv1d" in name:
        rows, start = weight.flatten(1), 2 * config.linear_num_key_heads * config.linear_key_head_dim
        return torch.cat([rows[:start], _tile(rows[start:], config)])
    return _tile(-weight.exp() if name.endswith("A_log") else weight, config)


def _add_geometry(writer: gguf.GGUFWriter, config: Qwen3_5TextConfig) -> None:
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_key_length(config.head_dim)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_rope_dimension_count(int(config.head_dim * config.rope_parameters["partial_rotary_factor"]))
    writer.add_ssm_conv_kernel(config.linear_conv_kernel_dim)
    writer.add_ssm_state_size(config.linear_key_head_dim)
    writer.add_ssm_time_step_rank(config.linear_num_value_heads)
    writer.add_ssm_inner_size(config.linear_num_value_heads * config.linear_value_head_dim)
    writer.add_uint32("qwen35.ssm.group_count", config.linear_num_key_heads)


def _add_tokenizer(writer: gguf.GGUFWriter, config: Qwen3_5TextConfig) -> None:
    made_up = [f"t{index}" for index in range(len(TOKENS), token_count(config))]
    padding = [f"[PAD{index}]" for index in range(token_count(config), config.vocab_size)]
    groups = [
        (gguf.TokenType.NORMAL, ORDINARY_TOKENS),
        (gguf.TokenType.CONTROL, CONTROL_TOKENS),
        (gguf.TokenType.NORMAL, made_up),
        (gguf.TokenType.UNUSED, padding),
    ]
    writer.add_token_list(TOKENS + made_up + padding)
    writer.add_token_types([int(kind) for kind, tokens in groups for _ in tokens])
    writer.add_token_merges([" ".join(pair) for pair in MERGES])


@contextlib.contextmanager
def _writing(path: Path, config: Qwen3_5TextConfig) -> Iterator[gguf.GGUFWriter]:
    writer = gguf.GGUFWriter(path, "qwen35")
    _add_geometry(writer, config)
    _add_tokenizer(writer, config)
    yield writer
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_rounded(writer: gguf.GGUFWriter, name: str, weight: torch.Tensor, config: Qwen3_5TextConfig) -> None:
    stored_name, kind = _stored_as(name)
    values = weight.cpu()
    stored = gguf.quantize(_convert(name, values, config).contiguous().numpy(), kind)
    writer.add_tensor(stored_name, stored, raw_dtype=kind)
    # Tiling moves whole blocks, so rounding in the model's order gives the same values.
    weight.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(values.numpy(), kind), kind)))


@functools.cache
def block_pool(kind: gguf.GGMLQuantizationType, spread: float) -> tuple[torch.Tensor, torch.Tensor]:
    """Random blocks and their decoded values, which have a mean near 0 and a standard deviation of `spread`."""
    blocks = np.random.default_rng(0).integers(0, 256, (POOL_BLOCKS, gguf.GGML_QUANT_SIZES[kind][1]), dtype=np.uint8)
    # Q4_K starts with its units of scale and of minimum, and 7.5 is the mean code. Q6_K ends with its unit of scale.
    units, ratios = (slice(0, 4), [1, 7.5]) if kind == Q4_K else (slice(-2, None), [1])
    blocks[:, units] = np.array(ratios, np.float16).view(np.uint8)
    unit = spread / gguf.dequantize(blocks, kind).std()
    blocks[:, units] = (unit * np.array(ratios)).astype(np.float16).view(np.uint8)
    return torch.from_numpy(blocks), torch.from_numpy(gguf.dequantize(blocks, kind))


def _add_random_blocks(
    writer: gguf.GGUFWriter, name: str, weight: torch.Tensor, config: Qwen3_5TextConfig, generator: torch.Generator
) -> None:
    """Draws the matrix's blocks from a pool, since decoding billions of weights one by one would take minutes."""
    kind = Q6_K if name == "lm_head.weight" else Q4_K
    rows, columns = weight.shape
    blocks, values = block_pool(kind, deviation(name, columns))
    picks = torch.randint(POOL_BLOCKS, (rows * columns // K_BLOCK,), generator=generator)
    writer.add_tensor(_stored_as(name)[0], blocks.index_select(0, picks).reshape(rows, -1).numpy(), raw_dtype=kind)

    stored = values.to(weight.device).index_select(0, picks.to(weight.device)).reshape(rows, columns)
    _set_from_stored(name, weight, stored, config)


def _set_from_stored(name: str, weight: torch.Tensor, stored: torch.Tensor, config: Qwen3_5TextConfig) -> None:
    """Converting the indices tells where each stored row or column belongs."""
    rows, columns = weight.shape
    if "out_proj" in name:
        weight[:, _convert(name, torch.arange(columns)[None, :], config).flatten()] = stored
    else:
        weight[_convert(name, torch.arange(rows)[:, None], config).flatten()] = stored


def _add_random_model(
    writer: gguf.GGUFWriter, config: Qwen3_5TextConfig, add_matrix: Callable[[str, torch.Tensor], None]
) -> Qwen3_5ForCausalLM:
    """`add_matrix(name, weight)` writes a matrix and sets the weight to match. It skips the GDN's small ones."""
    model = Qwen3_5ForCausalLM(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        if weight.dim() == 2 and "in_proj_a" not in name and "in_proj_b" not in name:
            add_matrix(name, weight)
        else:
            weight.copy_(random_weight(name, weight.shape, generator))
            _add_rounded(writer, name, weight, config)
    return model


def quantize_and_save(model: Qwen3_5ForCausalLM, path: Path) -> None:
    """Afterwards the model's own weights are the file's, so that it can serve as the reference."""
    with _writing(path, model.config) as writer:
        for name, weight in model.named_parameters():
            _add_rounded(writer, name, weight, model.config)


def make_k_quant_model(config: Qwen3_5TextConfig, path: Path, device: str) -> Qwen3_5ForCausalLM:
    """Writes random Q4_K matrices and a Q6_K head, and returns an FP32 model of exactly those weights."""
    with torch.device(device):
        model = Qwen3_5ForCausalLM(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    with _writing(path, config) as writer:
        for name, weight in model.named_parameters():
            if weight.dim() == 2:
                _add_random_blocks(writer, name, weight, config, generator)
            else:
                weight.copy_(random_weight(name, weight.shape, generator))
                _add_rounded(writer, name, weight, config)
    return model


def make_nvfp4_model(config: Qwen3_5TextConfig, path: Path) -> Qwen3_5ForCausalLM:
    """Writes random NVFP4 matrices, each with a scale of its own, and returns a model of exactly those weights."""
    kind, rng = gguf.GGMLQuantizationType.NVFP4, np.random.default_rng(0)

    def add_matrix(name: str, weight: torch.Tensor) -> None:
        rows, columns = weight.shape
        blocks = rng.integers(0, 256, (rows, columns // 64, 36), dtype=np.uint8)
        blocks[..., :4] = rng.integers(100, 127, blocks[..., :4].shape)
        values = gguf.dequantize(blocks.reshape(rows, -1), kind)
        scale = np.array([deviation(name, columns) / values.std()], np.float32)
        stored_name = _stored_as(name)[0]
        writer.add_tensor(stored_name, blocks.reshape(rows, -1), raw_dtype=kind)
        writer.add_tensor(stored_name.replace(".weight", ".scale"), scale)
        _set_from_stored(name, weight, torch.from_numpy(values * scale), config)

    with _writing(path, config) as writer:
        return _add_random_model(writer, config, add_matrix)


def make_rotated_model(config: Qwen3_5TextConfig, path: Path, *, block_size: int, untiled: bool) -> Qwen3_5ForCausalLM:
    """Writes random ternary matrices as the Bonsai files do, and returns the unrotated model."""
    rng = np.random.default_rng(0)
    hadamard = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]]) / 2**0.5] * (block_size.bit_length() - 1))
    signs: dict[int, np.ndarray] = {}
    names: list[str] = []

    def add_matrix(name: str, weight: torch.Tensor) -> None:
        rows, columns = weight.shape
        type_id = ternary_blocks.PTQ1_0 if "up_proj" in name else ternary_blocks.PQ2_0
        trits = rng.integers(-1, 2, (rows * columns // 128, 128))
        scales = (rng.uniform(0.8, 1.6, (len(trits), 1)) * deviation(name, columns)).astype(np.float16)
        names.append(_stored_as(name)[0])
        # As signed bytes, the writer takes the blocks without looking up their type.
        blocks = ternary_blocks.pack(type_id, trits, scales).view(np.int8)
        writer.add_tensor(names[-1], blocks, raw_shape=(rows, columns), raw_dtype=type_id)

        unrotated = ((trits * scales).reshape(-1, block_size) @ hadamard).reshape(rows, columns)
        stored = torch.from_numpy(unrotated * signs.setdefault(columns, rng.choice([-1, 1], columns))).float()
        if untiled and "out_proj" in name:
            weight.copy_(stored)
        else:
            _set_from_stored(name, weight, stored, config)

    with _writing(path, config) as writer:
        model = _add_random_model(writer, config, add_matrix)
        writer.add_uint32("prism.hadamard.block_size", block_size)
        writer.add_array("prism.hadamard.sign_widths", list(signs))
        writer.add_array("prism.hadamard.sign_values", np.concatenate(list(signs.values())).tolist())
        writer.add_array("prism.hadamard.weight_names", [name for name in names if name != "token_embd.weight"])
        writer.add_array("prism.hadamard.inverse_weight_names", ["token_embd.weight"])
        writer.add_bool("prism.hadamard.gdn_v_grouped", untiled)
    return model
