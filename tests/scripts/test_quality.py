"""The quality command and the real harness, on small stand-ins for the data sets and a mock server."""

import base64
import io
import json
import os
import re
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from PIL import Image

import quality

pytest.importorskip("lm_eval")
datasets = pytest.importorskip("datasets")

QUESTIONS = 4
COLORS = {"red": (255, 0, 0), "lime": (0, 255, 0), "blue": (0, 0, 255), "white": (255, 255, 255)}


def right_answer(content):
    text = content[-1]["text"]
    if len(content) > 1:
        picture = Image.open(io.BytesIO(base64.b64decode(content[0]["image_url"]["url"].split(",")[1])))
        return "Final Answer: " + next(name for name, rgb in COLORS.items() if rgb == picture.getpixel((0, 0)))
    if choice := re.search(r"(\(\w\)) true", text):
        return f"Not (A), I think. The answer is {choice[1]}"
    if terms := re.search(r"(\d+) plus (\d+)", text):
        return f"The answer is **{int(terms[1]) + int(terms[2]):,}**."
    return "no commas here"


class Model(BaseHTTPRequestHandler):
    """Runs out of tokens on the questions that its server's `misses` match, and fails after `patience` answers."""

    server: "Mock"

    def do_GET(self):
        memory = {"ranks": [{"kv_bytes": 640}], "kv_capacity": 64, "max_concurrency": 1}
        status = {"model_bytes": self.server.model_bytes, "vision": self.server.vision, "memory": memory}
        self.reply(200, status if self.path == "/status" else {"data": [{"id": "qwen"}]})

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if len(self.server.asked) >= self.server.patience:
            return self.reply(503, {"error": "stopping"})
        self.server.asked.append(request)
        content = request["messages"][0]["content"]
        choice = {"message": {"content": right_answer(content)}, "finish_reason": "stop"}
        if re.search(self.server.misses, content[-1]["text"]):
            choice = {"message": {"content": None}, "finish_reason": "length"}
        return self.reply(200, {"choices": [choice]})

    def reply(self, code, body):
        self.send_response(code)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *arguments):
        pass


class Mock(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Model)
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.asked, self.misses, self.patience, self.model_bytes, self.vision = [], "^$", 1000, 16, True


@pytest.fixture
def server():
    with Mock() as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01], daemon=True).start()
        yield mock
        mock.shutdown()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    (folder / "tokenizers/punkt_tab").mkdir(parents=True)  # NLTK would download it, but no question here needs it.
    rows: dict[str, list] = {name: [] for name in quality.TASKS}
    for i, (color, rgb) in enumerate(COLORS.items()):
        wrong = {f"Incorrect Answer {n}": f"false {n}" for n in (1, 2, 3)}
        rows["gpqa_diamond"].append({"Question": f"#{i} Which?", "Correct Answer": "true", **wrong})
        rule = {"instruction_id_list": ["punctuation:no_comma"], "kwargs": [{"num_words": None}]}
        rows["ifeval"].append({"key": i, "prompt": f"#{i} Use no commas.", **rule})
        rows["gsm8k"].append({"question": f"#{i} What is {i} plus 1000?", "answer": f"Add.\n#### {i + 1000}"})
        Image.new("RGB", (4, 4), rgb).save(folder / f"{color}.png")
        rows["chartqa"].append({"image": f"{color}.png", "query": f"#{i} Which color?", "label": [color]})
    for name, lines in rows.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return folder


@pytest.fixture
def command(data, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NLTK_DATA", str(data))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", data / "cache")
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)

    def run(*words):
        local = ["--data", data] if any("://" in word for word in words) else []
        monkeypatch.setattr(sys, "argv", ["quality.py", *map(os.fspath, [*words, *local])])
        quality.main()
        out, progress = capsys.readouterr()
        return re.sub(" +", " ", out), progress

    return run


def test_two_runs_are_printed_side_by_side(command, server):
    table, progress = command("good", server.url)
    assert all(f"{name} 4 100.0 +- 0.0 0\n" in table for name in quality.TASKS), table
    assert re.search(r"chartqa: 100%.*4/4", progress)
    qwen = {"temperature": 1, "top_p": 0.95, "top_k": 20, "chat_template_kwargs": {"enable_thinking": True}}
    assert all(request | qwen == request for request in server.asked)
    assert len({request["seed"] for request in server.asked}) == 4 * QUESTIONS

    server.misses, server.vision = "#1", False
    table, progress = command("poor", server.url, "--against", "good")
    assert "Leaving out chartqa" in progress
    for name in ("gpqa_diamond", "ifeval", "gsm8k"):
        assert f"{name} 4 75.0 +- 25.0 100.0 +- 0.0 -25.0 +- 25.0 1 / 0\n" in table
    assert "chartqa 4 - 100.0 +- 0.0 - - / 0\n" in table
    assert command("poor", "--against", "good")[0] == table


def test_a_run_goes_on_where_it_stopped_but_not_with_another_model(command, server, tmp_path):
    words = ("run", server.url, "--tasks", "gsm8k", "--no-thinking")
    server.patience = 3
    with pytest.raises(SystemExit, match="503"):
        command(*words)
    answers = tmp_path / "run/answers.jsonl"
    answers.write_bytes(answers.read_bytes()[:-5])

    server.patience, server.model_bytes = 1000, 9
    with pytest.raises(SystemExit, match="begun with model_bytes 16"):
        command(*words)
    server.model_bytes = 16
    assert "gsm8k 4 100.0" in command(*words)[0]
    assert [re.findall(r"#\d", str(request))[0] for request in server.asked] == ["#0", "#1", "#2", "#2", "#3"]
    assert server.asked[2] == server.asked[3]
    assert (server.asked[0]["temperature"], server.asked[0]["presence_penalty"]) == (0.7, 1.5)


@pytest.mark.parametrize(
    ("stored", "mention"), [(None, "holds no run"), ("{}", "damaged"), ('{"version": 2}', "has version 2")]
)
def test_what_is_no_run_is_named(command, tmp_path, stored, mention):
    if stored:
        (tmp_path / "run.json").write_text(stored)
    with pytest.raises(SystemExit, match=mention):
        command(".")


def test_a_stored_run_of_version_1_keeps_opening(command, tmp_path):
    scores = {"gsm8k": {"right": {"gsm8k/0/a": True, "gsm8k/1/b": False}, "cut_off": 1}}
    (tmp_path / "run.json").write_text(json.dumps({"version": 1, "settings": {}, "scores": scores}))
    assert "gsm8k 2 50.0 +- 50.0 1\n" in command(".")[0]
