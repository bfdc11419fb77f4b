"""The KV cache in q8_0."""

import functools
import re

import numpy as np
import pytest
from oracle import Oracle, assert_matches, assert_matches_cpu, recording
from program import (
    DEMO,
    PLACES,
    TINY,
    architecture,
    assert_same_bits,
    logits,
    on,
    on_ranks,
    run_json,
    succeed,
)

Q8_0 = ("--kv-type", "q8_0")


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(
    "model", [TINY, *map(architecture, ["gemma4", "deepseek2"])], ids=lambda m: m.stem
)
def test_it_agrees_with_transformers_and_no_chunking_changes_it(model, place):
    oracle = Oracle.of(model, 80)
    run = functools.partial(logits, model, ids=oracle.ids, **on(place))
    ours = assert_matches(oracle, 0.02, model, *Q8_0, **on(place))
    assert not np.array_equal(ours, run())
    assert_same_bits(run(*Q8_0, "-b", 7), ours)


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_keys_and_values_each_have_their_type_in_decode_too(place, tmp_path):
    results = []
    for flags in [(), ("-ctk", "q8_0"), ("-ctv", "q8_0"), Q8_0]:
        run = ("-m", TINY, *flags, "--prompt-ids", 5, "-n", 40, "--ignore-eos", "--seed", 1)
        tokens = run_json(*run, *recording(tmp_path), **on(place))["tokens"]
        results.append(np.load(tmp_path / "l.npy"))
        assert_matches_cpu(tmp_path, 0.02, TINY, [5, *tokens[:-1]])
    assert len({result.tobytes() for result in results}) == 4


@pytest.mark.parametrize("place", ["scalar", "emulated"])
def test_a_q8_0_cache_takes_at_most_55_percent_of_the_memory(place):
    def megabytes(*flags):
        shown = succeed("info", "-m", DEMO, "-c", 100000, *flags, **on(place)).stdout
        return float(re.search(r"KV cache +([\d.]+) MB", shown)[1])

    assert 0.5 < megabytes(*Q8_0) / megabytes() <= 0.55


@pytest.mark.slow
def test_all_ranks_must_have_the_same_type():
    run = ("run", "-m", TINY, "-p", "U", "-n", 1)
    assert on_ranks((*run, *Q8_0), (*run, *Q8_0)).returncode == 0
    assert on_ranks((*run, *Q8_0), run).returncode != 0
