"""Quantized safetensors and .ninfer files decode to their weights, and are served as transformers computes them."""

import json

import pytest
import torch

from checkpoints import SHARED, TINY_QWEN, random_checkpoint, tiny_qwen
from decoded_tensors import assert_decodes_to, assert_same, assert_served_as, read, run_reader
from ninfer_files import RECIPES, T2, Container, draft_tokens, rotate, save_ninfer
from server import serve

SCHEMES = pytest.importorskip("quantized_folders", reason="compressed-tensors is not installed").SCHEMES
SAMPLE = SHARED / "ninfer-sample"


@pytest.fixture(scope="module")
def random_weights(tmp_path_factory):
    return random_checkpoint(tmp_path_factory.mktemp("random"))


@pytest.fixture(scope="module")
def trained():
    if not TINY_QWEN.exists():
        pytest.skip(f"{TINY_QWEN} does not exist.")
    return tiny_qwen()


@pytest.mark.parametrize("scheme", SCHEMES)
def test_safetensors_scheme(trained, tmp_path, scheme):
    weights = SCHEMES[scheme](trained, tmp_path)
    assert len(weights) >= 26
    assert_decodes_to(tmp_path, weights)
    assert_served_as(tmp_path, trained, weights, ranks=2)


@pytest.mark.parametrize("scheme", ["mixed", "gptq-v2-act-order"])
def test_safetensors_with_random_weights(random_weights, tmp_path, scheme):
    weights = SCHEMES[scheme](random_weights, tmp_path)
    assert_decodes_to(tmp_path, weights)
    assert_served_as(tmp_path, random_weights, weights, ranks=1)


def check_ninfer(checkpoint, path, recipe):
    tensors = save_ninfer(checkpoint, path, RECIPES[recipe])
    assert_decodes_to(path, {name: tensor for name, tensor in tensors.items() if "proposal" not in name})
    head = read(path, {"mtp.draft_head.weight": ("matrix", tensors["lm_head.weight"].shape)})["mtp.draft_head.weight"]
    assert_same({"head": head[draft_tokens(checkpoint)]}, {"head": tensors["proposal/head"]})
    assert_served_as(path, checkpoint, tensors, ranks=1 if RECIPES[recipe].maps_inputs else 2)


@pytest.mark.parametrize("recipe", ["v2-nvfp4", "v3-groupwise-in-parts", "v3-blocks-and-rotation"])
def test_ninfer(trained, tmp_path, recipe):
    check_ninfer(trained, tmp_path / "model.ninfer", recipe)


@pytest.mark.parametrize("recipe", ["v1-groupwise", "v2-k-quants"])
def test_ninfer_with_random_weights(random_weights, tmp_path, recipe):
    check_ninfer(random_weights, tmp_path / "我的 model.NINFER", recipe)


def test_mtp_layer_in_4_bits_is_smaller_and_drafts_as_well(trained):
    def run(*flags):
        with serve(TINY_QWEN / "hf", "--no-lookup", "--no-thinking", "--draft-tokens", 4, *flags) as server:
            messages = [{"role": "user", "content": "Count from 3 to 19."}]
            reply = server.post("/v1/chat/completions", messages=messages, temperature=0, presence_penalty=0)
            worker = server.get("/status")["workers"][0]["metrics_url"]
            weights = server.metric('tandem_worker_memory_bytes{use="weights"}', worker)
        return reply["choices"], reply["timings"]["draft_n_accepted"] / reply["timings"]["draft_n"], weights

    text, acceptance, weights = run()
    stored_text, stored_acceptance, stored_weights = run("--mtp-as-stored")
    assert text == stored_text
    assert acceptance > 0.9 * stored_acceptance > 0.5
    assert weights < stored_weights


def test_ninfer_chats_and_drafts_with_its_own_head(trained, tmp_path):
    save_ninfer(trained, tmp_path / "model.ninfer", RECIPES["v1-groupwise"])
    with serve(tmp_path / "model.ninfer", "--no-lookup", "--no-thinking", "--draft-tokens", 2) as server:
        messages = [{"role": "user", "content": "Count from 7 to 12."}]
        reply = server.post("/v1/chat/completions", messages=messages, temperature=0, presence_penalty=0)
    assert reply["choices"][0]["message"]["content"] == "7, 8, 9, 10, 11, 12."
    assert reply["timings"]["draft_n_accepted"] > 0


