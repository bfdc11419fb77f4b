"""Measures decode with the default workers over decode with one, beside busy processes.

python3 tools/time_under_load.py granite.gguf
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from compare import BUILD, output_of, ratio_text


def decode_rate(options: argparse.Namespace, workers: str) -> float:
    program = (options.build / "moe-sched", "run", "--device", "cpu", "--json", "-m", options.model)
    asked = ("-p", "Once", "-n", options.tokens, "--ignore-eos", "--seed", 1, "--speculate", "off")
    result = json.loads(output_of(*program, *asked, "--workers", workers))
    return float(result["timings"]["decode"]["tokens_per_second"])


def measure(options: argparse.Namespace, busy: int) -> str:
    load = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(busy)]
    try:
        pairs = [
            (decode_rate(options, "1"), decode_rate(options, "auto")) for _ in range(options.rounds)
        ]
    finally:
        for process in load:
            process.kill()
            process.wait()
    alone = statistics.median(one for one, _ in pairs)
    ratios = [default / one for one, default in pairs]
    return f"| {busy} | {alone:.1f} | {ratio_text(ratios)} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=BUILD, help="moe-sched's build folder")
    parser.add_argument("--busy", type=int, nargs="+", default=[0, 1, 3], help="processes")
    parser.add_argument("--tokens", type=int, default=128)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print("| Busy processes | One worker, tokens/s | Default workers over that |\n|---|---|---|")
    for busy in options.busy:
        print(measure(options, busy), flush=True)


if __name__ == "__main__":
    main()
