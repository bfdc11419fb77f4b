"""Fields that the server does not read, hosted and custom tools, stored items, images and long
integers."""

import json

import pytest
from histories import said
from program import ROOT, json_of, succeed
from prompts import ANTHROPIC_WEATHER, FLAT_WEATHER, FUNCTION, WEATHER, replying
from server import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES, SAMPLED, needs_xgrammar, serving

SCOPES = json.loads((ROOT / "src/server/fields.json").read_text())["scopes"]
BODIES = {
    CHAT: {"messages": HELLO},
    COMPLETIONS: {"prompt": "Hello"},
    RESPONSES: {"input": HELLO},
    MESSAGES: {"messages": HELLO},
}
LONG = 2**64 - 1


def text(words, kind="text"):
    return {"type": kind, "text": words}


def outcome(server, path, fields, **options):
    """The prompt's length with the reply's text, and the names that were passed over."""
    response = server.call(path, BODIES[path] | SAMPLED | fields, **options)
    assert response.status == 200, response.text
    answer = json.loads(response.text)
    usage = answer["usage"]
    length = usage.get("prompt_tokens") or usage["input_tokens"]
    length += usage.get("cache_read_input_tokens", 0)
    reply = answer.get("choices") or answer.get("content") or answer["output"][0]["content"]
    return (length, reply), response.getheader("X-Ignored-Fields")


def result(*arguments, **options):
    return outcome(*arguments, **options)[0]


@pytest.fixture(scope="module")
def patcher(model, tmp_path_factory):
    """A server that says "Done", and calls `patch` with a text and a long integer."""
    words = ["Done", "<tool_call>", '{"name":"patch",', '"arguments":{"input":"a\\nb",']
    words += [f'"id":{LONG}}}}}', "</tool_call>", "<|im_end|>"]
    scripted = replying(tmp_path_factory.mktemp("patcher"), words, base=model)
    with serving("-m", scripted, "--temperature", 0) as running:
        running.model = scripted
        yield running


# ---- Fields ----


@pytest.mark.parametrize("path", BODIES)
def test_neutral_values_and_labels_change_nothing(path, server):
    fields = {"typical_p": 1.0, "mirostat": 0, "min_tokens": 0, "stop": "", "n": 1, "user": "u"}
    fields |= {"stop_sequences": [], "best_of": 1, "logprobs": False, "grammar": None}
    fields |= {"chat_template_kwargs": {}}
    assert outcome(server, path, fields) == (result(server, path, {}), None)


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (RESPONSES, {"text": {"verbosity": "low"}, "truncation": "auto"}, "verbosity"),
        (CHAT, {"keep_alive": "5m", "verbosity": "high", "stop": [""]}, "keep_alive, verbosity"),
        (MESSAGES, {"safeguards": [{"type": "dangerous_tool_use"}]}, "safeguards"),
        (COMPLETIONS, {"stream_options": {"colour": 1}, "colour": 2}, "colour"),
        (CHAT, {"messages": [said("user", [text("Hello") | {"x1": 1}], x2=1)]}, "x1, x2"),
        (MESSAGES, {"messages": [said("user", [text("Hello") | {"x1": 1}], x2=1)]}, "x1, x2"),
        (RESPONSES, {"input": [said("user", "Hello", x1=1)], "reasoning": {"x2": 1}}, "x1, x2"),
        (CHAT, {"a\r\nSet-Cookie: é, b": 1, "": 1}, "a??Set-Cookie??????b, ?"),
    ],
)
def test_an_unknown_field_is_passed_over_and_named(path, fields, named, server):
    assert outcome(server, path, fields) == (result(server, path, {}), named)
    streamed = server.call(path, BODIES[path] | fields | {"stream": True})
    assert streamed.getheader("X-Ignored-Fields") == named


def test_a_batch_result_names_unknown_fields(model, tmp_path):
    body = {"prompt": "a", "max_tokens": 1, "keep_alive": 0}
    requests = tmp_path / "in.jsonl"
    requests.write_text(json.dumps({"custom_id": "1", "url": COMPLETIONS, "body": body, "tag": 1}))
    line = json_of("batch", "-m", model, "-i", requests, "-o", "-")
    assert line["response"]["ignored_fields"] == "keep_alive, tag"


