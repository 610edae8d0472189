"""A small Qwen3.5 with a vision tower and an MTP layer, all random, and what transformers makes of pictures with it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file
from transformers.convert_slow_tokenizer import bytes_to_unicode
from transformers.video_utils import VideoMetadata

from random_model import MERGES, ORDINARY_TOKENS, TOKENS, make_config, random_weight
from small_window import window_masks

VISION_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>", "<|video_pad|>"]
IDS = {token: index for index, token in enumerate(TOKENS + VISION_TOKENS)}
PATCHES = {"patch_size": 16, "merge_size": 2, "image_mean": [0.5] * 3, "image_std": [0.5] * 3}

Video = tuple[Any, float]  # Frames, and how many make a second.


def image_processor(max_tokens: int = 16384) -> Any:
    size = {"shortest_edge": 65536, "longest_edge": max_tokens * 1024}
    return transformers.Qwen2VLImageProcessor(size=size, **PATCHES)


def video_processor() -> Any:
    size = {"shortest_edge": 4096, "longest_edge": 25165824}
    return transformers.Qwen3VLVideoProcessor(size=size, cap_pixels_per_frame=False, **PATCHES)


def metadata(video: Video) -> VideoMetadata:
    return VideoMetadata(total_num_frames=len(video[0]), fps=video[1])


def _config() -> Any:
    text = make_config(num_attention_heads=4, linear_num_value_heads=4, mtp_num_hidden_layers=1)
    tower = {"depth": 2, "hidden_size": 144, "num_heads": 2, "intermediate_size": 272, "num_position_embeddings": 144}
    return transformers.Qwen3_5Config(
        text_config=text.to_dict(),
        vision_config=tower | {"out_hidden_size": text.hidden_size},
        vision_start_token_id=IDS["<|vision_start|>"],
        vision_end_token_id=IDS["<|vision_end|>"],
        image_token_id=IDS["<|image_pad|>"],
        video_token_id=IDS["<|video_pad|>"],
    )


class SeeingModel:
    def __init__(self) -> None:
        self.model = transformers.Qwen3_5ForConditionalGeneration(_config()).eval().requires_grad_(False)
        self.generator = torch.Generator().manual_seed(0)
        for name, weight in self.model.named_parameters():
            values = random_weight(name, weight.flatten(1).shape if weight.dim() == 5 else weight.shape, self.generator)
            plain_norm = "visual" in name and "norm" in name and name.endswith("weight")
            weight.copy_((values + plain_norm).reshape(weight.shape).bfloat16())
        self.model.lm_head.weight[len(ORDINARY_TOKENS) :] = 0  # So that greedy replies hold no placeholders.

        vocabulary = {token: IDS[token] for token in TOKENS}
        tokenizer = transformers.Qwen2Tokenizer(vocab=vocabulary, merges=MERGES)
        tokenizer.add_tokens(TOKENS[len(ORDINARY_TOKENS) :] + VISION_TOKENS, special_tokens=True)
        self.processor = transformers.Qwen3VLProcessor(image_processor(), tokenizer, video_processor())

    def save(self, folder: Path) -> None:
        """transformers has no MTP layer, so the first attention layer stands in for one."""
        weights = dict(self.model.named_parameters())
        layer = self.model.model.language_model.layers[1]
        weights |= {f"mtp.layers.0.{name}": weight for name, weight in layer.named_parameters()}
        width = self.model.config.text_config.hidden_size
        weights["mtp.fc.weight"] = random_weight("fc", torch.Size([width, 2 * width]), self.generator)
        for norm in "norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden":
            weights[f"mtp.{norm}.weight"] = torch.zeros(width)
        save_file({name: weight.bfloat16() for name, weight in weights.items()}, folder / "model.safetensors")
        self.model.config.save_pretrained(folder)
        self.processor.tokenizer.backend_tokenizer.save(str(folder / "tokenizer.json"))

    def logprobs(
        self,
        prompt: str,
        reply: list[list[int]],
        images: Sequence[Any] = (),
        videos: Sequence[Video] = (),
        windowed: bool = False,
    ) -> tuple[int, torch.Tensor]:
        """The prompt's length, and the log-probabilities of the reply's tokens, which are given by their bytes."""
        clips = {"videos": [frames for frames, _ in videos], "video_metadata": list(map(metadata, videos))}
        inputs = self.processor(
            text=prompt, images=list(images) or None, return_tensors="pt", **(clips if videos else {})
        )
        length = inputs["input_ids"].shape[1]
        letters = bytes_to_unicode()
        ids = torch.tensor([[IDS["".join(letters[byte] for byte in token)] for token in reply]])
        tails = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "mm_token_type_ids": torch.zeros_like(ids)}
        for name, tail in tails.items():
            inputs[name] = torch.cat([inputs[name], tail], 1)
        if windowed:
            inputs["position_ids"] = self.model.model.get_rope_index(**inputs)[0]
            inputs["attention_mask"] = window_masks(length + len(reply))
        logits = self.model(**inputs, use_cache=False).logits[0, length - 1 : -1, : len(IDS)]
        return length, logits.log_softmax(-1).gather(1, ids.T)[:, 0]
