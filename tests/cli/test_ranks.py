"""Layers split over several ranks of this machine."""

import functools
import json
import os
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from gguf_file import Gguf
from oracle import assert_matches_cpu, recording
from processes import children_of, is_running
from program import (
    ARCHITECTURES,
    DEMO,
    LAUNCH,
    PROGRAM,
    TINY,
    architecture,
    assert_same_bits,
    emulated,
    launch,
    listed,
    logits,
    message_of,
    needs_fxt,
    needs_mpi,
    on_ranks,
    refuse,
    succeed,
)
from traces import task_events, worker_names

pytestmark = pytest.mark.slow

IDS = list(range(40, 77))
CPU = ("--device", "cpu")
DECODE = ("-n", 5, "--ignore-eos")


@pytest.fixture(autouse=True)
def _needs_mpi():
    needs_mpi()


def logits_run(path, model, *arguments):
    prompt = ("--prompt-ids", listed(IDS), "--temperature", 0)
    return ("run", "-m", model, *prompt, "--logits", path, *arguments)


def logits_on(ranks, tmp_path, model, *arguments, **options):
    result = on_ranks(*[logits_run(tmp_path / "l.npy", model, *arguments)] * ranks, **options)
    assert result.returncode == 0, result.stderr
    return np.load(tmp_path / "l.npy")


def refusal(*commands, status=1):
    return message_of(on_ranks(*commands), status)


@pytest.mark.parametrize(
    ("ranks", "schedule"),
    [
        (2, ("-b", 8)),
        (2, ("-b", 5, "--split", "3,1", "--routing", "host")),
        (2, ("-b", 1, "--pipeline-depth", 7, "--fuse", "off")),
        (3, ("-b", 4, "--split", "1,2,1")),
        (3, ("-b", 16, "--pipeline-depth", 0, "--overlap", "off")),
        (4, ("--sched", "eager", "--routing", "dense")),
    ],
)
def test_ranks_change_no_bit(ranks, schedule, tmp_path):
    ours = logits_on(ranks, tmp_path, DEMO, *CPU, *DECODE, *schedule)
    assert_same_bits(ours, logits(DEMO, *CPU, *DECODE, ids=IDS))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture_runs_on_two_ranks(name, tmp_path):
    ours = logits_on(2, tmp_path, architecture(name), *CPU, *DECODE, "-b", 8)
    assert_same_bits(ours, logits(architecture(name), *CPU, *DECODE, ids=IDS))


@pytest.mark.parametrize("memory", ["1G", "1100K"])
def test_each_rank_uses_its_gpu(memory, tmp_path):
    run = ("-b", 8, "-n", 1, "--device", "cuda", "--gpu-memory", memory)
    logits_on(2, tmp_path, DEMO, *run, *recording(tmp_path), **emulated())
    assert_matches_cpu(tmp_path, 0.02, DEMO, IDS)


def test_rank_0_alone_reads_and_writes():
    run = ("run", *CPU, "-f", "-", "-n", 20, "--seed", 3, "-b", 3)
    text = b"It is a truth universally acknowledged"
    result = on_ranks(run, run, stdin=text)
    assert result.stdout == succeed(*run, stdin=text).stdout
    assert result.stderr.count("demo model") == 1
    for command in (("tokenize", "-p", "a b"), ("run", "--help")):
        assert on_ranks(command, command).stdout == succeed(*command).stdout


def test_perplexity_and_bench():
    score = ("perplexity", *CPU, "-f", __file__, "-c", 64, "-b", 16, "--chunks", 3, "--json")
    spread, alone = (json.loads(each.stdout) for each in (on_ranks(score, score), succeed(*score)))
    assert [len(each.pop("setup")["rank_layers"]) for each in (spread, alone)] == [2, 1]
    assert spread == alone
    bench = ("bench", *CPU, "-p", 6, "-n", 2, "-r", 1, "--json")
    assert [test["test"] for test in json.loads(on_ranks(bench, bench).stdout)] == ["pp6", "tg2"]
    cases = json.loads(on_ranks(*[(*bench, "--schedules", "-b", 2)] * 2).stdout)
    assert [case["identical"] for case in cases] == [True] * 8


