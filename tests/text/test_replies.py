"""Replies that models are known to write, with each family's own token types.

What is between « and » is spelled byte by byte."""

import contextlib
import json

import pytest
from families import FAMILIES, Family
from program import refuse
from prompts import WEATHER, as_messages
from replay import TYPINGS, replaying, tool, with_tokens
from server import needs_xgrammar, serving

STRING = {"type": "string"}
PROPERTIES = {"k": STRING, "place": STRING, "n": {"type": "integer"}, "l": {"type": "array"}}
TOOLS = [tool(name, {"type": "object", "properties": PROPERTIES}) for name in "fg"]
CALL = ("f", {"k": "v"})


@pytest.fixture(scope="module")
def replayer(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        started = {}

        def of(name, typing="converted"):
            if (name, typing) not in started:
                running = replaying(
                    tmp_path_factory.mktemp("family"), FAMILIES[name], typing=typing
                )
                started[name, typing] = stack.enter_context(running)
            return started[name, typing]

        yield of


@pytest.fixture
def read(replayer):
    def items(name, reply, tools=TOOLS, typing="converted", **options):
        return replayer(name, typing).replay(tools, reply, **options)[0]

    return items


def written(replayer, *calls):
    return replayer.decode(replayer.written(TOOLS, calls)[1][:-1])


def xml(**values):
    parameters = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in values.items())
    return f"<tool_call>\n<function=f>\n{parameters}</function>\n</tool_call>"


# ---- Token types ----


@pytest.mark.parametrize("typing", TYPINGS)
def test_gemma_stops_where_the_tools_result_would_begin(read, typing):
    reply = '<|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|><|tool_response>response:f{made up}'
    assert read("gemma4", reply, typing=typing) == [CALL]


def test_an_added_token_that_the_template_lacks_ends_nothing(tmp_path):
    html = Family(**vars(FAMILIES["gemma4"]) | {"added": FAMILIES["gemma4"].added + " </s>"})
    with replaying(tmp_path, html) as replayer:
        assert replayer.replay(None, "<s>a</s> b")[0] == [("answer", "<s>a</s> b")]


@pytest.mark.parametrize("typing", TYPINGS)
@pytest.mark.parametrize("grammar", ["required", "auto"])
def test_gemmas_quote_token_opens_a_constrained_string(replayer, typing, grammar):
    needs_xgrammar()
    strict = [tool("f", {"type": "object", "properties": {"k": STRING}}, strict=True)]
    reply = '<|tool_call>call:f{k:<|"|>v<|"|>}<tool_call|><|tool_response>'
    assert replayer("gemma4", typing).replay(strict, reply, grammar=grammar) == ([CALL], "")


# ---- Gemma 4 ----


@pytest.mark.parametrize(
    ("text", "arguments"),
    [
        ('call:f{place: "Oak Hill, Wales"}', {"place": "Oak Hill, Wales"}),
        ('call:f{"k":<|"|>v<|"|>, <|"|>n<|"|>: 2}', {"k": "v", "n": 2}),
        ("call:f{k: 'a: b', l: [\"}\", None,]}", {"k": "a: b", "l": ["}", None]}),
        (r'call:f{k:"a\n\"b",place:<|"|>a\n<|"|>}', {"k": 'a\n"b', "place": r"a\n"}),
        ("call:f{place:Oak Hill,my key:1.5}", {"place": "Oak Hill", "my key": 1.5}),
        (':f(k:<|"|>v<|"|>,n=2)', {"k": "v", "n": 2}),
        ('call:f{k:<|"|>«<|"|>»}<tool_call|><|"|>}', {"k": '<|"|>}<tool_call|>'}),
    ],
)
def test_gemmas_arguments_are_read_in_any_quotes(read, text, arguments):
    assert read("gemma4", f"<|tool_call>{text}<tool_call|>") == [("f", arguments)]


