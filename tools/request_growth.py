"""Measures the time and the peak memory of the server's hardest requests, at a usual size, at ten
times that, and at the largest that the limits allow. It prints a table in Markdown.

python3 tools/request_growth.py [WORD OF A ROW'S TITLE]...

Each request has a new server. Its memory is how far the peaks of the server and of the template's
process rise above what they held before it. The exit status is 1 if any passes 300 MB.
"""

import contextlib
import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from time_growth import PROGRAM, ROOT, Arguments, model, write

MOST_MEGABYTES = 300
MOST_TEXT = 16 * 2**20 - 1000
CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"
HELLO = [{"role": "user", "content": "Hello"}]
TEMPLATE = """{% for tool in tools or [] %}{{ tool | tojson }}{% endfor %}
{% for m in messages %}{{ m.role + ': ' + (m.content or '') }}
{% for call in m.tool_calls or [] %}<tool_call>{{ call.function | tojson }}</tool_call>{% endfor %}
{% endfor %}assistant:"""
PROSE = re.sub(r"[^\w ,.]", " ", (ROOT / "tests/fixtures/perplexity.txt").read_text(), flags=re.A)

Body = dict[str, object]


class Row(NamedTuple):
    title: str
    path: str
    body: Callable[[int], Body]
    usual: int
    largest: int
    vocabulary: int = 0  # of a synthetic model; 0 is the demo, whose tokenizer is a real one
    stalls: bool = False  # the client reads nothing until the replies have ended


