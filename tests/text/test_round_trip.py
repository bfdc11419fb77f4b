"""What a template writes for a call is parsed back to that call, and is allowed by the grammar."""

import json
import random
import re

import pytest
from families import FAMILIES
from program import outside
from replay import TYPINGS, replaying, tool
from server import needs_xgrammar

KEYS = ["path", "Text", "count", "a_b", "max-age", "z9"]
PROSE = [
    "oak",
    " ",
    "\n",
    "\n\n",
    "Oak Hill, Wales",
    "é€😀",
    "a: b",
    "7",
    "null",
    "True",
    "{",
    "}",
    "[1]",
]
PROSE += ["x=1", ", ", ")", "<", ">", "\t", "'", '"', "\\", "\\n"]
QUOTED = {"k": "v", "n": 2}


@pytest.fixture(scope="module")
def markup(tmp_path_factory):
    """Each family's whole call of the tool g; and each tag of any family."""
    calls, tags = {}, {"<think>", "</think>", "<|channel>thought", "<|im_end|>"}
    for name, family in FAMILIES.items():
        with replaying(tmp_path_factory.mktemp("markup"), family) as replayer:
            _, reply = replayer.written([tool("g", {})], [("g", QUOTED)])
            calls[name] = replayer.decode(reply[:-1])
        tags |= {*family.control.split(), *family.added.split(), *family.bare_tags, family.stop}
    return calls, sorted(tags)


class Maker:
    """Makes a random schema together with a value that fits it."""

    def __init__(self, seed, name, markup, prose):
        self.random, self.prose = random.Random(seed), prose
        self.calls, self.tags = markup
        self.own = [self.calls[name], *FAMILIES[name].bare_tags]
        self.definitions = {}

    def text(self):
        sources = [self.prose, self.prose, self.own, self.tags, list(self.calls.values())]
        count = self.random.randrange(5)
        return "".join(self.random.choice(self.random.choice(sources)) for _ in range(count))

    def plain(self, depth):
        pick = self.random.choice
        kind = pick(
            ["string"] * 4
            + ["enum", "integer", "number", "boolean"]
            + ["array", "object"] * (depth < 2)
        )
        if kind == "enum":
            members = pick([["1", "2"], ["true", "[]"], [1, 2], ["a b", 3]])
            return {"enum": members}, pick(members)
        if kind == "array":
            schema, value = self.any(depth + 1)
            return {"type": "array", "items": schema}, [value] * self.random.randrange(3)
        if kind == "object":
            return self.object(depth + 1)
        values = {"integer": [0, -12, 10**20], "number": [0.5, -3e-8, 2], "boolean": [True, False]}
        return {"type": kind}, self.text() if kind == "string" else pick(values[kind])

    def any(self, depth):
        schema, value = self.plain(depth)
        wrapping = self.random.randrange(7)
        if wrapping == 0:
            name = f"d{len(self.definitions)}"
            self.definitions[name] = schema
            return {"$ref": f"#/$defs/{name}"}, value
        if wrapping == 1 and str(value).strip() != "null":
            return {"anyOf": [schema, {"type": "null"}]}, self.random.choice([value, value, None])
        return ({"allOf": [schema]} if wrapping == 2 else schema), value

    def object(self, depth):
        made = {key: self.any(depth) for key in self.random.sample(KEYS, self.random.randrange(4))}
        required = [key for key in made if self.random.random() < 0.5]
        schema = {"type": "object", "properties": {key: made[key][0] for key in made}}
        given = [key for key in made if key in required or self.random.random() < 0.8]
        return schema | {"required": required}, {key: made[key][1] for key in given}

    def call(self, name):
        self.definitions = {}
        schema, arguments = self.object(0)
        return tool(name, schema | {"$defs": self.definitions}, strict=True), (name, arguments)


def strings_in(value):
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings_in(item)
    elif isinstance(value, str):
        yield value


