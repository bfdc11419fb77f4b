"""Models that are larger than the memory that a run may count on."""

import bisect
import functools
import itertools
import json
import os
import shutil

import numpy as np
import pytest
from oracle import assert_matches_cpu, recording
from program import (
    ARCHITECTURES,
    DEMO,
    architecture,
    assert_same_bits,
    emulated,
    json_of,
    listed,
    logits,
    on_ranks,
    resized_shape,
    run_json,
    succeed,
    write_yaml,
)
from traces import task_events, worker_names

RUN = ("--device", "cpu", "-c", 64, "-b", 8)
IDS = list(range(5, 30))


def uncached(model, tmp_path):
    path = shutil.copy(model, tmp_path / "m.gguf")
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def test_info_says_when_experts_are_paged():
    assert "paging" not in succeed("info", *RUN).stdout
    text = succeed("info", *RUN, "--host-memory", "2M").stdout
    assert "experts are read as they are chosen" in text
    assert "0.00 MB stay" not in text


@pytest.mark.parametrize("memory", ["2M", "600K"])
@pytest.mark.parametrize("routing", ["device", "host", "dense"])
def test_paging_changes_no_bit(routing, memory, tmp_path):
    run = (*RUN, "-n", 8, "--ignore-eos")
    paged = ("--routing", routing, "--host-memory", memory)
    assert "paging" in succeed("info", *RUN, *paged).stdout
    ours = logits(uncached(DEMO, tmp_path), *run, *paged, ids=IDS)
    assert_same_bits(ours, logits(DEMO, *run, ids=IDS))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture_can_be_paged(name, tmp_path):
    model = architecture(name)
    paged = ("-b", 2, "--host-memory", model.stat().st_size)
    assert "paging" in succeed("info", "-m", model, *RUN, *paged).stdout
    ours = logits(uncached(model, tmp_path), *RUN, *paged, ids=IDS)
    assert_same_bits(ours, logits(model, *RUN, ids=IDS))


def memory_for(slots, *arguments, model=DEMO, **options):
    """The least --host-memory at which the cache has that many slots."""

    def slots_at(memory):
        asked = ("info", "--json", "-m", model, *arguments, "--host-memory", memory)
        shown = json_of(*asked, **options)["memory"]
        return shown["slots"] if shown["paged"] else np.inf

    memory = bisect.bisect_left(range(64 << 20), slots, lo=1, key=slots_at)
    assert slots_at(memory) == slots
    return memory


LONG_IDS = list(range(5, 105))
LONG = ("-c", 128, "-b", 48, "--speculate", "off")  # such a chunk reads the next layer ahead
REPLY = ("--prompt-ids", listed(LONG_IDS), "-n", 12, "--ignore-eos", "--temperature", 0)


def answer(*arguments, model=DEMO, **options):
    return run_json("-m", model, *REPLY, "--logprobs", 20, *LONG, *arguments, **options)


@functools.cache
def right_logprobs():
    return answer()["logprobs"]


@pytest.mark.parametrize("slots", [3, 5, 9, 16, 22])
def test_every_size_of_cache_gives_the_same_bits(slots):
    memory = ("--host-memory", memory_for(slots, *LONG))
    ways = [(), ("--overlap", "off"), ("--sched", "dmdas", "-t", 3), ("-t", 1, "--fuse", "off")]
    for way in ways:
        result = answer(*memory, *way)
        assert result["logprobs"] == right_logprobs()
        assert result["paging"]["read_bytes"] > 0


def test_the_cache_holds_at_least_one_tokens_experts_and_otherwise_keeps_the_bound():
    for memory in range(1_600_000, 4_000_000, 400_000):
        shown = json_of("info", "--json", *LONG, "--host-memory", memory)["memory"]
        parts = ("resident_weight", "kv_cache", "buffer", "expert_cache")
        assert shown["slots"] == 2 or sum(shown[f"{it}_bytes"] for it in parts) <= memory
        assert shown["slots"] >= 2