@pytest.mark.parametrize("typing", TYPINGS)
@pytest.mark.parametrize("tools", [TOOLS, None])
def test_no_markup_of_a_thought_is_left_in_the_answer(read, typing, tools):
    def parts(reply, name="gemma4"):
        return read(name, reply, tools, typing)

    thought = "<|channel>thought\nhm<channel|>"
    assert parts(f"{thought}Yes.<channel|>") == [("reasoning", "hm"), ("answer", "Yes.")]
    assert parts(f"<|channel>{thought}Yes.<tool_call|>") == [
        ("reasoning", "hm"),
        ("answer", "Yes."),
    ]
    second = [("answer", "One. "), ("reasoning", "hm"), ("answer", "Two.")]
    assert parts(f"One. {thought}Two.") == second
    assert parts("One. [THINK]hm[/THINK]Two.", "ministral") == second


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (STRING, "02134", "02134"),
        (STRING, "true", "true"),
        (STRING, "null", None),
        ({"enum": ["1.50", 2]}, "1.50", "1.50"),
        ({"type": ["string", "integer"]}, "2", 2),
        ({"type": "object"}, "{k:2}", {"k": 2}),
    ],
)
def test_gemma_may_leave_the_quotes_off_a_string(read, schema, text, value):
    tools = [tool("f", {"properties": {"k": schema}})]
    (call,) = read("gemma4", f"<|tool_call>call:f{{k:{text},other:2}}<tool_call|>", tools)
    assert repr(call) == repr(("f", {"k": value, "other": 2}))


@pytest.mark.parametrize(
    ("reply", "answer"),
    [
        ("So\n</think>Yes.", "So\nYes."),
        ("Yes.</think>", "Yes."),
        ("Split at `</think>`, or at </think>.", None),
        ("As in:\n<think>\nHm.\n</think>\nYes.", None),
    ],
)
def test_a_second_end_of_the_thought_is_dropped_unless_it_is_quoted(reply, answer, tmp_path):
    family = FAMILIES["qwen3"]
    with replaying(tmp_path, family, template=family.template + "{# </think> #}") as own:
        items = own.replay(TOOLS, f"<think>hm</think>{reply}")[0]
    assert items == [("reasoning", "hm"), ("answer", answer or reply)]


# ---- Text within a value ----


@pytest.mark.parametrize("name", FAMILIES)
def test_a_call_that_a_value_quotes_is_only_text(replayer, name):
    own = replayer(name)
    quoted = written(own, ("g", {"k": "v", "n": 1}))
    for value in (quoted, f"Write {quoted}\n{quoted} here"):
        outer = ("f", {"k": value, "n": 2})
        reply = own.written(TOOLS, [outer])[1]
        assert own.replay(TOOLS, reply)[0] == [outer]
        for end in range(0, len(reply), 3):
            calls = [it for it in own.replay(TOOLS, reply[:end], cut=True)[0] if it[0] != "answer"]
            assert calls in ([], [outer]), own.decode(reply[:end])


@pytest.mark.parametrize("name", ["qwen3-coder", "glm", "gemma4"])
def test_a_call_that_an_answer_with_a_schema_quotes_is_only_text(replayer, name):
    needs_xgrammar()
    own = replayer(name)
    answer = json.dumps({"k": written(own, ("g", {})).replace("\n", "") + "<channel|>"})
    reply = answer + FAMILIES[name].stop
    assert own.replay(TOOLS, reply, grammar="auto", schema="{}") == ([("answer", answer)], "")


HERMES_G = '<tool_call>{"name": "g", "arguments": {}}</tool_call>'
GLM_G = "<tool_call>g<arg_key>k</arg_key><arg_value>v</arg_value></tool_call>"


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("qwen3", f'<tool_call>{{"name": "f", "arguments": {{"k": "{HERMES_G}"}}}}</tool_call>'),
        ("qwen3", f'<tool_call>call f {{"k": "{HERMES_G}"}}</tool_call>'),
        ("glm", f"<tool_call>f it<arg_key>k</arg_key><arg_value>{GLM_G}</arg_value></tool_call>"),
        ("gemma4", '<|tool_call>call:f{k "<|tool_call>call:g{}<tool_call|>"}<tool_call|>'),
        ("lfm2", "<|tool_call_start|>[f(k='see [g(n='1'), g(k='v')]')]<|tool_call_end|>"),
        (
            "glm",  # one call or two?
            f"<tool_call>f<arg_key>k</arg_key><arg_value></arg_value></tool_call>"
            f"{GLM_G}</arg_value></tool_call>",
        ),
    ],
)
def test_nothing_within_a_broken_call_is_a_call(read, name, reply):
    assert [kind for kind, _ in read(name, reply)] == ["answer"]


