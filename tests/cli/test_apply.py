"""`apply` and the QMoE graph, against ONNX Runtime's outputs and a NumPy reference."""

import json
import struct
import subprocess
import sys

import numpy as np
import pytest
import qmoe
from program import (
    FIXTURES,
    PLACES,
    PROGRAM,
    TINY,
    assert_same_bits,
    on,
    refuse,
    row_errors,
    succeed,
)
from qmoe import Case

RECORDED = np.load(FIXTURES / "qmoe.npz")
LIMIT = 0.02


def command(folder, tensors, attributes, floats="F32"):
    source = qmoe.write_safetensors(folder / "in.safetensors", tensors, floats, {"made": "here"})
    settings = [word for item in attributes.items() for word in ("--set", "{}={}".format(*item))]
    files = ("--tensors", source, "--output", folder / "out.safetensors")
    return "apply", "--graph", "qmoe.yaml", *files, *settings


def apply(folder, case, *arguments, floats="F32", tensors=None, **options):
    tensors = tensors or case.tensors()
    succeed(*command(folder, tensors, case.attributes(), floats), *arguments, **options)
    return qmoe.read_safetensors(folder / "out.safetensors")["output"]


def check(ours, expected):
    worst = row_errors(ours, expected).max()
    print(f"worst row error {worst:.2g}")
    assert worst <= LIMIT


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_outputs_agree_with_onnx_runtime(place, tmp_path):
    for name, case in qmoe.CASES.items():
        assert qmoe.checksum(case.tensors(), case.attributes()) == RECORDED[f"{name}_checksum"]
        check(apply(tmp_path, case, **on(place)), RECORDED[name])


def test_the_reference_agrees_with_onnx_runtime():
    for name, case in qmoe.CASES.items():
        ours = qmoe.reference(case.tensors(), case.attributes())
        assert row_errors(ours, RECORDED[name]).max() < 1e-5


VARIANTS = {
    "separate": {"fusion": 0, "biases": True, "zero_points": True},
    "concatenated": {"fusion": 2, "biases": True, "zero_points": True, "block_size": 16},
    "not normalized": {"normalize": False},
    "silu with fc3": {"activation": "silu", "fc3": True, "bits": 8},
    "awq": {"awq": True, "block_size": 32},
    "awq with no up": {"awq": True, "activation": "gelu"},
    "odd widths": {"width": 50, "expert_width": 22, "zero_points": True, "biases": True},
    "odd at 8 bits": {"width": 33, "expert_width": 45, "bits": 8, "zero_points": True, "fusion": 2},
    "half blocks": {"width": 48, "expert_width": 80, "block_size": 16, "zero_points": True},
    "wide": {"width": 8192, "expert_width": 32, "experts": 2, "bits": 8},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", VARIANTS)
def test_other_variants_agree_with_numpy(name, place, tmp_path):
    for tokens in (1, 7):
        case = Case(tokens=tokens, **VARIANTS[name])
        check(apply(tmp_path, case, **on(place)), qmoe.reference(case.tensors(), case.attributes()))


@pytest.mark.slow
@pytest.mark.parametrize("place", PLACES)
def test_no_schedule_changes_a_bit(place, tmp_path):
    case = Case(tokens=75, biases=True, awq=True)
    expected = apply(tmp_path, case, **on(place))
    for routing, batch, fuse in (("device", 1, "on"), ("host", 8, "on"), ("dense", 33, "off")):
        schedule = ("--routing", routing, "-b", batch, "--fuse", fuse, "--pipeline-depth", 3)
        assert_same_bits(apply(tmp_path, case, *schedule, **on(place)), expected)


@pytest.mark.parametrize(("floats", "dtype"), [("F16", np.float16), ("BF16", np.float32)])
def test_the_output_has_the_inputs_type_and_shape(floats, dtype, tmp_path):
    case = Case(tokens=6, biases=True)
    tensors = case.tensors()
    tensors["input"] = tensors["input"].reshape(2, 3, -1)
    ours = apply(tmp_path, case, floats=floats, tensors=tensors)
    assert (ours.shape, ours.dtype) == ((2, 3, 64), dtype)
    rounded = qmoe.read_safetensors(tmp_path / "in.safetensors")
    rounded["input"] = rounded["input"].reshape(6, -1)
    check(ours.reshape(6, -1).astype(float), qmoe.reference(rounded, case.attributes()))


def test_a_result_beyond_f16_is_an_error(tmp_path):
    case = Case(limit=None)
    tensors = case.tensors()
    tensors["input"] *= 2000
    assert "too large for F16" in refuse(*command(tmp_path, tensors, case.attributes(), "F16"))


@pytest.mark.slow
def test_memory_does_not_grow_with_the_input(tmp_path):
    def megabytes(tokens):
        case = Case(tokens=tokens, width=256, expert_width=32)
        arguments = map(str, command(tmp_path, case.tensors(), case.attributes()))
        peak = "import resource as r, subprocess as s, sys; s.run(sys.argv[1:], check=True); "
        peak += "print(r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss >> 10)"
        return int(subprocess.check_output([sys.executable, "-c", peak, PROGRAM, *arguments]))

    assert megabytes(100000) < megabytes(10000) + 20  # the input grows by 92


REFUSED_SETTINGS = {
    "use_sparse_mixer=1": (2, "use_sparse_mixer is supported only as 0"),
    "activation_type=tanh": (2, "activation_type=tanh"),
    "swiglu_fusion=3": (2, "swiglu_fusion=3"),
    "swiglu_fusion=0": (1, "needs an up projection"),
    "expert_weight_bits=2": (1, "expert_weight_bits is 2, but must be 4 or 8"),
    "expert_weight_bits=6": (1, "expert_weight_bits is 6"),
    "expert_weight_bits=8": (1, "'fc1_experts_weights' has shape"),
    "block_size=24": (1, "block_size is 24"),
    "block_size=32": (1, "'fc1_scales' must be floats of shape [5, 192, 2]"),
    "k=6": (1, "only 5 experts"),
    "top_k=1": (2, "unknown parameter 'top_k'"),
}


@pytest.mark.parametrize("setting", REFUSED_SETTINGS)
def test_an_unsupported_attribute_is_refused_by_name(setting, tmp_path):
    status, cause = REFUSED_SETTINGS[setting]
    usual = command(tmp_path, Case().tensors(), Case().attributes())
    assert cause in refuse(*usual, "--set", setting, status=status)
    assert [path.name for path in tmp_path.iterdir()] == ["in.safetensors"]


REFUSED_TENSORS = {
    "does not support these tensors: router_weights": ("router_weights", np.ones((7, 5))),
    "no tensor 'fc2_scales'": ("fc2_scales", None),
    "no tensor 'input'": ("input", None),
    "'router_probs' has 6 rows, but 'input' has 7": ("router_probs", np.ones((6, 5))),
    "'fc1_zero_points' must be U8 of shape [5, 96]": ("fc1_zero_points", np.ones((5, 192), "u1")),
    "'fc1_experts_weights' has scales": ("fc1_experts_weights", np.ones((5, 192, 32))),
    "'fc2_experts_bias' has shape": ("fc2_experts_bias", np.ones((5, 63))),
    "'input' is U8": ("input", np.ones((7, 64), "u1")),
    "'awq_scale' has shape": ("awq_scale", np.ones((5, 95))),
    "row 0 hold a NaN": ("input", np.full((7, 64), np.nan)),
}


@pytest.mark.parametrize("cause", REFUSED_TENSORS)
def test_a_wrong_tensor_is_refused_by_name(cause, tmp_path):
    tensors = Case().tensors() | dict([REFUSED_TENSORS[cause]])
    tensors = {name: values for name, values in tensors.items() if values is not None}
    (tmp_path / "out.safetensors").write_text("kept")
    assert cause in refuse(*command(tmp_path, tensors, Case().attributes()))
    assert (tmp_path / "out.safetensors").read_text() == "kept"


def with_header(**changes):
    text = json.dumps({"a": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]} | changes})
    return struct.pack("<Q", len(text)) + text.encode() + bytes(8)


