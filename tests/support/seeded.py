"""The models of tests/fixtures/real_shapes, whose matrices are drawn when a test needs them."""

import zlib

import numpy as np
from gguf_file import Gguf

SEEDED = ".seeded"  # ends the name of a tensor that holds only a matrix's deviation and shape


def seeded_matrix(name, deviation, shape):
    """NumPy promises that RandomState's numbers never change."""
    random = np.random.RandomState(zlib.crc32(name.encode()))
    return (random.uniform(-1, 1, shape) * (3**0.5 * float(deviation))).astype(np.float32)


def with_matrices(fixture):
    model = Gguf.read(fixture)
    for name in [name for name in model.tensors if name.endswith(SEEDED)]:
        deviation, *shape = model.tensors.pop(name)
        matrix = name.removesuffix(SEEDED)
        model.tensors[matrix] = seeded_matrix(matrix, deviation, np.int64(shape))
    return model
