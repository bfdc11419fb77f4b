"""Checks against programs and files from elsewhere. Each is skipped unless it is pointed at them.

MOE_TEST_LLAMA    a folder with llama.cpp's llama-results, llama-quantize and llama-perplexity
MOE_TEST_REAL     a folder written by tools/dense_to_moe.py
MOE_TEST_VOCAB    a folder with llama.cpp's ggml-vocab-NAME.gguf, .gguf.inp and .gguf.out
"""

import json
import os
import re
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gguf_file import Gguf
from program import DEMO, ROOT, TINY, assert_agrees, logits, run_json, succeed, tokenize

PROSE = " ".join((ROOT / "LICENSE").read_text().split())[:600]


def folder(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set")
    return Path(os.environ[variable])


def llama(tool, *arguments):
    command = [folder("MOE_TEST_LLAMA") / f"llama-{tool}", *map(str, arguments)]
    result = subprocess.run(command, check=True, capture_output=True, text=True, errors="replace")
    return result.stdout + result.stderr


def model_named(name):
    return TINY if name == "tiny" else folder("MOE_TEST_REAL") / "model.gguf"


@pytest.mark.parametrize(
    ("weights", "limit"), [("F32", 0.003), ("F16", 0.003), ("BF16", 0.02), ("Q8_0", 0.02)]
)
@pytest.mark.parametrize("name", ["tiny", "real"])
def test_logits_agree_with_llama_cpp(name, weights, limit, tmp_path):
    model = tmp_path / "m.gguf"
    llama("quantize", model_named(name), model, weights)
    prose = PROSE
    while len(tokenize(model, prose)) % 4:  # llama-results aborts on any other count
        prose = prose[:-1]
    llama(
        "results",
        "-m",
        model,
        "-p",
        prose,
        "-c",
        1024,
        "-fa",
        "off",
        "--output",
        tmp_path / "r.gguf",
    )
    results = Gguf.read(tmp_path / "r.gguf").tensors
    ids = list(results["tokens"])
    assert tokenize(model, prose) == ids
    assert_agrees(logits(model, ids=ids), results["logits"].reshape(len(ids), -1), limit)
    model.unlink()


def test_perplexity_agrees_with_llama_cpp():
    arguments = ("-m", DEMO, "-f", ROOT / "doc/architecture.md", "-c", 256)
    theirs = float(re.search(r"Final estimate: PPL = ([\d.]+)", llama("perplexity", *arguments))[1])
    ours = json.loads(succeed("perplexity", *arguments, "--json").stdout)["perplexity"]
    print(f"perplexity {ours:.2f}, against {theirs:.2f}")
    assert ours == pytest.approx(theirs, rel=0.005)


def test_real_weights_answer_as_the_original_does():
    model, reference = model_named("real"), np.load(folder("MOE_TEST_REAL") / "reference.npz")
    chat = ("--system", reference["system"], "-p", reference["prompt"])
    result = run_json("-m", model, *chat, "--temperature", 0)
    assert result["prompt_tokens"] + result["tokens"] == list(reference["ids"])
    assert "Paris" in result["text"]
    assert_agrees(logits(model, ids=reference["ids"]), reference["logits"], 0.003)


@pytest.mark.parametrize("name", ["gpt-2", "qwen2", "refact"])
def test_real_vocabularies(name):
    path = folder("MOE_TEST_VOCAB") / f"ggml-vocab-{name}.gguf"
    if not path.exists():
        pytest.skip(f"there is no {path.name}")
    texts = Path(f"{path}.inp").read_bytes().split(b"\n__ggml_vocab_test__\n")[:-1]
    lines = Path(f"{path}.out").read_text().splitlines()
    assert len(texts) > 40
    for text, line in zip(texts, lines, strict=True):
        assert tokenize(path, text) == [int(token) for token in line.split()]
