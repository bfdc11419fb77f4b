"""Models that are larger than the emulated GPUs' budgets."""

import functools
import json
import re

import numpy as np
import pytest
from gguf_file import U32, Gguf
from oracle import assert_matches_cpu, recording
from program import (
    CONVERTED,
    DEMO,
    EXPORTED,
    GRAPH,
    ROOT,
    TINY,
    architecture,
    assert_same_bits,
    emulated,
    listed,
    logits,
    refuse,
    run_json,
    succeed,
    tokenize,
)
from traces import task_events, worker_names

pytestmark = pytest.mark.slow

EVERY_LAYER = ("--expert-cache", "on")
# At these speeds every missing expert with more than one token is uploaded.
SLOW_CPU = ("--speeds", "cpu-read=1000,cpu-multiply=0.01,gpu-read=1000,gpu-multiply=1e5,bus=1000")
UPLOADS = (*EVERY_LAYER, *SLOW_CPU)
SIZES = ("-c", 48, "-b", 8)


@functools.cache
def calibrated(gpus=1):
    """StarPU measures the bus on a first run, with a buffer larger than these budgets."""
    options = emulated(gpus=gpus)
    succeed("run", "-n", 0, "--gpu-memory", "8G" if gpus == 1 else "3M", *SIZES, **options)
    return options


def within(budget, gpus=1):
    """An allocation past the budget fails."""
    return calibrated(gpus) | emulated(gpus=gpus, usable_bytes=budget)


def placement(model, budget, *arguments, gpus=1):
    asked = ("info", "-m", model, "--gpu-memory", budget, *SIZES, *arguments)
    return succeed(*asked, **calibrated(gpus)).stdout.split("\nrun\n")[1]


def kind_of(text):
    if "all on the" in text:
        return "nothing" if "all on the CPU" in text else "everything"
    if "at a time" in text:
        return "cache"
    return "resident" if " 1 on the CPU" in text else "some layers"


def uses_cache(model, budget):
    """More memory can mean no cache, since dense weights take it first."""
    run = ("-m", model, "--prompt-ids", "1,2,3", "-n", 1, "--logits", "/dev/null", *SIZES)
    run += EVERY_LAYER
    return run_json(*run, "--gpu-memory", budget, **calibrated())["expert_cache"]["misses"] > 0


@functools.cache
def caching_budget(model):
    """One at which a cache has room for several experts, but not for most."""
    for budget in np.geomspace(model.stat().st_size / 3, 8e6, 100).astype(int):
        found = re.search(r"(\d+) of (\d+) at a time", placement(model, budget, *EVERY_LAYER))
        roomier = budget + 40000  # for every row's logits
        if found and 3 <= int(found[1]) < int(found[2]):
            return roomier if uses_cache(model, roomier) else budget
    pytest.fail("no budget gives a cache")


@functools.cache
def prompt():
    return tokenize(DEMO, (ROOT / "LICENSE").read_text())[:30]


def check_against_cpu(tmp_path, *arguments, model=DEMO, ids=None, sizes=SIZES, **options):
    ids = list(ids or prompt())
    run = ("run", "--json", "-m", model, "--prompt-ids", listed(ids), "-n", 9, "--ignore-eos")
    result = succeed(*run, *recording(tmp_path), *sizes, *arguments, **options)
    answer = json.loads(result.stdout)
    assert_matches_cpu(tmp_path, 0.02, model, ids + answer["tokens"][:-1], decoded=8)
    return answer["expert_cache"], result.stderr


BUDGETS = [0, 500_000, 900_000, 1_300_000, 1_800_000, 2_600_000, 4_000_000, 9_000_000]


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_budgets_span_every_kind_of_placement(gpus):
    kinds = {kind_of(placement(DEMO, budget, gpus=gpus)) for budget in BUDGETS}
    assert kinds >= {"nothing", "cache", "everything"} | ({"resident"} if gpus == 2 else set())


@pytest.mark.parametrize("budget", BUDGETS)
@pytest.mark.parametrize("gpus", [1, 2])
def test_logits_agree_within_every_budget(gpus, budget, tmp_path):
    asked = ("--device", "cuda", "--gpu-memory", budget, "--seed", 1, *UPLOADS)
    _, messages = check_against_cpu(tmp_path, *asked, **within(budget, gpus))
    assert "the GPU failed" not in messages


