"""Workers die and freeze, clients leave or stall, and the server is told to stop."""

import contextlib
import ctypes
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest
import requests

from reciting_model import prompt_before, recital, save_reciting_model
from server import EXTRA_FLAGS, LAUNCH, TIMEOUT_SECONDS, eventually, serve

ROUTE = "/v1/completions"
CONTEXT = 65536
LONG = 400
ENDLESS = CONTEXT - 1
# Drafts would end a recital before a fault could reach it.
FLAGS = "--max-context", CONTEXT, "--spec", "off", "--step-timeout-ms", 5000, "--prefill-chunk", 128


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return save_reciting_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def server(model):
    with serve(model, *FLAGS, "--max-concurrency", 2) as running:
        yield running


def body(first, tokens, **fields):
    return {"prompt": prompt_before(first), "max_tokens": tokens, "temperature": 0, "presence_penalty": 0} | fields


def stream(server, first, tokens, **fields):
    return server.stream(ROUTE, body(first, tokens, **fields))


def text(choices):
    return "".join(choice["text"] for choice in choices)


def send_unread(server, request):
    """Returns the socket of a client that never reads."""
    client = socket.socket()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
    client.connect(("127.0.0.1", server.port))
    payload = json.dumps(request)
    client.sendall(
        f"POST {ROUTE} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(payload)}\r\n\r\n{payload}".encode()
    )
    return client


def worker_pids(server):
    return [worker["pid"] for worker in server.get("/status")["workers"]]


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def load(server):
    return server.metric("tandem_requests_running"), server.metric("tandem_requests_waiting")


@pytest.mark.parametrize(("blow", "rank"), [(signal.SIGKILL, 0), (signal.SIGSTOP, 1)], ids=["killed", "frozen"])
def test_running_and_queued_requests_outlive_a_worker(server, blow, rank):
    undisturbed = server.post(ROUTE, **body(5, LONG, logprobs=2))["choices"][0]["logprobs"]["top_logprobs"]
    old, restarts = worker_pids(server), server.metric("tandem_worker_restarts_total")
    watched, mate = stream(server, 5, LONG, logprobs=2), stream(server, 50, LONG)
    mates_choices, choices = [next(mate)], [next(watched)]
    os.kill(old[rank], signal.SIGSTOP)  # So that neither ends before the third request is queued.
    with ThreadPoolExecutor() as pool:
        queued = pool.submit(server.post, ROUTE, **body(100, 10))
        assert eventually(lambda: sum(load(server)) == 3)
        os.kill(old[rank], blow)
        choices += watched
    assert text(choices) == recital(5, LONG)
    assert text([*mates_choices, *mate]) == recital(50, LONG)
    assert text(queued.result()["choices"]) == recital(100, 10)
    # The runner-up depends on the whole context, so this shows that the state was made again.
    alternatives = [top for choice in choices if choice["logprobs"] for top in choice["logprobs"]["top_logprobs"]]
    assert [min(top.values()) for top in alternatives] == pytest.approx(
        [min(top.values()) for top in undisturbed], abs=0.05
    )
    assert server.metric("tandem_worker_restarts_total") == restarts + 1
    assert not any(map(psutil.pid_exists, old))
    assert server.is_healthy()


def test_a_worker_that_freezes_while_idle_is_replaced(server):
    old = worker_pids(server)
    os.kill(old[0], signal.SIGSTOP)
    assert eventually(lambda: is_gone(old[0]) and server.is_healthy())
    assert text(stream(server, 1, 5)) == recital(1, 5)


def test_a_rank_that_waits_for_its_peer_still_serves_metrics(server):
    waiter, peer = server.get("/status")["workers"]
    endless = stream(server, 0, ENDLESS)
    next(endless)

    def is_seen_stuck():
        """The peer may freeze just after its last exchange of a step, and then nobody waits."""
        os.kill(peer["pid"], signal.SIGSTOP)
        stuck = eventually(lambda: server.metric("tandem_worker_step_age_seconds", waiter["metrics_url"]) > 0.5, 1)
        os.kill(peer["pid"], signal.SIGCONT)
        return stuck

    waited = server.metric("tandem_worker_peer_wait_seconds_total", waiter["metrics_url"])
    assert eventually(is_seen_stuck)
    if server.get("/status")["collective"] != "nccl":
        assert eventually(
            lambda: server.metric("tandem_worker_peer_wait_seconds_total", waiter["metrics_url"]) > waited + 0.4
        )
    endless.close()


