"""A schema's grammar and its check, with no model: valid values pass token by token, and what the
grammar can write is valid. Python's jsonschema is the judge."""

import collections
import itertools
import json
import random
import re
import subprocess

import pytest
from program import BUILD, outside
from random_schemas import Oracle, any_text, checked_schema, random_schema, record
from schemas import between, text
from zod_schemas import AN_ID, ZOD

WORDS = [
    '": ',
    '", "',
    '"}',
    '"]',
    '{"',
    "\\n",
    '\\"',
    "\\u00",
    "ab",
    "abc",
    "a b",
    "00",
    "12",
    ".5",
]
WORDS += [
    "e-",
    "é",
    "中",
    "😀",
    'a"',
    'z",',
    "a\n",
    ">\n",
    "\n</",
    "</",
    "parameter",
    "true",
    '<|"|>',
]
VOCABULARY = [b"", *(bytes([it]) for it in range(256)), *map(str.encode, WORDS)]
TOKENS = {spelling: token for token, spelling in enumerate(VOCABULARY)}
CLOSERS = [0, *(TOKENS[it.encode()] for it in '"}],:')]

XML = "<parameter=$key>\n$value\n</parameter>\n"
STYLES = {
    "json": {},
    "tags": {"argument": XML, "string_argument": XML, "python": True},
    "control tokens": {"argument": "\1<k>$key\1<v>$value\1</v>"}
    | {"string_argument": "\1<k>$key\1<s>$value\1</v>"},
    "quote": {"quote": '<|"|>'},
    "python": {"argument": "$key=$value", "between": ", ", "python": True},
}


def tokenize(string):
    left, tokens = string.encode(), []
    while left:
        length = next(n for n in range(min(len(left), 9), 0, -1) if left[:n] in TOKENS)
        tokens.append(TOKENS[left[:length]])
        left = left[length:]
    return tokens


def write(value, style, **layout):
    """A value as a style has it."""
    if "argument" in style:

        def argument(key, member):
            is_bare = isinstance(member, str) and "string_argument" in style
            before, after = style["string_argument" if is_bare else "argument"].split("$value")
            written = member if is_bare else json.dumps(member, **layout)
            return before.replace("$key", key) + written + after

        return style.get("between", "").join(argument(*it) for it in value.items())
    if "quote" in style and isinstance(value, dict):
        return "{" + ",".join(f"{key}:{write(it, style)}" for key, it in value.items()) + "}"
    if "quote" in style and isinstance(value, list):
        return "[" + ",".join(write(it, style) for it in value) + "]"
    if "quote" in style and isinstance(value, str):
        return style["quote"] + value + style["quote"]
    return json.dumps(value, **layout)


