"""SentencePiece, and what the pre-tokenizers of gpt-oss, OLMoE and Llama 3 bring with them."""

import math
import random
import unicodedata

import gguf_file as gguf
import pytest
from gguf_file import ADDED, BYTE, CONTROL, NORMAL, SYMBOLS, UNKNOWN, Gguf, spelt
from program import ROOT, TINY, read_yaml, refuse, run_json, succeed, tokenize

KINDS = {str: gguf.STRING, bool: gguf.BOOL, int: gguf.I32, float: gguf.F32}


def typed(value):
    if isinstance(value, list):
        return gguf.ARRAY, (KINDS[type(value[0])], value)
    return KINDS[type(value)], value


class Vocabulary:
    """A file with these tokenizer.ggml keys, less those that are None."""

    def __init__(self, folder, base=None, **keys):
        model = Gguf.read(base) if base else Gguf({}, {})
        model.metadata = {k: v for k, v in model.metadata.items() if ".ggml." not in k}
        model.metadata |= {
            f"tokenizer.ggml.{key}": typed(value)
            for key, value in keys.items()
            if value is not None
        }
        self.tokens, self.path = keys["tokens"], model.write(folder / "v.gguf")

    def cut(self, text):
        return [self.tokens[i] for i in tokenize(self.path, text)]

    def prompt(self, *arguments):
        result = run_json("-m", self.path, "-n", 0, *arguments)
        return [self.tokens[i] for i in result["prompt_tokens"]]


LLAMA3 = "I|'M| |123|45| getHTTPCode|'s| (|a|)\n|/b|  \n\n|ÉtéÉté| e|\u0301x| | !"
SPLITS = {
    "gpt-4o": "I'M| |123|45| get|HTTPCode's| (|a|)\n/|b|  \n\n|Été|Été| e\u0301x| | !",
    "olmo": "I|'|M| 12345| getHTTPCode|'s| (|a|)|\n|/|b|  \n|\n|ÉtéÉté| q|\u0301|x| | !",
    **dict.fromkeys(["llama-bpe", "llama3", "llama-v3", "smaug-bpe", "glm4"], LLAMA3),
    "kimi-k2": "I'M| |123|45| get|HTTPCode's| (|a|)\n|/b|漢字|かな|。|漢|x| | !",
    "tekken": "I|'M| |1|2|3|4|5| get|HTTPCode|'s| (|a|)\n/|b|  \n\n|Été|Été| e\u0301x| | !",
    "starcoder": "I|'|M| |1|2|3|4|5| getHTTPCode|'s| (|a|)|\n|/|b|  \n|\n|ÉtéÉté| e|\u0301|x| | !",
}


@pytest.mark.parametrize("pretokenizer", SPLITS)
def test_pretokenizers(pretokenizer, tmp_path):
    """Every part of the text is a token here, so the tokens are the pre-tokenizer's words."""
    text = SPLITS[pretokenizer].replace("|", "")
    whole = spelt(text)
    parts = sorted({whole[a:b] for b in range(len(whole) + 1) for a in range(b)})
    merges = [f"{part[:i]} {part[i:]}" for part in parts for i in range(1, len(part))]
    vocabulary = Vocabulary(tmp_path, model="gpt2", pre=pretokenizer, tokens=parts, merges=merges)
    assert vocabulary.cut(text) == spelt(SPLITS[pretokenizer]).split("|")


def byte_level(folder, pretokenizer, **keys):
    """No merge makes " abc" or "cc"; "cc" is special."""
    tokens = ["<s>", "cc", *map(spelt, ["ab", " abc"])]
    tokens += [chr(byte).translate(SYMBOLS) for byte in range(256)]
    types = [CONTROL] * 2 + [NORMAL] * (len(tokens) - 2)
    usual = {"tokens": tokens, "token_type": types, "merges": ["a b"], "bos_token_id": 0}
    return Vocabulary(folder, model="gpt2", pre=pretokenizer, **usual | keys)


@pytest.mark.parametrize("pretokenizer", SPLITS)
def test_only_some_look_words_up_and_add_bos(pretokenizer, tmp_path):
    does = "llama" in pretokenizer or pretokenizer == "tekken"
    words = ["Ġabc"] if does or pretokenizer in {"glm4", "kimi-k2"} else ["Ġ", "ab", "c"]
    assert byte_level(tmp_path, pretokenizer).cut(" abc") == ["<s>"] * does + words
    assert byte_level(tmp_path, pretokenizer, add_bos_token=False).cut(" abc") == words
    assert byte_level(tmp_path, pretokenizer, add_bos_token=True).cut(" abc") == ["<s>", *words]


DECOMPOSED = "cafe\u0301 \u1112\u1161\u11ab q\u0307\u0323 \u212b \u0958 \uf900 \0\ufb01"


