"""Closed streams, damaged calibration, bad variables, and a lack of cores, threads or disk."""

import fcntl
import os
import resource
import subprocess
import time

import numpy as np
import pytest
from program import GRAPH, PROGRAM, TINY, call, needs_fxt, refuse, succeed

RUN = ("run", "-m", TINY, "--prompt-ids", "1,2,3", "-n", 4, "--ignore-eos", "--temperature", 0)


@pytest.mark.parametrize("streams", [(0,), (1,), (2,), (0, 1, 2)])
def test_text_for_a_closed_stream_reaches_no_file(streams, tmp_path):
    def close():
        for stream in streams:
            os.close(stream)

    whole, path = tmp_path / "whole.npy", tmp_path / "l.npy"
    succeed(*RUN, "--logits", whole)
    result = call(*RUN, "-c", 99999, "--logits", path, preexec_fn=close)
    if 1 in streams:
        assert (result.returncode, path.exists()) == (1, False)
    else:
        np.testing.assert_array_equal(np.load(path), np.load(whole))


@pytest.mark.parametrize("damage", [lambda data: data[: len(data) // 3], lambda data: data[::-1]])
def test_damaged_calibration_is_measured_afresh(damage, tmp_path):
    run, env = (*RUN, "--sched", "dmdas"), {"STARPU_PERF_MODEL_DIR": str(tmp_path)}
    expected = succeed(*run, env=env).stdout
    files = [path for path in tmp_path.rglob("*") if path.is_file() and "~" not in path.name]
    damaged = {path: damage(path.read_bytes()) for path in files}
    assert {path.parent.name == "bus" for path in files} == {True, False}
    for path, data in damaged.items():
        path.write_bytes(data)
    assert succeed(*run, env=env).stdout == expected
    assert all(path.read_bytes() != data for path, data in damaged.items())


@pytest.mark.parametrize(
    "setting",
    [
        "STARPU_CALIBRATE=yes",
        "STARPU_NCUDA=-1",
        "STARPU_SILENT=on",
        "STARPU_SCHED_BETA=1,5",
        "STARPU_LIMIT_CPU_MEM=4G",
        "STARPU_WORKERS_CPUID=first",
    ],
)
def test_a_bad_starpu_variable(setting, tmp_path):
    name, value = setting.split("=")
    assert name in refuse(*RUN, env={name: value, "TMPDIR": str(tmp_path)})
    assert list(tmp_path.iterdir()) == []


def test_other_variables_with_that_prefix_are_left_alone():
    succeed(*RUN, env={"STARPU_ROOT": "/opt", "STARPU_SCHED_BETA": "1.5", "STARPU_CALIBRATE": "1"})


def test_no_thread_can_be_made(tmp_path):
    def huge_stacks():
        resource.setrlimit(resource.RLIMIT_STACK, (1 << 44, resource.RLIM_INFINITY))

    if resource.getrlimit(resource.RLIMIT_STACK)[1] != resource.RLIM_INFINITY:
        pytest.skip("the limit on stacks cannot be raised")
    message = refuse(*RUN, "-t", 16, env={"TMPDIR": str(tmp_path)}, preexec_fn=huge_stacks)
    assert "threads can be made" in message
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_a_trace_that_does_not_fit_is_removed(tmp_path):
    needs_fxt()
    succeed(*RUN, "-n", 20, "--trace", tmp_path)
    (whole,) = tmp_path.glob("prof_file_*")
    most = whole.stat().st_size // 2
    whole.unlink()

    def small_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (most, most))

    result = call(*RUN, "-n", 20, "--trace", tmp_path, preexec_fn=small_files)
    assert (result.returncode, whole.exists()) == (1, False)
    assert f"cannot write {whole}" in result.stderr


@pytest.mark.parametrize(
    "command", [RUN, (*RUN, "--json"), ("graph", "dot", GRAPH), ("graph", "ops", "--json")]
)
def test_a_full_disk_is_named(command):
    result = call("-c", '"$@" >/dev/full', "sh", PROGRAM, *command, program="sh")
    assert result.returncode == 1
    assert "No space left on device" in result.stderr


def test_what_a_killed_run_left_is_cleared_by_the_next(tmp_path):
    """The first run waits for its output to be read, with a draft and a temporary folder open."""
    env, path = {"TMPDIR": str(tmp_path)}, tmp_path / "l.npy"
    others = {tmp_path / "l.npy.part", tmp_path / "l.npy.old.part", tmp_path / "moe-sched-backup"}
    for other in others:
        other.touch()
    full, out = os.pipe2(0)
    os.write(out, bytes(fcntl.fcntl(out, fcntl.F_SETPIPE_SZ, 4096)))
    command = [PROGRAM, *map(str, RUN), "-t", "1", "--logits", path]
    with subprocess.Popen(command, env=os.environ | env, stdout=out) as first:
        try:
            while len(held := set(tmp_path.iterdir()) - others) < 2:
                assert first.poll() is None
                time.sleep(0.02)
            succeed(*RUN, "--logits", path, env=env)
            assert held <= set(tmp_path.iterdir())
        finally:
            first.kill()
    os.close(full)
    os.close(out)
    succeed(*RUN, "--logits", path, env=env)
    assert set(tmp_path.iterdir()) == others | {path}


def test_a_small_memory_limit_is_stated_in_its_own_units():
    message = refuse(*RUN, "--host-memory", "2K")
    assert "--host-memory" in message
    assert "2.05 kB" in message
