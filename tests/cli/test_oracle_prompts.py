"""Prompts against transformers'. Each is skipped unless it is pointed at what it needs.

MOE_TEST_PYTHON     a Python with transformers
MOE_TEST_TEMPLATES  a folder of chat templates, such as llama.cpp's models/templates
MOE_TEST_CHAT       a folder with granite.gguf, smollm2.gguf, and their sources' folders
"""

import json
import re
import subprocess

import pytest
from gguf_file import Gguf
from program import ROOT, outside, run_json
from prompts import CHATML, WEATHER, as_messages, prompt_text, vocabulary

pytestmark = pytest.mark.slow

SYSTEM = {"role": "system", "content": "Answer briefly | in Français."}
QUESTION = {"role": "user", "content": "What is the weather in Paris?"}
FUNCTION = {"name": "get_weather", "arguments": {"city": "Paris"}}
CALL = {"id": "call12345", "type": "function", "function": FUNCTION}
TURNS = [
    QUESTION,
    {"role": "assistant", "content": "Mild <b>."},
    {"role": "user", "content": " 日本?\n"},
]
TOOL_TURNS = [
    QUESTION,
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {
        "role": "tool",
        "tool_call_id": "call12345",
        "name": "get_weather",
        "content": '{"celsius": 17}',
    },
]
REQUESTS = [
    {"messages": [*system, *turns], "tools": tools}
    for system in ([], [SYSTEM])
    for turns, tools in [
        ([QUESTION], None),
        (TURNS, None),
        ([QUESTION], [WEATHER]),
        (TOOL_TURNS, [WEATHER]),
    ]
]
NO_CALLS = {"tool_choice": "none"}  # so that a template with no place for tools is not refused


def is_repaired(request, text):
    """Whether transformers' prompt lacks part of the request, or has an id that is replaced."""
    said = json.dumps(request["messages"])
    counts = {"briefly": 1, "celsius": 1, "Paris": said.count("Paris")}
    lacks = any(word in said and text.count(word) < count for word, count in counts.items())
    return lacks or (CALL["id"] in text and ("[TOOL_CALLS]" in text or "functions." in text))


def by_transformers(cases, special=None):
    script = ROOT / "tests/support/transformers_prompts.py"
    command = [outside("MOE_TEST_PYTHON"), script, json.dumps(special)]
    return json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True))


@pytest.mark.parametrize("name", ["granite", "smollm2"])
def test_prompt_ids(name):
    folder = outside("MOE_TEST_CHAT")
    expected = by_transformers([request | {"folder": str(folder / name)} for request in REQUESTS])
    for request, ids in zip(REQUESTS, expected, strict=True):
        if TOOL_TURNS[1] in request["messages"]:  # both templates leave the call out
            continue
        messages, options = as_messages(request | NO_CALLS)
        result = run_json("-m", folder / f"{name}.gguf", "-n", 0, *messages, **options)
        assert result["prompt_tokens"] == ids


def test_rendered_text():
    def without_clock(text):
        return re.sub(r"\d\d:\d\d:\d\d", "", text)

    paths = sorted(outside("MOE_TEST_TEMPLATES").glob("*.jinja"))
    metadata, tokens = Gguf.read(CHATML).metadata, vocabulary(CHATML)
    keys = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
    special = {
        f"{name}_token": tokens[metadata[f"tokenizer.ggml.{key}_token_id"][1]][0]
        for name, key in keys.items()
        if f"tokenizer.ggml.{key}_token_id" in metadata
    }
    cases = [(path, request) for path in paths for request in REQUESTS]
    texts = by_transformers(
        [request | {"template": p.read_text()} for p, request in cases], special
    )
    rendered = [(*case, text) for case, text in zip(cases, texts, strict=True) if text]
    print(len(rendered), "prompts of", len({path for path, *_ in rendered}), "templates")
    assert rendered
    for path, request, text in rendered:
        if is_repaired(request, text):
            continue
        messages, options = as_messages(request | NO_CALLS)
        ours = prompt_text(CHATML, "--chat-template-file", path, *messages, **options)
        assert without_clock(ours) == without_clock(text), path.name


def test_granite_calls_a_tool_and_uses_its_result():
    def reply(turns):
        messages, options = as_messages({"messages": turns, "tools": [WEATHER]})
        model = outside("MOE_TEST_CHAT") / "granite.gguf"
        return run_json("-m", model, "--temperature", 0, *messages, **options)

    (call,) = reply([QUESTION])["tool_calls"]
    assert call["function"]["name"] == "get_weather"
    assert json.loads(call["function"]["arguments"]) == {"city": "Paris"}
    result = {"role": "tool", "tool_call_id": call["id"], "content": '{"celsius": 17}'}
    assert "17" in reply([QUESTION, {"role": "assistant", "tool_calls": [call]}, result])["text"]
