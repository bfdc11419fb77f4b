"""Measures moe-sched on a GPU beside llama.cpp, in interleaved rounds, and prints Markdown tables.

    python3 tools/compare_gpu.py model.gguf --peer LLAMA/bin --rows tg128,pp512,n-cpu-moe

The peer's folder holds llama-bench and llama-server, built with CUDA. The peer counts at its best
setting for each row. Without a peer, only moe-sched's own figures are printed.

    tgN, ppN     decode or prefill of N tokens, with the whole model on the GPU
    n-cpu-moe    decode within --gpu-mib, against whole layers of experts on the CPU
    moe-cache    the same, against llama.cpp's expert cache
    prompt       a long prompt within --gpu-mib, against whole layers of experts on the CPU
    schedules    moe-sched's defaults against --overlap off --pipeline-depth 0; needs no peer

Within --gpu-mib all servers stay loaded at once, so the card must hold them all.
"""

import argparse
import contextlib
import functools
import itertools
import json
import math
import os
import re
import shlex
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from compare import (
    BUILD,
    LLAMA,
    OURS,
    Rates,
    Rounds,
    against_peer,
    measure,
    output_of,
    peer_results,
    ratio_text,
    ratios,
)
from compare_servers import SAMPLING, complete, random_prompt, serving

WHOLE_ROW = r"(pp|tg)[1-9]\d*"
OFFLOAD_ROWS = {"n-cpu-moe": "-ncmoe", "moe-cache": "--moe-cache-mib"}  # and the peer's flags
SERIAL = "--overlap off --pipeline-depth 0"
SCHEDULE_PROMPT, SCHEDULE_REPLY, SCHEDULE_REPETITIONS = 18, 46, 10
OFFLOAD_PROMPT, LONG_PROMPT = 32, 8000
MIB = 1 << 20


def our_command(options: argparse.Namespace, command: str, *more: object) -> list[str]:
    words = (options.program, command, "-m", options.model, "--device", "cuda", *more)
    return [*map(str, words), *options.ours]


def bench(options: argparse.Namespace, *more: object) -> dict[str, Any]:
    results = json.loads(output_of(*our_command(options, "bench", "--json", *more)))
    return {result["test"]: result for result in results}


def print_row(title: str, rounds: Rounds, test: str, note: str = "") -> None:
    ours = statistics.median(rounds[OURS][test])
    print(f"| {title} | {ours:.1f} | {against_peer(rounds, LLAMA, test)} | {note} |", flush=True)


# ---- The whole model on the GPU ----


def whole_tests(options: argparse.Namespace, rows: list[str]) -> list[object]:
    def lengths(kind: str) -> str:
        return ",".join(row.removeprefix(kind) for row in rows if row.startswith(kind)) or "0"

    return ["-p", lengths("pp"), "-n", lengths("tg"), "-r", options.repetitions]


def run_ours_whole(options: argparse.Namespace, rows: list[str]) -> Rates:
    results = bench(options, *whole_tests(options, rows))
    return {test: result["tokens_per_second"] for test, result in results.items()}


def run_peer_whole(options: argparse.Namespace, rows: list[str]) -> Rates:
    """One load serves all micro-batch sizes. A rate is named "test settings"."""
    batch = max(map(int, options.ubatches.split(",")))
    settings = ("-ngl", 999, "-fa", 1, "-b", batch, "-ub", options.ubatches)
    command = (options.peer / "llama-bench", "-m", options.model, "-o", "json", *settings)
    results = peer_results(output_of(*command, *whole_tests(options, rows)))
    return {f"{name} -fa 1 -ub {test['n_ubatch']}": test["avg_ts"] for name, test in results}


def compare_whole(options: argparse.Namespace, rows: list[str]) -> None:
    contenders: dict[str, Callable[[], Rates]] = {OURS: partial(run_ours_whole, options, rows)}
    if options.peer:
        contenders[LLAMA] = partial(run_peer_whole, options, rows)
    rounds = measure(contenders, options.rounds)
    for name, rates in rounds.pop(LLAMA, {}).items():
        test, settings = name.split(" ", 1)
        rounds[f"{LLAMA} {settings}"][test] = rates
    for row in rows:
        note = ""
        if row.startswith("tg") and options.token_gb and options.copy_gb:
            share = statistics.median(rounds[OURS][row]) * options.token_gb / options.copy_gb
            note = f"{share:.0%} of the copy bandwidth"
        print_row(row, rounds, row, note=note)