BROKEN_FILES = {
    "seems to be a GGUF file": TINY.read_bytes()[:100],
    "cut short in the header": with_header()[:20],
    "cut short in the tensor data": with_header()[:-1],
    "the header is damaged": with_header().replace(b":", b";"),
    "the most is": struct.pack("<Q", 1 << 63) + b"{}",
    "type F8_E4M3 is not supported": with_header(dtype="F8_E4M3"),
    "its shape needs 12 bytes": with_header(shape=[3]),
    "offsets are -8": with_header(data_offsets=[-8, 0]),
    "outside 1 to": with_header(shape=[-2]),
    "needs a dtype": with_header(data_offsets=[0]),
}


@pytest.mark.parametrize("cause", BROKEN_FILES)
def test_a_broken_file(cause, tmp_path):
    arguments = command(tmp_path, {}, {})
    (tmp_path / "in.safetensors").write_bytes(BROKEN_FILES[cause])
    message = refuse(*arguments)
    assert cause in message
    assert "in.safetensors" in message


def replaced(arguments, option, value):
    at = arguments.index(option) + 1
    return [*arguments[:at], value, *arguments[at + 1 :]]


def test_each_command_takes_its_own_kind_of_graph(tmp_path):
    arguments = command(tmp_path, Case().tensors(), {})
    assert "runs a GGUF model" in refuse(*replaced(arguments, "--graph", "qwen2moe"))
    assert "moe-sched apply" in refuse("run", "--graph", "qmoe")
    onto_input = replaced(arguments, "--output", tmp_path / "in.safetensors")
    assert "overwritten" in refuse(*onto_input, status=2)


@pytest.mark.slow
def test_experts_that_do_not_fit_the_gpu(tmp_path):
    case = Case(tokens=40, experts=64, biases=True, zero_points=True, awq=True, block_size=32)
    capped = ("-b", 16, "--gpu-memory", "700K", "--speeds", "cpu-multiply=0.01,gpu-read=1000")
    expected = qmoe.reference(case.tensors(), case.attributes())
    check(apply(tmp_path, case, *capped, **on("emulated")), expected)
