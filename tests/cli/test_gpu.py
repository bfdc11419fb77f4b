"""The program on the emulated device, and on a real GPU where there is one."""

import functools
import re

import numpy as np
import pytest
from gguf_file import Gguf, matrices_as
from oracle import Oracle, assert_matches, assert_matches_cpu, recording
from program import (
    DEMO,
    FIXTURES,
    IDS,
    PROGRAM,
    ROOT,
    TINY,
    assert_same_bits,
    built,
    emulated,
    listed,
    logits,
    needs_own_starpu,
    on,
    refuse,
    run_json,
    succeed,
    tokenize,
)

pytestmark = pytest.mark.slow

NO_GPU = {"CUDA_VISIBLE_DEVICES": "-1"}
CUDA = ("--device", "cuda")


@pytest.fixture(params=["emulated", "gpu"])
def program(request):
    return on(request.param).get("program", PROGRAM)


@pytest.mark.parametrize("name", ["tiny", "odd"])
def test_logits_agree_with_transformers(name, program):
    model = FIXTURES / f"{name}.gguf"
    assert_matches(Oracle.of(model), 0.003, model, *CUDA, "-b", 16, program=program)


@pytest.mark.parametrize(("weights", "limit"), [("f16", 0.003), ("bf16", 0.003), ("q8_0", 0.02)])
def test_each_format_agrees_with_the_cpu(weights, limit, program, tmp_path):
    model = Gguf.read(TINY).write(tmp_path / "m.gguf", matrices_as(weights))
    run = ("run", "-m", model, *CUDA, "--prompt-ids", listed(IDS), "-n", 0)
    succeed(*run, *recording(tmp_path), program=program)
    assert_matches_cpu(tmp_path, limit, model, IDS)


def test_batch_sizes_1_and_16_give_the_same_greedy_tokens(program):
    prompt = "It is a truth universally acknowledged, that a single man in possession of a fortune"
    run = functools.partial(run_json, *CUDA, "-p", prompt, "--temperature", 0, program=program)
    one, sixteen = run("-n", 46, "-b", 1), run("-n", 46, "-b", 16)
    assert len(one["prompt_tokens"]) % 16 > 0 < len(one["prompt_tokens"]) // 16
    assert len(one["tokens"]) == 46
    assert one["tokens"] == sixteen["tokens"]


def test_decode_agrees_with_the_cpu_where_the_context_is_split(program, tmp_path):
    prompt = tokenize(DEMO, (ROOT / "LICENSE").read_text())[:120]
    run = ("--prompt-ids", listed(prompt), "-n", 25, "--ignore-eos", "--temperature", 0)
    tokens = run_json(*CUDA, *run, *recording(tmp_path), program=program)["tokens"]
    assert_matches_cpu(tmp_path, 0.02, DEMO, prompt + tokens[:-1], decoded=24)


def test_sampling_gets_the_logits(program):
    run = functools.partial(run_json, *CUDA, "-m", TINY, "-p", "a", "-n", 6, program=program)
    assert run("--top-k", 1)["tokens"] == run("--temperature", 0)["tokens"]


@pytest.mark.parametrize("top_k", [2, 40, 64, 100])
def test_top_k_candidates_give_the_tokens_that_all_the_logits_would(top_k, program):
    """A bias changes nothing here, but the sampler then asks for every logit."""
    run = (*CUDA, "-m", TINY, "-p", "a", "-n", 30, "--ignore-eos", "--seed", 5, "--top-k", top_k)
    run += ("--temperature", 50, "--top-p", 1, "--min-p", 0)
    tokens = run_json(*run, program=program)["tokens"]
    assert tokens == run_json(*run, "--logit-bias", "0+0", program=program)["tokens"]
    assert len(set(tokens)) > 10


def test_every_op_passes_on_turing():
    program = built("tests/codelets/test_gpu_ops_emulated")
    result = succeed(program=program, env={"MOE_EMU_CAPABILITY": "75", "MOE_EMU_SEED": "2"})
    assert "linear" in result.stdout


NANS = {
    "blk.1.ffn_gate_inp.weight": "layer 1, stage 'router'",
    "blk.0.attn_v.weight": "layer 0, stage 'attention'",
    "blk.1.ffn_down_shexp.weight": "layer 1, stage 'mix'",
    "output.weight": "the output layer",
}


