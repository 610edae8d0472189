"""Flags for a small --kvmem window, and the attention masks with which transformers computes the same."""

from typing import Any

import torch

PAGE = 64
# A pool of 16 pages gives a window of 14 and chunks of one page, which start where the exact part ends.
POOL = ("--kvmem", "--kv-capacity", 16 * PAGE, "--max-context", 2048, "--kv-dtype", "f16")
WINDOW_PAGES = 14
EXACT_TOKENS = WINDOW_PAGES * PAGE - 1


def window_masks(length: int) -> dict[str, Any]:
    """Without retrieval."""
    index = torch.arange(length)
    first_recent_page = ((index - EXACT_TOKENS) // PAGE + 2).clamp(min=0)
    page = (index // PAGE)[None, :]
    visible = (index[None, :] <= index[:, None]) & ((page == 0) | (page >= first_recent_page[:, None]))
    return {"full_attention": torch.where(visible, 0.0, -torch.inf)[None, None], "linear_attention": None}