@pytest.mark.parametrize("name", ["qwen3", "qwen3-coder", "glm", "minimax", "deepseek-v4"])
def test_a_value_may_quote_the_end_of_the_reasoning(replayer, name):
    own = replayer(name)
    outer = ("f", {"k": "</think>" + written(own, ("g", {"k": "v"}))})
    call = written(own, outer)
    for ending in ("", "</think>"):
        assert own.replay(TOOLS, f"<think>So {call}{ending}")[0] == [("reasoning", "So"), outer]
    assert "g" not in dict(own.replay(TOOLS, f"<think>So {call[:-30]}", cut=True)[0])


@pytest.mark.parametrize("name", ["qwen3", "qwen3-coder", "glm"])
def test_a_draft_in_the_reasoning_does_not_hide_the_call_after_it(replayer, name):
    own = replayer(name)
    draft = written(own, ("g", {"k": "draft"}))
    for thought in (draft + " No.", draft[: draft.index("draft")] + "no"):
        items = own.replay(TOOLS, f"<think>{thought}</think>{written(own, CALL)}")[0]
        assert items == [("reasoning", thought), CALL]


@pytest.mark.parametrize(
    "value",
    [
        "<parameter=k>",
        "use <parameter=n> here",
        "a\n<parameter=k>\nb",
        "<parameter=x>\n1\n</parameter>\n<parameter=place>\n2\n</parameter>",
        "a\n</parameter>\nb",
        "</function>",
        "a\n</parameter>\n</function>\n</tool_call>\nb",
        "<function=g>\n<parameter=k>",
        "\n two \n",
    ],
)
def test_a_bare_value_may_hold_its_own_tags(read, value):
    assert read("qwen3-coder", xml(k=value)) == [("f", {"k": value})]
    assert read("qwen3-coder", xml(l=[], k=value, n=1)) == [("f", {"l": [], "k": value, "n": 1})]


def test_a_required_call_after_a_continued_answer_has_its_tag(replayer):
    needs_xgrammar()
    own = replayer("llama3")

    def replay(reply):
        conversation = {"tools": TOOLS, "continue_final_message": True}
        conversation["messages"] = [{"role": it, "content": "So"} for it in ("user", "assistant")]
        request = {"conversation": json.dumps(conversation), "prompt": [0], "grammar": "required"}
        return own.ask(None, reply=own.encode(reply + "<|eot_id|>"), **request)

    assert replay(LLAMA)["allowed"] == 0
    assert [item[0] for item in replay("<|python_tag|>" + LLAMA)["items"]] == ["call"]


def test_a_required_call_that_cannot_be_read_is_an_error(replayer):
    needs_xgrammar()
    own = replayer("qwen3")
    reply = '<tool_call>\n{"name": "f", "arguments": {"l": [1e999]}}\n</tool_call><|im_end|>'
    answer = own.ask(TOOLS, prompt=[0], reply=own.encode(reply), grammar="required")
    assert "cannot be read" in answer["error"]


# ---- Types ----

