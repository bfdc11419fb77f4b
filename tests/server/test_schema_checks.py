"""What a grammar cannot hold is checked on the finished value. Each model has one reply."""

import json

import pytest
from program import call, run_json
from prompts import replying
from schemas import between, record, text
from server import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES, formatted, needs_xgrammar, serving

TEMPLATE = "{# <tool_call> #}{{ tools | length if tools }}{{ messages[-1].content }}."
VALUE = '{"tags":["a","a"]}'
LIST = record(tags={"type": "array", "items": text()})
SET = record(tags={"type": "array", "items": text(), "uniqueItems": True})
MISFIT = "does not fit its schema: 'uniqueItems' fails at /tags"
GREEDY = {"temperature": 0}


@pytest.fixture(scope="module", autouse=True)
def _needs_xgrammar():
    needs_xgrammar()


@pytest.fixture(scope="module")
def answering(model, tmp_path_factory):
    words = [VALUE[:9], VALUE[9:], "<|im_end|>"]
    return replying(tmp_path_factory.mktemp("answering"), words, model, TEMPLATE)


@pytest.fixture(scope="module")
def answers(answering):
    with serving("-m", answering, "-n", 50) as server:
        yield server


@pytest.fixture(scope="module")
def calls(model, tmp_path_factory):
    words = ['<tool_call>Ċ{"name":Ġ"f",Ġ"arguments":Ġ', VALUE, "}Ċ</tool_call>", "<|im_end|>"]
    scripted = replying(tmp_path_factory.mktemp("calling"), words, model, TEMPLATE)
    with serving("-m", scripted, "-n", 50) as server:
        yield server


def asking(path, schema):
    named = {"type": "json_schema", "name": "s", "schema": schema}
    for_anthropic = {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
    return (
        GREEDY
        | {
            CHAT: {"messages": HELLO} | formatted(schema),
            COMPLETIONS: {"prompt": "."} | formatted(schema),
            RESPONSES: {"input": HELLO, "text": {"format": named}},
            MESSAGES: {"messages": HELLO, "max_tokens": 50} | for_anthropic,
        }[path]
    )


def offering(path, schema, strict):
    tool = {"name": "f", "strict": strict, "parameters": schema}
    for_anthropic = {"name": "f", "strict": strict, "input_schema": schema}
    return (
        GREEDY
        | {
            CHAT: {"messages": HELLO, "tools": [{"type": "function", "function": tool}]},
            RESPONSES: {"input": HELLO, "tools": [{"type": "function", **tool}]},
            MESSAGES: {"messages": HELLO, "max_tokens": 50, "tools": [for_anthropic]},
        }[path]
    )


def assert_fails(server, path, body):
    """Returns all that the stream held."""
    assert MISFIT in server.refusal(path, body, status=500)
    events = [it for it in server.stream(path, body) if isinstance(it, dict)]
    assert MISFIT in json.dumps(events[-1])
    return json.dumps(events[:-1])


@pytest.mark.parametrize("path", [CHAT, COMPLETIONS, RESPONSES, MESSAGES])
def test_an_answer_that_does_not_fit_is_an_error(path, answers):
    assert json.dumps(VALUE) in json.dumps(answers.ask(path, asking(path, LIST)))
    streamed = assert_fails(answers, path, asking(path, SET))
    assert not any(end in streamed for end in ('"stop"', "end_turn", "response.completed"))


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
def test_an_enforced_call_that_does_not_fit_is_an_error_and_is_not_sent(path, calls):
    for schema, strict in (LIST, True), (SET, False):
        assert '"f"' in json.dumps(calls.ask(path, offering(path, schema, strict)))
    assert "tags" not in assert_fails(calls, path, offering(path, SET, True)).replace(
        json.dumps(SET), ""
    )


def test_a_required_call_is_checked(calls):
    assert_fails(calls, CHAT, offering(CHAT, SET, False) | {"tool_choice": "required"})


def test_a_reply_that_is_cut_is_not_checked(answers):
    for cut, reason in ({"max_tokens": 1}, "length"), ({"stop": '"a"'}, "stop"):
        assert answers.ask(CHAT, asking(CHAT, SET) | cut)["choices"][0]["finish_reason"] == reason
    assert_fails(answers, CHAT, asking(CHAT, SET) | {"stop": "never"})


def test_a_continued_answer_is_checked_whole(model, tmp_path):
    template = "{% for it in messages %}{{ it.role }}:{{ it.content }}\n{% endfor %}"
    messages = [*HELLO, {"role": "assistant", "content": VALUE[:13]}]
    continued = {"messages": messages, "continue_final_message": True}
    with serving("-m", replying(tmp_path, [VALUE[13:], "<|im_end|>"], model, template)) as server:
        answer = server.ask(CHAT, asking(CHAT, LIST) | continued)
        assert answer["choices"][0]["message"]["content"] == VALUE[13:]
        assert_fails(server, CHAT, asking(CHAT, SET) | continued)


@pytest.mark.slow
def test_run_fails_at_an_answer_that_does_not_fit(answering):
    run = "-m", answering, "-p", "Hi", "--temperature", 0, "--json-schema"
    assert run_json(*run, json.dumps(LIST))["text"] == VALUE
    for shown in [], ["--json"]:
        result = call("run", *run, json.dumps(SET), *shown)
        assert result.returncode == 1
        assert MISFIT in result.stderr


@pytest.mark.parametrize(
    "schema",
    [{"type": "dict"}, {"$ref": "other.json"}, {"pattern": "("}, {"enum": ["a" * 70000]}, SET],
    ids=["type", "reference", "pattern", "size", "set"],
)
def test_a_tool_that_is_not_enforced_may_have_any_schema(schema, calls):
    other = {"type": "function", "function": {"name": "g", "parameters": record(a=schema)}}
    named = {"tool_choice": {"type": "function", "function": {"name": "f"}}}
    for strict, choice in (True, {}), (False, named):
        body = offering(CHAT, LIST, strict) | choice
        body["tools"].append(other)
        assert calls.ask(CHAT, body)["choices"][0]["finish_reason"] == "tool_calls"


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (text(minLength=1, maxLength=9), r'"a\n\"b\"\\"'),
        (text(pattern="^https://"), '"https://a.example/b"'),
        (between(0, 1, "number"), "0.00000003"),
        (between(0, 2**64 - 1), "18446744073709551615"),
        (text(format="path"), '"/a/b"'),
        ({"type": "number", "multipleOf": 0.01}, "19.99"),
    ],
    ids=["escapes", "a search", "a tiny number", "u64", "a path", "cents"],
)
def test_the_model_may_write_what_the_schema_allows(schema, written, model, tmp_path):
    scripted = replying(tmp_path, [written[:3], written[3:], "<|im_end|>"], model, TEMPLATE)
    run = "-m", scripted, "-p", "Hi", "--temperature", 0, "-n", 20
    assert run_json(*run, "--json-schema", json.dumps(schema))["text"] == written


