"""The server, through OpenAI's and Anthropic's own packages."""

import json
import typing

import pytest
from prompts import ANTHROPIC_WEATHER, FLAT_WEATHER, ROME, WEATHER
from server import HELLO, needs_xgrammar, serving

openai = pytest.importorskip("openai")
anthropic = pytest.importorskip("anthropic")
pydantic = pytest.importorskip("pydantic")

# With this, a package checks each answer against its own types.
STRICT = {"_strict_response_validation": True, "max_retries": 0}


class Verdict(pydantic.BaseModel):
    guilty: bool
    court: typing.Literal["high", "low"]


def of_openai(server, key="none"):
    return openai.OpenAI(base_url=server.url + "/v1", api_key=key, **STRICT)


def of_anthropic(server, key="none"):
    return anthropic.Anthropic(base_url=server.url, api_key=key, **STRICT)


def calls_of(message):
    return [(it.function.name, json.loads(it.function.arguments)) for it in message.tool_calls]


def test_both_list_the_model(server):
    assert [model.id for model in of_openai(server).models.list()] == ["templated"]
    assert [model.id for model in of_anthropic(server).models.list()] == ["templated"]
    assert of_openai(server).models.retrieve("templated").id == "templated"


def test_a_chat_turn_with_tools(caller):
    chat = of_openai(caller).chat.completions
    answer = chat.create(model="m", messages=HELLO, tools=[WEATHER])
    (choice,) = answer.choices
    message = choice.message
    assert (message.reasoning_content, message.content) == ("Let me see", "One moment")
    assert calls_of(message) == [("get_weather", ROME)] * 2
    assert len({call.id for call in message.tool_calls}) == 2
    assert choice.finish_reason == "tool_calls"
    assert answer.usage.completion_tokens_details.reasoning_tokens > 0

    results = [{"role": "tool", "tool_call_id": c.id, "content": "17"} for c in message.tool_calls]
    later = chat.create(model="m", messages=[*HELLO, message, *results], tools=[WEATHER])
    assert later.usage.prompt_tokens > answer.usage.prompt_tokens
    assert later.usage.prompt_tokens_details.cached_tokens > 0


def test_a_chat_stream_adds_up_to_the_whole_answer(caller):
    chunks = list(
        of_openai(caller).chat.completions.create(
            model="m",
            messages=HELLO,
            tools=[WEATHER],
            stream=True,
            stream_options={"include_usage": True},
        )
    )
    deltas = [chunk.choices[0].delta for chunk in chunks[:-1]]
    assert "".join(delta.content or "" for delta in deltas) == "One moment"
    assert "".join(getattr(delta, "reasoning_content", "") for delta in deltas) == "Let me see"
    calls = [call for delta in deltas for call in delta.tool_calls or []]
    assert [(c.index, json.loads(c.function.arguments)) for c in calls] == [(0, ROME), (1, ROME)]
    assert chunks[-2].choices[0].finish_reason == "tool_calls"
    assert (chunks[-1].choices, chunks[-1].usage.completion_tokens) == ([], 14)


def test_one_call_or_none(caller):
    def message(**options):
        chat = of_openai(caller).chat.completions
        return chat.create(model="m", messages=HELLO, tools=[WEATHER], **options).choices[0].message

    assert calls_of(message(parallel_tool_calls=False)) == [("get_weather", ROME)]
    assert message(tool_choice="none").tool_calls is None


def test_choices_with_log_probabilities(server):
    chat = of_openai(server).chat.completions
    options = {"model": "m", "messages": HELLO, "logprobs": True, "top_logprobs": 3}
    first, second = chat.create(n=2, seed=5, **options).choices
    assert first.message != second.message
    assert chat.create(seed=6, **options).choices[0].logprobs == second.logprobs
    scores = first.logprobs.content
    assert all(
        len(it.top_logprobs) == 3 and it.logprob <= it.top_logprobs[0].logprob for it in scores
    )
    chunks = chat.create(seed=5, stream=True, **options)
    assert [
        it for c in chunks if c.choices[0].logprobs for it in c.choices[0].logprobs.content
    ] == scores


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions_whole_and_streamed(server):
    # The package's type has no room for the null `finish_reason` that OpenAI's own streams carry.
    create = openai.OpenAI(base_url=server.url + "/v1", api_key="none").completions.create
    options = {"model": "m", "prompt": ["One", "Two"], "seed": 1, "max_tokens": 9}
    whole = [choice.text for choice in of_openai(server).completions.create(**options).choices]
    streamed = ["", ""]
    for chunk in create(stream=True, **options):
        streamed[chunk.choices[0].index] += chunk.choices[0].text
    assert streamed == whole
    assert all(whole)


