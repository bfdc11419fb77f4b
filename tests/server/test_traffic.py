"""Mixed traffic on the demo model: a tenth of the requests are malformed, and a tenth hang up."""

import json
import os
import random
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from prompts import AGENT
from server import CHAT, COMPLETIONS, MESSAGES, RESPONSES, eventually, serving

pytestmark = pytest.mark.slow

COUNT = int(os.environ.get("MOE_TEST_REQUESTS", "500"))
ROUNDS = 5
WORDS = ["It", "was", "the", "best", "of", "times", "and", "she", "said", "no", "café"]
ODD_VALUES = [None, -1, 1e300, "", "\0", [], [[]], {}, {"type": 1}, [{"role": "user"}], True]
NUMBERS = re.compile(r'[0-9a-f]{24}|"(created(_at)?|sequence_number|\w*(cached|input)_tokens)":\d+')
PINGS = re.compile(r"^(: ping|event: (ping|response\.in_progress)\ndata: .*)\n\n", re.MULTILINE)


def request_of(seed):
    draw = random.Random(seed)
    text = "Chapter one. " * draw.choice([0, 20]) + " ".join(
        draw.choices(WORDS, k=draw.randint(1, 30))
    )
    messages, limit = [{"role": "user", "content": text}], draw.randint(1, 24)
    path, body = draw.choice(
        [
            (
                COMPLETIONS,
                {"prompt": text, "max_tokens": limit, "logprobs": 2, "echo": seed % 3 == 0},
            ),
            (CHAT, {"messages": messages, "max_tokens": limit, "stop": "ed "}),
            (RESPONSES, {"input": messages, "max_output_tokens": limit}),
            (MESSAGES, {"messages": messages, "max_tokens": limit}),
        ]
    )
    return path, body | {"seed": seed, "stream": draw.random() < 0.5}


def spoiled(body, draw):
    data = json.dumps(body).encode()
    at = draw.randrange(len(data))
    changed = json.dumps(body | {draw.choice(list(body)): draw.choice(ODD_VALUES)}).encode()
    return draw.choice([data[:at], data[:at] + draw.randbytes(3) + data[at:], changed])


def answer_to(server, seed):
    """Without what differs by right: ids, dates, how much was cached, and a slow stream's pings."""
    response = server.call(*request_of(seed))
    assert response.status == 200, response.text
    return NUMBERS.sub("", PINGS.sub("", response.text))


def resident_bytes(server):
    pages = int(Path(f"/proc/{server.process.pid}/statm").read_text().split()[1])
    return pages * os.sysconf("SC_PAGE_SIZE")


def test_no_request_harms_another(tmp_path):
    def send(number):
        draw = random.Random(f"request {number}")
        seed = draw.randrange(len(alone))
        path, body = request_of(seed)
        if number % 10 == 0:
            assert server.call(path, spoiled(body, draw)).status in {200, 400}
        elif number % 10 == 1:
            connection = server.send(path, body)
            connection.sock.recv(draw.choice([0, 200]))
            connection.close()
        else:
            assert answer_to(server, seed) == alone[seed]

    (tmp_path / "t.jinja").write_text(AGENT)
    chatting = ("--chat-template-file", tmp_path / "t.jinja")
    with serving(*chatting, "--parallel", 1) as server:
        alone = [answer_to(server, seed) for seed in range(COUNT // 10)]
    with serving(*chatting, "-c", 2048, "-n", 24) as server, ThreadPoolExecutor(24) as pool:
        sizes = []
        for first in range(0, COUNT, COUNT // ROUNDS):
            list(pool.map(send, range(first, first + COUNT // ROUNDS)))
            eventually(lambda: server.metric("choices") + server.metric("pages_in_use") == 0)
            sizes.append(resident_bytes(server))
        assert 'status="5' not in server.call("/metrics").text
    print("resident MB after each round:", *(f"{size / 1e6:.1f}" for size in sizes))
    if (
        "ASAN_OPTIONS" not in os.environ and "TSAN_OPTIONS" not in os.environ
    ):  # these keep what is freed
        assert sizes[-1] - sizes[1] < 8e6
