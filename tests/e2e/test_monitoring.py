"""Metrics, logs and `tandem doctor`."""

import json
import re
import subprocess
from datetime import datetime, timezone
from pathlib import Path

import psutil
import pytest
import requests
from prometheus_client.parser import text_string_to_metric_families

from reciting_model import WIDTH, prompt_before, save_reciting_model
from server import eventually, serve

ROOT = Path(__file__).parents[2]
TOKENS = 20
REQUEST = {"prompt": prompt_before(1), "max_tokens": TOKENS, "temperature": 0}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_reciting_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    with serve(model, "--spec", "off", "--log-format", "json") as running:
        yield running


def listening_addresses(pid):
    return {c.laddr.ip for c in psutil.Process(pid).net_connections("tcp") if c.status == psutil.CONN_LISTEN}


def test_a_rank_counts_its_steps_by_phase_and_what_it_sends(server):
    url = server.get("/status")["workers"][1]["metrics_url"]
    counters = [f'tandem_worker_step_seconds_count{{phase="{phase}"}}' for phase in ("prefill", "decode")]
    counters.append("tandem_worker_sent_bytes_total")
    before = [server.metric(name, url) for name in counters]
    server.post("/v1/completions", **REQUEST)
    prefills, rounds, sent = (server.metric(name, url) - old for name, old in zip(counters, before, strict=True))
    assert (prefills, rounds) == (1, TOKENS - 1)
    assert sent >= TOKENS * 4 * WIDTH * 2  # Two layers of two sums, in two bytes a value or more.


def test_a_ranks_memory_matches_the_plan(server):
    status = server.get("/status")
    for worker, plan in zip(status["workers"], status["memory"]["ranks"], strict=True):
        for use, field in ("weights", "weight_bytes"), ("kv", "kv_bytes"), ("slots", "slot_bytes"):
            assert server.metric(f'tandem_worker_memory_bytes{{use="{use}"}}', worker["metrics_url"]) == plan[field] > 0


def test_the_ranks_listen_on_loopback_unless_told_otherwise(server, model):
    assert [listening_addresses(worker["pid"]) for worker in server.get("/status")["workers"]] == [{"127.0.0.1"}] * 2
    with serve(model, "--worker-metrics-host", "127.0.0.2") as moved:
        for worker in moved.get("/status")["workers"]:
            assert "127.0.0.2" in listening_addresses(worker["pid"])
            assert moved.metric("tandem_worker_step_age_seconds", worker["metrics_url"]) >= 0


def test_the_manual_names_each_metric_and_no_other(server):
    urls = [server.url + "/metrics", server.get("/status")["workers"][0]["metrics_url"]]
    pages = [requests.get(url, timeout=10).text for url in urls]
    assert all(list(text_string_to_metric_families(page)) for page in pages)
    served = set(re.findall(r"# TYPE (\w+)", "".join(pages)))
    documented = set(re.findall(r"`(tandem_\w+)", (ROOT / "docs/operations.md").read_text()))
    assert served - documented == set()
    assert {name for name in documented - served if not name.startswith("tandem_worker_gpu_")} == set()


def test_json_logs_have_a_line_for_each_request(server):
    reply = server.post("/v1/completions", **REQUEST)
    assert eventually(lambda: reply["id"] in server.log())
    lines = server.log().splitlines()
    entries = [json.loads(line) for line in lines[next(i for i, line in enumerate(lines) if line.startswith("{")) :]]
    [entry] = [entry for entry in entries if reply["id"] in entry["message"]]
    assert (entry["level"], entry["process"]) == ("info", "tandem")
    assert f"{TOKENS} generated" in entry["message"]
    logged = datetime.strptime(entry["time"], "%Y-%m-%dT%H:%M:%S.%f%z")
    assert abs((datetime.now(timezone.utc) - logged).total_seconds()) < 600


def test_the_doctor_reads_the_gpu_code_and_fails_without_a_gpu(server, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    run = subprocess.run([psutil.Process(server.process.pid).exe(), "doctor"], capture_output=True, text=True)
    assert run.returncode == 1
    assert re.search(r"^FAILED +cards", run.stdout, re.MULTILINE), run.stdout
    kernels = "no sm_70" if "this build has no CUDA" in run.stdout else "has sm_70"
    assert re.search(f"kernels +{kernels}", run.stdout), run.stdout