def test_the_header_is_bounded(server):
    _, named = outcome(server, CHAT, {f"{i}{'x' * 200}": 1 for i in range(5000)})
    assert len(named) < 512
    assert named.endswith(", ...")


@pytest.mark.parametrize(
    ("path", "fields", "name"),
    [
        (CHAT, {"typical_p": 0.5}, "typical_p"),
        (CHAT, {"guided_json": {}}, "guided_json"),
        (CHAT, {"functions": [FUNCTION]}, "functions"),
        (CHAT, {"messages": [said("user", "Hello", prefix=True)]}, "prefix"),
        (CHAT, {"tools": [WEATHER | {"parameters": {}}]}, "parameters"),
        (
            CHAT,
            {"tool_choice": {"type": "auto", "disable_parallel_tool_use": True}},
            "disable_parallel_tool_use",
        ),
        (COMPLETIONS, {"chat_template_kwargs": {"a": 1}}, "chat_template_kwargs"),
        (COMPLETIONS, {"min_tokens": 5}, "min_tokens"),
        (RESPONSES, {"max_tokens": 5}, "max_tokens"),
        (RESPONSES, {"stop": "a"}, "stop"),
        (RESPONSES, {"reasoning": {"max_tokens": 5}}, "max_tokens"),
        (MESSAGES, {"n": 2}, "n"),
        (MESSAGES, {"response_format": {"type": "json_object"}}, "response_format"),
        (MESSAGES, {"tools": [FUNCTION]}, "parameters"),
        (MESSAGES, {"temperature": "hot"}, "temperature"),
    ],
)
def test_a_field_that_would_change_the_result_is_refused(path, fields, name, server):
    response = server.call(path, BODIES[path] | fields)
    error = json.loads(response.text)["error"]
    assert response.status == 400
    assert f"'{name}'" in error["message"]
    assert path == MESSAGES or error["param"] == name


@pytest.mark.parametrize(
    ("path", "fields", "meant"),
    [
        (CHAT, {"temprature": 0}, "temperature"),
        (CHAT, {"maxTokens": 1}, "max_tokens"),
        (CHAT, {"Top-P": 1}, "top_p"),
        (CHAT, {"stream_options": {"include_usgae": True}}, "include_usage"),
        (CHAT, {"messages": [said("user", "a", tool_call=[])]}, "tool_calls"),
        (CHAT, {"tools": [{"type": "function", "function": {"name": "f", "stict": 1}}]}, "strict"),
        (
            CHAT,
            {"response_format": {"type": "json_schema", "json_schema": {"shema": {}}}},
            "schema",
        ),
        (RESPONSES, {"text": {"format": {"type": "json_schema", "shema": {}}}}, "schema"),
        (MESSAGES, {"messages": [{"role": "user", "contnet": "a"}]}, "content"),
        (COMPLETIONS, {"sede": 1}, "seed"),
        (RESPONSES, {"instruction": "a"}, "instructions"),
        (RESPONSES, {"reasoning": {"efort": "low"}}, "effort"),
        (RESPONSES, {"tools": [{"type": "function", "name": "f", "paramters": {}}]}, "parameters"),
        (MESSAGES, {"sytsem": "a"}, "system"),
        (MESSAGES, {"tools": [{"name": "f", "input_shema": {}}]}, "input_schema"),
    ],
)
def test_a_near_miss_is_refused(path, fields, meant, server):
    assert f"did you mean '{meant}'?" in server.refusal(path, BODIES[path] | fields)


