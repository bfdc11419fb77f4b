"""What is special to each family that llama.cpp's converter wrote a fixture for."""

import functools
import re

import numpy as np
import pytest
from gguf_file import ARRAY, BOOL, F32, U32, Gguf, matrices_as
from oracle import Oracle, assert_matches
from program import (
    CONVERTED,
    PLACES,
    architecture,
    assert_same_bits,
    logits,
    on,
    refuse,
    run_json,
    succeed,
)

RECURRENT = ["qwen35moe", "nemotron_h_moe", "lfm2moe"]


def kind_of(tensor):
    return re.sub(r"^blk\.\d+\.", "", tensor)


def is_noticed(name, model, folder):
    """Whether the test against transformers would fail for this change of a fixture."""
    try:
        assert_matches(Oracle.of(architecture(name)), 0.003, model.write(folder / "m.gguf"))
    except (AssertionError, ValueError):  # the second, for routers of another number or top_k
        return True
    return False


@pytest.mark.slow
@pytest.mark.parametrize("name", CONVERTED)
def test_spoiling_any_special_tensor_is_noticed(name, tmp_path):
    usual = {kind_of(tensor) for tensor in Gguf.read(architecture("mixtral")).tensors}
    assert not is_noticed(name, Gguf.read(architecture(name)), tmp_path)
    special = {kind_of(tensor) for tensor in Gguf.read(architecture(name)).tensors} - usual
    assert special
    for kind in sorted(special):
        model = Gguf.read(architecture(name))
        for tensor, values in model.tensors.items():
            if kind_of(tensor) == kind:
                model.tensors[tensor] = np.flip(values) if values.size > 1 else 2 * values
        assert is_noticed(name, model, tmp_path), kind


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("qwen35moe", "attention.recurrent_layers", (ARRAY, (BOOL, [True, True, True]))),
        ("qwen35moe", "rope.dimension_count", (U32, 32)),
        ("qwen35moe", "ssm.group_count", (U32, 1)),
        ("qwen35moe", "ssm.state_size", (U32, 8)),
        ("qwen35", "ssm.inner_size", (U32, 32)),
        ("qwen3next", "ssm.time_step_rank", (U32, 1)),
        ("gemma4", "attention.sliding_window", (U32, 25)),
        ("gemma4", "attention.sliding_window_pattern", (ARRAY, (BOOL, [False, True]))),
        ("gemma4", "rope.freq_base", (F32, 5000)),
        ("gemma4", "rope.freq_base_swa", (F32, 300)),
        ("gemma4", "rope.dimension_count_swa", (U32, 8)),
        ("gemma4", "final_logit_softcapping", (F32, 0)),
        ("gemma4", "attention.shared_kv_layers", (U32, 1)),
        ("gemma4", "embedding_length_per_layer_input", (U32, 8)),
        ("deepseek2", "expert_gating_func", (U32, 1)),
        ("deepseek2", "expert_gating_func", (U32, 4)),
        ("deepseek2", "expert_group_count", (U32, 1)),
        ("deepseek2", "expert_group_used_count", (U32, 3)),
        ("deepseek2", "expert_weights_norm", (BOOL, False)),
        ("deepseek2", "expert_weights_scale", (F32, 1)),
        ("deepseek2", "leading_dense_block_count", (U32, 0)),
        ("deepseek2", "rope.scaling.factor", (F32, 2)),
        ("deepseek2", "rope.scaling.yarn_log_multiplier", (F32, 0.1)),
        ("deepseek2", "attention.key_length_mla", (U32, 24)),
        ("glm4moe", "rope.dimension_count", (U32, 16)),
        ("glm4moe", "expert_weights_scale", (F32, 1)),
        ("minimax-m2", "rope.dimension_count", (U32, 16)),
        ("minimax-m2", "expert_gating_func", (U32, 1)),
        ("nemotron_h_moe", "ssm.group_count", (U32, 1)),
        ("nemotron_h_moe", "expert_weights_scale", (F32, 1)),
        ("nemotron_h_moe-latent", "moe_latent_size", (U32, 0)),
        ("granitehybrid", "rope.scaling.finetuned", (BOOL, True)),
        ("granitehybrid", "residual_scale", (F32, 1)),
        ("granitehybrid", "attention.scale", (F32, 0)),
        ("granitehybrid", "expert_shared_feed_forward_length", (U32, 0)),
        ("lfm2moe", "expert_gating_func", (U32, 1)),
        ("lfm2moe", "leading_dense_block_count", (U32, 2)),
    ],
)
def test_spoiling_a_special_key_is_noticed(name, key, value, tmp_path):
    model = Gguf.read(architecture(name))
    key = f"{model.architecture}.{key}"
    assert model.metadata[key][1] != value[1]
    model.metadata[key] = value
    assert is_noticed(name, model, tmp_path)


