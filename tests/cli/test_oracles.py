"""Checks against programs and files from elsewhere. Each is skipped unless it is pointed at them.

MOE_TEST_LLAMA    a folder with llama.cpp's llama-results, -quantize, -gguf-split and -perplexity
MOE_TEST_REAL     a folder written by tools/dense_to_moe.py
MOE_TEST_GRANITE  a folder with granite-3.1-1b-a400m-instruct as f16.gguf
MOE_TEST_VOCAB    a folder with llama.cpp's ggml-vocab-NAME.gguf, .gguf.inp and .gguf.out
"""

import functools
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gguf_file import QUANTIZED, STRING, U32, Gguf
from oracle import routed_logits
from program import (
    ARCHITECTURES,
    DEMO,
    LIMITS,
    ROOT,
    TINY,
    architecture,
    assert_agrees,
    assert_same_bits,
    emulated,
    json_of,
    listed,
    logits,
    on,
    outside,
    row_errors,
    run_json,
    succeed,
    tokenize,
)

pytestmark = pytest.mark.slow

PERPLEXITY_TEXT = ROOT / "tests/fixtures/perplexity.txt"
PROSE = " ".join((ROOT / "LICENSE").read_text().split())[:600]


def llama(tool, *arguments):
    command = [outside("MOE_TEST_LLAMA") / f"llama-{tool}", *map(str, arguments)]
    result = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    return result.stdout + result.stderr


def model_named(name):
    return {"tiny": TINY, "demo": DEMO}.get(name) or outside("MOE_TEST_REAL") / "model.gguf"


def quantized(source, weights, path):
    llama("quantize", "--allow-requantize", source, path, weights)
    return path


def llama_logits(model, tmp_path, prose=PROSE):
    """Returns ids and their logits. Small batches keep llama.cpp on its own kernels, not BLAS."""
    path = tmp_path / "results.gguf"
    while len(tokenize(model, prose)) % 4:  # llama-results aborts on any other count
        prose = prose[:-1]
    llama(
        "results", "-m", model, "-p", prose, "-c", 1024, "-ub", 16, "-fa", "off", "--output", path
    )
    results = Gguf.read(path).tensors
    ids = list(results["tokens"])
    assert tokenize(model, prose) == ids
    return ids, results["logits"].reshape(len(ids), -1)


def margins(model, ids):
    """llama.cpp does not show its routing, so each row's least margin on our CPU stands for a flip.

    A layer that is asked for one expert more shows the weight of the best loser."""
    run = functools.partial(routed_logits, model, "--device", "cpu", ids=ids)
    top_ks = [router.shape[1] for router in run()[1]]
    least = np.full(len(ids), np.inf)
    for layer in range(len(top_ks)):
        asked = [top_k + (other == layer) for other, top_k in enumerate(top_ks)]
        weights = run("--set", f"top_k={listed(asked)}")[1][layer]["weight"]
        least = np.minimum(least, np.log(weights[:, -2] / weights[:, -1]))
    return least


CASES = [("tiny", weights.upper()) for weights in LIMITS] + [("demo", "Q8_0")]
CASES += [("real", weights) for weights in ("F32", "F16", "BF16")]


@pytest.mark.parametrize(("name", "weights"), CASES)
def test_logits_agree_with_llama_cpp(name, weights, tmp_path):
    model = quantized(model_named(name), weights, tmp_path / "m.gguf")
    ids, theirs = llama_logits(model, tmp_path)
    flips = None if name == "real" else margins(model, ids)  # "real" uses all of its experts
    assert_agrees(logits(model, ids=ids), theirs, LIMITS[weights.lower()], flips)
    model.unlink()


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture_agrees_with_llama_cpp(name, tmp_path):
    """llama.cpp lets DeepSeek's files omit the queries' rank only at certain sizes."""
    model = Gguf.read(architecture(name))
    if name == "deepseek2-lite":
        model.metadata["deepseek2.attention.q_lora_rank"] = U32, 0
    ids, theirs = llama_logits(model.write(tmp_path / "m.gguf"), tmp_path)
    rounding = ("--set", "yarn_round=true") if name == "gpt-oss" else ()
    assert_agrees(logits(architecture(name), *rounding, ids=ids), theirs, LIMITS["f32"])


