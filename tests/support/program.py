"""Runs moe-sched as a user would."""

import functools
import json
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest
import yaml

ROOT = Path(__file__).resolve().parents[2]
FIXTURES = ROOT / "tests/fixtures"
TINY = FIXTURES / "tiny.gguf"
DEMO = ROOT / "demo/demo.gguf"
GRAPH = ROOT / "graphs/qwen2moe.yaml"
PROGRAM = os.environ.get("MOE_SCHED", str(ROOT / "build/moe-sched"))
BUILD = Path(PROGRAM).parent
IDS = np.load(FIXTURES / "tiny.npz")["ids"]
ARCHITECTURES = sorted(path.stem for path in FIXTURES.glob("architectures/*.gguf"))
EXPORTED = ["gpt-oss", "granitemoe", "granitemoe-shared", "llama", "mixtral", "olmoe", "qwen3moe"]
CONVERTED = [name for name in ARCHITECTURES if name not in EXPORTED]  # by llama.cpp's converter
LIMITS = {"f32": 0.003, "f16": 0.003, "bf16": 0.02, "q8_0": 0.02}  # on the median row's error
KERNEL_SETS = ["scalar", "avx2", "avxvnni", "avx512bw", "avx512", "neon"]
PLACES = [*KERNEL_SETS, "emulated", "gpu"]
# run-test.sh hides the GPUs from most files, and leaves their list here.
HIDDEN_GPUS = os.environ.get("MOE_TEST_GPUS")
WITH_GPU = {} if HIDDEN_GPUS is None else {"CUDA_VISIBLE_DEVICES": HIDDEN_GPUS}
LAUNCH = ("--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--quiet")
LOCAL = ("--mca", "pml", "ob1", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo")


def built(name):
    """The path of something that `make check` makes only in a build with CUDA."""
    if "this build has no CUDA" in system_info():
        pytest.skip("this build has no CUDA")
    path = BUILD / name
    assert path.exists(), f"this build has CUDA, but no {name}; `make check` builds it"
    return path


def outside(variable):
    """Something from outside the project, which a variable must point to."""
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


def architecture(name):
    return FIXTURES / f"architectures/{name}.gguf"


def transformers_logits(name):
    """Returns ids and their logits."""
    saved = np.load(architecture(name).with_suffix(".npz"))
    return saved["ids"], saved["logits"].astype(np.float32)


@functools.cache
def system_info():
    return succeed("info", env={"CUDA_VISIBLE_DEVICES": "-1"}).stdout


@functools.cache
def has_gpu():
    return "GPU memory" in succeed("info", env=WITH_GPU).stdout


@functools.cache
def kernel_sets_here():
    """The sets that this processor runs, which the refusal of an unknown set lists."""
    message = refuse("info", env={"MOE_SCHED_ISA": "unknown"}, status=2)
    return re.search(r"that run here are (\w+(, \w+)*)", message)[1].split(", ")


def emulated(**settings):
    """The options of `call` that run on the emulated GPU. `gpus=2` sets MOE_EMU_GPUS, and so on."""
    env = {f"MOE_EMU_{name.upper()}": str(value) for name, value in settings.items()}
    return {"program": built("moe-sched-emu")} | ({"env": env} if env else {})


def on(place):
    """The options of `call` that run on a kernel set, or on a GPU."""
    if place == "emulated":
        return emulated()
    if place == "gpu" and not has_gpu():
        pytest.skip("there is no GPU")
    if place == "gpu":
        return {"env": WITH_GPU}
    if place not in kernel_sets_here():
        pytest.skip(f"this processor has no {place}")
    return {"env": {"MOE_SCHED_ISA": place, "CUDA_VISIBLE_DEVICES": "-1"}}


def call(*arguments, program=PROGRAM, env=None, stdin=b"", **options):
    """Text comes back strictly decoded, so anything but UTF-8 fails the test."""
    result = subprocess.run(
        [program, *map(str, arguments)],
        input=stdin,
        capture_output=True,
        env=os.environ | (env or {}),
        timeout=300,
        check=False,
        **options,
    )
    result.stdout, result.stderr = result.stdout.decode(), result.stderr.decode()
    return result


def needs_mpi():
    if "with MPI" not in system_info():
        pytest.skip("this build has no MPI")


def needs_fxt():
    if "with FxT" not in system_info():
        pytest.skip("this StarPU has no FxT")


def needs_own_starpu():
    if not (ROOT / ".deps/starpu").exists():
        pytest.skip("this build's StarPU is the system's")


def launch(*commands, program=PROGRAM, network=LOCAL):
    """mpirun's arguments for a rank with each command."""
    words = [word for command in commands for word in (":", "-n", 1, program, *command)]
    return [*LAUNCH, *network, *words[1:]]


def on_ranks(*commands, program=PROGRAM, **options):
    needs_mpi()
    return call(*launch(*commands, program=program), program="mpirun", **options)


def succeed(*arguments, **options):
    result = call(*arguments, **options)
    assert result.returncode == 0, result.stderr
    return result


def refuse(*arguments, status=1, **options):
    return message_of(call(*arguments, **options), status)


def message_of(result, status=1):
    """Returns the one message of a refusal."""
    assert result.returncode == status, result.stderr
    lines = [line for line in result.stderr.splitlines() if "using the demo model" not in line]
    assert len(lines) == 1, result.stderr
    assert lines[0].startswith("moe-sched: ")
    assert result.stdout == ""
    return lines[0]


def json_of(*arguments, **options):
    return json.loads(succeed(*arguments, **options).stdout)


def run_json(*arguments, **options):
    return json_of("run", "--json", *arguments, **options)


def bench(*arguments, rounds=1):
    return json_of("bench", "--json", "-r", rounds, *arguments)


def read_yaml(path):
    return yaml.safe_load(path.read_text())


def write_yaml(path, content):
    path.write_text(yaml.safe_dump(content, sort_keys=False))
    return path


def resized_shape(name, sizes):
    """An installed shape for `synth`, in which each number that is a key of `sizes` is replaced."""

    def resized(value):
        if isinstance(value, dict):
            return {key: resized(item) for key, item in value.items()}
        return list(map(resized, value)) if isinstance(value, list) else sizes.get(value, value)

    return resized(read_yaml(ROOT / f"data/shapes/{name}.yaml"))


def tokenize(model, text):
    data = text if isinstance(text, bytes) else text.encode()
    return json_of("tokenize", "-m", model, "-f", "-", stdin=data)


def listed(ids):
    return ",".join(map(str, ids))


def logits(model, *arguments, ids=IDS, **options):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "logits.npy")
        prompt = ("--prompt-ids", listed(ids), "-n", 0, "--temperature", 0)
        succeed("run", "-m", model, *prompt, "--logits", path, *arguments, **options)
        result = np.load(path)
    assert np.isfinite(result).all()
    return result


def row_errors(ours, reference):
    assert ours.shape == reference.shape
    return np.linalg.norm(ours - reference, axis=1) / np.linalg.norm(reference, axis=1)


def assert_agrees(ours, reference, limit, flips=None):
    """The median row must be within `limit`, and every row within four times that.

    `flips` has, for each row, the margin at which a router chose other experts than the reference
    did; see oracle.py. A margin within the row's bound is a near tie, and excuses the row. Later
    rows attend to that one, so their bound grows by a quarter of its error."""
    errors = row_errors(ours, reference)
    print(f"row error: median {np.median(errors):.2g}, largest {errors.max():.2g}")
    assert np.isfinite(errors).all()
    assert np.median(errors) <= limit
    inherited = 0
    for row, error in enumerate(errors):
        bound, margin = 4 * limit + inherited, np.inf if flips is None else flips[row]
        if error > bound:
            assert margin <= bound, f"row {row} is off by {error:.2g}, and has no near tie"
            print(f"row {row}, with error {error:.2g}, follows a near tie of {margin:.2g}")
            inherited = max(inherited, error / 4)


def assert_same_bits(ours, reference):
    np.testing.assert_array_equal(ours.view(np.uint32), reference.view(np.uint32))
