"""Seeded pictures and videos, as files and as the parts of a request."""

import base64
import io
import shutil
import subprocess
from pathlib import Path
from typing import Any

import numpy as np
import pytest
from PIL import Image


def pixels(width: int, height: int, seed: int = 0, channels: int = 3) -> Any:
    """Coloured tiles under noise: patches differ from each other, and any error of resampling shows."""
    dice = np.random.default_rng(seed)
    tiles = dice.integers(0, 192, (height // 24 + 1, width // 24 + 1, channels)).repeat(24, 0).repeat(24, 1)
    return (tiles[:height, :width] + dice.integers(0, 64, (height, width, channels))).astype(np.uint8)


def saved(image: Any, kind: str = "png", **options: Any) -> bytes:
    """Takes a Pillow image or an array."""
    file = io.BytesIO()
    (image if isinstance(image, Image.Image) else Image.fromarray(image)).save(file, kind, **options)
    return file.getvalue()


def ffmpeg(*arguments: object, stdin: bytes = b"") -> bytes:
    if not shutil.which("ffmpeg"):
        pytest.skip("FFmpeg is not installed.")
    command = ["ffmpeg", "-v", "error", "-y", *map(str, arguments)]
    return subprocess.run(command, input=stdin, stdout=subprocess.PIPE, check=True).stdout


def video(path: Path, frames: Any, rate: object, codec: str = "png") -> bytes:
    """The default codec is lossless. The path's suffix chooses the container."""
    size = f"{frames.shape[2]}x{frames.shape[1]}"
    raw = ("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", size, "-r", rate)
    ffmpeg(*raw, "-i", "-", "-c:v", codec, path, stdin=frames.tobytes())
    return path.read_bytes()


def data_url(file: bytes, kind: str = "image/png") -> str:
    return f"data:{kind};base64,{base64.b64encode(file).decode()}"


def image_part(file: bytes | str) -> dict[str, Any]:
    """For Chat Completions, from a file's bytes or a URL."""
    return {"type": "image_url", "image_url": {"url": file if isinstance(file, str) else data_url(file)}}


def video_part(file: bytes) -> dict[str, Any]:
    return {"type": "video_url", "video_url": {"url": data_url(file, "video/mp4")}}


def text_part(text: str) -> dict[str, Any]:
    return {"type": "text", "text": text}


def user(*parts: dict[str, Any]) -> dict[str, Any]:
    return {"role": "user", "content": list(parts)}
