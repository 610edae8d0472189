"""Small Qwen3.5 models with seeded random weights, and what transformers computes with them."""

import itertools
import string
from pathlib import Path
from typing import Any

import tokenizers
import torch
from transformers import Qwen3_5ForCausalLM, Qwen3_5TextConfig

MERGES = list(itertools.product(string.ascii_lowercase, repeat=2))
ORDINARY_TOKENS = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet()) + [left + right for left, right in MERGES]
CONTROL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TOKENS = ORDINARY_TOKENS + CONTROL_TOKENS
VOCAB_ROWS = 1024  # The rows after the tokens are padding, which the server must mask.


def deviation(name: str, columns: int) -> float:
    """Of a matrix's weights."""
    gain = 2 if name.endswith(("embed_tokens.weight", "lm_head.weight")) else 1
    return float(gain / columns**0.5)


def random_weight(name: str, shape: torch.Size, generator: torch.Generator) -> torch.Tensor:
    """Far larger than at the start of training, so that every weight moves the log-probabilities."""
    normal = torch.randn(shape, generator=generator)
    if name.endswith("A_log"):  # Heads that remember for one token, up to hundreds.
        return torch.linspace(-5, 0, shape[0])[normal.argsort()]
    if name.endswith("linear_attn.norm.weight"):
        return 1 + 0.3 * normal
    if len(shape) == 1:
        return 0.3 * normal
    return normal * deviation(name, shape[-1])


def make_config(**sizes: Any) -> Qwen3_5TextConfig:
    """The default sizes are the smallest at which two ranks still get whole blocks of 256 columns from every matrix."""
    defaults = {
        "vocab_size": VOCAB_ROWS,
        "hidden_size": 256,
        "intermediate_size": 512,
        "num_hidden_layers": 4,
        "layer_types": ["linear_attention", "full_attention"] * 2,
        "num_key_value_heads": 2,
        "linear_num_key_heads": 4,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 1e7,
            "partial_rotary_factor": 0.25,
            "mrope_section": [11, 11, 10],
            "mrope_interleaved": True,
        },
    }
    return Qwen3_5TextConfig(**(defaults | sizes))


def make_model(*, query_group: int, value_group: int, tied: bool, **sizes: Any) -> Qwen3_5ForCausalLM:
    """The groups count query heads per KV head and value heads per key head. BF16 holds the weights exactly."""
    config = make_config(
        num_attention_heads=2 * query_group, linear_num_value_heads=4 * value_group, tie_word_embeddings=tied, **sizes
    )
    model = Qwen3_5ForCausalLM(config).eval().requires_grad_(False)
    generator = torch.Generator().manual_seed(0)
    for name, weight in model.named_parameters():
        weight.copy_(random_weight(name, weight.shape, generator).bfloat16())
    return model


def token_count(config: Qwen3_5TextConfig) -> int:
    """Unless the config says, a larger vocabulary has as much padding, and made-up tokens after TOKENS."""
    return int(getattr(config, "token_count", config.vocab_size - (VOCAB_ROWS - len(TOKENS))))


def save_folder(model: Qwen3_5ForCausalLM, folder: Path) -> None:
    """Writes a BF16 checkpoint in several shards."""
    weights = {name: weight.bfloat16() for name, weight in model.named_parameters()}
    model.save_pretrained(folder, state_dict=weights, max_shard_size="8MB")
    vocabulary = {token: index for index, token in enumerate(ORDINARY_TOKENS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, MERGES))
    tokenizer.add_special_tokens(CONTROL_TOKENS)
    tokenizer.save(str(folder / "tokenizer.json"))


def logprobs(model: Qwen3_5ForCausalLM, ids: list[int]) -> torch.Tensor:
    """Row i is the distribution of the token after ids[i], computed in FP32."""
    logits = model(torch.tensor([ids], device=model.device), use_cache=False).logits[0]
    return logits[:, : token_count(model.config)].log_softmax(-1)
