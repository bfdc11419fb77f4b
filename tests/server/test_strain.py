"""A server whose surroundings go wrong: signals to ranks, a model that is overwritten, a log that
no one reads, too few descriptors, a suspension, and slow clients."""

import contextlib
import http.client
import json
import os
import re
import resource
import select
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest
from held import HELD, Hold
from processes import children_of, is_asleep
from program import PROGRAM, launch, needs_mpi
from server import COMPLETIONS, PATIENCE, events_of, eventually, serving, started

pytestmark = pytest.mark.slow

BRIEF = {"prompt": "a", "max_tokens": 1}
LONG = {"prompt": "a", "max_tokens": 1000, "ignore_eos": True, "stream": True}
OVERWRITTEN = "was overwritten while in use"


def on_two_ranks(first_model, second_model, program=PROGRAM, **options):
    needs_mpi()
    commands = [
        ("serve", "--port", 0, "--grace", 200, "--device", "cpu", "-t", 1, "-m", path)
        for path in (first_model, second_model)
    ]
    return started(["mpirun", *launch(*commands, program=program)], **options)


def change_last_weights(path):
    """In place, as the end of a copy does."""
    with path.open("r+b") as file:
        file.seek(-64, os.SEEK_END)
        file.write(bytes(64))


@pytest.fixture
def copy(model, tmp_path):
    return Path(shutil.copy(model, tmp_path / "served.gguf"))


