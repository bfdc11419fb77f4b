"""The quantized formats, against the values that the gguf package reads from random blocks."""

import numpy as np
import pytest
from gguf_file import QUANTIZED, STRING, U32, Blocks, Gguf
from program import FIXTURES, PLACES, assert_agrees, assert_same_bits, logits, on

BLOCKS = np.load(FIXTURES / "formats.npz")
ROWS, WIDTH = 37, 512

GRAPH = """
version: 1
architecture: test
input: {x: {op: embedding, table: table}}
output: {logits: {op: linear, in: x, weight: matrix}}
"""


def run(folder, place, tensors, formats, *arguments, **options):
    (folder / "test.yaml").write_text(GRAPH)
    metadata = {"general.architecture": (STRING, "test"), "test.context_length": (U32, 1024)}
    model = Gguf(metadata, tensors).write(folder / "m.gguf", lambda name: formats.get(name, "f32"))
    return logits(model, "-g", folder / "test.yaml", *arguments, **options, **on(place))


def stored(name, rows):
    picks = np.arange(rows) % 4
    blocks = Blocks((rows, WIDTH), BLOCKS[name.upper()][picks].tobytes())
    return blocks, BLOCKS[f"{name.upper()}_values"][picks]


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", QUANTIZED)
def test_a_table_is_read_exactly(name, place, tmp_path):
    table, values = stored(name, WIDTH)
    tensors = {"table": table, "matrix": np.eye(WIDTH)}
    ours = run(tmp_path, place, tensors, {"table": name}, ids=range(4))
    np.testing.assert_array_equal(ours, values[:4])


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", QUANTIZED)
def test_a_product_is_exact_for_inputs_that_need_no_rounding(name, place, tmp_path):
    inputs = np.random.default_rng(0).integers(-127, 128, (ROWS, WIDTH)).astype(float)
    inputs[:, ::32] = 127
    matrix, values = stored(name, ROWS)
    arguments = tmp_path, place, {"table": inputs, "matrix": matrix}, {"matrix": name}
    many = run(*arguments, ids=range(ROWS))
    assert_agrees(many, inputs @ values.T, 1e-5)
    assert_agrees(run(*arguments, ids=[5]), inputs[5:6] @ values.T, 1e-5)
    assert_same_bits(run(*arguments, "-b", 1, ids=range(ROWS)), many)
