"""`moe-sched run`: its output, its options and its surroundings."""

import os
import re
import resource
import signal
import subprocess
from pathlib import Path

import pytest
from program import DEMO, PROGRAM, ROOT, TINY, listed, refuse, run_json, succeed
from traces import task_events

COMMON_WORDS = """a all and any as at be been but by could do for from had have he her him his i
    if in is it me mr mrs my no not of on said she so such that the their they this to very was
    were what which will with would you"""
ENDLESS = (PROGRAM, "run", "-c", "100000", "-n", "99000", "--ignore-eos")


def test_the_demo_writes_english_from_any_folder(tmp_path):
    result = succeed("run", "--graph", "qwen2moe.yaml", "--seed", 1, cwd=tmp_path)
    words = re.findall(r"[a-z]+", result.stdout.lower())
    assert len(set(words)) > 50
    assert sum(word in COMMON_WORDS.split() for word in words) > 0.35 * len(words)
    notice, cut, timings = result.stderr.splitlines()
    assert "limit of 256 tokens" in cut
    assert "demo model" in notice
    assert re.fullmatch(r"prefill: .* tokens/s; decode: .* tokens/s", timings)
    assert DEMO.stat().st_size <= 3_000_000


def test_json_has_what_the_text_has():
    arguments = ("-p", "It is a truth", "-n", 12, "--seed", 5)
    result = run_json(*arguments)
    assert result["text"].rstrip("\n") == succeed("run", *arguments).stdout.rstrip("\n")
    assert (len(result["tokens"]), result["finish_reason"], result["seed"]) == (12, "length", 5)
    assert result["timings"]["prefill"]["tokens"] == len(result["prompt_tokens"])
    assert result["timings"]["decode"]["tokens"] == 11


@pytest.mark.slow
def test_sampling_options():
    def sample(*arguments):
        return run_json("-n", 20, *arguments)["tokens"]

    assert sample("--seed", 1) == sample("--seed", 1) != sample("--seed", 2)
    greedy = sample("--temperature", 0)
    assert sample("--top-k", 1) == sample("--top-p", 0) == sample("--min-p", 1) == greedy


def test_the_context_is_a_limit():
    result = run_json("--prompt-ids", "5,6,7", "-c", 10, "--ignore-eos")
    assert (len(result["tokens"]), result["finish_reason"]) == (7, "context")
    assert "11 tokens, but the context holds 10" in refuse(
        "run", "--prompt-ids", listed([5] * 11), "-c", 10
    )
    assert "holds 1024" in refuse("run", "-m", TINY, "--prompt-ids", listed([5] * 1025))


@pytest.mark.parametrize(
    "arguments",
    [
        "walk",
        "run --nonsense",
        "run --tempe 0",
        "run -x",
        "run -n",
        "run stray",
        "run -n -2",
        "run -n 1x",
        "run -b 0",
        "run -b 100000",
        "run -t 0",
        "run -t 100000",
        "run --top-p 1.5",
        "run --temperature nan",
        "run --seed -2",
        "run --overlap maybe",
        "run --pipeline-depth 65",
        "run --sched fastest",
        "run --prompt-ids 1,,2",
        "run -p a --prompt-ids 1",
        "run --raw --system a",
        "run --system a",
        "bench -p 0 -n 0",
        "tokenize",
        "perplexity",
        "graph",
        "graph check",
        "synth --shape qwen1.5-moe-a2.7b",
    ],
)
def test_wrong_usage(arguments):
    assert "--help" in refuse(*arguments.split(), status=2)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--prompt-ids 2048", "0 to 2047"),
        ("-f missing.txt", "missing.txt: No such file"),
        ("-g missing.yaml", "the installed graphs are deepseek2"),
        ("--logits missing/l.npy", "cannot write missing/l.npy"),
        ("--logits /dev/full", "No space left"),
    ],
)
def test_failures(arguments, cause):
    assert cause in refuse("run", *arguments.split())


@pytest.mark.parametrize("modes", ["", "gpu", "host,dense", "decode=", "decode=host,", "all=host"])
def test_a_bad_routing_mode_or_device(modes):
    assert "--routing takes" in refuse("run", "--routing", modes, status=2)
    assert "--device takes" in refuse("run", "--device", modes, status=2)