def test_rotated_token_table_takes_the_signs_of_the_head(random_weights, tmp_path):
    generator = torch.Generator().manual_seed(0)
    signs = torch.randint(2, (1024,), generator=generator) * 2.0 - 1
    tables = {name: torch.randn(4, 1024, generator=generator) for name in ("text/token_embedding", "text/output_head")}
    container = Container(3)
    stored = container.add_tensor("tables", tables, T2)
    container.add_auxiliary("text/output_head", "hadamard_signs", signs, "bf16")
    container.write(tmp_path / "model.ninfer", {"text": {"config": random_weights.config}})
    assert_decodes_to(
        tmp_path / "model.ninfer", {"embed_tokens.weight": rotate(stored["text/token_embedding"]) * signs}
    )


@pytest.mark.skipif(not SAMPLE.exists(), reason=f"{SAMPLE} does not exist.")
def test_container_from_ninfers_own_writer():
    records = json.loads((SAMPLE / "expected.json").read_text())["tensors"]
    got = read(
        SAMPLE / "sample-v2.ninfer", {name: ("object", record["shape"] or [1]) for name, record in records.items()}
    )
    assert len(got) == 13
    for name, record in records.items():
        rows = got[name][list(map(int, record["rows"]))] if "rows" in record else got[name]
        expected = torch.tensor(record.get("values") or list(record["rows"].values()), dtype=torch.float32).flatten()
        torch.testing.assert_close(rows.flatten(), expected, rtol=2e-7 if "nvfp4" in name else 0, atol=0, msg=name)


@pytest.fixture(scope="module")
def parted(random_weights, tmp_path_factory):
    """The files of a .ninfer model, by name."""
    folder = tmp_path_factory.mktemp("parts")
    save_ninfer(random_weights, folder / "m.ninfer", RECIPES["v3-groupwise-in-parts"])
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def swap(old, new):
    """Keeps the length, and so the directory's size."""
    return lambda data: data.replace(old, new.ljust(len(old)), 1)


@pytest.mark.parametrize(
    ("name", "change", "mention"),
    [
        ("m.ninfer", lambda data: data[:-1], "m.ninfer is truncated"),
        ("m.ninfer", lambda data: data[:100], "m.ninfer is truncated"),
        ("m.ninfer", lambda data: data[:7] + b"\4" + data[8:], "version 4"),
        ("m.ninfer", lambda _: b"NINPRT\0\3" + bytes(5000), "a later part"),
        ("m.ninfer", swap(b'"m.ninfer.part-0001"', b'"../m.part-0001"'), "elsewhere, '../m.part-0001'"),
        ("m.ninfer", swap(b'"qwen3_5_text"', b'"qwen3_next"'), "qwen3_next"),
        ("m.ninfer", lambda data: data.replace(b"q6_g64_fp16", b"q7_g64_fp16"), "q7_g64_fp16"),
        ("m.ninfer", lambda data: data.replace(b"row_split_k128_v1", b"row_split_k128_v2"), "row_split_k128_v2"),
        ("m.ninfer", lambda data: data.replace(b"q6_g64_fp16", b"q5_g64_fp16"), "does not fit its shape"),
        ("m.ninfer", swap(b'"range": [0, ', b'"range":[0,99'), "reaches outside"),
        ("m.ninfer", swap(b'"text/final_norm": {', b'"text/extra_norm": {'), "has a tensor text/extra_norm"),
        ("m.ninfer", swap(b'"offset": 0, "bytes": ', b'"offset":0,"bytes":9'.rjust(22)), "overlap"),
        ("m.ninfer.part-0001", lambda _: None, "m.ninfer.part-0001 is missing"),
        ("m.ninfer.part-0001", lambda data: data[:-1], "m.ninfer.part-0001 is truncated"),
        ("m.ninfer.part-0001", lambda data: data[:16] + bytes(16) + data[32:], "is not part 1"),
        ("m.ninfer.part-0001", lambda _: b"version https://git-lfs.github.com/spec/v1\n", "LFS"),
    ],
)
def test_unusable_ninfer_file(parted, tmp_path, name, change, mention):
    for file, data in (parted | {name: change(parted[name])}).items():
        if data is not None:
            (tmp_path / file).write_bytes(data)
    result = run_reader(tmp_path / "m.ninfer", {"embed_tokens.weight": ("matrix", (1024, 256))})
    assert result.returncode == 1
    assert mention in result.stderr.decode()