def test_the_split_follows_memory_and_cores_are_shared():
    text = on_ranks(("info", *CPU, "--host-memory", "30M"), ("info", "--host-memory", "10M")).stdout
    assert "rank 0\n  layers           0 to 2" in text
    assert "rank 1\n  layers           3 to 3" in text
    cores = int(succeed("info").stdout.split("cores")[1].split()[0])
    assert f"cores            {max(cores // 2, 1)}\n" in text


def test_info_says_which_rank_pages():
    info = ("info", *CPU, "--split", "1,3", "-c", 64, "-b", 8)
    first, second = on_ranks(info, (*info, "--host-memory", "1M")).stdout.split("rank 1\n")
    assert ("paged" in first, "paged" in second) == (False, True)


@pytest.mark.parametrize("small", [0, 1])
def test_any_ranks_gpu_can_shrink_the_batch(small, tmp_path):
    ids = list(range(261))
    run = ("run", "--prompt-ids", listed(ids), "-n", 0, *recording(tmp_path))
    devices = [CPU, CPU]
    devices[small] = ("--device", "cuda", "--gpu-memory", "3M")
    result = on_ranks(*[(*run, *device) for device in devices], **emulated())
    assert result.returncode == 0, result.stderr
    assert "the CPU is used" not in result.stderr
    assert_matches_cpu(tmp_path, 0.02, DEMO, ids)


def test_chat():
    chat, lines = ("chat", *CPU, "-n", 5, "--seed", 1), b"She was\nAnd then\n"
    assert on_ranks(chat, chat, stdin=lines).stdout == succeed(*chat, stdin=lines).stdout


def test_a_trace_drops_the_files_of_an_earlier_run_on_more_ranks(tmp_path):
    needs_fxt()
    run = ("run", *CPU, "-n", 1, "--trace", tmp_path)
    for ranks in (3, 2, 1):
        assert on_ranks(*[run] * ranks).returncode == 0
        assert len(list(tmp_path.glob("prof_file_*"))) == ranks


def test_a_bad_split_is_refused():
    assert "there are 3 ranks, but" in refusal(*[("run", "-m", TINY, "-p", "a")] * 3)
    assert "the split has 3 shares" in refusal(*[("run", "--split", "1,1,1")] * 2, status=2)
    assert "at least 1" in refusal(*[("run", "--split", "4,0")] * 2, status=2)
    assert "the number of ranks is 1" in refuse("run", "--split", "1,1", status=2)


@pytest.mark.parametrize(
    ("other", "message", "status"),
    [
        (("-m", TINY), "its model", 1),
        (("-m", "missing.gguf"), "missing.gguf", 1),
        (("--set", "top_k=1"), "its graph", 1),
        (("-b", 3), "its batch size", 2),
        (("--no-such-option",), "unknown option", 2),
        (("--host-memory", "1K"), "all that --host-memory allows", 1),
    ],
)
def test_a_rank_that_differs_or_fails_ends_all_with_one_message(other, message, status):
    line = refusal(("run", *CPU), ("run", *CPU, *other), status=status)
    assert line.startswith("moe-sched: rank 1, on ")
    assert message in line


def test_a_model_that_differs_in_one_weight_is_noticed(tmp_path):
    model = Gguf.read(TINY)
    first = model.write(tmp_path / "a.gguf")
    model.tensors["blk.1.attn_v.weight"].flat[100] += 1
    runs = [("run", "-m", path, "-p", "a") for path in (first, model.write(tmp_path / "b.gguf"))]
    assert "its model" in refusal(*runs)


@pytest.mark.parametrize("layer", [0, 1])
def test_a_nan_on_any_rank_names_its_layer(layer, tmp_path):
    model = Gguf.read(TINY)
    model.tensors[f"blk.{layer}.ffn_gate_inp.weight"].flat[3] = np.nan
    run = logits_run(tmp_path / "l.npy", model.write(tmp_path / "m.gguf"), *CPU, "-b", 4)
    line = refusal(run, run)
    assert f"layer {layer}, stage 'router'" in line
    assert ("rank 1" in line) == (layer == 1)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