SLIPS = {
    "what its 'schema' holds": {"name": "x", "strict": True, "schema": LIST},
    "what its 'json_schema' holds": {"json_schema": {"schema": LIST}},
    "what its 'parameters' holds": {"name": "f", "parameters": LIST},
    "write 'properties'": {"type": "object", "propertise": {}},
    "write 'maxLength'": record(tags={"items": text(maxlength=3)}),
    "write 'minItems'": record(tags={"type": "array", "min_items": 1}),
    "write 'type'": record(tags={"$ref": "#/parts/a"}) | {"parts": {"a": {"tpye": "array"}}},
}


@pytest.mark.parametrize("advice", SLIPS)
def test_a_wrapped_or_misspelt_schema_is_refused(advice, answers, calls):
    assert advice in answers.refusal(CHAT, asking(CHAT, SLIPS[advice]))
    assert advice in calls.refusal(CHAT, offering(CHAT, SLIPS[advice], True))


def test_annotations_are_not_taken_for_slips(answers):
    keys = "example examples nullable id x-type x-required markdownDescription note cost dtype"
    keys += " default deprecated enumNames propertyOrdering contentMediaType readOnly schema"
    notes = dict.fromkeys(keys.split(), "a")
    schema = notes | record(tags=notes) | {"$defs": {"a": record(maxlength=text())}}
    assert answers.ask(CHAT, asking(CHAT, schema))["choices"][0]["message"]["content"] == VALUE


def test_a_required_tool_that_is_not_strict_may_have_any_key(calls):
    body = offering(CHAT, LIST | {"requires": "a login"}, False) | {"tool_choice": "required"}
    body["tools"][0]["function"]["parameters"] |= {"formats": ["csv"], "max_items": 3}
    assert calls.ask(CHAT, body)["choices"][0]["finish_reason"] == "tool_calls"
