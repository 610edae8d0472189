"""A model that counts in a circle, whatever it is asked. It is written without PyTorch, and so at once.

Its next token follows from the last one, by a margin that no rounding can undo. Its layers are random, so the
log-probabilities of the other tokens still depend on the whole context.
"""

import json
import math
import struct
from pathlib import Path

import numpy as np

WIDTH = 256
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
FIRST_NUMBER = 256 + len(CONTROL_TOKENS)
NUMBERS = 253
ROWS = FIRST_NUMBER + NUMBERS

CONFIG = {
    "model_type": "qwen3_5_text",
    "vocab_size": ROWS,
    "hidden_size": WIDTH,
    "intermediate_size": 512,
    "num_hidden_layers": 2,
    "layer_types": ["linear_attention", "full_attention"],
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 256,
    "linear_num_key_heads": 4,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 128,
    "linear_value_head_dim": 128,
    "linear_conv_kernel_dim": 4,
    "max_position_embeddings": 65536,
    "rms_norm_eps": 1e-6,
    "rope_parameters": {"rope_theta": 1e7},
}
LAYER_SHAPES = {
    "0.linear_attn.in_proj_qkv.weight": (1536, WIDTH),
    "0.linear_attn.in_proj_z.weight": (512, WIDTH),
    "0.linear_attn.in_proj_a.weight": (4, WIDTH),
    "0.linear_attn.in_proj_b.weight": (4, WIDTH),
    "0.linear_attn.conv1d.weight": (1536, 1, 4),
    "0.linear_attn.dt_bias": (4,),
    "0.linear_attn.out_proj.weight": (WIDTH, 512),
    "1.self_attn.q_proj.weight": (1024, WIDTH),
    "1.self_attn.k_proj.weight": (512, WIDTH),
    "1.self_attn.v_proj.weight": (512, WIDTH),
    "1.self_attn.o_proj.weight": (WIDTH, 512),
    "1.self_attn.q_norm.weight": (256,),
    "1.self_attn.k_norm.weight": (256,),
}
for layer in "01":
    LAYER_SHAPES |= {
        f"{layer}.input_layernorm.weight": (WIDTH,),
        f"{layer}.post_attention_layernorm.weight": (WIDTH,),
        f"{layer}.mlp.gate_proj.weight": (512, WIDTH),
        f"{layer}.mlp.up_proj.weight": (512, WIDTH),
        f"{layer}.mlp.down_proj.weight": (WIDTH, 512),
    }


def prompt_before(number: int) -> list[int]:
    """Token ids after which the model starts to count from `number`."""
    return [FIRST_NUMBER + (number - 1) % NUMBERS]


def recital(number: int, tokens: int) -> str:
    """What it then says."""
    return "".join(f"{(number + step) % NUMBERS}," for step in range(tokens))


def _weights() -> dict[str, np.ndarray]:
    random = np.random.default_rng(0)
    weights = {
        f"layers.{name}": random.normal(0, 0.7 / math.sqrt(shape[-1]), shape) for name, shape in LAYER_SHAPES.items()
    }
    embeddings = random.choice([-1.0, 1.0], (ROWS, WIDTH))
    head = np.zeros_like(embeddings)
    for token, embedding in enumerate(embeddings):
        head[FIRST_NUMBER + (token - FIRST_NUMBER + 1) % NUMBERS] += embedding / 16
    return weights | {
        "layers.0.linear_attn.A_log": np.linspace(-5, -1, 4),
        "layers.0.linear_attn.norm.weight": np.ones(128),
        "embed_tokens.weight": embeddings,
        "norm.weight": np.zeros(WIDTH),
        "lm_head.weight": head,
    }


def _byte_tokens() -> list[str]:
    """As byte-level BPE spells them: the printable ones as themselves, and the others from U+0100 on."""
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    return [chr(code) for code in (*printable, *range(256, 512 - len(printable)))]


def save_reciting_model(folder: Path) -> Path:
    header: dict[str, object] = {}
    data = b""
    for name, weight in _weights().items():
        stored = weight.astype("<f2").tobytes()
        header[name] = {"dtype": "F16", "shape": weight.shape, "data_offsets": [len(data), len(data) + len(stored)]}
        data += stored
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)

    tokens = [*_byte_tokens(), *CONTROL_TOKENS, *(f"{number}," for number in range(NUMBERS))]
    tokenizer = {
        "model": {"vocab": {token: index for index, token in enumerate(tokens)}, "merges": []},
        "added_tokens": [{"id": tokens.index(token), "content": token, "special": True} for token in CONTROL_TOKENS],
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return folder