@pytest.mark.parametrize(
    ("path", "fields", "advice"),
    [
        (CHAT, {"stop_sequences": ["a"]}, "use 'stop'"),
        (CHAT, {"max_new_tokens": 5}, "use 'max_tokens'"),
        (CHAT, {"n_predict": 5}, "use 'max_tokens'"),
        (CHAT, {"system": "a"}, "'role' is 'system'"),
        (CHAT, {"guided_json": {}}, "use 'response_format'"),
        (CHAT, {"enable_thinking": False}, "use 'reasoning_effort'"),
        (CHAT, {"functions": [FUNCTION]}, "use 'tools'"),
        (CHAT, {"extra_body": {"top_k": 1}}, "at the top of the request"),
        (COMPLETIONS, {"thinking_budget": 5}, "use /v1/chat/completions"),
        (RESPONSES, {"max_tokens": 5}, "use 'max_output_tokens'"),
        (RESPONSES, {"reasoning": {"max_tokens": 5}}, "use 'thinking_token_budget'"),
        (MESSAGES, {"stop": "a"}, "use 'stop_sequences'"),
        (MESSAGES, {"tools": [FUNCTION]}, "use 'input_schema'"),
    ],
)
def test_a_refusal_says_what_to_use_instead(path, fields, advice, server):
    assert advice in server.refusal(path, BODIES[path] | fields)


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        (CHAT, lambda n: {"repeat_penalty": 1.0, "repetition_penalty": n}),
        (RESPONSES, lambda n: {"thinking_budget": 1, "reasoning_budget_tokens": n}),
        (
            MESSAGES,
            lambda n: {"thinking_budget": 1, "thinking": {"type": "enabled", "budget_tokens": n}},
        ),
        (
            CHAT,
            lambda n: {
                "messages": [said("assistant", "a", reasoning="1", thinking=str(n)), *HELLO]
            },
        ),
        ("/tokenize", lambda n: {"content": "1", "prompt": str(n)}),
        ("/tokenize", lambda n: {"content": "a", "add_special": True, "add_special_tokens": n < 2}),
    ],
)
def test_aliases_must_agree(path, fields, server):
    body = BODIES.get(path, {})
    server.ask(path, body | fields(1))
    assert "their values differ" in server.refusal(path, body | fields(2))


def test_max_completion_tokens_supersedes_max_tokens(server):
    for old, new in (2, 5), (5, 2):
        body = BODIES[CHAT] | SAMPLED | {"max_tokens": old, "max_completion_tokens": new}
        assert server.ask(CHAT, body)["usage"]["completion_tokens"] == new


@pytest.mark.parametrize("path", BODIES)
def test_every_name_that_is_listed_as_supported_is_read(path, server):
    """No field takes both a number that is far out of range and a list of such."""
    for name in SCOPES["request"]["supported"] + SCOPES[path.split("/")[2]]["supported"]:
        statuses = {server.call(path, BODIES[path] | {name: it}).status for it in (-1e9, [-1e9])}
        assert 400 in statuses, name


def test_truncation_does_not_cut_a_prompt_that_is_too_long(server):
    body = {"input": "?x" * 20000, "truncation": "auto"}
    assert "prompt is too long" in server.refusal(RESPONSES, body)


def test_routes_are_served_without_their_version(server):
    for path, body in BODIES.items():
        assert server.ask(path.removeprefix("/v1"), body).keys() == server.ask(path, body).keys()
    assert server.ask("/models") == server.ask("/v1/models")
    server.refusal("/v1/v1/models", status=404)


# ---- Context management ----


def thought(words):
    return said("assistant", [{"type": "thinking", "thinking": words}, text("Yes")])


def editing(**edit):
    return {"context_management": {"edits": [edit]}}


def test_old_thinking_is_cleared_on_request(server):
    whole = {"messages": [*HELLO, thought("One"), *HELLO, thought("Two"), *HELLO]}
    cleared = {"messages": [*HELLO, said("assistant", "Yes"), *HELLO, thought("Two"), *HELLO]}
    assert result(server, MESSAGES, whole) != result(server, MESSAGES, cleared)
    for keep, expected in ("all", whole), ({"type": "thinking_turns", "value": 1}, cleared):
        edit = editing(type="clear_thinking_20251015", keep=keep)
        assert result(server, MESSAGES, whole | edit) == result(server, MESSAGES, expected)


