"""A file's tensors and keys are obeyed, refused, or known to change nothing."""

import math

import numpy as np
import pytest
import yaml
from gguf_file import ARRAY, BOOL, F32, I32, STRING, U32, Gguf
from program import (
    ARCHITECTURES,
    FIXTURES,
    GRAPH,
    ROOT,
    TINY,
    architecture,
    assert_agrees,
    assert_same_bits,
    call,
    logits,
    refuse,
    row_errors,
    succeed,
)
from seeded import with_matrices

IDS = range(5, 45)
ONES = np.ones(4, "f4")
YARN = {
    "rope.scaling.type": (STRING, "yarn"),
    "rope.scaling.factor": (F32, 4),
    "rope.scaling.original_context_length": (U32, 16),
}
YARNS_OWN = 1 + 0.1 * math.log(4)


@pytest.fixture
def edited(tmp_path):
    """Writes a model with more keys, which are under its architecture, and more tensors."""

    def write(source, keys=None, tensors=None):
        model = source if isinstance(source, Gguf) else Gguf.read(source)
        model = model.with_keys(keys or {})
        model.tensors |= tensors or {}
        return model.write(tmp_path / "m.gguf")

    return write


def run(path, *flags):
    return logits(path, "-t", 1, *flags, ids=IDS)


def check(path, *flags):
    assert succeed("graph", "check", "-m", path, *flags).stderr == ""


@pytest.mark.slow
def test_every_fixture_opens(tmp_path):
    for path in FIXTURES.rglob("*.gguf"):
        is_seeded = path.parent.name == "real_shapes"
        check(with_matrices(path).write(tmp_path / "m.gguf") if is_seeded else path)


def test_rotated_weights_are_refused(tmp_path):
    model = Gguf.read(TINY)
    model.metadata["prism.hadamard.version"] = U32, 1
    assert "rotated" in refuse("run", "-m", model.write(tmp_path / "m.gguf"), "-p", "a")


@pytest.mark.parametrize(
    ("key", "value", "harmless"),
    [
        ("attention.sliding_window", (U32, 8), (U32, 0)),
        ("attention.clamp_kqv", (F32, 8), (F32, 0)),
        ("attention.causal", (BOOL, False), (BOOL, True)),
        ("expert_weights_norm", (BOOL, True), (BOOL, False)),
        ("rope.scaling.yarn_beta_fast", (F32, 16), (F32, 32)),
        ("swiglu_clamp_exp", (ARRAY, (F32, [0, 7])), (ARRAY, (F32, [0, 0]))),
        ("something_new", (STRING, "x"), None),
    ],
)
def test_a_key_that_is_not_read_is_refused(key, value, harmless, edited):
    assert f"'qwen2moe.{key}'" in refuse("run", "-m", edited(TINY, {key: value}), "-p", "a")
    if harmless:
        check(edited(TINY, {key: harmless}))


@pytest.mark.parametrize("name", ["blk.1.attn_q_norm.weight", "rope_freqs.weight", "blk.2.x"])
def test_a_tensor_that_is_not_read_is_refused(name, edited):
    path = edited(TINY, tensors={name: ONES})
    assert name in refuse("run", "-m", path, "-p", "a")
    assert name in refuse("run", "-m", path, "-p", "a", "--set", "layers=1")


def test_known_extras_are_passed_over(edited):
    names = ["v.blk.0.attn_q.weight", "a.conv1d.0.weight", "mm.0.bias", "mtp.fc.weight"]
    tensors = dict.fromkeys([*names, "blk.0.ffn_up_exps.input_scale"], ONES)
    keys = {"vision.block_count": (U32, 1), "image_token_id": (U32, 7)}
    keys["use_parallel_residual"] = BOOL, True
    assert_same_bits(run(edited(TINY, keys, tensors)), run(TINY))


def test_a_graph_or_a_setting_may_leave_things_out(edited, tmp_path):
    check(TINY, "--set", "layers=1")
    graph = tmp_path / "g.yaml"
    ignore = {"tensors": ["blk.*.odd"], "keys": ["odd.*"]}
    graph.write_text(GRAPH.read_text() + yaml.safe_dump({"ignore": ignore}))
    check(edited(TINY, {"odd.size": (U32, 1)}, {"blk.0.odd": ONES}), "-g", graph)


def test_a_window_in_a_llama_file_is_obeyed(edited):
    whole = run(architecture("llama"))
    windowed = run(edited(architecture("llama"), {"attention.sliding_window": (U32, 8)}))
    errors = row_errors(windowed, whole)
    assert errors[:8].max() < 1e-5
    assert errors[8:].min() > 1e-3


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_window_is_obeyed_or_refused_in_every_architecture(name, edited):
    path = edited(architecture(name), {"attention.sliding_window": (U32, 3)})
    result = call("graph", "check", "-m", path)
    if result.returncode:
        assert "sliding_window" in result.stderr
    else:
        assert row_errors(run(path), run(architecture(name))).max() > 1e-3


def has_yarn(name):
    graph = Gguf.read(architecture(name)).architecture
    return "rope.scaling.factor" in (ROOT / f"graphs/{graph}.yaml").read_text()


@pytest.mark.parametrize("name", list(filter(has_yarn, ARCHITECTURES)))
def test_yarns_attention_factor_is_obeyed(name, edited):
    def with_factor(factor):
        keys = {
            "rope.scaling.yarn_attn_factor": (F32, factor),
            "rope.scaling.yarn_log_multiplier": (F32, 0),
        }
        return run(edited(architecture(name), YARN | keys))

    usual = with_factor(0)
    assert_agrees(with_factor(YARNS_OWN), usual, 1e-3)
    assert np.median(row_errors(with_factor(2), usual)) > 3e-3


@pytest.mark.parametrize(("stated", "scale"), [(1.5, 1.5), (1 / YARNS_OWN, 1)])
def test_yarns_attention_factor_scales_queries_and_keys(stated, scale, edited):
    model = Gguf.read(architecture("llama"))
    ours = run(edited(model, YARN | {"rope.scaling.yarn_attn_factor": (F32, stated)}))
    for name, values in model.tensors.items():
        if ".attn_q." in name or ".attn_k." in name:
            values[:] *= scale / YARNS_OWN
    assert_agrees(ours, run(edited(model, YARN)), 1e-3)


@pytest.mark.parametrize("name", ["qwen35", "qwen35moe", "qwen3next"])
def test_ollamas_files_run(name, edited):
    model = Gguf.read(architecture(name))
    model.tensors = {
        tensor.replace("ssm_dt.bias", "ssm_dt"): values for tensor, values in model.tensors.items()
    }
    _, layers = model.metadata[f"{name}.block_count"]
    _, heads = model.metadata[f"{name}.attention.head_count_kv"]
    kv_heads = [0 if f"blk.{i}.ssm_dt" in model.tensors else heads for i in range(layers)]
    keys = {
        "attention.head_count_kv": (ARRAY, (U32, kv_heads)),
        "mrope_sections": (ARRAY, (I32, [2, 1, 1])),
        "rope.mrope_interleaved": (BOOL, True),
        "norm_top_k_prob": (BOOL, True),
        "ssm.v_head_reordered": (BOOL, name != "qwen3next"),
        "vision_start_token_id": (U32, 7),
    }
    usual = run(architecture(name))
    assert_same_bits(run(edited(model, keys, {"v.pos_embed.weight": ONES})), usual)
    keys["ssm.v_head_reordered"] = BOOL, name == "qwen3next"
    assert row_errors(run(edited(model, keys)), usual).max() > 0.01
