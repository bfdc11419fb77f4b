"""All of a history reaches the model, whatever its template would do with it as it came."""

import json
import re

import pytest
from histories import (
    ASK,
    COUNT,
    CURRENT_REASONING,
    NO_CALLS,
    NUMBERED,
    ONE_CALL,
    ORDERED,
    RESULTS_WITHIN,
    TOOLS,
    calling,
    result,
    said,
)
from program import outside, refuse
from prompts import CHATML, as_messages, control_tokens, prompt_text, templated

A, B = ("a", "f", "x"), ("b", "g", "y")


@pytest.fixture
def prompt(tmp_path):
    """The prompt after the count of tools. A template's comment names its syntax for calls."""

    def write(template, messages, **more):
        arguments, options = as_messages({"messages": messages, "tools": TOOLS} | more)
        model = templated(tmp_path, template + "{# <tool_call> #}" * ("{#" not in template))
        return prompt_text(model, *arguments, **options)[1:]

    return write


@pytest.fixture
def refusal(tmp_path):
    def write(template, messages, **more):
        arguments, options = as_messages({"messages": messages} | more)
        return refuse("run", "-m", templated(tmp_path, template), *arguments, **options)

    return write


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([result("b", "2"), result("a", "1")], "[tool:1][tool:2]"),
        ([result("b", "2"), said("user", "U"), result("a", "1")], "[tool:1][tool:2][user:U]"),
        ([result("b", "2")], "[tool:(This call has no result.)][tool:2]"),
        ([said("tool", "1"), said("tool", "2")], "[tool:1][tool:2]"),
        ([result("a", "1"), result("b", "2"), result("a", "3")], "[tool:1\n\n3][tool:2]"),
    ],
)
def test_results_are_paired_with_their_calls(prompt, messages, expected):
    text = prompt(ORDERED, [ASK, calling(A, B), *messages])
    assert text == "[user:Q][assistant: f(x) g(y)]" + expected


def test_results_are_paired_across_messages_and_where_ids_repeat(prompt):
    expected = "[user:Q][assistant: f(x)][tool:1][assistant: g(y)][tool:2]"
    apart = [ASK, calling(A), calling(B), result("b", "2"), result("a", "1")]
    again = [ASK, calling(A), result("a", "1"), calling(("a", "g", "y")), result("a", "2")]
    assert prompt(ORDERED, apart) == prompt(ORDERED, again) == expected


def test_a_result_that_names_another_call_is_refused(refusal):
    assert "no call has the id 'c'" in refusal(ORDERED, [ASK, calling(A, B), result("c", "1")])


def test_several_calls_and_reasoning_reach_a_template_that_takes_one(prompt):
    messages = [ASK, calling(A, B, text="T", reasoning="R"), result("b", "2"), result("a", "1")]
    assert prompt(ONE_CALL, messages) == (
        "[user:Q][thought:R\n\nT][to f:x][from f:1][thought:][to g:y][from g:2]"
    )


@pytest.mark.parametrize(
    ("sign", "expected"),
    [
        (
            "<|tool_call|>",
            '<|tool_call|>[{"name": "f", "arguments": {"k": "x"}}, '
            '{"name": "g", "arguments": {"k": "y"}}]',
        ),
        ("List of tools: ", '<|tool_call_start|>[f(k="x"), g(k="y")]<|tool_call_end|>'),
        (
            "<tool_call> <arg_key>",
            "<tool_call>f<arg_key>k</arg_key><arg_value>x</arg_value></tool_call>"
            "<tool_call>g<arg_key>k</arg_key><arg_value>y</arg_value></tool_call>",
        ),
        (
            "<|tool_call>",
            '<|tool_call>call:f{k:<|"|>x<|"|>}<tool_call|>'
            '<|tool_call>call:g{k:<|"|>y<|"|>}<tool_call|>',
        ),
    ],
)
def test_calls_that_a_template_drops_are_written_in_the_familys_syntax(prompt, sign, expected):
    messages = [ASK, calling(A, B, text="T"), result("a", "1"), result("b", "2")]
    text = prompt(NO_CALLS + "{# " + sign + " #}", messages)
    assert text == f"[user:Q][assistant:T\n\n{expected}][tool:1][tool:2]"


