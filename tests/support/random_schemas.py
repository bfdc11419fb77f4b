"""Random JSON Schemas, each with a function that draws values that mostly fit it."""

import math
import re
from fractions import Fraction

import jsonschema

CHARACTERS = 'abcz019 _-./:<>"\\\n\t\x1fé中😀'
ATOMS = {
    "a": "a",
    "b": "b",
    "[a-c]": "abc",
    r"\d": "0379",
    r"\.": ".",
    "é": "é",
    "[ä-ö]": "äéö",
    '"': '"',
    r"\\": "\\",
    r"\n": "\n",
    "[😀-😎]": "😀😎",
    "[^b]": CHARACTERS.replace("b", ""),
    r"\w": "aZ_5",
    r'[\t"x-]': '\t"x-',
}
REPEATS = {
    "": (1, 1),
    "?": (0, 1),
    "+": (1, 3),
    "*": (0, 3),
    "{2}": (2, 2),
    "{0,2}": (0, 2),
    "{2,}": (2, 4),
    "+?": (1, 2),
}
BOUNDS = [0, 1, -1, 10, 0.5, 0.25, -273.15, 99.99, 1e-7, 3e-9, 120, -40, 65535, 1e21, -1e300]


def _pattern(validator, pattern, value, _):
    """Python's `$` would match before a last newline, and its \\d and \\w beyond ASCII."""
    if isinstance(value, str) and not re.search(re.sub(r"\$$", r"\\Z", pattern), value, re.ASCII):
        yield jsonschema.ValidationError("pattern")


def _multiple(validator, unit, value, _):
    """In doubles, 0.07 is no multiple of 0.01."""
    if validator.is_type(value, "number") and Fraction(repr(value)) % Fraction(repr(unit)):
        yield jsonschema.ValidationError("multipleOf")


Oracle = jsonschema.validators.extend(
    jsonschema.Draft202012Validator, {"pattern": _pattern, "multipleOf": _multiple}
)


def any_text(draw, least=0, most=6):
    return "".join(draw.choices(CHARACTERS, k=draw.randint(least, most)))


def random_pattern(draw, depth=2):
    def piece():
        if depth and draw.random() < 0.3:
            branches = [random_pattern(draw, depth - 1) for _ in range(draw.randint(1, 2))]
            atom = "(" + "|".join(text for text, _ in branches) + ")"
            makers = [make for _, make in branches]
        else:
            atom = draw.choice(list(ATOMS))
            makers = [lambda it=it: it for it in ATOMS[atom]]
        repeat = draw.choice(["", "", *REPEATS])
        return atom + repeat, lambda: "".join(
            draw.choice(makers)() for _ in range(draw.randint(*REPEATS[repeat]))
        )

    pieces = [piece() for _ in range(draw.randint(1, 3))]
    return "".join(text for text, _ in pieces), lambda: "".join(make() for _, make in pieces)


def mixed(draw, *makers):
    def make():
        return draw.choice(makers)()

    return make


def some(draw, **keywords):
    return {name: value for name, value in keywords.items() if draw.random() < 0.5}


def string(draw, _):
    least = draw.randint(0, 4)
    schema = {"type": "string"} | some(draw, minLength=least, maxLength=least + draw.randint(0, 9))
    if draw.random() < 0.5:
        return schema, lambda: any_text(draw, 0, 12)
    pattern, make = random_pattern(draw, 1)
    start, end = draw.choice(["^", "^", ""]), draw.choice(["$", "$", ""])
    return (
        schema | {"pattern": start + pattern + end},
        lambda: any_text(draw, 0, 0 if start else 2) + make() + any_text(draw, 0, 0 if end else 2),
    )