def test_only_the_current_turns_reasoning_is_kept_on_request(server):
    reasoning = {"type": "reasoning", "summary": [text("Hm", "summary_text")]}
    turn = [*HELLO, reasoning, *with_result(RESPONSES, "ok")["input"][1:]]
    whole = {"input": [*HELLO, reasoning, said("assistant", "Yes"), *turn]}
    cleared = {"input": [*HELLO, said("assistant", "Yes"), *turn]}
    for context, expected in ("all_turns", whole), ("current_turn", cleared):
        asked = whole | {"reasoning": {"context": context}}
        assert result(server, RESPONSES, asked) == result(server, RESPONSES, expected)


def test_another_edit_is_refused_once_it_is_due(server):
    def edits(tokens):
        trigger = {"type": "input_tokens", "value": tokens}
        return {
            MESSAGES: editing(type="clear_tool_uses_20250919", trigger=trigger),
            RESPONSES: {
                "context_management": [{"type": "compaction", "compact_threshold": tokens}]
            },
        }

    for path in MESSAGES, RESPONSES:
        expected = result(server, path, {})
        length = expected[0]
        assert result(server, path, edits(length)[path]) == expected
        assert "context_management" in server.refusal(path, BODIES[path] | edits(length - 1)[path])


# ---- Tools ----


@pytest.mark.parametrize(
    ("path", "own", "hosted"),
    [
        (RESPONSES, FLAT_WEATHER, {"type": "file_search", "vector_store_ids": ["v"]}),
        (RESPONSES, FLAT_WEATHER, {"type": "code_interpreter", "container": {"type": "auto"}}),
        (RESPONSES, FLAT_WEATHER, {"type": "mcp", "server_label": "s"}),
        (MESSAGES, ANTHROPIC_WEATHER, {"type": "web_search_20250305", "name": "web_search"}),
        (MESSAGES, ANTHROPIC_WEATHER, {"type": "code_execution_20250825", "name": "code"}),
        (CHAT, WEATHER, {"type": "web_search"}),
    ],
)
def test_a_hosted_tool_is_left_out(path, own, hosted, server):
    expected = result(server, path, {"tools": [own]})
    assert outcome(server, path, {"tools": [hosted, own]}) == (expected, hosted["type"])


def test_a_hosted_tool_cannot_be_required_and_its_past_calls_are_left_out(server):
    search = {"type": "web_search"}
    server.refusal(RESPONSES, {"input": "a", "tools": [search], "tool_choice": search})
    server.refusal(RESPONSES, {"input": "a", "tools": [{"type": "funtcion", "name": "f"}]})
    past = {"input": [{"type": "web_search_call", "id": "w"}, *HELLO]}
    assert outcome(server, RESPONSES, past) == (result(server, RESPONSES, {}), "web_search_call")


@pytest.mark.parametrize(
    "blocks", [[], [{"type": "server_tool_use"}], [{"type": "redacted_thinking"}]]
)
def test_a_last_message_with_nothing_to_continue_begins_a_turn(blocks, server):
    body = {"messages": [*HELLO, said("assistant", blocks)]}
    assert result(server, MESSAGES, body) == result(server, MESSAGES, {})


def test_strict_may_stand_beside_a_function(server):
    needs_xgrammar()
    function = {"name": "f", "parameters": {"type": "object", "required": 5}}
    tool = {"type": "function", "function": function}
    server.chat(tools=[tool], max_tokens=1)
    assert "required" in server.refusal(CHAT, BODIES[CHAT] | {"tools": [tool | {"strict": True}]})


