"""The official SDKs run a streamed tool loop in each protocol."""

import json

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState

from scripted_model import ANSWER, CITY, REASONING, save_scripted_model
from server import eventually, serve

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}, "days": {"type": "integer"}}}
FUNCTION = {"name": "weather", "parameters": SCHEMA}
ARGUMENTS = {"city": CITY, "days": 3}
QUESTION = {"role": "user", "content": "Will it rain?"}
KEY = "sesame"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    save_scripted_model(path)
    return path


@pytest.fixture(scope="module")
def server(folder):
    flags = ["--api-key", KEY, "--default-reasoning-effort", "medium", "--request-log-jsonl", folder / "log.jsonl"]
    with serve(folder, "--max-context", 2048, *flags) as running:
        yield running


@pytest.fixture
def gpt(server):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=KEY, max_retries=0)


@pytest.fixture
def claude(server):
    return anthropic.Anthropic(base_url=server.url, api_key=KEY, max_retries=0)


def test_chat_completions(gpt):
    options = {"model": "any", "tools": [{"type": "function", "function": FUNCTION}]}
    state = ChatCompletionStreamState()
    for chunk in gpt.chat.completions.create(messages=[QUESTION], stream=True, **options):
        state.handle_chunk(chunk)
    (choice,) = state.get_final_completion().choices
    (call,) = choice.message.tool_calls
    assert (choice.finish_reason, choice.message.reasoning_content) == ("tool_calls", REASONING)
    assert (call.function.name, json.loads(call.function.arguments)) == ("weather", ARGUMENTS)

    result = {"role": "tool", "tool_call_id": call.id, "content": "rain"}
    messages = [QUESTION, choice.message.model_dump(exclude_none=True), result]
    second = gpt.chat.completions.create(messages=messages, reasoning_effort="none", **options)
    assert second.choices[0].message.content == ANSWER


def test_responses(gpt):
    options: dict = {"model": "any", "tools": [{"type": "function", "strict": False, **FUNCTION}]}
    with gpt.responses.stream(input=[QUESTION], **options) as stream:
        first = stream.get_final_response()
    reasoning, call = first.output
    assert (reasoning.content[0].text, call.name, json.loads(call.arguments)) == (REASONING, "weather", ARGUMENTS)

    result = {"type": "function_call_output", "call_id": call.call_id, "output": "rain"}
    options |= {"input": [result], "previous_response_id": first.id, "reasoning": {"effort": "none"}}
    with gpt.responses.stream(**options) as stream:
        second = stream.get_final_response()
    assert second.output_text == gpt.responses.retrieve(second.id).output_text == ANSWER
    assert gpt.responses.input_tokens.count(**options).input_tokens == second.usage.input_tokens

    items = gpt.responses.input_items.list(second.id, order="asc", limit=3)
    assert [item.type for item in items] == ["message", "reasoning", "function_call", "function_call_output"]
    gpt.responses.delete(second.id)
    with pytest.raises(openai.NotFoundError):
        gpt.responses.retrieve(second.id)


def test_messages(claude):
    options = {"model": "any", "tools": [{"name": "weather", "input_schema": SCHEMA}]}
    with claude.messages.stream(messages=[QUESTION], max_tokens=99, thinking={"type": "adaptive"}, **options) as stream:
        first = stream.get_final_message()
    thinking, call = first.content
    assert (first.stop_reason, thinking.thinking, call.name, call.input) == (
        "tool_use",
        REASONING,
        "weather",
        ARGUMENTS,
    )

    result = {"type": "tool_result", "tool_use_id": call.id, "content": "rain"}
    messages = [QUESTION, {"role": "assistant", "content": first.content}, {"role": "user", "content": [result]}]
    second = claude.messages.create(messages=messages, max_tokens=99, **options)
    assert (second.stop_reason, second.content[0].text) == ("end_turn", ANSWER)
    counted = claude.messages.count_tokens(messages=messages, **options).input_tokens
    assert counted == second.usage.input_tokens + second.usage.cache_read_input_tokens


def test_several_choices_and_the_request_log(gpt, folder):
    reply = gpt.chat.completions.create(model="any", messages=[QUESTION], reasoning_effort="none", n=3)
    assert [(choice.index, choice.message.content) for choice in reply.choices] == list(enumerate([ANSWER] * 3))
    assert eventually(lambda: reply.id in (folder / "log.jsonl").read_text())
    log = (folder / "log.jsonl").read_text()
    record = json.loads(log.splitlines()[-1])
    assert (record["id"], record["thinking"], record["outcome"]) == (reply.id, "off", "stop")
    assert record["completion_tokens"] == reply.usage.completion_tokens == 9
    assert "rain" not in log
