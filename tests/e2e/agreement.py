"""Checks that a server's log-probabilities are those of a transformers model."""

from typing import Any

import torch
from transformers import Qwen3_5ForCausalLM

from random_model import logprobs
from server import Server

GENERATED = 40

# Rounding every matrix operand to FP16 moves the reference by 0.003 on average and 0.015 at most. Misplacing one
# small tensor of one layer moves it by 0.05 or more on average.
MEAN_LIMIT = 0.01
WORST_LIMIT = 0.06


def _assert_close(what: str, got: list[float], expected: torch.Tensor) -> None:
    assert len(got) == len(expected)
    errors = (torch.tensor(got) - expected.cpu()).abs()
    report = f"{what}: mean error {errors.mean():.4f}, worst {errors.max():.4f}"
    print(report)
    assert errors.mean() < MEAN_LIMIT, report
    assert errors.max() < WORST_LIMIT, report


def _generate(server: Server, prompt: list[int], **settings: Any) -> tuple[list[int], list[float]]:
    reply = server.post(
        "/v1/completions",
        prompt=prompt,
        max_tokens=GENERATED,
        logprobs=1,
        ignore_eos=True,
        return_token_ids=True,
        presence_penalty=0,
        **settings,
    )
    choice = reply["choices"][0]
    assert len(choice["token_ids"]) == GENERATED
    return choice["token_ids"], choice["logprobs"]["token_logprobs"]


def _reference_rows(model: Qwen3_5ForCausalLM, prompt: list[int], generated: list[int]) -> torch.Tensor:
    """The distributions from which the generated tokens were drawn."""
    return logprobs(model, prompt + generated[:-1])[-GENERATED:]


def check_prompt_logprobs(server: Server, model: Qwen3_5ForCausalLM, prompt: list[int]) -> None:
    reply = server.post("/v1/completions", prompt=prompt, echo=True, logprobs=1, max_tokens=0)
    got = reply["choices"][0]["logprobs"]["token_logprobs"]
    assert got[0] is None
    _assert_close("prompt", got[1:], logprobs(model, prompt)[range(len(prompt) - 1), prompt[1:]])


def check_sampled_logprobs(server: Server, model: Qwen3_5ForCausalLM, prompt: list[int]) -> None:
    ids, got = _generate(server, prompt, temperature=1, seed=1)
    _assert_close("sampled", got, _reference_rows(model, prompt, ids)[range(GENERATED), ids])


def check_greedy_tokens(server: Server, model: Qwen3_5ForCausalLM, prompt: list[int]) -> None:
    """Compares probabilities and not ids, since rounding may decide a near tie."""
    ids, _ = _generate(server, prompt, temperature=0)
    rows = _reference_rows(model, prompt, ids)
    _assert_close("greedy", rows[range(GENERATED), ids].tolist(), rows.max(-1).values)