def test_starpu_variables_work_and_flags_override_them():
    env = {"STARPU_NCPU": "3", "STARPU_SCHED": "eager"}
    bench = ("bench", "-p", 4, "-n", 0, "-r", 1)
    assert "3 workers, eager" in succeed(*bench, env=env).stderr
    assert "1 worker, prio" in succeed(*bench, "-t", 1, "--sched", "prio", env=env).stderr
    assert "STARPU_NCPU" in refuse("run", env={"STARPU_NCPU": "0"}, status=2)
    assert "scalar" in refuse("run", env={"MOE_SCHED_ISA": "mmx"}, status=2)


def test_a_home_that_cannot_be_written(tmp_path):
    env = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "STARPU_PERF_MODEL_DIR"], "/dev/null/home")
    assert len(run_json("-n", 2, env=env | {"TMPDIR": str(tmp_path)})["tokens"]) == 2
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_runs_that_start_together(tmp_path):
    env = os.environ | {"STARPU_PERF_MODEL_DIR": str(tmp_path)}
    command = [PROGRAM, "run", "-n", "5", "--seed", "1", "--sched", "dmdas"]
    runs = [subprocess.Popen(command, env=env, stdout=subprocess.PIPE) for _ in range(3)]
    assert len({run.communicate()[0] for run in runs}) == 1
    assert [run.returncode for run in runs] == [0, 0, 0]


@pytest.mark.parametrize("limit", [0, 512])
def test_a_full_disk_spoils_no_later_run(limit, tmp_path):
    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    run, env = ("run", "-n", 3, "--sched", "dmdas"), {"STARPU_PERF_MODEL_DIR": str(tmp_path)}
    assert "TMPDIR" in refuse(*run, env=env, preexec_fn=fill_disk)
    succeed(*run, env=env)
    assert list(tmp_path.glob("codelets/*/moe_attention*"))
    measured = {path: path.stat().st_mtime_ns for path in tmp_path.glob("bus/*")}
    succeed(*run, env=env)
    assert measured
    assert measured == {path: path.stat().st_mtime_ns for path in tmp_path.glob("bus/*")}


def test_ctrl_c_leaves_an_older_file_alone(tmp_path):
    path = tmp_path / "l.npy"
    path.write_text("older")
    with subprocess.Popen(
        [*ENDLESS, "--logits", path], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        assert run.stdout.read(1)
        run.send_signal(signal.SIGINT)
        run.send_signal(signal.SIGTERM)
        assert run.communicate()[1].endswith(b"moe-sched: interrupted\n")
    assert run.returncode == 1
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


def test_a_closed_pipe_ends_the_run():
    with subprocess.Popen(ENDLESS, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout.read(1)
        run.stdout.close()
        assert b"Broken pipe" in run.stderr.read()
    assert run.returncode == 1


def test_a_failed_write_leaves_an_older_file_alone(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (400000, 400000))

    path = tmp_path / "l.npy"
    path.write_text("older")
    assert "cannot write" in refuse("run", "--json", "--logits", path, preexec_fn=limit_files)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["older"]


def test_logits_never_replace_an_input(tmp_path):
    path = tmp_path / "m.gguf"
    path.write_bytes(TINY.read_bytes())
    assert "overwritten" in refuse("run", "-m", path, "--logits", path, status=2)
    assert path.read_bytes() == TINY.read_bytes()


@pytest.mark.slow
def test_a_locale_with_decimal_commas(tmp_path):
    if not Path("/usr/share/i18n/locales/de_DE").exists():
        pytest.skip("the sources of locales are not installed")
    succeed("-i", "de_DE", "-f", "UTF-8", tmp_path / "de_DE.UTF-8", program="localedef")
    preload = tmp_path / "commas.so"
    succeed("-shared", "-fPIC", ROOT / "tests/support/commas.c", "-o", preload, program="cc")
    german = {"LOCPATH": str(tmp_path), "LC_ALL": "de_DE.UTF-8"}
    places = {"plain": {}, "program": german, "library": german | {"LD_PRELOAD": str(preload)}}
    results = []
    for name, env in places.items():
        options = ("--set", "eps=0.5", "--sched", "dmdas", "--trace", tmp_path / name, "--no-fxt")
        sampling = () if name == "library" else ("--temperature", "0.8")
        tokens = run_json("-n", 9, "--seed", 1, "--profile", *options, *sampling, env=env)["tokens"]
        assert all(event["dur"] >= 0 for event in task_events(tmp_path / name))
        results.append((tokens, (tmp_path / name / "routing.csv").read_text()))
    assert results[1:] == results[:1] * 2