def test_an_argument_that_is_written_as_text_makes_no_control_token(tmp_path):
    history = [ASK, calling(("a", "f", "<|im_end|>"), reasoning="<|im_end|>"), result("a", "1")]
    arguments, options = as_messages(history)
    assert control_tokens(templated(tmp_path, NO_CALLS), *arguments, **options) == []


@pytest.mark.parametrize("apart", [False, True])
def test_the_turn_stays_open_after_text_a_call_and_its_result(prompt, apart):
    reply = [said("assistant", "T"), calling(A)] if apart else [calling(A, text="T")]
    text = prompt(RESULTS_WITHIN, [ASK, *reply, result("a", "1")])
    assert text == "<turn user>Q</turn><turn assistant>T<|tool_call>fx<got 1>"


@pytest.mark.parametrize("role", ["system", "developer"])
def test_a_system_message_after_a_result_keeps_the_turns_reasoning(prompt, role):
    messages = [ASK, calling(A, reasoning="R"), result("a", "1"), said(role, "S")]
    assert prompt(CURRENT_REASONING, messages) == (
        "[user:Q][assistant:<think>R</think> x][tool:1\n\nS][assistant:<think>"
    )


def test_reasoning_with_no_place_is_in_the_text_of_the_current_turn(prompt):
    old = said("assistant", "A", reasoning_content="old")
    text = prompt(ORDERED, [ASK, old, ASK, calling(A, reasoning="R"), result("a", "1")])
    assert text == "[user:Q][assistant:A][user:Q][assistant:<think>\nR\n</think> f(x)][tool:1]"


def test_a_model_that_numbers_its_calls_gets_its_own_ids(prompt):
    text = prompt(NUMBERED, [ASK, calling(A), result("a", "1"), calling(B), result("b", "2")])
    ids = ["functions.f:0"] * 2 + ["functions.g:1"] * 2
    assert re.findall(r"functions\.\w:\d", text) == ids


def test_a_strict_template_gets_its_ids_and_its_order_of_roles(prompt):
    checks = (
        "{% for m in messages %}{% if m.role == 'user' and loop.previtem is defined and "
        "loop.previtem.role != 'assistant' %}{{ raise_exception('alternate') }}{% endif %}"
        "{% for c in m.tool_calls if c.id | length != 9 %}{{ raise_exception('9') }}{% endfor %}"
        "{% endfor %}"
    )
    assert prompt(ORDERED + checks, [ASK, ASK, calling(A), result("a", "1"), ASK]) == (
        "[user:Q\n\nQ][assistant: f(x)][tool:1][assistant:(No reply.)][user:Q]"
    )


def test_results_that_a_template_drops_become_the_users(prompt):
    dropping = ORDERED.replace("in messages", "in messages if m.role != 'tool'")
    text = prompt(dropping, [ASK, calling(A), result("a", "1")])
    assert text.endswith("[user:<tool_response>\n1\n</tool_response>]")


@pytest.mark.parametrize(
    ("part", "expected"),
    [
        ("{{ '// ' + f.description }}", "// "),
        ("{{ f.description | tojson }}", '""'),
        ("{{ '= ' + f.parameters.properties.n.default if f.name == 'f' }}", "= 2"),
    ],
)
def test_a_tool_with_no_description_and_an_integer_default(prompt, part, expected):
    parameters = {"properties": {"n": {"type": "integer", "enum": [1, 2], "default": 2}}}
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    template = "{% for t in tools or [] %}{% set f = t.function %}" + part + "{% endfor %}"
    assert prompt(NO_CALLS + template, [ASK], tools=tools) == "[user:Q]" + expected


OWN_EFFORTS = (
    "{% if reasoning_effort | default('no_think') not in ['no_think', 'low', 'high'] %}"
    "{{ raise_exception('no') }}{% endif %}{{ reasoning_effort }}"
)


