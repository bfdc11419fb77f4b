"""ONNX Runtime's com.microsoft.QMoE in NumPy: seeded cases, a reference, and safetensors files."""

import json
import struct
import zlib
from dataclasses import dataclass

import numpy as np

DTYPES = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "U8": "u1"}

# The operator's own. A block size of 0 means one scale a row.
DEFAULTS = {
    "k": 1,
    "expert_weight_bits": 4,
    "block_size": 0,
    "activation_type": "relu",
    "swiglu_fusion": 0,
    "activation_alpha": 1.0,
    "activation_beta": 0.0,
    "swiglu_limit": np.inf,
    "normalize_routing_weights": 0,
}


def pack(values, bits):
    """Packs the last axis, low nibble first. An odd count is padded with a zero."""
    values = values.astype(np.uint8)
    if bits == 8:
        return values
    packed = values[..., 0::2].copy()
    packed[..., : values.shape[-1] // 2] |= values[..., 1::2] << 4
    return packed


def unpack(packed, bits):
    if bits == 8:
        return packed
    return np.stack([packed & 15, packed >> 4], axis=-1).reshape(*packed.shape[:-1], -1)


@dataclass(frozen=True)
class Case:
    """The defaults are settings that ONNX Runtime's CPU provider runs."""

    tokens: int = 7
    width: int = 64
    expert_width: int = 96
    experts: int = 5
    k: int = 2
    bits: int = 4
    block_size: int = 0
    zero_points: bool = False
    biases: bool = False
    activation: str = "swiglu"
    fusion: int = 1  # only SwiGLU has it, and the three settings below
    alpha: float = 1.702
    beta: float = 1.0
    limit: float | None = 1.5  # gate and linear have a deviation near 1, so this often acts
    fc3: bool = False  # SwiGLU with fusion 0 has it regardless
    normalize: bool = True
    awq: bool = False
    seed: int = 0

    def attributes(self):
        result = {
            "k": self.k,
            "expert_weight_bits": self.bits,
            "activation_type": self.activation,
            "normalize_routing_weights": int(self.normalize),
        }
        if self.block_size:
            result["block_size"] = self.block_size
        if self.activation == "swiglu":
            result["swiglu_fusion"] = self.fusion
            result["activation_alpha"] = self.alpha
            result["activation_beta"] = self.beta
            if self.limit is not None:
                result["swiglu_limit"] = self.limit
        return result

    def tensors(self):
        random = np.random.RandomState(self.seed)  # its stream is the same in every NumPy
        swiglu = self.activation == "swiglu"
        fused = swiglu and self.fusion != 0
        assert not (fused and self.fc3), "fused SwiGLU has no fc3"
        result = {
            "input": uniform(random, -1.7, 1.7, (self.tokens, self.width)),
            "router_probs": uniform(random, -2, 2, (self.tokens, self.experts)),
        }
        result |= self._matrices(random, "fc1", self.expert_width * (1 + fused), self.width)
        result |= self._matrices(random, "fc2", self.width, self.expert_width)
        if self.fc3 or (swiglu and not fused):
            result |= self._matrices(random, "fc3", self.expert_width, self.width)
        if self.awq:
            result["awq_scale"] = uniform(random, 0.25, 2, (self.experts, self.expert_width))
        return result

    def _matrices(self, random, name, rows, columns):
        levels = 1 << self.bits
        groups = (self.experts, rows)
        if self.block_size:
            assert columns % self.block_size == 0
            groups += (columns // self.block_size,)
        weights = random.randint(levels, size=(self.experts, rows, columns), dtype=np.uint8)
        unit = 3 / levels / np.sqrt(columns)  # keeps a product about as large as its input
        result = {
            f"{name}_experts_weights": pack(weights, self.bits),
            f"{name}_scales": uniform(random, 0.5 * unit, 1.5 * unit, groups),
        }
        if self.zero_points:
            zeros = random.randint(levels, size=groups, dtype=np.uint8)
            result[f"{name}_zero_points"] = pack(zeros, self.bits)
        if self.biases:
            result[f"{name}_experts_bias"] = uniform(random, -1, 1, (self.experts, rows))
        return result


def uniform(random, low, high, shape):
    """Scales integers, so that no platform's libm or fused multiply-add changes a checksum."""
    steps = random.randint(1 << 24, size=shape, dtype=np.uint32)
    return (low + steps * ((high - low) / (1 << 24))).astype(np.float32)


def _onnxruntime_cases():
    # Blocks of 32 and 128 come in odd counts, which leave half a byte of 4-bit zero points.
    widths = {0: (64, 96), 16: (64, 96), 32: (96, 160), 128: (128, 384)}
    extras = {
        "plain": {"limit": None, "alpha": 1.0, "beta": 0.0},
        "zeros": {"zero_points": True},
        "biases": {"biases": True, "k": 3},
        "both": {"zero_points": True, "biases": True},
    }
    cases = {}
    for bits in (4, 8):
        for block_size, (width, expert_width) in widths.items():
            for extra, settings in extras.items():
                for tokens in (1, 13):
                    name = f"q{bits}-{f'block{block_size}' if block_size else 'row'}-{extra}"
                    cases[f"{name}-t{tokens}"] = Case(
                        tokens=tokens,
                        width=width,
                        expert_width=expert_width,
                        bits=bits,
                        block_size=block_size,
                        seed=len(cases),
                        **settings,
                    )
    for activation in ("relu", "gelu", "silu", "identity"):
        cases[activation] = Case(activation=activation, biases=True, seed=len(cases))
    return cases


# fixtures/qmoe.npz holds ONNX Runtime's output for each as NAME, beside NAME_checksum.
CASES = _onnxruntime_cases()


def checksum(tensors, attributes):
    """Tells a changed case from a wrong result."""
    result = zlib.crc32(json.dumps(attributes, sort_keys=True).encode())
    for name, values in sorted(tensors.items()):
        result = zlib.crc32(f"{name}{values.shape}".encode() + values.tobytes(), result)
    return result


def dequantize(tensors, name, bits):
    """Returns the weights of "fc1", "fc2" or "fc3" as float64 [experts, rows, columns]."""
    levels = unpack(tensors[f"{name}_experts_weights"], bits).astype(np.float64)
    scales = tensors[f"{name}_scales"]
    zeros = np.full(scales.shape, 1 << (bits - 1))
    if f"{name}_zero_points" in tensors:
        zeros = unpack(tensors[f"{name}_zero_points"], bits)[..., : scales.shape[-1]]
    groups = (*levels.shape[:2], -1, 1)
    scales, zeros = scales.reshape(groups), zeros.reshape(groups)
    blocks = levels.reshape(*scales.shape[:3], -1)
    return ((blocks - zeros) * scales).reshape(levels.shape)


def sigmoid(x):
    return 0.5 + 0.5 * np.tanh(x / 2)


ACTIVATIONS = {
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: 0.5 * x * (1 + np.tanh(np.sqrt(2 / np.pi) * (x + 0.044715 * x**3))),
    "silu": lambda x: x * sigmoid(x),
    "identity": lambda x: x,
}


def activate(fc1, fc3, attributes):
    if attributes["activation_type"] != "swiglu":
        result = ACTIVATIONS[attributes["activation_type"]](fc1)
        return result if fc3 is None else result * fc3
    half = fc1.shape[1] // 2
    layouts = [(fc1, fc3), (fc1[:, 0::2], fc1[:, 1::2]), (fc1[:, :half], fc1[:, half:])]
    gate, linear = layouts[attributes["swiglu_fusion"]]
    limit = attributes["swiglu_limit"]
    gate, linear = np.minimum(gate, limit), np.clip(linear, -limit, limit)
    alpha, beta = attributes["activation_alpha"], attributes["activation_beta"]
    return gate * sigmoid(alpha * gate) * (linear + beta)


def route(logits, attributes):
    """Returns each token's experts and their weights. The lower index wins a tie."""
    chosen = np.argsort(-logits, axis=1, kind="stable")[:, : attributes["k"]]
    scores = np.exp(logits - logits.max(axis=1, keepdims=True))
    weights = np.take_along_axis(scores, chosen, axis=1)
    among = weights if attributes["normalize_routing_weights"] else scores
    return chosen, weights / among.sum(axis=1, keepdims=True)


def reference(tensors, attributes):
    """Returns `output` as float32, computed in float64."""
    attributes = DEFAULTS | attributes
    matrices = {
        name: dequantize(tensors, name, attributes["expert_weight_bits"])
        for name in ("fc1", "fc2", "fc3")
        if f"{name}_experts_weights" in tensors
    }

    def project(name, expert, rows):
        bias = tensors.get(f"{name}_experts_bias")
        return rows @ matrices[name][expert].T + (0 if bias is None else bias[expert])

    inputs = tensors["input"].astype(np.float64)
    chosen, weights = route(tensors["router_probs"].astype(np.float64), attributes)
    output = np.zeros_like(inputs)
    for expert in np.unique(chosen):
        tokens, slots = np.nonzero(chosen == expert)
        fc3 = project("fc3", expert, inputs[tokens]) if "fc3" in matrices else None
        hidden = activate(project("fc1", expert, inputs[tokens]), fc3, attributes)
        if "awq_scale" in tensors:
            hidden = hidden * tensors["awq_scale"][expert]
        output[tokens] += weights[tokens, slots, None] * project("fc2", expert, hidden)
    return output.astype(np.float32)


def write_safetensors(path, tensors, floats="F32", metadata=None):
    """Stores uint8 arrays as U8 and the rest as `floats`. Metadata's values become strings."""
    header, body = {}, b""
    if metadata:
        header["__metadata__"] = {key: str(value) for key, value in metadata.items()}
    for name, values in tensors.items():
        dtype = "U8" if values.dtype == np.uint8 else floats
        stored = values
        if dtype == "BF16":
            word = values.astype("<f4").view("<u4")
            stored = (word + 0x7FFF + (word >> 16 & 1)) >> 16  # to nearest, ties to even
        data = stored.astype(DTYPES[dtype]).tobytes()
        offsets = [len(body), len(body) + len(data)]
        header[name] = {"dtype": dtype, "shape": values.shape, "data_offsets": offsets}
        body += data
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    path.write_bytes(struct.pack("<Q", len(text)) + text + body)
    return path


def read_safetensors(path):
    """Returns the tensors. BF16, which NumPy lacks, is widened to float32."""
    data = path.read_bytes()
    start = 8 + struct.unpack_from("<Q", data)[0]
    header = json.loads(data[8:start])
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        begin, end = entry["data_offsets"]
        values = np.frombuffer(data[start + begin : start + end], DTYPES[entry["dtype"]])
        if entry["dtype"] == "BF16":
            values = (values.astype("<u4") << 16).view("<f4")
        tensors[name] = values.reshape(entry["shape"]).copy()
    return tensors
