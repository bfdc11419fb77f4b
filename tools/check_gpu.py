"""Tests and measures a bundle's GPU code, and prints a table last. It exits with 1 if a step fails.

    tests       each op against the CPU's code, and small models in every mode
    sanitize    compute-sanitizer
    model       a full-size model's logits against the CPU's; speculation; the server
    compare     decode and prefill beside llama.cpp, with the whole model on the GPU
    offload     decode and a long prompt in 12 GiB beside llama.cpp
    schedules   the gain from overlap and fused layers
    placements  an expert cache against whole layers, in 12 GiB
    sequences   decode of 1, 8 and 32 sequences
    sweep       every value of every launch constant

The default is all but the last three. The first three run many steps at once; a timing runs alone.
"""

import argparse
import json
import os
import re
import shlex
import shutil
import signal
import statistics
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from check_steps import Job, Steps, run_side_by_side
from compare_gpu import check_peer, positive

TOOLS = Path(__file__).resolve().parent
PROGRAMS = TOOLS.parent / "bin"
USUAL_PARTS = ["tests", "sanitize", "model", "compare", "offload", "schedules"]
PARTS = [*USUAL_PARTS, "placements", "sequences", "sweep"]
TESTS = [
    "test_offload",
    *(f"test_gpu_{it}" for it in ("ops", "latent", "model", "size", "families")),
]
SANITIZER = ("compute-sanitizer", "--error-exitcode", 1, "--report-api-errors", "no")

# synth's options for each model, and the model of each part.
MODELS = {
    "qwen3": "--shape qwen3-30b-a3b-skewed --type q4_k_m",
    "qwen1.5": "--shape qwen1.5-moe-a2.7b --type q8_0",
    "qwen3-12-layers": "--shape qwen3-30b-a3b --type q4_k_m --layers 12",
}
MODEL_OF = dict.fromkeys(["model", "compare", "offload", "placements", "sequences"], "qwen3") | {
    "schedules": "qwen1.5",
    "sweep": "qwen3-12-layers",
}
QWEN3_TOKEN_GB = 1.92  # what a step of decode reads
GPU_BYTES_FOR_A_FILE_BYTE = 1.25  # with the buffers of a full-size test

# bench's options for the loads that codelets/cuda/tuning.c names.
LOADS = {
    "decode": "-p 0 -n 128",
    "depth": "-p 0 -n 128 -d 8192",
    "sequences": "-p 0 -n 32 --parallel 8,48",
    "prefill": "-p 48,512 -n 0",
}


