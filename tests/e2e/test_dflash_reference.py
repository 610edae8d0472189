"""The DFlash2 drafter proposes what its makers' package does."""

import json
import random
import shutil
from types import SimpleNamespace

import pytest
import torch
from transformers import AutoTokenizer

pytest.importorskip("gguf")
pytest.importorskip("dflash")
import dflash

import ninfer_files
from checkpoints import TINY_QWEN
from llama_cpp_converter import convert
from random_dflash import PROGRAM, add_to_ninfer, drafter_config, make_drafter, make_target, run_rounds, save_drafter
from random_model import ORDINARY_TOKENS, TOKENS, save_folder

pytestmark = pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM} is not built")

KERNELS = ["cpu", "native", "volta"]
TOLERANCE = 0.05  # Of a logit.
# The last is longer than the window. Several ranks cut its first chunk in two lanes, which both reach into that.
PROMPTS = [random.Random(length).choices(range(len(ORDINARY_TOKENS)), k=length) for length in (3, 70, 1100)]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder, target = tmp_path_factory.mktemp("dflash"), make_target()
    save_folder(target, folder / "target")
    config = drafter_config(target, taps=[0, 1, 2, 3, 4])
    drafter = make_drafter(config)
    save_drafter(drafter, config, folder / "drafter")
    return SimpleNamespace(folder=folder, target=target, config=config, drafter=drafter)


def features_of(made, ids):
    states = made.target(torch.tensor([ids]), use_cache=False, output_hidden_states=True).hidden_states
    return dflash.extract_context_feature(states, made.drafter.target_layer_ids)


def makers_hidden(made, features, seen):
    block = torch.tensor([[seen["anchor"]] + [made.drafter.mask_token_id] * len(seen["drafts"])])
    return made.drafter(
        position_ids=torch.arange(seen["position"] + block.shape[1])[None],
        noise_embedding=made.target.model.embed_tokens(block),
        target_hidden=features[:, : seen["position"]],
    )[:, 1:]


def check_round(made, features, seen):
    anchor, drafts, candidates = seen["anchor"], seen["drafts"], torch.tensor(seen["candidates"])
    hidden = makers_hidden(made, features, seen)

    def head(rows):
        return made.target.lm_head(rows)[..., : len(TOKENS)]

    logits = head(hidden)[0]
    torch.testing.assert_close(torch.tensor(seen["logits"]), logits.gather(1, candidates), atol=TOLERANCE, rtol=0)
    torch.testing.assert_close(torch.tensor(seen["logits"]), logits.topk(16).values, atol=TOLERANCE, rtol=0)
    # Each row starts from Tandem's draft before it, so that a near tie costs one draft, and not the block.
    before = torch.tensor([anchor, *drafts[:-1]])
    proposed = made.drafter.propose(hidden.transpose(0, 1), before, head, 0)[0].flatten()
    return (proposed == torch.tensor(drafts)).tolist(), (candidates[:, 0] == torch.tensor(drafts)).tolist()


def check_against_makers(made, drafter, kernels, ranks, prompts):
    job = {"model": made.folder / "target", "tokens": len(TOKENS), "drafts": [15, 2, 7], "chunk": 1088, "rounds": 3}
    results = run_rounds(kernels, ranks, drafter=drafter, prompts=prompts, verify=False, **job)
    agreed: list[bool] = []
    took_first: list[bool] = []
    for prompt, rounds in zip(prompts, results, strict=True):
        ids = prompt + [token for seen in rounds for token in [seen["anchor"], *seen["drafts"][: seen["accepted"]]]]
        features = features_of(made, ids)
        for seen in rounds:
            same, first = check_round(made, features, seen)
            agreed, took_first = agreed + same, took_first + first
    assert sum(agreed) >= 0.96 * len(agreed)
    assert sum(took_first) < 0.7 * len(took_first), "The selector must matter."


@pytest.mark.parametrize("ranks", [1, 2, 4])
@pytest.mark.parametrize("kernels", KERNELS)
def test_a_random_drafter(made, kernels, ranks):
    check_against_makers(made, made.folder / "drafter", kernels, ranks, PROMPTS)


