"""Grammars, budgets and biases bind a model of random weights, which knows neither JSON nor calls."""

import json
from typing import Literal

import anthropic
import openai
import pydantic
import pytest

from random_model import TOKENS, make_model, save_folder
from server import eventually, serve

CHAT = "/v1/chat/completions"
QUESTION = [{"role": "user", "content": "Decide."}]
LIMIT = 900


class Verdict(pydantic.BaseModel):
    model_config = pydantic.ConfigDict(extra="forbid")

    ok: bool
    size: Literal["small", "large"]


FUNCTION = {"name": "judge", "parameters": Verdict.model_json_schema()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    save_folder(make_model(query_group=4, value_group=1, tied=False), path)
    return path


@pytest.fixture(scope="module")
def server(folder):
    flags = ["--request-log-jsonl", folder / "log.jsonl", "--request-log-text", "--default-thinking-budget", 5]
    with serve(folder, "--max-context", 4096, "--seed", 1, *flags) as running:
        yield running


@pytest.fixture
def gpt(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0)


@pytest.fixture
def claude(server):
    return anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0)


def test_the_sdks_parse_structured_output(gpt, claude):
    chat = gpt.chat.completions.parse(model="any", messages=QUESTION, response_format=Verdict, n=2)
    assert [type(choice.message.parsed) for choice in chat.choices] == [Verdict, Verdict]
    assert isinstance(gpt.responses.parse(model="any", input=QUESTION, text_format=Verdict).output_parsed, Verdict)
    message = claude.messages.parse(model="any", messages=QUESTION, output_format=Verdict, max_tokens=LIMIT)
    assert isinstance(message.parsed_output, Verdict)


def test_forced_calls(gpt, claude):
    tools = [{"type": "function", "function": FUNCTION}]
    chat = gpt.chat.completions.create(
        model="any", messages=QUESTION, tools=tools, tool_choice="required", parallel_tool_calls=False
    )
    assert chat.choices[0].finish_reason == "tool_calls"
    Verdict.model_validate_json(chat.choices[0].message.tool_calls[0].function.arguments)

    named = {"type": "function", "name": "judge"}
    response = gpt.responses.create(model="any", input=QUESTION, tools=[named | FUNCTION], tool_choice=named)
    Verdict.model_validate_json(response.output[-1].arguments)

    options = {"tools": [{"name": "judge", "input_schema": FUNCTION["parameters"]}], "max_tokens": LIMIT}
    choice = {"type": "tool", "name": "judge"}
    with claude.messages.stream(model="any", messages=QUESTION, tool_choice=choice, **options) as stream:
        Verdict.model_validate(stream.get_final_message().content[0].input)


def test_drafts_change_nothing_under_a_grammar(server, folder):
    schema = {
        "type": "array",
        "minItems": 8,
        "maxItems": 8,
        "items": {"enum": ["again and again and 1", "again and 2"]},
    }
    body = {
        "prompt": "List:",
        "response_format": {"type": "json_schema", "schema": schema},
        "seed": 1,
        "temperature": 0,
    }
    drafted = server.post("/v1/completions", **body)
    with serve(folder, "--max-context", 4096, "--no-lookup") as plain:
        assert plain.post("/v1/completions", **body)["choices"] == drafted["choices"]
    assert len(json.loads(drafted["choices"][0]["text"])) == 8
    assert drafted["timings"]["draft_n"] > 0


def test_thinking_budget_and_logit_bias(server, folder):
    body = {"messages": QUESTION, "logit_bias": {TOKENS.index("x"): 100}, "max_tokens": 20}
    message = server.post(CHAT, **body, thinking_budget=3)["choices"][0]["message"]
    assert (message["reasoning_content"], set(message["content"])) == ("xxx", {"x"})
    reply = server.post(CHAT, **body)
    assert reply["choices"][0]["message"]["reasoning_content"] == "xxxxx"

    assert eventually(lambda: reply["id"] in (folder / "log.jsonl").read_text())
    record = json.loads((folder / "log.jsonl").read_text().splitlines()[-1])
    assert "Decide." in record["prompt"]
    assert record["reply"].startswith("xxxxx\n</think>\n\n")


def test_repetition_penalty(server):
    body = {"prompt": "Go", "temperature": 0, "max_tokens": 150, "ignore_eos": True}

    def distinct_tokens(penalty):
        reply = server.post("/v1/completions", **body, return_token_ids=True, repetition_penalty=penalty)
        return len(set(reply["choices"][0]["token_ids"]))

    assert distinct_tokens(1) < distinct_tokens(100) == 150