def widened(path):
    """The Mixtral fixture at a width of 256, so that its rows are whole blocks of any format."""
    model, random = Gguf.read(architecture("mixtral")), np.random.default_rng(0)
    for name, values in model.tensors.items():
        shape = [8 * extent if extent in {16, 32, 64} else extent for extent in values.shape]
        deviation = 1 if "embd" in name else shape[-1] ** -0.5
        model.tensors[name] = random.normal(0, deviation, shape) + ("norm" in name)
    for key, (_, value) in model.metadata.items():
        if re.search("(embedding|forward|key|value)_length|dimension_count", key):
            model.metadata[key] = U32, 8 * value
    return model.write(path)


@pytest.mark.parametrize("name", [*map(str.upper, QUANTIZED), "Q4_K_M"])
def test_each_format_agrees_with_llama_cpp(name, tmp_path):
    outside("MOE_TEST_LLAMA")  # skips before the slow part
    model, kind = tmp_path / "m.gguf", {"MXFP4": "MXFP4_MOE", "IQ2_S": "IQ2_M"}.get(name, name)
    pure = () if name in {"MXFP4", "Q4_K_M"} else ("--pure",)
    wide = widened(tmp_path / "wide.gguf")
    if name.startswith(("IQ1", "IQ2", "IQ3")):  # these ask for an importance matrix
        llama(
            "imatrix", "-m", wide, "-f", PERPLEXITY_TEXT, "--chunks", 2, "-o", tmp_path / "i.gguf"
        )
        pure += (
            "--imatrix",
            tmp_path / "i.gguf",
            "--tensor-type",
            f"attn|ffn_.*exps={name.lower()}",
        )
        pure += ("--token-embedding-type", "q8_0", "--output-tensor-type", "q8_0")
    llama("quantize", *pure, wide, model, kind)
    assert name.replace("K_M", "K") in succeed("info", "-m", model).stdout
    ids, theirs = llama_logits(model, tmp_path)
    flips = margins(model, ids)
    assert_agrees(logits(model, ids=ids), theirs, 0.02, flips)
    assert_agrees(logits(model, ids=ids, **on("emulated")), theirs, 0.02, flips)


def test_shards_of_llama_gguf_split(tmp_path):
    llama("gguf-split", "--split-max-tensors", 10, TINY, tmp_path / "m")
    assert_same_bits(logits(min(tmp_path.iterdir())), logits(TINY))


@pytest.mark.parametrize("fuse", ["on", "off"])
@pytest.mark.parametrize("routing", ["device", "host", "dense"])
@pytest.mark.parametrize(("name", "weights"), [("tiny", "F32"), ("tiny", "Q8_0"), ("demo", "Q8_0")])
def test_the_emulated_gpu_agrees_with_llama_cpp(name, weights, routing, fuse, tmp_path):
    model = quantized(model_named(name), weights, tmp_path / "m.gguf")
    ids, theirs = llama_logits(model, tmp_path)
    for batch in (1, 16):
        schedule = ("--device", "cuda", "--routing", routing, "--fuse", fuse, "-b", batch)
        ours = logits(model, *schedule, ids=ids[:53], **emulated())
        assert_agrees(ours, theirs[:53], LIMITS[weights.lower()], margins(model, ids[:53]))


@pytest.mark.parametrize("fuse", ["on", "off"])
@pytest.mark.parametrize("routing", ["device", "host", "dense"])
def test_decode_on_the_emulated_gpu_agrees_with_llama_cpp(routing, fuse, tmp_path):
    """llama.cpp is given the text that was generated, which must split into the same tokens."""
    schedule = ("--device", "cuda", "--routing", routing, "--fuse", fuse)
    run = ("-p", "She", "-n", 24, "--temperature", 0, "--logits", tmp_path / "l.npy")
    result = run_json(*schedule, *run, **emulated())
    ids, theirs = llama_logits(DEMO, tmp_path, "She" + result["text"])
    assert ids[:20] == (result["prompt_tokens"] + result["tokens"])[:20]
    ours = np.load(tmp_path / "l.npy")[:20]
    assert_agrees(ours, theirs[:20], LIMITS["q8_0"], margins(DEMO, ids[:20]))


