"""run --dump: each stage's result for every row."""

import re

import numpy as np
import pytest
from program import (
    DEMO,
    GRAPH,
    IDS,
    TINY,
    assert_same_bits,
    built,
    listed,
    logits,
    message_of,
    on_ranks,
    read_yaml,
    refuse,
    row_errors,
    succeed,
    write_yaml,
)


def dumped(folder, *arguments, ids=IDS, **options):
    prompt = ("--prompt-ids", listed(ids), "-n", 0, "--temperature", 0, "--ignore-eos")
    succeed("run", "-m", TINY, *prompt, "--dump", folder, *arguments, **options)
    return {path.stem: np.load(path) for path in folder.iterdir()}


def test_each_stage_has_a_file_with_every_row(tmp_path):
    graph, files = read_yaml(GRAPH), dumped(tmp_path / "new/folder")
    in_layers = {f"{layer}.{name}" for layer in range(2) for name in graph["layer"]["stages"]}
    assert set(files) == {*graph["input"], *in_layers, *graph["output"]}
    assert {len(values) for values in files.values()} == {len(IDS)}
    assert_same_bits(files["logits"], logits(TINY))


def test_each_file_is_of_its_own_stage_and_layer(tmp_path):
    files = dumped(tmp_path)
    for layer in range(2):
        parts = sum(files[f"{layer}.{name}"] for name in ("attention", "routed", "shared"))
        np.testing.assert_allclose(files[f"{layer}.mix"], parts, rtol=1e-5, atol=1e-6)
        weights = files[f"{layer}.router"]
        assert set(np.count_nonzero(weights, axis=1)) == {2}
        assert (weights.sum(axis=1) < 1).all()
        assert_same_bits(files[f"{layer}.group"], weights)
    assert not np.array_equal(files["0.mix"], files["1.mix"])


@pytest.mark.parametrize("schedule", [("-b", 7), ("--routing", "host"), ("--routing", "dense")])
def test_the_schedule_changes_no_bit(schedule, tmp_path):
    usual, other = dumped(tmp_path / "a"), dumped(tmp_path / "b", *schedule)
    for name, values in usual.items():
        assert_same_bits(other[name], values)


def test_decoded_rows_follow_and_an_older_dump_is_replaced(tmp_path):
    dumped(tmp_path)
    files = dumped(tmp_path, "-n", 4, "--logits", tmp_path / "all.npy", ids=IDS[:5])
    assert {len(values) for values in files.values()} == {5 + 3}
    assert_same_bits(files["logits"], files["all"])


def test_another_models_files_are_named_and_kept(tmp_path):
    command = ("run", "-p", "It", "-n", 0, "--dump", tmp_path / "new")
    succeed(*command, "--logits", tmp_path / "new/logits.npy")
    assert "warning" not in succeed(*command).stderr
    notes = succeed("run", "-m", TINY, "--prompt-ids", 1, "-n", 0, *command[-2:]).stderr
    assert re.search(r"not of this graph's stages, such as [23]\.", notes)
    assert (tmp_path / "new/3.mix.npy").exists()


@pytest.mark.parametrize("placement", [(), ("--cpu-moe",)])
def test_a_gpu_gives_the_same_stages(placement, tmp_path):
    on_cpu = dumped(tmp_path / "cpu", ids=IDS[:9])
    on_gpu = dumped(tmp_path / "gpu", *placement, ids=IDS[:9], program=built("moe-sched-emu"))
    assert set(on_gpu) == set(on_cpu)
    for name, values in on_cpu.items():
        assert row_errors(on_gpu[name], values).max() < 0.003, name


def test_the_first_wrong_stage_is_the_first_that_differs(tmp_path):
    graph = read_yaml(GRAPH)
    graph["layer"]["stages"]["attention"]["rope"]["pairs"] = "adjacent"
    right = dumped(tmp_path / "right")
    wrong = dumped(tmp_path / "wrong", "-g", write_yaml(tmp_path / "wrong.yaml", graph))
    same = {name for name in right if np.array_equal(right[name], wrong[name])}
    assert same == {"x", "0.attn_norm"}


def test_what_cannot_be_dumped_is_refused(tmp_path):
    (tmp_path / "file").touch()
    assert "file" in refuse("run", "--dump", tmp_path / "file")
    assert "empty" in refuse("run", "--dump", "", status=2)
    assert "speculation" in refuse("run", "--dump", tmp_path, "--speculate", "ngram", status=2)
    (tmp_path / "x.npy").symlink_to("/dev/full")
    assert "x.npy: No space left" in refuse("run", "--dump", tmp_path)


def test_several_ranks_are_refused(tmp_path):
    command = ("run", "-m", DEMO, "--dump", tmp_path)
    assert "several ranks" in message_of(on_ranks(command, command), status=2)
