"""--profile, --trace, graph dot and bench --schedules: order and arithmetic, never speed."""

import html
import re
import shutil
import signal
import subprocess
from collections import Counter

import numpy as np
import pytest
from held import AFTER_THE_HOST, helped
from program import (
    DEMO,
    GRAPH,
    PROGRAM,
    assert_same_bits,
    built,
    emulated,
    json_of,
    listed,
    logits,
    needs_fxt,
    read_yaml,
    refuse,
    run_json,
    succeed,
    write_yaml,
)
from random_model import Shape, make
from traces import report_data, routes, task_events

LAYERS, TOP_K, PROMPT, DECODED = 4, 2, 40, 3
RUN = (
    "--prompt-ids",
    listed(range(100, 100 + PROMPT)),
    "-b",
    16,
    "-n",
    DECODED + 1,
    "--ignore-eos",
)
STAGES = read_yaml(GRAPH)["layer"]["stages"]
HOSTILE = "</script><img src=x onerror=alert(1)> \"a\\n\", 'é' &amp; <!--"


def tool(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on the PATH")


def spans(folder):
    """From (batch, layer, stage) to when its first task began and its last one ended."""
    found = {}
    for event in task_events(folder):
        key = event["args"]["batch"], event["args"].get("layer"), event["name"]
        start, end = found.get(key, (np.inf, -np.inf))
        found[key] = min(start, event["ts"]), max(end, event["ts"] + event["dur"])
    return found


@pytest.fixture
def hostile_graph(tmp_path):
    graph = read_yaml(GRAPH)
    stages = graph["layer"]["stages"]
    stages[HOSTILE] = stages.pop("shared")
    stages["mix"]["in"][2] = HOSTILE
    return write_yaml(tmp_path / "g.yaml", graph)


@pytest.mark.parametrize("routing", ["device", "host"])
@pytest.mark.parametrize("where", ["cpu", "fused", "unfused"])
def test_a_trace_keeps_the_graphs_order(where, routing, tmp_path):
    program = PROGRAM if where == "cpu" else built("moe-sched-emu")
    schedule = ("--routing", routing, "--fuse", "off" if where == "unfused" else "on")
    trace = ("--pipeline-depth", 2, "--trace", tmp_path, "--no-fxt")
    succeed("run", *RUN, *schedule, *trace, program=program)
    times = spans(tmp_path)
    assert {batch for batch, _, _ in times} == set(range(3 + DECODED))
    assert {(layer, name) for batch, layer, name in times if batch == 3} == {
        *((layer, name) for layer in range(LAYERS) for name in STAGES),
        *((None, name) for name in ("x", "norm", "logits")),
    }
    slack = 0.01 if where == "cpu" or routing == "device" else 1000  # two clocks meet there
    for (batch, layer, name), (start, _) in times.items():
        sources = np.atleast_1d(STAGES[name]["in"]) if name in STAGES else []
        earlier = [(batch, layer, source) for source in sources if source != "x"]
        earlier += [(batch, layer - 1, "mix")] if layer else []
        earlier += [(batch - 1, layer, name)] if batch and name == "attention" else []
        assert all(times[key][1] <= start + slack for key in earlier)
    assert {event["cat"] for event in task_events(tmp_path) if event["name"] == "mix"} == {
        "combine"
    }

    counts = Counter((row["phase"], int(row["layer"])) for row in routes(tmp_path))
    assert counts["prefill", 0] == PROMPT * TOP_K
    assert counts["prefill", LAYERS - 1] == TOP_K  # only the last row goes past the last KV cache
    assert counts["decode", LAYERS - 1] == DECODED * TOP_K


def test_helpers_lie_within_their_stage_and_a_worker_does_one_thing_at_a_time(tmp_path):
    ids = listed(range(1000))
    run = ("--prompt-ids", ids, "-n", 0, "-t", 2, "--pipeline-depth", 1, "--trace", tmp_path)
    succeed("run", *run, **helped("routed"))
    found = sorted(task_events(tmp_path), key=lambda event: (event["tid"], event["ts"]))
    for first, second in zip(found, found[1:], strict=False):
        assert first["tid"] != second["tid"] or first["ts"] + first["dur"] <= second["ts"] + 0.01
    whole = spans(tmp_path)
    assert any(event["args"]["helper"] for event in found)
    for event in found:
        start, end = whole[event["args"]["batch"], event["args"].get("layer"), event["name"]]
        assert event["args"]["helper"] or end - start == pytest.approx(event["dur"], abs=0.01)


@pytest.mark.slow
def test_one_expert_with_every_token_is_still_shared_by_the_workers(tmp_path):
    model = make(Shape(width=256, expert_width=2048, top_k=1, layers=2), np.random.default_rng(0))
    model.tensors["blk.0.ffn_gate_inp.weight"][:] = 0
    run = ("-m", model.write(tmp_path / "m.gguf"), "--prompt-ids", listed([1] * 2000), "-c", 2048)
    run += ("-n", 0, "-t", 2, "--device", "cpu", "--trace", tmp_path, "--no-fxt")
    succeed("run", *run, **helped("routed"))
    assert {row["expert"] for row in routes(tmp_path) if row["layer"] == "0"} == {"0"}
    first = [event for event in task_events(tmp_path) if event["args"].get("layer") == 0]
    assert any(event["name"] == "routed" and event["args"]["helper"] for event in first)


def test_the_higher_priority_runs_first_in_both_phases(tmp_path):
    graph = read_yaml(GRAPH)
    graph["layer"]["stages"]["shared"]["priority"] = 9
    write_yaml(tmp_path / "g.yaml", graph)
    run = (*RUN, "-g", tmp_path / "g.yaml", "-t", 1, "--trace", tmp_path, "--no-fxt")
    succeed("run", *run, **AFTER_THE_HOST)
    times = spans(tmp_path)
    first = Counter(
        (batch < 3, times[batch, layer, "shared"] < times[batch, layer, "router"])
        for batch, layer, name in times
        if name == "shared"
    )
    assert set(first) == {(True, True), (False, True)}


@pytest.mark.slow
def test_routing_is_the_same_for_any_batch_size_and_profiling_changes_no_bit(tmp_path):
    recorded = []
    for batch in (1, 16):
        ours = logits(DEMO, "-b", batch, "--profile", "--trace", tmp_path / "new/folder")
        assert_same_bits(ours, logits(DEMO))
        recorded.append(sorted(tuple(row.values()) for row in routes(tmp_path / "new/folder")))
    assert recorded[0] == recorded[1]
    assert len(recorded[0]) == len(ours) * LAYERS * TOP_K
    assert all(int(expert) < 8 and 0 < float(weight) <= 1 for *_, expert, weight in recorded[0])


def test_the_profile_agrees_with_the_timeline(tmp_path):
    result = run_json(*RUN, "-t", 2, "--profile", "--trace", tmp_path, "--no-fxt")
    assert [phase["tokens"] for phase in result["profile"].values()] == [PROMPT, DECODED]
    for phase in result["profile"].values():
        idle = np.mean([worker["idle_share"] for worker in phase["workers"]])
        assert sum(stage["share"] for stage in phase["stages"]) + idle == pytest.approx(1)
        critical = sum(stage["critical_seconds"] for stage in phase["stages"])
        assert critical == pytest.approx(phase["critical_path_seconds"])
    times, decode = spans(tmp_path), result["profile"]["decode"]
    gaps = [
        times[batch, layer, "attn_norm"][0] - times[batch, layer - 1, "mix"][1]
        for batch in range(3, 3 + DECODED)
        for layer in range(1, LAYERS)
    ]
    assert decode["layer_gaps"]["median_seconds"] == pytest.approx(np.median(gaps) / 1e6, rel=1e-3)
    down = next(stage for stage in decode["stages"] if stage["name"] == "routed experts: down")
    weights = DECODED * LAYERS * TOP_K * 128 * 128
    assert down["gmac_per_second"] * down["seconds"] * 1e9 == pytest.approx(weights)
    assert down["gb_per_second"] * down["seconds"] * 1e9 == pytest.approx(weights * 34 / 32)


def test_the_table_goes_to_standard_error_and_no_overlap_shows_none():
    run = ("run", *RUN, "--seed", 1, "--overlap", "off")
    result = succeed(*run, "--profile")
    assert result.stdout == succeed(*run).stdout
    assert result.stderr.count("routed experts: accumulation") == 2
    assert f"0.000 ms, in 0 of {DECODED * LAYERS} layers" in result.stderr


def test_bench_profiles_each_test_without_its_warm_up():
    tests = json_of("bench", "-p", 9, "-n", 5, "-r", 2, "--profile", "--json")
    tokens = [{name: phase["tokens"] for name, phase in t["profile"].items()} for t in tests]
    assert tokens == [{"prefill": 18}, {"decode": 10}]


def test_no_fxt_leaves_out_what_is_for_starvz(tmp_path):
    assert "starvz" not in succeed("run", "-n", 2, "--trace", tmp_path, "--no-fxt").stderr
    assert {path.name for path in tmp_path.iterdir()} == {
        "report.html",
        "routing.csv",
        "timeline.json",
    }


def test_an_older_fxt_trace_is_pointed_out(tmp_path):
    (tmp_path / "prof_file_me_0").touch()
    assert "an earlier run" in succeed("run", "-n", 1, "--trace", tmp_path, "--no-fxt").stderr


def test_a_folder_that_cannot_be_written_is_refused_before_any_work():
    assert "/dev/null" in refuse("run", "--trace", "/dev/null")
    assert "/dev/null/t" in refuse("run", "--trace", "/dev/null/t")


@pytest.mark.parametrize("cause", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_a_readable_trace(cause, tmp_path):
    needs_fxt()
    command = [PROGRAM, "run", "-c", "99999", "-n", "99000", "--ignore-eos", "--trace", tmp_path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout.read(1)
        run.send_signal(cause)
        assert run.communicate()[1].endswith(b"interrupted\n")
    assert task_events(tmp_path)
    assert routes(tmp_path)
    assert (tmp_path / "report.html").read_text().endswith("</html>\n")
    assert [path.stat().st_size > 0 for path in tmp_path.glob("prof_file_*")] == [True]


def test_starvz_draws_the_trace_with_the_printed_command(hostile_graph, tmp_path):
    needs_fxt()
    folder = tmp_path / "trace"
    notes = succeed("run", *RUN, "-g", hostile_graph, "--trace", folder).stderr
    assert "routed" in read_yaml(folder / "config.yaml")["default"]["app_tasks"]
    tool("starvz")
    subprocess.run(re.search("with StarVZ: (.*)", notes)[1], shell=True, check=True)
    assert (folder / "starvz.pdf").stat().st_size > 20000  # it exits with 0 even if it drew nothing


def test_names_stay_text(hostile_graph, tmp_path):
    succeed("run", *RUN, "-g", hostile_graph, "--trace", tmp_path)
    assert HOSTILE in {event["name"] for event in task_events(tmp_path)}
    page = (tmp_path / "report.html").read_text()
    data = report_data(tmp_path)
    assert HOSTILE in {stage["name"] for stage in data["run"]["stages"]}
    assert len(data["tasks"]) == len(task_events(tmp_path))
    assert sum(sum(router["tokens"]) for router in data["run"]["routers"]) == len(routes(tmp_path))
    assert not re.search(r"<img|https?:", page)


def test_a_browser_shows_a_report_of_100000_tasks_without_errors(hostile_graph, tmp_path):
    browser = [tool("chromium"), "--headless", "--no-sandbox", "--enable-logging=stderr"]
    model = tmp_path / "<b>&lt;.gguf"
    model.symlink_to(DEMO)
    run = ("-m", model, "-g", hostile_graph, "-p", "a", "-c", 3000, "-n", 2900, "--ignore-eos")
    succeed("run", *run, "--trace", tmp_path, "--no-fxt")
    command = [*browser, f"--user-data-dir={tmp_path}/b", "--dump-dom", tmp_path / "report.html"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True, timeout=300)
    assert "CONSOLE" not in shown.stderr
    assert f'<h1 id="title">{html.escape(model.name)}</h1>' in shown.stdout
    assert int(re.search(r">(\d+) tasks; helpers", shown.stdout)[1]) > 100000
    assert "<td>shared expert</td>" in shown.stdout


def test_dot_draws_a_layer_or_a_plan():
    layer = succeed("graph", "dot", "qwen2moe").stdout
    names = dict(re.findall(r'(n\d+) \[label="(\w+)', layer))
    edges = {(names[a], names[b]) for a, b in re.findall(r"(n\d+) -> (n\d+);", layer)}
    assert {source for source, target in edges if target == "mix"} == set(STAGES["mix"]["in"])
    plan = succeed("graph", "dot", "--plan", "-b", 7, "--routing", "host").stdout
    assert plan.count("7 x 128, host-routed") == LAYERS - 1
    fused = succeed("graph", "dot", "--decode", **emulated()).stdout
    assert fused.count("one CUDA graph") == 1


def test_graphviz_shows_names_as_they_are(hostile_graph):
    for plan in ((), ("--plan",)):
        text = succeed("graph", "dot", hostile_graph, *plan).stdout
        picture = subprocess.check_output([tool("dot"), "-Tsvg"], input=text, text=True)
        assert HOSTILE in map(html.unescape, re.findall(r">([^<]*)</text>", picture))


@pytest.mark.slow
def test_every_schedule_gives_the_same_output():
    rows = json_of("bench", "--schedules", "-r", 1, "--json")
    assert len({row["schedule"] for row in rows}) == 4
    assert [row["batch_size"] for row in rows] == [1, 16] * 4
    for row in rows:
        seconds = 18 / row["prefill"]["tokens_per_second"] + 46 / row["decode"]["tokens_per_second"]
        assert row["tokens_per_second"] == pytest.approx(64 / seconds)
        assert row["identical"]
    assert succeed("bench", "--schedules", "-r", 1, "-n", 2).stdout.count("identical") == 8
    assert "one -p" in refuse("bench", "--schedules", "-p", "4,8", status=2)
