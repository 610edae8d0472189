"""Writes a random model as a GGUF file, with the conventions of llama.cpp's converter."""

from pathlib import Path

import gguf
import torch
from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

from random_model import CONTROL_TOKENS, MERGES, ORDINARY_TOKENS, TOKENS, VOCAB_ROWS

F32, F16, Q8_0 = (gguf.GGMLQuantizationType[name] for name in ("F32", "F16", "Q8_0"))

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


def _add_tokenizer(writer: gguf.GGUFWriter) -> None:
    padding = [f"[PAD{index}]" for index in range(len(TOKENS), VOCAB_ROWS)]
    groups = {
        gguf.TokenType.NORMAL: ORDINARY_TOKENS,
        gguf.TokenType.CONTROL: CONTROL_TOKENS,
        gguf.TokenType.UNUSED: padding,
    }
    writer.add_token_list(TOKENS + padding)
    writer.add_token_types([int(kind) for kind, tokens in groups.items() for _ in tokens])
    writer.add_token_merges([" ".join(pair) for pair in MERGES])


def quantize_and_save(model: Qwen3_5ForCausalLM, path: Path) -> None:
    """Afterwards the model's own weights are the file's, so that it can serve as the reference."""
    writer = gguf.GGUFWriter(path, "qwen35")
    _add_geometry(writer, model.config)
    _add_tokenizer(writer)
    for name, weight in model.named_parameters():
        stored_name, kind = _stored_as(name)
        stored = gguf.quantize(_convert(name, weight, model.config).contiguous().numpy(), kind)
        writer.add_tensor(stored_name, stored, raw_dtype=kind)
        # Tiling moves whole blocks, so rounding in the model's order gives the same values.
        weight.copy_(torch.from_numpy(gguf.dequantize(gguf.quantize(weight.numpy(), kind), kind)))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