class Check:
    def __init__(self, options: argparse.Namespace, steps: Steps) -> None:
        self.options, self.steps = options, steps
        self.gpu_bytes = 0.0
        self.first_failure = threading.Lock()  # its taker runs memcheck
        self.passes: list[str] = []  # a program's name for each case that passed

    def model(self, part: str) -> Path:
        return Path(self.options.models, f"{MODEL_OF[part]}.gguf")

    def write_model(self, part: str) -> None:
        """synth names its file only once it is complete."""
        if not self.model(part).exists():
            synth = (
                "./moe-sched",
                "synth",
                "-o",
                self.model(part),
                *MODELS[MODEL_OF[part]].split(),
            )
            self.steps.run(f"synth {MODEL_OF[part]}", 150, *synth)

    def find_gpu(self) -> bool:
        info = self.steps.run("info", 30, "./moe-sched", "info", "--device", "cuda")
        for name in re.findall(r"^  GPU {2,}(.*)", info.output, re.M)[:1]:
            self.steps.row("GPU", name)
        for size in re.findall(r"^  GPU memory +([\d.]+) GB", info.output, re.M)[:1]:
            self.gpu_bytes = 1e9 * float(size)
        return info.passed

    # ---- Correctness ----

    def cases_of(self, program: str) -> list[str]:
        listing = self.steps.run(f"{program} --list", 30, f"./{program}", "--list").output
        if "# SKIP" in listing:
            self.steps.fail(program, listing.strip())
            return []
        return listing.split()

    def run_case(self, program: str, case: str) -> None:
        if self.steps.run(f"{program} {case}", 60, f"./{program}", case).passed:
            self.passes.append(program)
        elif shutil.which(SANITIZER[0]) and self.first_failure.acquire(blocking=False):
            self.sanitize(f"memcheck, {case}", f"./{program}", case)

    def sanitize(self, name: str, *command: object) -> None:
        if self.steps.run(name, 90, *SANITIZER, *command).passed:
            self.steps.row(name, "clean")

    def sanitizer_jobs(self) -> list[Job]:
        if not shutil.which(SANITIZER[0]):
            self.steps.row(SANITIZER[0], "skipped: it is not installed")
            return []
        prompt = ",".join(map(str, range(1, 271)))  # past 256 positions, decode splits the context
        run = f"./moe-sched run --device cuda -b 64 -n 3 --temperature 0 --prompt-ids {prompt}"
        commands = {
            "memcheck, every op": "./test_gpu_ops",
            **{tool: f"--tool {tool} {run}" for tool in ("racecheck", "synccheck", "memcheck")},
            "memcheck, host routing": f"{run} --routing host --fuse off",
            "memcheck, expert cache": f"{run} --gpu-memory 4M",
        }
        return [partial(self.sanitize, name, *words.split()) for name, words in commands.items()]

    def check_small(self) -> None:
        jobs = self.sanitizer_jobs() if "sanitize" in self.options.parts else []
        programs = TESTS if "tests" in self.options.parts else []
        cases = {program: self.cases_of(program) for program in programs}
        jobs += [partial(self.run_case, it, case) for it in programs for case in cases[it]]
        run_side_by_side(jobs, self.options.jobs)
        passes = Counter(self.passes)
        for program in programs:
            self.steps.row(program, f"{passes[program]} of {len(cases[program])} passed")

    def run_full_size(self, case: str) -> None:
        test = ("env", f"MOE_TEST_MODEL={self.model('model')}", "./test_gpu_size", case)
        output = self.steps.run(f"full size, {case}", 150, *test).output
        for figures in re.findall(r"^# (.*(?:rows: error|equal bits).*)", output, re.M):
            self.steps.row("full size", figures)

    def check_server(self) -> None:
        serve = ("./moe-sched", "serve", "-m", self.model("model"), "--device", "cuda", "-c", 4096)
        check = (sys.executable, "-B", TOOLS / "check_server.py", *serve, "-np", 8)
        if (result := self.steps.run("server", 90, *check)).passed:
            self.steps.row("server", result.output.strip())

    def check_full_size(self) -> None:
        jobs: list[Job] = [partial(self.run_full_size, it) for it in self.cases_of("test_gpu_size")]
        fit = self.gpu_bytes / (GPU_BYTES_FOR_A_FILE_BYTE * self.model("model").stat().st_size)
        run_side_by_side([*jobs, self.check_server], min(self.options.jobs, int(fit)))

    # ---- Timings ----

    def measure_limits(self) -> tuple[object, ...]:
        """Returns compare_gpu.py's options for decode's share of the bandwidth."""
        if not (result := self.steps.run("limits", 20, "./gpu_limits")).passed:
            return ()
        limits = dict(line.split() for line in result.output.splitlines())
        self.steps.row("copy bandwidth", f"{limits['copy']} GB/s, read plus written")
        grouping = f"{limits['group16']} ms for 16 tokens, {limits['group512']} for 512"
        self.steps.row("grouping, 24 layers", grouping)
        return ("--token-gb", QWEN3_TOKEN_GB, "--copy-gb", limits["copy"])

    def compare(self, part: str, rows: str, *more: object) -> None:
        script = (sys.executable, "-B", "-u", TOOLS / "compare_gpu.py", self.model(part))
        peer = ("--peer", self.options.peer) if self.options.peer else ()
        options = ("--program", PROGRAMS / "moe-sched", "--rows", rows, *peer, *more)
        result = self.steps.run(part, 300, *script, *options, *self.options.compare)
        self.steps.table += ["", f"{part}: {MODELS[MODEL_OF[part]]}", result.output.rstrip()]

    def bench(self, name: str, part: str, options: str, *prefix: str) -> dict[str, float]:
        bench = ("./moe-sched", "bench", "-m", self.model(part), "--device", "cuda", "--json")
        result = self.steps.run(name, 60, *prefix, *bench, *options.split())
        tests = json.loads(result.output) if result.passed else []
        return {test["test"]: test["tokens_per_second"] for test in tests}

    def sweep_constant(self, constant: str, load: str, *values: str) -> None:
        """The other constants keep their defaults. A speed is the geometric mean of the load's."""
        speeds = {}
        for value in values:
            setting = f"{constant}={value}"
            if rates := self.bench(
                setting, "sweep", LOADS[load], "env", f"MOE_CUDA_TUNING={setting}"
            ):
                speeds[value] = statistics.geometric_mean(rates.values())
        if speeds:
            best = max(speeds, key=lambda value: speeds[value])
            each = "; ".join(f"{value}: {speed:.0f}" for value, speed in speeds.items())
            self.steps.row(constant, f"best {best}. Tokens/s in {load}, default first: {each}")

    def time(self, part: str) -> None:
        if part == "compare":
            self.compare(part, "tg128,pp512,pp16000", *self.measure_limits())
        elif part == "offload":
            self.compare(part, "n-cpu-moe,moe-cache")
            self.compare(part, "prompt")
        elif part == "placements":
            for way in ("auto", "on", "off"):
                options = f"-p 512 -n 128 -r 3 -c 2048 --gpu-memory 12G --expert-cache {way}"
                for test, rate in self.bench(f"--expert-cache {way}", part, options).items():
                    self.steps.row(
                        f"{test} in 12 GiB", f"{rate:.0f} tokens/s with --expert-cache {way}"
                    )
        elif part == "schedules":
            self.compare(part, "schedules")
        elif part == "sequences":
            for test, rate in self.bench(part, part, "-p 0 -n 64 -r 3 --parallel 1,8,32").items():
                self.steps.row(test, f"{rate:.0f} tokens/s")
        else:
            constants = self.steps.run("constants", 5, "./gpu_limits", "--constants").output
            for words in map(str.split, constants.splitlines()):
                if self.options.constants.search(words[0]):
                    self.sweep_constant(*words)

    def run(self, scratch: Path) -> None:
        """The timings keep StarPU's measurements apart from those made among other processes."""
        parts = [part for part in PARTS if part in self.options.parts]
        os.environ["STARPU_PERF_MODEL_DIR"] = str(scratch / "tests")
        if not self.find_gpu():
            return
        with ThreadPoolExecutor() as pool:
            one_for_each_model = {MODEL_OF[part]: part for part in parts if part in MODEL_OF}
            writes = pool.map(self.write_model, one_for_each_model.values())
            self.steps.announce("writing the models, and any small tests")
            self.check_small()
            list(writes)
        for part in parts:
            if part not in MODEL_OF or not self.model(part).exists():
                continue
            self.steps.announce(part)
            if part == "model":
                self.check_full_size()
            else:
                os.environ["STARPU_PERF_MODEL_DIR"] = str(self.options.models / "starpu")
                self.time(part)


