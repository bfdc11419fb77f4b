"""Measures what serving costs one client: over `run`, with a schema, and in a second turn.

python3 tools/time_server.py granite.gguf
"""

import argparse
import json
import statistics
from pathlib import Path

from compare import BUILD, output_of
from compare_servers import complete, random_prompt, serving

PROGRAM = str(BUILD / "moe-sched")
TOKENS = 128
CITY = {"name": {"type": "string"}, "people": {"type": "integer"}, "about": {"type": "string"}}
SCHEMA = {"type": "array", "minItems": 50, "items": {"properties": CITY, "required": list(CITY)}}


def rate_of_run(model: Path, prompt: list[int]) -> float:
    asked = ("--prompt-ids", ",".join(map(str, prompt)), "-n", TOKENS, "--ignore-eos", "--seed", 1)
    result = json.loads(output_of(PROGRAM, "run", "-m", model, "--json", *asked))
    return float(result["timings"]["decode"]["tokens_per_second"])


def over_run(url: str, model: Path, seed: int) -> float:
    prompt = random_prompt(256, seed)
    served = complete(url, prompt=prompt, max_tokens=TOKENS, ignore_eos=True)
    return served.decode_rate() / rate_of_run(model, prompt)


def with_schema(url: str, seed: int) -> float:
    asked = {"prompt": "Large cities, in JSON:\n", "max_tokens": TOKENS, "seed": seed}
    held = complete(url, response_format={"type": "json_schema", "schema": SCHEMA}, **asked)
    return held.decode_rate() / complete(url, ignore_eos=True, **asked).decode_rate()


def second_turn(url: str, seed: int) -> float:
    prompt = random_prompt(8000, 1000 + seed)
    first = complete(url, prompt=prompt, max_tokens=8, ignore_eos=True)
    second = complete(url, prompt=prompt + random_prompt(40, seed), max_tokens=8, ignore_eos=True)
    return second.times[0] / first.times[0]


def report(name: str, ratios: list[float]) -> None:
    print(f"{name}: {statistics.median(ratios):.3f} ({min(ratios):.3f} to {max(ratios):.3f})")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    rounds = range(options.rounds)
    with serving([PROGRAM, "serve", "-m", str(options.model)]) as url:
        report("decode over run's", [over_run(url, options.model, seed) for seed in rounds])
        report("decode with a schema over without", [with_schema(url, seed) for seed in rounds])
        report("a second turn's wait over the first's", [second_turn(url, s) for s in rounds[:3]])


if __name__ == "__main__":
    main()
