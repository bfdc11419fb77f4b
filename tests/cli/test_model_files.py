"""GGUF files: other legal forms give the same logits, and broken ones one clear message."""

import random
import struct
import subprocess

import gguf_file as gguf
import numpy as np
import pytest
from gguf_file import Blocks, Gguf
from oracle import assert_matches
from program import (
    DEMO,
    FIXTURES,
    GRAPH,
    PLACES,
    PROGRAM,
    TINY,
    architecture,
    assert_agrees,
    assert_same_bits,
    call,
    logits,
    on,
    refuse,
    run_json,
    succeed,
    tokenize,
)
from random_model import Shape, make, reference


def refusal(path, *arguments):
    message = refuse("run", "-m", path, "-p", "the", *arguments)
    assert str(path) in message
    return message


def test_the_same_facts_stored_another_way(tmp_path):
    model = Gguf.read(TINY)
    model.version = 2
    model.tensors = dict(reversed(model.tensors.items()))
    model.metadata = {k: v for k, v in reversed(model.metadata.items()) if "feed_forward" not in k}
    model.metadata |= {
        "general.alignment": (gguf.U32, 8),
        "general.nested": (gguf.ARRAY, (gguf.ARRAY, [(gguf.STRING, ["a", ""]), (gguf.U8, [])])),
        "qwen2moe.block_count": (gguf.U64, 2),
        "qwen2moe.expert_used_count": (gguf.I8, 2),
        "qwen2moe.attention.head_count": (gguf.I16, 4),
        "qwen2moe.attention.head_count_kv": (gguf.ARRAY, (gguf.I32, [2, 2])),
        "qwen2moe.rope.freq_base": (gguf.F64, 5000),
    }
    assert_same_bits(logits(model.write(tmp_path / "m.gguf")), logits(TINY))


def test_offsets_past_4_gib(tmp_path):
    path = Gguf.read(TINY).write(tmp_path / "sparse.gguf", gap=1 << 32)
    assert_same_bits(logits(path), logits(TINY))
    path.unlink()


def write_shards(folder, count=3):
    whole = Gguf.read(TINY)
    paths = [folder / f"m-{i + 1:05}-of-{count:05}.gguf" for i in range(count)]
    for i, path in enumerate(paths):
        split = {
            "split.no": (gguf.U16, i),
            "split.count": (gguf.U16, count),
            "split.tensors.count": (gguf.I32, len(whole.tensors)),
        }
        tensors = dict(list(whole.tensors.items())[i::count])
        Gguf(({} if i else whole.metadata) | split, tensors).write(path)
    return paths


@pytest.mark.slow
def test_a_model_opens_from_any_of_its_shards(tmp_path):
    for path in write_shards(tmp_path):
        assert_same_bits(logits(path), logits(TINY))
        assert tokenize(path, "the expert") == tokenize(TINY, "the expert")


def test_experts_are_paged_from_every_shard(tmp_path):
    paged = ("--device", "cpu", "-c", 192, "-b", 2, "--host-memory", TINY.stat().st_size)
    first = write_shards(tmp_path)[0]
    assert "at a time in RAM" in succeed("info", "-m", first, *paged).stdout
    assert_same_bits(logits(first, *paged), logits(TINY))