def test_chunks_grow_unless_their_size_is_given(tmp_path):
    model, narrow = tmp_path / "m.gguf", {2048: 256, 768: 256, 4096: 512, 32: 4, 151936: 1024}
    shape = write_yaml(tmp_path / "shape.yaml", resized_shape("qwen3-30b-a3b", narrow))
    succeed("synth", "--shape", shape, "--type", "q4_0", "-o", model)
    asked = ("info", "--json", "-m", model, "--device", "cpu", "-c", 2048, "--kv-type", "q8_0")

    def sizes(*arguments):
        options = json_of(*asked, *arguments)["setup"]["options"]
        return options["batch_size"], options["pipeline_depth"]

    assert sizes("-t", 2) == (512, 2)
    assert sizes("-t", 2, "--host-memory", "640M") == (1024, 1)
    assert sizes("-t", 2, "--host-memory", "640M", "-b", 64) == (64, 1)


def test_a_trace_has_a_row_of_reads_that_add_up(tmp_path):
    memory = ("--host-memory", memory_for(16, *LONG))
    result = answer(*memory, "--profile", "--trace", tmp_path, "--no-fxt")
    workers = worker_names(tmp_path)
    reads = sorted((e for e in task_events(tmp_path) if e["name"] == "read"), key=lambda e: e["ts"])
    assert {workers[read["tid"]] for read in reads} == {"disk"}
    assert sum(read["args"]["bytes"] for read in reads) == result["paging"]["read_bytes"]
    assert all(a["ts"] + a["dur"] <= b["ts"] + 1e-3 for a, b in itertools.pairwise(reads))
    assert result["profile"]["decode"]["workers"][-1]["name"] == "disk"


def test_a_replay_gives_the_runs_own_counts(tmp_path):
    """A run starts with its cache empty, and a replay with it full. A quarter soon forgets that."""
    memory = ("--host-memory", memory_for(8, *LONG))
    ran = answer(*memory, "--profile", "--trace", tmp_path, "--no-fxt")["profile"]["decode"]
    played = json_of("replay", tmp_path / "routing.csv", "--resident", 25, "--paging", "--json")
    assert played[0]["decode"]["hits"] + played[0]["decode"]["misses"] == 11 * 4 * 2
    assert abs(played[0]["decode"]["misses"] - ran["paging"]["misses"]) <= 2


@pytest.mark.slow
def test_each_rank_has_its_own_cache():
    command = ("run", "--json", *REPLY, "--logprobs", 20, *LONG, "--host-memory", "2500K")
    result = on_ranks(command, command)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout)["logprobs"] == right_logprobs()
    assert json.loads(result.stdout)["paging"]["misses"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("slots", [3, 20])
@pytest.mark.parametrize("cpu_multiply", [0.01, 1e5])
def test_a_gpus_cache_fills_from_the_one_in_ram(slots, cpu_multiply, tmp_path):
    """With a slow CPU a chunk's misses are uploaded, and with a fast one they stay there."""
    speeds = f"cpu-read=1000,cpu-multiply={cpu_multiply},gpu-read=1000,gpu-multiply=1e5,bus=1000"
    on_gpu = ("--gpu-memory", 4_400_000, "--expert-cache", "on", "--speeds", speeds, *LONG)
    succeed("run", "-n", 0, **emulated())  # StarPU measures the bus
    memory = ("--host-memory", memory_for(slots, *on_gpu, **emulated()) + 500_000)  # for the logits
    result = run_json(*REPLY, *recording(tmp_path), *on_gpu, *memory, **emulated())
    assert_matches_cpu(tmp_path, 0.02, DEMO, LONG_IDS + result["tokens"][:-1], decoded=11)
    assert result["expert_cache"]["hits"] > 0
    assert result["paging"]["misses"] > 0
