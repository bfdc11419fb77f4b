"""Constrained replies. The models write noise, so only the grammar makes them right."""

import datetime
import json
import random
import re

import jsonschema
import pytest
from program import ROOT, architecture, read_yaml, refuse, run_json
from prompts import AGENT, CHATML, lengthened, replying, templated
from schemas import FLAG, SCHEMAS, between, record, text
from server import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES, formatted, needs_xgrammar, serving

DIRECT = {"chat_template_kwargs": {"enable_thinking": False}, "seed": 1, "max_tokens": 4000}
ANY_TOKEN = ("--temperature", 100, "--top-k", 0, "--top-p", 1, "--min-p", 0)
SYNTAXES = read_yaml(ROOT / "data/replies.yaml")
PARAMETERS = {
    "book": record(seats=between(1, 9), kind={"enum": ["aisle", "window"]}, paid=FLAG),
    "note": record(
        line=text(minLength=2, maxLength=6),
        share=between(1e-9, 1e-7, "number"),
        marks={"items": {"enum": ["a b", 2]}, "uniqueItems": True},
        inner=record(word=text(pattern='^["é]', maxLength=3)),
    ),
    "find": record(code=text(pattern="^[a-z]{3}$"), where=record(floor=between(-2, 5))),
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": parameters}}
    for name, parameters in PARAMETERS.items()
]
# Without a further package, jsonschema checks no date-time, and its time is that of draft 3.
FORMATS = jsonschema.FormatChecker()
FORMATS.checks("time", ValueError)(datetime.time.fromisoformat)
FORMATS.checks("date-time", ValueError)(datetime.datetime.fromisoformat)


@pytest.fixture(scope="module", autouse=True)
def _needs_xgrammar():
    needs_xgrammar()


def validate(answer, schema):
    jsonschema.validate(json.loads(answer), schema, format_checker=FORMATS)


CONTINUED = {
    "messages": [*HELLO, {"role": "assistant", "content": "Let me look."}],
    "continue_final_message": True,
}


def assert_calls_fit(choice):
    assert choice["finish_reason"] == "tool_calls", choice
    assert not choice["message"]["content"]
    for call in choice["message"]["tool_calls"]:
        validate(call["function"]["arguments"], PARAMETERS[call["function"]["name"]])


@pytest.mark.parametrize("name", SCHEMAS)
def test_25_sampled_replies_fit_the_schema(name, server):
    body = {"messages": HELLO, "n": 25, "temperature": 1.5} | DIRECT | formatted(SCHEMAS[name])
    choices = server.ask(CHAT, body)["choices"]
    for choice in choices:
        assert choice["finish_reason"] == "stop"
        validate(choice["message"]["content"], SCHEMAS[name])
    assert len({choice["message"]["content"] for choice in choices}) > 1


def random_pattern(draw, depth=2):
    def atom():
        if depth == 0 or draw.random() < 0.6:
            return draw.choice(["a", "b", "[a-c]", r"\d", r"\.", "é", "[ä-ö]", ".", "[^b]"])
        return (
            "(" + "|".join(random_pattern(draw, depth - 1) for _ in range(draw.randint(1, 2))) + ")"
        )

    repeats = ["", "", "", "?", "?", "+", "*", "{2}", "{0,2}", "{1,2}", "{2,}"]
    return "".join(atom() + draw.choice(repeats) for _ in range(draw.randint(1, 3)))


@pytest.mark.slow
def test_strings_match_random_patterns(server):
    draw, whole = random.Random(0), 0
    closes_soon = {server.ask("/tokenize", {"content": '"'})["tokens"][0]: 30}
    options = {"n": 12, "seed": 1, "max_tokens": 30, "temperature": 10, "logit_bias": closes_soon}
    for pattern in (random_pattern(draw) for _ in range(150)):
        answer = server.complete("a", **options, **formatted(text(pattern=f"^{pattern}$")))
        for choice in answer["choices"]:
            if choice["finish_reason"] == "stop":
                assert re.fullmatch(pattern, json.loads(choice["text"]))
                whole += 1
    assert whole > 500


