"""Every family and format on one and two emulated GPUs, with several orders of their work."""

import os
import re

import numpy as np
import pytest
from gguf_file import TENSOR_TYPES
from program import (
    ARCHITECTURES,
    architecture,
    assert_agrees,
    emulated,
    listed,
    logits,
    run_json,
    succeed,
    write_yaml,
)

# Each case starts from a seed of its own, so even one round has many.
ROUNDS = range(int(os.environ.get("MOE_TEST_GPU_SEEDS", "1")))
IDS = list(range(5, 25))
SIZES = ("-c", 32, "-b", 16)

NORM = {"type": "f32", "mean": 1}
SHAPE = {
    "architecture": "qwen3moe",
    "layers": 2,
    "vocabulary": 512,
    "splitter": "qwen2",
    "integers": {
        "context_length": 64,
        "embedding_length": 256,
        "attention.head_count": 4,
        "attention.head_count_kv": 1,
        "expert_count": 4,
        "expert_used_count": 2,
    },
    "floats": {"rope.freq_base": 10000, "attention.layer_norm_rms_epsilon": 1e-6},
    "tensors": {
        "token_embd.weight": {"shape": [256, 512], "deviation": 1},
        "output_norm.weight": {"shape": [256], **NORM},
    },
    "layer_tensors": {
        "attn_norm.weight": {"shape": [256], **NORM},
        "attn_q.weight": {"shape": [256, 256]},
        "attn_q_norm.weight": {"shape": [64], **NORM},
        "attn_k.weight": {"shape": [256, 64]},
        "attn_k_norm.weight": {"shape": [64], **NORM},
        "attn_v.weight": {"shape": [256, 64]},
        "attn_output.weight": {"shape": [256, 256]},
        "ffn_norm.weight": {"shape": [256], **NORM},
        "ffn_gate_inp.weight": {"shape": [256, 4], "type": "f32"},
        "ffn_gate_exps.weight": {"shape": [256, 256, 4]},
        "ffn_up_exps.weight": {"shape": [256, 256, 4]},
        "ffn_down_exps.weight": {"shape": [256, 256, 4]},
    },
}


def check(model, limit, gpus, seed, folder):
    """With the output on the CPU, the layers are dealt to all the GPUs."""
    options = emulated(gpus=gpus, seed=seed)
    layers = int(re.search(r"layers +(\d+)", succeed("info", "-m", model).stdout)[1])
    run = ("-m", model, "--device", "cuda", *SIZES, *(("-ngl", layers) if gpus > 1 else ()))
    run += ("--prompt-ids", listed(IDS), "-n", 6, "--ignore-eos", "--seed", seed)
    answer = run_json(*run, "--logits", folder / "l.npy", **options)
    assert len([count for count in answer["setup"]["gpu_layers"] if count > 0]) == gpus
    ours = np.load(folder / "l.npy")
    reference = logits(model, "--device", "cpu", ids=IDS + answer["tokens"][:-1])
    assert_agrees(ours[: len(IDS)], reference[: len(IDS)], limit)
    assert_agrees(ours[len(IDS) :], reference[len(IDS) :], limit)


@pytest.mark.parametrize("repeat", ROUNDS)
@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_a_family_agrees_with_the_cpu(name, gpus, repeat, tmp_path):
    seed = 100 * repeat + ARCHITECTURES.index(name) + gpus
    check(architecture(name), 0.003, gpus, seed, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("repeat", ROUNDS)
@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize("name", TENSOR_TYPES)
def test_a_format_agrees_with_the_cpu(name, gpus, repeat, tmp_path):
    shape, model = tmp_path / "shape.yaml", tmp_path / "m.gguf"
    write_yaml(shape, SHAPE)
    succeed("synth", "--shape", shape, "--type", name, "-o", model)
    seed = 100 * repeat + list(TENSOR_TYPES).index(name) + gpus
    check(model, 0.003 if name in ("f32", "f16", "bf16") else 0.02, gpus, seed, tmp_path)