def with_wide_experts(name, folder):
    """A fixture whose experts are most of it, with the bytes that they take."""
    model, total = Gguf.read(architecture(name)), 0
    for tensor, values in model.tensors.items():
        if tensor.endswith("_exps.weight"):
            wide = (
                np.repeat(values / 8, 8, axis=2)
                if "down" in tensor
                else np.repeat(values, 8, axis=1)
            )
            model.tensors[tensor], total = wide, total + wide.nbytes
    return model.write(folder / "wide.gguf"), total


@pytest.mark.parametrize("name", CONVERTED)
def test_each_newer_architecture_agrees_when_it_is_offloaded(name, tmp_path):
    model, expert_bytes = with_wide_experts(name, tmp_path)
    asked = ("-ngl", 1)
    if expert_bytes:
        rest = placement(model, "1G", "--cpu-moe").split("GPU 0")[1]
        budget = 1e6 * sum(map(float, re.findall(r"([\d.]+) MB", rest))) + 0.6 * expert_bytes
        asked = ("--gpu-memory", int(budget), "--seed", 1, *UPLOADS)
    counts, _ = check_against_cpu(tmp_path, *asked, model=model, ids=range(5, 35), **calibrated())
    assert min(counts.values()) > 0 or not expert_bytes


@pytest.mark.parametrize("name", EXPORTED)
def test_each_architecture_agrees_with_a_cache(name, tmp_path):
    model = architecture(name)
    if name == "llama":
        assert "at a time" not in placement(model, model.stat().st_size)
        return
    asked = ("--gpu-memory", caching_budget(model), "--seed", 1, *UPLOADS)
    counts, _ = check_against_cpu(tmp_path, *asked, model=model, ids=range(5, 35), **calibrated())
    assert min(counts.values()) > 0


@pytest.mark.parametrize("way", [(), ("--sched", "lws"), ("--pipeline-depth", 1, "--fuse", "off")])
def test_chunks_that_read_ahead_agree(way, tmp_path):
    """Each expert is expected to get 12 tokens of a chunk."""
    ids = tokenize(DEMO, (ROOT / "LICENSE").read_text())[:100]
    asked = ("--gpu-memory", 4_400_000, "--seed", 1, *UPLOADS, *way)
    sizes = ("-c", 128, "-b", 48)
    counts, _ = check_against_cpu(tmp_path, *asked, ids=ids, sizes=sizes, **calibrated())
    assert min(counts.values()) > 0


def test_measured_costs_give_the_same_answer(tmp_path):
    asked = ("--gpu-memory", caching_budget(DEMO), "--seed", 1, *EVERY_LAYER)
    assert check_against_cpu(tmp_path, *asked, **calibrated())[0]["misses"] > 0


@pytest.mark.parametrize("way", [("--expert-cache", "off"), ("--routing", "dense")])
def test_whole_layers_need_no_cache_and_always_give_the_same_bits(way, tmp_path):
    asked = ("--gpu-memory", 3_500_000, *way)
    assert "at a time" not in placement(DEMO, 3_500_000, *way)
    counts, _ = check_against_cpu(tmp_path, *asked, "--seed", 1, **within(3_500_000))
    assert counts == {"hits": 0, "misses": 0, "uploaded_bytes": 0}
    run = functools.partial(logits, DEMO, *asked, *SIZES, ids=prompt(), **calibrated())
    assert_same_bits(run(), run("--sched", "eager", "--fuse", "off"))


def whole_experts(model, budget, *arguments, gpus=1):
    """How many experts are in whole layers beside a cache."""
    shown = placement(model, budget, *arguments, gpus=gpus)
    assert "at a time" in shown
    return sum(map(int, re.findall(r"(\d+) in whole layers", shown)))