def test_a_change_to_any_shard_ends_a_run(tmp_path):
    first, _, last = write_shards(tmp_path)
    command = [PROGRAM, "run", "-m", first, "-p", "a", "-n", "99999", "-c", "99999", "--ignore-eos"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout.read(1)
        with last.open("r+b") as file:
            file.write(b"GGUF")
        assert f"{last.name} was overwritten".encode() in run.communicate(timeout=240)[1]
    assert run.returncode == 1


def test_no_shard_is_overwritten(tmp_path):
    first, second, _ = write_shards(tmp_path)
    assert "overwritten" in refuse("run", "-m", first, "-p", "a", "--logits", second, status=2)


def test_a_shard_that_is_wrong_is_named(tmp_path):
    first, second, third = write_shards(tmp_path)
    shard = Gguf.read(second)
    shard.tensors.popitem()
    shard.write(second)
    assert "but should hold" in refusal(first)
    shard.tensors["token_embd.weight"] = Gguf.read(TINY).tensors["token_embd.weight"]
    shard.write(second)
    assert "appears twice" in refusal(first)
    second.write_bytes(third.read_bytes())
    assert f"{second}: its metadata" in refuse("run", "-m", first)
    second.unlink()
    assert f"shard 2 of 3: {second}: No such file" in refuse("run", "-m", first)


def test_the_embedding_table_serves_as_a_missing_output(tmp_path):
    model = Gguf.read(TINY)
    model.tensors["output.weight"] = model.tensors["token_embd.weight"]
    copied = logits(model.write(tmp_path / "a.gguf"))
    del model.tensors["output.weight"]
    assert_same_bits(logits(model.write(tmp_path / "b.gguf")), copied)


def test_ids_need_no_vocabulary(tmp_path):
    model = Gguf.read(TINY)
    model.metadata = {k: v for k, v in model.metadata.items() if "tokenizer" not in k}
    path = model.write(tmp_path / "m.gguf")
    result = run_json("-m", path, "--prompt-ids", "1,2", "-n", 3)
    assert result["text"].split() == [str(token) for token in result["tokens"]]
    assert "no vocabulary" in refusal(path)


@pytest.mark.parametrize(
    ("size", "region"),
    [
        (2, "header"),
        (20, "header"),
        (3000, "metadata"),
        (7500, "tensor table"),
        (-1, "tensor data"),
    ],
)
def test_a_file_cut_short(size, region, tmp_path):
    data = TINY.read_bytes()
    path = tmp_path / "cut.gguf"
    path.write_bytes(data[:size])
    message = refusal(path)
    assert region in message
    assert f"found {len(data[:size])}" in message
    assert "expected" in message


IMPOSTORS = {
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
    "HTML": b"\n<!DOCTYPE html><title>404</title>",
    "safetensors": struct.pack("<Q", 60) + b'{"a":{}}',
    "empty": b"",
    "not a GGUF file": b"hello",
    "version 1": b"GGUF" + struct.pack("<IQQ", 1, 0, 0),
    "big-endian": b"GGUF" + struct.pack(">IQQ", 3, 0, 0),
    "the most of each": b"GGUF" + struct.pack("<IQQ", 3, 1 << 62, 0),
    "expected at least": b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, (1 << 64) - 1) + bytes(9),
}


@pytest.mark.parametrize("cause", IMPOSTORS)
def test_what_is_no_model(cause, tmp_path):
    (tmp_path / "m.gguf").write_bytes(IMPOSTORS[cause])
    assert cause in refusal(tmp_path / "m.gguf")


def test_a_folder_and_a_missing_file(tmp_path):
    assert "folder" in refusal(tmp_path)
    assert "No such file" in refusal(tmp_path / "missing.gguf")


BAD_ENTRIES = {
    "type TQ1_0 is not supported; the supported types are F32": {"type": 34},
    "type 999": {"type": 999},
    "outside 1 to": {"extents": (1 << 40, 1 << 40)},
    "dimension 0": {"extents": (0,)},
    "5 dimensions": {"extents": (1,) * 5},
    "whole Q8_0 blocks": {"extents": (33,), "type": 8},
    "overlap": {"offset": 32},
    "not aligned": {"offset": (1 << 30) + 1},
    "cut short": {"offset": (1 << 64) - 32},
    "appears twice": {"name": "token_embd.weight"},
    "has shape [32], but this stage needs [64]": {"extents": (32,)},
}


@pytest.mark.parametrize("cause", BAD_ENTRIES)
def test_a_bad_tensor_entry(cause, tmp_path):
    def tamper(entry):
        if entry["name"] == "output_norm.weight":
            entry.update(BAD_ENTRIES[cause])

    assert cause in refusal(Gguf.read(TINY).write(tmp_path / "m.gguf", tamper=tamper))