@pytest.mark.parametrize("tensor", NANS)
def test_a_nan_is_reported_with_its_layer(tensor, program, tmp_path):
    model = Gguf.read(TINY)
    model.tensors[tensor].flat[3] = np.nan
    run = ("run", "-m", model.write(tmp_path / "m.gguf"), *CUDA, "--temperature", 0)
    for ids, routing in (("5", "device"), ("5,6,7", "device"), ("5,6,7", "host")):
        message = refuse(*run, "--prompt-ids", ids, "--routing", routing, program=program)
        assert NANS[tensor] in message
        assert "NaN" in message


def test_activations_beyond_f16_give_finite_logits(program, tmp_path):
    model = Gguf.read(TINY)
    for name in "qkv":
        model.tensors[f"blk.0.attn_{name}.weight"] *= 1e6
    path = model.write(tmp_path / "m.gguf")
    assert np.ptp(logits(path, *CUDA, "-n", 3, "--ignore-eos", program=program)) > 0


def test_auto_takes_the_gpu(program):
    assert "all on the GPU, fused" in succeed("info", program=program).stdout
    assert "all on the CPU\n" in succeed("info", "--device", "cpu", program=program).stdout


def test_without_a_gpu_auto_takes_the_cpu_and_cuda_is_refused():
    assert "all on the CPU" in succeed("info", env=NO_GPU).stdout
    assert "no usable GPU" in refuse("run", *CUDA, env=NO_GPU)


def test_a_cpu_run_leaves_the_gpu_alone(tmp_path):
    needs_own_starpu()
    env = {"STARPU_PERF_MODEL_DIR": str(tmp_path), "STARPU_SILENT": "0"}
    run = functools.partial(succeed, "run", "-n", 1, program=built("moe-sched-emu"), env=env)
    measured = ["CUDA 0..." in run("--device", name).stderr for name in ["cpu", "cuda"] * 2]
    assert measured == [False, True, False, False]


def test_a_model_that_does_not_fit():
    small = emulated(megabytes=2)
    assert "do not fit" in refuse("run", *CUDA, **small)
    assert "so the CPU is used" in succeed("run", "-n", 1, **small).stderr
    assert_same_bits(logits(DEMO, **small), logits(DEMO, "--device", "cpu"))


@pytest.mark.parametrize("routing", ["device", "host"])
def test_no_order_of_streams_changes_a_bit(routing):
    run = functools.partial(logits, TINY, "-b", 8, "-n", 3, **emulated())
    expected = run("--overlap", "off")
    for seed in range(6):
        schedule = ("--routing", routing, "--pipeline-depth", 3, "--fuse", ["on", "off"][seed % 2])
        assert_same_bits(run(*schedule, env={"MOE_EMU_SEED": str(seed)}), expected)


def test_the_emulated_device_gives_no_timing():
    program = built("moe-sched-emu")
    assert "tokens/s" not in succeed("run", "-n", 2, program=program).stderr
    assert run_json("-n", 2, program=program)["timings"]["decode"]["seconds"] is None
    assert "measures no speed" in refuse("bench", program=program)


def test_no_kernel_spills_registers():
    folder = built("codelets/cuda/stream.ptxas").parent
    reports = "".join(path.read_text() for path in folder.glob("*.ptxas"))
    frames = re.findall(r"(\d+) bytes stack frame, (\d+) bytes spill stores, (\d+) bytes", reports)
    # A function that is not inlined has a frame too.
    assert (
        len(frames) == reports.count("Function properties") >= reports.count("entry function") > 0
    )
    assert set(frames) == {("0", "0", "0")}


def test_the_hot_kernels_hold_their_instructions():
    assert "mma.sync.aligned.m16n8k32" in built("codelets/cuda/tile_int8.ptx").read_text()
    halves = built("codelets/cuda/tile_half.ptx").read_text()
    assert all(f"m16n8k16.row.col.f32.{name}.{name}" in halves for name in ("f16", "bf16"))
    streaming = built("codelets/cuda/stream.ptx").read_text()
    assert "dp4a" in streaming
    assert "ld.global.nc.L2::cache_hint.v4" in streaming