@pytest.mark.parametrize(
    ("pretokenizer", "stated", "composes"),
    [
        ("qwen2", None, True),
        ("qwen35", None, True),
        ("olmo", None, True),
        ("gpt-2", None, False),
        ("gpt-4o", True, True),
        ("qwen2", False, False),
    ],
)
def test_text_is_put_in_nfc_where_its_makers_do(pretokenizer, stated, composes, tmp_path):
    vocabulary = byte_level(tmp_path, pretokenizer, **{"normalizer.nfc": stated})
    text = unicodedata.normalize("NFC", DECOMPOSED) if composes else DECOMPOSED
    assert "".join(vocabulary.cut(DECOMPOSED)) == spelt(text)
    stray = DECOMPOSED.encode() + b"\xff" + DECOMPOSED.encode()
    assert "".join(vocabulary.cut(stray)) == f"{spelt(text)}ÿ{spelt(text)}"


def test_nfc_sorts_a_long_run_of_marks(tmp_path):
    count = 100000
    cut = byte_level(tmp_path, "qwen2").cut("q" + "\u0307\u0323" * count)
    assert "".join(cut) == spelt("q" + "\u0323" * count + "\u0307" * count)


def test_every_pretokenizer_of_the_table_covers_a_text(tmp_path):
    table = read_yaml(ROOT / "data/pretokenizers.yaml")
    names = [name for entry in table for name in entry["names"]]
    assert len(set(names)) == len(names)
    text = "It's 1234567 Ωμέγα 語,\r\n\t x  "
    for entry in table:
        vocabulary = byte_level(tmp_path, entry["names"][-1], add_bos_token=False)
        assert "".join(vocabulary.cut(text)) == spelt(text)


def test_a_word_is_not_looked_up_among_special_tokens(tmp_path):
    vocabulary = byte_level(tmp_path, "llama-bpe", base=TINY)
    assert "cc" not in vocabulary.prompt("-p", "cc")
    assert vocabulary.prompt("--raw", "-p", "cc") == ["<s>", "cc"]


@pytest.mark.parametrize("pretokenizer", ["gpt-4o", "olmo", "llama-bpe"])
@pytest.mark.parametrize("unit", ["A", "a", " ", "\n", "1", "語", "\u0301"], ids=ascii)
def test_pretokenizers_take_long_runs(pretokenizer, unit, tmp_path):
    text = unit * 131072
    assert "".join(byte_level(tmp_path, pretokenizer, add_bos_token=False).cut(text)) == spelt(text)


def sentencepiece(folder, pieces, types=None, **keys):
    """`pieces` gives tokens their scores, and `types` gives some of them a type."""
    fixed = {"<unk>": UNKNOWN, "<s>": CONTROL, "</s>": CONTROL}
    fixed |= {f"<0x{byte:02X}>": BYTE for byte in range(256)}
    tokens = [*fixed, *pieces]
    usual = {
        "tokens": tokens,
        "scores": [0.0] * len(fixed) + [float(score) for score in pieces.values()],
        "token_type": [(fixed | (types or {})).get(token, NORMAL) for token in tokens],
        "bos_token_id": 1,
        "eos_token_id": 2,
    }
    return Vocabulary(folder, model="llama", **usual | keys)


def as_bytes(data):
    return [f"<0x{byte:02X}>" for byte in data]


BARE = {"add_bos_token": False, "add_space_prefix": False}
WORDS = dict.fromkeys(["▁", "a", "b", "▁a", "▁b", "▁▁"], -1)


@pytest.mark.parametrize(
    ("ab", "bc", "expected"),
    [
        (-2, -1, "a bc"),
        (-1, -2, "ab c"),
        (-1, -1, "ab c"),
        (-0.0, 0.0, "ab c"),
        (1, 2, "a bc"),
        (-1, 1, "a bc"),
        (-math.inf, -1e9, "a bc"),
    ],
)
def test_the_best_score_merges_first_and_the_leftmost_of_equals(ab, bc, expected, tmp_path):
    pieces = {"bc": bc, "ab": ab, "a": 0, "b": 0, "c": 0}
    assert sentencepiece(tmp_path, pieces, **BARE).cut("abc") == expected.split()


def merge_plainly(text, pieces):
    parts = list(text.replace(" ", "▁"))
    while True:
        pairs = [a + b for a, b in zip(parts, parts[1:], strict=False)]
        found = [(-pieces[pair], i) for i, pair in enumerate(pairs) if pair in pieces]
        if not found:
            return [t for p in parts for t in ([p] if p in pieces else as_bytes(p.encode()))]
        _, i = min(found)
        parts[i : i + 2] = [pairs[i]]


