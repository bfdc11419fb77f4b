"""Measures what a client loses while its neighbours ask for hard schemas again and again.

python3 tools/time_hard_schemas.py granite.gguf
"""

import argparse
import contextlib
import http.client
import json
import socket
import statistics
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from compare import BUILD, ratio_text
from compare_servers import complete, serving

Schema = dict[str, Any]
TOKENS = 64


def string(**keywords: Any) -> Schema:
    return {"type": "string", **keywords}


def record(values: list[Schema]) -> Schema:
    properties = {f"p{number}": value for number, value in enumerate(values)}
    return {"type": "object", "properties": properties, "required": list(properties)}


def hard_schemas(salt: int) -> dict[str, Schema]:
    """With another `salt`, each is new to any cache."""
    return {
        "an ambiguous pattern": record([string(pattern=rf"^(\S+\s*){{1,{200 + salt % 50}}}$")]),
        "15 such patterns": record(
            [string(pattern=rf"^(\w+\s?){{1,{120 - i - salt % 50}}}$") for i in range(15)]
        ),
        "300 patterns with large automata": record(
            [string(pattern=f"a.{{8}}b{i + salt}") for i in range(300)]
        ),
        "a searched pattern with a length": record(
            [string(pattern=f"~{salt}", minLength=200, maxLength=300)]
        ),
        "128 overlapping strings": record(
            [{"anyOf": [string(minLength=99, pattern=f"^[^~]*~{i + salt}$") for i in range(128)]}]
        ),
    }


class Neighbour(threading.Thread):
    """Asks until it is told to hang up."""

    def __init__(self, url: str, name: str, salt: int) -> None:
        super().__init__(name=name)
        self.connection = http.client.HTTPConnection(url.removeprefix("http://"))
        self.connection.connect()
        self.socket, self.salt = self.connection.sock, salt

    def run(self) -> None:
        with contextlib.suppress(OSError, http.client.HTTPException):
            while self.connection.sock is self.socket:
                self.salt += 1
                form = {"type": "json_schema", "schema": hard_schemas(self.salt)[self.name]}
                body = {"prompt": "A story:\n", "max_tokens": 200, "response_format": form}
                self.connection.request("POST", "/v1/completions", json.dumps(body))
                self.connection.getresponse().read()

    def hang_up(self) -> None:
        self.socket.shutdown(socket.SHUT_RDWR)
        self.join()


@contextlib.contextmanager
def neighbours(url: str, name: str, count: int, seed: int) -> Iterator[None]:
    started = [Neighbour(url, name, 1000 * seed + 37 * number) for number in range(count)]
    for neighbour in started:
        neighbour.start()
    time.sleep(0.5)
    yield
    for neighbour in started:
        neighbour.hang_up()


def decode_rate(url: str) -> float:
    return complete(url, prompt="Once", max_tokens=TOKENS, ignore_eos=True).decode_rate()


def wait_with_schema(url: str, seed: int) -> float:
    form = {"type": "json_schema", "schema": record([string(maxLength=50 + seed), {}])}
    return complete(url, prompt="A city:\n", max_tokens=8, response_format=form).times[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--program", type=Path, default=BUILD / "moe-sched")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--neighbours", type=int, default=1)
    options = parser.parse_args()
    print("| Beside | Decode's speed over that alone | First token under its own schema |")
    print("|---|---|---|")
    with serving([str(options.program), "serve", "-m", str(options.model)]) as url:
        decode_rate(url)
        for number, name in enumerate(hard_schemas(0)):
            ratios, waits = [], []
            for seed in range(number * options.rounds, (number + 1) * options.rounds):
                alone = decode_rate(url)
                with neighbours(url, name, options.neighbours, seed):
                    ratios.append(decode_rate(url) / alone)
                    waits.append(wait_with_schema(url, seed))
            print(
                f"| {name} | {ratio_text(ratios)} | {statistics.median(waits):.2f} s |", flush=True
            )


if __name__ == "__main__":
    main()
