"""Many sequences at once: the property test on each device, and what bench and traces show."""

import json
import os
import re

import numpy as np
import pytest
from gguf_file import Gguf
from program import (
    BUILD,
    FIXTURES,
    GRAPH,
    ROOT,
    TINY,
    architecture,
    bench,
    built,
    json_of,
    needs_fxt,
    on_ranks,
    read_yaml,
    refuse,
    succeed,
    write_yaml,
)
from prompts import lengthened
from traces import report_data, routes, task_events, timeline

MIXER = BUILD / "tests/engine/mixer"
POISON = 7
FAMILIES = ["qwen35moe", "nemotron_h_moe", "deepseek2"]
HEADS = ["glm4moe with its head", "qwen35moe with its head"]
KINDS = ["full", "window", "side by side", "window and recurrent", *FAMILIES, *HEADS]
SEEDS = range(int(os.environ.get("MOE_TEST_MIXES", "1")))
ENGINES = int(os.environ.get("MOE_TEST_ENGINES", "6"))


def write_graph(source, folder, change):
    graph = read_yaml(source)
    change(graph["layer"]["stages"])
    return write_yaml(folder / "g.yaml", graph)


def add_recurrence(stages):
    stages["mean"] = {"op": "convolution", "in": "ffn_norm", "weight": "/taps"}
    stages["routed"]["in"][0] = "mean"


def feed_experts_beside_attention(stages):
    """In the last layer, stages that compute only the output rows then read one that has all."""
    stages["router"]["in"] = stages["routed"]["in"][0] = "attn_norm"
    stages["mix"]["in"].append("x")


def long_model(source, folder, poisoned=False, tensors=None):
    model = lengthened(source)
    model.tensors |= tensors or {}
    if poisoned:
        model.tensors["token_embd.weight"][POISON] = np.nan
    return model.write(folder / "m.gguf")


def files(kind, folder):
    if kind in FAMILIES + HEADS:
        source = FIXTURES / f"heads/{kind.split()[0]}.gguf" if kind in HEADS else architecture(kind)
        name = Gguf.read(source).architecture
        return long_model(source, folder, poisoned=True), ROOT / f"graphs/{name}.yaml"
    windowed, taps = "window" in kind, {}
    graph = ROOT / "graphs/gpt-oss.yaml" if windowed else GRAPH
    if "recurrent" in kind:
        graph = write_graph(graph, folder, add_recurrence)
        taps = {"taps": np.tile([0.2, 0.3, 0.5], (32, 1))}
    if kind == "side by side":
        graph = write_graph(graph, folder, feed_experts_beside_attention)
    return long_model(architecture("gpt-oss") if windowed else TINY, folder, True, taps), graph


def check_mix(result, *kinds):
    """The program has compared every row and token. The mix must also have met every case."""
    assert result.returncode == 0, result.stderr
    counts = json.loads(result.stdout)
    print(counts)
    assert min(counts[name] for name in ("rows", "tokens", "cancelled", "failed", *kinds)) > 0
    return counts


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", KINDS)
def test_every_sequence_gets_the_bits_that_it_gets_alone(kind, seed, tmp_path):
    result = succeed(*files(kind, tmp_path), seed, 36, ENGINES, 0, program=MIXER)
    check_mix(result, "cached", "preempted", "accepted", "rejected")


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind not in HEADS])
def test_on_two_ranks_every_sequence_gets_the_same_bits(kind, seed, tmp_path):
    command = (*files(kind, tmp_path), 100 + seed, 20, 3, 0)
    check_mix(on_ranks(command, command, program=MIXER), "cached", "preempted", "rejected")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "memory"),
    [
        ("window", 1 << 30),
        ("side by side", 1 << 30),
        ("full", 1_700_000),
        ("qwen35moe", 1 << 30),
        ("deepseek2", 1 << 30),
    ],
)
def test_on_the_emulated_gpu_every_sequence_agrees_with_the_cpu(kind, memory, tmp_path):
    """Prefill and decode attend in different orders there, so rows may differ by rounding."""
    program = built("tests/engine/mixer_emulated")
    result = succeed(*files(kind, tmp_path), 1, 10, 1, memory, program=program)
    check_mix(result, "cached", "preempted", *(["expert_misses"] if memory < 1 << 30 else []))


def test_bench_decodes_its_sequences_together():
    tests = bench("-p", 9, "-n", 5, "--parallel", "1,4,16", "--profile")
    assert [test["test"] for test in tests] == ["pp9", "tg5", "tg5 x4", "tg5 x16"]
    for test in tests[1:]:
        assert list(test["profile"]) == ["decode"]
        decode = test["profile"]["decode"]
        assert (decode["tokens"], decode["batches"]) == (5 * test["sequences"], 5)
        assert test["host_seconds_per_token"] > 0
    assert tests[3]["spread"]["per_batch"] > 2 * tests[1]["spread"]["per_batch"]


@pytest.mark.parametrize("depth", [64, 100])
@pytest.mark.parametrize("model", [TINY, architecture("gpt-oss")], ids=["full", "window"])
def test_bench_does_not_time_the_depth(model, depth):
    tests = bench("-m", model, "-p", 9, "-n", 5, "--parallel", 3, "-d", depth, "-r", 2, "--profile")
    assert [test["test"] for test in tests] == [f"pp9 @ d{depth}", f"tg5 x3 @ d{depth}"]
    tokens = [{name: phase["tokens"] for name, phase in t["profile"].items()} for t in tests]
    assert tokens == [{"prefill": 9}, {"decode": 15}]


