"""The comparison of logits itself: which rows it excuses, and which it does not."""

import functools

import numpy as np
import pytest
from oracle import Oracle, routed_logits
from program import LIMITS, architecture, assert_agrees

LIMIT = LIMITS["f32"]
GEMMA = architecture("gemma4")


@functools.cache
def run_with_a_flip():
    """A run in which the nearest tie of any router is made to go the other way, and its row."""
    oracle = Oracle.of(GEMMA)
    ours, routing = routed_logits(GEMMA, "--device", "cpu", ids=oracle.ids)
    margins = np.array(oracle.margins)
    router, row = np.unravel_index(margins.argmin(), margins.shape)
    routing[router]["expert"][row, -1] = -1
    ours[row] *= 1.1
    return ours, oracle.logits, oracle.flips(routing), row


def test_a_flipped_row_needs_a_small_margin():
    ours, expected, flips, row = run_with_a_flip()
    assert_agrees(ours, expected, LIMIT, flips)
    for evidence in (None, flips + 0.1):
        with pytest.raises(AssertionError, match=f"row {row} "):
            assert_agrees(ours, expected, LIMIT, evidence)


def test_spoiling_any_other_row_fails():
    ours, expected, flips, flipped = run_with_a_flip()
    for row in np.flatnonzero(np.isinf(flips)):
        spoiled = ours.copy()
        spoiled[row] *= 1.02 if row < flipped else 1.1
        with pytest.raises(AssertionError, match=f"row {row} "):
            assert_agrees(spoiled, expected, LIMIT, flips)


def test_a_flipped_row_must_still_be_finite():
    ours, expected, flips, row = run_with_a_flip()
    spoiled = ours.copy()
    spoiled[row] = np.inf
    with pytest.raises(AssertionError):
        assert_agrees(spoiled, expected, LIMIT, flips)
