"""A qwen2moe of any shape with random weights, and its logits by plain NumPy."""

from dataclasses import dataclass

import numpy as np
from gguf_file import F32, STRING, U32, Gguf
from oracle import Oracle

EPS, ROPE_BASE = 1e-6, 10000.0


@dataclass
class Shape:
    layers: int = 1
    vocabulary: int = 37
    width: int = 32
    heads: int = 2
    kv_heads: int = 1
    head_width: int = 16
    experts: int = 4
    top_k: int = 2
    expert_width: int = 32
    shared_width: int = 32


def make(shape, random):
    def matrix(*extents):
        return (random.standard_normal(extents) / np.sqrt(extents[-1])).astype("f4")

    def norm():
        return random.uniform(0.5, 1.5, shape.width).astype("f4")

    width, experts = shape.width, shape.experts
    queries, keys = shape.heads * shape.head_width, shape.kv_heads * shape.head_width
    tensors = {
        "token_embd.weight": matrix(shape.vocabulary, width) * np.sqrt(width),
        "output_norm.weight": norm(),
        "output.weight": matrix(shape.vocabulary, width),
    }
    for layer in range(shape.layers):
        weights = {
            "attn_norm": norm(),
            "attn_q": matrix(queries, width),
            "attn_k": matrix(keys, width),
            "attn_v": matrix(keys, width),
            "attn_output": matrix(width, queries),
            "ffn_norm": norm(),
            "ffn_gate_inp": matrix(experts, width),
            "ffn_gate_exps": matrix(experts, shape.expert_width, width),
            "ffn_up_exps": matrix(experts, shape.expert_width, width),
            "ffn_down_exps": matrix(experts, width, shape.expert_width),
            "ffn_gate_inp_shexp": matrix(width),
            "ffn_gate_shexp": matrix(shape.shared_width, width),
            "ffn_up_shexp": matrix(shape.shared_width, width),
            "ffn_down_shexp": matrix(width, shape.shared_width),
        }
        tensors |= {f"blk.{layer}.{name}.weight": values for name, values in weights.items()}
    metadata = {
        "general.architecture": (STRING, "qwen2moe"),
        "qwen2moe.block_count": (U32, shape.layers),
        "qwen2moe.attention.head_count": (U32, shape.heads),
        "qwen2moe.attention.head_count_kv": (U32, shape.kv_heads),
        "qwen2moe.expert_used_count": (U32, shape.top_k),
        "qwen2moe.attention.layer_norm_rms_epsilon": (F32, EPS),
    }
    return Gguf(metadata, tensors)


def rmsnorm(x, weight):
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPS) * weight


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def rotate(heads):
    half = heads.shape[-1] // 2
    angles = np.arange(len(heads))[:, None, None] * ROPE_BASE ** (-np.arange(half) / half)
    turned = (heads[..., :half] + 1j * heads[..., half:]) * np.exp(1j * angles)
    return np.concatenate([turned.real, turned.imag], -1)


def attention(x, w, shape):
    q, k, v = ((x @ w[f"attn_{n}"].T).reshape(len(x), -1, shape.head_width) for n in "qkv")
    k, v = (np.repeat(heads, shape.heads // shape.kv_heads, 1) for heads in (k, v))
    scores = np.einsum("ihd,jhd->hij", rotate(q), rotate(k)) / np.sqrt(shape.head_width)
    shares = softmax(np.where(np.tri(len(x)), scores, -np.inf))
    return np.einsum("hij,jhd->ihd", shares, v).reshape(len(x), -1) @ w["attn_output"].T


def route(x, w, shape):
    """Returns each row's weights of the experts, those that it chose, and its margin."""
    scores = x @ w["ffn_gate_inp"].T
    order = np.argsort(-scores, kind="stable")
    shares = np.where(np.argsort(order) < shape.top_k, softmax(scores), 0)
    margins = np.full(len(x), np.inf)
    if shape.top_k < shape.experts:
        ranked = np.take_along_axis(scores, order, 1)
        margins = (ranked[:, shape.top_k - 1] - ranked[:, shape.top_k]) / scores.std(1)
    return shares, np.sort(order[:, : shape.top_k]), margins


def experts(x, w, shares):
    def expert(gate, up, down):
        return (x @ gate.T * sigmoid(x @ gate.T) * (x @ up.T)) @ down.T

    parts = ("gate", "up", "down")
    total = expert(*(w[f"ffn_{part}_shexp"] for part in parts))
    total *= sigmoid(x @ w["ffn_gate_inp_shexp"])[:, None]
    for e in range(shares.shape[1]):
        total += shares[:, [e]] * expert(*(w[f"ffn_{part}_exps"][e] for part in parts))
    return total


def reference(model, shape, ids):
    x = model.tensors["token_embd.weight"][ids].astype(float)
    chosen, margins = [], []
    for layer in range(shape.layers):
        prefix = f"blk.{layer}."
        w = {n.split(".")[2]: v for n, v in model.tensors.items() if n.startswith(prefix)}
        x += attention(rmsnorm(x, w["attn_norm"]), w, shape)
        normed = rmsnorm(x, w["ffn_norm"])
        shares, layer_chosen, layer_margins = route(normed, w, shape)
        x += experts(normed, w, shares)
        chosen.append(layer_chosen)
        margins.append(layer_margins)
    logits = rmsnorm(x, model.tensors["output_norm.weight"]) @ model.tensors["output.weight"].T
    return Oracle(ids=ids, logits=logits, experts=chosen, margins=margins)
