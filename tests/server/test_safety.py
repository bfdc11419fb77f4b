"""Who may call, the limits, clients that misbehave, and stopping."""

import contextlib
import json
import resource
import signal
import socket
import time
from pathlib import Path

import pytest
from held import Hold
from program import refuse
from server import CHAT, COMPLETIONS, HELLO, MESSAGES, RESPONSES, events_of, eventually, serving

BRIEF = {"messages": HELLO, "max_tokens": 1}
ENDLESS = {"prompt": "a", "max_tokens": 16000, "ignore_eos": True}
HUNG_UP = 'requests_total{status="499"}'


def test_other_machines_need_a_key_or_a_flag():
    assert "--api-key" in refuse("serve", "--host", "0.0.0.0", status=2)
    assert "not empty" in refuse("serve", "--api-key", "", status=2)


def test_a_port_that_is_taken_is_named(server):
    assert f"port {server.port}: Address already in use" in refuse("serve", "--port", server.port)


def test_the_key_guards_all_but_health_and_stays_out_of_the_log():
    secret = {"messages": [{"role": "user", "content": "my secret"}], "max_tokens": 1}
    with serving(env={"MOE_SCHED_API_KEY": "sesame"}) as server:
        assert server.ask("/health") == {"status": "ok"}
        for path in "/metrics", "/v1/models", "/other?secret":
            server.refusal(path, status=401, headers={"Authorization": "Bearer sesam"})
        for headers in {"Authorization": "Bearer sesame"}, {"x-api-key": "sesame"}:
            server.ask(COMPLETIONS, {"prompt": "my secret"}, headers=headers)
            server.refusal(CHAT, secret | {"seed": "secret"}, headers=headers)
        eventually(lambda: server.log.count(CHAT) == 2)
        assert "sesam" not in server.log
        assert "secret" not in server.log


def test_the_log_counts_tokens_only_where_the_model_ran():
    with serving("-c", 64) as server:
        server.ask("/tokenize", {"prompt": "one two"})
        server.refusal(COMPLETIONS, {"prompt": [5] * 64})
        server.ask(COMPLETIONS, {"prompt": [1, 2, 3], "max_tokens": 1})
        eventually(lambda: f"{COMPLETIONS} 200: 3 tokens in (0 cached), 1 out" in server.log)
        assert server.log.count("/tokenize 200") == 1
        assert server.log.count(f"{COMPLETIONS} 400") == 1
        assert server.log.count("tokens in (") == 1


def test_a_web_page_may_call_only_if_its_origin_is_allowed(model):
    mine, other = {"Origin": "http://localhost:3000"}, {"Origin": "http://localhost:3001"}
    with serving("-m", model, "--allow-origin", mine["Origin"]) as server:
        assert "--allow-origin" in server.refusal(CHAT, BRIEF, 403, headers=other)
        server.refusal(CHAT, status=403, headers=other, method="OPTIONS")
        server.refusal("/v1/models", status=403, headers={"Host": "rebound.example"})
        preflight = server.call(CHAT, headers=mine, method="OPTIONS")
        answer = server.call(CHAT, BRIEF, mine)
    assert (preflight.status, answer.status) == (204, 200)
    for response in preflight, answer:
        assert response.headers["Access-Control-Allow-Origin"] == mine["Origin"]


def test_wrong_paths_and_methods(server):
    assert CHAT in server.refusal("/v1/embeddings", {}, 404)
    assert "takes POST" in server.refusal(CHAT, status=405)
    assert "takes GET" in server.refusal("/metrics", {}, 405)


def test_the_limits_on_a_body(server):
    assert "16 MiB" in server.refusal(CHAT, b" " * (16 * 2**20 + 1), 413)
    with contextlib.closing(server.connect()) as connection:
        connection.request("POST", CHAT, (b" " * 2**20 for _ in range(17)))  # with no length
        assert connection.getresponse().status == 413
    nested = b'{"metadata": %s}' % (b"[" * 64 + b"]" * 64)
    assert "64 deep" in server.refusal(CHAT, nested)
    assert "128" in server.refusal(COMPLETIONS, {"prompt": ["a"] * 65, "n": 2})


@pytest.mark.slow
def test_silent_clients_cost_the_others_nothing_up_to_the_limit(model):
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < 1024:
        pytest.skip("this process may not open 1,024 files")
    with serving("-m", model) as server, contextlib.ExitStack() as silent:

        def add_silent(count):
            for _ in range(count):
                connection = silent.enter_context(
                    socket.create_connection(("127.0.0.1", server.port))
                )
                connection.sendall(b"POST /v1/completions HTTP/1.1\r\nContent-Le")

        add_silent(500)
        server.ask(CHAT, BRIEF)
        add_silent(12)
        assert "512 connections" in server.refusal(CHAT, BRIEF, 429)
        silent.close()
        eventually(lambda: server.call("/health").status == 200)