def repeated(unit: str, size: int) -> str:
    return (unit * (size // len(unit) + 1))[:size]


def said(text: object) -> Body:
    return {"messages": [{"role": "user", "content": text}], "max_tokens": 1}


def tools(count: int, schema: object) -> Body:
    functions = [{"name": f"f{i}", "parameters": schema} for i in range(count)]
    return said("Hello") | {"tools": [{"type": "function", "function": it} for it in functions]}


def record(properties: int) -> Body:
    return {
        "type": "object",
        "properties": {f"p{i}": {"type": "string"} for i in range(properties)},
    }


def replies(tokens: int, **fields: object) -> Body:
    return {"n": 128, "max_tokens": tokens, "ignore_eos": True, **fields}


# fmt: off
ROWS = [
    Row("Empty objects in a tool's schema", CHAT,
        lambda n: tools(1, {"examples": [{}] * n}), 300, 262_000),
    Row("Numbers in a tool's schema", CHAT,
        lambda n: tools(1, {"examples": [0.5] * n}), 300, 1_048_000),
    Row("Tools", CHAT, lambda n: tools(n, {}), 30, 29_000),
    Row("Tools, for 128 choices", CHAT, lambda n: tools(n, {}) | replies(2), 30, 600),
    Row("Properties of a required tool, for 128 choices", CHAT,
        lambda n: tools(1, record(n)) | {"n": 128, "max_tokens": 8, "tool_choice": "required"},
        10, 500),
    Row("Unknown fields", COMPLETIONS,
        lambda n: {"prompt": "a", "max_tokens": 1} | {f"field{i}": 0 for i in range(n)},
        10, 209_000),
    Row("Variables for the template", CHAT,
        lambda n: said("a") | {"chat_template_kwargs": {f"v{i}": 0 for i in range(n)}},
        10, 209_000),
    Row("Messages", CHAT, lambda n: {"messages": HELLO * n, "max_tokens": 1}, 30, 32_768),
    Row("Blocks in a message", "/v1/messages",
        lambda n: said([{"type": "text", "text": "a"}] * n), 30, 52_000),
    Row("Items", "/v1/responses",
        lambda n: {"input": HELLO * n, "max_output_tokens": 1}, 30, 32_768),
    Row("Bytes of a message, with one emoji", "/v1/messages/count_tokens",
        lambda n: {"messages": said("\N{GRINNING FACE}" + repeated(PROSE, n))["messages"]},
        100_000, 2**22 - 1000),
    Row("Bytes of a prompt that is one word", COMPLETIONS,
        lambda n: {"prompt": repeated("the", n), "max_tokens": 1}, 1000, MOST_TEXT),
    Row("Bytes of prose to `/tokenize`", "/tokenize",
        lambda n: {"prompt": repeated(PROSE, n)}, 100_000, MOST_TEXT),
    Row("Bytes of one word to `/tokenize`, a token each", "/tokenize",
        lambda n: {"prompt": repeated("q", n)}, 100_000, MOST_TEXT),
    Row("Tokens to `/detokenize`", "/detokenize",
        lambda n: {"tokens": [300] * n}, 30_000, 1_048_000),
    Row("Biases, for 128 choices", COMPLETIONS,
        lambda n: replies(2, prompt="a", presence_penalty=1,
                          logit_bias=dict.fromkeys(map(str, range(n)), 1)),
        100, 151_936, vocabulary=151_936),
    Row("Tokens in each of 128 choices", COMPLETIONS,
        lambda n: replies(n, prompt="a"), 50, 8192, vocabulary=512),
    Row("The same, with 20 log-probabilities", CHAT,
        lambda n: replies(n, messages=HELLO, top_logprobs=20), 50, 1560, vocabulary=512),
    Row("The same, streamed to a client that stalls", CHAT,
        lambda n: replies(n, messages=HELLO, top_logprobs=20, stream=True), 50, 1560,
        vocabulary=512, stalls=True),
    Row("Tokens in each of 128 echoed prompts, with 20", COMPLETIONS,
        lambda n: {"prompt": [[5] * n] * 128, "echo": True, "logprobs": 20, "max_tokens": 0},
        50, 1560, vocabulary=512),
]
# fmt: on


@contextlib.contextmanager
def serving(vocabulary: int) -> Iterator[tuple[int, int]]:
    """Yields the server's process id and its port."""
    choice: Arguments = ["-m", model(1, vocabulary), "-np", 4] if vocabulary else ["-np", 1]
    choice += ["-c", 32768]
    choice += ["--chat-template-file", write("template.jinja", TEMPLATE), "--device", "cpu"]
    command = [str(it) for it in (PROGRAM, "serve", "--port", 0, "--timeout", 3600, *choice)]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            for line in server.stderr or []:
                if address := re.search(r"http://\S+:(\d+),", line):
                    yield server.pid, int(address[1])
                    return
            sys.exit("the server did not start")
        finally:
            server.terminate()


def peak_megabytes(pid: int, *, restart: bool = False) -> float:
    """Of a process and its children."""
    if restart:
        Path(f"/proc/{pid}/clear_refs").write_text("5")
    own = int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    children: list[str] = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # the thread has ended
            children += listing.read_text().split()
    return own + sum(peak_megabytes(int(child), restart=restart) for child in children)


def is_generating(port: int) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        connection.request("GET", "/metrics")
        return b"\nmoe_sched_pages_in_use 0\n" not in connection.getresponse().read()


def measure(row: Row, size: int) -> tuple[float, float, int]:
    """Seconds, MB, and the status."""
    body = json.dumps(row.body(size), separators=(",", ":")).encode()
    with serving(row.vocabulary) as (pid, port):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        before, start = peak_megabytes(pid, restart=True), time.perf_counter()
        connection.request("POST", row.path, body)
        response = connection.getresponse()
        if row.stalls:
            response.read(2**16)
        while row.stalls and is_generating(port):
            time.sleep(0.1)
        while response.read(2**20):
            continue
        return time.perf_counter() - start, peak_megabytes(pid) - before, response.status


def main() -> None:
    most = 0.0
    print("| What grows | From | Usual | 10 times | To | Largest |\n|---|---|---|---|---|---|")
    for row in ROWS:
        if sys.argv[1:] and not any(word in row.title for word in sys.argv[1:]):
            continue
        cells = []
        for size in row.usual, 10 * row.usual, row.largest:
            seconds, megabytes, status = measure(row, size)
            most = max(most, megabytes)
            refusal = "" if status == http.client.OK else f" ({status})"
            cells.append(f"{seconds:.2f} s, {megabytes:,.0f} MB{refusal}")
        cells.insert(2, f"{row.largest:,}")
        print(f"| {row.title} | {row.usual:,} | {' | '.join(cells)} |", flush=True)
    sys.exit(most > MOST_MEGABYTES)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