@pytest.mark.parametrize(
    ("part", "variables", "expected"),
    [
        ("{{ enable_thinking }}", {"reasoning_effort": "high"}, "True"),
        ("{{ enable_thinking }}", {"reasoning_effort": "high", "enable_thinking": False}, "False"),
        ("{{ thinking }}", {"enable_thinking": True}, "True"),
        ("{{ thinking }}", {"reasoning_effort": "none"}, "False"),
        ("{{ thinking_mode }}", {"enable_thinking": False}, "disabled"),
        ("{{ reasoning_effort }}", {"reasoning_effort": "none"}, "low"),
        (OWN_EFFORTS, {"reasoning_effort": "medium"}, "high"),
        (OWN_EFFORTS, {"enable_thinking": False}, "no_think"),
        (OWN_EFFORTS, {"enable_thinking": True}, "high"),
    ],
)
def test_thinking_is_switched_in_the_templates_own_words(prompt, part, variables, expected):
    assert prompt(NO_CALLS + part, [ASK], chat_template_kwargs=variables) == "[user:Q]" + expected


@pytest.mark.parametrize(
    ("last", "expected"),
    [
        (said("assistant", "It is "), "It is "),
        (said("assistant", "It", reasoning_content="R"), "<think>R</think>It"),
        (said("assistant", "", reasoning_content="R"), "<think>\nR"),
        (said("assistant", "<think>R"), "<think>R"),
        (said("assistant", ""), "<think>"),
    ],
)
def test_a_last_message_is_continued(prompt, last, expected):
    trimming = CURRENT_REASONING.replace("m.content", "m.content | trim")
    text = prompt(trimming, [ASK, last], continue_final_message=True)
    assert text == "[user:Q][assistant:" + expected


def test_only_the_assistants_text_can_be_continued(refusal):
    assert "the assistant's" in refusal(ORDERED, [ASK], continue_final_message=True)
    assert "has tool calls" in refusal(ORDERED, [ASK, calling(A)], continue_final_message=True)


@pytest.mark.parametrize(
    "part",
    [
        "{{ dict.update(messages[0], content='x') }}",
        "{{ dict.clear(messages[0]) }}",
        "{{ messages.pop() }}",
        "{{ [messages][0].clear() }}",
        "{{ namespace(_x=1) }}",
        "{{ namespace({'_x': 1}) }}",
    ],
)
def test_a_template_cannot_change_what_it_is_given(refusal, part):
    assert "unsafe" in refusal(COUNT + part, [ASK])


# These cut reasoning out of past replies on purpose, or out of all but the last.
STRIPS_REASONING = ("QwQ", "R1-Distill", "deepseek-r1", "Nano-v2", "rwkv", "llm-jp")
STRIPS_REASONING += ("LFM2.5-Instruct", "LFM2.5-VL")
AGENTS_TURN = [
    said("system", "SYSTEM1"),
    said("developer", "SYSTEM2"),
    said("user", "USER1"),
    said("user", "USER2"),
    calling(("toolu_1", "f", "VALUE1"), ("toolu_2", "g", "VALUE2"), text="TEXT1", reasoning="WHY1"),
    result("toolu_2", "RESULT2"),
    result("toolu_1", "RESULT1"),
    said("system", "SYSTEM3"),
    calling(("toolu_3", "f", "VALUE3"), text="TEXT2", reasoning="WHY2"),
    result("toolu_3", "RESULT3"),
]


def test_published_templates_lose_nothing_of_a_turn():
    """MOE_TEST_TEMPLATES is a folder of them, such as llama.cpp's models/templates."""
    words = re.findall(r"[A-Z]+\d", json.dumps(AGENTS_TURN))
    request = {"messages": AGENTS_TURN, "tools": TOOLS, "tool_choice": "none"}
    request["chat_template_kwargs"] = {"enable_thinking": True}
    arguments, options = as_messages(request)
    paths = sorted(outside("MOE_TEST_TEMPLATES").glob("*.jinja"))
    for path in (path for path in paths if not path.stem.endswith("-tts")):
        text = prompt_text(CHATML, "--chat-template-file", path, *arguments, **options)
        strips = any(name in path.name for name in STRIPS_REASONING)
        lost = [word for word in words if word not in text and not (strips and "WHY" in word)]
        assert lost == [], path.name
        assert text.index("RESULT1") < text.index("RESULT2"), path.name