@pytest.mark.slow
def test_a_client_that_does_not_read_holds_up_no_one(model):
    with serving("-m", model, "--parallel", 1) as server:
        unread = server.send(
            COMPLETIONS, ENDLESS | {"stream": True, "logprobs": 20, "max_tokens": 8000}
        )
        eventually(lambda: server.metric("generated_tokens_total") > 0)
        server.ask(CHAT, BRIEF)
        unread.close()


def test_a_full_queue_is_refused(model, tmp_path):
    hold = Hold(tmp_path, 0)
    with serving("-m", model, "--parallel", 1, "--queue", 1, **hold.options) as server:
        waiting = [server.send(COMPLETIONS, ENDLESS) for _ in range(2)]
        eventually(lambda: server.metric("choices") == 2)
        assert "queue is full" in server.refusal(CHAT, BRIEF, 429)
        for connection in waiting:
            connection.close()
        eventually(lambda: server.metric("choices") == 0)
        hold.release()
        server.ask(CHAT, BRIEF)


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_frees_a_sequence_in_every_phase(stream, model, tmp_path):
    def hang_up(connection, left):
        connection.close()
        eventually(lambda: server.metric("choices") == left)

    hold = Hold(tmp_path, 100)
    with serving("-m", model, "--parallel", 1, **hold.options) as server:
        prefilling = server.send(COMPLETIONS, {"prompt": [5] * 16000, "stream": stream})
        hold.await_batch()
        eventually(lambda: server.metric("pages_in_use") > 0)
        queued = server.send(COMPLETIONS, ENDLESS | {"stream": stream})
        eventually(lambda: server.metric("choices") == 2)
        hang_up(queued, 1)
        hang_up(prefilling, 0)
        assert server.metric("generated_tokens_total") == 0

        hold.move_to(100)
        decoding = server.send(COMPLETIONS, ENDLESS | {"stream": stream})
        hold.await_batch()
        eventually(lambda: server.metric("generated_tokens_total") > 0)
        hang_up(decoding, 0)
        assert server.metric("generated_tokens_total") <= 100
        eventually(lambda: (server.metric("pages_in_use"), server.metric(HUNG_UP)) == (0, 3))


@pytest.mark.parametrize(
    ("path", "key", "sign"),
    [
        (CHAT, "messages", ": ping"),
        (RESPONSES, "input", "response.in_progress"),
        (MESSAGES, "messages", "ping"),
    ],
)
def test_signs_of_life_flow_during_a_long_prompt(path, key, sign, model, tmp_path):
    body = {key: [{"role": "user", "content": "\x01" * 16000}], "stream": True}
    with (
        serving("-m", model, "--ping", 0.01, **Hold(tmp_path, 1000).options) as server,
        contextlib.closing(server.send(path, body)) as connection,
    ):
        events = events_of(connection.getresponse())
        later = [next(events) for _ in range(5)][2:]
        assert [it if isinstance(it, str) else it["type"] for it in later] == [sign] * 3
        assert server.ask("/health") == {"status": "ok"}
        assert server.metric("generated_tokens_total") == 0


def test_a_signal_lets_running_replies_end(model, tmp_path):
    hold = Hold(tmp_path, 10)
    with serving("-m", model, "--grace", 200, **hold.options) as server:
        request = ENDLESS | {"max_tokens": 100, "stream": True}
        response = server.send(COMPLETIONS, request).getresponse()
        server.process.send_signal(signal.SIGTERM)
        eventually(lambda: "stopping" in server.log)
        hold.release()
        *_, last, done = events_of(response)
        assert (last["choices"][0]["finish_reason"], done) == ("length", "[DONE]")
        server.process.wait()


def test_a_reply_that_outlasts_the_grace_gets_an_error(model, tmp_path):
    hold = Hold(tmp_path, 10)
    with serving("-m", model, "--grace", 0, **hold.options) as server:
        connection = server.send(COMPLETIONS, ENDLESS)
        hold.await_batch()
        server.process.send_signal(signal.SIGTERM)
        response = connection.getresponse()
        assert (response.status, json.load(response)["error"]["type"]) == (503, "server_error")
        server.process.wait()


def test_every_thread_sleeps_when_idle(server):
    def activity():
        """A thread's state is S while it sleeps, and it counts each time that it is woken."""
        tasks = Path(f"/proc/{server.process.pid}/task")
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            lines = [line for it in tasks.glob("*/status") for line in it.read_text().splitlines()]
            return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]
        return ["(running)"]

    def is_asleep():
        before = activity()
        time.sleep(0.5)
        return before == activity() and "(running)" not in str(before)

    server.ask(CHAT, BRIEF)
    assert eventually(is_asleep)
