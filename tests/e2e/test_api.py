"""The program as clients and operators meet it. The model is random, so replies are compared with each other."""

import json
import re
import signal
import socket
import subprocess

import pytest
import requests

from random_model import make_model, save_folder
from server import EXTRA_FLAGS, LAUNCH, TIMEOUT_SECONDS, serve

CHAT = "/v1/chat/completions"
CONTEXT = 256
HELLO = {
    "messages": [{"role": "user", "content": "hello"}],
    "enable_thinking": False,
    "max_tokens": 40,
    "ignore_eos": True,
    "seed": 1,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    save_folder(make_model(query_group=4, value_group=1, tied=False), path)
    return path


@pytest.fixture(scope="module")
def server(folder):
    with serve(folder, "--model-id", "random", "--max-context", CONTEXT) as running:
        yield running


def open_stream(url, **body):
    response = requests.post(url + CHAT, json=body | {"stream": True}, stream=True, timeout=TIMEOUT_SECONDS)
    assert response.ok, response.text
    return response


def events(response):
    *lines, last = (line[6:] for line in response.iter_lines(chunk_size=None) if line.startswith(b"data: "))
    assert last == b"[DONE]"
    return [json.loads(line) for line in lines]


def content(reply):
    return reply["choices"][0]["message"]["content"]


def command(*words):
    return [str(word) for word in (*LAUNCH, "--worker-metrics-port", 0, *EXTRA_FLAGS, *words)]


def test_a_stream_says_what_the_whole_reply_says(server):
    whole = server.post(CHAT, **HELLO)
    *chunks, last = events(open_stream(server.url, **HELLO, stream_options={"include_usage": True}))
    assert "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks) == content(whole)
    assert chunks[-1]["choices"][0]["finish_reason"] == "length"
    assert last["usage"] == whole["usage"]
    assert last["timings"]["predicted_n"] == 40


def test_the_seed_decides_the_reply(server):
    first, again, other = (content(server.post(CHAT, **HELLO | {"seed": seed})) for seed in (1, 1, 2))
    assert first == again != other


def test_a_chat_is_the_completion_of_its_template(server):
    settings = {"temperature": 0, "presence_penalty": 0, "max_tokens": 20, "ignore_eos": True}
    prompt = server.post("/apply-template", **HELLO)["prompt"]
    ids = server.post("/tokenize", content=prompt)["tokens"]
    assert server.post("/detokenize", tokens=ids)["content"] == prompt
    completion = server.post("/v1/completions", prompt=ids, **settings)
    assert completion["choices"][0]["text"] == content(server.post(CHAT, **HELLO | settings))


def test_a_stop_string_ends_the_reply_before_it(server):
    text = content(server.post(CHAT, **HELLO))
    stop = text[20:23]
    reply = server.post(CHAT, **HELLO, stop=stop)
    assert (content(reply), reply["choices"][0]["finish_reason"]) == (text[: text.index(stop)], "stop")


def test_the_output_limit_is_clamped_to_the_published_window(server):
    (card,) = server.get("/v1/models")["data"]
    assert (card["id"], card["max_model_len"]) == ("random", CONTEXT)
    assert server.post(CHAT, **HELLO | {"max_tokens": 10**12})["usage"]["total_tokens"] == CONTEXT


def test_overflow_is_worded_so_that_agents_compact(server):
    response = requests.post(server.url + "/v1/completions", json={"prompt": [1] * 300}, timeout=TIMEOUT_SECONDS)
    error = response.json()["error"]
    assert (response.status_code, error["code"]) == (400, "context_length_exceeded")
    assert error["message"] == "prompt is too long: 300 tokens > 256 maximum (maximum context length is 256 tokens)"


def test_a_full_queue_is_a_429_until_a_client_leaves(folder):
    endless = HELLO | {"max_tokens": -1}
    with serve(folder, "--max-concurrency", 1, "--max-pending-requests", 1, "--max-context", 32768) as server:
        with open_stream(server.url, **endless):
            waiting = open_stream(server.url, **HELLO)
            refused = requests.post(server.url + CHAT, json=HELLO, timeout=TIMEOUT_SECONDS)
            assert (refused.status_code, refused.headers["Retry-After"]) == (429, "1")
        assert events(waiting)[-1]["timings"]["predicted_n"] == 40


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "SIGINT"])
def test_a_signal_lets_the_open_stream_finish(folder, stop):
    words = command(folder, "--port", 0, "--max-context", 1024)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert process.stderr is not None
            url = next(found[1] for line in process.stderr if (found := re.search(r"Ready at (\S+)/v1", line)))
            stream = open_stream(url, **HELLO | {"max_tokens": 300})
            process.send_signal(stop)
            assert events(stream)[-1]["timings"]["predicted_n"] == 300
            assert process.wait(TIMEOUT_SECONDS) == 0
        finally:
            process.kill()


def assert_fails(code, mention, *words):
    result = subprocess.run(command(*words), capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)
    assert result.returncode == code, result.stderr
    assert mention in result.stderr


def test_a_start_that_cannot_succeed_says_why(folder):
    assert_fails(2, "--kv-dtype", folder, "--kv-dtype", "fp4")
    assert_fails(1, "missing.gguf", folder / "missing.gguf", "--port", 0)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_fails(1, "--port", folder, "--port", taken.getsockname()[1])
