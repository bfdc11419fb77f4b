"""Compares a run with an oracle's logits, and finds the rows where a near tie flipped a router."""

import csv
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from program import assert_agrees, logits, row_errors


@dataclass
class Oracle:
    """A margin is the lead of the last chosen expert, or group of experts, over the next best.
    Its unit is the deviation of the row's scores."""

    ids: list
    logits: np.ndarray  # [row, token]
    experts: list  # for each router: [row, top_k], in rising order
    margins: list  # for each router: [row]

    @classmethod
    def of(cls, fixture, rows=None):
        """What transformers computed for a fixture's first `rows` tokens."""
        saved = np.load(fixture.with_suffix(".npz"))
        return cls(
            ids=saved["ids"][:rows],
            logits=saved["logits"][:rows].astype(np.float32),
            experts=[router[:rows] for router in saved["experts"]],
            margins=[router[:rows] for router in saved["margins"]],
        )

    def flips(self, routing):
        """For each row, the margin of the first router that chose other experts; else infinity."""
        result = np.full(len(self.ids), np.inf)
        routers = list(zip(routing, self.experts, self.margins, strict=True))
        for ours, theirs, margins in reversed(routers):
            differs = (np.sort(ours["expert"]) != theirs).any(axis=1)
            result[differs] = margins[differs]
        return result


def recording(folder):
    """The arguments that make `run` leave its logits and its routing in `folder`."""
    return "--logits", folder / "l.npy", "--trace", folder, "--no-fxt"


def read_routing(folder, rows):
    """Returns each router's choices as [row, top_k], best first."""
    with Path(folder, "routing.csv").open() as file:
        lines = sorted(csv.DictReader(file), key=lambda line: int(line["position"]))
    layers = {}
    for line in lines:
        layers.setdefault(int(line["layer"]), []).append((line["expert"], line["weight"]))
    choice = [("expert", int), ("weight", float)]
    return [np.array(layers[layer], choice).reshape(rows, -1) for layer in sorted(layers)]


def routed_logits(model, *arguments, **options):
    with tempfile.TemporaryDirectory() as folder:
        ours = logits(model, "--trace", folder, "--no-fxt", *arguments, **options)
        return ours, read_routing(folder, len(ours))


def assert_matches(oracle, limit, model, *arguments, **options):
    """Runs `model` on the oracle's ids, and returns the logits."""
    ours, routing = routed_logits(model, *arguments, ids=oracle.ids, **options)
    assert_agrees(ours, oracle.logits, limit, oracle.flips(routing))
    return ours


def assert_matches_cpu(folder, limit, model, ids, decoded=0):
    """Checks a `recording` against the CPU. The last `decoded` rows also have their own median.

    A trace has no scores of experts that lost. So a margin here is between the weights that the
    two runs gave to their last choices, as the logarithm of their ratio."""
    ours = np.load(folder / "l.npy")
    routing = read_routing(folder, len(ours))
    expected, theirs = routed_logits(model, "--device", "cpu", ids=ids)
    ratios = [a["weight"][:, -1] / b["weight"][:, -1] for a, b in zip(routing, theirs, strict=True)]
    cpu = Oracle(ids, expected, [np.sort(r["expert"]) for r in theirs], np.abs(np.log(ratios)))
    assert_agrees(ours, expected, limit, cpu.flips(routing))
    for errors in np.split(row_errors(ours, expected), [-decoded] if decoded else []):
        assert np.median(errors) <= limit