def test_json_mode_gives_an_object(server):
    closes_soon = {server.ask("/tokenize", {"content": end})["tokens"][0]: 3 for end in '"}]'}
    mode = {"response_format": {"type": "json_object"}, "logit_bias": closes_soon, "n": 8}
    for choice in server.ask(CHAT, {"messages": HELLO} | DIRECT | mode)["choices"]:
        assert isinstance(json.loads(choice["message"]["content"]), dict)


def test_a_completion_and_run_take_a_schema_too(server, model, tmp_path):
    schema = SCHEMAS["person"]
    answer = server.complete("Who", seed=1, max_tokens=999, **formatted(schema))["choices"][0][
        "text"
    ]
    validate(answer, schema)
    run = ("-m", model, "--raw", "-p", "Who", "--seed", 1, "-n", 999)
    assert run_json(*run, "--json-schema", json.dumps(schema))["text"] == answer
    (tmp_path / "s.json").write_text(json.dumps(schema, indent=1), "utf-16", newline="\r\n")
    assert run_json(*run, "--json-schema-file", tmp_path / "s.json")["text"] == answer
    assert "no value fits" in refuse("run", *run, "--json-schema", '{"not": {}}', status=2)
    assert "line 1, column" in refuse("run", *run, "--json-schema", "{type}", status=2)


@pytest.mark.parametrize("opened", [False, True], ids=["by the reply", "by the prompt"])
def test_reasoning_is_free_and_the_answer_fits(opened, model, tmp_path):
    words = ["<think>", "No", "ĠJSON", "</think>", "Nor", "Ġhere", "<|im_end|>"][opened:]
    scripted = replying(tmp_path, words, model, AGENT + "<think>" * opened)
    with serving("-m", scripted) as server:
        message = server.chat(top_k=1, max_tokens=999, **formatted(SCHEMAS["enum"]))["message"]
    assert message["reasoning_content"] == "No JSON"
    validate(message["content"], SCHEMAS["enum"])