BAD_METADATA = {
    "'mamba' is not supported; the installed graphs are deepseek2, gemma4": (
        "general.architecture",
        gguf.STRING,
        "mamba",
    ),
    "general.alignment": ("general.alignment", gguf.U32, 0),
    "qwen2moe.block_count": ("qwen2moe.block_count", gguf.I32, -1),
    "qwen2moe.attention.head_count": ("qwen2moe.attention.head_count", gguf.U32, 0),
    "context_length": ("qwen2moe.context_length", gguf.U32, 0),
    "eos_token_id": ("tokenizer.ggml.eos_token_id", gguf.U32, 301),
    "pre-tokenizer 'other'": ("tokenizer.ggml.pre", gguf.STRING, "other"),
    "tokenizer 'bert'": ("tokenizer.ggml.model", gguf.STRING, "bert"),
    "tokenizer.ggml.tokens": ("tokenizer.ggml.tokens", gguf.U32, 3),
    "token types": ("tokenizer.ggml.token_type", gguf.ARRAY, (gguf.I32, [1])),
    "rope.scaling.attn_factor": ("qwen2moe.rope.scaling.attn_factor", gguf.F32, 4),
    "one of none, linear, yarn": ("qwen2moe.rope.scaling.type", gguf.STRING, "longrope"),
    "expert_weights_scale": ("qwen2moe.expert_weights_scale", gguf.F32, 2.5),
    "expert_count is 99, but stage 'router'": ("qwen2moe.expert_count", gguf.U32, 99),
    "embedding_length is 99": ("qwen2moe.embedding_length", gguf.U32, 99),
    "key_length is 2": ("qwen2moe.attention.key_length", gguf.U32, 2),
    "dimension_count is 2": ("qwen2moe.rope.dimension_count", gguf.U32, 2),
    "shards": ("split.count", gguf.U16, 3),
}


@pytest.mark.parametrize("cause", BAD_METADATA)
def test_bad_metadata(cause, tmp_path):
    model = Gguf.read(TINY)
    key, *value = BAD_METADATA[cause]
    model.metadata[key] = value
    assert cause in refusal(model.write(tmp_path / "m.gguf"))


def test_an_unfinished_download_is_refused(tmp_path):
    model = make(Shape(width=256, expert_width=512), np.random.default_rng(0))
    path = model.write(tmp_path / "m.gguf")
    assert succeed("graph", "check", "-m", path).stderr == ""
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2].ljust(len(data), b"\0"))
    assert f"{path} ends in zeros" in refuse("graph", "check", "-m", path)


