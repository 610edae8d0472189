"""How the programs behave toward the host that they run on."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest
import requests

from reciting_model import prompt_before, recital, save_reciting_model
from server import LAUNCH, PROGRAMS, Server, eventually, free_port, serve

REQUEST = {"prompt": prompt_before(1), "max_tokens": 3, "temperature": 0}
SMALL = "--backend", "cpu", "--tp", "1"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_reciting_model(tmp_path_factory.mktemp("model"))


@contextlib.contextmanager
def start(model, *flags, **options):
    """As `serve`, but with the options of Popen, and without waiting."""
    port = free_port()
    command = [*LAUNCH, model, *SMALL, "--port", port, "--worker-metrics-port", 0, "--max-context", 1024, *flags]
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            yield Server(port, process, process.stderr)
        finally:
            process.kill()


@pytest.mark.parametrize("command", [["tandem", "--version"], ["tandem-worker", "--list-devices"]])
def test_no_library_is_looked_for_in_the_current_folder(command):
    environment = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    run = subprocess.run(
        [PROGRAMS / command[0], *command[1:]], env=environment | {"LD_DEBUG": "libs"}, capture_output=True, text=True
    )
    tried = re.findall(r"trying file=(.*)", run.stderr)
    assert tried
    assert [path for path in tried if not path.startswith("/")] == []


def test_logs_that_nobody_reads_hold_up_neither_requests_nor_the_exit(model, tmp_path):
    os.mkfifo(tmp_path / "log")
    unread = os.open(tmp_path / "log", os.O_RDONLY | os.O_NONBLOCK)
    flags = "--request-log-jsonl", tmp_path / "log", "--request-log-text"
    with start(model, *flags, stderr=subprocess.PIPE) as server, requests.Session() as session:
        assert eventually(server.is_healthy)
        for _ in range(300):  # Over 64 KiB for each pipe.
            assert session.get(server.url + "/" + "x" * 300, timeout=10).status_code == 404
            assert session.post(server.url + "/v1/completions", json=REQUEST | {"max_tokens": 1}, timeout=60).ok
        server.process.terminate()
        assert server.process.wait(60) == 0
    os.close(unread)


def test_logs_keep_a_clients_text_as_text_and_private_and_in_whole_lines(model, tmp_path):
    log, padding = tmp_path / "log", 1 << 20
    log.write_text("\n" * padding)  # So that a limit on a file's size reaches no other file.
    log.chmod(0o644)
    with serve(model, *SMALL, "--request-log-jsonl", log, "--request-log-text") as server:
        assert log.stat().st_mode & 0o777 == 0o600
        requests.post(server.url + "/v1/responses", json={"input": "", "previous_response_id": "a\nb\x1bc\x9bd"})
        assert eventually(lambda: r"a\nb\u001bc\u009bd" in server.log())

        room = resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (padding + 50, room[1]))
        assert server.post("/v1/completions", **REQUEST)["choices"][0]["text"] == recital(1, 3)
        assert eventually(lambda: "loses lines" in server.log())
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, room)
        last = server.post("/v1/completions", **REQUEST)["id"]
    assert json.loads(log.read_text())["id"] == last


def test_choices_that_can_never_fit_are_refused_for_good(model):
    with serve(model, *SMALL, "--max-concurrency", 1, "--max-pending-requests", 2) as server:
        replies = [requests.post(server.url + "/v1/completions", json=REQUEST | {"n": n}) for n in (3, 4)]
    assert [reply.status_code for reply in replies] == [200, 400]


def test_a_signal_while_the_workers_start_leaves_no_folder(model, tmp_path):
    shutil.copy(PROGRAMS / "tandem", tmp_path)
    (tmp_path / "tandem-worker").write_text(f"#!/bin/sh\ntouch {tmp_path}/started\nexec sleep 10\n")
    (tmp_path / "tandem-worker").chmod(0o755)
    with tempfile.TemporaryDirectory() as folder:  # Short enough for a socket's path.
        command = [tmp_path / "tandem", "serve", model, *SMALL, "--port", "0"]
        process = subprocess.Popen(command, env=os.environ | {"TMPDIR": folder}, start_new_session=True)
        assert eventually((tmp_path / "started").exists)
        assert list(Path(folder).iterdir())
        os.killpg(process.pid, signal.SIGTERM)
        assert process.wait(60) == -signal.SIGTERM
        assert list(Path(folder).iterdir()) == []


def test_flags_without_effect_say_so(model):
    command = [PROGRAMS / "tandem", "run", model, *SMALL, "--max-context", "256", "--prompt", "a", "--max-tokens", "1"]
    flags = ["--spec", "off", "--mtp", "absent.gguf", "--mtp-as-stored", "--no-cuda-graph", "--update-model"]
    log = subprocess.run(command + flags, capture_output=True, text=True, check=True).stderr
    assert re.findall(r"(--[a-z-]+) .*no effect", log) == [
        "--update-model",
        "--mtp",
        "--mtp-as-stored",
        "--no-cuda-graph",
    ]
