"""Serving on several ranks and with offload, and tracing live traffic."""

import csv
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import emulated, launch, needs_mpi
from server import eventually, serving, started

pytestmark = pytest.mark.slow

PROMPTS = ["CHAPTER I.", "It was a", "She said that", "The " * 40]


def texts(server, workers=4):
    def text(prompt):
        return server.complete(prompt, seed=1, max_tokens=12)["choices"][0]["text"]

    with ThreadPoolExecutor(workers) as pool:
        return list(pool.map(text, PROMPTS))


def test_two_ranks_answer_as_one_does():
    needs_mpi()
    with serving() as server:
        alone = texts(server)
    command = ("serve", "--port", 0, "--device", "cpu", "-t", 1)
    with started(["mpirun", *launch(command, command)], status=None) as server:
        assert texts(server) == alone


def test_with_offload():
    with serving("--n-cpu-moe", 2, "-c", 512, "-b", 16, "--parallel", 4, **emulated()) as server:
        together = texts(server)
        assert together == texts(server, workers=1)
        assert all(together)


def test_a_trace_has_the_first_traffic_and_is_written_while_serving(tmp_path):
    with serving("--trace", tmp_path, "--trace-seconds", 0.001) as server:
        first = texts(server)
        eventually((tmp_path / "report.html").exists)
        eventually(lambda: str(tmp_path) in server.log)
        written = (tmp_path / "routing.csv").read_text()
        assert texts(server) == first
    assert len(list(csv.reader(written.splitlines()))) > 1
    assert (tmp_path / "routing.csv").read_text() == written