def test_a_conversation_may_add_and_withdraw_tools(server):
    def change(kind, **tool):
        return {"type": kind, "tool": tool}

    first, second = ({"name": name, "input_schema": {}} for name in ("first", "second"))
    changes = [
        change("tool_removal", type="tool_reference", name="first"),
        change("tool_removal", type="tool_reference", name="second"),
        change("tool_addition", type="tool_reference", name="second"),
        change("tool_addition", type="tool_definition", definition=ANTHROPIC_WEATHER),
    ]
    body = {"tools": [first, second], "messages": [*HELLO, said("system", changes)]}
    expected = result(server, MESSAGES, {"tools": [second, ANTHROPIC_WEATHER]})
    assert result(server, MESSAGES, body) == expected

    namespace = {"type": "namespace", "name": "functions", "tools": [FLAT_WEATHER]}
    added = {"type": "additional_tools", "role": "developer", "tools": [namespace]}
    expected = result(server, RESPONSES, {"tools": [FLAT_WEATHER]})
    assert result(server, RESPONSES, {"input": [added, *HELLO]}) == expected


def test_a_namespaces_description_reaches_the_model(server):
    namespace = {"type": "namespace", "name": "n", "description": "Maps.", "tools": [FLAT_WEATHER]}
    (tool,) = server.ask(RESPONSES, {"input": "a", "tools": [namespace]})["tools"]
    assert tool["description"].startswith(FUNCTION["description"])
    assert tool["description"].endswith("Maps.")


def test_a_message_may_change_the_effort(server):
    none, high = ({"output_config": {"effort": effort}} for effort in ("none", "high"))
    changed = result(server, MESSAGES, high | {"messages": [said("user", "Hello", **none)]})
    assert changed == result(server, MESSAGES, none) != result(server, MESSAGES, high)


PATCH = {"type": "custom", "name": "patch"}


def test_a_custom_tool_is_a_function_of_one_string(server):
    schema = {"type": "object", "properties": {"input": {"type": "string"}}, "required": ["input"]}
    function = PATCH | {"type": "function", "parameters": schema | {"additionalProperties": False}}
    call, output = {"call_id": "1", "name": "patch"}, {"call_id": "1", "output": "ok"}
    custom = [
        call | {"type": "custom_tool_call", "input": "a\nb"},
        output | {"type": "custom_tool_call_output"},
    ]
    plain = [
        call | {"type": "function_call", "arguments": '{"input": "a\\nb"}'},
        output | {"type": "function_call_output"},
    ]
    assert result(server, RESPONSES, {"tools": [PATCH], "input": HELLO + custom}) == result(
        server, RESPONSES, {"tools": [function], "input": HELLO + plain}
    )


def test_a_custom_call_comes_back_as_its_text(patcher):
    grammar = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
    body = {"input": "a", "tools": [PATCH | {"format": grammar}]}
    answer = patcher.ask(RESPONSES, body)
    call = answer["output"][-1]
    assert (call["type"], call["name"], call["input"]) == ("custom_tool_call", "patch", "a\nb")
    assert answer["tools"][0]["description"].endswith("start: /.+/")
    events = {event["type"]: event for event in patcher.stream(RESPONSES, body)}
    assert events["response.custom_tool_call_input.delta"]["delta"] == "a\nb"
    assert events["response.custom_tool_call_input.done"]["input"] == "a\nb"
    assert events["response.output_item.done"]["item"]["input"] == "a\nb"


def test_a_custom_tools_regular_expression_is_enforced(server):
    needs_xgrammar()
    tool = PATCH | {"format": {"type": "grammar", "syntax": "regex", "definition": "on|off"}}
    body = {"input": "a", "tools": [tool], "tool_choice": PATCH, "parallel_tool_calls": False}
    body |= {"reasoning": {"effort": "none"}, "max_output_tokens": 500, "seed": 1}
    assert server.ask(RESPONSES, body)["output"][-1]["input"] in ("on", "off")


# ---- Stored items ----


def references(items):
    return [{"type": "item_reference", "id": item["id"]} for item in items]


@pytest.mark.parametrize("stream", [False, True])
def test_an_item_can_be_given_by_its_id(stream, caller):
    body = {"input": HELLO, "tools": [FLAT_WEATHER]}
    answer = (
        caller.stream(RESPONSES, body)[-1]["response"] if stream else caller.ask(RESPONSES, body)
    )
    items = answer["output"]
    assert {item["type"] for item in items} == {"reasoning", "message", "function_call"}
    results = [
        {"type": "function_call_output", "call_id": it["call_id"], "output": "17"}
        for it in items[2:]
    ]

    def length(past):
        later = body | {"input": HELLO + past + results}
        return caller.ask(RESPONSES, later)["usage"]["input_tokens"]

    assert length(references(items)) == length([{"id": it["id"]} for it in items]) == length(items)