def number(draw, _):
    whole = draw.random() < 0.4
    low, high = sorted(draw.sample(BOUNDS, 2))
    bounds = {
        draw.choice(["minimum", "exclusiveMinimum"]): low,
        draw.choice(["maximum", "exclusiveMaximum"]): high,
    }
    schema = {"type": "integer" if whole else "number"} | draw.choice(
        [bounds, some(draw, **bounds)]
    )
    if draw.random() < 0.25 and max(-low, high) < 1e9:
        unit = draw.choice([2, 7, 50] if whole else [0.01, 0.25, 3])
        return schema | bounds | {"multipleOf": unit}, lambda: round(
            draw.randint(int(low / unit) - 1, int(high / unit) + 1) * unit + draw.choice([0, 0, 1]),
            2,
        )

    def make():
        edge = draw.choice([low, high])
        value = draw.choice(
            [
                edge,
                math.nextafter(edge, draw.choice([-math.inf, math.inf])) if edge else 1e-200,
                draw.uniform(low, high),
                round(draw.uniform(-2, 2), 2),
                draw.randint(-9, 9) * 10.0 ** draw.randint(-12, 22),
            ]
        )
        return int(max(min(value, 1e18), -1e18)) + draw.randint(-1, 1) if whole else value

    return schema, make


def listed(draw, _):
    pool = [None, True, 3, -0.5, 1e-7, "", "red", 'grün "1"\n', [1, "a"], {"k": False}]
    values = draw.sample(pool, draw.randint(1, 4))
    schema = draw.choice([{"enum": values}, {"const": values[0]}, {"type": ["boolean", "null"]}])
    return schema, lambda: draw.choice(values + values + [None, False, "blue"])


def array(draw, depth):
    prefix = [random_schema(draw, depth - 1) for _ in range(draw.choice([0, 0, 2]))]
    items, make = random_schema(draw, depth - 1)
    least = draw.randint(0, 2)
    schema = {"type": "array", "items": items}
    schema |= some(draw, minItems=least, maxItems=least + draw.randint(0, 2))
    schema |= {"prefixItems": [it for it, _ in prefix]} if prefix else {}
    makers = [it for _, it in prefix] + [make] * 4
    return schema, lambda: [it() for it in makers[: draw.randint(0, 4)]]


def record(draw, depth):
    names = draw.sample(["id", "name", "Zip code", "größe", "a-b.c"], draw.randint(0, 3))
    members = {name: random_schema(draw, depth - 1) for name in names}
    others, make_other = draw.choice([(False, lambda: 1), random_schema(draw, 0)])
    schema = {
        "type": "object",
        "properties": {name: it for name, (it, _) in members.items()},
        "required": [name for name in names if draw.random() < 0.5],
        "additionalProperties": others,
    }
    if draw.random() < 0.2:
        schema["maxProperties"] = draw.randint(1, 3)
    if len(names) > 1 and draw.random() < 0.3:
        schema |= draw.choice(
            [
                {"dependentRequired": {names[0]: [names[1]]}},
                {"not": {"required": names[:2]}},
                {"anyOf": [{"required": [name]} for name in names]},
                {"if": {"required": [names[0]]}, "else": {"required": [names[1]]}},
            ]
        )

    def make():
        value = {name: it() for name, (_, it) in members.items() if draw.random() < 0.8}
        return value | {key: make_other() for key in ("idx", "x.y") if draw.random() < 0.15}

    return schema, make


def union(draw, depth):
    branches = [random_schema(draw, depth - 1) for _ in range(2)]
    return {"anyOf": [it for it, _ in branches]}, mixed(draw, *(it for _, it in branches))


def intersection(draw, _):
    (first, make), (second, other) = number(draw, 0), number(draw, 0)
    second.pop("multipleOf", None)
    if first["type"] != second["type"]:
        make = other = make if first["type"] == "integer" else other
    return first | {"allOf": [second]}, mixed(draw, make, make, other)


def random_schema(draw, depth=2):
    """One whose every keyword a grammar holds."""
    kinds = [string, string, number, number, listed, intersection]
    return draw.choice(kinds + [array, record, record, record, union] * (depth > 0))(draw, depth)


def checked_schema(draw):
    """One with keywords that are left to the check of the finished value."""
    (first, make), (second, other) = random_schema(draw, 1), random_schema(draw, 1)
    either = mixed(draw, make, other)

    def several():
        return [either() for _ in range(draw.randint(0, 3))]

    items = {"type": "array", "items": {"anyOf": [first, second]}}
    return draw.choice(
        [
            ({"oneOf": [first, second]}, either),
            ({"allOf": [first], "not": second}, make),
            (items | {"uniqueItems": True}, several),
            (items | {"contains": first, "maxContains": 2}, several),
        ]
    )
