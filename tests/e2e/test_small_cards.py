"""The 27B on one card of 16, 12 or 8 GB: as `tandem inspect` plans it, and with TANDEM_TEST_FULL_SHAPE=1 on a GPU."""

import functools
import os
import random
import re
import subprocess

import pytest

from server import PROGRAMS, TIMEOUT_SECONDS, serve

pytest.importorskip("gguf")
from shaped_27b import write_27b

# The cap in MiB, and the tokens that must fit under it with drafts.
CARDS = {"IQ3_S": (15500, "int8", 49152), "IQ2_S": (11500, "rk4v4", 32768), "PTQ1_0": (7800, "rk4v4", 16384)}


def flags_for(trunk):
    cap, kv_type, tokens = CARDS[trunk]
    return ["--device-memory-mib", cap, "--kv-dtype", kv_type, "--max-context", tokens, "--spec", "mtp"]


def inspect(*words):
    command = [str(word) for word in (PROGRAMS / "tandem", "inspect", *words)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=True).stdout


@pytest.fixture(scope="module")
def hollow(tmp_path_factory):
    return functools.cache(lambda trunk: write_27b(tmp_path_factory.mktemp("27b") / "model.gguf", trunk, hollow=True))


@pytest.mark.parametrize("trunk", CARDS)
def test_a_low_bit_file_fits_its_card(hollow, trunk):
    plan = inspect(hollow(trunk), "--cards", 80, *flags_for(trunk))
    assert f"Memory plan: --max-context {CARDS[trunk][2]} " in plan
    assert "the embedding table is in host memory" in plan
    assert re.search(rf"all \d+ low-bit matrices \({trunk}\) stay compact", plan), plan


def test_room_is_spent_on_expanding(hollow):
    plan = inspect(hollow("IQ2_S"), "--cards", 16, "--max-context", 16384)
    expanded = re.search(r"(\d+) of 256 low-bit matrices \(IQ2_S\) are expanded", plan)
    assert expanded, plan
    assert 0 < int(expanded[1]) < 256
    assert "--max-concurrency 8 --prefill-chunk 4096" in plan


def test_four_bit_kv_and_kvmem_are_proposed(hollow):
    plan = inspect(hollow("IQ2_S"), "--cards", 12)
    proposed = re.search(r"give --kv-dtype rk4v4 --max-context (\d+) or --kvmem", plan)
    assert proposed, plan
    # A token takes half the bytes, but with room to spare the plan no longer shrinks its scratch.
    assert int(proposed[1]) > 1.3 * int(re.findall(r"Memory plan: --max-context (\d+)", plan)[0])
    followed = inspect(hollow("IQ2_S"), "--cards", 12, "--kv-dtype", "rk4v4", "--max-context", proposed[1])
    assert f"Memory plan: --max-context {proposed[1]} " in followed
    refusal = inspect(hollow("IQ2_S"), "--cards", 12, "--max-context", proposed[1])
    assert re.search(r"No memory plan: .* It fits with --kv-dtype rk4v4", refusal), refusal


@pytest.mark.skipif(os.environ.get("TANDEM_TEST_FULL_SHAPE") != "1", reason="Set TANDEM_TEST_FULL_SHAPE=1 on a GPU.")
@pytest.mark.parametrize("trunk", CARDS)
def test_a_card_serves_what_inspect_plans(tmp_path, trunk):
    cap, _, tokens = CARDS[trunk]
    path = write_27b(tmp_path / "model.gguf", trunk)
    planned = inspect(path, "--cards", 80, *flags_for(trunk))
    with serve(path, "--tp", 1, "--backend", "cuda", "--draft-tokens", 4, *flags_for(trunk)) as server:
        prompt = random.Random(0).choices(range(300, 4000), k=tokens - 32)
        reply = server.post("/v1/completions", prompt=prompt, max_tokens=32, ignore_eos=True)
        memory = server.get("/status")["memory"]
    path.unlink()
    assert reply["usage"]["total_tokens"] == tokens
    assert reply["timings"]["draft_n"] > 0
    assert memory["ranks"][0]["used_bytes"] <= cap << 20
    assert int(re.findall(r"--kv-capacity (\d+)", planned)[0]) == pytest.approx(memory["kv_capacity"], rel=0.03)