def test_the_speeds_choose_whole_layers_unless_the_option_does():
    """The demo's experts take far less time than a trip to the host, but not on SLOW_CPU."""
    budget = 2_600_000
    assert whole_experts(DEMO, budget) == whole_experts(DEMO, budget, "--expert-cache", "auto") > 0
    assert whole_experts(DEMO, budget, *SLOW_CPU) == 0
    assert whole_experts(DEMO, budget, *EVERY_LAYER) == 0
    assert whole_experts(DEMO, budget, "--routing", "host") == 0
    assert "which stay" in placement(DEMO, budget, "--expert-cache", "off", *SLOW_CPU)
    assert "on or off, or auto" in refuse("info", "--expert-cache", "yes", status=2)


@pytest.mark.parametrize("way", [(), ("--fuse", "off"), ("--pipeline-depth", 0)])
@pytest.mark.parametrize(("gpus", "budget"), [(1, 2_600_000), (2, 1_800_000)])
def test_whole_layers_beside_a_cache_agree(gpus, budget, way, tmp_path):
    assert whole_experts(DEMO, budget, gpus=gpus) > 0
    asked = ("--gpu-memory", budget, "--seed", 1, *way)
    counts, _ = check_against_cpu(tmp_path, *asked, **within(budget, gpus))
    assert counts["misses"] > 0


def test_a_failed_allocation_gives_a_smaller_cache_or_an_error(tmp_path):
    asked = ("--gpu-memory", 3_000_000, "--seed", 1, *UPLOADS)
    counts, messages = check_against_cpu(tmp_path, *asked, **within(2_200_000))
    assert re.search(r"out of memory; the expert cache of GPU 0 holds \d+ experts, not", messages)
    assert counts["hits"] > 0
    assert "out of memory" in refuse("run", *asked, *SIZES, **within(300_000))


def graph_with(tmp_path, **devices):
    text = GRAPH.read_text()
    for op, device in devices.items():
        text = re.sub(rf"\{{op: {op},", f"{{op: {op}, device: {device},", text)
        text = re.sub(rf"(?m)^( +)op: {op}$", rf"\1op: {op}\n\1device: {device}", text)
    (tmp_path / "g.yaml").write_text(text)
    return "-g", tmp_path / "g.yaml"


@pytest.mark.parametrize("op", ["attention", "rmsnorm", "router", "routed_experts", "linear"])
def test_a_stage_can_be_kept_on_the_cpu(op, tmp_path):
    graph = graph_with(tmp_path, **{op: "cpu"})
    stages = 1 + {"rmsnorm": 9, "linear": 1}.get(op, 4)  # with the input
    assert f" {stages} on the CPU" in placement(DEMO, "1G", *graph)
    check_against_cpu(tmp_path, *graph, "--seed", 1, **calibrated())


def test_a_stage_that_asks_for_cuda_gets_it_or_an_error(tmp_path):
    graph = graph_with(tmp_path, routed_experts="cuda")
    assert "do not fit" in refuse("run", *graph, "--gpu-memory", "1M", **calibrated())
    assert "asks for CUDA" in refuse("run", *graph, env={"CUDA_VISIBLE_DEVICES": "-1"})
    succeed("run", *graph, "-n", 1, "--device", "cpu")
    graph = graph_with(tmp_path, linear="cuda")
    check_against_cpu(tmp_path, *graph, "--gpu-memory", 900_000, "--seed", 1, **within(900_000))
    assert "one of auto, cpu, cuda" in refuse("run", *graph_with(tmp_path, linear="tpu"))


def test_a_nan_in_an_expert_is_reported_with_its_layer(tmp_path):
    model = Gguf.read(TINY)
    model.tensors["blk.0.ffn_down_exps.weight"][..., 0] = np.nan
    run = ("run", "-m", model.write(tmp_path / "m.gguf"), "--prompt-ids", "5,6,7", *SIZES)
    assert "layer 0" in refuse(*run, "--gpu-memory", caching_budget(TINY), **calibrated())


@pytest.mark.parametrize("size", ["", "6X", "-1", "1e30", "G", "nan", "6 G"])
def test_a_bad_size_is_refused(size):
    assert "such as 512K or 6G" in refuse("info", "--gpu-memory", size, status=2)


def test_sizes_take_binary_units():
    texts = {placement(DEMO, size) for size in ("1.5M", "1536k", "1.5MiB", "1572864")}
    assert len(texts) == 1