@pytest.mark.parametrize("depth", [0, 1024, 1100])
@pytest.mark.parametrize("name", ["mixtral", "gpt-oss", "qwen35moe"])
def test_bench_fills_the_depth_once_and_computes_each_test_whole(name, depth, tmp_path):
    model = lengthened(architecture(name)).write(tmp_path / "long.gguf")
    tests = ("-p", 700, "-n", 3, "-d", depth, "-r", 2, "-t", 1)
    bench("-m", model, *tests, "--trace", tmp_path, "--no-fxt")
    batches = batches_in(tmp_path)
    segments = [segment for batch in batches for segment in batch["segments"]]
    rows = [row for s in segments for row in range(s["position"], s["position"] + s["rows"])]
    assert sum(row >= depth for row in rows) == 3 * 700 + 1 + 2 * 3
    early = range(depth - 128)
    assert [row for row in rows if row in early] == list(early)


def test_bench_needs_no_more_context_than_it_evaluates():
    assert bench("-p", 0, "-n", 8, "-c", 8, "--profile")[0]["profile"]["decode"]["tokens"] == 8
    assert "need 9 positions" in refuse("bench", "-p", 0, "-n", 9, "-c", 8, status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--parallel 0", "at least 1"),
        ("--parallel 1025 -n 1", "from 1 to 1024"),
        ("--parallel 4 -n 8 -p 0 -c 100", "need 256 positions"),
        ("--parallel 4 -n 0", "-n is 0"),
        ("--parallel 2 -n 2 -p 0 -d 99999", "the model's context"),
        ("--parallel 2 --arrival", "only one of"),
        ("--arrival -n 5", "takes no -n"),
        ("--arrival -p 5,6", "one -p"),
        ("--arrival -p 99999", "the model's context"),
    ],
)
def test_bench_refuses(arguments, cause):
    assert cause in refuse("bench", *arguments.split(), status=2)


def batches_in(folder):
    """Each batch, with the starts of its tasks."""
    batches = [batch | {"starts": []} for batch in timeline(folder)["batches"]]
    for event in task_events(folder):
        batch = batches[event["args"]["batch"]]
        assert batch["phase"] == event["args"]["phase"]
        batch["starts"].append(event["ts"])
    return batches


def test_replay_counts_an_expert_once_for_each_batch_that_uses_it(tmp_path):
    bench("-p", 0, "-n", 6, "--parallel", 8, "--trace", tmp_path, "--no-fxt")
    uses = {(row["batch"], row["layer"], row["expert"]) for row in routes(tmp_path)}
    replay = json_of("replay", tmp_path / "routing.csv", "--json")
    assert {result["decode"]["hits"] + result["decode"]["misses"] for result in replay} == {
        len(uses)
    }


@pytest.mark.slow
def test_across_ranks_replies_go_in_a_group_for_each_rank(tmp_path):
    command = ("bench", "-p", 0, "-n", 6, "-r", 1, "--parallel", 8, "--trace", tmp_path, "--no-fxt")
    assert on_ranks(command, command).returncode == 0
    assert [batch["rows"] for batch in batches_in(tmp_path)] == [4] * 2 * (1 + 6)


@pytest.fixture(scope="module")
def arrival(tmp_path_factory):
    folder = tmp_path_factory.mktemp("arrival")
    run = ("-m", long_model(TINY, folder), "-p", 2048, "-b", 1024, "--device", "cpu")
    return bench(*run, "--arrival", "--trace", folder), folder


@pytest.mark.slow
def test_steps_pass_between_the_stages_of_a_chunk(arrival):
    ways, folder = arrival
    sizes = [(way["prefill"], way["batch_size"]) for way in ways]
    assert sizes == [("layered", 1024), ("blocking", 1024), ("small chunks", 16)]
    batches = batches_in(folder)
    chunks = [batch for batch in batches if batch["phase"] == "prefill"]
    steps = [batch for batch in batches if batch["phase"] == "decode" and batch["starts"]]
    assert [chunk["segments"] for chunk in chunks] == [
        [{"request": 1, "position": position, "rows": 1024}] for position in (0, 1024)
    ]
    assert {step["segments"][0]["request"] for step in steps} == {0}
    assert any(
        min(chunk["starts"]) < min(step["starts"]) < max(step["starts"]) < max(chunk["starts"])
        for chunk in chunks
        for step in steps
    )
    data = report_data(folder)
    assert [batch["rows"] for batch in data["run"]["batches"]] == [b["rows"] for b in batches]


@pytest.mark.slow
def test_starpus_own_trace_gives_each_task_its_batch(arrival):
    needs_fxt()
    folder = arrival[1]
    env = {"PATH": f"{ROOT}/.deps/starpu/bin:{os.environ['PATH']}"}
    succeed("-i", *folder.glob("prof_file_*"), program="starpu_fxt_tool", cwd=folder, env=env)
    batches = batches_in(folder)
    named = read_yaml(folder / "config.yaml")["default"]["app_tasks"]
    seen = set()
    for record in (folder / "tasks.rec").read_text().split("\n\n"):
        name, number = (
            re.search(r"(?m)^Name: (\w+)", record),
            re.search(r"Iteration: (\d+)", record),
        )
        if name and number and name[1] in named:
            seen.add((name[1].endswith("_step"), batches[int(number[1])]["phase"]))
    assert seen == {(True, "decode"), (False, "prefill")}
