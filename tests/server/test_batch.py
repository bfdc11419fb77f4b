"""moe-sched batch."""

import json
import os
import resource
import signal
import subprocess
from random import Random

import pytest
from held import HELD, Hold
from program import ROOT, architecture, call, on_ranks, refuse, succeed
from server import CHAT, COMPLETIONS, HELLO, RESPONSES, eventually


def line(name, url=COMPLETIONS, **body):
    body = body or {"prompt": f"Zürich {name}", "seed": 1, "max_tokens": 8}
    return json.dumps(
        {"custom_id": name, "method": "POST", "url": url, "body": body}, ensure_ascii=False
    )


def results_in(path):
    return [json.loads(text) for text in path.read_bytes().splitlines()]


def choices_in(path):
    return {it["custom_id"]: it["response"]["body"]["choices"] for it in results_in(path)}


@pytest.fixture
def job(model, tmp_path):
    """Writes the lines, and returns the command and the path of its results."""

    def write(lines, encoding="utf-8", newline="\n"):
        (tmp_path / "in").write_text("\n".join(lines) + "\n", encoding, newline=newline)
        return (
            "batch",
            "-m",
            model,
            "-i",
            tmp_path / "in",
            "-o",
            tmp_path / "out",
        ), tmp_path / "out"

    return write


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]
)
def test_results_are_the_servers(encoding, newline, job, server):
    lines = [*map(line, "abcde"), "", line("chat", CHAT, messages=HELLO, seed=2, n=2, max_tokens=5)]
    command, output = job(lines, encoding, newline)
    assert "6 results" in succeed(*command, "--parallel", 2).stderr
    requests = [json.loads(text) for text in lines if text]
    assert choices_in(output) == {
        it["custom_id"]: server.ask(it["url"], it["body"])["choices"] for it in requests
    }


def test_a_bad_line_fails_alone_and_is_tried_again(job):
    bad = ["{oops", line("a"), line("url", "/v1/embeddings"), line("body", RESPONSES, input=7)]
    command, output = job([line("a"), *bad, line("z")])
    result = call(*command)
    assert result.returncode == 1
    for message in (
        "line 2: ",
        "line 3: its 'custom_id'",
        "line 4: ",
        "line 5: ",
        "4 of the 6 requests failed",
    ):
        assert message in result.stderr
    statuses = [(it["response"] or {}).get("status_code", 0) for it in results_in(output)]
    assert sorted(statuses) == [0, 0, 0, 200, 200, 400]

    job([line("a"), line("mended"), line("z")])
    assert "has 2 of the 3 results" in succeed(*command).stderr
    assert sorted(choices_in(output)) == ["a", "mended", "z"]


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_job_resumes(stop, job, tmp_path):
    """Only every tenth reply is long enough to be held."""
    lengths = enumerate(([10] * 9 + [100]) * 10)
    command, output = job(
        [line(str(i), prompt="a", seed=i, max_tokens=n, ignore_eos=True) for i, n in lengths]
    )
    env = os.environ | Hold(tmp_path, 50).env
    with subprocess.Popen(
        [HELD, *map(str, command), "-np", "1"], stderr=subprocess.DEVNULL, env=env
    ) as process:
        eventually(lambda: output.exists() and b"\n" in output.read_bytes())
        process.send_signal(stop)
    kept = output.read_bytes().rpartition(b"\n")[0]
    assert kept.count(b"\n") < 99
    output.write_bytes(kept + b"\n" + kept[:50])  # as if the last write had been cut
    succeed(*command)
    assert output.read_bytes().startswith(kept)
    assert len(results_in(output)) == 100
    resumed = choices_in(output)
    output.unlink()
    succeed(*command)
    assert choices_in(output) == resumed


@pytest.mark.slow
def test_another_jobs_output_is_left_alone(job, model):
    command, output = job([line("a")])
    succeed(*command)
    before = output.read_bytes()
    namesake = output.with_name(model.name)
    namesake.symlink_to(architecture("qwen35moe"))
    assert "another model" in refuse("batch", "-m", namesake, *command[3:])
    job([line("b")])
    assert "no longer has" in refuse(*command)
    assert output.read_bytes() == before
    output.write_text("My notes\n")
    assert "no result of a batch" in refuse(*command)
    assert output.read_text() == "My notes\n"


