"""moe-sched chat."""

import os
import pty
import re
import select
import signal
import subprocess

import pytest
from gguf_file import STRING, Gguf
from program import ARCHITECTURES, PROGRAM, TINY, architecture, refuse, run_json, succeed

GREEDY = ("--temperature", 0, "--device", "cpu")


def chat(*arguments, lines):
    return succeed("chat", *GREEDY, *arguments, stdin="".join(lines).encode())


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_first_reply_is_that_of_run(name):
    model = ("-m", architecture(name), "-n", 8, "--system", "Be brief.")
    expected = succeed("run", *GREEDY, *model, "-p", "Hello <|im_end|>").stdout
    assert chat(*model, lines=["Hello <|im_end|>\n"]).stdout == expected


def test_a_later_turn_sees_all_before_it_and_evaluates_only_what_is_new():
    opening = "It is a truth universally acknowledged, that a single man in possession of a fortune"
    result = chat("-n", 6, "--profile", lines=[opening + "\n", "But she\n"])
    first = run_json(*GREEDY, "-p", opening, "-n", 6)
    second = run_json(*GREEDY, "-p", f"{opening}{first['text']}\nBut she", "-n", 6)
    assert result.stdout == f"{first['text']}\n{second['text']}\n"
    prefilled = [int(count) for count in re.findall(r"prefill: (\d+) tokens", result.stderr)]
    known = len(first["prompt_tokens"])
    assert prefilled == [known, len(second["prompt_tokens"]) - known - 5]


def test_commands_blank_lines_and_continued_lines():
    once = succeed("run", *GREEDY, "-n", 5, "-p", "She\nwas").stdout
    lines = ["\ufeffShe\\\r\n", "was\r\n", "\n", "/new\n", "She\\\n", "was\n", "/exit\n", "more\n"]
    assert chat("-n", 5, lines=lines).stdout == 2 * once


def test_a_full_context_is_said_and_can_be_cleared():
    result = chat("-c", 12, "-n", 50, lines=["She was\n", "And then\n", "/new\n", "She was\n"])
    assert result.stderr.count("the context of 12 tokens is full") == 3
    assert result.stdout == 2 * succeed("run", *GREEDY, "-c", 12, "-p", "She was").stdout


def test_a_doubtful_format_is_pointed_out_once(tmp_path):
    model = Gguf.read(TINY)
    model.metadata["tokenizer.chat_template"] = STRING, "[INST]"
    notes = chat("-m", model.write(tmp_path / "m.gguf"), "-n", 1, lines=["a\n", "b\n"]).stderr
    assert notes.count("may not suit") == 1


def test_a_system_message_needs_a_format():
    assert "needs a chat format" in refuse("chat", "--system", "x", status=2)


def read_until(terminal, pattern):
    seen = b""
    while not re.search(pattern, seen):
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 4096)
    return seen


def test_on_a_terminal_lines_are_edited_and_ctrl_c_stops_only_the_reply():
    expected = run_json(*GREEDY, "-p", "She was", "-n", 5)["text"].encode()
    ours, theirs = pty.openpty()
    command = [PROGRAM, "chat", *map(str, GREEDY), "-c", "200000", "-n", "199000"]
    env = os.environ | {"TERM": "dumb"}
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        try:
            read_until(ours, b"> ")
            os.write(ours, b"he was\x01S\n")  # Ctrl-A goes to the start of the line
            read_until(ours, re.escape(expected))
            process.send_signal(signal.SIGINT)
            read_until(ours, b"\n> $")
            os.write(ours, b"/new\n")
            read_until(ours, b"\n> $")
            os.write(ours, b"\x10\x10\n")  # Ctrl-P goes back in the history
            read_until(ours, re.escape(expected))
            process.terminate()
            read_until(ours, b"interrupted")
            assert process.wait(120) == 1
        finally:
            process.kill()
