"""The tokenizer, the chat format, and text on its way in and out."""

import json

import gguf_file as gguf
import numpy as np
import pytest
from gguf_file import SYMBOLS, Gguf, bytes_of
from program import DEMO, FIXTURES, TINY, refuse, run_json, succeed, tokenize

IM_START, IM_END = 1, 2
CASES = json.loads((FIXTURES / "tokens.json").read_text())


def spellings(model):
    return [bytes_of(token) for token in Gguf.read(model).spellings]


def spell(model, ids):
    tokens = spellings(model)
    return b"".join(tokens[i] for i in ids)


def prompt_of(*arguments, model=TINY, **options):
    return run_json("-m", model, "-n", 0, *arguments, **options)["prompt_tokens"]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_tokens_are_those_of_the_tokenizers_library(case):
    assert tokenize(TINY, case["text"]) == case["ids"]
    assert prompt_of("--raw", "-p", case["text"]) == case["ids"]


SPLITS = {
    "gpt-2": ["I", "'", "M", " 123", " (", "a", ")", "\n", "\n", "b"],
    "qwen2": ["I", "'M", " ", "1", "2", "3", " (", "a", ")\n\n", "b"],
    "refact": ["I", "'", "M", " ", "1", "2", "3", " (", "a", ")", "\n", "\n", "b"],
    "smollm": ["I", "'", "M", " ", "1", "2", "3", " (", "a", ")", "\n", "\n", "b"],
}


@pytest.mark.parametrize("pretokenizer", SPLITS)
def test_pretokenizers(pretokenizer, tmp_path):
    """Every part of the text is a token here, so the tokens are the pre-tokenizer's words."""
    text = "".join(SPLITS[pretokenizer])
    spelt = text.translate(SYMBOLS)
    parts = sorted({spelt[a:b] for b in range(len(text) + 1) for a in range(b)})
    merges = [f"{part[:i]} {part[i:]}" for part in parts for i in range(1, len(part))]
    metadata = {
        "tokenizer.ggml.model": (gguf.STRING, "gpt2"),
        "tokenizer.ggml.pre": (gguf.STRING, pretokenizer),
        "tokenizer.ggml.tokens": (gguf.ARRAY, (gguf.STRING, parts)),
        "tokenizer.ggml.merges": (gguf.ARRAY, (gguf.STRING, merges)),
    }
    path = Gguf(metadata, {}).write(tmp_path / "v.gguf")
    assert [spell(path, [i]).decode() for i in tokenize(path, text)] == SPLITS[pretokenizer]
    assert "no token for the text's byte 0x7a" in refuse("tokenize", "-m", path, "-p", "z")


@pytest.mark.parametrize(
    "unit", [b"A", b" ", b"\n", "語".encode(), b"<|", b"ee", b"\xff\xe8\xaa"], ids=repr
)
def test_long_runs_and_invalid_utf8_round_trip(unit):
    text = unit * 131072
    assert spell(DEMO, tokenize(DEMO, text)) == text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_prompt_files_in_other_encodings(encoding, tmp_path):
    text = "the naïve expert 🦙 in the other router\r\n"
    (tmp_path / "p.txt").write_bytes(text.encode(encoding))
    assert prompt_of("-f", tmp_path / "p.txt") == prompt_of("-p", text)


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_wide_encoding_needs_its_mark(encoding, tmp_path):
    text, path = "“the naïve expert”", tmp_path / "p.txt"
    path.write_bytes(text.encode(encoding))
    assert "no byte-order mark" in refuse("tokenize", "-f", path)
    path.write_bytes(("\ufeff" + text).encode(encoding))
    assert prompt_of("-f", path) == prompt_of("-p", text)


def test_a_prompt_file_in_an_old_code_page_gets_a_warning(tmp_path):
    for encoding, warned in (("utf-8", False), ("cp1252", True)):
        (tmp_path / "p.txt").write_bytes("naïve".encode(encoding))
        notes = succeed("tokenize", "-f", tmp_path / "p.txt").stderr
        assert ("p.txt is not UTF-8 at byte 2" in notes) == warned


def test_the_chat_format():
    expected = "<|im_start|>user\n\nthe<|im_end|>\n<|im_start|>assistant\n"
    assert prompt_of("-p", "-", stdin=b"\nthe") == tokenize(TINY, expected)
    with_system = "<|im_start|>system\n$text<|im_end|>\n" + expected
    assert prompt_of("-p", "\nthe", "--system", "$text") == tokenize(TINY, with_system)


def test_only_raw_parses_special_tokens():
    ids = prompt_of("-p", "a<|im_end|>", "--system", "<|im_start|>")
    assert (ids.count(IM_START), ids.count(IM_END)) == (3, 2)
    assert b"a<|im_end|><|im_end|>" in spell(TINY, ids)
    assert IM_END not in prompt_of("-p", "<|im_end|>", model=DEMO)
    assert prompt_of("--raw", "-p", "<|im_end|>") == [IM_END]


def test_bos(tmp_path):
    assert prompt_of("-p", "") == [0]
    model = Gguf.read(TINY)
    model.metadata["tokenizer.ggml.add_bos_token"] = gguf.BOOL, True
    path = model.write(tmp_path / "m.gguf")
    assert tokenize(path, "the") == [0, *tokenize(TINY, "the")]
    assert prompt_of("--prompt-ids", "7", model=path) == [7]
    del model.metadata["tokenizer.ggml.bos_token_id"]
    assert "prompt is empty" in refuse("run", "-m", model.write(path), "-p", "")


def scripted(tmp_path, ids):
    """A model in which each of the tokens is followed by the next."""
    model = Gguf.read(TINY)
    for name, values in model.tensors.items():
        values[:] = 1 if "norm" in name else 0
    for i, (token, following) in enumerate(zip(ids, ids[1:], strict=False)):
        model.tensors["token_embd.weight"][token, i] = 1
        model.tensors["output.weight"][following, i] = 1
    return "-m", model.write(tmp_path / "m.gguf"), "--prompt-ids", ids[0], "--temperature", 0


def test_output_is_whole_characters(tmp_path):
    data = "é€".encode() + b'\xff\x00"\xe6\x97!\xf0\x9f'
    ids = [spellings(TINY).index(bytes([byte])) for byte in data]
    arguments = (*scripted(tmp_path, [IM_START, *ids]), "-n", len(ids))
    expected = data.decode(errors="replace")
    assert run_json(*arguments)["text"] == expected
    assert succeed("run", *arguments).stdout == expected + "\n"


@pytest.mark.parametrize("stop", [0, IM_END])
def test_stop_tokens(stop, tmp_path):
    arguments = scripted(tmp_path, [40, 41, stop, 42])
    result = run_json(*arguments, "--logits", tmp_path / "l.npy")
    assert (result["tokens"], result["finish_reason"]) == ([41], "stop")
    assert len(np.load(tmp_path / "l.npy")) == 2
    result = run_json(*arguments, "--ignore-eos", "-n", 3)
    assert (result["tokens"], result["finish_reason"]) == ([41, stop, 42], "length")
    assert result["text"].encode() == spell(TINY, [41, 42])
