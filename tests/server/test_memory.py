"""The limits that bound a request's memory, and the memory of requests within them."""

import contextlib
import json
import resource
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gguf_file import Gguf
from held import Hold
from processes import megabytes
from program import PROGRAM
from server import CHAT, COMPLETIONS, HELLO, events_of, eventually, serving

pytestmark = pytest.mark.slow

MOST_VALUES = "1048576 JSON values"
MANY = {"n": 128, "ignore_eos": True}


@pytest.fixture
def server(model):
    """A new one for each test, since memory that an earlier test freed would hide a peak."""
    with serving("-m", model) as running:
        yield running


def growth(server, action):
    """How far the server's peak rises during the action, in MB, and the action's result."""
    pid = server.process.pid
    if "libasan" in Path(f"/proc/{pid}/maps").read_text():
        pytest.skip("AddressSanitizer keeps memory that has been freed")
    Path(f"/proc/{pid}/clear_refs").write_text("5")
    before, result = megabytes(pid, "VmRSS"), action()
    return megabytes(pid, "VmHWM") - before, result


def padded(unit, count):
    return b'{"prompt": "a", "max_tokens": 1, "metadata": [%s]}' % b",".join([unit] * count)


@pytest.mark.parametrize("unit", [b"{}", b"[]", b'""', b"0", b"null", b"1" * 20])
def test_too_many_values_are_refused_before_they_are_parsed(unit, server):
    body = padded(unit, (2**24 - 100) // (len(unit) + 1))
    grown, message = growth(server, lambda: server.refusal(COMPLETIONS, body, 413))
    assert MOST_VALUES in message
    assert grown < 60


def test_values_are_counted_as_the_manual_says(server):
    room = 2**20 - 25  # the rest of the body has an object, three keys, a string, a 1 and a list
    server.ask(COMPLETIONS, padded(b"0", room))
    server.refusal(COMPLETIONS, padded(b"0", room + 1), 413)
    server.ask(COMPLETIONS, padded(b'"%s"' % (b'{}\\",' * 2**20), 1))


def test_a_long_line_of_a_batch_fails_alone(tmp_path):
    line = b'{"custom_id": "%d", "url": "/v1/completions", "body": %s}\n'
    bodies = [padded(b"{}", 23 * 2**20 // 3), padded(b"{}", 2**22), padded(b"{}", 1)]
    (tmp_path / "in").write_bytes(b"".join(line % it for it in enumerate(bodies)))
    command = [PROGRAM, "batch", "-i", tmp_path / "in", "-o", "-"]
    output = subprocess.run(command, capture_output=True, check=False).stdout
    long, many, good = map(json.loads, output.splitlines())
    assert "16 MiB" in long["error"]["message"]
    assert MOST_VALUES in many["error"]["message"]
    assert good["response"]["status_code"] == 200


def test_a_want_of_memory_is_503_at_any_step(model):
    body = json.dumps({"messages": [{"role": "user", "content": "a" * 2**22}]}).encode()
    with serving("-m", model, env={"MALLOC_ARENA_MAX": "1"}) as server:
        pid, statuses = server.process.pid, set()
        growth(server, lambda: server.ask("/health"))
        usual = resource.prlimit(pid, resource.RLIMIT_AS)
        for spare in range(10, 70, 4):
            most = int((megabytes(pid, "VmSize") + spare) * 1024000)
            resource.prlimit(pid, resource.RLIMIT_AS, (most, usual[1]))
            response = server.call(CHAT, body)
            resource.prlimit(pid, resource.RLIMIT_AS, usual)
            statuses.add(response.status)
            assert {503: "out of memory", 400: "too long"}[response.status] in response.text
        assert 503 in statuses
        server.chat(max_tokens=1)


def test_replies_past_the_limits_are_refused(server):
    scored = MANY | {"messages": HELLO, "top_logprobs": 20}
    assert "may have 1560 tokens" in server.refusal(CHAT, scored | {"max_tokens": 1561})
    plain = MANY | {"prompt": "a", "max_tokens": 8193}
    assert "may have 8192 tokens" in server.refusal(COMPLETIONS, plain)


@pytest.mark.parametrize("default", [(), ("-n", 2000)])
def test_a_reply_with_no_length_of_its_own_ends_at_its_share(default, model):
    """Only the first of the 128 replies is awaited."""
    with serving("-m", model, "--parallel", 1, *default) as server:
        (letter,) = server.ask("/tokenize", {"content": "a"})["tokens"]
        body = MANY | {"messages": HELLO, "top_logprobs": 20, "logit_bias": {letter: 100}}
        with contextlib.closing(server.send(CHAT, body | {"stream": True})) as connection:
            response, text = connection.getresponse(), ""
            assert response.status == 200, response.read()
            choices = (it["choices"][0] for it in events_of(response) if isinstance(it, dict))
            for choice in (it for it in choices if it["index"] == 0):
                text += choice["delta"].get("content", "")
                if choice["finish_reason"]:
                    break
    assert (text, choice["finish_reason"]) == ("a" * 1560, "length")


def test_an_echo_counts_towards_the_limit_on_scores(server):
    prompt = [5] * 1557  # whose scores leave room for those of three more tokens
    body = MANY | {"prompt": prompt, "echo": True, "logprobs": 20}
    assert "may have 3 tokens" in server.refusal(COMPLETIONS, body | {"max_tokens": 4})
    assert "'echo'" in server.refusal(COMPLETIONS, body | {"prompt": prompt * 2})


def test_a_long_answer_is_never_held_whole(server):
    body = MANY | {"messages": HELLO, "top_logprobs": 20, "max_tokens": 60}
    grown, answer = growth(server, lambda: server.ask(CHAT, body))
    assert answer["usage"]["completion_tokens"] == 60 * 128
    assert {len(it["logprobs"]["content"][-1]["top_logprobs"]) for it in answer["choices"]} == {20}
    assert grown < 60


def test_a_stream_is_made_no_faster_than_it_is_read(model, tmp_path):
    body = MANY | {"messages": HELLO, "top_logprobs": 20, "max_tokens": 200, "stream": True}
    hold = Hold(tmp_path, 150)

    def read_late():
        response = server.send(CHAT, body).getresponse()
        hold.await_batch()
        eventually(lambda: server.metric("pages_in_use") > 0)
        hold.release()
        eventually(lambda: server.metric("pages_in_use") == 0)
        return response.read()

    with serving("-m", model, **hold.options) as server:
        server.chat(n=16, max_tokens=2)
        grown, events = growth(server, read_late)
    assert events.count(b'"finish_reason":"length"') == 128
    assert grown < 60


def test_choices_that_wait_or_have_ended_keep_no_tables(model, tmp_path):
    wide = Gguf.read(model)
    more = 2**16
    wide.spellings.extend(f"<{i}>" for i in range(more))
    wide.token_types.extend([1] * more)
    for name in "token_embd.weight", "output.weight":
        wide.tensors[name] = np.pad(wide.tensors[name], [(0, more), (0, 0)], "wrap")
    body = MANY | {"prompt": "a", "max_tokens": 1, "top_k": 0, "presence_penalty": 1}
    with serving("-m", wide.write(tmp_path / "wide.gguf")) as server:
        server.ask(COMPLETIONS, body | {"n": 16})
        assert growth(server, lambda: server.ask(COMPLETIONS, body))[0] < 60


def test_one_long_word_takes_little_more_than_its_tokens(server):
    grown, answer = growth(server, lambda: server.ask("/tokenize", {"content": "q" * 2**22}))
    assert answer["count"] == len(answer["tokens"]) == 2**22
    assert grown < 80
