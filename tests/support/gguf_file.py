"""Reads and writes GGUF with no checks at all, so that tests can make odd and broken files."""

import io
import struct
from dataclasses import dataclass

import numpy as np

U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, ARRAY, U64, I64, F64 = range(13)
CODES = dict(zip(range(13), "BbHhIif?--Qqd", strict=True))
Q8_0_BLOCK = np.dtype([("scale", "<f2"), ("q", "i1", 32)])
TENSOR_TYPES = {"f32": 0, "f16": 1, "bf16": 30, "q8_0": 8, "q4_0": 2, "q4_1": 3, "q5_0": 6}
TENSOR_TYPES |= {"q5_1": 7, "q2_k": 10, "q3_k": 11, "q4_k": 12, "q5_k": 13, "q6_k": 14}
TENSOR_TYPES |= {"iq4_nl": 20, "iq4_xs": 23, "mxfp4": 39, "q2_0": 42, "iq1_s": 19, "iq1_m": 29}
TENSOR_TYPES |= {"iq2_xxs": 16, "iq2_xs": 17, "iq2_s": 22, "iq3_xxs": 18, "iq3_s": 21}
QUANTIZED = list(TENSOR_TYPES)[3:]
NORMAL, UNKNOWN, CONTROL, ADDED, _, BYTE = range(1, 7)  # the types of tokens

# A byte-level vocabulary spells each unprintable byte with a letter from U+0100 on.
UNPRINTABLE = [*range(0x21), *range(0x7F, 0xA1), 0xAD]
SYMBOLS = {byte: 256 + i for i, byte in enumerate(UNPRINTABLE)}
BYTES = {symbol: byte for byte, symbol in SYMBOLS.items()}


def spelt(text):
    return text.encode().decode("latin-1").translate(SYMBOLS)


def bytes_of(spelling, kind=NORMAL):
    return spelling.translate(BYTES).encode("latin-1") if kind == NORMAL else spelling.encode()


@dataclass
class Blocks:
    """A tensor that is already in its format."""

    shape: tuple
    data: bytes
    hole: int = 0  # bytes of zeros before the data, which take no room on disk


def read_value(stream, kind):
    if kind == STRING:
        return stream.read(read_value(stream, U64)).decode()
    if kind == ARRAY:
        inner = read_value(stream, U32)
        return inner, [read_value(stream, inner) for _ in range(read_value(stream, U64))]
    return struct.unpack("<" + CODES[kind], stream.read(struct.calcsize(CODES[kind])))[0]


def pack(kind, value):
    if kind == STRING:
        return pack(U64, len(value.encode())) + value.encode()
    if kind == ARRAY:
        inner, items = value
        return pack(U32, inner) + pack(U64, len(items)) + b"".join(pack(inner, i) for i in items)
    return struct.pack("<" + CODES[kind], value)


def encode(values, name):
    if isinstance(values, Blocks):
        return values.data
    if name == "q8_0":
        rows = values.reshape(-1, 32)
        scales = np.abs(rows).max(axis=1) / 127
        blocks = np.empty(len(rows), Q8_0_BLOCK)
        blocks["scale"] = scales
        blocks["q"] = np.round(rows / np.maximum(scales, 1e-30)[:, None])
        return blocks.tobytes()
    if name == "bf16":
        return ((values.astype("<f4").view("<u4") + 0x8000) >> 16).astype("<u2").tobytes()
    return values.astype({"f32": "<f4", "f16": "<f2"}[name]).tobytes()


@dataclass
class Gguf:
    metadata: dict  # key: (type, value); an array's value is (type, items)
    tensors: dict  # name: float array
    version: int = 3

    @classmethod
    def read(cls, path):
        """Reads F32 and I32 tensors, and leaves Q8_0 ones as None."""
        data = path.read_bytes()
        stream = io.BytesIO(data)
        _, _, tensor_count, key_count = struct.unpack("<4sIQQ", stream.read(24))
        metadata, table = {}, {}
        for _ in range(key_count):
            key, kind = read_value(stream, STRING), read_value(stream, U32)
            metadata[key] = kind, read_value(stream, kind)
        for _ in range(tensor_count):
            name = read_value(stream, STRING)
            shape = [read_value(stream, U64) for _ in range(read_value(stream, U32))][::-1]
            table[name] = shape, read_value(stream, U32), read_value(stream, U64)
        start = stream.tell() + -stream.tell() % 32
        tensors = dict.fromkeys(table)
        for name, (shape, kind, offset) in table.items():
            if kind != TENSOR_TYPES["q8_0"]:
                dtype = {0: "<f4", 26: "<i4"}[kind]
                values = np.frombuffer(data, dtype, np.prod(shape), start + offset)
                tensors[name] = values.reshape(shape).copy()
        return cls(metadata, tensors)

    @property
    def architecture(self):
        return self.metadata["general.architecture"][1]

    @property
    def spellings(self):
        return self.metadata["tokenizer.ggml.tokens"][1][1]

    @property
    def token_types(self):
        return self.metadata["tokenizer.ggml.token_type"][1][1]

    def with_keys(self, keys):
        """The model with more keys, each under its architecture's name."""
        more = {f"{self.architecture}.{key}": value for key, value in keys.items()}
        return Gguf(self.metadata | more, dict(self.tensors), self.version)

    def write(self, path, type_of=lambda _: "f32", tamper=None, gap=0):
        """`tamper` may change each table entry. `gap` leaves a hole before the tensors' data."""
        alignment = self.metadata.get("general.alignment", (U32, 32))[1] or 32
        head = b"GGUF" + struct.pack("<IQQ", self.version, len(self.tensors), len(self.metadata))
        for key, (kind, value) in self.metadata.items():
            head += pack(STRING, key) + pack(U32, kind) + pack(kind, value)
        pieces, end = {}, gap
        for name, values in self.tensors.items():
            entry = {
                "name": name,
                "extents": values.shape[::-1],
                "type": TENSOR_TYPES[type_of(name)],
                "offset": end,
            }
            if tamper:
                tamper(entry)
            head += pack(STRING, entry["name"]) + pack(U32, len(entry["extents"]))
            head += b"".join(pack(U64, extent) for extent in entry["extents"])
            head += pack(U32, entry["type"]) + pack(U64, entry["offset"])
            start = end + getattr(values, "hole", 0)
            pieces[start] = encode(values, type_of(name))
            pieces[start] += bytes(-len(pieces[start]) % alignment)
            end = start + len(pieces[start])
        head += bytes(-len(head) % alignment)
        with path.open("wb") as file:
            file.write(head)
            for start, data in pieces.items():
                file.seek(len(head) + start)
                file.write(data)
        return path


def matrices_as(name):
    """A `type_of` that keeps vectors and routers in F32, as published files do."""
    kept = ("norm", "bias", "ffn_gate_inp", "sinks", "rope_freqs", "scale", "conv1d", "conv.conv")
    return lambda tensor: (
        "f32"
        if any(part in tensor for part in kept) or tensor.endswith(("ssm_a", "ssm_d"))
        else name
    )
