#!/usr/bin/env python3
"""Measures what a screenshot costs a server that runs with --vision, beyond the reading of its tokens.

That is the time of a one-token reply to a new picture, less that of a reply to a new text of as many tokens. It covers
the upload, decoding, resizing and the tower. It needs the `pillow` and `requests` packages.
"""

import argparse
import base64
import io
import json
import random
import statistics
import time
from typing import Any

import requests
from PIL import Image, ImageDraw

TIMEOUT_SECONDS = 600
WORDS = ["value", "index", "result", "data", "size", "name", "item", "count", "shape", "array", "state", "order"]
LINE_PIXELS = 18


def screenshot(width: int, height: int, kind: str) -> str:
    """A new page full of coloured text, as a data URL."""
    image = Image.new("RGB", (width, height), "#1e1e1e")
    draw = ImageDraw.Draw(image)
    for top in range(0, height, LINE_PIXELS):
        line = " ".join(random.choices(WORDS, k=random.randint(1, max(1, width // 40))))
        draw.text((8, top), line, fill=random.choice(["#d4d4d4", "#9cdcfe", "#ce9178"]), font_size=14)
    file = io.BytesIO()
    image.save(file, kind)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"


def timed_reply(url: str, **body: Any) -> tuple[float, int]:
    """Milliseconds, and the prompt's tokens."""
    data = json.dumps(body | {"max_tokens": 1})
    start = time.perf_counter()
    response = requests.post(url, data=data, headers={"Content-Type": "application/json"}, timeout=TIMEOUT_SECONDS)
    milliseconds = 1000 * (time.perf_counter() - start)
    if not response.ok:
        raise SystemExit(response.text)
    return milliseconds, response.json()["usage"]["prompt_tokens"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--url", default="http://127.0.0.1:8080")
    parser.add_argument("--width", type=int, default=1920)
    parser.add_argument("--height", type=int, default=1080)
    parser.add_argument("--format", choices=["png", "jpeg", "webp"], default="png")
    parser.add_argument("--repeats", type=int, default=7)
    options = parser.parse_args()

    picture_times, text_times = [], []
    for _ in range(options.repeats):
        part = {"type": "image_url", "image_url": {"url": screenshot(options.width, options.height, options.format)}}
        messages = [{"role": "user", "content": [part]}]
        milliseconds, tokens = timed_reply(options.url + "/v1/chat/completions", messages=messages)
        picture_times.append(milliseconds)
        text_times.append(timed_reply(options.url + "/v1/completions", prompt=random.choices(range(256), k=tokens))[0])
    picture, text = statistics.median(picture_times), statistics.median(text_times)
    print(f"{tokens} tokens: {picture:.0f} ms as a picture, {text:.0f} ms as text, {picture - text:.0f} ms more")


if __name__ == "__main__":
    main()
