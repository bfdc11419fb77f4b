"""Measures how time and peak memory grow with a job's size, and prints a table in Markdown.

python3 tools/time_growth.py
"""

import json
import os
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from compare import BUILD, output_of

ROOT = Path(__file__).resolve().parents[1]
PROGRAM = BUILD / "moe-sched"
RUNS = 5
# Qwen1.5-MoE's sizes, and what each shrinks to.
SHRUNK = {"2048": "128", "1408": "64", "5632": "128", "60": "8", "16": "4"}

Arguments = list[object]


def write(name: str, text: str) -> str:
    Path(name).write_text(text)
    return name


def model(layers: int = 24, vocabulary: int = 2048) -> str:
    shape = (ROOT / "data/shapes/qwen1.5-moe-a2.7b.yaml").read_text()
    sizes = SHRUNK | {"151936": str(vocabulary)}
    small = write("shape.yaml", re.sub(r"\d+", lambda it: sizes.get(it[0], it[0]), shape))
    output_of(PROGRAM, "synth", "--shape", small, "--layers", layers, "-o", "model.gguf")
    return "model.gguf"


def run(layers: int = 24, prompt: int = 512) -> Arguments:
    ids = ",".join(str(random.randrange(2048)) for _ in range(prompt))
    reply = ["-n", 32, "--ignore-eos"]
    return ["run", "--device", "cpu", "-m", model(layers), "--prompt-ids", ids, *reply]


def run_with_stages(stages: int) -> Arguments:
    """The layer has eight, and gets a chain of norms after them."""
    names = ["mix", *(f"norm{i}" for i in range(stages - 8))]
    norms = "".join(
        f"    {name}: {{op: rmsnorm, in: {source}, weight: ffn_norm, eps: $eps}}\n"
        for source, name in zip(names, names[1:], strict=False)
    )
    graph = (ROOT / "graphs/qwen2moe.yaml").read_text()
    graph = graph.replace("  next: {x: mix}", f"{norms}  next: {{x: {names[-1]}}}")
    return [*run(), "--graph", write("./graph.yaml", graph)]


def batch(lines: int, sequences: int) -> Arguments:
    def line(number: int) -> str:
        body = {"prompt": random.choices(range(2048), k=16), "max_tokens": 16, "ignore_eos": True}
        request = {"method": "POST", "url": "/v1/completions", "body": body}
        return json.dumps({"custom_id": str(number), **request}) + "\n"

    requests = write("requests.jsonl", "".join(map(line, range(lines))))
    files = ["-m", model(), "-i", requests, "-o", "results.jsonl"]
    return ["batch", "--device", "cpu", *files, "-np", sequences, "-c", 64 * sequences]


def tokenize(unit: str, megabytes: int) -> Arguments:
    return ["tokenize", "-f", write("text.txt", unit * (megabytes * 10**6 // len(unit)))]


def measure(arguments: Arguments) -> tuple[float, float]:
    """Seconds, and MB."""
    Path("results.jsonl").unlink(missing_ok=True)
    command = [str(word) for word in (PROGRAM, *arguments)]
    start = time.perf_counter()
    with Path("log").open("w") as log:
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=log)
        _, status, usage = os.wait4(child.pid, 0)
    if status != 0:
        sys.exit(Path("log").read_text())
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    prose = (ROOT / "tests/fixtures/perplexity.txt").read_text()
    jobs: list[tuple[str, Callable[[int], Arguments], list[int]]] = [
        ("Layers", lambda n: run(layers=n), [24, 240, 2400]),
        ("Stages in the graph's layer", run_with_stages, [8, 80, 800]),
        ("Tokens in the prompt", lambda n: run(prompt=n), [512, 5120]),
        ("Sequences at once, a line for each", lambda n: batch(n, n), [16, 160]),
        ("Lines of a batch file, 16 at once", lambda n: batch(n, 16), [100, 1000]),
        ("MB of prose to `tokenize`", lambda n: tokenize(prose, n), [1, 10]),
        ("MB that are one word", lambda n: tokenize("the", n), [1, 10]),
    ]
    print("| What grows | From | Usual | 10 times | 100 times |\n|---|---|---|---|---|")
    for title, prepare, sizes in jobs:
        cells = ["", "", ""]
        for column, size in enumerate(sizes):
            arguments = prepare(size)
            runs = [measure(arguments) for _ in range(RUNS)]
            seconds, megabytes = map(statistics.median, zip(*runs, strict=True))
            cells[column] = f"{seconds:.2f} s, {megabytes:,.0f} MB"
        print(f"| {title} | {sizes[0]} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    random.seed(1)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main()
