"""Varied JSON Schemas, and short ways to write them."""


def record(**properties):
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def text(**keywords):
    return {"type": "string"} | keywords


def between(least, most, kind="integer"):
    return {"type": kind, "minimum": least, "maximum": most}


def tagged_union(*tags):
    """As Pydantic writes one."""
    return {
        "$defs": {f"kind{i}": record(kind={"const": tag}) for i, tag in enumerate(tags)},
        "discriminator": {"propertyName": "kind"},
        "oneOf": [{"$ref": f"#/$defs/kind{i}"} for i in range(len(tags))],
    }


WORD, FLAG = text(maxLength=12), {"type": "boolean"}

SCHEMAS = {
    "person": record(name=text(minLength=2, maxLength=20), age=between(0, 120)),
    "optional": record(id=between(1, 9), note=WORD, done=FLAG) | {"required": ["id"]},
    "enum": {"enum": ["red", "grün", 'a "b"', 3, None, [1], {"k": True}]},
    "const": record(kind={"const": "cat"}, lives={"type": "integer", "enum": [7, 9, "no"]}),
    "negative": record(low=between(-273, -40), wide=between(-5, 100000)),
    "exclusive": {"type": "integer", "exclusiveMinimum": 3, "exclusiveMaximum": 6},
    "real": record(share=between(0.25, 0.75, "number"), cold=between(-1.5, 0, "number")),
    "multiple": between(0, 100) | {"multipleOf": 7},
    "pattern": record(code=text(pattern="^[A-Z]{2}-[0-9]{3,5}$"), unit=text(pattern="^(kg|lb)$")),
    "times": record(
        date=text(format="date"), time=text(format="time"), both=text(format="date-time")
    ),
    "addresses": record(v4=text(format="ipv4"), v6=text(format="ipv6"), id=text(format="uuid")),
    "list": {"type": "array", "items": between(0, 99), "minItems": 2, "maxItems": 5},
    "tuple": {"type": "array", "prefixItems": [WORD, FLAG, {"type": "null"}], "items": False},
    "nullable": record(nickname={"type": ["string", "null"], "maxLength": 8}),
    "anyOf": {"anyOf": [record(ok=FLAG), between(10, 20), WORD]},
    "oneOf": {"oneOf": [record(kind={"const": "a"}, x=FLAG), record(kind={"const": "b"}, y=WORD)]},
    "tagged": tagged_union("cat", "dog"),
    "allOf": record(inner={"allOf": [between(1, 3)], "description": "as Pydantic 1 writes it"}),
    "references": record(start={"$ref": "#/$defs/point"}, end={"$ref": "#/$defs/point"})
    | {"$defs": {"point": record(x=between(0, 9), y=between(0, 9))}},
    "recursive": record(value=FLAG, next={"anyOf": [{"type": "null"}, {"$ref": "#"}]}),
    "map": {
        "type": "object",
        "propertyNames": text(pattern="^[a-z]{1,5}$"),
        "additionalProperties": between(0, 9),
        "maxProperties": 3,
    },
}