def test_real_q8_0_weights_lose_no_more_than_in_llama_cpp(tmp_path):
    """On this model int8 activations alone put either program over 0.02 from the exact result."""
    model = quantized(model_named("real"), "Q8_0", tmp_path / "m.gguf")
    ids, theirs = llama_logits(model, tmp_path)
    exact = logits(quantized(model, "F32", tmp_path / "exact.gguf"), ids=ids)
    ours = logits(model, ids=ids)
    errors = [np.median(row_errors(*pair)) for pair in ((ours, exact), (theirs, exact))]
    print(f"row error: {np.median(row_errors(ours, theirs)):.2g}; from the exact result: {errors}")
    assert errors[0] <= 1.1 * errors[1]


def check_perplexity(model, limit=0.005):
    arguments = ("-m", model, "-f", PERPLEXITY_TEXT, "-c", 256)
    theirs = float(re.search(r"Final estimate: PPL = ([\d.]+)", llama("perplexity", *arguments))[1])
    ours = json_of("perplexity", *arguments, "--json")["perplexity"]
    print(f"perplexity {ours:.2f}, against {theirs:.2f}")
    assert ours == pytest.approx(theirs, rel=limit)


def test_perplexity_agrees_with_llama_cpp():
    check_perplexity(DEMO)


@pytest.mark.parametrize("weights", ["F16", "Q8_0", "Q4_K_M"])
def test_a_trained_mixture_of_experts(weights, tmp_path):
    model = quantized(outside("MOE_TEST_GRANITE") / "f16.gguf", weights, tmp_path / "m.gguf")
    question = ("-p", "What is the capital of France?", "--temperature", 0, "-n", 12)
    assert "The capital of France is Paris" in run_json("-m", model, *question)["text"]
    check_perplexity(model, 0.01 if weights == "Q4_K_M" else 0.005)
    model.unlink()


def test_a_q8_0_cache_keeps_a_trained_models_perplexity(tmp_path):
    model = quantized(outside("MOE_TEST_GRANITE") / "f16.gguf", "Q8_0", tmp_path / "m.gguf")
    run = ("perplexity", "-m", model, "-f", PERPLEXITY_TEXT, "-c", 1024, "--json", "--kv-type")
    f16, q8_0 = (json_of(*run, kind)["perplexity"] for kind in ("f16", "q8_0"))
    print(f"perplexity {q8_0:.3f}, against {f16:.3f}")
    assert q8_0 == pytest.approx(f16, rel=0.005)
    model.unlink()


def test_real_weights_answer_as_the_original_does():
    model, reference = model_named("real"), np.load(outside("MOE_TEST_REAL") / "reference.npz")
    chat = ("--system", reference["system"], "-p", reference["prompt"])
    result = run_json("-m", model, *chat, "--temperature", 0)
    assert result["prompt_tokens"] + result["tokens"] == list(reference["ids"])
    assert "Paris" in result["text"]
    assert_agrees(logits(model, ids=reference["ids"]), reference["logits"], 0.003)


SEPARATOR = b"\n__ggml_vocab_test__\n"

# With the BOS that each file asks for, which llama.cpp's own test leaves out.
VOCABULARIES = {"command-r": [5], "deepseek-coder": [32013], "deepseek-llm": [100000]}
VOCABULARIES |= {
    "llama-bpe": [128000],
    "llama-spm": [1],
    "phi-3": [1],
    "gemma-4": [2],
    "falcon": [],
    "gpt-2": [],
}
VOCABULARIES |= {"mpt": [], "olmo": [], "qwen2": [], "qwen35": [], "refact": [], "starcoder": []}


@pytest.mark.parametrize("name", VOCABULARIES)
def test_real_vocabularies(name, tmp_path):
    """llama.cpp has no file for OLMo. MPT's stands in: both are GPT-NeoX's, and split alike."""
    path = outside("MOE_TEST_VOCAB") / f"ggml-vocab-{'mpt' if name == 'olmo' else name}.gguf"
    if not path.exists():
        pytest.skip(f"there is no {path.name}")
    texts = Path(f"{path}.inp").read_bytes().removesuffix(SEPARATOR).split(SEPARATOR)
    lines = Path(f"{path}.out").read_text().splitlines()
    assert len(texts) > 40
    if name == "olmo":
        model = Gguf.read(path)
        model.metadata["tokenizer.ggml.pre"] = STRING, name
        path = model.write(tmp_path / "olmo.gguf")
    for text, line in zip(texts, lines, strict=True):
        assert tokenize(path, text) == VOCABULARIES[name] + [int(token) for token in line.split()]
