"""--sleep-after frees the cards while the server is idle."""

import shutil

import psutil
import pytest
import requests

from reciting_model import prompt_before, recital, save_reciting_model
from server import TIMEOUT_SECONDS, eventually, serve

SOON = "--sleep-after", 0.005
REQUEST = {"prompt": [7] * 300 + prompt_before(1), "max_tokens": 5, "temperature": 0, "presence_penalty": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_reciting_model(tmp_path_factory.mktemp("model"))


def await_sleep(server):
    assert eventually(lambda: server.get("/status")["sleeping"])


def ask(server):
    return requests.post(server.url + "/v1/completions", json=REQUEST, timeout=TIMEOUT_SECONDS)


def test_only_a_request_wakes_it_and_conversations_are_kept(model, tmp_path):
    with serve(model, *SOON, "--cache-dir", tmp_path, "--pending-timeout-ms", 50) as server:
        assert ask(server).ok
        await_sleep(server)
        assert server.is_healthy()
        assert server.metric("tandem_sleeping") == 1
        assert server.get("/v1/models")["data"]
        assert server.post("/tokenize", content="1")["tokens"]
        assert server.get("/status")["workers"] == psutil.Process(server.process.pid).children() == []

        reply = ask(server).json()
        assert reply["choices"][0]["text"] == recital(1, 5)
        assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] >= 256
        assert server.metric("tandem_worker_restarts_total") == 0

        await_sleep(server)
        wakes = server.log().count("Waking up")
        server.process.terminate()
        assert server.process.wait(TIMEOUT_SECONDS) == 0
        assert server.log().count("Waking up") == wakes
        assert "may be missing" not in server.log()


def test_a_wake_that_fails_is_tried_again_but_never_with_other_weights(model, tmp_path):
    weights = shutil.copytree(model, tmp_path / "model") / "model.safetensors"
    with serve(weights.parent, *SOON) as server:
        await_sleep(server)
        hidden = weights.rename(tmp_path / "hidden")
        refused = ask(server)
        assert refused.status_code == 503
        assert str(weights.parent) in refused.text
        hidden.rename(weights)
        assert ask(server).json()["choices"][0]["text"] == recital(1, 5)

        await_sleep(server)
        weights.write_bytes(weights.read_bytes()[:-1] + b"\0")
        assert "has changed" in ask(server).text
        assert server.process.wait(TIMEOUT_SECONDS) == 1