@pytest.mark.parametrize("seed", range(8))
def test_merges_agree_with_a_plain_loop(seed, tmp_path):
    """Scores often tie, and some characters are tokens only as parts of longer ones."""
    generator = random.Random(seed)
    words = ["".join(generator.choices("ab▁é語🦙", k=generator.randint(1, 4))) for _ in range(150)]
    pieces = {word: generator.randint(-3, 2) for word in ["▁", *words] if word not in "b語"}
    text = "".join(generator.choices([*words, " ", "z"], k=200))
    expected = ["<s>", *merge_plainly(" " + text, pieces)]
    assert sentencepiece(tmp_path, pieces).cut(text) == expected


def test_a_word_of_many_windows_agrees_with_a_plain_loop(tmp_path):
    """No token has a z, so the stretches between those merge by themselves."""
    generator = random.Random(1)
    words = ["".join(generator.choices("ab▁é語🦙", k=generator.randint(1, 4))) for _ in range(150)]
    pieces = {word: generator.randint(-3, 2) for word in ["▁", *words] if word not in "b語"}
    stretches = ["".join(generator.choices(words, k=30)) + "z" for _ in range(600)]
    expected = [token for it in stretches for token in merge_plainly(it, pieces)]
    assert sentencepiece(tmp_path, pieces, **BARE).cut("".join(stretches)) == expected


@pytest.mark.parametrize("length", [6000, 6001])
def test_the_end_of_a_long_word_can_decide_its_first_token(length, tmp_path):
    """Each pair of neighbours is a token, and better than the pair before it."""
    text = "".join(chr(0x4E00 + i) for i in range(length))
    pieces = dict.fromkeys(text, 0) | {text[i : i + 2]: i for i in range(length - 1)}
    expected = [*text[: length % 2], *(text[i : i + 2] for i in range(length % 2, length, 2))]
    assert sentencepiece(tmp_path, pieces, **BARE).cut(text) == expected


def test_the_space_prefix(tmp_path):
    pieces, types = WORDS | {"@@": 0}, {"@@": ADDED}
    vocabulary = sentencepiece(tmp_path, pieces, types)
    assert vocabulary.cut("") == ["<s>"]
    assert vocabulary.cut(" ") == ["<s>", "▁▁"]
    assert vocabulary.cut("a b") == vocabulary.cut("a▁b") == ["<s>", "▁a", "▁b"]
    assert vocabulary.cut("</s>a@@b</s>") == ["<s>", "</s>", "▁a", "@@", "▁b", "</s>"]
    vocabulary = sentencepiece(tmp_path, pieces, types, add_space_prefix=False)
    assert vocabulary.cut("a</s>b a") == ["<s>", "a", "</s>", "b", "▁a"]


def test_sentencepiece_needs_no_pretokenizer(tmp_path):
    for pretokenizer in (None, "default"):
        path = sentencepiece(tmp_path, WORDS, pre=pretokenizer).path
        assert succeed("tokenize", "-m", path, "-p", "a").stderr == ""


def test_sentencepiece_adds_no_space_of_its_own_within_a_template(tmp_path):
    tags = dict.fromkeys(["[INST]", "[/INST]"], CONTROL)
    pieces = WORDS | dict.fromkeys(tags, 0)
    size = len(Gguf.read(TINY).tensors["token_embd.weight"])
    pieces |= {f"#{i}": 0 for i in range(size - 259 - len(pieces))}
    template = tmp_path / "t.jinja"
    template.write_text("{{ bos_token }}[INST] {{ messages[0].content }}[/INST]")
    vocabulary = sentencepiece(tmp_path, pieces, tags, base=TINY)
    prompt = vocabulary.prompt("-p", "a", "--chat-template-file", template)
    assert prompt == ["<s>", "[INST]", "▁a", "[/INST]"]


def test_bos_comes_once(tmp_path):
    vocabulary = sentencepiece(tmp_path, WORDS)
    assert vocabulary.cut("<s>a") == vocabulary.cut("a") == ["<s>", "▁a"]
    assert vocabulary.cut("<s><s>a<s>") == ["<s>", "<s>", "▁a", "<s>"]
    assert sentencepiece(tmp_path, WORDS, bos_token_id=None).cut("a") == ["<s>", "▁a"]
    assert sentencepiece(tmp_path, WORDS, bos_token_id=-1).cut("a") == ["▁a"]
    assert sentencepiece(tmp_path, WORDS, add_bos_token=False).cut("a") == ["▁a"]
    assert byte_level(tmp_path, "llama-bpe").cut("<s>ab") == ["<s>", "ab"]


