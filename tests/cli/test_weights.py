"""Other ways in which a file may hold the same model, and metadata that would change it."""

import re

import numpy as np
import pytest
from gguf_file import ARRAY, BOOL, F32, U8, U32, Gguf, matrices_as
from oracle import assert_matches_cpu, recording
from program import (
    ARCHITECTURES,
    EXPORTED,
    GRAPH,
    PLACES,
    TINY,
    architecture,
    assert_agrees,
    assert_same_bits,
    listed,
    logits,
    on,
    refuse,
    row_errors,
    run_json,
    succeed,
)

IDS = list(range(3, 43))
FUSED = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}


def with_keys(tmp_path, base=TINY, keys=None, name="m.gguf"):
    return Gguf.read(base).with_keys(keys).write(tmp_path / name)


def scaled(model):
    """Takes a power of two out of each matrix, which changes no rounding."""
    random = np.random.default_rng(0)
    for name, values in list(model.tensors.items()):
        if name.endswith(".weight"):
            factors = 2.0 ** random.choice([-2, -1, 1, 2], len(values) if values.ndim == 3 else 1)
            model.tensors[name] = values / (factors[:, None, None] if values.ndim == 3 else factors)
            model.tensors[name.removesuffix("weight") + "scale"] = factors
    return model


def fused(model):
    count = len(model.tensors)
    for whole, parts in FUSED.items():
        for name in [name for name in model.tensors if f".{parts[0]}." in name]:
            if any(name.replace(parts[0], part) not in model.tensors for part in parts):
                continue
            pieces = [model.tensors.pop(name.replace(parts[0], part)) for part in parts]
            axis = -1 if name.endswith("bias") else -2
            model.tensors[name.replace(parts[0], whole)] = np.concatenate(pieces, axis)
    assert len(model.tensors) < count
    return model


def as_type(weights):
    return lambda name: "f32" if name.endswith("scale") else matrices_as(weights)(name)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize(("weights", "batch"), [("f32", 1), ("f32", 40), ("q8_0", 1), ("q8_0", 40)])
def test_every_scale_is_applied(weights, batch, place, tmp_path):
    plain = Gguf.read(TINY).write(tmp_path / "plain.gguf", as_type(weights))
    path = scaled(Gguf.read(TINY)).write(tmp_path / "scaled.gguf", as_type(weights))
    ours, expected = (logits(model, "-b", batch, ids=IDS, **on(place)) for model in (path, plain))
    assert_agrees(ours, expected, 1e-6)
    assert "warning" not in succeed("graph", "check", "-m", path).stderr


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("kind", ["f16", "bf16"])
def test_norms_may_be_stored_in_16_bits(kind, place, tmp_path):
    model = Gguf.read(TINY)
    norms = [name for name in model.tensors if "norm" in name]
    for name in norms:  # to values that both types hold
        model.tensors[name] = np.round(model.tensors[name] * 16) / 16
    plain = model.write(tmp_path / "plain.gguf")
    path = model.write(tmp_path / "m.gguf", lambda name: kind if name in norms else "f32")
    assert_same_bits(*(logits(file, ids=IDS, **on(place)) for file in (path, plain)))


def test_each_experts_own_tensor_may_have_a_scale(tmp_path):
    model = Gguf.read(architecture("mixtral"))
    for expert, matrix in enumerate(model.tensors.pop("blk.0.ffn_down_exps.weight")):
        model.tensors[f"blk.0.ffn_down.{expert}.weight"] = matrix / 2**expert
        if expert > 0:
            model.tensors[f"blk.0.ffn_down.{expert}.scale"] = np.array([2.0**expert])
    ours = logits(model.write(tmp_path / "m.gguf"), ids=IDS)
    assert_same_bits(ours, logits(architecture("mixtral"), ids=IDS))


@pytest.mark.parametrize(
    ("values", "cause"), [([1, 1, 1], "one for each expert"), ([np.nan], "NaN")]
)
def test_a_bad_scale_is_refused(values, cause, tmp_path):
    model = Gguf.read(TINY)
    model.tensors["blk.0.ffn_down_exps.scale"] = np.array(values, "f4")
    assert cause in refuse("graph", "check", "-m", model.write(tmp_path / "m.gguf"))


