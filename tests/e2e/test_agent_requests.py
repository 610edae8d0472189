"""What agents and editors send, through the whole server: the cache, files, packed bodies and large requests."""

import base64
import gzip
import io
import json
import os
import resource
import shutil
import string
import zlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
import requests
from matplotlib.figure import Figure

from scripted_model import save_scripted_model
from server import TIMEOUT_SECONDS, eventually, serve

CHAT = "/v1/chat/completions"
WORDS = list(string.ascii_letters + string.digits)  # With the opener, long enough for a checkpoint.
CALL = "\n<function=edit>\n<parameter=old>\na\n</parameter>\n</function>\n</tool_call>"
SCRIPTS = [
    ["<think>\n", *WORDS, "\n</think>\n\n", "<tool_call>", CALL, "<|im_end|>"],
    [WORDS[0] + WORDS[1], "<|im_end|>"],  # With this token, the tokenizer spells the reasoning otherwise.
    ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "middle", "<|file_sep|>", "<|repo_name|>", "<|im_end|>"],
]
EDIT = {"name": "edit", "parameters": {"type": "object"}}
CHANGED = {"all": False, "old": "a"}
HELLO = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 1}
CONTEXT = ("--max-context", 2048)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    save_scripted_model(path, SCRIPTS)
    return path


@pytest.fixture(scope="module")
def server(folder):
    with serve(folder, *CONTEXT, "--max-request-mib", 1) as running:
        yield running


def post(server, data, route=CHAT, **headers):
    return requests.post(server.url + route, data=data, headers=headers, timeout=TIMEOUT_SECONDS)


# Each takes a turn of a tool loop, sends the call back with a default filled in, and returns the tokens in all and
# those that were cached.


