"""What the panel and the terminal are tested with: with thinking it says ANSWER, and without it never ends."""

from pathlib import Path

from scripted_model import save_scripted_model

REASONING = "I weigh <b>this</b>."
CODE = "def add(a, b):\n    return a < b and '<i>'"
TAGS = ["<script>window.ran = 1</script>", '<img src="x" onerror="window.ran = 1">']
PIECES = [
    "## Title\n\nSome **bold",
    " words**.\n\n```python\n",
    f"{CODE}\n```\n\n| a | b |\n|---|--:|\n| 1 | 2 |\n\n",
    f"{TAGS[0]}\n\nInline <code>{TAGS[1]}</code>\n\n",
    "[bad](javascript:window.ran=1) [good](http://localhost/page) ![far](http://localhost/far.png) \x1b[2J end",
]
ANSWER = "".join(PIECES)


def save_talking_model(folder: Path) -> None:
    thinking = ["<think>\n", f"{REASONING}\n</thi", "nk>\n\n", *PIECES, "<|im_end|>"]
    save_scripted_model(folder, [thinking, ["</think>\n\n", "tick ", "tock ", "tick "]])
