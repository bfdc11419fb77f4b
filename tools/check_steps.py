"""Runs check-gpu's commands within a deadline, with one log for all and a table of results."""

import contextlib
import os
import queue
import shlex
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

Job = Callable[[], object]

TAIL_LINES = 12  # of a failed step's output, shown at once
FAILURES_SHOWN = 5  # one fault may fail every test


@dataclass
class Result:
    passed: bool
    output: str  # standard output
    errors: str = ""  # standard error


class Steps:
    """Any thread may run a step."""

    def __init__(self, log: Path, folder: Path, seconds: float) -> None:
        self.log, self.folder = log, folder
        self.start = time.monotonic()
        self.deadline = self.start + seconds
        self.table: list[str] = []
        self.failures = 0
        self.lock = threading.Lock()
        self.running: set[subprocess.Popen[str]] = set()
        log.write_text("")

    def row(self, title: str, text: str) -> None:
        self.table.append(f"{title:<24} {text}")

    def fail(self, name: str, reason: str, output: str = "") -> None:
        with self.lock:
            self.failures += 1
            self.row(name, f"FAILED: {reason}")
            if self.failures <= FAILURES_SHOWN:
                print(f"{name} failed:", *output.splitlines()[-TAIL_LINES:], sep="\n  ", flush=True)

    def announce(self, text: str) -> None:
        print(f"check-gpu: {time.monotonic() - self.start:.0f} s, {text}", file=sys.stderr)

    def run(self, name: str, seconds: float, *command: object) -> Result:
        """A step fails if its command does, or runs out of time."""
        words, start = list(map(str, command)), time.monotonic()
        seconds = min(seconds, self.deadline - start)
        if seconds <= 0:
            self.fail(name, "no time was left")
            return Result(False, "")
        result, reason = self.execute(words, seconds)
        with self.lock, self.log.open("a") as log:
            log.write(f"==== {name}: {reason}, {time.monotonic() - start:.1f} s\n")
            log.write(f"$ {shlex.join(words)}\n{result.errors}{result.output}\n")
        if not result.passed:
            self.fail(name, reason, result.errors + result.output)
        return result

    def execute(self, words: list[str], seconds: float) -> tuple[Result, str]:
        """The command leads a process group, so that any servers of its own end with it."""
        pipe = subprocess.PIPE
        with subprocess.Popen(
            words,
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            stdout=pipe,
            stderr=pipe,
            errors="replace",
            process_group=0,
        ) as process:
            self.running.add(process)
            try:
                output, errors = process.communicate(timeout=seconds)
                reason = f"status {process.returncode}"
            except subprocess.TimeoutExpired:
                kill_group(process)
                output, errors = process.communicate()
                reason = f"out of time after {seconds:.0f} s"
            finally:
                self.running.discard(process)
        return Result(process.returncode == 0, output, errors), reason

    def stop(self) -> None:
        """Ends the running steps, and lets no other start."""
        self.deadline = self.start
        for process in list(self.running):
            kill_group(process)


def kill_group(process: subprocess.Popen[str]) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)


def run_side_by_side(jobs: Sequence[Job], at_once: int) -> None:
    """Each job's commands get cores of their own, since StarPU pins its workers and they spin."""
    cores = sorted(os.sched_getaffinity(0))
    at_once = max(1, min(at_once, len(jobs), len(cores) // 2))
    shares: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
    for i in range(at_once):
        shares.put(cores[i * len(cores) // at_once : (i + 1) * len(cores) // at_once])
    # On Linux, 0 is the calling thread, whose children inherit its cores.
    with ThreadPoolExecutor(
        at_once, initializer=lambda: os.sched_setaffinity(0, shares.get())
    ) as pool:
        for future in [pool.submit(job) for job in jobs]:
            future.result()