def test_a_response_turn_with_tools(caller):
    responses = of_openai(caller).responses
    answer = responses.create(model="m", input="Hello", tools=[FLAT_WEATHER], store=False)
    reasoning, _, *calls = answer.output
    assert (answer.status, answer.output_text) == ("completed", "One moment")
    assert reasoning.content[0].text == "Let me see"
    assert [(it.name, json.loads(it.arguments)) for it in calls] == [("get_weather", ROME)] * 2

    results = [
        {"type": "function_call_output", "call_id": it.call_id, "output": "17"} for it in calls
    ]
    later = responses.create(
        model="m", input=[*HELLO, *answer.output, *results], tools=[FLAT_WEATHER]
    )
    assert later.usage.input_tokens > answer.usage.input_tokens
    assert later.usage.input_tokens_details.cached_tokens > 0


def test_a_response_stream_keeps_its_order_and_its_ids(caller):
    with of_openai(caller).responses.stream(
        model="m", input="Hello", tools=[FLAT_WEATHER]
    ) as stream:
        events = list(stream)
        final = stream.get_final_response()
    assert (events[0].type, events[-1].type) == ("response.created", "response.completed")
    assert [event.sequence_number for event in events] == list(range(len(events)))
    added = [event.item.id for event in events if event.type == "response.output_item.added"]
    assert added == [item.id for item in final.output]
    deltas = [event.delta for event in events if event.type == "response.output_text.delta"]
    assert "".join(deltas) == final.output_text == "One moment"


def test_a_cut_response_is_incomplete(caller):
    answer = of_openai(caller).responses.create(model="m", input="Hello", max_output_tokens=2)
    assert (answer.status, answer.incomplete_details.reason) == ("incomplete", "max_output_tokens")


def test_a_message_turn_with_tools(caller):
    messages = of_anthropic(caller).messages
    options = {"model": "m", "messages": HELLO, "tools": [ANTHROPIC_WEATHER]}
    answer = messages.create(max_tokens=100, **options)
    thinking, text, *calls = answer.content
    assert (thinking.thinking, text.text, answer.stop_reason) == (
        "Let me see",
        "One moment",
        "tool_use",
    )
    assert [(it.name, it.input) for it in calls] == [("get_weather", ROME)] * 2
    usage = answer.usage
    assert (
        messages.count_tokens(**options).input_tokens
        == usage.input_tokens + usage.cache_read_input_tokens
    )

    results = [{"type": "tool_result", "tool_use_id": it.id, "content": "17"} for it in calls]
    turns = [{"role": "assistant", "content": answer.content}, {"role": "user", "content": results}]
    later = messages.create(max_tokens=100, **options | {"messages": HELLO + turns})
    assert later.usage.cache_read_input_tokens > 0


def test_a_message_stream_adds_up_to_the_whole_answer(caller):
    options = {"model": "m", "messages": HELLO, "tools": [ANTHROPIC_WEATHER], "max_tokens": 100}
    with of_anthropic(caller).messages.stream(**options) as stream:
        final = stream.get_final_message()
    thinking, text, *calls = final.content
    assert (thinking.thinking, text.text) == ("Let me see", "One moment")
    assert [it.input for it in calls] == [ROME] * 2
    assert (final.stop_reason, final.usage.output_tokens) == ("tool_use", 14)


def test_a_message_names_its_stop_sequence(caller):
    answer = of_anthropic(caller).messages.create(
        model="m", messages=HELLO, max_tokens=100, stop_sequences=["never", "e mo"]
    )
    assert (answer.stop_reason, answer.stop_sequence) == ("stop_sequence", "e mo")
    assert answer.content[-1].text == "On"


@pytest.mark.slow
def test_each_protocol_parses_into_a_class(server):
    needs_xgrammar()
    direct = {"chat_template_kwargs": {"enable_thinking": False}, "seed": 1}
    options = {"model": "m", "extra_body": direct}
    chat = of_openai(server).chat.completions.parse(
        messages=HELLO, response_format=Verdict, max_tokens=2000, **options
    )
    response = of_openai(server).responses.parse(
        input=HELLO, text_format=Verdict, max_output_tokens=2000, **options
    )
    message = of_anthropic(server).messages.parse(
        messages=HELLO, output_format=Verdict, max_tokens=2000, **options
    )
    for parsed in chat.choices[0].message.parsed, response.output_parsed, message.parsed_output:
        assert isinstance(parsed, Verdict)


def test_errors_raise_each_packages_own(model):
    with serving("-m", model, "-c", 64, "--api-key", "sesame") as server:
        options = {
            "model": "m",
            "max_tokens": 1,
            "messages": [{"role": "user", "content": "?x" * 99}],
        }
        with pytest.raises(openai.AuthenticationError):
            of_openai(server).chat.completions.create(**options)
        with pytest.raises(anthropic.AuthenticationError):
            of_anthropic(server).messages.create(**options)
        with pytest.raises(openai.BadRequestError) as raised:
            of_openai(server, "sesame").chat.completions.create(**options)
        assert raised.value.code == "context_length_exceeded"
        with pytest.raises(anthropic.BadRequestError, match="prompt is too long"):
            of_anthropic(server, "sesame").messages.create(**options)
