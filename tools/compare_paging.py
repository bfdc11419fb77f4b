"""Measures a model that does not fit the memory, beside its peers and its limit, in interleaved
rounds, and prints a table in Markdown.

    python3 tools/compare_paging.py model.gguf --available-mib 3700 \\
        --llama LLAMA/bin/llama-bench --ik IK/bin/llama-bench

This process holds all the other memory, so the page cache cannot help. Run it with no swap. The
limit is the lower of moe-sched's speed in memory, and that at which the disk reads what it missed.
"""

import argparse
import mmap
import os
import random
import re
import statistics
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from compare import (
    BUILD,
    IK,
    LLAMA,
    OURS,
    Rates,
    Rounds,
    against_peer,
    bench,
    measure,
    ratio_text,
    ratios,
    run_peer,
    run_sweep,
)

MIB = 1 << 20
IN_MEMORY, IN_TURNS, DISK = "in memory", "--overlap off", "disk"
PROMPT, REPLY = 512, 32
TOKENS = {f"pp{PROMPT}": PROMPT, f"tg{REPLY}": REPLY}
READ_BYTES, READERS, READ_SECONDS = 3 * MIB, 8, 3


def forget(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def huge_pages(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    memory.madvise(mmap.MADV_DONTFORK)
    return memory


def hold_all_but(available: int) -> list[mmap.mmap]:
    """In steps, since what is available depends on what the system has had to give up."""
    held, step = [], 64 * MIB
    while (
        1024 * int(re.findall(r"MemAvailable: +(\d+)", Path("/proc/meminfo").read_text())[0])
        > available
    ):
        held.append(huge_pages(step))
        held[-1][:: mmap.PAGESIZE] = b"\1" * (step // mmap.PAGESIZE)
    return held


def time_disk(path: Path) -> Rates:
    """Random direct reads of about an expert's size, several at once."""
    descriptor, pieces = os.open(path, os.O_RDONLY | os.O_DIRECT), path.stat().st_size // READ_BYTES
    start = time.monotonic()

    def read(_: int) -> int:
        total = 0
        with huge_pages(READ_BYTES + 2 * MIB) as memory, memoryview(memory)[:READ_BYTES] as room:
            while time.monotonic() < start + READ_SECONDS:
                total += os.preadv(descriptor, [room], READ_BYTES * random.randrange(pieces))
        return total

    with ThreadPoolExecutor(READERS) as pool:
        total = sum(pool.map(read, range(READERS)))
    os.close(descriptor)
    return {"bytes": total / (time.monotonic() - start)}


def run_ours(options: argparse.Namespace, *more: str) -> Rates:
    """With the bytes that each test reads for a token."""
    rates = {}
    for name, result in bench(options, *more).items():
        rates[name] = result["tokens_per_second"]
        rates[f"{name} bytes"] = result["paging"]["read_bytes"] / TOKENS[name]
    return rates


def from_cold(path: Path, run: Callable[[], Rates]) -> Rates:
    forget(path)
    return run()


def list_contenders(options: argparse.Namespace) -> dict[str, Callable[[], Rates]]:
    """ik_llama.cpp prefetches only in its sweep, whose first batch is the warm-up."""
    runs: dict[str, Callable[[], Rates]] = {
        OURS: partial(run_ours, options),
        DISK: partial(time_disk, options.model),
        IN_TURNS: partial(run_ours, options, *IN_TURNS.split()),
    }
    if options.llama:
        runs[f"{LLAMA} {options.llama_settings}"] = partial(
            run_peer, options, options.llama, options.llama_settings
        )
    if options.ik:
        deeper = argparse.Namespace(**vars(options) | {"depth": PROMPT})
        runs[f"{IK} --prefetch-experts"] = partial(
            run_sweep, deeper, options.ik, "--prefetch-experts"
        )
    return {name: partial(from_cold, options.model, run) for name, run in runs.items()}


def print_table(rounds: Rounds) -> None:
    heads = ["Tokens/s", OURS, "In memory", "From the disk", "Share of the limit"]
    heads += [LLAMA, "Ratio", IK, "Ratio", f"`{IN_TURNS}`", "Ratio"]
    print(f"| {' | '.join(heads)} |\n{'|---' * len(heads)}|")
    for test in TOKENS:
        ours, in_turns = rounds[OURS][test], rounds[IN_TURNS][test]
        in_memory = statistics.median(rounds[IN_MEMORY][test] or [float("inf")])
        of_disk = ratios(rounds[DISK]["bytes"], rounds[OURS][f"{test} bytes"])
        cells = (
            f"{statistics.median(ours):.1f}",
            f"{in_memory:.1f}",
            f"{statistics.median(of_disk):.1f}",
            ratio_text(ratios(ours, [min(rate, in_memory) for rate in of_disk])),
            against_peer(rounds, LLAMA, test),
            against_peer(rounds, IK, test),
            f"{statistics.median(in_turns):.1f}",
            ratio_text(ratios(ours, in_turns)),
        )
        print(f"| {test} | {' | '.join(cells)} |")
    print(f"\nThe disk read {statistics.median(rounds[DISK]['bytes']) / 1e9:.2f} GB/s.")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("model", type=Path)
    add("--available-mib", type=int, help="the memory to leave; default: all")
    add("--llama", type=Path, help="llama.cpp's llama-bench")
    add("--llama-settings", default="-fa 1 --repack 0", help="default: %(default)s")
    add("--ik", type=Path, help="ik_llama.cpp's llama-bench")
    add("--build", type=Path, default=BUILD, help="default: %(default)s")
    add("--threads", type=int, default=len(os.sched_getaffinity(0)), help="default: %(default)s")
    add("--rounds", type=int, default=5, help="default: %(default)s")
    parser.set_defaults(prompts=PROMPT, tokens=REPLY, depth=0, kv_type="f16")
    options = parser.parse_args()
    rounds = measure({IN_MEMORY: partial(run_ours, options)}, 3 if options.available_mib else 0)
    forget(options.model)
    held = hold_all_but(options.available_mib * MIB) if options.available_mib else []
    rounds.update(measure(list_contenders(options), options.rounds))
    del held
    print_table(rounds)


if __name__ == "__main__":
    main()