# ---- In a part of the GPU's memory ----


@dataclass(frozen=True)
class Room:
    context: int
    peer_flags: str = ""


FOR_DECODE = Room(2048)
# The peer uploads a layer's experts for each micro-batch, and fastest from pinned memory.
FOR_PROMPT = Room(8192, "-b 4096 -ub 4096 -lm none")


def peer_server(options: argparse.Namespace, room: Room, settings: str) -> list[str]:
    """Its log has the sizes of its buffers only at verbosity 4."""
    command = (options.peer / "llama-server", "-m", options.model, "--host", "127.0.0.1", "-lv", 4)
    sizes = ("-c", room.context, "-np", 1, "-t", options.peer_threads, "--cache-ram", 0)
    placement = ("-ngl", 999, "-fa", "on", "--fit", "off", *f"{room.peer_flags} {settings}".split())
    return list(map(str, (*command, *sizes, *placement)))


@contextlib.contextmanager
def logged_server(command: list[str], log: Path) -> Iterator[str]:
    with log.open("wb") as file:
        try:
            with serving(command, file) as url:
                yield url
        except (SystemExit, OSError):
            print(log.read_text(errors="replace")[-2000:], file=sys.stderr)
            raise


def gpu_mib_in(log: str) -> float:
    """What llama.cpp has allocated on the first GPU. Like --gpu-memory, it omits the driver's."""
    latest = dict(re.findall(r"CUDA0 (.* (?:buffer|cache)) size = +([\d.]+) MiB", log))
    return sum(map(float, latest.values()))


def fit_peer(options: argparse.Namespace, room: Room, rows: list[str], folder: Path) -> list[str]:
    """The peer's settings that fill the budget, found from the logs of a few loads."""

    @functools.cache
    def log_with(settings: str) -> str:
        with logged_server(peer_server(options, room, settings), folder / "probe"):
            pass
        return (folder / "probe").read_text(errors="replace")

    def fits(cpu_layers: int) -> bool:
        return bool(gpu_mib_in(log_with(f"-ncmoe {cpu_layers}")) <= options.gpu_mib)

    dense_mib = gpu_mib_in(log_with("-cmoe"))
    spare = options.gpu_mib - dense_mib
    if not dense_mib or spare <= 0:
        sys.exit(
            f"without experts llama.cpp has {dense_mib:.0f} MiB on the GPU; nothing to compare"
        )
    settings = []
    if "n-cpu-moe" in rows:
        layers = int(re.findall(r"n_layer += (\d+)", log_with("-cmoe"))[0])
        expert_mib = options.model.stat().st_size / MIB - dense_mib
        cpu_layers = max(0, layers - math.floor(layers * spare / expert_mib))
        while cpu_layers > 0 and fits(cpu_layers - 1):
            cpu_layers -= 1
        while cpu_layers < layers and not fits(cpu_layers):
            cpu_layers += 1
        settings.append(f"-ncmoe {cpu_layers}")
    if "moe-cache" in rows:
        # With -lm none the experts are pinned, and upload at the bus's full speed.
        settings += [
            f"--moe-cache-mib {math.floor(spare)} --moe-cache-cpu-share {share} -cmoe -lm none"
            for share in options.cpu_shares.split(",")
        ]
    return settings


def decode_on(url: str, tokens: int, seeds: Iterator[int]) -> Rates:
    """The reply is sampled: a greedy one from random weights loops, and so always hits a cache."""
    seed = next(seeds)
    prompt = random_prompt(OFFLOAD_PROMPT, seed)
    reply = complete(url, prompt=prompt, max_tokens=tokens, ignore_eos=True, seed=seed)
    if reply.tokens != tokens:
        sys.exit(f"a reply had {reply.tokens} tokens, not {tokens}")
    return {"decode": reply.decode_rate()}


def prefill_on(url: str, seeds: Iterator[int]) -> Rates:
    prompt, start = random_prompt(LONG_PROMPT, next(seeds)), time.monotonic()
    complete(url, prompt=prompt, max_tokens=1, ignore_eos=True)
    return {"prompt": LONG_PROMPT / (time.monotonic() - start)}


def our_budget(options: argparse.Namespace, room: Room) -> list[object]:
    return ["--gpu-memory", f"{options.gpu_mib}M", "-c", room.context]


