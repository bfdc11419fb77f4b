"""moe-sched chat."""

import contextlib
import os
import pty
import re
import select
import shlex
import signal
import subprocess
import termios

import pytest
from program import (
    ARCHITECTURES,
    PROGRAM,
    architecture,
    call,
    refuse,
    run_json,
    succeed,
)

GREEDY = ("--temperature", 0, "--device", "cpu")
ENDLESS = [*map(str, GREEDY), "-c", "200000", "-n", "199000"]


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
    lines = ["\ufeffShe\\\r\n", "was\r\n", "\n", "/new \n", "She\\\n", "was\n", "/exit\n", "more\n"]
    assert chat("-n", 5, lines=lines).stdout == 2 * once


def test_a_script_may_be_utf16_or_a_file(tmp_path):
    once = succeed("run", *GREEDY, "-n", 5, "-p", "Café").stdout
    assert succeed("chat", *GREEDY, "-n", 5, stdin="Café\r\n".encode("utf-16")).stdout == once
    (tmp_path / "script").write_text("Café\r\n", "utf-16")
    shell = ("-c", '"$@" <script', "-", PROGRAM, "chat", *GREEDY, "-n", 5)
    assert succeed(*shell, program="sh", cwd=tmp_path).stdout == once
    assert "no byte-order mark" in succeed("chat", "-n", 1, stdin="Hi\n".encode("utf-16-le")).stderr
    assert "not UTF-8" in succeed("chat", "-n", 1, stdin="Café\n".encode("cp1252")).stderr


def test_ctrl_c_ends_a_script():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([PROGRAM, "chat", *ENDLESS], **pipes) as process:
        process.stdin.write(b"She was\nShe was\n")
        process.stdin.close()
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 1


def test_a_full_context_is_said_and_can_be_cleared():
    result = call("chat", *GREEDY, "-c", 12, "-n", 50, stdin=b"She was\nAnd then\n/new\nShe was\n")
    assert result.returncode == 1
    assert result.stderr.count("the context of 12 tokens is full") == 3
    assert result.stdout == 2 * succeed("run", *GREEDY, "-c", 12, "-p", "She was").stdout


def test_a_system_message_needs_a_format():
    assert "needs a chat template" in refuse("chat", "--system", "x", status=2)


def read_until(terminal, pattern):
    seen = b""
    while not re.search(pattern, seen):
        assert select.select([terminal], [], [], 120)[0], seen
        seen += os.read(terminal, 4096)
    return seen


@contextlib.contextmanager
def on_terminal(*arguments):
    """Yields the process and the terminal's other end, at the first prompt. There is no locale."""
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    command = [PROGRAM, "chat", *map(str, arguments)]
    env = os.environ | {"TERM": "dumb", "LC_ALL": "C"}
    with subprocess.Popen(command, env=env, **streams) as process:
        try:
            read_until(ours, b"> ")
            yield process, ours
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


def test_on_a_terminal_lines_are_edited_and_ctrl_c_stops_only_the_reply():
    expected = re.escape(run_json(*GREEDY, "-p", "She was", "-n", 5)["text"].encode())
    with on_terminal(*ENDLESS) as (process, terminal):
        os.write(terminal, b"he was\x01S\n")  # Ctrl-A goes to the start of the line
        read_until(terminal, expected)
        process.send_signal(signal.SIGINT)
        read_until(terminal, b"\n> $")
        os.write(terminal, b"/new\n")
        read_until(terminal, b"\n> $")
        os.write(terminal, b"\x10\x10\n")  # Ctrl-P goes back in the history
        read_until(terminal, expected)
        process.terminate()
        read_until(terminal, b"interrupted")
        assert process.wait(120) == 1


def test_a_paste_is_one_message_and_keeps_every_character():
    expected = run_json(*GREEDY, "-p", "\ufffd é\tShe\n\twas\n日", "-n", 1)["prompt_tokens"]
    with on_terminal(*GREEDY, "-n", 1, "--profile") as (_, terminal):
        os.write(terminal, b"\xe9 " + "é\t\x1b[200~She\r\twas\r日\x1b[201~\r".encode())
        seen = read_until(terminal, rb"prefill: \d+ tokens")
        assert f"prefill: {len(expected)} tokens".encode() in seen


def test_editing_goes_on_after_a_stop_and_ends_in_good_order():
    with on_terminal(*GREEDY) as (process, terminal):
        os.write(terminal, b"She")
        read_until(terminal, b"She")
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        modes = termios.tcgetattr(terminal)
        modes[3] |= termios.ICANON | termios.ECHO  # as a shell leaves them
        termios.tcsetattr(terminal, termios.TCSANOW, modes)
        process.send_signal(signal.SIGCONT)
        read_until(terminal, b"> She")
        assert not termios.tcgetattr(terminal)[3] & termios.ICANON
        process.terminate()
        assert process.wait(120) == 1
        assert termios.tcgetattr(terminal)[3] & termios.ICANON


def test_a_shell_can_stop_it_resume_it_and_kill_it():
    ours, theirs = pty.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    shell = ["env", "--default-signal", "setsid", "--ctty", "bash", "--norc", "-i", "-b"]
    env = os.environ | {"TERM": "dumb", "PS1": "$ ", "HISTFILE": ""}
    with subprocess.Popen(shell, env=env, **streams) as process:
        try:
            for keys, sign in (
                (f"{shlex.quote(str(PROGRAM))} chat\n", b"\n> "),
                ("She", b"She"),
                ("\x1a", rb"(?s)Stopped.*\$ "),
                ("fg\n", b"> She"),
                ("\x1a", rb"(?s)Stopped.*\$ "),
                ("kill %1\n", b"Exit 1"),
            ):
                os.write(ours, keys.encode())
                read_until(ours, sign)
        finally:
            process.kill()
