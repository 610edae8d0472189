"""Prompts against the published templates, as transformers renders them with Jinja2."""

import importlib.util
import itertools
import json
import re
from pathlib import Path

import jinja2
import pytest
from transformers.utils.chat_template_utils import render_jinja_template

from checkpoints import SHARED
from random_model import make_model, save_folder
from server import serve

TRL = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
EDITED = SHARED / "published/templates"  # No package carries these.
TEMPLATES = {
    TRL / "qwen3_5_nothink.jinja": "Qwen3.5 (thinking off)",
    TRL / "qwen3_5_think.jinja": "Qwen3.5",
    TRL / "qwen3_6.jinja": "Qwen3.6",
    TRL / "qwen3_6_v2.jinja": "Qwen3.6",
    TRL / "qwen3_8.jinja": "Qwen3.8",
    TRL / "qwen3_8_v2.jinja": "Qwen3.8",
    EDITED / "unsloth-qwen3_6.jinja": "Unsloth's Qwen3.6",
    EDITED / "unsloth-qwen3_8.jinja": "Unsloth's Qwen3.8",
    EDITED / "ninfer-qwen3_6.jinja": "NInfer's Qwen3.6",
    EDITED / "ninfer-qwen3_8.jinja": "NInfer's Qwen3.8",
}

TOOLS = [{"type": "function", "function": {"name": "f", "description": "Größe <b>", "parameters": {"z": 1.0, "a": []}}}]
ARGUMENTS = {"text": ' a "b"\n', "yes": True, "nothing": None, "count": 3, "list": [False, {"é": 0.5}]}
CALL = {"type": "function", "function": {"name": "f", "arguments": ARGUMENTS}}
MESSAGES = {
    "S": {"role": "system", "content": " Be brief.\n"},
    "s": {"role": "system", "content": ""},
    "D": {"role": "developer", "content": "Use metres."},
    "U": {"role": "user", "content": [{"type": "text", "text": "\u3000Hello "}, {"type": "text", "text": "you\n"}]},
    "W": {"role": "user", "content": "<tool_response>\nrain\n</tool_response>"},
    "A": {"role": "assistant", "content": "Hi.", "reasoning_content": " A greeting.\n"},
    "I": {"role": "assistant", "content": "<think>\nInline.\n</think>\n\nHi."},
    "C": {"role": "assistant", "content": "Wait.", "reasoning_content": "A tool.", "tool_calls": [CALL, CALL]},
    "c": {"role": "assistant", "content": None, "tool_calls": [CALL]},
    "T": {"role": "tool", "content": " 7 C\n"},
}
# Every template takes the first row. The others are compared where the template takes them.
ORDINARY = ["U", "SU", "sU", "UAU", "UIU", "SUAUCTT", "UcTcT", "UCWAU"]
UNUSUAL = ["DU", "SDU", "sSU", "SsU", "SDSU", "UASU", "SCTcT", "TcT", "CTAW"]
OPTIONS = [
    {},
    {"enable_thinking": False, "preserve_thinking": True},
    {"enable_thinking": True, "preserve_thinking": False, "reasoning_effort": "low"},
    {"reasoning_effort": "high"},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("model")
    save_folder(make_model(query_group=4, value_group=1, tied=False), path)
    return path


def reference(source, messages, tools, options):
    (prompt,), _ = render_jinja_template(
        [messages], tools=tools, chat_template=source, add_generation_prompt=True, **options
    )
    return prompt


def as_sent(messages):
    """Clients send a call's arguments as JSON text."""
    return json.loads(json.dumps(messages).replace(json.dumps(ARGUMENTS), json.dumps(json.dumps(ARGUMENTS))))


@pytest.mark.parametrize("path", TEMPLATES, ids=lambda path: path.stem)
def test_a_published_template_is_recognised_and_rendered_exactly(folder, path):
    if not path.exists():
        pytest.skip(f"{path} is absent")
    source = path.read_text()
    (folder / "chat_template.jinja").write_text(source, newline="\r\n" if "v2" in path.name else "\n")
    with serve(folder, "--tp", 1, "--backend", "cpu") as server:
        assert server.get("/status")["chat_template"] == TEMPLATES[path]
        assert "--chat-template" not in server.log()
        for history, tools, options in itertools.product(ORDINARY + UNUSUAL, (None, TOOLS), OPTIONS):
            messages = [MESSAGES[letter] for letter in history]
            got = server.post("/apply-template", messages=as_sent(messages), tools=tools, chat_template_kwargs=options)
            if path.stem == "unsloth-qwen3_6" and re.search("(..|[^sSD])S", history):
                assert got["prompt"].count("Be brief.") == history.count("S")  # The template loses these messages.
                continue
            try:
                assert got["prompt"] == reference(source, messages, tools, options), (history, options)
            except jinja2.TemplateError:
                assert history in UNUSUAL or options.get("reasoning_effort") == "high"


def test_the_flag_overrides_the_guess(folder):
    (folder / "chat_template.jinja").write_text("{{ messages }}")
    messages = [MESSAGES["U"]]
    with serve(folder, "--tp", 1, "--backend", "cpu", "--chat-template", "qwen3.8") as server:
        expected = reference((TRL / "qwen3_8.jinja").read_text(), messages, None, {})
        assert server.post("/apply-template", messages=messages)["prompt"] == expected
        assert "--chat-template" not in server.log()
