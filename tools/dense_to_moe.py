"""Rewrites a small dense Llama model as a qwen2moe GGUF that computes the same function.

A SwiGLU FFN is a sum over its hidden units, so it can be cut into a shared expert and routed
experts. Every token takes every routed expert. The zero router weights each by 1/EXPERTS, and the
zero shared gate weights by 1/2; the down projections are scaled up to match.

Also saves the original's tokens, logits and greedy answer for a chat prompt, to test against.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, Qwen2MoeConfig, Qwen2MoeForCausalLM

import gguf_export

EXPERTS = 4
SYSTEM = "You are a helpful assistant."
PROMPT = "What is the capital of France?"
KEPT_SETTINGS = (
    "vocab_size",
    "hidden_size",
    "num_hidden_layers",
    "num_attention_heads",
    "num_key_value_heads",
    "max_position_embeddings",
    "rms_norm_eps",
    "rope_parameters",
    "tie_word_embeddings",
)


def rewrite(dense: Any) -> Qwen2MoeForCausalLM:
    settings = dense.config.to_dict()
    shared = settings["intermediate_size"] // 2
    experts = {
        "num_experts": EXPERTS,
        "num_experts_per_tok": EXPERTS,
        "moe_intermediate_size": shared // EXPERTS,
        "shared_expert_intermediate_size": shared,
    }
    kept = {name: settings[name] for name in KEPT_SETTINGS}
    model = Qwen2MoeForCausalLM(Qwen2MoeConfig.from_dict(kept | experts))
    state = {name: torch.zeros_like(tensor) for name, tensor in model.state_dict().items()}
    state |= dense.state_dict()
    for layer in range(settings["num_hidden_layers"]):
        mlp = f"model.layers.{layer}.mlp."
        gate, up, down = (state.pop(f"{mlp}{name}_proj.weight") for name in ("gate", "up", "down"))
        state[mlp + "shared_expert.gate_proj.weight"] = gate[:shared]
        state[mlp + "shared_expert.up_proj.weight"] = up[:shared]
        state[mlp + "shared_expert.down_proj.weight"] = 2 * down[:, :shared]
        stacked = [torch.stack(matrix[shared:].chunk(EXPERTS)) for matrix in (gate, up)]
        state[mlp + "experts.gate_up_proj"] = torch.cat(stacked, dim=1)
        routed = down[:, shared:].chunk(EXPERTS, dim=1)
        state[mlp + "experts.down_proj"] = EXPERTS * torch.stack(routed)
        # Not quite zero, since llama.cpp takes the sigmoid as silu(x) / x.
        state[mlp + "shared_expert_gate.weight"] += 1e-15
    model.load_state_dict(state)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="gets model.gguf and reference.npz")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--pretokenizer", default="smollm")
    options = parser.parse_args()
    torch.set_grad_enabled(False)

    dense: Any = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    tokenizer: Any = AutoTokenizer.from_pretrained(options.model)
    vocabulary = gguf_export.Vocabulary(
        tokenizer.backend_tokenizer,
        options.pretokenizer,
        tokenizer.eos_token,
        tokenizer.chat_template,
    )
    options.folder.mkdir(parents=True, exist_ok=True)
    gguf_export.write(options.folder / "model.gguf", rewrite(dense), vocabulary)

    chat = [{"role": "system", "content": SYSTEM}, {"role": "user", "content": PROMPT}]
    prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt")
    ids = dense.generate(**prompt, do_sample=False, max_new_tokens=40)[0]
    np.savez(
        options.folder / "reference.npz",
        system=SYSTEM,
        prompt=PROMPT,
        ids=ids[:-1].numpy(),
        logits=dense(ids[None, :-1]).logits[0].numpy(),
    )


if __name__ == "__main__":
    main()
