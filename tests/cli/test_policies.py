"""Other scheduling policies, lists of options, and what a result was made with."""

import itertools
import json
import os
import subprocess

import pytest
from program import (
    GRAPH,
    ROOT,
    TINY,
    assert_same_bits,
    json_of,
    logits,
    on_ranks,
    refuse,
    run_json,
    succeed,
)
from traces import timeline

BENCH = ("bench", "-m", TINY, "-p", 4, "-n", 2, "-r", 1)
RUN = ("-m", TINY, "-p", "U", "-n", 2)
EXAMPLE = (ROOT / "examples/policy.c").read_text()


def build(source, folder):
    """Returns the variable that names the library."""
    paths = f"{ROOT}/.deps/starpu/lib/pkgconfig:{os.environ.get('PKG_CONFIG_PATH', '')}"
    query = ["pkg-config", "--cflags", "starpu-1.4"]
    flags = subprocess.check_output(query, env=os.environ | {"PKG_CONFIG_PATH": paths}, text=True)
    path = folder / "policy.so"
    command = ["cc", "-Wall", "-Werror", "-shared", "-fPIC", "-xc", "-", "-o", path, *flags.split()]
    subprocess.run(command, input=source, text=True, check=True)
    return {"STARPU_SCHED_LIB": str(path)}


@pytest.mark.slow
def test_the_example_policy_runs_and_changes_no_bit(tmp_path):
    env = build(EXAMPLE, tmp_path)
    assert_same_bits(logits(TINY, "--sched", "newest", "-b", 8, "-t", 3, env=env), logits(TINY))
    assert run_json(*RUN, env=env | {"STARPU_SCHED": "newest"})["setup"]["policy"] == "newest"
    succeed(*BENCH, "--sched", "newest,lws,newest", env=env)


@pytest.mark.slow
def test_the_flag_chooses_the_policy_that_starpu_runs(tmp_path):
    marked = EXAMPLE.replace("starpu_task_list_init(&ready);", 'fputs("STARTED", stderr);')
    env = build(marked, tmp_path)
    for variable, flag in [("newest", "lws"), ("eager", "newest")]:
        result = succeed(
            "run", *RUN, "--json", "--sched", flag, env=env | {"STARPU_SCHED": variable}
        )
        assert json.loads(result.stdout)["setup"]["policy"] == flag
        assert ("STARTED" in result.stderr) == (flag == "newest")


@pytest.mark.slow
def test_a_library_that_will_not_do(tmp_path):
    def message(env, name="newest"):
        return refuse("run", *RUN, "--sched", name, env=env)

    assert "none.so" in message({"STARPU_SCHED_LIB": str(tmp_path / "none.so")})
    assert "starpu_get_sched_lib_policy" in message(build("int nothing;", tmp_path))
    assert "another name" in message(build(EXAMPLE.replace('"newest"', '"lws"'), tmp_path), "lws")


@pytest.mark.slow
def test_bench_runs_every_combination():
    lists = ("--sched", "lws,eager", "-t", "1,2", "-b", "9", "--fuse", "on,off")
    results = json_of(*BENCH, *lists, "--json")
    made = [
        (
            each["setup"]["policy"],
            *map(each["setup"]["options"].get, ("workers", "fuse")),
            each["test"],
        )
        for each in results
    ]
    assert made == list(itertools.product(["lws", "eager"], [1, 2], [True, False], ["pp4", "tg2"]))
    table = [line.split()[:4] for line in succeed(*BENCH, *lists).stdout.splitlines()]
    assert table[0] == ["sched", "workers", "fuse", "test"]
    assert (len(table), table[-1]) == (17, ["eager", "2", "off", "tg2"])


@pytest.mark.parametrize(
    "arguments",
    [("-t", "1,"), ("-t", "1,0"), ("--sched", "lws,none"), ("-t", "1,2", "--schedules")],
)
def test_a_bad_list_is_refused_before_any_test_runs(arguments):
    refuse(*BENCH, *arguments, status=2)


@pytest.mark.slow
def test_lists_are_for_bench_on_one_rank():
    refuse("run", *RUN, "-t", "1,2", status=2)
    result = on_ranks(*[(*BENCH, "-t", "1,2")] * 2)
    assert (result.returncode, "several ranks" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    "command",
    [
        ("run", *RUN),
        BENCH,
        (*BENCH, "--parallel", 2),
        (*BENCH, "--schedules"),
        ("bench", "-m", TINY, "--arrival", "-p", 4, "-r", 1),
        ("perplexity", "-m", TINY, "-f", ROOT / "LICENSE", "-c", 32),
    ],
)
def test_every_result_says_what_it_was_made_with(command):
    options = ("--sched", "eager", "-t", 1, "-g", GRAPH, "--set", "top_k=1", "--json")
    results = json_of(*command, *options)
    for result in results if isinstance(results, list) else [results]:
        setup = result["setup"]
        assert (setup["policy"], setup["options"]["workers"]) == ("eager", 1)
        assert [setup["model"], setup["graph"], *setup["settings"]] == [
            str(TINY),
            str(GRAPH),
            "top_k=1",
        ]


def test_a_trace_names_its_setup(tmp_path):
    setup = run_json(*RUN, "--sched", "prio", "--trace", tmp_path, "--no-fxt")["setup"]
    assert timeline(tmp_path)["setup"] == setup
    assert json.dumps(setup, separators=",:") in (tmp_path / "report.html").read_text()
