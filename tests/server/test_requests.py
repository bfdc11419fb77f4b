"""What a request means: the same in every protocol, and the same as on the command line."""

import json
import math

import pytest
from histories import said
from program import DEMO, ROOT, run_json, succeed, tokenize
from prompts import FLAT_WEATHER, FUNCTION, WEATHER, as_messages
from server import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES, SAMPLED, serving

ARGUMENTS = '{"city": "Rome"}'


def calling(arguments, **more):
    function = {"name": "get_weather", "arguments": arguments}
    return (
        said("assistant", None, tool_calls=[{"id": "1", "type": "function", "function": function}])
        | more
    )


def test_one_conversation_gets_one_answer_in_every_protocol(server, model):
    chat = {
        "tools": [WEATHER],
        "messages": [
            said("system", "Be brief."),
            *HELLO,
            calling(ARGUMENTS, content="Wait.", reasoning_content="Hm."),
            said("tool", "17", tool_call_id="1"),
        ],
    }
    response = {
        "instructions": "Be brief.",
        "tools": [FLAT_WEATHER],
        "input": [
            said("user", [{"type": "input_text", "text": "Hello"}]),
            {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm."}]},
            said("assistant", [{"type": "output_text", "text": "Wait."}]),
            {
                "type": "function_call",
                "call_id": "1",
                "name": "get_weather",
                "arguments": ARGUMENTS,
            },
            {"type": "function_call_output", "call_id": "1", "output": "17"},
        ],
    }
    blocks = [
        {"type": "thinking", "thinking": "Hm.", "signature": ""},
        {"type": "text", "text": "Wait."},
        {"type": "tool_use", "id": "1", "name": "get_weather", "input": json.loads(ARGUMENTS)},
    ]
    message = {
        "system": "Be brief.",
        "tools": [{"name": "get_weather", "input_schema": FUNCTION["parameters"]}],
        "messages": [
            *HELLO,
            said("assistant", blocks),
            said("user", [{"type": "tool_result", "tool_use_id": "1", "content": "17"}]),
        ],
    }
    arguments, options = as_messages(chat)
    expected = run_json("-m", model, "--seed", 3, "-n", 24, "--ignore-eos", *arguments, **options)
    answer = server.ask(CHAT, chat | SAMPLED)
    assert answer["usage"]["prompt_tokens"] == len(expected["prompt_tokens"])
    assert answer["choices"][0]["message"]["content"] == expected["text"]
    assert (
        server.ask(RESPONSES, response | SAMPLED)["output"][0]["content"][0]["text"]
        == expected["text"]
    )
    assert server.ask(MESSAGES, message | SAMPLED)["content"][0]["text"] == expected["text"]


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({"temperature": 0}, ("--temperature", 0)),
        ({"top_k": 3}, ("--top-k", 3)),
        ({"top_p": 0.3}, ("--top-p", 0.3)),
        ({"min_p": 0.7}, ("--min-p", 0.7)),
        ({"repetition_penalty": 0.5}, ("--repeat-penalty", 0.5)),
        ({"logit_bias": {"70": 9}}, ("--logit-bias", "70+9")),
        ({"stop": ["e", "t"]}, ("--stop", "e", "--stop", "t")),
    ],
    ids=lambda value: next(iter(value)),
)
def test_a_sampling_field_does_what_its_flag_does(fields, flags, server, model):
    text = server.chat(**SAMPLED, **fields)["message"]["content"]
    assert text != server.chat(**SAMPLED)["message"]["content"]
    assert (
        text
        == run_json("-m", model, "-p", "Hello", "--seed", 3, "-n", 24, "--ignore-eos", *flags)[
            "text"
        ]
    )


def test_tokens_go_there_and_back(server, model):
    text = "Zürich <|im_end|> 東京\n"
    ids = server.ask("/tokenize", {"prompt": text})["tokens"]
    assert ids == tokenize(model, text)
    assert server.ask("/detokenize", {"tokens": ids})["prompt"] == text
    assert server.ask("/tokenizer_info")["eos_token"].startswith("<|")
    assert server.complete(ids, seed=1)["choices"] == server.complete(text, seed=1)["choices"]


