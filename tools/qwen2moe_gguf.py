"""Writes a transformers Qwen2-MoE model as a GGUF file, for the demo model and the tests."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import gguf
import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import Qwen2MoeForCausalLM

END_OF_TEXT = "<|endoftext|>"
SPECIAL_TOKENS = [END_OF_TEXT, "<|im_start|>", "<|im_end|>"]

LAYER_TENSORS = {
    "attn_norm.weight": "input_layernorm.weight",
    "attn_q.weight": "self_attn.q_proj.weight",
    "attn_q.bias": "self_attn.q_proj.bias",
    "attn_k.weight": "self_attn.k_proj.weight",
    "attn_k.bias": "self_attn.k_proj.bias",
    "attn_v.weight": "self_attn.v_proj.weight",
    "attn_v.bias": "self_attn.v_proj.bias",
    "attn_output.weight": "self_attn.o_proj.weight",
    "ffn_norm.weight": "post_attention_layernorm.weight",
    "ffn_gate_inp.weight": "mlp.gate.weight",
    "ffn_down_exps.weight": "mlp.experts.down_proj",
    "ffn_gate_shexp.weight": "mlp.shared_expert.gate_proj.weight",
    "ffn_up_shexp.weight": "mlp.shared_expert.up_proj.weight",
    "ffn_down_shexp.weight": "mlp.shared_expert.down_proj.weight",
}


@dataclass
class Vocabulary:
    """A byte-level BPE tokenizer, and what GGUF records beside it."""

    tokenizer: Tokenizer
    splitter: str = "gpt-2"
    eos: str = END_OF_TEXT
    chat_template: str | None = None


def train_vocabulary(texts: list[str], size: int) -> Vocabulary:
    """Learns `size` tokens, the special ones first."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=size,
        special_tokens=SPECIAL_TOKENS,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train_from_iterator(texts, trainer)
    return Vocabulary(tokenizer)


def _tensors(model: Qwen2MoeForCausalLM) -> Iterator[tuple[str, torch.Tensor]]:
    state = model.state_dict()
    yield "token_embd.weight", state["model.embed_tokens.weight"]
    for layer in range(model.config.num_hidden_layers):
        ours, theirs = f"blk.{layer}.", f"model.layers.{layer}."
        for name, source in LAYER_TENSORS.items():
            yield ours + name, state[theirs + source]
        gate, up = state[theirs + "mlp.experts.gate_up_proj"].chunk(2, dim=1)
        yield ours + "ffn_gate_exps.weight", gate
        yield ours + "ffn_up_exps.weight", up
        yield ours + "ffn_gate_inp_shexp.weight", state[theirs + "mlp.shared_expert_gate.weight"][0]
    yield "output_norm.weight", state["model.norm.weight"]
    yield "output.weight", state["lm_head.weight"]  # even if tied, since llama.cpp needs it


def _add_shape(writer: gguf.GGUFWriter, model: Qwen2MoeForCausalLM) -> None:
    config = model.config.to_dict()
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["shared_expert_intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])
    writer.add_expert_count(config["num_experts"])
    writer.add_expert_used_count(config["num_experts_per_tok"])
    writer.add_expert_feed_forward_length(config["moe_intermediate_size"])
    writer.add_expert_shared_feed_forward_length(config["shared_expert_intermediate_size"])


def _add_vocabulary(writer: gguf.GGUFWriter, vocabulary: Vocabulary) -> None:
    saved = json.loads(vocabulary.tokenizer.to_str())
    ids = vocabulary.tokenizer.get_vocab()
    tokens = sorted(ids, key=ids.__getitem__)
    special = {token["content"] for token in saved["added_tokens"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(vocabulary.splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(
        [gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens]
    )
    writer.add_token_merges([" ".join(pair) for pair in saved["model"]["merges"]])
    writer.add_bos_token_id(ids[END_OF_TEXT])
    writer.add_eos_token_id(ids[vocabulary.eos])
    writer.add_add_bos_token(False)
    if vocabulary.chat_template:
        writer.add_chat_template(vocabulary.chat_template)


def write(
    path: Path,
    model: Qwen2MoeForCausalLM,
    vocabulary: Vocabulary,
    weights: gguf.GGMLQuantizationType = gguf.GGMLQuantizationType.F32,
) -> None:
    """Stores matrices as `weights`; vectors and routers stay F32, as in published files."""
    writer = gguf.GGUFWriter(path, "qwen2moe")
    writer.add_name(path.stem)
    _add_shape(writer, model)
    _add_vocabulary(writer, vocabulary)
    for name, tensor in _tensors(model):
        values = tensor.detach().float().contiguous().numpy()
        if values.ndim == 1 or "ffn_gate_inp" in name:
            writer.add_tensor(name, values)
        else:
            writer.add_tensor(name, gguf.quants.quantize(values, weights), raw_dtype=weights)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