@pytest.mark.parametrize("keys", [{}, {"token_type": None}], ids=["types", "no types"])
def test_plain_text_never_merges_into_a_special_token_or_a_byte(keys, tmp_path):
    steps = ["<s", "</", "</s", "<0", "<0x", "<0x4", "<0x41"]
    vocabulary = sentencepiece(tmp_path, dict.fromkeys(steps, 0), base=TINY, **keys)
    tokens = vocabulary.prompt("-p", "<s></s><0x41>")
    assert (tokens.count("<s>"), tokens.count("</s>")) == (0, 0)
    assert "<0x41" in tokens
    assert vocabulary.prompt("--raw", "-p", "<s></s>") == ["<s>", "</s>"]


def test_a_chat_message_gets_no_space_prefix_of_its_own(tmp_path):
    tokens = sentencepiece(tmp_path, WORDS, base=TINY).prompt("-p", "b")
    assert tokens[tokens.index("<0x0A>") + 1] == "b"


def test_byte_fallback(tmp_path):
    vocabulary = sentencepiece(tmp_path, WORDS, **BARE)
    for data in ("é🦙\0".encode(), b"\xff\x80", b"\xe2\x96", b"\xf0", b"\xed\xa0\x80"):
        assert vocabulary.cut(b"aa" + data + b" a" + data) == [
            *("a", "a", *as_bytes(data)),
            *("▁a", *as_bytes(data)),
        ]
    path = Vocabulary(tmp_path, model="llama", tokens=["▁", "a"], scores=[0.0, 0.0]).path
    assert "no token for the text's byte 0x7a" in refuse("tokenize", "-m", path, "-p", "az")


def test_output_is_plain_bytes(tmp_path):
    vocabulary = sentencepiece(tmp_path, WORDS, base=TINY)
    script = ["<s>", "▁a", "<0xC3>", "<0xA9>", "▁▁", "<0x0A>", "b", "</s>"]
    ids = [vocabulary.tokens.index(token) for token in script]
    model = Gguf.read(vocabulary.path)
    for name, values in model.tensors.items():
        values[:] = 1 if "norm" in name else 0
    for i, (token, following) in enumerate(zip(ids, ids[1:], strict=False)):
        model.tensors["token_embd.weight"][token, i] = 1
        model.tensors["output.weight"][following, i] = 1
    result = run_json("-m", model.write(vocabulary.path), "-p", "", "--temperature", 0)
    assert (result["text"], result["finish_reason"]) == (" aé  \nb", "stop")


@pytest.mark.parametrize("unit", ["a", "▁", "語"], ids=ascii)
def test_long_runs_are_not_merged_in_quadratic_time(unit, tmp_path):
    """A merger that is quadratic would take hours, and so count as hung."""
    vocabulary = sentencepiece(tmp_path, {unit * n: -n for n in range(1, 17)}, **BARE)
    assert vocabulary.cut(unit.replace("▁", " ") * 2**20) == [unit * 16] * 2**16


COUNT = 259 + len(WORDS)
MALFORMED = [
    ("scores is missing", WORDS, {"scores": None}),
    ("is not a list", WORDS, {"scores": 1.0}),
    (f"{COUNT} tokens but 2 scores", WORDS, {"scores": [0.0, 0.0]}),
    ("score of token 0 is not a number", WORDS, {"scores": ["0"] * COUNT}),
    ("score of token 259 is not a number", {"a": math.nan}, {}),
    ("token 259 has 1000000 bytes", {"a" * 1000000: 0}, {}),
    ("bytes in all", {f"{i:0250}": 0 for i in range(68000)}, {}),
]


@pytest.mark.parametrize(("cause", "pieces", "keys"), MALFORMED, ids=[m[0] for m in MALFORMED])
def test_malformed_metadata(cause, pieces, keys, tmp_path):
    path = sentencepiece(tmp_path, pieces, **keys).path
    assert cause in refuse("tokenize", "-m", path, "-p", "a")


def test_odd_tokens_do_no_harm(tmp_path):
    pieces = WORDS | {"": 0, "a b": 9, "b" * 255: 0, "<0xZZ>": 0}
    assert sentencepiece(tmp_path, pieces, **BARE).cut("a b") == ["a", "▁b"]


def test_sentencepieces_symbols_with_listed_merges(tmp_path):
    """In the list of merges, "bc" comes before "ab". A text gets BOS whatever the file says."""
    tokens = ["<bos>", "▁", "a", "b", "c", "ab", "bc", "▁a", "<0xC3>", "<0xA9>"]
    vocabulary = Vocabulary(
        tmp_path,
        model="gemma4",
        tokens=tokens,
        token_type=[CONTROL, *[NORMAL] * 7, BYTE, BYTE],
        scores=[-float(i) for i in range(10)],
        merges=["b c", "a b", "▁ a"],
        bos_token_id=0,
        add_bos_token=False,
    )
    assert vocabulary.cut("abc aé") == ["<bos>", "a", "bc", "▁a", "<0xC3>", "<0xA9>"]
