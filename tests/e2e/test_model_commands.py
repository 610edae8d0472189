"""`tandem perplexity`, `tandem inspect` and --quantize."""

import json
import math
import random
import re
import shutil
import string
import subprocess

import pytest
import tokenizers
import torch
from transformers import Qwen3_5ForCausalLM

from checkpoints import random_checkpoint
from ninfer_files import RECIPES, save_ninfer
from random_model import logprobs, make_config
from server import EXTRA_FLAGS, PROGRAMS, TIMEOUT_SECONDS, serve


def run(*words, flags=EXTRA_FLAGS):
    command = [str(word) for word in (PROGRAMS / "tandem", *words, *flags)]
    return subprocess.run(command, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False)


def report(*words, **options):
    result = run(*words, "--json", **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return random_checkpoint(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "text.txt"
    path.write_text("".join(random.Random(0).choices(string.ascii_lowercase, k=260)))
    return path


@pytest.fixture(scope="module")
def scoring(checkpoint, text):
    return ("perplexity", checkpoint.folder, text, "--kv-dtype", "f16")


@pytest.mark.parametrize(("window", "stride"), [(64, 64), (80, 50)])
def test_perplexity_is_that_of_transformers(checkpoint, text, scoring, window, stride):
    ids = tokenizers.Tokenizer.from_file(str(checkpoint.folder / "tokenizer.json")).encode(text.read_text()).ids
    model = checkpoint.model()
    scores: dict[int, torch.Tensor] = {}
    for start in range(0, len(ids) - 1, stride):
        rows = logprobs(model, ids[start : start + window])
        scores = {at: row[ids[at]] for at, row in enumerate(rows, start + 1) if at < len(ids)} | scores
    result = run(*scoring, "--window", window, "--stride", stride, "--prefill-chunk", 32, "--json")
    got = json.loads(result.stdout)
    assert got["scored_tokens"] == len(scores) == len(ids) - 1
    assert math.log(got["perplexity"]) == pytest.approx(-torch.tensor(list(scores.values())).mean().item(), abs=1e-3)
    assert f"Scored {len(scores)} of {len(scores)} tokens" in result.stderr


@pytest.fixture(scope="module")
def saved(scoring, tmp_path_factory):
    path = tmp_path_factory.mktemp("runs") / "bf16.run"
    report(*scoring, "--window", 64, "--stride", 64, "--max-tokens", 65, "--save", path)
    return path


def test_divergence_grows_as_bits_are_taken_away(scoring, saved):
    assert "KL divergence     0.000000" in run(*scoring, "--against", saved).stdout
    q8, q6, q4 = (report(*scoring, "--against", saved, "--quantize", bits)["kl_divergence"] for bits in (8, 6, 4))
    assert 0 < 4 * q8 < q6 < q4 / 4 < 0.05


def test_another_text_or_window_is_not_compared(checkpoint, scoring, saved, tmp_path):
    (tmp_path / "other.txt").write_text("something else")
    for words, mention in [
        (("perplexity", checkpoint.folder, tmp_path / "other.txt"), "another text"),
        ((*scoring, "--window", 32), "--window 64 --stride 64"),
    ]:
        result = run(*words, "--against", saved)
        assert result.returncode == 1
        assert mention in result.stderr


def test_inspect_describes_the_model_and_plans_as_serve_does(checkpoint, tmp_path):
    path = tmp_path / "model.ninfer"
    save_ninfer(checkpoint, path, RECIPES["v3-groupwise-in-parts"])
    result = run("inspect", path, "--max-context", 1024, "--quantize", 4)
    assert "--quantize has no effect" in result.stderr
    for line in [
        "Layers +4: 2 Gated DeltaNet, 2 attention",
        "Gated DeltaNet +4 key and 12 value heads",
        "Vocabulary +935 tokens in 1024 rows",
        "MTP +yes, with a draft head of 623 tokens",
        "Vision +yes, 1 blocks of width 144",
        r"q6_g64 +2 +0\.52 M +6\.25",
    ]:
        assert re.search("^" + line, result.stdout, re.MULTILINE), result.stdout
    with serve(path) as server:
        memory = server.get("/status")["memory"]
    assert f"--kv-capacity {memory['kv_capacity']} --max-concurrency {memory['max_concurrency']}" in result.stdout


def test_inspect_names_the_flags_that_have_no_effect(checkpoint):
    result = run("inspect", checkpoint.folder, "--backend", "cpu", "--step-timeout-ms", 5, "--no-cuda-graph", flags=[])
    assert result.returncode == 0
    assert "--step-timeout-ms has no effect" in result.stderr
    assert "--no-cuda-graph is for GPUs" in result.stderr


@pytest.fixture(scope="module")
def hollow_27b(checkpoint, tmp_path_factory):
    """A BF16 folder of the 27B's size, whose weights are a hole in the file."""
    folder = tmp_path_factory.mktemp("27b")
    sizes = {"hidden_size": 5120, "intermediate_size": 17408, "vocab_size": 248320, "num_attention_heads": 24}
    sizes |= {"num_key_value_heads": 4, "linear_num_key_heads": 16, "linear_num_value_heads": 48}
    layers = {"num_hidden_layers": 64, "layer_types": (["linear_attention"] * 3 + ["full_attention"]) * 16}
    config = make_config(**sizes, **layers, max_position_embeddings=262144)
    config.save_pretrained(folder)
    shutil.copy(checkpoint.folder / "tokenizer.json", folder)
    with torch.device("meta"):
        weights = Qwen3_5ForCausalLM(config).state_dict()
    header, end = {}, 0
    for name, weight in weights.items():
        header[name] = {"dtype": "BF16", "shape": weight.shape, "data_offsets": [end, end := end + 2 * weight.numel()]}
    text = json.dumps(header).encode()
    with (folder / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(file.tell() + end)
    return folder


@pytest.mark.parametrize(("cards", "bits"), [("13,13", 6), ("20", 4), ("24,24", 8)])
def test_quantize_is_suggested_when_bf16_does_not_fit(hollow_27b, cards, bits):
    plan = run("inspect", hollow_27b, "--cards", cards, flags=[]).stdout
    advice = re.search(rf"not enough memory.*It fits with --quantize {bits} \((\d+) tokens", plan)
    assert advice, plan
    plan = run("inspect", hollow_27b, "--cards", cards, "--quantize", bits, flags=[]).stdout
    assert int(re.findall(r"Memory plan: --max-context (\d+)", plan)[0]) == pytest.approx(int(advice[1]), rel=0.01)