def test_clients_that_leave_free_their_places(server):
    assert eventually(lambda: load(server) == (0, 0))
    read = server.metric("tandem_prompt_tokens_total")
    not_streaming = send_unread(server, body(0, ENDLESS))
    prefilling = send_unread(server, body(0, 1, prompt=[7] * (CONTEXT // 2), stream=True))
    assert eventually(lambda: load(server) == (2, 0))
    queued = send_unread(server, body(0, ENDLESS, stream=True))
    assert eventually(lambda: load(server) == (2, 1))
    queued.close()
    assert eventually(lambda: load(server) == (2, 0), 10)
    prefilling.close()
    assert eventually(lambda: load(server) == (1, 0), 10)
    not_streaming.close()
    assert eventually(lambda: load(server) == (0, 0), 10)
    assert server.metric("tandem_prompt_tokens_total") - read < CONTEXT // 2
    assert server.metric("tandem_kv_usage_ratio") == 0


def test_a_client_that_does_not_read_holds_up_nobody(server):
    def unsent_bytes(client):
        """In the server's socket, by the kernel's table."""
        ports = f":{server.port:04X}", f":{client.getsockname()[1]:04X}"
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()]
        return next(int(row[4][:8], 16) for row in rows if (row[1][-5:], row[2][-5:]) == ports)

    with send_unread(server, body(0, ENDLESS, stream=True, logprobs=20)) as stalled:
        assert eventually(lambda: unsent_bytes(stalled) > 30_000)
        assert text(stream(server, 9, 100)) == recital(9, 100)


def test_sigterm_finishes_what_it_can_and_takes_nothing_new(model):
    with serve(model, *FLAGS, "--drain-timeout", 5) as server:
        workers = worker_pids(server)
        endless, short = stream(server, 0, ENDLESS), stream(server, 3, 100)
        next(endless)
        first = next(short)
        os.killpg(server.process.pid, signal.SIGTERM)  # As a Ctrl-C or a container's stop, it reaches the workers too.
        assert text([first, *short]) == recital(3, 100)
        assert eventually(lambda: not server.is_healthy())
        assert server.process.wait(TIMEOUT_SECONDS) == 0
        assert "Dropping the requests" in server.log()
        assert not any(map(psutil.pid_exists, workers))


def test_no_worker_outlives_the_coordinator_even_after_a_restart(model):
    with serve(model) as server:
        old = worker_pids(server)
        os.kill(old[1], signal.SIGKILL)
        assert eventually(lambda: "The workers are back" in server.log() and server.is_healthy())
        assert is_gone(old[0])
        workers = worker_pids(server)
        os.kill(workers[0], signal.SIGSTOP)
        server.process.kill()
        assert eventually(lambda: all(map(is_gone, workers)), 10)


def test_workers_that_cannot_start_again_end_the_server_with_the_cause(model, tmp_path):
    folder = shutil.copytree(model, tmp_path / "model")
    with serve(folder) as server:
        (folder / "model.safetensors").unlink()
        os.kill(worker_pids(server)[0], signal.SIGKILL)
        assert eventually(lambda: requests.get(server.url + "/health", timeout=10).status_code == 503)
        assert server.process.wait(TIMEOUT_SECONDS) == 1
        last_line = server.log().splitlines()[-1]
        assert "5 times in a row" in last_line
        assert str(folder) in last_line


def change_one_weight(path, in_place):
    """The new file has the same size. One that replaces the old also has the same time."""
    before, data = path.stat(), bytearray(path.read_bytes())
    data[-1] ^= 0x80
    if in_place:
        with path.open("r+b") as file:
            file.write(data)
    else:
        new = path.with_name("new")
        new.write_bytes(data)
        os.utime(new, ns=(before.st_atime_ns, before.st_mtime_ns))
        new.rename(path)


@pytest.mark.parametrize("in_place", [False, True])
def test_a_recovery_refuses_other_weights(model, tmp_path, in_place):
    weights = shutil.copytree(model, tmp_path / "model") / "model.safetensors"
    with serve(weights.parent, *FLAGS) as server, ThreadPoolExecutor() as pool:
        reply = pool.submit(requests.post, server.url + ROUTE, json=body(0, ENDLESS), timeout=TIMEOUT_SECONDS)
        assert eventually(lambda: load(server) == (1, 0))
        change_one_weight(weights, in_place)
        os.kill(worker_pids(server)[0], signal.SIGKILL)
        assert f"{weights} has changed" in reply.result().json()["error"]["message"]
        assert server.process.wait(TIMEOUT_SECONDS) == 1
        assert f"{weights} has changed" in server.log().splitlines()[-1]


def test_sigterm_ends_a_server_whose_thread_is_stuck(model):
    """As with a hung driver, the server waits in vain for a killed worker: a tracer does not let it go."""
    seize = 0x4206
    with serve(model, "--drain-timeout", 0) as server:
        worker = worker_pids(server)[0]
        if ctypes.CDLL(None).ptrace(seize, worker, None, None) != 0:
            pytest.skip("This system does not let a test trace the worker.")
        os.kill(worker, signal.SIGKILL)
        try:
            server.process.terminate()
            assert server.process.wait(TIMEOUT_SECONDS) == 0
            assert "stuck" in server.log()
        finally:
            os.waitpid(worker, 0)


def test_idle_connections_leave_descriptors_for_a_restart(model):
    with serve(model, launch=["prlimit", "--nofile=200:200", *LAUNCH]) as server, contextlib.ExitStack() as idle:
        worker = worker_pids(server)[0]
        for _ in range(250):
            idle.enter_context(socket.create_connection(("127.0.0.1", server.port)))
        assert eventually(lambda: psutil.Process(server.process.pid).num_fds() > 100)
        os.kill(worker, signal.SIGKILL)
        assert eventually(lambda: "workers are back" in server.log())
        idle.close()
        assert text(stream(server, 1, 5)) == recital(1, 5)


def test_saving_goes_on_after_the_caches_folders_are_deleted(model, tmp_path):
    with serve(model, "--cache-dir", tmp_path) as server:
        for folder in list(tmp_path.iterdir()):
            shutil.rmtree(folder)
        server.post(ROUTE, **body(0, 1, prompt=[7] * 300))
    assert list(tmp_path.glob("*/*.state"))


def test_a_short_soak(model):
    script = Path(__file__).parents[2] / "scripts/soak.py"
    options = ["--seconds", "8", "--faults", "3", "--seed", "1", "--", *EXTRA_FLAGS]
    run = subprocess.run([sys.executable, script, model, *options], capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert "exact answers" in run.stdout
    assert "near tie" not in run.stdout
    assert "replaced model was refused" in run.stdout
