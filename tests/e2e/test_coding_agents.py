"""The real Claude Code and Codex do a task through `tandem launch`, against a model that follows a script.

They come from their makers' pinned packages, and get an empty environment, a home folder of their own and no network
but loopback.
"""

import ctypes
import fcntl
import json
import os
import socket
import struct
import subprocess
import sys

import pytest

from acting_model import AGENT_ID, Line, call, prompter_for, save_acting_model
from server import PROGRAMS, TIMEOUT_SECONDS, serve

PACKAGES = ["claude-agent-sdk==0.2.205", "openai-codex-cli-bin==0.169.0"]
WINDOW = 98_304
SLACK = 128  # The tokens that a turn may read again.
PATCH = "*** Begin Patch\n*** Update File: greeting.txt\n@@\n-hello\n+goodbye\n*** End Patch"


def claude_lines(project):
    file = f"{project}/greeting.txt"
    return [
        Line("read", call("Read", file_path=file)),
        Line("edit", call("Edit", old_string="hello", new_string="goodbye", file_path=file), "read"),
        Line("run", call("Bash", description="Copy", command=f"cd {project} && cp greeting.txt copy.txt"), "edit"),
        Line("load", call("ToolSearch", query="select:NotebookEdit", max_results=1), "run"),
        Line(
            "delegate",
            call("Agent", description="Look", prompt="Say that all is well.", run_in_background=False),
            "load",
        ),
        Line("helper", "All is well."),
        Line("done", "It is done.", "delegate"),
        Line("resumed", "Still done.", "done"),
        Line("summary", "<summary>The greeting was changed.</summary>", "resumed"),
        Line("compacted", "I remember."),
    ]


CODEX_LINES = [
    Line("cat", call("exec_command", cmd="cat greeting.txt")),
    Line("patch", call("apply_patch", input=PATCH), "cat"),
    Line("search", call("tool_search", query="spawn agent"), "patch"),
    Line("spawn", call("multi_agent_v1__spawn_agent", message="Say that all is well."), "search"),
    Line("wait", call("multi_agent_v1__wait_agent", targets=[AGENT_ID], timeout_ms=300_000), "spawn", "(spawn)"),
    Line("scout", "All is well."),
    Line("copy", call("exec_command", cmd="cp greeting.txt copy.txt"), "wait"),
    Line("finished", "It is done.", "copy"),
    Line("again", "Still done.", "finished"),
    Line("handover", "The greeting was changed.", "again"),
    Line("onward", "I remember."),
]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The folders for the PATH."""
    folder = tmp_path_factory.mktemp("agents")
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile", "--target", folder]
    subprocess.run([*install, *PACKAGES], check=True)
    return f"{folder}/claude_agent_sdk/_bundled:{folder}/codex_cli_bin/bin"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@pytest.fixture(scope="module")
def model(tmp_path_factory, project):
    folder = tmp_path_factory.mktemp("actor")
    return folder, save_acting_model(folder, claude_lines(project) + CODEX_LINES)


@pytest.fixture
def loopback_only(programs, model):
    """Moves this thread, and so all that it starts, into an empty network. Its arguments download first."""
    libc, new_network, set_interface_flags, up = ctypes.CDLL(None), 0x40000000, 0x8914, 1
    outside = os.open("/proc/thread-self/ns/net", os.O_RDONLY)
    if libc.unshare(new_network) != 0:
        pytest.skip("A network of its own needs root.")
    with socket.socket() as handle:
        fcntl.ioctl(handle, set_interface_flags, struct.pack("16sH22x", b"lo", up))
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    yield
    assert libc.setns(outside, new_network) == 0
    os.close(outside)


@pytest.fixture
def prompter(loopback_only, model, project):
    (project / "greeting.txt").write_text("hello\n")
    (project / "copy.txt").unlink(missing_ok=True)
    flags = ["--tp", 1, "--max-context", WINDOW, "--model-id", "actor", "--chat-template", "qwen3.8", "--greedy"]
    with serve(model[0], *flags) as server, prompter_for(server.url, model[1]) as running:
        yield running


@pytest.fixture
def launch(programs, prompter, project, tmp_path):
    def run(agent, cues, *arguments, **variables):
        prompter.cues = list(cues)
        result = subprocess.run(
            [PROGRAMS / "tandem", "launch", agent, "--url", prompter.url, "--", *arguments],
            env={"PATH": f"{programs}:/usr/bin:/bin", "HOME": str(tmp_path), **variables},
            cwd=project,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        assert (result.returncode, prompter.failures, prompter.cues) == (0, [], []), (
            result.stdout[-2000:] + result.stderr
        )
        return result

    return run


def assert_nothing_is_read_twice(lines, turns):
    for line in lines:
        if line.follows:
            before = turns[line.follows]
            assert turns[line.name].cached_tokens >= before.prompt_tokens + before.reply_tokens - SLACK, line.name


def write_own_settings(path, text):
    """The user's, which `launch` must override and leave alone."""
    path.parent.mkdir()
    path.write_text(text)
    return path