DIGITS = {"enum": ["1", "2"]}
DEFINITIONS = {"$defs": {"digit": DIGITS, "a/b": STRING, "loop": {"$ref": "#/$defs/loop"}}}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"$ref": "#/$defs/digit"}, "2", "2"),
        ({"$ref": "#/$defs/a~1b"}, "2", "2"),
        ({"$ref": "#/$defs/loop"}, "2", 2),
        ({"allOf": [{"$ref": "#/$defs/digit"}], "description": "d"}, " 2 ", "2"),
        ({"anyOf": [{"$ref": "#/$defs/digit"}, {"type": "null"}]}, "None", None),
        ({"oneOf": [{"const": "2"}, {"const": 3}]}, "2", "2"),
        ({"oneOf": [{"const": "2"}, {"const": 3}]}, "3", 3),
        ({"enum": [1, "2"]}, "2", "2"),
        (DIGITS, '"2"', "2"),
        (DIGITS, "3", "3"),
        ({"type": ["string", "integer"]}, "2", 2),
        ({"type": ["string", "integer"]}, "2.5", "2.5"),
        ({"type": ["string", "null"]}, "none", "none"),
        ({"type": "string", "nullable": True}, "null", None),
        (STRING, "null", "null"),
        (STRING, '"a"', '"a"'),
        ({"type": "array"}, "['a', 'b']", ["a", "b"]),
        (
            {"type": "object"},
            "{'a': (True, None), 1: 'it\\'s \\xe9'}",
            {"a": [True, None], "1": "it's é"},
        ),
        ({"type": "boolean"}, "TRUE", True),
        ({"type": "integer"}, "+007", 7),
        ({"type": "float"}, ".5", 0.5),
        ({"type": "integer"}, "many", "many"),
        ({}, "[1]", [1]),
    ],
)
def test_a_bare_value_has_the_type_of_its_whole_schema(read, schema, text, value):
    for parameters in (
        {"properties": {"k": schema}},
        {"additionalProperties": schema},
        {"patternProperties": {"^k": schema}, "additionalProperties": False},
        {"anyOf": [{"properties": {"other": STRING}}, {"allOf": [{"properties": {"k": schema}}]}]},
        {"$ref": "#/definitions/all", "definitions": {"all": {"properties": {"k": schema}}}},
    ):
        (call,) = read("qwen3-coder", xml(k=text), [tool("f", parameters | DEFINITIONS)])
        assert repr(call) == repr(("f", {"k": value})), parameters


# ---- What the makers' parsers accept ----

TWO = ("f", {"k": "v", "n": 2})
KV = '{"k": "v"}'
LLAMA = f'{{"name": "f", "parameters": {KV}}}'
DSML = (
    '<｜DSML｜invoke name="f">\n<｜DSML｜parameter name="k" string="true">v</｜DSML｜parameter>\n'
)


@pytest.mark.parametrize(
    "missing",
    [
        ["<tool_call>"],
        ["</tool_call>"],
        ["</function>"],
        ["</parameter>\n"],
        ["<tool_call>", "</tool_call>"],
        ["</function>", "</tool_call>"],
        ["</parameter>\n", "<tool_call>"],
        ["</parameter>\n", "<tool_call>", "</tool_call>"],
    ],
)
def test_qwens_xml_may_lack_tags(read, missing):
    call = xml(k="v", n=2)
    for tag in missing:
        call = call.replace(tag, "")
    assert read("qwen3-coder", f"Let me.\n{call}") == [("answer", "Let me."), TWO]
    assert read("qwen3-coder", f"{call}\n{call}") == [TWO, TWO]


def test_only_a_reply_that_the_model_ended_may_leave_a_value_open(read):
    reply = "<function=f>\n<parameter=k>\nv"
    assert read("qwen3-coder", reply) == [CALL]
    assert read("qwen3-coder", reply, cut=True) == [("answer", reply)]