@pytest.mark.parametrize(
    ("schema", "named"),
    [
        (record(a={"minLength": -1}), "properties.a: 'minLength' must be a count"),
        (text(pattern="(a"), "does not compile"),
        (text(pattern="a" * 1025), "1024 bytes"),
        ({"required": ["a\0b"]}, "NUL"),
        (between(5, 3), "no value fits"),
        (record(a=text(pattern="^a{4}$", maxLength=3)), "no value fits"),
        ({"$ref": "other.json"}, "leads to nothing"),
        ({"$ref": "#/$defs/none"}, "leads to nothing"),
        ({"anyOf": [FLAG, {"$ref": "#"}]}, "leads back to itself"),
        ({"$dynamicRef": "#a"}, "dynamic references"),
        ({"type": "text"}, "text"),
        (
            {
                "allOf": [
                    {"anyOf": [{"required": [c + n]} for n in "12"]} for c in "abcdefghijklmnopqrst"
                ]
            },
            "too intricate",
        ),
        ({"enum": ["a" * 70000]}, "65536 bytes"),
        (json.loads('{"items":' * 33 + "{}" + "}" * 33), "32 deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_enforced_is_refused(schema, named, server):
    for _ in "fresh", "again":
        assert named in server.refusal(COMPLETIONS, {"prompt": "a"} | formatted(schema))


def test_a_named_tool_is_called_in_every_protocol(server):
    named = {"type": "function", "function": {"name": "find"}}
    choice = server.chat(tools=TOOLS, tool_choice=named, **DIRECT)
    assert_calls_fit(choice)
    (call,) = choice["message"]["tool_calls"]
    assert call["function"]["name"] == "find"

    direct = {"chat_template_kwargs": {"enable_thinking": False}, "seed": 1}
    flat = [{"type": "function", **tool["function"]} for tool in TOOLS]
    body = {"input": HELLO, "tools": flat, "tool_choice": {"type": "function", "name": "find"}}
    (item,) = server.ask(RESPONSES, body | direct | {"max_output_tokens": 4000})["output"]
    assert item["arguments"] == call["function"]["arguments"]

    tools = [{"name": name, "input_schema": schema} for name, schema in PARAMETERS.items()]
    body = {"messages": HELLO, "tools": tools, "tool_choice": {"type": "tool", "name": "find"}}
    (block,) = server.ask(MESSAGES, body | DIRECT)["content"]
    assert block["input"] == json.loads(item["arguments"])


@pytest.mark.parametrize("tag", ["<|tool_call|>", "<tool_call>"])
def test_a_strict_tool_may_be_called_with_any_of_its_familys_tags(tag, model, tmp_path):
    scripted = replying(
        tmp_path,
        [tag, "<|im_end|>"],
        model,
        "{# <|tool_call|> #}{{ tools | length }}{{ messages[0].content }}.",
    )
    strict = [tool | {"function": tool["function"] | {"strict": True}} for tool in TOOLS]
    with serving("-m", scripted, "-n", 4000) as server:
        bias = {server.ask("/tokenize", {"content": "]"})["tokens"][0]: 1}
        for answer in {}, formatted(FLAG):
            assert_calls_fit(
                server.chat(
                    tools=strict,
                    temperature=0,
                    logit_bias=bias,
                    parallel_tool_calls=False,
                    **answer,
                )
            )
        strict[0]["function"]["parameters"] = FLAG
        assert 'must be "object"' in server.refusal(CHAT, {"messages": HELLO, "tools": strict})


def test_a_call_in_a_namespace_comes_back_under_its_own_name(server):
    tools = [
        {
            "type": "namespace",
            "name": "maps",
            "tools": [{"type": "function", **TOOLS[-1]["function"]}],
        }
    ]
    body = {"input": HELLO, "tools": tools, "tool_choice": "required", "max_output_tokens": 4000}
    item = server.ask(RESPONSES, body | {"reasoning": {"effort": "none"}, "seed": 1})["output"][0]
    assert (item["namespace"], item["name"]) == ("maps", "find")


@pytest.mark.slow
@pytest.mark.parametrize(
    "syntax", [it for it in SYNTAXES["calls"] if "form" in it], ids=lambda it: "".join(it["when"])
)
def test_required_calls_fit_in_every_syntax(syntax, tmp_path):
    turns = "{% for m in messages %}{{ m.content }}{% endfor %}"
    template = "{# " + " ".join(syntax["when"]) + " #}{{ tools is none }}" + turns
    model = templated(tmp_path, template, lengthened(CHATML).write(tmp_path / "m.gguf"))
    body = {"messages": HELLO, "tools": TOOLS, "tool_choice": "required", "n": 6, "seed": 1}
    with serving("-m", model, "-n", 8000, *ANY_TOKEN) as server:
        for fields in {}, CONTINUED | {"n": 2}:
            for choice in server.ask(CHAT, body | fields)["choices"]:
                assert_calls_fit(choice)


def test_a_call_can_be_forced_after_a_continued_answer(server):
    named = {"type": "function", "function": {"name": "find"}}
    for answer in {}, formatted(FLAG):
        assert_calls_fit(server.chat(tools=TOOLS, tool_choice=named, **CONTINUED | DIRECT | answer))
    tools = [{"name": name, "input_schema": schema} for name, schema in PARAMETERS.items()]
    body = {"messages": CONTINUED["messages"], "tools": tools, "tool_choice": {"type": "any"}}
    assert {it["type"] for it in server.ask(MESSAGES, body | DIRECT)["content"]} == {"tool_use"}


def test_required_calls_and_schemas_fit_in_channels(tmp_path):
    model = lengthened(architecture("gpt-oss"))
    kind, template = model.metadata["tokenizer.chat_template"]
    model.metadata["tokenizer.chat_template"] = kind, "{{ tools | length if tools }}" + template
    with serving("-m", model.write(tmp_path / "m.gguf"), "-n", 4000) as server:
        ends_thought = {server.ask("/tokenize", {"content": "<|end|>"})["tokens"][0]: 9}
        body = {"messages": HELLO, "n": 6, "seed": 1, "logit_bias": ends_thought}
        required = body | {"tools": TOOLS, "tool_choice": "required"}
        for fields in {}, CONTINUED:
            for choice in server.ask(CHAT, required | fields)["choices"]:
                assert_calls_fit(choice)
        for choice in server.ask(CHAT, body | formatted(SCHEMAS["person"]))["choices"]:
            validate(choice["message"]["content"], SCHEMAS["person"])
