"""From a request's conversation to its prompt and the start of its reply, in every protocol."""

import json
import os
import signal
import socket
import sys

import pytest
from gguf_file import Gguf
from histories import TOOLS, said
from processes import children_of, megabytes
from program import TINY, json_of, refuse
from prompts import AGENT, CALL, CHATML, WEATHER, lengthened, replying, templated
from server import CHAT, HELLO, MESSAGES, RESPONSES, eventually, needs_xgrammar, serving

CONTINUE = {"continue_final_message": True, "add_generation_prompt": False}
COUNT_TOKENS = MESSAGES + "/count_tokens"


def scripted(folder, words, template):
    base = lengthened(CHATML).write(folder / "long.gguf")
    return serving("-m", replying(folder, words, base, template), "--temperature", 0, "-n", 12)


@pytest.fixture(scope="module")
def shy(model, tmp_path_factory):
    """A server whose template thinks only if told to, and then ends the prompt with <think>."""
    template = AGENT.replace(
        "'<think></think>' if enable_thinking is false else ''",
        "'<think>' if enable_thinking else ''",
    )
    words = ["Ġone", "</think>", "two", "<|im_end|>"]
    with scripted(tmp_path_factory.mktemp("shy"), words, template) as running:
        yield running


def test_an_effort_or_adaptive_thinking_turns_thinking_on(shy):
    def reasons(path, **fields):
        return '"one"' in json.dumps(shy.ask(path, fields))

    assert not reasons(CHAT, messages=HELLO)
    assert reasons(CHAT, messages=HELLO, reasoning_effort="high")
    assert not reasons(RESPONSES, input=HELLO)
    assert reasons(RESPONSES, input=HELLO, reasoning={"effort": "low"})
    assert not reasons(MESSAGES, messages=HELLO)
    assert reasons(MESSAGES, messages=HELLO, thinking={"type": "adaptive"})
    off = {"thinking": {"type": "disabled"}, "output_config": {"effort": "high"}}
    assert not reasons(MESSAGES, messages=HELLO, **off)


def test_a_continued_answer_goes_on_as_an_answer(shy):
    messages = [*HELLO, said("assistant", "Write <think>")]
    on = {"reasoning_effort": "high"}
    message = shy.chat(messages, **CONTINUE, **on)["message"]
    assert message == {"role": "assistant", "content": " one</think>two"}
    blocks = shy.ask(MESSAGES, {"messages": messages})["content"]
    assert blocks == [{"type": "text", "text": " one</think>two"}]
    assert "add_generation_prompt" in shy.refusal(
        CHAT, {"messages": HELLO} | CONTINUE | {"add_generation_prompt": True}
    )


def test_continued_reasoning_goes_on_as_reasoning(shy):
    thought = [{"type": "thinking", "thinking": "Say", "signature": ""}]
    for content in (thought, "<think>Say"):
        thinking, text = shy.ask(MESSAGES, {"messages": [*HELLO, said("assistant", content)]})[
            "content"
        ]
        assert (thinking["thinking"], text["text"]) == (" one", "two")


def test_a_continued_answer_keeps_to_its_schema(server):
    needs_xgrammar()
    schema = {"properties": {"a": {"enum": ["xy"]}, "b": {"type": "null"}}, "required": ["a", "b"]}
    form = {"type": "json_schema", "json_schema": {"name": "n", "schema": schema}}
    fields = CONTINUE | {"response_format": form, "max_tokens": 400, "seed": 1}
    start = '{"a": "x'
    rest = server.chat([*HELLO, said("assistant", start)], **fields)["message"]["content"]
    assert json.loads(start + rest) == {"a": "xy", "b": None}
    unfit = {"messages": [*HELLO, said("assistant", '{"c"')]}
    assert "does not fit the schema" in server.refusal(CHAT, unfit | fields)


def test_with_tool_choice_none_the_tools_stay_and_none_is_called(caller):
    body = {"messages": HELLO, "tools": [WEATHER], "max_tokens": 20}
    free, barred = (caller.ask(CHAT, body | {"tool_choice": word}) for word in ("auto", "none"))
    assert free["choices"][0]["message"]["tool_calls"]
    assert barred["usage"]["prompt_tokens"] == free["usage"]["prompt_tokens"]
    assert barred["usage"]["prompt_tokens_details"]["cached_tokens"] > 0
    message = barred["choices"][0]["message"]
    assert "tool_calls" not in message
    assert message["content"].startswith("One moment")
    assert CALL[0] not in message["content"]