@pytest.mark.parametrize(
    ("name", "reply", "items"),
    [
        (
            "lfm2",
            '<|tool_call_start|>[f(v="oak", n=2)]<|tool_call_end|>',
            [("f", {"v": "oak", "n": 2})],
        ),
        (
            "lfm2",
            "<|tool_call_start|>[g(), f(k='it's\n', from=[True, {'a': null}],)]"
            "<|tool_call_end|>Wait.",
            [("g", {}), ("f", {"k": "it's\n", "from": [True, {"a": None}]}), ("answer", "Wait.")],
        ),
        (
            "lfm2",
            f'<|tool_call_start|>[{{"name": "f", "arguments": {KV}}}]<|tool_call_end|>',
            [CALL],
        ),
        (
            "deepseek-v3.2",
            f'So.\n\n<｜DSML｜function_calls>\n{DSML}<｜DSML｜parameter name="n" string="true">2'
            '</｜DSML｜parameter>\n<｜DSML｜parameter name="place" string="false">3'
            "</｜DSML｜parameter>\n"
            "</｜DSML｜invoke>\n</｜DSML｜function_calls>",
            [("answer", "So."), ("f", {"k": "v", "n": "2", "place": 3})],
        ),
        (
            "deepseek-v4",
            f'{DSML}<｜DSML｜parameter name="n">2</｜DSML｜parameter></｜DSML｜tool_calls>',
            [TWO],
        ),
        ("minimax", "<invoke name=f><parameter name='k'>v</parameter></invoke>", [CALL]),
        ("glm", "<tool_call> f\n<arg_key> k </arg_key>\n<arg_value>v</arg_value>", [CALL]),
        ("glm", "I would write <tool_call> next", [("answer", "I would write <tool_call> next")]),
        ("qwen3-coder", "Use <function=x> tags", [("answer", "Use <function=x> tags")]),
        ("qwen3", "<tool_call>{'name': 'f', 'arguments': {'k': 'v'}}</tool_call>", [CALL]),
        ("qwen3", '<tool_call>{"name": "f", "arguments": {"k": "a\nb"}}', [("f", {"k": "a\nb"})]),
        (
            "kimi",
            "<|tool_call_begin|> g:0 <|tool_call_argument_begin|><|tool_call_end|>"
            f"<|tool_call_begin|>functions.f:1<|tool_call_argument_begin|>{KV}"
            "<|tool_calls_section_end|>",
            [("g", {}), CALL],
        ),
        ("ministral", f'[TOOL_CALLS]f{KV}[TOOL_CALLS][{{"name": "g"}}]', [CALL, ("g", {})]),
        ("mistral-nemo", '[TOOL_CALLS][TOOL_CALLS] [{"name": "g"}]', [("g", {})]),
        ("nemotron2", f"<TOOLCALL>{LLAMA}, {LLAMA}</TOOLCALL>", [CALL, CALL]),
        ("nemotron2", f"<TOOLCALL>[{LLAMA}</TOOLCALL>", [CALL]),
        ("llama3", f"{LLAMA}; {LLAMA}", [CALL, CALL]),
        ("llama3", f"Sure.<|python_tag|>{LLAMA}", [("answer", "Sure."), CALL]),
    ],
)
def test_calls_are_read_as_their_makers_read_them(read, name, reply, items):
    assert read(name, reply) == items


NEXT = "<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("reply", "items"),
    [
        (
            f"<|channel|>commentary<|message|>I will.{NEXT}"
            f" to=functions.f<|channel|>commentary<|message|>{KV}",
            [("answer", "I will."), CALL],
        ),
        (
            f"<|channel|>commentary<|message|>One.{NEXT}<|channel|>final<|message|>Two.",
            [("answer", "One.\nTwo.")],
        ),
        (
            "<|channel|>commentary to=assistant<|channel|>analysis<|message|>hm",
            [("reasoning", "hm")],
        ),
        (f"<|channel|>commentary to=f<|constrain|>json<|message|>{KV}", [CALL]),
        (f" to=f<|channel|>analysis<|message|>{KV}<|call|>", [CALL]),
        ("<|channel|>commentary to=functions.f<|message|><|call|>", [("f", {})]),
        ("<|channel|>commentary to=functions.f <|constrain|>json<|call|>", [("f", {})]),
        (f"<|channel|>commentary to=functions.f json{KV}<|call|>", [CALL]),
        ("<|channel|>analysis to=python<|message|>1 + 1<|call|>", [("reasoning", "1 + 1")]),
    ],
)
def test_a_channels_header_decides_what_its_message_is(read, reply, items):
    assert read("gpt-oss", reply) == items


def test_a_call_that_was_cut_before_its_arguments_is_no_call(read):
    assert read("gpt-oss", "<|channel|>commentary to=functions.f<|message|>", cut=True) == []
    assert "f" not in dict(read("ministral", "[TOOL_CALLS]f[ARGS]", cut=True))


@pytest.mark.parametrize("mentions", ["<call>", "<tool_call><invoke name="])
def test_tools_are_refused_if_the_syntax_of_calls_is_not_known(mentions, tmp_path):
    model = tmp_path / "unknown.gguf"
    with_tokens(model, Family("", [], "", mentions=mentions))
    request = {"messages": [{"role": "user", "content": "Hi"}], "tools": [WEATHER]}
    arguments, options = as_messages(request)
    assert "no known syntax" in refuse("run", "-m", model, *arguments, status=2, **options)
    with serving("-m", model, "-n", 1) as server:
        assert server.call("/v1/chat/completions", request | {"stream": True}).status == 400
        assert server.call("/v1/chat/completions", request | {"tools": []}).status == 200