def test_echoed_log_probabilities_agree_with_perplexity():
    path = ROOT / "tests/fixtures/perplexity.txt"
    scored = json.loads(
        succeed("perplexity", "-f", path, "-c", 128, "--chunks", 1, "--json").stdout
    )
    ids = tokenize(DEMO, path.read_text())[:128]
    with serving() as server:
        for _ in "fresh", "cached":
            (choice,) = server.complete([ids], echo=True, logprobs=1, max_tokens=1, temperature=0)[
                "choices"
            ]
            own, top = choice["logprobs"]["token_logprobs"], choice["logprobs"]["top_logprobs"]
            assert (len(own), len(top), own[0], top[0]) == (129, 129, None, None)
            assert own[-1] == max(top[-1].values())
            half = own[65:128]
            assert len(half) == scored["scored_tokens"]
            assert math.exp(-sum(half) / len(half)) == pytest.approx(scored["perplexity"], rel=1e-6)
        alone = server.complete(ids, echo=True, logprobs=0, max_tokens=0)["choices"][0]
        assert alone["logprobs"]["token_logprobs"] == own[:-1]


def test_an_echo_scores_a_stop_token_too(server):
    eos = server.ask("/tokenizer_info")["eos_token"]
    stops = {server.ask("/tokenize", {"content": eos})["tokens"][0]: 100}
    (choice,) = server.complete([5, 6], echo=True, logprobs=1, max_tokens=1, logit_bias=stops)[
        "choices"
    ]
    assert (choice["finish_reason"], choice["logprobs"]["tokens"][2:]) == ("stop", [eos])
    assert choice["logprobs"]["token_logprobs"][2] < 0


@pytest.mark.parametrize("role", ["system", "developer"])
def test_late_and_repeated_system_messages_keep_their_text(role, server):
    late = [said("system", "A"), said(role, "B"), said("user", "C"), said(role, "D")]
    joined = [said("system", "A\n\nB"), said("user", "C\n\nD")]
    assert server.chat(late, **SAMPLED) == server.chat(joined, **SAMPLED)


def test_a_call_that_was_cut_can_come_back_as_history(caller):
    choice = caller.chat(tools=[WEATHER], max_tokens=8)
    assert choice["finish_reason"] == "length"
    assert "tool_calls" not in choice["message"]
    for past in choice["message"], calling('{"city": "Ro'):
        history = [*HELLO, past, said("user", "Go on.")]
        assert caller.chat(history, tools=[WEATHER])["finish_reason"] == "tool_calls"


def test_reasoning_can_be_switched_off_in_every_protocol(server):
    def tokens(path, body):
        usage = server.ask(path, body)["usage"]
        return usage.get("prompt_tokens") or usage["input_tokens"] + usage.get(
            "cache_read_input_tokens", 0
        )

    off = tokens(CHAT, {"messages": HELLO, "chat_template_kwargs": {"enable_thinking": False}})
    assert off > tokens(CHAT, {"messages": HELLO})
    assert off == tokens(CHAT, {"messages": HELLO, "reasoning_effort": "none"})
    assert off == tokens(RESPONSES, {"input": HELLO, "reasoning": {"effort": "none"}})
    assert off == tokens(MESSAGES, {"messages": HELLO, "thinking": {"type": "disabled"}})


def test_an_agents_response_request(caller):
    tools = [
        {"type": "web_search"},
        {"type": "namespace", "name": "maps", "tools": [FLAT_WEATHER]},
    ]
    body = {
        "instructions": "Code well.",
        "input": [said("developer", "Sandboxed."), said("developer", "No network."), *HELLO],
        "tools": tools,
        "store": False,
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"effort": "medium", "summary": "auto"},
        "prompt_cache_key": "k",
    }
    final = caller.stream(RESPONSES, body)[-1]["response"]
    assert [tool["name"] for tool in final["tools"]] == ["maps__get_weather"]
    assert final["status"] == "completed"
    assert "web_search tool is not supported" in caller.log