@pytest.mark.parametrize("name", [*ARCHITECTURES, "tiny"])
def test_fused_tensors_give_the_logits_of_the_unfused(name, tmp_path):
    base = TINY if name == "tiny" else architecture(name)
    path = fused(Gguf.read(base)).write(tmp_path / "m.gguf")
    assert_same_bits(logits(path, ids=IDS), logits(base, ids=IDS))
    assert "warning" not in succeed("graph", "check", "-m", path).stderr


@pytest.mark.parametrize(
    "flags", [(), ("--cpu-moe",), ("--gpu-memory", "1200K", "-c", 64, "-b", 8)]
)
def test_fused_and_scaled_tensors_on_a_gpu(flags, tmp_path):
    plain = Gguf.read(TINY).write(tmp_path / "plain.gguf", as_type("q8_0"))
    path = scaled(fused(Gguf.read(TINY))).write(tmp_path / "m.gguf", as_type("q8_0"))
    run = ("-m", path, "--prompt-ids", listed(IDS), "-n", 0, *flags, *recording(tmp_path))
    assert sum(run_json(*run, **on("emulated"))["setup"]["gpu_layers"]) > 0
    assert_matches_cpu(tmp_path, 0.02, plain, IDS)


def test_a_fused_tensor_of_the_wrong_size_is_refused(tmp_path):
    model = fused(Gguf.read(TINY))
    model.tensors["blk.0.attn_qkv.weight"] = model.tensors["blk.0.attn_qkv.weight"][1:]
    assert "equal parts" in refuse("graph", "check", "-m", model.write(tmp_path / "m.gguf"))


@pytest.mark.parametrize("name", EXPORTED)
def test_keys_of_rope_scaling_are_obeyed(name, tmp_path):
    def run(keys, *settings):
        model = Gguf.read(with_keys(tmp_path, architecture(name), {}))
        model.metadata = {k: v for k, v in model.metadata.items() if "rope.scaling" not in k}
        path = with_keys(tmp_path, model.write(tmp_path / "plain.gguf"), keys)
        return logits(path, *(f"--set={setting}" for setting in settings), ids=IDS)

    linear = run({"rope.scale_linear": (F32, 4)})
    assert_same_bits(linear, run({}, "rope_factor=4"))
    assert row_errors(linear, run({})).max() > 0.01
    yarn = ("rope_scaling=yarn", "rope_factor=4", "rope_context=64")
    ramps = [run({"rope.scaling.yarn_truncate": (BOOL, value)}, *yarn) for value in (False, True)]
    assert_same_bits(ramps[0], run({}, *yarn, "yarn_round=false"))
    assert row_errors(*ramps).max() > 0.001


def test_a_setting_overrules_only_its_own_check(tmp_path):
    check = ("graph", "check", "--set", "top_k=1", "-m")
    assert "expert_count" in refuse(*check, with_keys(tmp_path, keys={"expert_count": (U32, 99)}))
    model = with_keys(tmp_path, keys={"attention.key_length": (U32, 2)})
    assert "key_length" in refuse(*check, model)
    heads = Gguf.read(TINY).metadata["qwen2moe.attention.head_count"][1]
    succeed(*check, model, "--set", f"heads={heads}")


def test_a_setting_that_nothing_uses_is_named(tmp_path):
    check = ("graph", "check", "--set", "top_k=1", "-m")
    assert "top_k=1 changes nothing" in succeed(*check, architecture("llama")).stderr
    assert succeed(*check, architecture("mixtral")).stderr == ""
    graph = tmp_path / "g.yaml"
    graph.write_text(GRAPH.read_text().replace("$top_k", "2"))
    assert "top_k=1 changes nothing" in succeed(*check, TINY, "-g", graph).stderr


def test_a_drawing_for_a_model_shows_what_will_run():
    def stages(name):
        return re.findall(r'label="(\w+)', succeed("graph", "dot", "-m", architecture(name)).stdout)

    assert set(stages("granitemoe-shared")) - set(stages("granitemoe")) == {"shared"}


def test_lists_may_be_eight_deep_and_no_more(tmp_path):
    def nested(depth):
        return (U8, [1]) if depth == 1 else (ARRAY, [nested(depth - 1)])

    model = Gguf.read(TINY)
    model.metadata["general.lists"] = ARRAY, nested(8)
    succeed("graph", "check", "-m", model.write(tmp_path / "m.gguf"))
    model.metadata["general.lists"] = ARRAY, nested(9)
    assert "8 deep" in refuse("graph", "check", "-m", model.write(tmp_path / "m.gguf"))
