"""Writes the ternary block types that the `gguf` package does not know."""

import numpy as np

Q2_0, PQ2_0, PTQ1_0 = 42, 142, 143
BLOCK_VALUES = {Q2_0: 64, PQ2_0: 128, PTQ1_0: 128}


def _base_three(codes: np.ndarray, width: int) -> np.ndarray:
    """A byte is a base-3 fraction, rounded up. Its digits are `width` values apart."""
    digits = codes.reshape(len(codes), -1, width)
    fraction = sum(digits[:, place] * 3 ** (4 - place) for place in range(digits.shape[1]))
    return np.asarray((fraction * 256 + 242) // 243)


def pack(type_id: int, trits: np.ndarray, scales: np.ndarray) -> np.ndarray:
    """`trits` is [blocks, values] of -1, 0 and 1."""
    codes = trits.astype(np.int64) + 1
    scale_bytes = scales.astype("<f2").reshape(-1, 1).view(np.uint8)
    if type_id == PTQ1_0:
        fields = [_base_three(codes[:, :80], 16), _base_three(codes[:, 80:120], 8), _base_three(codes[:, 120:], 2)]
        return np.hstack([*fields, scale_bytes]).astype(np.uint8)
    return np.hstack([scale_bytes, codes.reshape(len(codes), -1, 4) @ [1, 4, 16, 64]]).astype(np.uint8)