def chat_turn(server, history):
    reply = server.post(CHAT, messages=history, tools=[{"type": "function", "function": EDIT}], temperature=0)
    message = reply["choices"][0]["message"]
    message["tool_calls"][0]["function"]["arguments"] = json.dumps(CHANGED)
    history += [message, {"role": "tool", "content": "done"}]
    return reply["usage"]["total_tokens"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def messages_turn(server, history):
    tools = [{"name": "edit", "input_schema": EDIT["parameters"]}]
    reply = server.post("/v1/messages", messages=history, tools=tools, thinking={"type": "adaptive"}, temperature=0)
    reply["content"][-1]["input"] = CHANGED
    result = {"type": "tool_result", "content": "done"}
    history += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
    cached = reply["usage"]["cache_read_input_tokens"]
    return cached + reply["usage"]["input_tokens"] + reply["usage"]["output_tokens"], cached


def responses_turn(server, history):
    reply = server.post("/v1/responses", input=history, tools=[EDIT], temperature=0)
    reply["output"][-1]["arguments"] = json.dumps(CHANGED)
    history += [*reply["output"], {"type": "function_call_output", "output": "done"}]
    return reply["usage"]["total_tokens"], reply["usage"]["input_tokens_details"]["cached_tokens"]


@pytest.mark.parametrize("turn", [chat_turn, messages_turn, responses_turn])
def test_a_changed_call_costs_only_the_call(server, turn):
    history = [{"role": "user", "content": turn.__name__}]
    total, _ = turn(server, history)
    assert turn(server, history)[1] == total - 3


def test_the_models_spelling_outlasts_a_restart(folder, tmp_path):
    history = [{"role": "user", "content": "Go"}]
    with serve(folder, *CONTEXT, "--cache-dir", tmp_path) as server:
        after_first, _ = chat_turn(server, history)
        chat_turn(server, history)
    with serve(folder, *CONTEXT, "--cache-dir", tmp_path) as server:
        assert chat_turn(server, history)[1] > after_first


def test_stop_strings_leave_the_reasoning_alone(server):
    reply = server.post(CHAT, messages=HELLO["messages"], stop=[WORDS[5], "\n"], temperature=0)
    assert reply["choices"][0]["message"]["reasoning_content"] == "".join(WORDS)
    assert reply["choices"][0]["message"]["content"] == "<tool_call>"
    assert reply["usage"]["completion_tokens_details"]["reasoning_tokens"] == len(WORDS) + 1


def test_what_has_no_effect_is_logged_once(server):
    items = [{"type": "web_search_call"}, *HELLO["messages"]]
    for _ in range(2):
        server.post("/v1/responses", input=items, max_output_tokens=1, top_k=5, dry_base=2, text={"verbosity": "low"})
    last = server.post(CHAT, **HELLO)["id"]
    assert eventually(lambda: last in server.log())
    names = ["web_search_call", "dry_base", "text.verbosity", "top_k"]
    assert [server.log().count(name + ", which has no effect") for name in names] == [1, 1, 1, 0]


def test_fill_in_the_middle(server):
    prompt = "<|fim_prefix|>ab<|fim_suffix|>c<|fim_middle|>"
    options = {"temperature": 0, "return_token_ids": True}
    choice = server.post("/v1/completions", prompt="ab", suffix="c", **options)["choices"][0]
    assert (choice["text"], choice["prompt_token_ids"]) == (
        "middle",
        server.post("/tokenize", content=prompt)["tokens"],
    )
    gap = {"input_prefix": "a", "prompt": "b", "input_suffix": "c", "temperature": 0}
    assert server.post("/infill", **gap)["tokens_evaluated"] == len(choice["prompt_token_ids"])
    assert server.post("/infill", **gap, input_extra=[{"filename": "d", "text": "e"}])["content"] == "middle"
    events = post(server, json.dumps(gap | {"stream": True}), "/infill").text.split("data: ")[1:]
    assert "".join(json.loads(event)["content"] for event in events) == "middle"


def pdf_request(text):
    figure = Figure()
    figure.text(0.1, 0.5, text)
    figure.savefig(file := io.BytesIO(), format="pdf")
    part = {"type": "file", "file": {"file_data": base64.b64encode(file.getvalue()).decode()}}
    return json.dumps({"messages": [{"role": "user", "content": [part]}]})


@pytest.mark.skipif(not shutil.which("pdftotext"), reason="pdftotext is not installed")
def test_pdfs(server):
    assert (
        "user\nThe code is 4821.<|im_end|>"
        in post(server, pdf_request("The code is 4821."), "/apply-template").json()["prompt"]
    )
    assert "holds no text" in post(server, pdf_request("")).text


def test_a_slow_file_holds_up_nobody(folder, tmp_path, monkeypatch):
    (tmp_path / "pdftotext").write_text(f"#!/bin/sh\nread line < {tmp_path}/gate\necho Text\n")
    (tmp_path / "pdftotext").chmod(0o755)
    os.mkfifo(tmp_path / "gate")
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    with serve(folder) as server, ThreadPoolExecutor(1) as pool:
        slow = pool.submit(post, server, pdf_request("Slow"), "/apply-template")
        with (tmp_path / "gate").open("w"):  # Opens once the converter waits at its other end.
            assert server.post(CHAT, **HELLO)["choices"]
            assert not slow.done()
        assert "Text" in slow.result().text


def zstd_frame(data, repeats=0):
    """A block that stores `data`, and then blocks of 100,000 spaces each."""
    blocks = [(len(data) << 3, data), *[(100_000 << 3 | 2, b" ")] * repeats, (1, b"")]
    return b"\x28\xb5\x2f\xfd\x00\x50" + b"".join(head.to_bytes(3, "little") + body for head, body in blocks)


def test_packed_bodies(server):
    body = json.dumps(HELLO).encode()
    cases = [
        ("gzip", gzip.compress(body[:9]) + gzip.compress(body[9:] + b" " * 500_000), 200),
        ("deflate", zlib.compress(body), 200),
        ("zstd", zstd_frame(body, 5), 200),
        ("gzip", gzip.compress(body + b" " * (1 << 20)), 413),
        ("zstd", zstd_frame(body, 100_000), 413),
        ("gzip", gzip.compress(body)[:-9], 400),
        ("zstd", zstd_frame(body)[:-9], 400),
        ("zstd", body, 400),
        ("br", body, 415),
    ]
    for encoding, data, status in cases:
        assert post(server, data, **{"Content-Encoding": encoding}).status_code == status, encoding


def test_running_out_of_memory_fails_only_that_request(folder):
    many = b"[" + b"{}," * 6_000_000 + b"{}]"
    with serve(folder) as server:
        server.post(CHAT, **HELLO)
        if "libasan" in "".join(each.path for each in psutil.Process(server.process.pid).memory_maps()):
            pytest.skip("AddressSanitizer ends a process that runs out of memory")
        limit = psutil.Process(server.process.pid).memory_info().data + (100 << 20)
        resource.prlimit(server.process.pid, resource.RLIMIT_DATA, (limit, limit))
        for body in b'{"unknown":' + many + b"}", b'{"content":"' + b"a" * (60 << 20) + b'"}':
            response = post(server, body, "/tokenize")
            assert (response.status_code, "too little memory" in response.text) == (503, True)
            assert server.post(CHAT, **HELLO)["choices"]
