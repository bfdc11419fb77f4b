"""Starts `moe-sched serve` on loopback, and speaks plain HTTP to it."""

import contextlib
import functools
import http.client
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest
from program import PROGRAM, call

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
RESPONSES, MESSAGES = "/v1/responses", "/v1/messages"
HELLO = [{"role": "user", "content": "Hello"}]
SAMPLED = {"seed": 3, "ignore_eos": True}
PAGE = 64  # positions in a page of the KV cache
PATIENCE = 240  # seconds after which a test has hung


def eventually(condition):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return value


@functools.cache
def has_xgrammar():
    return "need XGrammar" not in call("run", "--json-schema", "{}", "-n", 0).stderr


def needs_xgrammar():
    if not has_xgrammar():
        pytest.skip("this build has no XGrammar")


def formatted(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}


def events_of(response):
    """Yields each event's data as it comes. A comment and [DONE] are strings."""
    for line in map(bytes.decode, response):
        if line.startswith(":") or line == "data: [DONE]\n":
            yield line.removeprefix("data: ").strip()
        elif line.startswith("data: "):
            yield json.loads(line.removeprefix("data: "))


class Server:
    def __init__(self, process, log_path):
        self.process, self.log_path = process, log_path
        eventually(lambda: "serving" in self.log or process.poll() is not None)
        address = re.search(r"http://\S+:(\d+),", self.log)
        assert address, self.log
        self.port = int(address[1])
        self.url = f"http://127.0.0.1:{self.port}"

    @property
    def log(self):
        return self.log_path.read_text()

    def connect(self):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=PATIENCE)
        connection.connect()
        return connection

    def send(self, path, body=None, headers=None, method=None):
        """Returns the connection, with its answer unread."""
        connection = self.connect()
        data = body if isinstance(body, bytes | None) else json.dumps(body).encode()
        connection.request(method or ("GET" if body is None else "POST"), path, data, headers or {})
        return connection

    def call(self, *arguments, **options):
        """Returns the response, with its body as `text`."""
        with contextlib.closing(self.send(*arguments, **options)) as connection:
            response = connection.getresponse()
            response.text = response.read().decode()
        return response

    def ask(self, path, body=None, **options):
        response = self.call(path, body, **options)
        assert response.status == 200, response.text
        return json.loads(response.text)

    def refusal(self, path, body=None, status=400, **options):
        """Returns the message."""
        response = self.call(path, body, **options)
        assert response.status == status, response.text
        return json.loads(response.text)["error"]["message"]

    def stream(self, path, body):
        with contextlib.closing(self.send(path, body | {"stream": True})) as connection:
            response = connection.getresponse()
            assert response.status == 200, response.read()
            return list(events_of(response))

    def chat(self, messages=HELLO, **fields):
        """Returns the first choice."""
        return self.ask(CHAT, {"messages": messages} | fields)["choices"][0]

    def complete(self, prompt, **fields):
        return self.ask(COMPLETIONS, {"prompt": prompt} | fields)

    def metric(self, name):
        found = re.search(rf"^moe_sched_{re.escape(name)} (.+)$", self.call("/metrics").text, re.M)
        return float(found[1]) if found else 0


@contextlib.contextmanager
def started(command, env=None, status=0):
    """At the end the server must stop with this status, or any if that is None."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stderr=log,
            env=os.environ | (env or {}),
        )
        try:
            server = Server(process, Path(log.name))
            yield server
            process.send_signal(signal.SIGTERM)
            assert process.wait(PATIENCE) == status or status is None
        finally:
            process.kill()
            process.wait()
            print(Path(log.name).read_text()[-4000:])


def serving(*arguments, program=PROGRAM, **options):
    return started([program, "serve", "--port", 0, *arguments], **options)