def old_deepseek(name):
    """One tensor has each head's key projection and then its value projection."""
    model = Gguf.read(architecture(name))
    for tensor in [tensor for tensor in model.tensors if "attn_k_b" in tensor]:
        keys, values = model.tensors.pop(tensor), model.tensors.pop(tensor.replace("k_b", "v_b"))
        both = np.concatenate([keys.swapaxes(1, 2), values], axis=1)
        model.tensors[tensor.replace("k_b", "kv_b")] = both.reshape(-1, both.shape[-1])
    for which in ("key", "value"):
        key = f"deepseek2.attention.{which}_length"
        model.metadata[key] = model.metadata.pop(f"{key}_mla")
    model.metadata["deepseek2.attention.head_count_kv"] = model.metadata[
        "deepseek2.attention.head_count"
    ]
    return model


@pytest.mark.parametrize("place", PLACES)
def test_the_old_layout_of_latent_attention(place, tmp_path):
    model, run = (
        old_deepseek("deepseek2-lite"),
        functools.partial(logits, ids=range(40), **on(place)),
    )
    expected = run(architecture("deepseek2-lite"))
    assert_same_bits(run(model.write(tmp_path / "m.gguf")), expected)
    assert succeed("graph", "check", "-m", tmp_path / "m.gguf").stderr == ""
    rounded = model.write(tmp_path / "m.gguf", lambda name: "q8_0" if "kv_b" in name else "f32")
    assert_matches(Oracle.of(architecture("deepseek2-lite"), 40), 0.02, rounded, **on(place))


def test_older_dense_qwen35_files_do_not_merge_projections(tmp_path):
    model = Gguf.read(architecture("qwen35"))
    merged = {
        "attn_qkv_gate": ("attn_qkv", "attn_gate", -64),
        "ssm_beta_alpha": ("ssm_beta", "ssm_alpha", 4),
    }
    for whole, (first, second, cut) in merged.items():
        for layer in (0, 2):
            values = model.tensors.pop(f"blk.{layer}.{whole}.weight")
            model.tensors[f"blk.{layer}.{first}.weight"] = values[:cut]
            model.tensors[f"blk.{layer}.{second}.weight"] = values[cut:]
    del model.metadata["qwen35.attention.recurrent_layers"]
    assert_same_bits(logits(model.write(tmp_path / "m.gguf")), logits(architecture("qwen35")))


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", RECURRENT)
def test_a_recurrence_gives_the_same_bits_for_every_chunking(name, place):
    run = functools.partial(logits, architecture(name), ids=range(70), **on(place))
    expected = run("-b", 70)
    for batch in (2, 3, 64):
        assert_same_bits(run("-b", batch), expected)


@pytest.mark.parametrize("name", [*RECURRENT, "deepseek2", "gemma4"])
def test_decode_has_the_bits_of_prefill(name, tmp_path):
    model = Gguf.read(architecture(name)).write(tmp_path / "m.gguf", matrices_as("q8_0"))
    run = ("-m", model, "--device", "cpu", "--prompt-ids", 5, "-n", 140, "--ignore-eos")
    tokens = run_json(*run, "--logits", tmp_path / "l.npy")["tokens"]
    prefilled = logits(model, "--device", "cpu", ids=[5, *tokens[:-1]])
    assert_same_bits(np.load(tmp_path / "l.npy"), prefilled)


@pytest.mark.parametrize(
    ("name", "setting", "cause"),
    [
        ("qwen35moe", "key_heads=3", "multiple of 3"),
        ("qwen35moe", "key_width=32", "queries and keys of 32"),
        ("qwen35moe", "value_heads=5", "5 equal groups"),
        ("nemotron_h_moe", "inner_width=999", "no such slice"),
        ("deepseek2", "groups=5", "5 equal groups"),
        ("deepseek2", "kept_groups=5", "groups.kept"),
        ("deepseek2", "rope_width=40", "rope.width"),
        ("deepseek2", "heads=3", "3 heads"),
    ],
)
def test_sizes_that_do_not_fit_are_refused(name, setting, cause):
    assert cause in refuse("graph", "check", "-m", architecture(name), "--set", setting)
