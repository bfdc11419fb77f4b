"""Whole-model logits against those of transformers, from tests/fixtures."""

import numpy as np
import pytest
from gguf_file import Gguf, matrices_as
from oracle import Oracle, assert_matches
from program import (
    FIXTURES,
    KERNEL_SETS,
    LIMITS,
    TINY,
    assert_same_bits,
    call,
    logits,
    on,
    row_errors,
)


@pytest.fixture(params=KERNEL_SETS)
def isa(request):
    return on(request.param)["env"]


@pytest.mark.parametrize(
    ("name", "weights"),
    [("tiny", weights) for weights in LIMITS] + [("odd", "f32"), ("odd", "f16")],
)
def test_logits_agree_with_transformers(name, weights, isa, tmp_path):
    fixture = FIXTURES / f"{name}.gguf"
    model = Gguf.read(fixture).write(tmp_path / "m.gguf", matrices_as(weights))
    assert_matches(Oracle.of(fixture), LIMITS[weights], model, "-b", 64, env=isa)


@pytest.mark.parametrize("first", range(3))
def test_each_tensor_may_have_its_own_format(first, tmp_path):
    model = Gguf.read(TINY)
    formats = {
        name: ["q8_0", "f16", "f32"][(first + i) % 3] for i, name in enumerate(model.tensors)
    }
    assert_matches(Oracle.of(TINY), LIMITS["q8_0"], model.write(tmp_path / "m.gguf", formats.get))


@pytest.mark.parametrize("setting", ["top_k=1", "rope_base=10000", "eps=0.1"])
def test_a_wrong_parameter_would_be_noticed(setting):
    errors = row_errors(logits(TINY, "--set", setting), Oracle.of(TINY).logits)
    assert np.median(errors) > 3 * LIMITS["f32"]


def test_activations_beyond_f16_stay_finite(isa, tmp_path):
    model = Gguf.read(TINY)
    for name in ("blk.0.attn_norm.weight", "blk.0.ffn_norm.weight"):
        model.tensors[name] *= 1e6
    path = model.write(tmp_path / "m.gguf", matrices_as("q8_0"))
    assert_same_bits(logits(path, "-b", 1, env=isa), logits(path, env=isa))


def test_every_token_may_go_to_the_same_experts(tmp_path):
    """Equal router logits choose experts 0 and 1, so the others must not matter."""
    model = Gguf.read(TINY)
    for layer in range(2):
        model.tensors[f"blk.{layer}.ffn_gate_inp.weight"][:] = 0
    before = logits(model.write(tmp_path / "a.gguf"))
    model.tensors["blk.0.ffn_up_exps.weight"][2:] = np.nan
    assert_same_bits(logits(model.write(tmp_path / "b.gguf")), before)


@pytest.mark.parametrize("weights", ["f32", "q8_0"])
@pytest.mark.parametrize(
    ("tensor", "place"),
    [
        ("blk.1.ffn_gate_inp.weight", "layer 1, stage 'router'"),
        ("blk.0.attn_k.bias", "layer 0"),
        ("blk.1.ffn_norm.weight", "layer 1"),
        ("blk.0.ffn_gate_inp_shexp.weight", "layer 0, stage 'mix'"),
        ("output_norm.weight", "output layer"),
    ],
)
def test_a_nan_is_an_error_that_names_the_layer(tensor, place, weights, tmp_path):
    model = Gguf.read(TINY)
    model.tensors[tensor].flat[3] = np.nan
    path = model.write(tmp_path / "m.gguf", matrices_as(weights))
    result = call("run", "-m", path, "--prompt-ids", "1,2,3,4,5", "-b", 2)
    assert (result.returncode, result.stdout) == (1, "")
    assert place in result.stderr
    assert "NaN" in result.stderr
