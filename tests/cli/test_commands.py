"""bench, perplexity, info and synth."""

import re

import numpy as np
import pytest
from program import (
    DEMO,
    ROOT,
    TINY,
    bench,
    json_of,
    logits,
    read_yaml,
    refuse,
    resized_shape,
    run_json,
    succeed,
    tokenize,
    write_yaml,
)

SHAPE = ROOT / "data/shapes/qwen1.5-moe-a2.7b.yaml"


def test_bench_names_its_tests():
    results = bench("-m", TINY, "-p", "16,40", "-n", 3, rounds=2)
    assert [result["test"] for result in results] == ["pp16", "pp40", "tg3"]
    assert all(result["tokens_per_second"] > 0 for result in results)
    assert results[2]["spread"]["per_batch"] == 2
    assert "tg3 @ d20" in succeed("bench", "-p", 0, "-n", 3, "--depth", 20).stdout


@pytest.mark.slow
def test_the_demo_uses_all_its_experts():
    spread = bench("-p", 0, "-n", 200, rounds=2)[0]["spread"]
    assert spread["fewest_used"] == spread["experts"] == 8


def test_perplexity_scores_the_second_half_of_each_chunk():
    text = (ROOT / "LICENSE").read_text()
    ids = tokenize(DEMO, text)
    losses = []
    for start in range(0, len(ids) - 99, 100):
        chunk = ids[start : start + 100]
        rows = logits(DEMO, ids=chunk).astype(float)[50:-1]
        losses += list(np.log(np.exp(rows).sum(axis=1)) - rows[range(49), chunk[51:]])
    command = ("perplexity", "-f", ROOT / "LICENSE", "-b", 32, "--json")
    result = json_of(*command, "-c", 100)
    assert result["scored_tokens"] == len(losses) > 100
    assert result["perplexity"] == pytest.approx(np.exp(np.mean(losses)), rel=1e-5)
    assert f"has {len(ids)} tokens" in refuse(*command, "-c", 2000)


def test_info_describes_the_model_and_the_run():
    shown = " ".join(succeed("info", "-m", TINY, "-c", 640, "-t", 1).stdout.split())
    for fact in (
        "StarPU 1.4",
        "architecture qwen2moe",
        "layers 2",
        "workers 1",
        "KV cache 0.34 MB",  # 640 positions of 8 heads, each 24 wide, padded to 32, and a scale
    ):
        assert fact in shown


@pytest.fixture
def small_shape(tmp_path):
    """The installed shape, with its widths shrunk."""
    shape = resized_shape(SHAPE.stem, {2048: 128, 1408: 32, 5632: 64, 151936: 1001})
    return write_yaml(tmp_path / "small.yaml", shape)


@pytest.mark.parametrize("weights", ["f32", "f16", "bf16", "Q8_0"])
def test_a_synthetic_model_runs_and_spreads_its_tokens(weights, small_shape, tmp_path):
    path = tmp_path / "m.gguf"
    succeed("synth", "--shape", small_shape, "--type", weights, "--layers", 3, "-o", path)
    assert weights.upper() in succeed("info", "-m", path).stdout
    spread = bench("-m", path, "-p", 512, "-n", 0, rounds=2)[0]["spread"]
    assert spread["fewest_used"] == 60
    assert spread["busiest"] < 3
    assert len(tokenize(path, "abc")) < 3


def test_synth_follows_its_seed(small_shape, tmp_path):
    def write(seed):
        succeed(
            "synth", "--shape", small_shape, "--layers", 1, "--seed", seed, "-o", tmp_path / "m"
        )
        return (tmp_path / "m").read_bytes()

    assert write(1) == write(1) != write(2)


@pytest.mark.parametrize(
    ("name", "billions"),
    [
        (SHAPE.stem, 14.3),
        ("gpt-oss-20b", 20.9),
        ("qwen3-30b-a3b", 30.5),
        ("qwen3-30b-a3b-skewed", 30.5),
    ],
)
def test_an_installed_shape_has_the_real_models_size(name, billions):
    def count(tensors):
        return sum(int(np.prod(tensor["shape"])) for tensor in tensors.values())

    shape = read_yaml(ROOT / f"data/shapes/{name}.yaml")
    total = count(shape["tensors"]) + shape["layers"] * count(shape["layer_tensors"])
    assert round(total / 1e9, 1) == billions


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "formats"), [("gpt-oss-20b", "Q8_0, F32, MXFP4"), ("qwen3-30b-a3b", "Q4_K, F32, Q6_K")]
)
def test_a_shape_comes_in_the_formats_that_it_ships_in(name, formats, tmp_path):
    sizes = dict.fromkeys([2880, 2048, 768, 201088, 151936], 512)
    write_yaml(tmp_path / "s.yaml", resized_shape(name, sizes))
    succeed("synth", "--shape", tmp_path / "s.yaml", "--layers", 2, "-o", tmp_path / "m.gguf")
    result = succeed("info", "-m", tmp_path / "m.gguf")
    assert (f"({formats})" in result.stdout, result.stderr) == (True, "")
    spread = bench("-m", tmp_path / "m.gguf", "-p", 256, "-n", 0, rounds=2)[0]["spread"]
    assert spread["fewest_used"] > 0.9 * spread["experts"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "-m", TINY, "--model", DEMO),
        ("run", "--graph", "qwen2moe", "--graph=llama"),
        ("run", "-p", "one", "-p", "two"),
        ("pull", "-hf", "a/b", "-hf", "a/c", "--offline"),
        ("bench", "-p", 8, "-p", 16),
    ],
)
def test_a_file_or_a_text_may_not_be_given_twice(arguments):
    assert "given twice" in refuse(*arguments, status=2)


def test_the_same_file_may_be_and_a_later_number_overrides():
    twice = ("-m", TINY, "-m", TINY, "-n", 1, "-n", 2)
    assert len(run_json(*twice, "--prompt-ids", 1, "--ignore-eos")["tokens"]) == 2


def test_synth_refusals_leave_no_file(tmp_path):
    output = ("-o", tmp_path / "m.gguf")
    assert SHAPE.stem in refuse("synth", "--shape", "huge", *output)
    assert "Q8_0" in refuse("synth", "--shape", SHAPE.stem, "--type", "q1", *output, status=2)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_too_little_memory_is_refused_with_the_sizes(small_shape, tmp_path):
    succeed("synth", "--shape", small_shape, "--layers", 100, "-o", tmp_path / "m.gguf")
    message = refuse("run", "-m", tmp_path / "m.gguf", "-c", 1 << 24)
    assert re.search(r"needs [\d.]+ TB of KV cache .* [\d.]+ GB of memory is available", message)
    notes = succeed("info", "-m", tmp_path / "m.gguf", "-c", 1 << 24).stderr
    assert "a run would be refused: a context of" in notes


@pytest.mark.parametrize(
    "command", ["run", "bench", "tokenize", "perplexity", "info", "graph check", "synth", "apply"]
)
def test_the_manual_has_every_option(command):
    manual = (ROOT / "doc/cli.md").read_text()
    if command == "info":  # which takes the options of `serve`
        manual += (ROOT / "doc/serving.md").read_text()
    options = re.findall(
        r"^  .{4}(--[a-z-]+)", succeed(*command.split(), "--help").stdout, re.MULTILINE
    )
    assert len(options) > 1
    assert [option for option in options if not re.search(rf"{option}[ `]", manual)] == []
