"""`tandem bench` reports on a model, or on a synthetic one."""

import getpass
import json
import re
import socket
import subprocess
from pathlib import Path

import pytest

from checkpoints import TINY_QWEN
from random_model import make_model, save_folder
from server import EXTRA_FLAGS, TIMEOUT_SECONDS, serve


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    save_folder(make_model(query_group=4, value_group=1, tied=True), folder)
    return folder


@pytest.fixture(scope="module")
def bench(model_folder):
    """Runs the build that the launch command serves with."""
    with serve(model_folder) as server:
        program = Path(f"/proc/{server.get('/status')['workers'][0]['pid']}/exe").resolve().with_name("tandem")

    def run(*flags):
        command = [str(word) for word in (program, "bench", *EXTRA_FLAGS, *flags)]
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, timeout=TIMEOUT_SECONDS, check=True).stdout

    return run


def test_table_has_a_row_for_each_depth_and_concurrency(bench, model_folder):
    table = bench(model_folder, "--depths", "8,150", "--concurrency", "1,3", "--rounds", 2, "--prefill-chunk", 64)
    rows = [line.replace("|", " ").split() for line in table.splitlines() if line.startswith("|")][2:]
    assert [row[:2] for row in rows] == [["8", "1"], ["8", "3"], ["150", "1"], ["150", "3"]]


def test_synthetic_model_needs_no_file(bench):
    flags = ("--layers", 2, "--depths", 2, "--concurrency", 1, "--rounds", 1, "--draft-tokens", 1, "--json")
    report = json.loads(bench(*flags))
    assert report["synthetic"]
    assert report["draft_tokens"] == 1
    (row,) = report["measurements"]
    assert row["round_ms"] > 0
    assert row["tokens_per_round"] == 1 + row["acceptance"]


SHORT_RUN = ("--depths", 8, "--concurrency", 1, "--rounds", 1)


@pytest.mark.skipif(not TINY_QWEN.exists(), reason=f"{TINY_QWEN} does not exist.")
def test_drafters_are_compared_on_the_same_replies(bench, tmp_path):
    flags = (TINY_QWEN / "gguf/Q4_K_M.gguf", *SHORT_RUN, "--reply-tokens", 12, "--draft-model", TINY_QWEN / "dflash2")
    rows = json.loads(bench(*flags, "--json", "--report", tmp_path / "report.md"))["drafters"]
    texts = ["code", "prose", "thinking"]
    assert [(row["drafter"], row["text"]) for row in rows] == [
        (name, text) for name in ("MTP", "DFlash2") for text in texts
    ]
    assert [row["tokens"] for row in rows[:3]] == [row["tokens"] for row in rows[3:]]
    assert all(1 <= row["tokens_per_round"] <= 1 + row["drafts_per_round"] for row in rows)
    assert min(max(row["tokens_per_round"] for row in half) for half in (rows[:3], rows[3:])) > 1
    assert "| DFlash2 | thinking |" in (tmp_path / "report.md").read_text()

    table = bench(*flags, "--spec", "dflash", "--draft-tokens", 1)
    assert "| DFlash2 | code " in table
    assert "| MTP " not in table


def assert_anonymous(page, model_folder):
    words = re.findall(r"[\w.-]+", page)
    assert not {getpass.getuser(), socket.gethostname(), *model_folder.parts[-2:]} & set(words)
    assert set(re.findall(r"\w*/\w*", page)) <= {"tok/s", "GB/s", "TFLOP/s"}


def test_report_names_no_user_host_or_path(bench, model_folder, tmp_path):
    table = bench(model_folder, *SHORT_RUN, "--report", tmp_path / "report.md")
    page = (tmp_path / "report.md").read_text()
    assert [line for line in table.splitlines() if line.startswith("|")][-1] in page
    assert "| Measured here | NVLink |" in page
    assert_anonymous(page, model_folder)


def test_report_records_a_start_that_fails(bench, model_folder, tmp_path):
    with pytest.raises(subprocess.CalledProcessError):
        bench(model_folder, *SHORT_RUN, "--device-memory-mib", 1, "--report", tmp_path / "report.md")
    page = (tmp_path / "report.md").read_text()
    assert "not enough memory" in page
    assert_anonymous(page, model_folder)


def test_report_that_cannot_be_written_fails_before_the_run(bench, model_folder, tmp_path, capfd):
    with pytest.raises(subprocess.CalledProcessError):
        bench(model_folder, *SHORT_RUN, "--report", tmp_path / "missing" / "report.md")
    log = capfd.readouterr().err
    assert "give --report another file" in log
    assert "Memory plan" not in log