def sent(turn):
    return json.dumps(turn.request)


def test_claude_code(launch, prompter, project, tmp_path):
    *task, resumed, summary, compacted = lines = claude_lines(project)
    quiet = {"DISABLE_TELEMETRY": "1", "DISABLE_ERROR_REPORTING": "1", "DISABLE_AUTOUPDATER": "1"}
    own = {"env": {"ANTHROPIC_BASE_URL": f"{prompter.url}/elsewhere", "ANTHROPIC_MODEL": "other"}}
    settings = write_own_settings(tmp_path / ".claude/settings.json", json.dumps(own))

    def claude(cues, prompt, *flags):
        flags = "--allowedTools", "Bash,Edit", "--output-format", "stream-json", "--verbose", *flags
        output = launch("claude", cues, "-p", prompt, *flags, ENABLE_TOOL_SEARCH="true", **quiet).stdout
        return [json.loads(line) for line in output.splitlines()]

    events = claude(task, "Change the greeting.")
    assert events[0]["permissionMode"] == "default"
    assert events[-1]["result"] == "It is done."
    assert events[-1]["modelUsage"]["actor"]["contextWindow"] == WINDOW
    assert claude([resumed], "Is it done?", "--continue")[-1]["result"] == "Still done."
    claude([summary], "/compact", "--continue")
    assert claude([compacted], "Do you remember?", "--continue")[-1]["result"] == "I remember."

    turns = prompter.turns
    assert (project / "greeting.txt").read_text() == (project / "copy.txt").read_text() == "goodbye\n"
    assert json.loads(settings.read_text()) == own
    assert "tool_reference" in sent(turns["delegate"])
    assert "All is well." in sent(turns["done"])
    assert "The greeting was changed." in sent(turns["compacted"])
    assert_nothing_is_read_twice(lines, turns)


def test_codex(launch, prompter, project, tmp_path):
    *task, again, handover, onward = CODEX_LINES
    own = 'model = "other"\ncheck_for_update_on_startup = false\nanalytics.enabled = false\n'
    settings = write_own_settings(tmp_path / ".codex/config.toml", own)

    def codex(cues, *words):
        return launch("codex", cues, "exec", "--skip-git-repo-check", "--sandbox", "danger-full-access", *words)

    result = codex(task, "Change the greeting.")
    assert result.stdout == "It is done.\n"
    assert "metadata" not in result.stderr
    assert codex([again], "resume", "--last", "Is it done?").stdout == "Still done.\n"
    compact = "-c", "model_auto_compact_token_limit=1000"
    assert codex([handover, onward], *compact, "resume", "--last", "Do you remember?").stdout == "I remember.\n"

    turns = prompter.turns
    assert (project / "greeting.txt").read_text() == (project / "copy.txt").read_text() == "goodbye\n"
    assert settings.read_text().startswith(own)  # Codex itself may note that it trusts the project.
    records = "".join(path.read_text() for path in tmp_path.glob(".codex/sessions/**/*.jsonl"))
    assert f'"model_context_window":{WINDOW * 95 // 100}' in records  # It holds back 5%.
    assert "All is well." in sent(turns["copy"])
    assert "The greeting was changed." in sent(turns["onward"])
    assert_nothing_is_read_twice(CODEX_LINES, turns)