def doubts(family, whole_calls, calls):
    """How the strings leave a syntax of bare values ambiguous. Whole quoted calls never do.

    "ends": a closing tag has a tag right after it, as at the real end of a value.
    "starts": a call begins, and opens a value.
    "pairs": one string opens a value and another closes one, as if all between were quoted."""
    if not family.bare_tags:
        return set()
    head, opening, closing, *tails = family.bare_tags
    text = "~".join(strings_in([arguments for _, arguments in calls]))
    for call in sorted(whole_calls, key=len, reverse=True):
        text = text.replace(
            call, f"<{closing}>" if closing in call and opening not in call else "<>"
        )
    patterns = {
        "ends": "(" + "|".join(map(re.escape, [closing, *tails])) + r")\s*<",
        "starts": rf"{re.escape(head)}\s*{re.escape(opening)}",
        "pairs": f"{re.escape(opening)}.*{re.escape(closing)}",
    }
    return {name for name in patterns if re.search(patterns[name], text, re.DOTALL)}


def check(replayer, name, markup, seeds, prose=PROSE, unconstrained="(?!)"):
    """A grammar is not tried on a reply in which the pattern `unconstrained` is found."""
    family = FAMILIES[name]
    for seed in seeds:
        maker = Maker(f"{name} {seed}", name, markup, prose)
        count = maker.random.randint(1, family.most_calls)
        tools, calls = zip(*map(maker.call, ["find", "read.file", "run-it"][:count]), strict=True)
        tools = [*tools, tool("g", {"type": "object", "properties": {"k": {"type": "string"}}})]
        prompt, reply = replayer.written(tools, calls)
        text = replayer.decode(reply)
        story = f"seed {seed}: {text!r}"
        doubted = doubts(family, markup[0].values(), calls)

        items, _ = replayer.replay(tools, reply, prompt)
        if not {"ends", "starts"} <= doubted:  # which can spell, byte for byte, two calls
            assert "g" not in dict(items), story
        if doubted:
            continue
        assert items == list(calls), story

        cut = maker.random.randrange(len(reply))
        items, _ = replayer.replay(tools, reply[:cut], prompt, cut=True)
        assert all(it in calls for it in items if it[0] != "answer"), f"{story} cut at {cut}"

        # A grammar keeps a bare value's closing tag out of it.
        closes = family.bare_tags and family.bare_tags[2] in json.dumps(calls, ensure_ascii=False)
        if not closes and not re.search(unconstrained, text):
            grammar = maker.random.choice(["required", "auto"])
            items, refused = replayer.replay(tools, reply, prompt, grammar=grammar)
            assert (items, refused) == (list(calls), ""), f"{story} at {refused!r}"


@pytest.mark.slow
@pytest.mark.parametrize("name", FAMILIES)
def test_a_written_call_is_read_back_and_allowed(name, markup, tmp_path):
    needs_xgrammar()
    for typing, seeds in zip(TYPINGS, [range(24), range(24, 32), range(32, 40)], strict=True):
        with replaying(tmp_path, FAMILIES[name], typing=typing) as replayer:
            check(replayer, name, markup, seeds)


QUIRKS = {
    # The template escapes nothing, so a backslash reads as Python's, and a grammar asks for \\'.
    "LFM2.5-8B-A1B": {"prose": [text for text in PROSE if text[0] not in "\\'"]},
    # The template prints lists and objects as Python does, and a grammar asks for JSON.
    "ByteDance-Seed-OSS": {"unconstrained": r">[\[{].*['\"]"},
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "file"), [(name, file) for name in FAMILIES for file in FAMILIES[name].real]
)
def test_a_call_that_the_makers_template_writes_is_read_back(name, file, markup, tmp_path):
    template = (outside("MOE_TEST_TEMPLATES") / f"{file}.jinja").read_text()
    needs_xgrammar()
    if "tools" not in template:
        template += "{{ tools | length }}"
    with replaying(tmp_path, FAMILIES[name], template=template) as replayer:
        check(replayer, name, markup, range(40), **QUIRKS.get(file, {}))