@pytest.mark.parametrize("victims", [[1], [1, 0]], ids=["rank 1", "all ranks"])
def test_a_signal_to_any_rank_is_one_orderly_stop(victims, model, tmp_path):
    hold = Hold(tmp_path, 10)
    with on_two_ranks(model, model, **hold.options) as server:
        response = server.send(COMPLETIONS, LONG | {"max_tokens": 40}).getresponse()
        ranks = children_of(server.process.pid)
        for victim in victims:
            os.kill(ranks[victim], signal.SIGTERM)
            eventually(lambda: "stopping" in server.log)
        hold.release()
        *_, last, done = events_of(response)
        assert (last["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
        server.process.wait(PATIENCE)
        assert server.log.count("stopping") == 1


@pytest.mark.parametrize("path", [COMPLETIONS, "/health"])
def test_a_copy_over_the_model_stops_the_server(path, model, copy):
    with serving("-m", copy, status=1) as server:
        server.ask(COMPLETIONS, BRIEF)
        shutil.copyfile(model, copy)
        assert OVERWRITTEN in server.refusal(path, BRIEF if path == COMPLETIONS else None, 503)
        server.process.wait(PATIENCE)
        assert f"moe-sched: the model's file served.gguf {OVERWRITTEN}" in server.log


def test_no_token_comes_of_changed_weights(copy, tmp_path):
    request = LONG | {"max_tokens": 16000, "temperature": 0, "logprobs": 0}
    hold = Hold(tmp_path, 50)
    with serving("-m", copy, status=1, **hold.options) as server:
        events = events_of(server.send(COMPLETIONS, request).getresponse())
        first = next(events)
        hold.await_batch()
        original = copy.read_bytes()
        with copy.open("r+b") as file:
            file.seek(len(original) // 2)
            file.write(bytes(len(original) - len(original) // 2))
        hold.release()
        *chunks, error, _ = first, *events
        assert OVERWRITTEN in error["error"]["message"]
        server.process.wait(PATIENCE)
    scores = [it["choices"][0]["logprobs"] for it in chunks]
    scores = [score for it in scores if it for score in it["token_logprobs"]]
    copy.write_bytes(original)
    with serving("-m", copy) as server:
        right = server.ask(COMPLETIONS, request | {"max_tokens": len(scores), "stream": False})
    assert scores == right["choices"][0]["logprobs"]["token_logprobs"]


def test_a_change_on_another_rank_stops_the_server(model, copy):
    with on_two_ranks(model, copy, status=1) as server:
        change_last_weights(copy)
        assert re.search(f"rank 1, .* {OVERWRITTEN}", server.refusal(COMPLETIONS, BRIEF, 500))
        server.process.wait(PATIENCE)


def test_renaming_over_the_model_and_deleting_it_are_harmless(copy, tmp_path):
    request = BRIEF | {"max_tokens": 8, "temperature": 0}
    with serving("-m", copy) as server:
        before = server.ask(COMPLETIONS, request)["choices"]
        copy.chmod(0o400)
        (tmp_path / "new").write_text("another model")
        (tmp_path / "new").replace(copy)
        copy.unlink()
        assert server.ask(COMPLETIONS, request)["choices"] == before


@pytest.mark.parametrize("command", ["run", "chat", "batch"])
def test_a_change_ends_every_command(command, copy, tmp_path):
    bodies = [BRIEF, *[LONG | {"stream": False, "max_tokens": 16000}] * 3]
    lines = [{"custom_id": str(i), "url": COMPLETIONS, "body": it} for i, it in enumerate(bodies)]
    arguments, given = {
        "run": (["--raw", "-p", "a", "-n", "16000", "-c", "16384", "--ignore-eos"], ""),
        "chat": (["-n", "50", "-c", "16384"], "Hello\n" * 200),
        "batch": (["-i", "-", "-o", "-"], "\n".join(map(json.dumps, lines))),
    }[command]
    (tmp_path / "input").write_text(given)
    hold = Hold(tmp_path, 300)
    with (
        (tmp_path / "input").open() as stdin,
        subprocess.Popen(
            [HELD, command, "-m", copy, *arguments],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | hold.env,
        ) as process,
    ):
        assert os.read(process.stdout.fileno(), 1)
        hold.await_batch()
        change_last_weights(copy)
        hold.release()
        output, errors = process.communicate(timeout=PATIENCE)
    assert (process.returncode, errors.decode().count(OVERWRITTEN)) == (1, 1)
    assert OVERWRITTEN.encode() not in output


@pytest.mark.parametrize("reads_later", [False, True])
def test_a_log_that_no_one_reads_holds_up_nothing(reads_later):
    count = 3000  # of lines, which fill a pipe and the backlog
    with subprocess.Popen([PROGRAM, "serve", "--port", "0"], stderr=subprocess.PIPE) as process:
        try:
            port = next(filter(None, (re.search(rb":(\d+),", it) for it in process.stderr)))[1]
            connection = http.client.HTTPConnection("127.0.0.1", int(port), timeout=PATIENCE)
            for _ in range(count):
                connection.request("GET", "/" + "x" * 100)
                assert connection.getresponse().read()
            connection.request("GET", "/health")
            assert connection.getresponse().status == 200
            for shown, line in enumerate(process.stderr if reads_later else []):
                if dropped := re.search(rb"(\d+) lines dropped", line):
                    assert shown + int(dropped[1]) == count
                    break
            process.terminate()
            assert process.wait(PATIENCE) == 0
        finally:
            process.kill()


def test_the_server_waits_for_a_descriptor_without_spinning():
    with serving() as server:
        pid = server.process.pid
        usual = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, usual[1]))
        with contextlib.closing(server.send("/health")) as waiting:
            eventually(lambda: "no more files can be opened" in server.log)
            eventually(lambda: all(is_asleep(pid) for _ in range(10)))
            resource.prlimit(pid, resource.RLIMIT_NOFILE, usual)
            assert waiting.getresponse().status == 200


@pytest.fixture(scope="module")
def impatient(model):
    with serving("-m", model, "--timeout", 1) as running:
        yield running


def test_a_suspension_longer_than_the_timeout_ends_no_reply(model, tmp_path):
    hold = Hold(tmp_path, 10)
    with serving("-m", model, "--timeout", 1, **hold.options) as server:
        stream = server.send(COMPLETIONS, LONG).getresponse()
        whole = server.send(COMPLETIONS, LONG | {"stream": False})
        eventually(lambda: server.metric("choices") == 2)
        server.process.send_signal(signal.SIGSTOP)
        time.sleep(2)
        server.process.send_signal(signal.SIGCONT)
        hold.release()
        *_, last, done = events_of(stream)
        assert (last["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
        assert json.load(whole.getresponse())["usage"]["completion_tokens"] == LONG["max_tokens"]


@pytest.mark.parametrize(
    "start",
    [b"GET /health HTTP/1.1\r\nX: ", b"POST /tokenize HTTP/1.1\r\nContent-Length: 9999\r\n\r\n"],
    ids=["headers", "body"],
)
def test_a_request_that_comes_a_byte_at_a_time_is_cut_off(start, impatient):
    with socket.create_connection(("127.0.0.1", impatient.port)) as connection:
        connection.sendall(start)
        for _ in range(600):
            if select.select([connection], [], [], 0.1)[0]:
                return
            connection.sendall(b" ")
    pytest.fail("the connection stayed open")


def test_a_client_that_stops_reading_is_cut_off(impatient):
    request = LONG | {"n": 16, "max_tokens": 16000, "logprobs": 10}
    with contextlib.closing(impatient.send(COMPLETIONS, request)):
        eventually(lambda: f"{COMPLETIONS} 499" in impatient.log)
