"""What the log says of a request."""

import re

from held import Hold
from prompts import replying
from server import CHAT, COMPLETIONS, HELLO, eventually, needs_xgrammar, serving

TIME = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d "


def logged(server, pattern):
    return eventually(lambda: re.search(TIME + pattern + "$", server.log, re.M))


def test_a_line_has_the_time_and_the_speeds(server):
    server.complete([1, 2, 3], max_tokens=4, ignore_eos=True)
    speeds = r"prompt [\d.]+ tokens/s; reply [\d.]+ tokens/s"
    logged(server, rf"{COMPLETIONS} 200: 3 tokens in \(0 cached\), 4 out, [\d.]+ s; {speeds}")


def test_a_line_names_a_refused_field_but_not_its_value(server):
    server.refusal(CHAT, {"messages": HELLO, "temperature": "private"})
    logged(server, rf"{CHAT} 400: [\d.]+ s; refused the field 'temperature'")
    assert "private" not in server.log


def test_a_reply_that_does_not_fit_its_schema_is_not_quoted(model, tmp_path):
    needs_xgrammar()
    scripted = replying(
        tmp_path, ['{"private":', "[1,1]}", "<|im_end|>"], model, "{{ messages[0].content }}."
    )
    schema = {"type": "object", "additionalProperties": {"type": "array", "uniqueItems": True}}
    body = {"messages": HELLO, "response_format": {"type": "json_schema", "schema": schema}}
    with serving("-m", scripted, "--temperature", 0, "-n", 20) as server:
        assert "/private" in server.refusal(CHAT, body, 500)
        logged(server, rf"{CHAT} 500: .*does not fit its schema.*")
        assert "private" not in server.log


def test_a_path_is_bounded_and_has_no_query_and_no_control(server):
    server.refusal("/v1/embeddings?key=private", {}, 404)
    server.refusal("/a%1b[2J%0ab%c2%9b", status=404)
    server.refusal("/" + "x" * 5000, status=404)
    for path in "/v1/embeddings", "/a?[2J?b??", "/" + "x" * 79 + "...":
        logged(server, re.escape(path) + r" 404: [\d.]+ s")
    assert "private" not in server.log


def test_a_key_in_a_path_is_left_out():
    with serving("--api-key", "sesame") as server:
        server.refusal("/v1/sesame/models", status=401)
        logged(server, r"/v1/\.\.\. 401: [\d.]+ s")


def test_a_long_prefill_reports_its_progress(model, tmp_path):
    with serving("-m", model, "--ping", 0.01, **Hold(tmp_path, 1500).options) as server:
        connection = server.send(COMPLETIONS, {"prompt": [5] * 16000})
        logged(server, rf"{COMPLETIONS}: prefill at \d\d?% of 16000 tokens, after [\d.]+ s")
        connection.close()
