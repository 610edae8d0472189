"""`tandem chat` and `tandem run`."""

import contextlib
import json
import os
import pty
import re
import select
import signal
import socket
import subprocess

import pytest

from server import EXTRA_FLAGS, PROGRAMS, TIMEOUT_SECONDS, serve
from talking_model import ANSWER, REASONING, save_talking_model

KEY = "open-sesame"
TANDEM = PROGRAMS / "tandem"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    save_talking_model(path)
    return path


@pytest.fixture(scope="module")
def server(folder):
    with serve(folder, "--max-context", 32768, "--api-key", KEY, "--greedy") as running:
        yield running


@pytest.fixture
def address(server):
    return ["--url", server.url + "/v1", "--api-key", KEY]


@pytest.fixture
def closed_port():
    with socket.socket() as holder:
        holder.bind(("127.0.0.1", 0))
        yield holder.getsockname()[1]


def run(*words, typed="", **variables):
    command, environment = [str(word) for word in words], os.environ | variables
    return subprocess.run(
        command, input=typed, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
    )


def prompt_lengths(result):
    return [int(length) for length in re.findall(r"prompt of (\d+) tokens", result)]


def test_run_prints_only_the_answer_on_stdout(server):
    result = run(TANDEM, "run", "--port", server.url.rpartition(":")[2], "--prompt", "Hi", TANDEM_API_KEY=KEY)
    assert (result.returncode, result.stdout) == (0, ANSWER + "\n")
    assert REASONING in result.stderr
    assert "tok/s" in result.stderr


def test_run_takes_messages_or_standard_input(address, tmp_path):
    messages = [{"role": "user", "content": "Hi"}]
    (tmp_path / "list.json").write_text(json.dumps(messages))
    brief = ["--no-thinking", "--max-tokens", 3]
    results = [
        run(TANDEM, "run", *address, *brief, "--messages", tmp_path / "list.json"),
        run(TANDEM, "run", *address, *brief, "--prompt", "-", typed="Hi"),
        run(TANDEM, "run", *address, *brief, "--messages", "-", typed=json.dumps({"messages": messages})),
    ]
    assert [result.stdout.strip() for result in results] == ["tick tock tick"] * 3
    assert len({prompt_lengths(result.stderr)[0] for result in results}) == 1
    assert "cut off" in results[0].stderr


def test_run_takes_a_question_and_appends_what_is_piped_in(address):
    def length(*words, typed=""):
        return prompt_lengths(run(TANDEM, "run", *address, "--max-tokens", 1, *words, typed=typed).stderr)[0]

    whole = length("--prompt", "Sum it up\n\n1 2 3")
    assert length("Sum it up", typed="1 2 3") == length("--prompt", "Sum it up", typed="\ufeff1 2 3") == whole
    assert length("Sum it up") == length(typed="Sum it up") < whole
    unasked = subprocess.run([TANDEM, "run", *address], stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert unasked.returncode == 2
    assert "give a question" in unasked.stderr


def test_run_names_what_is_wrong(server, address, closed_port):
    cases = {
        "--api-key": run(TANDEM, "run", "--url", server.url, "--prompt", "Hi"),
        "not JSON": run(TANDEM, "run", *address, "--messages", "-", typed="Hi"),
        "list of messages": run(TANDEM, "run", *address, "--messages", "-", typed="3"),
        "role": run(TANDEM, "run", *address, "--messages", "-", typed='[{"role": "cook", "content": "Hi"}]'),
        "cannot read": run(TANDEM, "run", *address, "--messages", "absent.json"),
        str(closed_port): run(TANDEM, "run", "--url", f"127.0.0.1:{closed_port}", "--prompt", "Hi"),
    }
    for words, result in cases.items():
        assert (result.returncode, result.stdout) == (1, "")
        assert words in result.stderr


def test_run_starts_a_server_of_its_own(folder, closed_port):
    question = ["--prompt", "Hi", "--greedy"]
    named = run(TANDEM, "run", folder, "Hi", "--greedy", "--max-context", 1024, *EXTRA_FLAGS)
    settings = {"TANDEM_MODEL": str(folder), "TANDEM_MAX_CONTEXT": "1024", "TANDEM_TP": "1"}
    for_want_of_one = run(TANDEM, "run", "--port", closed_port, *question, **settings)
    for result in (named, for_want_of_one):
        assert (result.returncode, result.stdout) == (0, ANSWER + "\n"), result.stderr


def test_chat_keeps_the_history_until_told_otherwise(address):
    result = run(TANDEM, "chat", *address, typed="Hi\nHi\n/retry\n/new\nHi\n/exit\nHi\n")
    assert (result.returncode, result.stdout) == (0, (ANSWER + "\n") * 4)
    first, second, retried, fresh = prompt_lengths(result.stderr)
    assert first == fresh < second == retried


def test_chat_can_turn_thinking_off(address):
    result = run(TANDEM, "chat", *address, "--max-tokens", 3, typed="/think off\nHi\n")
    assert result.stdout.strip() == "tick tock tick"


@contextlib.contextmanager
def on_terminal(*command):
    """Yields the process, and a function that types and then reads up to some words."""
    ours, theirs = pty.openpty()

    def exchange(keys, words):
        os.write(ours, keys.encode())
        screen = b""
        while words.encode() not in screen:
            assert select.select([ours], [], [], TIMEOUT_SECONDS)[0], screen
            screen += os.read(ours, 1)
        return screen.decode()

    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        try:
            yield process, exchange
        finally:
            process.kill()
            os.close(ours)


def test_on_a_terminal_a_paste_is_one_message_and_escapes_are_harmless(address):
    expected = prompt_lengths(run(TANDEM, "run", *address, "--prompt", "one\n\ttwo é").stderr)
    with on_terminal(TANDEM, "chat", *address) as (process, exchange):
        exchange("", "> ")
        screen = exchange("one\r\ttwo é\r", "cached")
        assert prompt_lengths(screen) == expected
        assert "\ufffd[2J end" in screen
        exchange("", "> ")
        exchange("\x04", "")
        assert process.wait(TIMEOUT_SECONDS) == 0


def test_ctrl_c_stops_the_reply_and_not_the_chat(address):
    with on_terminal(TANDEM, "chat", "--no-thinking", *address) as (process, exchange):
        for _ in range(2):
            exchange("", "> ")
            exchange("Go on\r", "tick tock")
            process.send_signal(signal.SIGINT)
            exchange("", "Stopped.")
        assert process.poll() is None
