"""Loads servers with many clients, in interleaved rounds, and prints a table in Markdown.

    python3 tools/compare_servers.py 'build/moe-sched serve -m model.gguf' \\
        'LLAMA/bin/llama-server -m model.gguf -np 16 -c 8192 -fa on'

Each command gets `--port`, and runs alone. All clients start together, each with its own random
prompt. The ratio is the first server's speed over the row's.
"""

import argparse
import contextlib
import itertools
import json
import random
import shlex
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import IO, Any

from compare import ratio_text, ratios

ORDINARY_TOKENS = range(1000, 30000)
SAMPLING = {"temperature": 0.8, "top_k": 40, "top_p": 0.95, "min_p": 0.05, "seed": 1}
SECONDS_TO_STOP = 15


@dataclass
class Reply:
    times: list[float]  # of its pieces of text, in seconds after the request
    tokens: int
    text: str = ""

    def decode_rate(self) -> float:
        return (self.tokens - 1) / (self.times[-1] - self.times[0])


def is_ready(url: str) -> bool:
    with contextlib.suppress(OSError), urllib.request.urlopen(url + "/health"):
        return True
    return False


@contextlib.contextmanager
def serving(command: list[str], log: IO[bytes] | int = subprocess.DEVNULL) -> Iterator[str]:
    """Gives the server's URL once it answers. The server's output goes to `log`."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    with subprocess.Popen([*command, "--port", str(port)], stdout=log, stderr=log) as server:
        try:
            while not is_ready(url := f"http://127.0.0.1:{port}"):
                if server.poll() is not None:
                    sys.exit(f"{shlex.join(command)} did not start")
                time.sleep(0.1)
            yield url
        finally:
            server.terminate()  # so that it prints its last figures
            with contextlib.suppress(subprocess.TimeoutExpired):
                server.wait(SECONDS_TO_STOP)
            server.kill()


def complete(url: str, **fields: Any) -> Reply:
    body = SAMPLING | {"stream": True, "stream_options": {"include_usage": True}} | fields
    request = urllib.request.Request(
        url + "/v1/completions", json.dumps(body).encode(), {"Content-Type": "application/json"}
    )
    reply, start = Reply([], 0), time.monotonic()
    with urllib.request.urlopen(request) as response:
        for line in response:
            chunk = json.loads(line.removeprefix(b"data: ")) if line.startswith(b"data: {") else {}
            if text := "".join(choice["text"] for choice in chunk.get("choices", [])):
                reply.times.append(time.monotonic() - start)
                reply.text += text
            reply.tokens = (chunk.get("usage") or {}).get("completion_tokens", reply.tokens)
    return reply


def random_prompt(length: int, seed: int) -> list[int]:
    return random.Random(seed).choices(ORDINARY_TOKENS, k=length)


def load(url: str, options: argparse.Namespace) -> dict[str, float]:
    def client(number: int) -> Reply:
        prompt = random_prompt(options.prompt, number)
        return complete(url, prompt=prompt, max_tokens=options.tokens, ignore_eos=True)

    complete(url, prompt=random_prompt(options.prompt, -1), max_tokens=4)  # warms it up
    start = time.monotonic()
    with ThreadPoolExecutor(options.clients) as pool:
        replies = list(pool.map(client, range(2, 2 + options.clients)))
    seconds = time.monotonic() - start
    if any(reply.tokens != options.tokens for reply in replies):
        sys.exit(f"the replies had {[reply.tokens for reply in replies]} tokens")
    return {
        "rate": options.clients * (options.prompt + options.tokens) / seconds,
        "first": statistics.median(reply.times[0] for reply in replies),
        "last first": max(reply.times[0] for reply in replies),
        "gap": max(b - a for reply in replies for a, b in itertools.pairwise(reply.times)),
    }


def print_table(rounds: dict[str, list[dict[str, float]]]) -> None:
    print("| Server | Tokens/s | Ratio | First token, median | Latest | Longest gap |")
    print("|---" * 6 + "|")
    first = [figures["rate"] for figures in next(iter(rounds.values()))]
    for command, own in rounds.items():
        each = ratios(first, [figures["rate"] for figures in own])
        rate, *times = (statistics.median(figures[name] for figures in own) for name in own[0])
        ratio = ratio_text(each)
        print(f"| `{command}` | {rate:.1f} | {ratio} |", *(f"{it:.2f} s |" for it in times))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("commands", nargs="+")
    parser.add_argument("--clients", type=int, default=16)
    parser.add_argument("--prompt", type=int, default=256, help="tokens in")
    parser.add_argument("--tokens", type=int, default=128, help="tokens out")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    rounds: dict[str, list[dict[str, float]]] = {command: [] for command in options.commands}
    for _, command in itertools.product(range(options.rounds), rounds):
        with serving(shlex.split(command)) as url:
            rounds[command].append(load(url, options))
        print(f"{command}: {rounds[command][-1]}", file=sys.stderr, flush=True)
    print_table(rounds)


if __name__ == "__main__":
    main()
