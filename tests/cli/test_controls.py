"""Control characters in a reply or a file are shown as text on a terminal, and only there."""

import contextlib
import json
import os
import pty
import subprocess
import tty

import pytest
from gguf_file import STRING, Gguf, spelt
from program import PROGRAM, TINY, call, succeed
from prompts import AGENT, replying

TEXT = "a\x1b[2Jb\x9b1mc\rd\r\ne\tÜ"
SHOWN = "a\\u001b[2Jb\\u009b1mc\\u000dd\r\ne\tÜ"


def on_a_terminal(*arguments, stdin=b""):
    """Returns all that the terminal gets."""
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    command = [PROGRAM, *map(str, arguments)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=theirs, stderr=theirs) as process:
        os.close(theirs)
        process.stdin.write(stdin)
        process.stdin.close()
        received = b""
        with contextlib.suppress(OSError):
            while part := os.read(ours, 4096):
                received += part
    os.close(ours)
    return received.decode().replace("\x1b[K", "")  # which clears the line of progress


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """A model that reasons and answers with TEXT, in two tokens that share U+009B's bytes."""
    spelled = spelt(TEXT)
    halves = [spelled[:7], spelled[7:]]
    words = ["<think>", *halves, "</think>", *halves, "<|im_end|>"]
    return replying(tmp_path_factory.mktemp("controls"), words, template=AGENT)


@pytest.mark.parametrize("command", [["run", "-p", "Hi"], ["chat"]], ids=["run", "chat"])
def test_a_reply_is_escaped_on_a_terminal_and_exact_in_a_pipe(command, model):
    arguments = [*command, "-m", model, "--temperature", 0]
    assert on_a_terminal(*arguments, stdin=b"Hi\n").count(SHOWN) == 2
    piped = succeed(*arguments, stdin=b"Hi\n")
    assert TEXT in piped.stdout
    assert TEXT in piped.stderr


def test_json_stays_the_same_json_on_a_terminal(model):
    body = {"messages": [{"role": "user", "content": "Hi"}], "temperature": 0}
    line = json.dumps({"custom_id": "1", "url": "/v1/chat/completions", "body": body})
    shown = on_a_terminal("batch", "-m", model, "-i", "-", "-o", "-", stdin=line.encode())
    assert "\x9b" not in shown
    result, _ = json.JSONDecoder().raw_decode(shown, shown.index('{"id"'))
    assert result["response"]["body"]["choices"][0]["message"]["content"] == TEXT


def test_what_a_file_supplies_is_escaped(tmp_path):
    model = Gguf.read(TINY)
    path = model.write(tmp_path / "a\x1b[2J\x9b.gguf")
    assert "a\\u001b[2J\\u009b.gguf" in on_a_terminal("info", "-m", path)
    model.metadata["general.architecture"] = STRING, "b\x9b2J"
    assert "b\\u009b2J" in call("info", "-m", model.write(tmp_path / "m.gguf")).stderr