def test_nothing_is_kept_if_store_is_false(caller):
    items = caller.ask(RESPONSES, {"input": HELLO, "store": False})["output"]
    assert "not stored" in caller.refusal(RESPONSES, {"input": references(items) + HELLO})


@pytest.mark.slow
def test_stored_items_are_bounded_and_kept_apart_between_keys(model, tmp_path):
    """Each reply has an item of 4 MiB."""
    scripted = replying(tmp_path, ["a" * 2**20, "b" * 2**20, "c" * 2**21, "<|im_end|>"], base=model)
    keys = "--api-key", "one", "--api-key", "two"
    with serving("-m", scripted, "--temperature", 0, *keys) as server:

        def new_item():
            return server.ask(RESPONSES, {"input": "a"}, headers={"x-api-key": "one"})["output"]

        def is_kept(items, key="one"):
            """A field that is refused after the input keeps the text from being tokenized."""
            body = {"input": references(items), "n": 2}
            return "'n'" in server.refusal(RESPONSES, body, headers={"x-api-key": key})

        first, second = new_item(), new_item()
        assert is_kept(first)
        assert not is_kept(first, "two")
        assert not is_kept(first * 5)
        for _ in range(6):
            new_item()
        assert is_kept(first)
        assert not is_kept(second)


# ---- Images and files ----

MEDIA = {
    CHAT: {"image_url": "An image", "input_audio": "A recording", "file": "A file"},
    RESPONSES: {"input_image": "An image", "input_file": "A file"},
    MESSAGES: {"image": "An image", "document": "A document"},
}
MEDIA_CASES = [(path, kind) for path, kinds in MEDIA.items() for kind in kinds]


def note(path, kind):
    return text(f"[{MEDIA[path][kind]} was left out here: this model reads only text.]")


def conversation(path, messages):
    return {"input" if path == RESPONSES else "messages": messages}


def with_result(path, parts):
    call = {"name": "f", "arguments": "{}"}
    turns = {
        CHAT: [
            said("assistant", None, tool_calls=[{"id": "1", "type": "function", "function": call}]),
            said("tool", parts, tool_call_id="1"),
        ],
        RESPONSES: [
            call | {"type": "function_call", "call_id": "1"},
            {"type": "function_call_output", "call_id": "1", "output": parts},
        ],
        MESSAGES: [
            said("assistant", [{"type": "tool_use", "id": "1", "name": "f", "input": {}}]),
            said("user", [{"type": "tool_result", "tool_use_id": "1", "content": parts}]),
        ],
    }
    return conversation(path, HELLO + turns[path])


@pytest.mark.parametrize(("path", "kind"), MEDIA_CASES)
def test_media_in_a_result_or_an_earlier_turn_becomes_a_line(path, kind, server):
    for place in (
        lambda part: with_result(path, [text("Read"), part]),
        lambda part: conversation(path, [said("user", [part]), said("assistant", "No"), *HELLO]),
        lambda part: conversation(path, [said("user", [part, text("See")]), *HELLO]),
    ):
        expected = result(server, path, place(note(path, kind)))
        assert outcome(server, path, place({"type": kind, "data": "AAAA"})) == (expected, kind)


@pytest.mark.parametrize(("path", "kind"), MEDIA_CASES)
def test_media_in_the_newest_user_message_is_refused(path, kind, server):
    newest = said("user", [text("See"), {"type": kind}])
    for messages in [newest], [*HELLO, said("assistant", "Hi"), newest, said("system", "Be good")]:
        assert f"'{kind}'" in server.refusal(path, conversation(path, messages))
    assert "'txet'" in server.refusal(path, with_result(path, [text("a", "txet")]))