@pytest.mark.slow
def test_a_job_resumes_only_with_the_options_that_decide_its_answers(job, tmp_path):
    template, graph = tmp_path / "t.jinja", tmp_path / "g.yaml"
    template.write_text("{% for it in messages %}{{ it.content }}{{ a }}{{ b }}{% endfor %}")
    graph.write_text((ROOT / "graphs/qwen3moe.yaml").read_text())
    command, output = job([line("a")])
    command += ("-t", 1, "--chat-template-file", template, "-g", graph)
    variables = ("--chat-template-kwargs", '{"a": 1, "b": 2}')
    succeed(*command, *variables, "--set", "top_k=1", "--set", "eps=1e-5")
    before = output.read_bytes()
    job([line("a"), line("b")])
    command += ("--set", "eps=1e-5", "--set", "top_k=1")

    def is_refused(*options):
        return "other options" in call(*command, *options).stderr and output.read_bytes() == before

    assert is_refused("--chat-template-kwargs", '{"a": 2, "b": 2}')
    for other in ("--temp=0.5", "--presence-penalty=1", "-n5", "--set=top_k=2", "-ctk=q8_0"):
        assert is_refused(*variables, other), other
    assert is_refused(*variables, "--reasoning-budget=5")
    for path, old, new in (template, "{{ b }}", "{{ b }}."), (graph, "lize: true", "lize: false"):
        text = path.read_text()
        path.write_text(text.replace(old, new))
        assert is_refused(*variables), path
        path.write_text(text)
    same = ("--chat-template-kwargs", '{"b":2,"a":1}', "--temp", 0.8, "-np", 2, "-c", 512)
    assert "has 1 of the 2 results" in succeed(*command, *same).stderr


@pytest.mark.slow
def test_a_full_disk_is_named_and_a_killed_jobs_draft_is_cleared(job, tmp_path):
    """A limit on a file's size stands for the disk. StarPU needs 256 KiB."""
    room = 300000
    command, output = job([line(f"{i}" * 1000, prompt="a", max_tokens=1) for i in range(200)])

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    assert "File too large" in call(*command, preexec_fn=limit).stderr
    (tmp_path / "out.12345.part").write_text("{")
    succeed(*command)
    whole = output.read_bytes()
    assert len(results_in(output)) == 200
    assert f"cannot write {output}: File too large" in call(*command, preexec_fn=limit).stderr
    assert output.read_bytes() == whole
    assert list(tmp_path.glob("*.part")) == []


@pytest.mark.slow
def test_results_are_found_again_after_respacing_and_with_any_token(job, server):
    nul = server.ask("/tokenize", {"content": "\0"})["tokens"]
    lines = [line("a"), line("nul", prompt=[5, *nul], echo=True, logprobs=1)]
    command, _ = job(lines)
    succeed(*command)
    job(["\ufeff" + json.dumps(json.loads(text), separators=",:") for text in lines])
    assert "has 2 of the 2 results" in succeed(*command).stderr
    job(["[", *lines, "]"])
    assert "one request on each line" in refuse(*command)


@pytest.mark.slow
def test_on_two_ranks(job):
    command, output = job(list(map(line, "abc")))
    succeed(*command)
    alone = choices_in(output)
    output.unlink()
    result = on_ranks(*[(*command, "-t", 1)] * 2)
    assert result.returncode == 0, result.stderr
    assert choices_in(output) == alone


@pytest.mark.slow
def test_more_workers_than_cores_leave_no_request_undone(job):
    """Workers are parked and brought back, while chunks, short tails and steps are in flight."""
    random = Random(1)
    prompts = [random.choices(range(3, 200), k=random.randint(60, 200)) for _ in range(200)]
    lines = [line(str(i), prompt=it, max_tokens=8, temperature=0) for i, it in enumerate(prompts)]
    command, out = job(lines)
    succeed(*command, "--workers", 1)
    expected = choices_in(out)
    out.unlink()
    cores = sorted(os.sched_getaffinity(0))[:2]
    crowded = ("--workers", 4, "--parallel", 4, "-b", 64)
    succeed(*command, *crowded, preexec_fn=lambda: os.sched_setaffinity(0, cores))
    assert choices_in(out) == expected
