"""Whatever tier a prefix comes from, the log-probabilities are those of a cold run."""

import os
import random
import signal
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from random_model import ORDINARY_TOKENS, make_model, save_folder
from server import eventually, serve

# Cutting a prompt elsewhere changes the rounding. A wrong page or state moves log-probabilities by 1 or more.
ROUNDING = 0.06
SMALL_POOL = ("--kv-dtype", "f16", "--kv-capacity", 2048, "--prefill-chunk", 128)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    save_folder(make_model(query_group=2, value_group=1, tied=True), path)
    return path


@pytest.fixture(autouse=True)
def pages_start_as_nan(monkeypatch):
    monkeypatch.setenv("TANDEM_POISON_PAGES", "1")


def text(seed, length):
    return random.Random(seed).choices(range(len(ORDINARY_TOKENS)), k=length)


def ask(server, prompt, length=20):
    """Returns the prompt with its reply and the cached tokens, having compared the reply with a cold run."""
    settings = {"logprobs": 0, "return_token_ids": True, "ignore_eos": True, "seed": 1}
    warm = server.post("/v1/completions", prompt=prompt, max_tokens=length, **settings)
    whole = prompt + warm["choices"][0]["token_ids"]
    cold = server.post("/v1/completions", prompt=whole, max_tokens=0, echo=True, logprobs=0)
    assert cold["timings"]["cache_n"] == 0
    expected = cold["choices"][0]["logprobs"]["token_logprobs"][-length:]
    assert warm["choices"][0]["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=ROUNDING)
    return whole, warm["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_branching_conversations_cross_all_tiers(model, tmp_path):
    dice = random.Random(0)
    histories = [text(seed, 520 + 20 * seed) for seed in range(6)]

    def branch():
        history = dice.choice(histories)
        if len(history) > 850 or dice.random() < 0.3:
            history = history[: dice.randrange(500, min(len(history), 850))]
        return history + text(dice.random(), dice.randrange(1, 100))

    with (
        serve(model, *SMALL_POOL, "--host-kv-mib", 12, "--cache-dir", tmp_path) as server,
        ThreadPoolExecutor(3) as pool,
    ):
        histories[:] = [ask(server, history)[0] for history in histories]
        for _ in range(6):
            histories += pool.map(lambda prompt: ask(server, prompt)[0], [branch() for _ in range(3)])
        for tier in "host", "disk":
            assert server.metric(f'tandem_prefix_cache_read_bytes_total{{tier="{tier}"}}') > 0
        assert eventually(lambda: server.metric("tandem_kv_usage_ratio") == 0)


@pytest.mark.parametrize("length", [127, 128, 129])
def test_checkpoints_around_a_page_edge(model, length):
    with serve(model, *SMALL_POOL) as server:
        history, _ = ask(server, text(length, length - 19))
        for sibling in range(2):
            assert ask(server, history[:-1] + text(sibling, 10))[1] == length


def test_no_prefix_reuse(model):
    with serve(model, "--kv-dtype", "f16", "--no-prefix-reuse") as server:
        assert [ask(server, text(0, 200))[1] for _ in range(2)] == [0, 0]


def test_bad_files_cost_only_their_own_entries(model, tmp_path, capsys):
    prompts = [text(seed, 200) for seed in range(4)]
    files: list[Path] = []
    for prompt in prompts:
        before = set(tmp_path.glob("*rank0/*.state"))
        with serve(model, *SMALL_POOL, "--cache-dir", tmp_path) as server:
            server.post("/v1/completions", prompt=prompt, max_tokens=1)
        files += set(tmp_path.glob("*rank0/*.state")) - before
    for path in tmp_path.rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0

    flipped, cut, foreign, sound = files
    content = bytearray(flipped.read_bytes())
    content[len(content) // 2] ^= 1
    flipped.write_bytes(content)
    cut.write_bytes(cut.read_bytes()[:-100])
    foreign.write_bytes(sound.read_bytes())
    with serve(model, *SMALL_POOL, "--cache-dir", tmp_path) as server:
        assert [ask(server, prompt)[1] for prompt in prompts] == [0, 0, 0, 196]
    assert capsys.readouterr().out.count("Dropping a cache entry") == 3
    for other_keys in [("--kv-dtype", "int8"), ("--rope", "yarn")]:
        with serve(model, *SMALL_POOL, "--cache-dir", tmp_path, *other_keys) as server:
            assert server.post("/v1/completions", prompt=prompts[3], max_tokens=1)["timings"]["cache_n"] == 0


def test_a_kill_during_a_write_loses_only_that_entry(model, tmp_path):
    kept = text(0, 600)
    with serve(model, *SMALL_POOL, "--cache-dir", tmp_path) as server, ThreadPoolExecutor(1) as pool:
        ask(server, kept)
        assert eventually(lambda: server.metric("tandem_prefix_cache_copying") == 0)
        pid = server.get("/status")["workers"][0]["pid"]
        folder = next(tmp_path.glob("*rank0"))
        for seed in range(1, 50):
            request = pool.submit(
                server.post, "/v1/completions", prompt=text(seed, 600), max_tokens=40, ignore_eos=True
            )
            while not request.done() and not any(folder.glob("*.tmp")):
                pass
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.05)
            if any(folder.glob("*.tmp")):
                break
            os.kill(pid, signal.SIGCONT)
        os.killpg(server.process.pid, signal.SIGKILL)  # Workers that were restarted would tidy up.
    assert any(folder.glob("*.tmp"))
    with serve(model, *SMALL_POOL, "--cache-dir", tmp_path) as server:
        assert not any(tmp_path.glob("*/*.tmp"))
        assert [ask(server, prompt)[1] for prompt in (kept, text(seed, 600))] == [596, 0]


def test_two_servers_share_a_folder(model, tmp_path):
    flags = (*SMALL_POOL, "--cache-dir", tmp_path)
    prompts = [text(0, 600), text(1, 600)]
    with serve(model, *flags) as one, serve(model, *flags) as other, ThreadPoolExecutor(3) as pool:
        list(pool.map(ask, (one, other, other), (prompts[0], *prompts)))
    with serve(model, *flags) as server:
        assert [ask(server, prompt)[1] for prompt in prompts] == [596, 596]


def test_a_folder_that_cannot_be_written_only_stops_saving(model, tmp_path, capsys):
    with serve(model, *SMALL_POOL, "--cache-dir", tmp_path) as server:
        for folder in tmp_path.glob("*rank*"):
            folder.rmdir()
            folder.touch()
        assert [ask(server, text(0, 600))[1] for _ in range(2)] == [0, 596]
    assert "cannot be written" in capsys.readouterr().out
