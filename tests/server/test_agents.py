"""Requests in the shapes that real clients send with their own defaults. The texts are ours."""

import json

import pytest
from prompts import ANTHROPIC_WEATHER, FLAT_WEATHER, FUNCTION, ROME
from server import CHAT, HELLO, MESSAGES, RESPONSES, needs_xgrammar

LOOSE_WEATHER = FLAT_WEATHER | {"strict": False}
CACHED = {"cache_control": {"type": "ephemeral"}}


def item(role, *parts):
    content = [{"type": "input_text", "text": it} if isinstance(it, str) else it for it in parts]
    return {"type": "message", "id": "msg_1", "role": role, "content": content}


def calls_in(response):
    return [it for it in response["output"] if it["type"] == "function_call"]


@pytest.mark.parametrize("knows_the_model", [False, True])
def test_codex_goes_on_after_images(knows_the_model, caller):
    body = {
        "model": "m",
        "input": [item("developer", "Code well."), item("developer", "A", "B"), item("user", "C")],
        "tool_choice": "auto",
        "parallel_tool_calls": not knows_the_model,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "prompt_cache_key": "k",
        "client_metadata": {"session_id": "s"},
    }
    if knows_the_model:
        grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
        tools = [{"type": "custom", "name": "exec", "format": grammar}, LOOSE_WEATHER]
        namespace = {"type": "namespace", "name": "functions", "description": "", "tools": tools}
        added = {
            "type": "additional_tools",
            "id": "at_1",
            "role": "developer",
            "tools": [namespace],
        }
        body["input"].insert(0, added)
        body |= {
            "reasoning": {"effort": "low", "context": "all_turns"},
            "text": {"verbosity": "low"},
        }
    else:
        search = {"type": "web_search", "external_web_access": False}
        body |= {"tools": [LOOSE_WEATHER, search], "reasoning": {"summary": "auto"}}

    def turn():
        response = caller.stream(RESPONSES, body)[-1]["response"]
        assert json.loads(calls_in(response)[0]["arguments"]) == ROME
        return response

    image = {"type": "input_image", "image_url": "data:image/png;base64,AAAA", "detail": "high"}
    first = turn()
    body["input"] += first["output"] + [
        {"type": "function_call_output", "id": "fco_1", "call_id": it["call_id"], "output": [image]}
        for it in calls_in(first)
    ]
    turn()
    body["input"].append(item("user", "<image>", image, "</image>", "What is this?"))
    assert "input_image" in caller.refusal(RESPONSES, body)
    body["input"].append(item("user", "Never mind."))
    turn()


def test_claude_code_goes_on_after_images(caller):
    effort = {"output_config": {"effort": "medium"}}
    body = effort | {
        "model": "m",
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=1"},
            {"type": "text", "text": "Code well."} | CACHED,
        ],
        "messages": [*HELLO, {"role": "system", "content": "A reminder."} | effort],
        "tools": [ANTHROPIC_WEATHER, {"name": "Later", "input_schema": {}, "defer_loading": True}],
        "metadata": {"user_id": "u"},
        "max_tokens": 32000,
        "thinking": {"type": "adaptive", "display": "omitted"},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
    }
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AA"}}
    content = caller.ask(MESSAGES + "?beta=true", body)["content"]
    results = [
        {"type": "tool_result", "tool_use_id": it["id"], "content": [image]} | CACHED
        for it in content
        if it["type"] == "tool_use"
    ]
    body["messages"] += [
        {"role": "assistant", "content": content},
        {"role": "user", "content": results},
    ]
    response = caller.call(MESSAGES + "?beta=true", body)
    assert json.loads(response.text)["stop_reason"] == "tool_use"
    assert response.getheader("X-Ignored-Fields") == "image"
    results.append(image)
    assert "Could not process image" in caller.refusal(MESSAGES, body)


def test_openai_agents_runs_a_tool(caller):
    needs_xgrammar()
    parameters = FUNCTION["parameters"] | {"title": "args", "additionalProperties": False}
    body = {
        "model": "m",
        "include": [],
        "input": HELLO,
        "reasoning": {"effort": "none"},
        "text": {"verbosity": "low"},
        "tools": [FLAT_WEATHER | {"parameters": parameters, "strict": True}],
        "max_output_tokens": 40,  # not the client's: the script does not follow a grammar
    }
    first = caller.ask(RESPONSES, body)
    call = {"type": "function_call", "id": "fc_1", "status": "completed", "call_id": "1"}
    body["input"] = [
        *HELLO,
        call | {"name": "get_weather", "arguments": json.dumps(ROME)},
        {"type": "function_call_output", "call_id": "1", "output": "17"},
    ]
    assert caller.ask(RESPONSES, body)["usage"]["input_tokens"] > first["usage"]["input_tokens"]


def test_instructor_and_pydantic_ai_get_the_call_that_they_require(server):
    needs_xgrammar()
    properties = {"known": {"title": "Known", "type": "boolean"}}
    schema = {"type": "object", "properties": properties, "required": ["known"]}
    tool = {"name": "Fact", "description": "A fact."}
    common = {"model": "m", "messages": HELLO, "max_tokens": 2000, "seed": 1}
    common |= {"chat_template_kwargs": {"enable_thinking": False}}
    chat = {
        "tools": [{"type": "function", "function": tool | {"parameters": schema}}],
        "tool_choice": {"type": "function", "function": {"name": "Fact"}},
    }
    call = server.ask(CHAT, common | chat)["choices"][0]["message"]["tool_calls"][0]
    assert isinstance(json.loads(call["function"]["arguments"])["known"], bool)
    message = {"tools": [tool | {"input_schema": schema}], "tool_choice": {"type": "any"}}
    block = server.ask(MESSAGES, common | message | {"stream": False})["content"][0]
    assert isinstance(block["input"]["known"], bool)


def test_aider_gets_a_stream_of_text(caller):
    turns = zip(["system", *["user", "assistant"] * 2, "user"], "ABCDEF", strict=True)
    messages = [{"role": role, "content": content} for role, content in turns]
    *chunks, _ = caller.stream(CHAT, {"model": "m", "messages": messages, "temperature": 0})
    text = "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks)
    assert text.startswith("One moment")
