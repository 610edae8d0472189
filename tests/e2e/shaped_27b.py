"""Writes a low-bit GGUF file with the 27B's shapes and its MTP layer, to try memory plans on. Its text is noise.

python tests/e2e/shaped_27b.py FILE IQ3_S|IQ2_S|PTQ1_0
"""

import math
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import gguf
import numpy as np
import tokenizers

HIDDEN, MLP, VOCABULARY, LAYERS = 5120, 17408, 248320, 64


class Type(NamedTuple):
    id: int
    values: int  # In a block.
    bytes: int
    scale_at: int = 0  # The offset of the block's FP16 scale.
    spread: float = 1  # About what random blocks have at a scale of 1.


TYPES = {
    "F32": Type(0, 1, 4),
    "Q8_0": Type(8, 32, 34, 0, 74),
    "Q4_K": Type(12, 256, 144, 0, 300),
    "Q6_K": Type(14, 256, 210, 208, 1369),
    "IQ3_S": Type(21, 256, 110, 0, 150),
    "IQ2_S": Type(22, 256, 82, 0, 55),
    "PTQ1_0": Type(143, 128, 28, 26, 0.82),
}
Tensor = tuple[str, tuple[int, ...], str]  # Name, shape and type.


def _layer(index: int, kind: str) -> Iterator[Tensor]:
    matrices = {"ffn_gate": (MLP, HIDDEN), "ffn_up": (MLP, HIDDEN), "ffn_down": (HIDDEN, MLP)}
    floats: dict[str, tuple[int, ...]] = {"attn_norm.weight": (HIDDEN,), "post_attention_norm.weight": (HIDDEN,)}
    if index % 4 == 3 or index == LAYERS:
        matrices |= {"attn_q": (12288, HIDDEN), "attn_k": (1024, HIDDEN), "attn_v": (1024, HIDDEN)}
        matrices |= {"attn_output": (HIDDEN, 6144)}
        floats |= {"attn_q_norm.weight": (256,), "attn_k_norm.weight": (256,)}
    else:
        matrices |= {"attn_qkv": (10240, HIDDEN), "attn_gate": (6144, HIDDEN), "ssm_out": (HIDDEN, 6144)}
        matrices |= {"ssm_alpha": (48, HIDDEN), "ssm_beta": (48, HIDDEN)}
        floats |= {"ssm_a": (48,), "ssm_dt.bias": (48,), "ssm_conv1d.weight": (10240, 4), "ssm_norm.weight": (128,)}
    if index == LAYERS:
        matrices |= {"nextn.eh_proj": (HIDDEN, 2 * HIDDEN)}
        floats |= {f"nextn.{name}.weight": (HIDDEN,) for name in ("enorm", "hnorm", "shared_head_norm")}
    yield from ((f"blk.{index}.{name}.weight", shape, kind) for name, shape in matrices.items())
    yield from ((f"blk.{index}.{name}", shape, "F32") for name, shape in floats.items())


def _tensors(trunk: str) -> Iterator[Tensor]:
    yield "token_embd.weight", (VOCABULARY, HIDDEN), trunk if trunk == "PTQ1_0" else "Q4_K"
    yield "output.weight", (VOCABULARY, HIDDEN), trunk if trunk == "PTQ1_0" else "Q6_K"
    yield "output_norm.weight", (HIDDEN,), "F32"
    for index in range(LAYERS + 1):
        yield from _layer(index, trunk if index < LAYERS else "Q8_0")


def _add_keys(writer: gguf.GGUFWriter) -> None:
    sizes = {"block_count": LAYERS + 1, "nextn_predict_layers": 1, "context_length": 262144}
    sizes |= {"embedding_length": HIDDEN, "feed_forward_length": MLP, "rope.dimension_count": 64}
    sizes |= {"attention.head_count": 24, "attention.head_count_kv": 4, "attention.key_length": 256}
    sizes |= {"ssm.conv_kernel": 4, "ssm.state_size": 128, "ssm.group_count": 16, "ssm.time_step_rank": 48}
    for key, size in (sizes | {"ssm.inner_size": 6144}).items():
        writer.add_uint32("qwen35." + key, size)
    writer.add_layer_norm_rms_eps(1e-6)
    writer.add_rope_freq_base(1e7)
    words = [*sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()), "ab"]
    controls = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
    words += [f"t{index}" for index in range(VOCABULARY - len(words) - len(controls))]
    writer.add_token_list(words + controls)
    writer.add_token_types([1] * len(words) + [3] * len(controls))
    writer.add_token_merges(["a b"])


def _add_rotation(writer: gguf.GGUFWriter, tensors: list[Tensor]) -> None:
    """As the Bonsai files have it."""
    widths = [HIDDEN, 6144, MLP]
    rotated = [name for name, shape, kind in tensors[1:] if kind == "PTQ1_0" and shape[0] > 48]
    writer.add_uint32("prism.hadamard.block_size", 1024)
    writer.add_array("prism.hadamard.sign_widths", widths)
    writer.add_array("prism.hadamard.sign_values", np.random.default_rng(0).choice([-1, 1], sum(widths)).tolist())
    writer.add_array("prism.hadamard.weight_names", rotated)
    writer.add_array("prism.hadamard.inverse_weight_names", ["token_embd.weight"])
    writer.add_bool("prism.hadamard.gdn_v_grouped", True)


def _bytes_of(shape: tuple[int, ...], kind: str) -> int:
    return math.prod(shape) // TYPES[kind].values * TYPES[kind].bytes


def _random_bytes(rng: np.random.Generator, name: str, shape: tuple[int, ...], kind: str) -> np.ndarray:
    if kind == "F32":
        mean, spread = (1, 0.1) if "norm" in name else (-0.1, 0.02) if name.endswith("ssm_a") else (0, 0.5)
        return rng.normal(mean, spread, shape).astype("<f4")
    blocks = rng.bit_generator.random_raw(_bytes_of(shape, kind) // 8).view("<f2").reshape(-1, TYPES[kind].bytes // 2)
    blocks[:, TYPES[kind].scale_at // 2] = shape[-1] ** -0.5 / TYPES[kind].spread
    if kind == "Q4_K":
        blocks[:, 1] = 7.5 * blocks[:, 0]  # Minimums that centre the codes.
    return blocks


def write_27b(path: Path, trunk: str, *, hollow: bool = False) -> Path:
    """The matrices of a hollow file are a hole in it, which is enough for `tandem inspect`."""
    tensors, rng = list(_tensors(trunk)), np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, "qwen35")
    _add_keys(writer)
    if trunk == "PTQ1_0":
        _add_rotation(writer, tensors)
    for name, shape, kind in tensors:
        writer.add_tensor_info(name, shape, np.dtype(np.int8), _bytes_of(shape, kind), TYPES[kind].id)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_ti_data_to_file()
    writer.close()
    with path.open("r+b") as file:
        end = path.stat().st_size
        for name, shape, kind in tensors:
            end = file.seek(end + -end % gguf.GGUF_DEFAULT_ALIGNMENT) + _bytes_of(shape, kind)
            if kind == "F32" or not hollow:
                file.write(_random_bytes(rng, name, shape, kind).tobytes())
        file.truncate(end)
    return path


if __name__ == "__main__":
    write_27b(Path(sys.argv[1]), sys.argv[2])
