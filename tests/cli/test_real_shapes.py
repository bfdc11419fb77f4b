"""Narrow models with the head widths, experts, windows and RoPE settings of published ones."""

import pytest
from gguf_file import Gguf
from oracle import Oracle, assert_matches
from program import FIXTURES, PLACES, ROOT, on
from seeded import with_matrices

MODELS = sorted(FIXTURES.glob("real_shapes/*.gguf"))
# The emulator is slow. It gets 10 rows, or enough to pass a short window.
EMULATED_ROWS = {"gpt-oss-120b": 136}


@pytest.fixture(scope="module", params=MODELS, ids=lambda path: path.stem)
def model(request, tmp_path_factory):
    """Yields a fixture, and the whole file that is made from it."""
    path = with_matrices(request.param).write(tmp_path_factory.mktemp("shapes") / "m.gguf")
    yield request.param, path
    path.unlink()


@pytest.mark.parametrize("place", PLACES)
def test_logits_agree_with_transformers(model, place):
    """The last batch has one row, as in decode."""
    fixture, path = model
    oracle = Oracle.of(
        fixture, EMULATED_ROWS.get(fixture.stem, 10) if place == "emulated" else None
    )
    batch = min(len(oracle.ids) - 1, 45)
    assert len(oracle.ids) % batch == 1
    device = "cuda" if place in {"emulated", "gpu"} else "cpu"
    assert_matches(oracle, 0.003, path, "-b", batch, "--device", device, **on(place))


def test_every_graph_of_a_model_has_one():
    covered = {Gguf.read(path).architecture for path in MODELS}
    assert covered == {path.stem for path in ROOT.glob("graphs/*.yaml")} - {"qmoe"}
