"""`tandem perplexity`, `tandem inspect` and --quantize."""

import json
import math
import random
import string
import subprocess

import pytest
import tokenizers
import torch

from checkpoints import random_checkpoint
from random_model import logprobs
from server import EXTRA_FLAGS, PROGRAMS, TIMEOUT_SECONDS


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
    model, scores = checkpoint.model(), {}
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
    print(q8, q6, q4)
    assert 0 < 4 * q8 < q6 < q4 / 4 < 0.1


def test_another_text_or_window_is_not_compared(checkpoint, scoring, saved, tmp_path):
    (tmp_path / "other.txt").write_text("something else")
    for words, mention in [
        (("perplexity", checkpoint.folder, tmp_path / "other.txt"), "another text"),
        ((*scoring, "--window", 32), "--window 64 --stride 64"),
    ]:
        result = run(*words, "--against", saved)
        assert result.returncode == 1
        assert mention in result.stderr
