"""Random shapes under random schedules, against NumPy. MOE_TEST_SEEDS asks for more of them."""

import os
from random import Random

import numpy as np
import pytest
from gguf_file import Q8_0_BLOCK, encode, matrices_as
from oracle import assert_matches
from program import LIMITS, assert_same_bits, emulated, kernel_sets_here, logits, on
from random_model import Shape, make, reference

SEEDS = int(os.environ.get("MOE_TEST_SEEDS", "36"))


def draw_shape(random, block):
    def width(most):
        return block * random.randint(-(-8 // block), most // block)

    kv_heads, experts = random.randint(1, 3), random.choice([1, 2, 3, 7, 16, 33, 60])
    return Shape(
        layers=random.randint(1, 3),
        vocabulary=random.randint(16, 300),
        width=width(160),
        heads=kv_heads * random.choice([1, 2, 3, 7]),
        kv_heads=kv_heads,
        head_width=width(96) // 2 * 2,
        experts=experts,
        top_k=random.randint(1, min(experts, 8)),
        expert_width=width(100),
        shared_width=width(200),
    )


def draw_schedule(random, tokens):
    choices = {
        "--batch-size": [1, random.randint(2, 20), tokens - 1, tokens, 512],
        "--workers": [1, 2, 3, 5],
        "--sched": ["lws", "lws", "eager", "prio", "dmdas", "offload"],
        "--pipeline-depth": [0, 1, 2, 5],
        "--overlap": ["on", "off"],
        "--fuse": ["on", "off"],
        "--routing": ["device", "host", "dense"],
    }
    return [word for option, values in choices.items() for word in (option, random.choice(values))]


def as_stored(values, name):
    data = encode(values, name)
    if name == "q8_0":
        blocks = np.frombuffer(data, Q8_0_BLOCK)
        return (blocks["q"] * blocks["scale"].astype("f4")[:, None]).reshape(values.shape)
    return np.frombuffer(data, {"f32": "<f4", "f16": "<f2"}[name]).reshape(values.shape)


def draw_case(random, path, most_tokens):
    """Writes a model, and returns the oracle of a prompt, and its limit."""
    weights = random.choice(["f32", "f16", "q8_0"])
    shape = draw_shape(random, 32 if weights == "q8_0" else 1)
    model = make(shape, np.random.default_rng(random.getrandbits(32)))
    model.write(path, matrices_as(weights))
    model.tensors = {n: as_stored(v, matrices_as(weights)(n)) for n, v in model.tensors.items()}
    ids = random.choices(range(shape.vocabulary), k=random.randint(24, most_tokens))
    print(weights, shape, len(ids))
    return reference(model, shape, ids), LIMITS[weights]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_on_the_cpu(seed, tmp_path):
    random, path = Random(seed), tmp_path / "m.gguf"
    oracle, limit = draw_case(random, path, 150)
    sets = kernel_sets_here()
    place = on(sets[seed % len(sets)])
    first, *others = (draw_schedule(random, len(oracle.ids)) for _ in range(3))
    ours = assert_matches(oracle, limit, path, *first, **place)
    for schedule in others:
        assert_same_bits(logits(path, *schedule, ids=oracle.ids, **place), ours)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(SEEDS // 6))
def test_on_emulated_gpus(seed, tmp_path):
    random, path = Random(-1 - seed), tmp_path / "m.gguf"
    oracle, limit = draw_case(random, path, 40)
    memory = int(path.stat().st_size * random.choice([0.7, 1.5, 100])) + (512 << 10)
    options = (*draw_schedule(random, len(oracle.ids)), "--gpu-memory", memory, "--device", "cuda")
    gpus = emulated(gpus=random.randint(1, 2), seed=seed)
    assert_matches(oracle, limit, path, *options, **gpus)
