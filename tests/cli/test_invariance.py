"""The invariance rule: no schedule changes a bit of the logits."""

import functools
import itertools

import numpy as np
import pytest
from program import (
    DEMO,
    FIXTURES,
    KERNEL_SETS,
    assert_same_bits,
    listed,
    logits,
    on,
    resized_shape,
    run_json,
    succeed,
    write_yaml,
)

# The demo model is Q8_0, and large enough for helpers; the other is F32, and fits no tile.
MODELS = {"demo": DEMO, "odd": FIXTURES / "odd.gguf"}
IDS = np.random.default_rng(0).integers(301, size=530)
POLICIES = ["lws", "eager", "prio", "dmdas"]


@functools.cache
def baseline(name):
    return logits(MODELS[name], "-b", 512, "-t", 1, "--pipeline-depth", 0, ids=IDS)


def check(name, *arguments, count=None):
    assert_same_bits(logits(MODELS[name], *arguments, ids=IDS[:count]), baseline(name)[:count])


@pytest.mark.slow
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("batch", [1, 7, 16, 512])
def test_batch_size_policy_workers_and_overlap(batch, policy):
    for workers, overlap in itertools.product([1, 2], ["on", "off"]):
        check("demo", "-b", batch, "--sched", policy, "-t", workers, "--overlap", overlap)


@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.parametrize("depth", [0, 1, 2, 3, 8, 64])
def test_pipeline_depth(depth, policy):
    check("demo", "-b", 7, "-t", 2, "--sched", policy, "--pipeline-depth", depth)


@pytest.mark.slow
@pytest.mark.parametrize("routing", ["host", "dense"])
@pytest.mark.parametrize("batch", [1, 7, 512])
def test_routing_modes(batch, routing):
    for policy, workers in zip(POLICIES, [2, 1, 2, 2], strict=True):
        schedule = ("-b", batch, "--sched", policy, "-t", workers, "--routing", routing)
        check("demo", *schedule, count=530 if batch > 1 else 40)
    check("odd", "-b", batch, "--routing", routing, "--overlap", "off", count=40)


@pytest.mark.parametrize("routing", ["prefill=dense,decode=host", "decode=dense", "host"])
def test_routing_modes_for_each_phase(routing):
    run = functools.partial(logits, DEMO, "-n", 9, "--ignore-eos", "-b", 16, ids=IDS[:37])
    assert_same_bits(run("--routing", routing), run())


@pytest.mark.slow
@pytest.mark.parametrize("batch", [1, 2, 3, 5, 7, 16, 200, 530])
def test_float_weights_of_odd_shapes(batch):
    check("odd", "-b", batch, "-t", 2)


@pytest.mark.parametrize("count", [1, 15, 16, 17, 32])
def test_the_last_chunk_may_have_any_length(count):
    check("demo", "-b", 16, count=count)


def test_more_workers_than_tiles_or_cores():
    check("demo", "-b", 64, "-t", 4, count=130)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("kernels", KERNEL_SETS)
def test_each_kernel_set(kernels, name):
    run = functools.partial(logits, MODELS[name], ids=IDS[:70], **on(kernels))
    assert_same_bits(run("-b", 1, "-t", 1), run("-b", 33, "-t", 2))


@pytest.fixture(scope="module")
def large_enough_for_helpers(tmp_path_factory):
    """In decode too."""
    folder = tmp_path_factory.mktemp("large")
    sizes = {2048: 512, 1408: 160, 5632: 1024, 151936: 3001}
    write_yaml(folder / "s.yaml", resized_shape("qwen1.5-moe-a2.7b", sizes))
    succeed("synth", "--shape", folder / "s.yaml", "--layers", 3, "-o", folder / "m.gguf")
    return functools.partial(
        logits, folder / "m.gguf", "-n", 40, "--ignore-eos", "--device", "cpu", ids=IDS[:20]
    )


@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
def test_workers_that_share_a_long_context(kv_type):
    """Rows 2,100 on are a chunk by themselves, whose three partitions go to several workers."""
    ids = np.resize(IDS, 2102)
    run = functools.partial(
        logits, DEMO, "--kv-type", kv_type, "-c", 2112, "--device", "cpu", ids=ids
    )
    assert_same_bits(run("-b", 700, "-t", 3), run("-b", 512, "-t", 1))


@pytest.mark.parametrize("fuse", ["on", "off"])
@pytest.mark.parametrize("workers", [2, 5])
def test_chains_and_lingering_helpers(workers, fuse, large_enough_for_helpers):
    run = large_enough_for_helpers
    assert_same_bits(run("-t", workers, "--fuse", fuse), run("-t", 1, "--fuse", "off"))


@pytest.mark.slow
def test_weights_cut_over_numa_nodes(large_enough_for_helpers, tmp_path):
    env = {"HWLOC_SYNTHETIC": "numa:3 core:2 pu:1", "STARPU_PERF_MODEL_DIR": str(tmp_path)}
    env["STARPU_USE_NUMA"] = "1"
    assert "cut over 3 nodes" in succeed("info", "--device", "cpu", "-t", 6, env=env).stdout
    assert_same_bits(large_enough_for_helpers("-t", 6, env=env), large_enough_for_helpers("-t", 1))


def test_decode_continues_prefill(tmp_path):
    path = tmp_path / "logits.npy"
    prompt = ("--prompt-ids", listed(IDS[:50]), "-n", 30, "--ignore-eos", "--temperature", 0)
    tokens = run_json(*prompt, "--logits", path)["tokens"]
    prefilled = logits(DEMO, ids=[*IDS[:50], *tokens[:-1]])
    assert_same_bits(np.load(path), prefilled)
    assert tokens == list(prefilled[49:].argmax(axis=1))
    assert run_json(*prompt, "-b", 16)["tokens"] == tokens
