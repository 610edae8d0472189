"""A model that plays an agent's part, and a proxy that gives it its cues.

The layers are zeros, so each token depends only on the one before it. A line of the part is a chain of tokens of its
own, apart from the tags. The proxy's `logit_bias` chooses the line at the start and after each tag; Tandem's template,
parser, streams and cache do all the rest.
"""

import contextlib
import http.server
import itertools
import json
import re
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import requests
import tokenizers
import torch

from random_model import make_model, save_folder
from real_vocabulary import make_tokenizer

VOCABULARY = 30_000  # The start of Qwen's, which reads English and code nearly as well as all of it.
THOUGHT_TOKENS = 160
THINK_END, CALL_START = "</think>", "<tool_call>"
AGENT_ID = "AGENT-ID"  # In a line, it stands for the id of the sub-agent that the request mentions.


@dataclass(frozen=True)
class Line:
    name: str
    text: str
    follows: str = ""  # The line whose conversation this one's request continues.
    heard: str = ""  # What its request must hold, where two agents ask at once.

    def tokens(self) -> list[str]:
        thought = [*(f"({self.name} {i})" for i in range(THOUGHT_TOKENS)), f"({self.name})\n", THINK_END]
        if not self.text.startswith(CALL_START):
            return [*thought, f"\n\n{self.text}"]
        return [*thought, f"\n\nNow for {self.name}.\n\n", CALL_START, self.text.removeprefix(CALL_START)]


def call(name: str, **arguments: Any) -> str:
    values = {key: value if isinstance(value, str) else json.dumps(value) for key, value in arguments.items()}
    parameters = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in values.items())
    return f"<tool_call>\n<function={name}>\n{parameters}</function>\n</tool_call>"


def save_acting_model(folder: Path, lines: list[Line]) -> dict[str, dict[int, int]]:
    """Returns the `logit_bias` that cues each line."""
    tokenizer = make_tokenizer(folder, VOCABULARY)
    tokenizer.add_tokens([tokenizers.AddedToken(text, normalized=False) for line in lines for text in line.tokens()])
    model = make_model(
        query_group=1,
        value_group=1,
        tied=False,
        vocab_size=-(-tokenizer.get_vocab_size() // 256) * 256,
        num_hidden_layers=2,
        layer_types=["linear_attention", "full_attention"],
        num_key_value_heads=1,
        linear_num_key_heads=2,
        intermediate_size=256,
        max_position_embeddings=1 << 17,
    )
    for weight in model.parameters():
        weight.zero_()
    generator = torch.Generator().manual_seed(0)
    embedding, head = model.model.embed_tokens.weight, model.lm_head.weight
    tags = {tokenizer.token_to_id(tag) for tag in (THINK_END, CALL_START)}
    biases = {}
    for line in lines:
        chain = [tokenizer.token_to_id(text) for text in (*line.tokens(), "<|im_end|>")]
        for token, following in itertools.pairwise(chain):
            # Random directions are nearly orthogonal. The tokens that may follow a tag share one, and so tie.
            if embedding[token].any():
                head[following] = embedding[token]
            elif not head[following].any():
                head[following] = torch.randn(head.shape[1], generator=generator).sign()
            embedding[token] = head[following]
        biases[line.name] = {chain[0]: 10} | {after: 5 for token, after in itertools.pairwise(chain) if token in tags}
    save_folder(model, folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return biases


@dataclass
class Turn:
    request: dict[str, Any]
    prompt_tokens: int
    cached_tokens: int
    reply_tokens: int


def _last_usage(stream: bytes) -> tuple[int, int, int]:
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    usage = next(found for event in reversed(events) if (found := event.get("response", event).get("usage")))
    if "cache_read_input_tokens" in usage:
        cached = usage["cache_read_input_tokens"]
        return usage["input_tokens"] + cached, cached, usage["output_tokens"]
    return usage["input_tokens"], usage["input_tokens_details"]["cached_tokens"], usage["output_tokens"]


class Prompter(http.server.ThreadingHTTPServer):
    """Passes requests on. Each that asks for a reply gets the first of `cues` that fits, and is kept in `turns`."""

    def __init__(self, server_url: str, biases: dict[str, dict[int, int]]) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.server_url, self.biases = server_url, biases
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.cues: list[Line] = []
        self.turns: dict[str, Turn] = {}
        self.failures: list[str] = []


class _Handler(http.server.BaseHTTPRequestHandler):
    server: Prompter

    def relay(self) -> None:
        prompter, cue = self.server, None
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if self.path.partition("?")[0] in ("/v1/messages", "/v1/responses") and self.command == "POST":
            cue = next((line for line in list(prompter.cues) if line.heard.encode() in body), None)
            if cue is None:
                prompter.failures.append(f"A request came without a cue: {body[-2000:]!r}")
                return self.send_error(400)
            prompter.cues.remove(cue)
            request = json.loads(body)
            body = json.dumps(request | {"logit_bias": prompter.biases[cue.name]}).encode()
        headers = {name: value for name, value in self.headers.items() if name.lower() != "content-length"}
        reply = requests.request(self.command, prompter.server_url + self.path, data=body, headers=headers, timeout=600)
        if not reply.ok:
            prompter.failures.append(f"{self.command} {self.path}: {reply.status_code} {reply.text}")
        elif cue:
            prompter.turns[cue.name] = Turn(request, *_last_usage(reply.content))
        agent = re.search(rb"agent_id\W+([0-9a-f-]{36})", body)
        content = reply.content.replace(AGENT_ID.encode(), agent[1]) if agent else reply.content
        self.send_response(reply.status_code)
        self.send_header("content-type", reply.headers.get("content-type", "text/plain"))
        self.send_header("content-length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_POST = relay


@contextlib.contextmanager
def prompter_for(server_url: str, biases: dict[str, dict[int, int]]) -> Iterator[Prompter]:
    with Prompter(server_url, biases) as prompter:
        threading.Thread(target=prompter.serve_forever).start()
        try:
            yield prompter
        finally:
            prompter.shutdown()
