"""Measures moe-sched against its peers, in interleaved rounds, and prints a table in Markdown.

    make -C build benchmarks
    python3 tools/compare.py model.gguf --llama LLAMA/bin/llama-bench --ik IK/bin/llama-bench

The peers must be compiled for the processor. Each runs at all of its settings in every round, and
counts at its best for each test. A depth needs llama-sweep-bench beside ik_llama.cpp's llama-bench.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

Rates = dict[str, float]  # tokens a second, by the test's name
Rounds = dict[str, dict[str, list[float]]]  # by contender, then by test

BUILD = Path(__file__).resolve().parents[1] / "build"
OURS, IK, LLAMA, LIMITS = "moe-sched", "ik_llama.cpp", "llama.cpp", "limits"
LIMIT_NAMES = {
    "bytes_per_second": "bandwidth",
    "avx2_multiply_adds_per_second": "AVX2 peak",
    "vnni_multiply_adds_per_second": "VNNI peak",
}
SETTINGS = {IK: ["-rtr 1 -thp 1", "-rtr 0"], LLAMA: ["-fa 1", "-fa 0"]}


def output_of(*command: object, with_errors: bool = False) -> str:
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"{' '.join(result.args)} failed:\n{result.stderr[-2000:]}")
    return result.stdout + (result.stderr if with_errors else "")


def common_options(options: argparse.Namespace) -> list[object]:
    tests = ["-p", options.prompts, "-n", options.tokens, "-r", 1]
    depth = ["-d", options.depth] if options.depth else []
    return ["-m", options.model, "-t", options.threads, *tests, *depth]


def bench(options: argparse.Namespace, *more: str) -> dict[str, Any]:
    program = (options.build / "moe-sched", "bench", "--device", "cpu", "--json")
    more += ("--kv-type", options.kv_type)
    results = json.loads(output_of(*program, *common_options(options), *more))
    return {result["test"].split()[0]: result for result in results}


def run_ours(options: argparse.Namespace) -> Rates:
    """It reads the file afresh, since pages that a peer has cached are not huge ones."""
    with options.model.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return {name: result["tokens_per_second"] for name, result in bench(options).items()}


def peer_results(text: str) -> list[tuple[str, dict[str, Any]]]:
    """Each test's name and record, from llama-bench's JSON."""
    return [
        (f"pp{test['n_prompt']}" if test["n_prompt"] else f"tg{test['n_gen']}", test)
        for test in json.loads(text[text.index("[") :])
    ]


def run_peer(options: argparse.Namespace, program: Path, settings: str) -> Rates:
    """ik_llama.cpp warms up on one token, so its first repetition is the warm-up here."""
    warm_up = ["-r", 2] if program == options.ik else []
    text = output_of(program, *common_options(options), *warm_up, *settings.split(), "-o", "json")
    return {name: test["samples_ts"][-1] for name, test in peer_results(text)}


def run_sweep(options: argparse.Namespace, program: Path, settings: str) -> Rates:
    """It times a batch and some tokens at each depth on the way. Its switches take no value."""
    batch = int(options.prompts)
    sizes = ("-c", options.depth + batch, "-ub", batch, "-n", options.tokens, "-t", options.threads)
    without_zeros = re.sub(r"-(rtr|thp|muge|mqkv) 0", "", settings)
    switches = re.sub(r"(-(rtr|thp|muge|mqkv)) 1", r"\1", without_zeros).split()
    sweep = program.with_name("llama-sweep-bench")
    text = output_of(sweep, "-m", options.model, *sizes, *switches, with_errors=True)
    rows = [line.replace("|", " ").split() for line in text.splitlines()]
    row = next(
        row for row in rows if row[:3] == [str(batch), str(options.tokens), str(options.depth)]
    )
    return {f"pp{batch}": float(row[4]), f"tg{options.tokens}": float(row[6])}


def run_limits(options: argparse.Namespace) -> Rates:
    return dict(json.loads(output_of(options.build / "bench/cpu_limits", options.threads)))


def list_contenders(options: argparse.Namespace) -> dict[str, Callable[[], Rates]]:
    contenders = {OURS: partial(run_ours, options), LIMITS: partial(run_limits, options)}
    for name, program, chosen in (
        (IK, options.ik, options.ik_settings),
        (LLAMA, options.llama, options.llama_settings),
    ):
        run = run_sweep if name == IK and options.depth else run_peer
        for settings in (chosen or SETTINGS[name]) if program else []:
            contenders[f"{name} {settings}"] = partial(run, options, program, settings)
    return dict(contenders)


def measure(contenders: dict[str, Callable[[], Rates]], count: int) -> Rounds:
    rounds: Rounds = defaultdict(lambda: defaultdict(list))
    for number in range(count):
        for name, run in contenders.items():
            rates = run()
            print(f"round {number + 1}, {name}: {rates}", file=sys.stderr, flush=True)
            for test, rate in rates.items():
                rounds[name][test].append(rate)
    return rounds


def ratios(above: list[float], below: list[float]) -> list[float]:
    return [a / b for a, b in zip(above, below, strict=True)]


def ratio_text(each: list[float]) -> str:
    """The median over rounds, and their range."""
    return f"**{statistics.median(each):.2f}** ({min(each):.2f} to {max(each):.2f})"


def against_peer(rounds: Rounds, peer: str, test: str) -> str:
    names = [name for name in rounds if name.startswith(peer)]
    if not names:
        return "| "
    best = max(names, key=lambda name: statistics.median(rounds[name][test]))
    each = ratios(rounds[OURS][test], rounds[best][test])
    rate = f"{statistics.median(rounds[best][test]):.1f} (`{best[len(peer) + 1 :]}`)"
    return f"{rate} | {ratio_text(each)}"


def against_limits(rounds: Rounds, test: str, profile: dict[str, Any]) -> str:
    """The profile counts what decode reads, and what prefill multiplies."""
    decodes = test.startswith("tg")
    figures = profile["decode" if decodes else "prefill"]
    rate = "gb_per_second" if decodes else "gmac_per_second"
    total = sum((stage.get(rate) or 0) * stage["seconds"] for stage in figures["stages"])
    work = [1e9 * total / figures["tokens"] * speed for speed in rounds[OURS][test]]
    return ", ".join(
        f"{statistics.median(ratios(work, values)):.0%} of {LIMIT_NAMES[limit]}"
        for limit, values in rounds[LIMITS].items()
        if limit.startswith("bytes") == decodes
    )


def print_table(options: argparse.Namespace, rounds: Rounds) -> None:
    print(f"| Test | {OURS} | {IK} | Ratio | {LLAMA} | Ratio | Of the limit |\n{'|---' * 7}|")
    for test, result in bench(options, "--profile").items():
        ours = f"{statistics.median(rounds[OURS][test]):.1f}"
        peers = [against_peer(rounds, peer, test) for peer in (IK, LLAMA)]
        limit = against_limits(rounds, test, result["profile"])
        print(f"| {' | '.join([result['test'], ours, *peers, limit])} |")
        print(f"{test}: {result['spread']}", file=sys.stderr)
    for name, values in rounds[LIMITS].items():
        print(f"\n{name.replace('_', ' ')}: {statistics.median(values) / 1e9:.0f} G", end="")
    print()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model", type=Path)
    for name, peer in (("ik", IK), ("llama", LLAMA)):
        parser.add_argument(f"--{name}", type=Path, help=f"{peer}'s llama-bench")
        parser.add_argument(
            f"--{name}-settings", action="append", help=f"default: each of {SETTINGS[peer]}"
        )
    parser.add_argument("--build", type=Path, default=BUILD, help="moe-sched's build folder")
    parser.add_argument("--prompts", default="16,512", help="prefill tests; just one with a depth")
    parser.add_argument("--tokens", type=int, default=32, help="the decode test")
    parser.add_argument("--depth", type=int, default=0, help="a multiple of the prompt")
    parser.add_argument("--kv-type", default="f16", help="moe-sched's; a peer's is a setting")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    if options.depth and (not options.prompts.isdigit() or options.depth % int(options.prompts)):
        parser.error("a depth needs one prompt length, which divides it")
    if options.rounds < 1:
        parser.error("there must be a round")
    print_table(options, measure(list_contenders(options), options.rounds))


if __name__ == "__main__":
    main()
