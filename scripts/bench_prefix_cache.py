#!/usr/bin/env python3
"""Measures the time to the first token of a long conversation's next turn, from the GPU, host memory and the disk.

Usage: scripts/bench_prefix_cache.py [options] -- scripts/launch-tp2.sh MODEL [flags]

It starts the server twice and reads the conversation cold only once. It needs the `requests` package.
"""

import argparse
import contextlib
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import requests

TIMEOUT_SECONDS = 900
WORDS = ["value", "index", "result", "data", "size", "name", "item", "count", "shape", "array", "state", "order"]
TIERS = ("host", "disk")


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit("The server did not get there in time.")
        time.sleep(0.02)


class Server:
    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}"

    def post(self, route: str, **body: Any) -> Any:
        response = requests.post(self.url + route, json=body, timeout=TIMEOUT_SECONDS)
        if not response.ok:
            raise SystemExit(response.text)
        return response.json()

    def metric(self, name: str) -> float:
        lines = requests.get(self.url + "/metrics", timeout=10).text.splitlines()
        return next(float(line.split()[-1]) for line in lines if line.startswith(name + " "))

    def bytes_read(self, tier: str) -> float:
        return self.metric(f'tandem_prefix_cache_read_bytes_total{{tier="{tier}"}}')

    def settle(self) -> None:
        time.sleep(0.1)
        wait_until(lambda: self.metric("tandem_requests_running") + self.metric("tandem_prefix_cache_copying") == 0)

    def text_of(self, tokens: int, seed: int) -> str:
        words = " ".join(random.Random(seed).choices(WORDS, k=tokens))
        ids = self.post("/tokenize", content=words)["tokens"][:tokens]
        return str(self.post("/detokenize", tokens=ids)["content"])


@contextlib.contextmanager
def serve(command: list[str]) -> Iterator[Server]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    process = subprocess.Popen([*command, "--port", str(port), "--worker-metrics-port", "0"])
    server = Server(port)

    def is_ready() -> bool:
        if process.poll() is not None:
            raise SystemExit("The server did not start.")
        with contextlib.suppress(requests.RequestException):
            return bool(requests.get(server.url + "/health", timeout=10).ok)
        return False

    try:
        wait_until(is_ready)
        yield server
    finally:
        process.terminate()
        process.wait()


def take_turn(server: Server, label: str, messages: list[dict[str, str]], tokens: int) -> None:
    """Adds a user message of that length, times a reply of one token, and adds a stand-in for the reply."""
    messages.append({"role": "user", "content": server.text_of(tokens, len(messages))})
    server.settle()
    before = {tier: server.bytes_read(tier) for tier in TIERS}
    start = time.perf_counter()
    timings = server.post("/v1/chat/completions", messages=messages, max_tokens=1)["timings"]
    elapsed = 1000 * (time.perf_counter() - start)
    copied = ", ".join(f"{(server.bytes_read(tier) - before[tier]) / 2**20:.0f} MiB from {tier}" for tier in TIERS)
    print(
        f"{label}: first token after {elapsed:.0f} ms, {elapsed - timings['prompt_ms']:.0f} of them outside the engine;"
        f" {timings['cache_n']} tokens cached, {timings['prompt_n']} read; {copied}",
        flush=True,
    )
    messages.append({"role": "assistant", "content": "Done."})


def clear_gpu(server: Server, capacity: int) -> None:
    """A prompt gets all its pages before it is read, so one that fills the pool can be cancelled at once."""
    server.settle()
    body = {"prompt": [1] * (capacity - 1), "max_tokens": 1, "echo": True, "stream": True}
    with requests.post(server.url + "/v1/completions", json=body, stream=True, timeout=TIMEOUT_SECONDS):
        wait_until(lambda: server.metric("tandem_requests_running") > 0)
    server.post("/v1/completions", prompt=[1], max_tokens=1)  # Waits out the chunk that was under way.


def drop_from_page_cache(folder: Path) -> None:
    for path in folder.glob("*/*"):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cached", type=int, default=85000, help="tokens in the conversation")
    parser.add_argument("--new", type=int, default=200, help="tokens that each turn adds")
    parser.add_argument("--folder", help="a folder on the disk to measure; the default is the temporary one")
    parser.add_argument("command", nargs="+", help="the command that starts the server")
    options = parser.parse_args()
    capacity = (options.cached * 5 // 4 + 16 * options.new) // 64 * 64
    new = max(options.new - 20, 1)  # The template and the stand-in reply add the rest.

    with tempfile.TemporaryDirectory(dir=options.folder) as folder:
        sizes = ["--max-context", str(capacity), "--kv-capacity", str(capacity)]
        command = [*options.command, *sizes, "--cache-dir", folder]
        messages: list[dict[str, str]] = []
        with serve(command) as server:
            take_turn(server, "cold", messages, options.cached)
            for _ in range(3):
                take_turn(server, "GPU", messages, new)
            for _ in range(2):
                clear_gpu(server, capacity)
                take_turn(server, "host", messages, new)
        drop_from_page_cache(Path(folder))
        with serve(command) as server:
            take_turn(server, "disk", messages, new)


if __name__ == "__main__":
    main()