def our_hits(options: argparse.Namespace) -> str:
    """The server does not count hits, so `run` makes a reply like the timed ones."""
    sampling = [f"--{name.replace('_', '-')}={value}" for name, value in SAMPLING.items()]
    prompt = ",".join(map(str, random_prompt(OFFLOAD_PROMPT, 0)))
    request = ("--prompt-ids", prompt, "-n", 2 * options.tokens, "--ignore-eos", *sampling)
    result = json.loads(
        output_of(
            *our_command(options, "run", "--json", *our_budget(options, FOR_DECODE), *request)
        )
    )
    counts, tokens = result["expert_cache"], result["tokens"]
    if not (uses := counts["hits"] + counts["misses"]):
        return "moe-sched has no expert cache"
    return (
        f"moe-sched hits {counts['hits'] / uses:.1%} from a cold start, "
        f"with {len(set(tokens))} distinct tokens in {len(tokens)}"
    )


def time_servers(
    options: argparse.Namespace,
    commands: dict[str, list[str]],
    logs: dict[str, Path],
    load: Callable[..., Rates],
) -> Rounds:
    """All load at once, and a peer that cannot is left out. A first round warms the caches."""
    with contextlib.ExitStack() as running:
        with ThreadPoolExecutor(len(commands)) as pool:
            servers = [logged_server(commands[name], logs[name]) for name in commands]
            starts = [pool.submit(running.enter_context, server) for server in servers]
        contenders: dict[str, Callable[[], Rates]] = {
            name: partial(load, start.result(), seeds=itertools.count())
            for name, start in zip(commands, starts, strict=True)
            if name == OURS or not start.exception()
        }
        measure(contenders, 1)
        return measure(contenders, options.rounds)


def compare_servers(
    options: argparse.Namespace, room: Room, rows: list[str], load: Callable[..., Rates]
) -> tuple[Rounds, dict[str, str]]:
    """Also returns each server's log."""
    commands = {OURS: our_command(options, "serve", "-np", 1, *our_budget(options, room))}
    with tempfile.TemporaryDirectory() as folder:
        for settings in fit_peer(options, room, rows, Path(folder)) if options.peer else []:
            commands[f"{LLAMA} {settings}"] = peer_server(options, room, settings)
        logs = {name: Path(folder, str(number)) for number, name in enumerate(commands)}
        rounds = time_servers(options, commands, logs, load)
        return rounds, {name: log.read_text(errors="replace") for name, log in logs.items()}


def check_started(rounds: Rounds, logs: dict[str, str]) -> None:
    if missing := [name for name in logs if name not in rounds]:
        sys.exit(f"these did not start: {'; '.join(missing)}")


def compare_prompt(options: argparse.Namespace) -> None:
    rounds, logs = compare_servers(options, FOR_PROMPT, ["n-cpu-moe"], prefill_on)
    title = f"{LONG_PROMPT} tokens in {options.gpu_mib} MiB"
    print_row(title, rounds, "prompt", note=f"{LLAMA} has `{FOR_PROMPT.peer_flags}`")
    check_started(rounds, logs)


def compare_offload(options: argparse.Namespace, rows: list[str]) -> None:
    load = partial(decode_on, tokens=options.tokens)
    rounds, texts = compare_servers(options, FOR_DECODE, rows, load)
    for row in rows:
        rivals = [name for name in rounds if name.startswith(f"{LLAMA} {OFFLOAD_ROWS[row]} ")]
        notes = [
            f"{statistics.median(rounds[name]['decode']):.1f} in {gpu_mib_in(texts[name]):.0f} MiB"
            + "".join(re.findall(r"ubatch <= 8:.*(, hit rate = [\d.]+%)", texts[name])[-1:])
            for name in rivals
        ]
        own = {name: rounds[name] for name in (OURS, *rivals)}
        print_row(f"decode in {options.gpu_mib} MiB, {row}", own, "decode", note="; ".join(notes))
    print(f"| | | | | {our_hits(options)} |", flush=True)
    check_started(rounds, texts)


# ---- Overlap and fused layers ----


def bench_schedule(options: argparse.Namespace, flags: str) -> dict[str, Any]:
    tests = ("-p", SCHEDULE_PROMPT, "-n", SCHEDULE_REPLY, "-r", SCHEDULE_REPETITIONS)
    results = bench(options, *tests, *flags.split())
    return dict(zip(("prefill", "decode"), results.values(), strict=True))