def test_images_beside_a_messages_content_are_media_too(server):
    beside = said("user", "See", images=["AAAA"])
    within = said("user", [text("See"), {"type": "image_url"}])
    assert outcome(server, CHAT, {"messages": [beside, *HELLO]}) == outcome(
        server, CHAT, {"messages": [within, *HELLO]}
    )
    assert "reads only text" in server.refusal(CHAT, {"messages": [beside]})


def test_a_refusal_has_the_words_that_make_an_agent_drop_the_image(server):
    for kind, words in ("image", "Could not process image"), ("document", "Could not process PDF"):
        assert words in server.refusal(MESSAGES, {"messages": [said("user", [{"type": kind}])]})


# ---- Long integers ----


def test_a_long_integer_is_a_number(server):
    for path in BODIES:
        labelled = {"metadata": {"ids": [LONG, -LONG, f'"{LONG}']}, "top_k": LONG}
        assert result(server, path, labelled) == result(server, path, {"top_k": 0})
    assert server.chat(seed=LONG - 1) == server.chat(seed=-2)
    assert server.chat(max_tokens=LONG, stop=list("aeiou"))["finish_reason"] == "stop"
    assert "must be from" in server.refusal(CHAT, {"messages": HELLO, "temperature": LONG})
    assert "a string" in server.refusal(RESPONSES, {"input": LONG})
    assert "token id" in server.refusal(COMPLETIONS, {"prompt": [1, LONG]})
    assert "at its byte 35" in server.refusal(CHAT, b'{"seed": 18446744073709551615, "a"}')


def test_a_long_integer_reaches_the_model_with_all_its_digits(server):
    arguments = {"ids": [LONG, LONG - 1, 7, -(2**63) - 1]}
    chat, messages = with_result(CHAT, "ok"), with_result(MESSAGES, "ok")
    chat["messages"][1]["tool_calls"][0]["function"]["arguments"] = json.dumps(arguments)
    messages["messages"][1]["content"][0]["input"] = arguments
    length, choices = result(server, CHAT, chat)
    assert result(server, MESSAGES, messages) == (length, [text(choices[0]["message"]["content"])])


@pytest.mark.parametrize(("least", "most"), [(5, LONG), (LONG - 3, LONG - 2)])
def test_a_schema_may_hold_a_long_integer(least, most, server):
    needs_xgrammar()
    number = {"type": "integer", "minimum": least, "maximum": most}
    schema = {"type": "object", "properties": {"n": number}, "required": ["n"]}
    schema["additionalProperties"] = False
    fields = {"reasoning_effort": "none", "max_tokens": 500, "seed": 1}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema, "strict": True}}
    answer = server.chat(response_format={"type": "json_schema", "schema": schema}, **fields)
    assert least <= json.loads(answer["message"]["content"])["n"] <= most
    answer = server.chat(tools=[tool], tool_choice="required", parallel_tool_calls=False, **fields)
    (call,) = answer["message"]["tool_calls"]
    assert least <= json.loads(call["function"]["arguments"])["n"] <= most


def test_a_calls_long_integer_comes_back_whole(patcher, tmp_path):
    body = {"messages": HELLO, "tools": [{"name": "patch", "input_schema": {"maximum": LONG}}]}
    expected = {"input": "a\nb", "id": LONG}
    assert patcher.ask(MESSAGES, body)["content"][-1]["input"] == expected
    tool = {"type": "function", "name": "patch", "parameters": {"maximum": LONG}}
    events = patcher.stream(RESPONSES, {"input": "a", "tools": [tool]})
    assert events[-1]["response"]["tools"] == [tool]

    requests, results = tmp_path / "in.jsonl", tmp_path / "out.jsonl"
    requests.write_text(json.dumps({"custom_id": "1", "url": MESSAGES, "body": body}))
    for _ in "run", "resume":
        succeed("batch", "-m", patcher.model, "--temperature", 0, "-i", requests, "-o", results)
        assert (
            json.loads(results.read_text())["response"]["body"]["content"][-1]["input"] == expected
        )
