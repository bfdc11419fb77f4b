"""Writes a transformers model as a GGUF file, for the demo model and the tests.

Keys, tensor names and layouts are those of llama.cpp's converter.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import PreTrainedModel

END_OF_TEXT = "<|endoftext|>"
SPECIAL_TOKENS = (END_OF_TEXT, "<|im_start|>", "<|im_end|>")

# By transformers' `model_type`.
ARCHITECTURES = {
    "gpt_oss": "gpt-oss",
    "granitemoe": "granitemoe",
    "granitemoeshared": "granitemoe",
    "llama": "llama",
    "mixtral": "llama",
    "olmoe": "olmoe",
    "qwen2_moe": "qwen2moe",
    "qwen3_moe": "qwen3moe",
}
ADJACENT_ROPE_PAIRS = ("granitemoe", "llama")

# A layer has only some of these. They are written in this order.
LAYER_TENSORS = {
    "input_layernorm.weight": "attn_norm.weight",
    "self_attn.q_proj.weight": "attn_q.weight",
    "self_attn.q_proj.bias": "attn_q.bias",
    "self_attn.k_proj.weight": "attn_k.weight",
    "self_attn.k_proj.bias": "attn_k.bias",
    "self_attn.v_proj.weight": "attn_v.weight",
    "self_attn.v_proj.bias": "attn_v.bias",
    "self_attn.q_norm.weight": "attn_q_norm.weight",
    "self_attn.k_norm.weight": "attn_k_norm.weight",
    "self_attn.sinks": "attn_sinks.weight",
    "self_attn.o_proj.weight": "attn_output.weight",
    "self_attn.o_proj.bias": "attn_output.bias",
    "post_attention_layernorm.weight": "ffn_norm.weight",
    "mlp.gate_proj.weight": "ffn_gate.weight",
    "mlp.up_proj.weight": "ffn_up.weight",
    "mlp.down_proj.weight": "ffn_down.weight",
    "mlp.gate.weight": "ffn_gate_inp.weight",
    "mlp.router.weight": "ffn_gate_inp.weight",
    "mlp.router.bias": "ffn_gate_inp.bias",
    "block_sparse_moe.router.weight": "ffn_gate_inp.weight",
    "mlp.experts.down_proj": "ffn_down_exps.weight",
    "mlp.experts.down_proj_bias": "ffn_down_exps.bias",
    "block_sparse_moe.experts.down_proj": "ffn_down_exps.weight",
    "mlp.shared_expert.gate_proj.weight": "ffn_gate_shexp.weight",
    "mlp.shared_expert.up_proj.weight": "ffn_up_shexp.weight",
    "mlp.shared_expert.down_proj.weight": "ffn_down_shexp.weight",
    "shared_mlp.input_linear.weight": "ffn_gate_up_shexp.weight",
    "shared_mlp.output_linear.weight": "ffn_down_shexp.weight",
    "mlp.experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "mlp.experts.gate_up_proj_bias": "ffn_gate_up_exps.bias",
    "block_sparse_moe.experts.gate_up_proj": "ffn_gate_up_exps.weight",
    "mlp.shared_expert_gate.weight": "ffn_gate_inp_shexp.weight",
}

# Settings that only some architectures have, and the methods of GGUFWriter that record them.
OPTIONAL_SETTINGS = {
    "num_experts": "add_expert_count",
    "num_local_experts": "add_expert_count",
    "num_experts_per_tok": "add_expert_used_count",
    "moe_intermediate_size": "add_expert_feed_forward_length",
    "shared_expert_intermediate_size": "add_expert_shared_feed_forward_length",
    "shared_intermediate_size": "add_expert_shared_feed_forward_length",
    "attention_multiplier": "add_attention_scale",
    "embedding_multiplier": "add_embedding_scale",
    "residual_multiplier": "add_residual_scale",
    "logits_scaling": "add_logit_scale",
}

Config = dict[str, Any]
Tensors = Iterator[tuple[str, torch.Tensor]]


@dataclass
class Vocabulary:
    """A byte-level BPE tokenizer, and what GGUF records beside it."""

    tokenizer: Tokenizer
    pretokenizer: str = "gpt-2"
    eos: str = END_OF_TEXT
    chat_template: str | None = None
    bos: str = END_OF_TEXT
    add_bos: bool = False


def train_vocabulary(
    texts: list[str], size: int, special_tokens: Sequence[str] = SPECIAL_TOKENS
) -> Vocabulary:
    """Learns `size` tokens, the special ones first."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=list(special_tokens),
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return Vocabulary(tokenizer)


def _architecture(config: Config) -> str:
    return ARCHITECTURES[config["model_type"]]


def _head_dim(config: Config) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def _rope_divisors(config: Config) -> torch.Tensor:
    """Llama 3.1 slows the pairs that turn few times in the original context."""
    rope, dim = config["rope_parameters"], _head_dim(config)
    frequencies = rope["rope_theta"] ** -(torch.arange(0, dim, 2) / dim)
    turns = frequencies * rope["original_max_position_embeddings"] / (2 * torch.pi)
    low, high = rope["low_freq_factor"], rope["high_freq_factor"]
    kept = ((turns - low) / (high - low)).clamp(0, 1)
    divisors: torch.Tensor = 1 / (kept + (1 - kept) / rope["factor"])
    return divisors