def absolute(path: str) -> Path:
    return Path(path).resolve()


def pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(error.msg) from error


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "check-gpu", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART")
    add("--peer", type=absolute, help="the folder of llama.cpp's llama-bench and llama-server")
    add("--log", type=absolute, default="check-gpu.log", help="default: %(default)s")
    add("--models", type=absolute, help="a folder that keeps the models for the next run")
    add("--checkout", type=absolute, help="has the small models, for a bundle that lacks them")
    add("--seconds", type=positive, default=470, help="for the whole run; default: %(default)s")
    add("--jobs", type=positive, default=8, help="the most tests at once; default: %(default)s")
    add(
        "--compare",
        type=shlex.split,
        default="",
        help="for compare_gpu.py, as in --compare='--rounds 1'",
    )
    add(
        "--constants",
        type=pattern,
        default="",
        help="a regular expression for the constants to sweep",
    )
    options = parser.parse_intermixed_args()
    options.parts = options.parts or USUAL_PARTS
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part '{min(unknown)}'")
    check_peer(parser, options.peer)
    if options.checkout and not (options.checkout / "demo").is_dir():
        parser.error(f"{options.checkout} is not a checkout of moe-sched")
    for name in ("demo", "tests"):
        data = PROGRAMS / "share" / name
        if not data.exists() and not options.checkout:
            parser.error(
                "this bundle lacks the small models; name moe-sched's source with --checkout"
            )
        if not data.exists():
            data.unlink(missing_ok=True)  # a link to a checkout that has gone
            data.symlink_to(options.checkout / name)
    return options


def main() -> None:
    options = parse()
    options.log.parent.mkdir(parents=True, exist_ok=True)
    steps = Steps(options.log, PROGRAMS, options.seconds)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: steps.stop())
    os.environ["CMOCKA_MESSAGE_OUTPUT"] = "TAP"
    with tempfile.TemporaryDirectory() as scratch:
        options.models = options.models or Path(scratch)
        options.models.mkdir(parents=True, exist_ok=True)
        Check(options, steps).run(Path(scratch))
    steps.announce(f"done; the log is {options.log}")
    table = "\n".join(steps.table)
    with options.log.open("a") as log:
        log.write(f"==== results\n{table}\n")
    print(f"\n{table}")
    sys.exit(1 if steps.failures else 0)


if __name__ == "__main__":
    try:
        main()
    except OSError as error:
        sys.exit(f"check-gpu: {error}")