@pytest.mark.parametrize("victim", [0, 1])
def test_killing_a_rank_ends_the_others(victim, how):
    run = ("run", *CPU, "-n", 1000000, "-c", 100000, "--ignore-eos")
    command = ["mpirun", *map(str, launch(run, run))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as mpirun:
        try:
            assert mpirun.stdout.read(10)
            children = children_of(mpirun.pid)
            os.kill(children[victim], how)
            mpirun.communicate(timeout=30)
        finally:
            mpirun.terminate()
    assert mpirun.returncode != 0
    deadline = time.monotonic() + 30
    while any(is_running(child) for child in children):
        assert time.monotonic() < deadline
        time.sleep(0.1)


def test_one_trace_holds_all_ranks(tmp_path):
    run = logits_run(tmp_path / "l.npy", DEMO, *CPU, *DECODE, "-b", 4, "--trace")
    result = on_ranks(*[(*run, tmp_path / "two", "--profile", "--json")] * 2)
    succeed(*run, tmp_path / "one")
    ranks = {tid: int(name.split()[1]) for tid, name in worker_names(tmp_path / "two").items()}
    tasks = [event for event in task_events(tmp_path / "two") if "layer" in event["args"]]
    layers = {(ranks[task["tid"]], task["args"]["layer"]) for task in tasks}
    assert layers == {(0, 0), (0, 1), (1, 2), (1, 3)}
    first = [task for task in tasks if task["args"]["batch"] == 0]
    handed_over = max(task["ts"] for task in first if ranks[task["tid"]] == 0)
    assert all(task["ts"] > handed_over for task in first if ranks[task["tid"]] == 1)
    own = sorted((task["ts"], task["args"]["batch"]) for task in tasks if ranks[task["tid"]] == 0)
    assert [batch for _, batch in own] == sorted(batch for _, batch in own)
    one, two = ((tmp_path / name / "routing.csv").read_text().split() for name in ("one", "two"))
    assert sorted(one) == sorted(two)
    assert json.loads(result.stdout)["profile"]["decode"]["layer_gaps"]["count"] == 4 * 3
    if "StarVZ" in result.stderr and "no FxT" not in result.stderr:
        assert len(list(tmp_path.glob("two/prof_file_*"))) == 2


@pytest.fixture
def two_hosts():
    """Network namespaces of this test's own, joined by a virtual cable."""
    names = [f"moe{os.getpid()}{side}" for side in "ab"]
    ip = shutil.which("ip", path=os.environ["PATH"] + ":/usr/sbin:/sbin")
    run = functools.partial(subprocess.run, capture_output=True, check=False)
    steps = [f"netns add {name}" for name in names]
    steps.append(f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}")
    for number, name in enumerate(names, 1):
        steps.append(f"-n {name} address add 192.0.2.{number}/24 dev wire")
        steps += [f"-n {name} link set {device} up" for device in ("wire", "lo")]
    try:
        if not ip or any(run([ip, *step.split()]).returncode for step in steps):
            pytest.skip("network namespaces cannot be made here")
        yield ip, names
    finally:
        for name in names if ip else []:
            run([ip, "netns", "delete", name])


def test_two_hosts_over_tcp(two_hosts, tmp_path):
    ip, (here, there) = two_hosts
    shell = tmp_path / "remote-shell"
    shell.write_text(
        f"#!/bin/sh\nshift\nexec {ip} netns exec {there} "
        'unshare --uts sh -c "hostname other-host; $*"\n'
    )
    shell.chmod(0o755)
    network = ["--host", "192.0.2.1,192.0.2.2", "--mca", "plm_rsh_agent", shell]
    network += ["--mca", "pml", "ob1", "--mca", "btl", "self,tcp"]
    network += ["--mca", "btl_tcp_if_include", "wire", "--mca", "oob_tcp_if_include", "wire"]
    run = logits_run(tmp_path / "l.npy", DEMO, *CPU, *DECODE, "-b", 8, "-t", 1)
    inside = functools.partial(succeed, "netns", "exec", here, program=ip)
    inside("mpirun", *LAUNCH, *network, "-n", 2, PROGRAM, *run)
    assert_same_bits(np.load(tmp_path / "l.npy"), logits(DEMO, *CPU, *DECODE, ids=IDS))
    sent = int(inside("cat", "/sys/class/net/wire/statistics/tx_bytes").stdout)
    assert len(IDS) * 128 * 4 < sent < DEMO.stat().st_size / 10
