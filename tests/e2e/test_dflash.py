"""A server with the DFlash2 drafter: how it finds one, and that the drafter's context follows a sequence everywhere."""

import base64
import io
import json
import os
import shutil
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file, save_file

pytest.importorskip("gguf")
import ninfer_files
from checkpoints import TINY_QWEN, tiny_qwen
from random_dflash import add_to_ninfer
from server import PROGRAMS, serve
from small_window import POOL

pytestmark = pytest.mark.skipif(not TINY_QWEN.exists(), reason=f"{TINY_QWEN} is absent")

MODEL, DRAFTER = TINY_QWEN / "gguf/Q4_K_M.gguf", TINY_QWEN / "dflash2"
DFLASH = ("--draft-model", DRAFTER, "--draft-tokens", 7, "--no-lookup")


def text(first, length):
    return json.loads((TINY_QWEN / "expected.json").read_text())["ids"][first : first + length]


def complete(server, prompt, length=40, **settings):
    settings = {"logprobs": 0, "return_token_ids": True, "ignore_eos": True, "temperature": 0} | settings
    reply = server.post("/v1/completions", prompt=prompt, max_tokens=length, **settings)
    choice, timings = reply["choices"][0], reply["timings"]
    return (
        (choice["token_ids"], choice["logprobs"]["token_logprobs"]),
        timings.get("draft_n_accepted"),
        timings["cache_n"],
    )


def inspect(*flags):
    command = [PROGRAMS / "tandem", "inspect", MODEL, "--backend", "cpu", "--max-context", 256, *flags]
    return subprocess.run([str(word) for word in command], capture_output=True, text=True, check=False)


def with_config(folder, **changes):
    (folder / "model.safetensors").symlink_to(DRAFTER / "model.safetensors")
    config = json.loads((DRAFTER / "config.json").read_text())
    config["dflash_config"] |= changes.pop("own", {})
    (folder / "config.json").write_text(json.dumps(config | changes))
    return folder


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"hidden_size": 5120}, "is a drafter for another model: it needs a hidden size of 5120"),
        ({"num_target_layers": 64}, "is a drafter for another model: it needs 64 layers"),
        ({"vocab_size": 248320}, "is a drafter for another model: it needs a vocabulary of 248320"),
        ({"own": {"target_layer_ids": [0, 9]}}, "is a drafter for another model: it needs 11 layers or more"),
        ({"architectures": ["DFlashDraftModel"]}, "holds a DFlashDraftModel, not a DFlash2 drafter"),
        ({"is_causal": True}, "is a DFlash2 drafter with causal attention"),
        ({"own": {"output_multiplier": 2}}, "is a DFlash2 drafter with scaled embeddings, values or logits"),
        ({"own": {"conv_group_size": 0}}, "is a DFlash2 drafter with a convolution group of 0"),
        ({"num_hidden_layers": 1}, "has a layout that Tandem does not know: it has a tensor layers.1."),
    ],
)
def test_a_wrong_drafter_is_refused_by_name(changes, message, tmp_path):
    done = inspect("--draft-model", with_config(tmp_path, **changes))
    assert done.returncode == 1
    assert f"{tmp_path} {message}" in done.stderr


def test_flags_choose_the_drafter():
    assert "holds a model of architecture 'qwen35', not a DFlash2" in inspect("--draft-model", MODEL).stderr
    fallback = inspect("--spec", "dflash", "--draft-tokens", 15).stderr
    assert "mtp takes its place" in fallback
    assert "Speculation: MTP (--draft-tokens 7," in fallback
    assert "--draft-model has no effect" in inspect("--spec", "mtp", "--draft-model", DRAFTER).stderr
    named = inspect("--draft-model", DRAFTER / "model.safetensors", "--draft-tokens", 15)
    assert "Speculation: DFlash2 (--draft-tokens 15," in named.stderr
    assert f"yes, in {DRAFTER}" in named.stdout


def test_a_drafter_that_yields_nothing_finite_is_logged(tmp_path):
    tensors = load_file(DRAFTER / "model.safetensors")
    tensors["norm.weight"][0] = torch.nan
    save_file(tensors, tmp_path / "model.safetensors")
    shutil.copy(DRAFTER / "config.json", tmp_path)
    with serve(MODEL, "--draft-model", tmp_path, "--draft-tokens", 3) as server:
        reply = server.post("/v1/chat/completions", messages=[{"role": "user", "content": "Hello"}], temperature=0)
        assert reply["choices"][0]["message"]["content"] == "Hello! I am a tiny test model."
        assert server.log().count("The drafter's logits are not finite") == 1