def test_a_large_drafter_is_rounded_to_four_bits_unless_kept_as_stored(made, tmp_path):
    width = made.config["hidden_size"]
    config = made.config | {"intermediate_size": (100_000_000 // (2 * 3 * width * 256) + 1) * 256}
    large = SimpleNamespace(target=made.target, drafter=make_drafter(config))
    job = {"model": made.folder / "target", "tokens": len(TOKENS), "drafts": [7], "chunk": 128, "rounds": 1}

    def error(folder, as_stored):
        """The root mean square for the candidates' logits, as a share of the spread of all logits."""
        [rounds] = run_rounds("cpu", 1, drafter=folder, prompts=PROMPTS[1:2], verify=False, as_stored=as_stored, **job)
        seen = rounds[0]
        logits = made.target.lm_head(makers_hidden(large, features_of(large, PROMPTS[1]), seen))[0]
        misses = torch.tensor(seen["logits"]) - logits.gather(1, torch.tensor(seen["candidates"]))
        return float(misses.square().mean().sqrt() / logits.std())

    # The shortened copy of the model's head is always rounded, which costs about 0.07.
    normal = save_drafter(large.drafter, config, tmp_path / "normal")
    assert error(normal, as_stored=True) < 0.1
    assert error(normal, as_stored=False) > 0.2

    # Four bits hold two values almost exactly, so what remains would be a fault in the loading.
    for weight in large.drafter.parameters():
        if weight.dim() == 2:
            weight.copy_(torch.where(weight < 0, -1, 1) * weight.std().bfloat16())
    assert error(save_drafter(large.drafter, config, tmp_path / "signs"), as_stored=False) < 0.1


def test_as_llama_cpp_converts_it(made, tmp_path):
    target = shutil.copytree(made.folder / "target", tmp_path / "target")
    (target / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast"}))
    flags = ["--target-model-dir", target, "--outtype", "bf16", "--outfile", tmp_path / "drafter.gguf"]
    convert([[made.folder / "drafter", *flags]], tmp_path / "samples.npz")
    check_against_makers(made, tmp_path / "drafter.gguf", "cpu", 2, PROMPTS[:2])


def test_from_a_ninfer_file(made, tmp_path):
    container = ninfer_files.Container(3)
    text = {"config": json.loads((made.folder / "target/config.json").read_text())}
    components = {"text": text, "dflash2": add_to_ninfer(made.drafter.state_dict(), made.config, container)}
    container.write(tmp_path / "model.ninfer", components)
    check_against_makers(made, tmp_path / "model.ninfer", "cpu", 1, PROMPTS[:2])


def check_recorded_case(case, rounds):
    for expected, seen in zip(case["rounds"], rounds[: len(case["rounds"])], strict=True):
        assert seen["position"] == expected["position"]
        for row, tokens in enumerate(expected.get("candidates", [])):
            assert seen["logits"][row] == pytest.approx(expected["logits"][row], abs=TOLERANCE)
            clear = [logit > expected["logits"][row][-1] + TOLERANCE for logit in expected["logits"][row]]
            assert {token for token, is_clear in zip(tokens, clear, strict=True) if is_clear} <= {
                *seen["candidates"][row]
            }
        if expected["margin"] > TOLERANCE:
            assert seen["drafts"] == expected["drafts"]
        if seen["accepted"] != expected["accepted"]:  # Only a near tie, or the answer's end, may part the two.
            assert expected["margin"] <= TOLERANCE or expected is case["rounds"][-1]
            return


@pytest.mark.skipif(not TINY_QWEN.exists(), reason=f"{TINY_QWEN} is absent")
@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("kernels", KERNELS)
def test_a_trained_drafter_that_overflows_fp16(kernels, ranks, tmp_path):
    cases = json.loads((TINY_QWEN / "dflash2/expected.json").read_text())["cases"]
    config = json.loads((TINY_QWEN / "dflash2/config.json").read_text())
    (tmp_path / "model.safetensors").symlink_to(TINY_QWEN / "dflash2/model.safetensors")
    tokenizer = AutoTokenizer.from_pretrained(TINY_QWEN / "hf")

    def prompt_of(case):
        messages = [{"role": "user", "content": case["ask"]}]
        options = {"add_generation_prompt": True, "enable_thinking": case["thinking"]}
        return tokenizer.encode(tokenizer.apply_chat_template(messages, tokenize=False, **options))

    for window in {case["sliding_window"] for case in cases}:
        (tmp_path / "config.json").write_text(json.dumps(config | {"sliding_window": window}))
        alike = [case for case in cases if case["sliding_window"] == window]
        for batch in (alike[first : first + 4] for first in range(0, len(alike), 4)):
            job = {"model": TINY_QWEN / "hf", "tokens": 4033, "drafter": tmp_path, "chunk": 512, "verify": True}
            job |= {
                "prompts": [prompt_of(case) for case in batch],
                "drafts": [case["block_size"] - 1 for case in batch],
            }
            results = run_rounds(kernels, ranks, rounds=max(len(case["rounds"]) for case in batch), **job)
            for case, rounds in zip(batch, results, strict=True):
                check_recorded_case(case, rounds)
