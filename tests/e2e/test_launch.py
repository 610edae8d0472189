"""`tandem launch`, with small scripts in place of the agents. test_coding_agents.py runs real ones."""

import json
import signal
import subprocess
import sys

import pytest
import requests

from reciting_model import save_reciting_model
from server import EXTRA_FLAGS, PROGRAMS, TIMEOUT_SECONDS, serve

AGENTS = ["claude", "codex", "opencode", "aider"]
KEY = "open-sesame"
MODEL_ID = """it's "$(odd)" `name`"""
REPORTER = f"""#!{sys.executable}
import json, os, sys
def shown(word):
    flag, _, path = word.rpartition("=")
    return [flag, json.load(open(path))] if flag and os.path.isfile(path) else word
variables = {{name: value for name, value in os.environ.items() if name.startswith(("A", "CLAUDE", "OPEN", "TANDEM"))}}
print(json.dumps([[shown(word) for word in sys.argv[1:]], variables]))
sys.exit(7)
"""


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_reciting_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    with serve(model, "--api-key", KEY, "--model-id", MODEL_ID, "--default-reasoning-effort", "low") as running:
        yield running


@pytest.fixture
def install(tmp_path):
    """Puts a script on a PATH of its own, and returns the whole environment."""

    def write(name, script):
        for folder in ("bin", "home", "tmp"):
            (tmp_path / folder).mkdir()
        (tmp_path / "bin" / name).write_text(script)
        (tmp_path / "bin" / name).chmod(0o755)
        places = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
        return {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "TANDEM_API_KEY": KEY} | places

    return write


def run(environment, *words):
    command = [str(word) for word in words]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=TIMEOUT_SECONDS)


@pytest.mark.parametrize("agent", AGENTS)
def test_launch_its_printed_command_and_the_panel_agree(server, install, tmp_path, agent):
    environment = install(agent, REPORTER)
    launch = PROGRAMS / "tandem", "launch", agent, "--url", server.url
    own = "--", "--help", "two words", "--"
    launched = run(environment, *launch, *own)
    arguments, variables = json.loads(launched.stdout)
    assert (launched.returncode, arguments[-3:]) == (7, list(own[1:]))
    assert KEY in variables.values()
    assert KEY not in json.dumps(arguments)
    for setting in (server.url, "1024" if agent != "aider" else "768", "low", "$(odd)"):
        assert setting in launched.stdout
    assert [*(tmp_path / "home").iterdir(), *(tmp_path / "tmp").iterdir()] == []

    script = run(environment, *launch, "--print", *own).stdout
    assert KEY not in script
    assert json.loads(run(environment, "sh", "-c", script).stdout) == [arguments, variables]

    listed = requests.post(server.url + "/agents", json={"url": server.url}, headers={"x-api-key": KEY}, timeout=60)
    assert listed.json()["agents"][AGENTS.index(agent)]["script"] == run(environment, *launch, "--print").stdout


def test_launch_names_what_is_wrong(server, tmp_path):
    launch = PROGRAMS / "tandem", "launch"
    cases = {
        "no codex on the PATH": (1, run({"PATH": str(tmp_path)}, *launch, "codex", "--url", server.url)),
        "--api-key": (1, run({}, *launch, "codex", "--print", "--url", server.url)),
        "opencode": (2, run({}, *launch, "emacs")),
    }
    for words, (code, result) in cases.items():
        assert (result.returncode, result.stdout) == (code, "")
        assert words in result.stderr


def test_a_private_server_outlasts_ctrl_c_and_ends_with_the_agent(model, install):
    script = f"""#!{sys.executable}
import os, signal, urllib.request
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
os.killpg(0, signal.SIGINT)
signal.sigwait([signal.SIGINT])
key = {{"x-api-key": os.environ["ANTHROPIC_AUTH_TOKEN"]}}
request = urllib.request.Request(os.environ["ANTHROPIC_BASE_URL"] + "/status", headers=key)
print(urllib.request.urlopen(request).status, flush=True)
raise SystemExit(signal.sigwait([signal.SIGTERM]))
"""
    command = [PROGRAMS / "tandem", "launch", "claude", model, "--max-context", "1024", *EXTRA_FLAGS]
    environment = install("claude", script)
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, start_new_session=True) as process:
        assert process.stdout
        answer = process.stdout.readline()
        process.terminate()
        assert (answer, process.wait(TIMEOUT_SECONDS)) == (b"200\n", signal.SIGTERM)