def test_a_cache_folder_serves_with_and_without_the_drafter(tmp_path):
    cache, first, second = ("--cache-dir", tmp_path), text(0, 600), text(700, 600)
    with serve(MODEL, *cache, "--spec", "off") as server:
        plain = complete(server, first)[0]
    with serve(MODEL, *cache, *DFLASH) as server:
        output, accepted, cached = complete(server, first)
        assert (output, accepted > 0, cached > 500) == (plain, True, True)
        drafted = complete(server, second)[0]
    with serve(MODEL, *cache, "--spec", "off") as server:
        output, _, cached = complete(server, second)
        assert (output, cached > 500) == (drafted, True)


def test_a_checkpoint_brings_the_drafters_context_back_from_host_memory():
    with serve(MODEL, *DFLASH, "--max-context", 704, "--kv-capacity", 1536, "--host-kv-mib", 64) as server:
        output, accepted, _ = complete(server, text(0, 600))
        for first in 300, 500, 700:
            complete(server, text(first, 600))
        assert complete(server, text(0, 600)) == (output, accepted, 596)
        assert server.metric('tandem_prefix_cache_read_bytes_total{tier="host"}') > 0


def test_swaps_change_neither_the_output_nor_the_drafts():
    def run(index):
        return complete(server, text(200 * index, 60), 200, temperature=index, seed=index, presence_penalty=0.5)

    with serve(MODEL, *DFLASH, "--no-prefix-reuse", "--max-context", 320, "--kv-capacity", 384) as server:
        alone = [run(index) for index in range(2)]
        with ThreadPoolExecutor(2) as pool:
            together = list(pool.map(run, range(2)))
        assert server.metric("tandem_swaps_total") > 0
    assert [output for output, _, _ in together] == [output for output, _, _ in alone]
    # A block is shorter where the pages run out, which may cost a few drafts.
    assert [accepted for _, accepted, _ in together] == pytest.approx([accepted for _, accepted, _ in alone], rel=0.1)


def chat(server, content, **settings):
    messages, options = [{"role": "user", "content": content}], {"enable_thinking": False}
    reply = server.post(
        "/v1/chat/completions", messages=messages, chat_template_kwargs=options, temperature=0, **settings
    )
    return reply["choices"][0]["message"]["content"], reply["timings"]["draft_n_accepted"]


def test_it_drafts_after_a_picture_under_a_grammar_and_after_a_fault():
    picture = Image.new("RGB", (2, 2))
    picture.putdata([(220, 30, 30), (30, 60, 220), (235, 220, 40), (30, 180, 50)])
    picture.resize((384, 256), Image.Resampling.NEAREST).save(png := io.BytesIO(), "png")
    url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    parts = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": "Describe the picture."}]
    quoted = {"type": "json_schema", "json_schema": {"name": "n", "schema": {"const": "7, 8, 9, 10, 11, 12, 13, 14"}}}
    with serve(MODEL, *DFLASH, "--vision") as server:
        described, accepted = chat(server, parts)
        assert described == "Top left red, top right blue, bottom left yellow, bottom right green."
        assert accepted > 0
        counted, accepted = chat(server, "Count from 7 to 19.", response_format=quoted)
        assert counted == '"7, 8, 9, 10, 11, 12, 13, 14"'
        assert accepted > 0
        before = complete(server, text(0, 50))
        os.kill(server.get("/status")["workers"][0]["pid"], signal.SIGKILL)
        assert complete(server, text(0, 50)) == before


def test_a_drafter_inside_a_ninfer_model(tmp_path, monkeypatch):
    config, write = json.loads((DRAFTER / "config.json").read_text()), ninfer_files.Container.write

    def write_with_drafter(container, path, components, part_bytes):
        drafter = add_to_ninfer(load_file(DRAFTER / "model.safetensors"), config, container)
        write(container, path, components | {"dflash2": drafter}, part_bytes)

    monkeypatch.setattr(ninfer_files.Container, "write", write_with_drafter)
    ninfer_files.save_ninfer(tiny_qwen(), tmp_path / "model.ninfer", ninfer_files.Recipe(3, {}, ()))
    with serve(tmp_path / "model.ninfer", "--spec", "dflash", "--draft-tokens", 7, "--no-lookup") as server:
        assert "Speculation: DFlash2" in server.log()
        counted, accepted = chat(server, "Count from 7 to 19.")
    assert counted.endswith("17, 18, 19.")
    assert accepted > 10


def test_it_drafts_beyond_a_kvmem_window():
    with serve(MODEL, *POOL, "--spec", "off") as server:
        plain = complete(server, text(0, 1300), 100)[0]
    with serve(MODEL, *POOL, *DFLASH) as server:
        output, accepted, _ = complete(server, text(0, 1300), 100)
    assert output == plain
    assert accepted > 20