class Probe:
    def __init__(self, process):
        self.process = process

    def exchange(self, line):
        print(json.dumps(line), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def ask(self, schema, texts=(), values=(), samples=0, style=None):
        """Samples that grew too long are left out."""
        answer = self.exchange(
            {"schema": json.dumps(schema), "style": style or {}, "closers": CLOSERS, "seed": 1}
            | {"texts": [*map(tokenize, texts)], "values": [*values], "samples": samples}
        )
        assert all(it[-1] != -1 for it in answer["samples"]), f"a dead end in {schema}"
        whole = [it for it in answer["samples"] if it[-1] == 0]
        return answer | {
            "samples": [
                b"".join(VOCABULARY[t] for t in it).decode(errors="replace") for it in whole
            ]
        }


@pytest.fixture(scope="module")
def probe():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(BUILD / "tests/text/schema_probe", **pipes) as process:
        probe = Probe(process)
        if not probe.exchange([list(it) for it in VOCABULARY])["ready"]:
            pytest.skip("this build has no XGrammar")
        yield probe
    assert process.returncode == 0


def assert_divides(probe, schema, fitting, others):
    """The grammar and the check each take the first values, and refuse the others."""
    texts = [json.dumps(it, ensure_ascii=False) for it in fitting + others]
    answer = probe.ask(schema, texts, texts, samples=8)
    expected = {it: n < len(fitting) for n, it in enumerate(texts)}
    assert dict(zip(texts, answer["passed"], strict=True)) == expected, answer["refusal"]
    assert dict(zip(texts, answer["fitted"], strict=True)) == expected
    assert all(probe.ask(schema, values=answer["samples"])["fitted"]), answer["samples"]
    return answer["samples"]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("kind", [random_schema, checked_schema])
def test_random_schemas(kind, seed, probe):
    draw, counts = random.Random(seed), collections.Counter()
    for _ in range(40):
        schema, make = kind(draw)
        values = [make() for _ in range(10)]
        layouts = [{}, {"ensure_ascii": False}, {"indent": 1}, {"separators": (",", ":")}]
        texts = [json.dumps(it, **draw.choice(layouts)) for it in values]
        answer, oracle = probe.ask(schema, texts, texts, samples=4), Oracle(schema)
        assert answer["refusal"] in (None, "no value fits the schema")
        for written, passed, fitted in zip(texts, answer["passed"], answer["fitted"], strict=True):
            valid = oracle.is_valid(json.loads(written))
            assert fitted == valid, (schema, written)
            assert passed == valid or (passed and kind is checked_schema), (schema, written)
            counts[valid] += 1
        verdicts = probe.ask(schema, values=answer["samples"])["fitted"]
        for written, fitted in zip(answer["samples"], verdicts, strict=True):
            assert fitted == oracle.is_valid(json.loads(written)), (schema, written)
            assert fitted or kind is checked_schema, (schema, written)
            counts["sampled"] += 1
    assert min(counts[it] for it in (True, False, "sampled")) > 60, counts


@pytest.mark.parametrize("name", [it for it in STYLES if it != "json"])
def test_random_arguments_in_every_style(name, probe):
    draw, style, counts = random.Random(name), STYLES[name], collections.Counter()
    for _ in range(50):
        schema, make = record(draw, 2)
        values = [make() for _ in range(8)]
        texts = [write(it, style) for it in values]
        answer = probe.ask(schema, texts, samples=2, style=style)
        for value, written, passed in zip(values, texts, answer["passed"], strict=True):
            valid = Oracle(schema).is_valid(value)
            assert passed == valid or (passed and "string_argument" in style), (schema, written)
            counts[valid, passed] += 1
    assert min(counts[True, True], counts[False, False]) > 60 > 10 * counts[False, True], counts


@pytest.mark.parametrize("name", STYLES)
@pytest.mark.parametrize("most", [12, 2000])
def test_a_string_with_lengths_holds_any_character(name, most, probe):
    schema = {"properties": {"s": text(minLength=2, maxLength=most)}, "required": ["s"]}
    line = 'a "b"\\\n\té😀' * 200
    fitting, others = [line[:most], line[:2], "</a><b>"], [line[: most + 1] + "z", "\n"]
    texts = [write({"s": it}, STYLES[name]) for it in fitting + others]
    passed = probe.ask(schema, texts, style=STYLES[name])["passed"]
    assert passed == [True] * len(fitting) + [False] * len(others)


def test_a_bare_string_ends_at_its_tag(probe):
    for keywords in {}, {"maxLength": 9}, {"maxLength": 900}, {"pattern": "a"}:
        schema = {"properties": {"s": text(**keywords), "n": between(1, 5)}}
        texts = [write({"s": "a <b>", "n": n}, STYLES["tags"]) for n in (5, 6)]
        assert probe.ask(schema, texts, style=STYLES["tags"])["passed"] == [True, False]


def test_quoted_arguments_may_come_sorted(probe):
    schema = {"properties": dict.fromkeys(["c", "a", "B"], between(1, 1))}
    texts = ["{c:1,a:1,B:1}", "{a:1,B:1,c:1}", "{a:1,a:1}"]
    assert probe.ask(schema, texts, style=STYLES["quote"])["passed"] == [True, True, False]


U64 = 2**64 - 1
CASES = {
    "a search": (
        text(pattern="^https://"),
        ["https://", 'https://é/"\n'],
        ["http://", " https://"],
    ),
    "an inner search": (text(pattern=r"\d{2}"), ["12", "a\n12b"], ["1a2"]),
    "branches with anchors": (text(pattern="^a|b$"), ["ax", "xb"], ["xa", "bx"]),
    "an end": (text(pattern="^a$"), ["a"], ["a\n"]),
    "spaces": (text(pattern=r"^\S+\s[\s\d]$"), ["é\n\u2003", '"\ufeff1'], ["\xa0 1", "a\x851"]),
    "a hyphen": (text(pattern=r"^[\w-.]+$"), ["a-b.c"], ["a,b", "é"]),
    "code points": (text(pattern=r"^\u00e9\u{1F600}\ud83d\ude0e$"), ["é😀😎"], ["é😀"]),
    "lookaheads": (text(pattern=r"^(?=.*\d)(?!.*  ).{4,8}$"), ["a 1é"], ["abcd", "a  1", "a1"]),
    "any case": (text(pattern="(?i)^(yes|no)$"), ["yes", "YeS", "NO"], ["maybe", "Yes."]),
    "any case of a run": (text(pattern="(?i)^[a-cé]{2,900}$"), ["aBÉ" * 300], ["A", "aD"]),
    "no case of a class": (text(pattern="(?i)^[^kя]$"), ["a", "😀"], ["K", "\u212a", "Я"]),
    "any case in a group": (
        text(pattern="^a(?i:b(?-i:c)σ){2}d$"),
        ["aBcΣbcςd"],
        ["abCσbcσd", "abcσbcσD"],
    ),
    "any case ahead": (text(pattern=r"(?i)^(?!no)\w+$"), ["Yes"], ["NOt", "nO"]),
    "any dot": (text(pattern="(?si)^a.[.]$"), ["A\n.", "aé."], ["a\n\n", "a."]),
    "any dot in a group": (text(pattern="^(?s:.)((?s).).$"), ["\n\na"], ["aa\n"]),
    "emoji": (
        text(pattern=r"^(\p{Extended_Pictographic}|\p{Emoji_Component})+$"),
        ["😀", "👍🏽❤️"],
        ["é", "😀中", "a"],
    ),
    "a script": (text(pattern=r"^\p{Greek}{2}[^\p{Nd}a]$"), ["αΩé"], ["αéé", "αΩ٣", "αΩa"]),
    "a long run": (text(pattern="^[a-z ]{1,5000}$"), ["ab " * 99], ["", "aB"]),
    "a long URL": (
        text(pattern="^https://", maxLength=2083),
        ["https://" + "a" * 2075],
        ["https://" + "a" * 2076],
    ),
    "an unknown format": (text(format="path"), ["", "a b"], [1]),
    "dates": (text(format="date"), ["2000-02-29", "0001-01-01"], ["1900-02-29", "2024-04-31"]),
    "ipv6": (text(format="ipv6"), ["::", "1::f:2", "::ffff:1.2.3.4"], ["1::2::3", "1:2"]),
    "a share": (
        between(0, 1, "number"),
        [0, 3e-8, 1e-300, 0.123456789012, 1.0],
        [1.0000001, -1e-9],
    ),
    "a narrow range": (between(1e-9, 1e-7, "number"), [1e-9, 3e-8, 1e-7], [0, 1.1e-7, 9e-10]),
    "u64": (between(5, U64), [5, 2**63, U64], [4, 2**65]),
    "a vast range": (between(-1e300, 1e300), [0, -(10**299)], [10**301]),
    "cents": ({"multipleOf": 0.01, "minimum": 0}, [0, 0.07, 19.99, 5], [0.075, -0.01]),
    "a set": (
        {"items": {"enum": ["a", "b", 1]}, "uniqueItems": True},
        [[], [1, "b", "a"]],
        [["a", "b", "a"]],
    ),
    "no named property": ({"type": "object", "properties": {}}, [{}, {"a": [1]}], [[]]),
    "a forbidden key": ({"type": "object", "not": {"required": ["a"]}}, [{"ab": 1}], [{"a": 1}]),
    "keys by pattern": (
        {"patternProperties": {"^x-": text()}, "additionalProperties": between(0, 9)},
        [{"x-a": "b", "y": 1}],
        [{"x-a": 1}, {"y": "b"}],
    ),
    "a condition": (
        {"properties": {"kind": {"enum": ["a", "b"]}, "n": between(0, 9)}, "required": ["kind"]}
        | {"if": {"properties": {"kind": {"const": "a"}}}, "then": {"required": ["n"]}},
        [{"kind": "b"}, {"kind": "a", "n": 1}],
        [{"kind": "a"}],
    ),
    "beside a reference": (
        {"$defs": {"a/b": between(0, 9)}, "$ref": "#/$defs/a~1b", "minimum": 5},
        [5, 9],
        [4, 10],
    ),
}


@pytest.mark.parametrize("name", CASES | ZOD)
def test_values_at_the_edges(name, probe):
    assert_divides(probe, *(CASES | ZOD)[name])


def test_numbers_keep_their_digits(probe):
    texts = ["0.00000003", "3E-8", "3.0e-008", "0." + "9" * 30, "1.00000000000000000001"]
    assert probe.ask(between(0, 1, "number"), texts)["passed"] == [True] * 4 + [False]
    for schema in between(0, U64), {"enum": [U64]}:
        assert probe.ask(schema, [str(U64), str(U64 + 1)])["passed"] == [True, False]


ZEROS = "0" * 90
DOUBLES = [5e-324, 2.2250738585072014e-308, 0.00012345678901234567, 1234567890123456.8, 1e22]


@pytest.mark.parametrize(
    ("schema", "fitting", "endless"),
    [
        ({"type": "integer"}, [U64, -(2**63), 2**128], ["1#"]),
        ({"type": "number"}, [*DOUBLES, U64], ["1#", "1.#", "1e#", "1e-#"]),
        ({"minimum": 0}, [*DOUBLES, U64], ["1#", "0.#", "1.#", "1e#"]),
        ({"exclusiveMinimum": -1e-7, "exclusiveMaximum": 0}, [-1e-8], ["-1.#e-8", "-0.#1"]),
        ({"type": "integer", "minimum": 1e100}, [10**100, 10**120], ["1###"]),
        ({"multipleOf": 1e-9}, [0.123456789, U64], ["1#", "1.#"]),
        ({"multipleOf": 7}, [U64 - 1, -7.0], ["7#", "14" * 40, "7.#"]),
        ({"multipleOf": 3600, "minimum": 0}, [3600 * 10**15], ["36#"]),
        ({"multipleOf": 97}, [97 * 10**18], ["97#"]),
        (text(format="duration"), [f"P{U64}DT0.123456789S"], ['"P1#D"', '"PT1.#S"']),
        (text(format="time"), ["01:02:03.123456789Z"], ['"01:02:03.#Z"']),
        (text(pattern=r"^\d+$"), [ZEROS], []),
    ],
)
def test_a_run_of_digits_ends(schema, fitting, endless, probe):
    texts = [*map(json.dumps, fitting), *(it.replace("#", ZEROS) for it in endless)]
    passed = probe.ask(schema, texts, samples=8)["passed"]
    assert passed == [True] * len(fitting) + [False] * len(endless)


@pytest.mark.parametrize(
    ("pattern", "fitting", "other"),
    [
        (r"^(\S+\s*){1,200}$", "ab " * 200, "ab " * 201),
        (r"^(\w+\s?){1,120}$", "abc " * 120, "abc " * 121),
        (r"^(a|b)\1$", "aa", "ab"),
        (r"\bab\b", "c ab", "cab"),
        (r"(?m)^ab$", "c\nab", "cab"),
        (r"^\p{L}+$", "aé中", "a😀"),
        ("a.{40}b", "xa" + "y" * 40 + "b", "ab"),
    ],
)
def test_a_pattern_that_no_small_grammar_holds_is_checked(pattern, fitting, other, probe):
    texts = [json.dumps(fitting), json.dumps(other)]
    answer = probe.ask(text(pattern=pattern), texts[:1], texts)
    assert answer["passed"] + answer["fitted"] == [True, True, False]


def test_the_schemas_that_pydantic_writes(probe):
    pytest.importorskip("pydantic")
    import pydantic_models

    draw = random.Random(0)
    for model, fitting in pydantic_models.examples(AN_ID, any_text(draw, 9, 9)):
        schema, texts = model.model_json_schema(), [it.model_dump_json() for it in fitting]
        answer = probe.ask(schema, texts, texts, samples=10)
        assert all(answer["passed"] + answer["fitted"]), (answer, texts)
        assert answer["samples"]
        verdicts = probe.ask(schema, values=answer["samples"])["fitted"]
        for written, fitted in zip(answer["samples"], verdicts, strict=True):
            assert fitted or "uniqueItems" in str(schema), written
            assert not fitted or Oracle(schema).is_valid(json.loads(written)), written


def orders(value):
    """The value with its keys in each order, since a grammar has one order for them."""
    if isinstance(value, list):
        return [list(it) for it in itertools.islice(itertools.product(*map(orders, value)), 24)]
    if not isinstance(value, dict):
        return [int(value), value] if isinstance(value, float) and value % 1 == 0 else [value]
    each = itertools.islice(itertools.permutations(value), 120)
    return [
        dict(zip(keys, it, strict=True)) for keys in each for it in orders([value[k] for k in keys])
    ]


def loosened(schema):
    """The same schema, but stating what a grammar does not assume: other types and properties."""
    if isinstance(schema, list):
        return [loosened(it) for it in schema]
    if not isinstance(schema, dict):
        return schema
    maps = "properties", "patternProperties", "dependentSchemas", "$defs", "definitions"
    loose = {
        key: it
        if key in ("const", "enum", "dependentRequired", "default")
        else {name: loosened(member) for name, member in it.items()}
        if key in maps
        else loosened(it)
        for key, it in schema.items()
    }
    every_type = ["null", "boolean", "number", "string", "array", "object"]
    return {"type": every_type, "minProperties": 0} | loose


def test_the_json_schema_test_suite(probe):
    """MOE_TEST_SCHEMA_SUITE is a checkout of github.com/json-schema-org/JSON-Schema-Test-Suite."""
    counts, wrong = collections.Counter(), []
    for path in sorted((outside("MOE_TEST_SCHEMA_SUITE") / "tests/draft2020-12").glob("*.json")):
        for group in json.loads(path.read_text()):
            schema, cases = group["schema"], group["tests"]
            answer = probe.ask(schema, values=[json.dumps(it["data"]) for it in cases], samples=4)
            refused = answer["refusal"] and "no value fits" not in answer["refusal"]
            if refused or "localhost" in str(isinstance(schema, dict) and schema.get("$schema")):
                assert not refused or re.search("leads to nothing|dynamic|NUL", answer["refusal"])
                counts["need other documents or dynamic references"] += len(cases)
                continue
            for case, fitted in zip(cases, answer["fitted"], strict=True):
                texts = [json.dumps(it) for it in orders(case["data"])]
                if "only an annotation" in case["description"]:
                    outcome = "formats, which are enforced here"
                elif fitted != case["valid"]:
                    outcome = "WRONG verdict"
                elif any(probe.ask(schema, texts)["passed"]):
                    outcome = "valid, and pass" if fitted else "invalid, and stopped by the check"
                elif not fitted:
                    outcome = "invalid, and stopped by the grammar"
                elif any(probe.ask(loosened(schema), texts)["passed"]):
                    outcome = "valid, and pass once other types and properties are stated"
                else:
                    outcome = "WRONG: valid, but stopped by the grammar"
                counts[outcome] += 1
                wrong += [(outcome, path.name, schema, case["data"])] * outcome.startswith("WRONG")
    print(*(f"{count:5} {outcome}" for outcome, count in counts.most_common()), sep="\n")
    assert counts
    assert not wrong, "\n".join(map(str, wrong))