def _rearranged(name: str, tensor: torch.Tensor, config: Config) -> Tensors:
    """Yields the one or two GGUF tensors that hold a tensor of a layer."""
    architecture = _architecture(config)
    if architecture in ADJACENT_ROPE_PAIRS and name.startswith(("attn_q.", "attn_k.")):
        halves = tensor.unflatten(0, (-1, 2, _head_dim(config) // 2))
        tensor = halves.transpose(1, 2).flatten(0, 2)
    if architecture == "gpt-oss":
        name = name.replace("ffn_norm", "post_attention_norm")
        if name.endswith("_exps.weight"):
            tensor = tensor.transpose(1, 2)
    if name == "ffn_gate_inp_shexp.weight":
        tensor = tensor[0]
    if "gate_up" not in name:
        yield name, tensor
        return
    if architecture == "gpt-oss":
        gate, up = tensor[:, 0::2], tensor[:, 1::2]
    else:
        gate, up = tensor.chunk(2, dim=-2)
    yield name.replace("gate_up", "gate"), gate
    yield name.replace("gate_up", "up"), up


def _tensors(state: dict[str, torch.Tensor], config: Config) -> Tensors:
    """Empties `state`, so that a tensor with no GGUF name is noticed."""
    if config["rope_parameters"]["rope_type"] == "llama3":
        yield "rope_freqs.weight", _rope_divisors(config)
    yield "token_embd.weight", state.pop("model.embed_tokens.weight")
    for layer in range(config["num_hidden_layers"]):
        for source, target in LAYER_TENSORS.items():
            if (tensor := state.pop(f"model.layers.{layer}.{source}", None)) is not None:
                for name, part in _rearranged(target, tensor, config):
                    yield f"blk.{layer}.{name}", part
    yield "output_norm.weight", state.pop("model.norm.weight")
    head = state.pop("lm_head.weight")
    # llama.cpp needs Qwen2-MoE's head even if it is tied.
    if not config["tie_word_embeddings"] or _architecture(config) == "qwen2moe":
        yield "output.weight", head
    if state:
        raise ValueError(f"no GGUF name for {', '.join(state)}")


def _add_rope(writer: gguf.GGUFWriter, config: Config) -> None:
    rope = config["rope_parameters"]
    writer.add_rope_freq_base(rope["rope_theta"])
    if _architecture(config) in ADJACENT_ROPE_PAIRS:
        writer.add_rope_dimension_count(_head_dim(config))
    if rope["rope_type"] == "yarn":
        writer.add_rope_scaling_type(gguf.RopeScalingType.YARN)
        writer.add_rope_scaling_factor(rope["factor"])
        writer.add_rope_scaling_orig_ctx_len(rope["original_max_position_embeddings"])
        writer.add_rope_scaling_yarn_beta_fast(rope["beta_fast"])
        writer.add_rope_scaling_yarn_beta_slow(rope["beta_slow"])
        writer.add_bool(f"{writer.arch}.rope.scaling.yarn_truncate", rope["truncate"])


def _add_shape(writer: gguf.GGUFWriter, config: Config) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(
        config.get("shared_expert_intermediate_size", config["intermediate_size"])
    )
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    _add_rope(writer, config)
    for setting, method in OPTIONAL_SETTINGS.items():
        if config.get(setting):
            getattr(writer, method)(config[setting])
    if config.get("head_dim"):
        writer.add_key_length(config["head_dim"])
        writer.add_value_length(config["head_dim"])
    if _architecture(config) in ("granitemoe", "llama"):
        writer.add_vocab_size(config["vocab_size"])
    if _architecture(config) == "gpt-oss":
        writer.add_sliding_window(config["sliding_window"])
        writer.add_expert_feed_forward_length(config["intermediate_size"])


def add_vocabulary(writer: gguf.GGUFWriter, vocabulary: Vocabulary) -> None:
    saved = json.loads(vocabulary.tokenizer.to_str())
    ids = vocabulary.tokenizer.get_vocab()
    tokens = sorted(ids, key=ids.__getitem__)
    special = {token["content"] for token in saved["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(vocabulary.pretokenizer)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([" ".join(pair) for pair in saved["model"]["merges"]])
    writer.add_bos_token_id(ids[vocabulary.bos])
    writer.add_eos_token_id(ids[vocabulary.eos])
    writer.add_add_bos_token(vocabulary.add_bos)
    if vocabulary.chat_template:
        writer.add_chat_template(vocabulary.chat_template)


def write(
    path: Path,
    model: PreTrainedModel,
    vocabulary: Vocabulary,
    weights: gguf.GGMLQuantizationType = gguf.GGMLQuantizationType.F32,
) -> None:
    """Stores matrices as `weights`; vectors, biases and routers stay F32, as in published files."""
    config = model.config.to_dict()
    writer = gguf.GGUFWriter(path, _architecture(config))
    writer.add_name(path.stem)
    _add_shape(writer, config)
    add_vocabulary(writer, vocabulary)
    for name, tensor in _tensors(model.state_dict(), config):
        values = tensor.detach().float().contiguous().numpy()
        if values.ndim == 1 or name.endswith(".bias") or "ffn_gate_inp" in name:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quants.quantize(values, weights), raw_dtype=weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
