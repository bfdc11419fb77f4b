"""The shapes that Zod 4's toJSONSchema writes, and zod-to-json-schema for Zod 3, with values that
fit them and values that do not."""

from schemas import record, text

HEX = "[0-9a-fA-F]"
DATE = (
    r"(?:(?:\d\d[2468][048]|\d\d[13579][26]|\d\d0[48]|[02468][048]00|[13579][26]00)-02-29|\d{4}-"
    r"(?:(?:0[13578]|1[02])-(?:0[1-9]|[12]\d|3[01])|(?:0[469]|11)-(?:0[1-9]|[12]\d|30)|"
    r"(?:02)-(?:0[1-9]|1\d|2[0-8])))"
)
TIME = r"(?:[01]\d|2[0-3]):[0-5]\d(?::[0-5]\d(?:\.\d+)?)?"
OCTET = "(?:25[0-5]|2[0-4][0-9]|1[0-9][0-9]|[1-9][0-9]|[0-9])"
EMAIL = (
    r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
    r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$"
)
UUID = (
    f"^({HEX}{{8}}-{HEX}{{4}}-[1-8]{HEX}{{3}}-[89abAB]{HEX}{{3}}-{HEX}{{12}}"
    "|00000000-0000-0000-0000-000000000000)$"
)
DURATION = (
    r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$"
)
BASE64 = r"^$|^(?:[0-9a-zA-Z+/]{4})*(?:(?:[0-9a-zA-Z+/]{2}==)|(?:[0-9a-zA-Z+/]{3}=))?$"
SAFE = 2**53 - 1
INT = {"type": "integer", "minimum": -SAFE, "maximum": SAFE}
AN_ID = "3f2b8c1e-9d4a-4b6f-8a2e-5c7d9e0f1a3b"

ZOD = {
    "email": (
        text(format="email", pattern=EMAIL),
        ["a.b+c@mail.example"],
        [".a@b.cc", "a..b@c.dd"],
    ),
    "uuid": (text(format="uuid", pattern=UUID), [AN_ID], [AN_ID.replace("4b6f", "9b6f")]),
    "url": (text(format="uri"), ["https://a.example:8/b%20c?d=1#e", "urn:x:1"], ["a b", "/a"]),
    "datetime": (
        text(format="date-time", pattern=f"^{DATE}T(?:{TIME}(?:Z))$"),
        ["2024-02-29T23:59:01.123456789Z"],
        ["2023-02-29T00:00:00Z", "2024-01-01T00:00:00+01:00"],
    ),
    "time": (text(format="time", pattern=f"^{TIME}$"), ["09:30", "23:59:59.5"], ["24:00"]),
    "duration": (text(format="duration", pattern=DURATION), ["P3W", "P1DT2.5S"], ["P", "P1DT"]),
    "ipv4": (
        text(format="ipv4", pattern=rf"^(?:{OCTET}\.){{3}}{OCTET}$"),
        ["10.0.0.255"],
        ["1.2.3"],
    ),
    "base64": (
        text(format="base64", contentEncoding="base64", pattern=BASE64),
        ["", "b2Fr", "YQ=="],
        ["YQ="],
    ),
    "nanoid": (text(format="nanoid", pattern="^[a-zA-Z0-9_-]{21}$"), ["a" * 21], ["a" * 22]),
    "cuid": (text(format="cuid", pattern=r"^[cC][^\s-]{8,}$"), ['c1234é"678'], ["c12 45678"]),
    "startsWith": (text(format="starts_with", pattern="^a/.*"), ["a/", 'a/"b"\n'], ["ba/"]),
    "two checks": (
        text(allOf=[{"pattern": "^a.*"}, {"pattern": r".*\.txt$"}], maxLength=9),
        ["a é.txt"],
        ["a.text", "b.txt", "a12345.txt"],
    ),
    "int": (INT, [0, -SAFE, SAFE], [SAFE + 1, 0.5]),
    "positive": ({"type": "number", "exclusiveMinimum": 0}, [5e-300, 12.5, 1e300], [0, -1e-9]),
    "draft 4": ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, [1], [0]),
    "record": (
        {"type": "object", "propertyNames": text(enum=["a", "b"]), "additionalProperties": INT},
        [{}, {"b": 1, "a": 2}],
        [{"c": 1}],
    ),
    "looseObject": (
        record(a=INT) | {"additionalProperties": {}},
        [{"a": 1, "ab": [None]}],
        [{"ab": 1}],
    ),
    "intersection": (
        {"allOf": [{"type": "object", "properties": {n: INT}, "required": [n]} for n in "ab"]},
        [{"a": 1, "b": 2}],
        [{"a": 1}],
    ),
    "never": (record(a={"anyOf": [{"not": {}}, INT]}), [{"a": 1}], [{"a": "1"}]),
    "tuple of draft 7": (
        {"type": "array", "items": [INT, {"$ref": "#/items/0"}], "additionalItems": text()},
        [[1, 2], [1, 2, "c"]],
        [[1, "b"], [1, 2, 3]],
    ),
    "lazy": (
        {"$schema": "https://json-schema.org/draft/2020-12/schema", "id": "Tree"}
        | record(children={"type": "array", "items": {"$ref": "#"}}),
        [{"children": [{"children": []}]}],
        [{"children": [{}]}],
    ),
}