def trace_into(folder):
    asked = ("--gpu-memory", caching_budget(DEMO), "--profile", "--trace", folder, *UPLOADS)
    answer = run_json("--prompt-ids", listed(prompt()), "-n", 18, *SIZES, *asked, **calibrated())
    workers = worker_names(folder)
    tasks = [e | e["args"] | {"on": workers[e["tid"]]} for e in task_events(folder)]
    return answer, tasks


def test_a_trace_shows_both_devices_in_one_layer(tmp_path):
    """tests/emu/test_overlap.c shows that neither waits for the other."""
    tasks = [task for task in trace_into(tmp_path)[1] if task["cat"] == "routed_experts"]
    cpu, gpu = (
        {(task["batch"], task["layer"]) for task in tasks if task["on"].startswith(device)}
        for device in ("CPU", "GPU")
    )
    assert cpu & gpu


def test_the_counts_match_the_trace(tmp_path):
    answer, tasks = trace_into(tmp_path)
    uploads = [task for task in tasks if task["name"] == "upload"]
    assert {task["on"] for task in uploads} == {"GPU uploads"}
    assert sum(task["bytes"] for task in uploads) == answer["expert_cache"]["uploaded_bytes"]
    assert all(task["warms"] for task in uploads if task["phase"] == "decode")
    routes = (tmp_path / "routing.csv").read_text().splitlines()
    counts = answer["profile"]["decode"]["expert_cache"]
    assert counts["hits"] + counts["misses"] == sum(line.startswith("decode") for line in routes)


def test_no_room_to_measure_the_bus_is_an_error(tmp_path):
    options = within(20_000_000)
    options["env"]["STARPU_PERF_MODEL_DIR"] = str(tmp_path)
    assert "to measure the bus" in refuse("run", "--gpu-memory", "4M", **options)


def test_the_batch_grows_where_a_cache_has_room(tmp_path):
    model, experts = Gguf.read(with_wide_experts("qwen3moe", tmp_path)[0]), 512
    for name, values in model.tensors.items():
        if name.endswith(("_exps.weight", "ffn_gate_inp.weight")):
            model.tensors[name] = np.resize(values, (experts, *values.shape[1:]))
    model.metadata["qwen3moe.expert_count"] = (U32, experts)
    path = model.write(tmp_path / "m.gguf")

    def batch_size(share, *arguments):
        asked = (
            "-m",
            path,
            "-c",
            520,
            "--set",
            "top_k=1",
            "--gpu-memory",
            int(share * path.stat().st_size),
        )
        shown = succeed("info", *asked, *arguments, **calibrated()).stdout
        return int(re.search(r"batch size +(\d+)", shown)[1])

    assert batch_size(0.95) == 520
    assert batch_size(0.95, "--expert-cache", "off") == 512
    assert batch_size(2) == 520
    assert batch_size(0.95, "-b", 100) == 100
    assert batch_size(0.4) <= 512


def test_a_whole_model_takes_larger_chunks_only_where_their_buffers_are_small():
    def batch_size(budget, *arguments):
        asked = ("-m", DEMO, "-c", 4096, "--gpu-memory", budget, *arguments)
        shown = succeed("info", *asked, **calibrated()).stdout
        assert "at a time" not in shown
        return int(re.search(r"batch size +(\d+)", shown)[1])

    assert [batch_size(budget) for budget in ("1G", "250M", "64M")] == [2048, 1024, 512]
    assert batch_size("1G", "-b", 512) == 512


def test_the_batch_never_grows_so_that_a_cache_is_needed():
    shown = succeed("info", "-c", 1 << 20, "--gpu-memory", "585600K", **calibrated(2)).stdout
    assert "which stay" in shown
    assert "at a time" not in shown


@pytest.mark.parametrize("gpus", [1, 2])
def test_the_batch_shrinks_to_leave_room_for_the_model(gpus):
    text = succeed("info", "-c", 512, "--gpu-memory", "4M", **calibrated(gpus)).stdout
    assert " 1 on the CPU" in text
    assert "batch size       512" not in text
