"""`tandem bench` reports on a model, or on a synthetic one."""

import json
import subprocess
from pathlib import Path

import pytest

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