def run_schedule(options: argparse.Namespace, flags: str) -> Rates:
    rates = {phase: it["tokens_per_second"] for phase, it in bench_schedule(options, flags).items()}
    seconds = SCHEDULE_PROMPT / rates["prefill"] + SCHEDULE_REPLY / rates["decode"]
    return rates | {"overall": (SCHEDULE_PROMPT + SCHEDULE_REPLY) / seconds}


def compare_schedules(options: argparse.Namespace) -> None:
    """A profile slows the kernels, so the gaps come from runs of their own."""
    schedules = {"default": "", SERIAL: SERIAL}
    rounds = measure(
        {name: partial(run_schedule, options, flags) for name, flags in schedules.items()},
        options.rounds,
    )
    gaps: dict[str, list[str]] = defaultdict(list)
    for flags in schedules.values():
        for phase, result in bench_schedule(options, f"{flags} --profile").items():
            gaps[phase].append(
                f"{1e6 * result['profile'][phase]['layer_gaps']['median_seconds']:.1f} us"
            )
    title = f"{SCHEDULE_PROMPT} + {SCHEDULE_REPLY} tokens"
    print(f"| {title} | Default | `{SERIAL}` | Ratio | Gap between layers |\n{'|---' * 5}|")
    for phase in rounds["default"]:
        ours, serial = (rounds[name][phase] for name in schedules)
        rates = f"{statistics.median(ours):.1f} | {statistics.median(serial):.1f}"
        ratio = ratio_text(ratios(ours, serial))
        print(f"| {phase} | {rates} | {ratio} | {' against '.join(gaps[phase])} |", flush=True)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be at least 1")
    return int(text)


def numbers(text: str) -> str:
    if not re.fullmatch(r"[\d.]+(,[\d.]+)*", text):
        raise argparse.ArgumentTypeError("it must be numbers with commas between them")
    return text


def check_peer(parser: argparse.ArgumentParser, folder: Path | None) -> None:
    for program in ("llama-bench", "llama-server"):
        if folder and not (folder / program).exists():
            parser.error(f"{folder} has no {program}")


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", type=Path)
    add("--peer", type=Path, help="the folder of llama-bench and llama-server")
    add("--program", type=Path, default=BUILD / "moe-sched", help="default: %(default)s")
    add(
        "--ours",
        type=shlex.split,
        default="",
        help="more options for moe-sched, as in --ours='-b 1024'",
    )
    add("--rows", default="tg128,pp512,pp16000,n-cpu-moe,moe-cache", help="default: %(default)s")
    add("--rounds", type=positive, default=3, help="default: %(default)s")
    add("--repetitions", type=positive, default=2, help="of a tg or pp row, in each round")
    add("--ubatches", type=numbers, default="512,2048", help="the peer's -ub; default: %(default)s")
    add("--token-gb", type=float, help="what decode reads for a token")
    add("--copy-gb", type=float, help="the copy bandwidth in GB/s, from bench/gpu_limits")
    add(
        "--gpu-mib", type=positive, default=12288, help="each engine's budget; default: %(default)s"
    )
    add("--tokens", type=positive, default=256, help="of a reply within that budget")
    add(
        "--cpu-shares",
        type=numbers,
        default="0,0.5,0.95",
        help="for the peer's cache; default: %(default)s",
    )
    # The client and the server's own threads need cores too.
    add(
        "--peer-threads",
        type=positive,
        default=max(1, len(os.sched_getaffinity(0)) - 2),
        help="default: %(default)s",
    )
    options = parser.parse_args()
    options.rows = options.rows.split(",")
    for row in options.rows:
        if not re.fullmatch(WHOLE_ROW, row) and row not in (*OFFLOAD_ROWS, "prompt", "schedules"):
            parser.error(f"there is no row '{row}'")
    if options.tokens < 2:
        parser.error("--tokens must be at least 2")
    for path in (options.model, options.program):
        if not path.is_file():
            parser.error(f"there is no file {path}")
    check_peer(parser, options.peer)
    return options


def main() -> None:
    options = parse()
    whole = [row for row in options.rows if re.fullmatch(WHOLE_ROW, row)]
    offload = [row for row in options.rows if row in OFFLOAD_ROWS]
    if whole or offload or "prompt" in options.rows:
        print(f"| Tokens/s | {OURS} | {LLAMA} | Ratio | |\n{'|---' * 5}|")
    if whole:
        compare_whole(options, whole)
    if offload:
        compare_offload(options, offload)
    if "prompt" in options.rows:
        compare_prompt(options)
    if "schedules" in options.rows:
        compare_schedules(options)


if __name__ == "__main__":
    main()