def test_zeros_that_pad_a_vocabulary_are_not(tmp_path):
    model = Gguf.read(TINY)
    rows = np.ones((2**17, model.tensors["token_embd.weight"].shape[1]), "f4")
    rows[-(2**20 // rows[0].nbytes + 1) :] = 0
    del model.tensors["output.weight"]
    model.tensors |= {"token_embd.weight": rows, "output.weight": rows}
    succeed("graph", "check", "-m", model.write(tmp_path / "m.gguf"))


def test_a_missing_pretokenizer_takes_the_graphs(tmp_path):
    model = Gguf.read(TINY)
    del model.metadata["tokenizer.ggml.pre"]
    path = model.write(tmp_path / "m.gguf")
    assert (
        "using the qwen2 pre-tokenizer"
        in succeed("run", "-m", path, "-g", GRAPH, "-p", "a", "-n", 1).stderr
    )


def test_a_missing_pretokenizer_is_not_guessed_among_several(tmp_path):
    model = Gguf.read(architecture("llama"))
    del model.metadata["tokenizer.ggml.pre"]
    path = model.write(tmp_path / "m.gguf")
    assert "tokenizer.ggml.pre" in refuse("run", "-m", path, "-p", "a")
    assert "tokenizer.ggml.pre" in refuse("tokenize", "-m", path, "-p", "a")
    succeed("run", "-m", path, "--prompt-ids", 1, "-n", 1)


@pytest.mark.slow
def test_random_damage_never_crashes(tmp_path):
    generator = random.Random(0)
    path = tmp_path / "m.gguf"
    for _ in range(150):
        data = bytearray(TINY.read_bytes())
        data[generator.randrange(9500)] = generator.choice([0, 1, 0x7F, 0x80, 0xFF])
        path.write_bytes(data)
        result = call("run", "-m", path, "-p", "the expert", "-n", 1, "-t", 1)
        assert result.returncode in {0, 1}, result.stderr


@pytest.mark.parametrize("place", PLACES)
def test_a_tensor_larger_than_4_gib(place, tmp_path):
    """The file is sparse: of 4,096 experts, only the last two have weights, or get a token."""
    shape, experts = Shape(width=64, experts=2, expert_width=4352), 4096
    model = make(shape, np.random.default_rng(0))
    expected = reference(model, shape, range(9)).logits
    model.metadata["qwen2moe.expert_count"] = gguf.U32, experts
    router = model.tensors["blk.0.ffn_gate_inp.weight"]
    model.tensors["blk.0.ffn_gate_inp.weight"] = np.resize(router, (experts, shape.width))
    model.tensors["blk.0.ffn_gate_inp.bias"] = np.where(np.arange(experts) < experts - 2, -1e4, 0)
    for name, values in model.tensors.items():
        if "_exps" in name:
            hole = (experts - 2) * values[0].nbytes
            assert hole > 1 << 32
            model.tensors[name] = Blocks((experts, *values.shape[1:]), values.tobytes(), hole)
    path = model.write(tmp_path / "sparse.gguf")
    memory = ("--host-memory", "1G", "--gpu-memory", "32M", "--speeds", "cpu-read=0.001")
    assert_agrees(logits(path, *memory, ids=range(9), **on(place)), expected, 0.003)
    path.unlink()


@pytest.mark.parametrize("place", PLACES)
def test_each_layers_down_projection_may_have_its_own_format(place, tmp_path):
    """As in Q4_K_M, where rows of 1,408 are not whole blocks of 256."""
    shape = Shape(layers=2, width=256, expert_width=1408, experts=2, top_k=1)
    random = np.random.default_rng(0)
    exact, stored, formats = make(shape, random), {}, {}
    known = np.load(FIXTURES / "formats.npz")
    for name, kind in {"0.ffn_up": "q4_k", "0.ffn_down": "q5_0", "1.ffn_down": "q8_0"}.items():
        name_in_file = f"blk.{name}_exps.weight"
        extents, size = exact.tensors[name_in_file].shape, 256 if kind == "q4_k" else 32
        values = known[f"{kind.upper()}_values"].reshape(-1, size)
        picks = random.integers(len(values), size=np.prod(extents) // size)
        blocks = known[kind.upper()].reshape(len(values), -1)[picks]
        exact.tensors[name_in_file] = values[picks].reshape(extents)
        stored[name_in_file], formats[name_in_file] = Blocks(extents, blocks.tobytes()), kind
    model = Gguf(exact.metadata, exact.tensors | stored)
    path = model.write(tmp_path / "m.gguf", lambda name: formats.get(name, "f32"))
    assert_matches(reference(exact, shape, range(9)), 0.02, path, **on(place))


@pytest.mark.parametrize("logit", [0, -1e4])
def test_sixty_equal_experts_are_chosen_from_the_lowest(logit, tmp_path):
    model = make(Shape(experts=60, top_k=4), np.random.default_rng(0))
    model.tensors["blk.0.ffn_gate_inp.weight"][:] = 0
    model.tensors["blk.0.ffn_gate_inp.bias"] = np.full(60, logit)
    logits(model.write(tmp_path / "m.gguf"), "--trace", tmp_path, "--no-fxt", ids=range(3))
    rows = (tmp_path / "routing.csv").read_text().splitlines()[1:]
    assert [row.split(",")[3] for row in rows] == list("0123") * 3


def test_a_file_that_shrinks_during_a_run(tmp_path):
    path = tmp_path / "m.gguf"
    path.write_bytes(DEMO.read_bytes())
    command = [
        PROGRAM,
        "run",
        "-m",
        path,
        "-p",
        "She",
        "-c",
        "99999",
        "-n",
        "99000",
        "--ignore-eos",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as run:
        assert run.stdout.read(1)
        path.write_bytes(b"")
        assert run.communicate()[1].count(b"can no longer be read") == 1
    assert run.returncode == 1
