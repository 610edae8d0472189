"""The needle evaluation, against a mock server that can read only the end of a conversation."""

import json
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/needle_eval.py"


class Reader(BaseHTTPRequestHandler):
    """A line is ten tokens. The model's name is how many lines from the first message's end it reads."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        lines = request["messages"][0]["content"].splitlines()
        asked = re.search(r"code of (\w+)\?$", request["messages"][-1]["content"])
        seen = [line for line in lines[-int(request["model"]) :] if asked and f"of {asked[1]} is" in line]
        reply = {"choices": [{"message": {"content": "".join(seen)}}], "usage": {"prompt_tokens": 7 + 10 * len(lines)}}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    def log_message(self, *arguments):
        pass


@pytest.fixture
def url():
    with HTTPServer(("127.0.0.1", 0), Reader) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def evaluate(folder, *arguments):
    return subprocess.run([sys.executable, SCRIPT, *arguments], cwd=folder, capture_output=True, text=True, check=False)


def test_arms_are_compared_on_the_same_needles(url, tmp_path):
    for arm, lines in [("dense", "9999"), ("window", "1003")]:
        options = ["--model", lines, "--lengths", "5000,20000", "--depths", "4", "--needles", "2"]
        assert evaluate(tmp_path, "run", arm, url, *options).returncode == 0
    answers = json.loads((tmp_path / "needles.json").read_text())["arms"]["window"]["answers"]
    assert {(a["length"], a["depth"]) for a in answers if not a["found"]} == {(20000, 0), (20000, 1)}

    report = evaluate(tmp_path, "report", "--picture", "needles.png")
    assert "| dense | 8 of 8 | 8 of 8 | 16 of 16 |" in report.stdout
    assert "| window | 6 of 8 | 6 of 8 | 12 of 16 |" in report.stdout
    assert (tmp_path / "needles.png").read_bytes().startswith(b"\x89PNG")


def test_another_file_is_not_overwritten(url, tmp_path):
    (tmp_path / "needles.json").write_text("{}")
    assert "--results" in evaluate(tmp_path, "run", "dense", url, "--lengths", "100").stderr
    assert (tmp_path / "needles.json").read_text() == "{}"