def test_an_agents_message_request(caller):
    body = {
        "system": [{"type": "text", "text": "Code well.", "cache_control": {"type": "ephemeral"}}],
        "messages": [*HELLO, said("system", "A reminder.")],
        "tools": [{"name": "get_weather", "input_schema": FUNCTION["parameters"]}],
        "max_tokens": 32000,
        "thinking": {"type": "adaptive"},
        "context_management": {"edits": []},
        "metadata": {"user_id": "u"},
    }
    events = caller.stream(MESSAGES + "?beta=true", body)
    assert [events[0]["type"], events[-1]["type"]] == ["message_start", "message_stop"]
    assert events[-2]["delta"]["stop_reason"] == "tool_use"


def test_running_usage_counts_up(server):
    options = {"include_usage": True, "continuous_usage_stats": True}
    body = {"messages": HELLO, "max_completion_tokens": 9, "stream_options": options} | SAMPLED
    *chunks, done = server.stream(CHAT, body)
    counts = [chunk["usage"]["completion_tokens"] for chunk in chunks]
    assert (counts[-1], done) == (9, "[DONE]")
    assert counts == sorted(counts)


IMAGE = {"type": "image_url", "image_url": {"url": "data:,"}}


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        (CHAT, {"messages": [said("user", [IMAGE])]}, "image_url"),
        (CHAT, {"messages": HELLO, "mirostat": 2}, "mirostat"),
        (CHAT, {"messages": HELLO, "modalities": ["audio"]}, "modalities"),
        (CHAT, {"messages": HELLO, "temperature": "hot"}, "temperature"),
        (CHAT, {"messages": HELLO, "n": 0}, "'n'"),
        (CHAT, {"messages": HELLO, "logit_bias": {"99999999": 1}}, "99999999"),
        (CHAT, {"messages": HELLO, "tool_choice": "required"}, "no tools"),
        (CHAT, {"messages": []}, "one message"),
        (CHAT, {"messages": [said("wizard", "Hi")]}, "role"),
        (CHAT, b'{"messages": [', "not valid JSON"),
        (CHAT, b'{"messages": "\xff"}', "UTF-8"),
        (COMPLETIONS, {"prompt": [1, -1]}, "token id"),
        (COMPLETIONS, {"prompt": "a", "suffix": "b"}, "suffix"),
        (COMPLETIONS, {"prompt": "a", "best_of": 2}, "'best_of' is supported only as 1"),
        (CHAT, {"messages": HELLO * 20000}, "more messages"),
        (MESSAGES, {"messages": HELLO, "thinking": {"type": "deep"}}, "deep"),
        (RESPONSES, {"input": "a", "previous_response_id": "r"}, "previous_response_id"),
        (RESPONSES, {"input": [said("user", [{"type": "input_image"}])]}, "input_image"),
        (RESPONSES, {"input": "a", "truncation": "middle"}, "truncation"),
        (MESSAGES, {"messages": [said("user", [{"type": "image"}])]}, "image"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_honoured_is_refused_by_name(path, body, named, server):
    assert named in server.refusal(path, body)


def test_overflow_is_refused_and_a_long_limit_is_clamped(model):
    with serving("-m", model, "-c", 64) as server:
        long = [said("user", "?x" * 99)]
        for path, key in (CHAT, "messages"), (RESPONSES, "input"), (MESSAGES, "messages"):
            assert "prompt is too long" in server.refusal(path, {key: long, "stream": True})
        assert "prompt is too long" in server.refusal(COMPLETIONS, {"prompt": [5] * 64})
        answer = server.complete([5] * 60, max_tokens=32000, ignore_eos=True)
        assert (answer["choices"][0]["finish_reason"], answer["usage"]["total_tokens"]) == (
            "length",
            64,
        )