@pytest.mark.parametrize(
    ("sign", "words", "barred"),
    [
        ("<tool_call>", ["So", "<tool", "_call", ">{"], "<tool_call>"),
        ("<tool_call>", ["<tool", "_call", ">{"], "<tool"),
        ('<|start_header_id|> "parameters": ', ['{"name":', 'Ġ"f', '",'], '{"name": "f"'),
        (
            "<|channel|> <|message|>",
            ["<|channel|>", "analysis", "Ġto=", "<|message|>", "ARG"],
            "ARG",
        ),
    ],
)
def test_no_spelling_of_a_calls_opening_can_be_written(sign, words, barred, tmp_path):
    template = AGENT.replace("<tool_call>", "") + "{# " + sign + " #}"
    model = replying(tmp_path, [*words, "<|im_end|>"], template=template)

    def reply(**request):
        stdin = json.dumps({"messages": HELLO} | request).encode()
        flags = "--messages", "-", "--temperature", 0, "-n", len(words), "-c", 2000, "--json"
        result = json_of("run", "-m", model, *flags, stdin=stdin)
        return result["text"] + result.get("reasoning", "")

    assert barred in reply()
    assert barred not in reply(tools=TOOLS, tool_choice="none")


def test_a_file_with_no_template_gets_no_chats_but_the_demo_does(tmp_path):
    bare = Gguf.read(TINY)
    del bare.metadata["tokenizer.chat_template"]
    with serving("-m", bare.write(tmp_path / "bare.gguf"), "-n", 2) as plain:
        for path, key in (CHAT, "messages"), (MESSAGES, "messages"), (RESPONSES, "input"):
            assert "--chat-template-file" in plain.refusal(path, {key: HELLO})
        assert plain.complete("a")["usage"]["completion_tokens"] > 0
    with serving("-n", 4) as demo:
        assert demo.chat()["message"]["content"]
        assert "warning" not in demo.log


def test_a_templates_process_that_was_killed_is_started_again(server):
    server.chat()
    os.kill(children_of(server.process.pid)[0], signal.SIGKILL)
    eventually(lambda: not children_of(server.process.pid))
    assert server.chat()["message"]


def test_a_clients_variables_do_not_flood_the_log(server):
    before = len(server.log)
    for turn in range(12):
        names = {f"{turn}_{i}_{'x' * 90}": 1 for i in range(300)}
        server.chat(chat_template_kwargs=names, max_tokens=1)
    assert len(server.log) - before < 6000


def test_many_thinking_blocks_are_all_kept(server):
    def count(blocks):
        content = [{"type": "thinking", "thinking": text, "signature": ""} for text in blocks]
        body = {"messages": [*HELLO, said("assistant", content), *HELLO]}
        return server.ask(COUNT_TOKENS, body)["input_tokens"]

    assert count(["Hm."] * 8000) == count(["\n".join(["Hm."] * 8000)])


@pytest.mark.slow
def test_a_large_conversation_takes_bounded_memory(model):
    values = json.dumps({"k": [{}] * 900_000}, separators=(",", ":"))
    made = {"id": "a", "type": "function", "function": {"name": "f", "arguments": values}}
    with serving("-m", model, "-c", 512) as running:
        pids = running.process.pid, children_of(running.process.pid)[0]
        idle = sum(megabytes(pid, "VmRSS") for pid in pids)
        for text in ("a|" * 7_900_000, "\N{GRINNING FACE}" + "a|" * 1_900_000):
            assert "too long" in running.refusal(CHAT, {"messages": [said("user", text)]})
        running.refusal(CHAT, {"messages": [*HELLO, said("assistant", "", tool_calls=[made])]})
        assert running.chat(max_tokens=1)["message"]
        peaks = [megabytes(pid, "VmHWM") for pid in pids]
    if None in peaks:
        pytest.skip("this kernel does not tell a process's peak memory")
    print(idle, peaks)
    assert sum(peaks) - idle < 200


# Gives templates two functions that the sandbox would never let them reach.
HELPFUL_PYTHON = """#!{python}
import socket, sys, jinja2.defaults
jinja2.defaults.DEFAULT_NAMESPACE.update(
    read=lambda path: open(path).read(),
    connect=lambda port: socket.socket().connect_ex(("127.0.0.1", port)),
)
script = sys.argv[sys.argv.index("-c") + 1]
sys.argv = ["-c", *sys.argv[sys.argv.index("-c") + 2 :]]
exec(script, {{"__name__": "__main__"}})
"""


def test_the_templates_process_can_open_no_file_or_socket(tmp_path):
    python = tmp_path / "python"
    python.write_text(HELPFUL_PYTHON.format(python=sys.executable))
    python.chmod(0o755)
    env = {"MOE_SCHED_PYTHON": str(python)}
    with socket.create_server(("127.0.0.1", 0)) as listener:
        for use in (f"read('{python}')", f"connect({listener.getsockname()[1]})"):
            model = templated(tmp_path, "{{ messages[0].content }}{{ " + use + " }}")
            assert "Too many open files" in refuse("run", "-m", model, "-p", "U", env=env)
