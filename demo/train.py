"""Trains the demo model, a small Qwen2-MoE, on Jane Austen's six novels (public domain).

The text comes from Debian's r-cran-janeaustenr package. See demo/README.md for the command.
"""

import argparse
import math
import re
import subprocess
from pathlib import Path

import gguf
import torch
from transformers import Qwen2MoeConfig, Qwen2MoeForCausalLM

import gguf_export

NOVELS = (
    "emma",
    "mansfieldpark",
    "northangerabbey",
    "persuasion",
    "prideprejudice",
    "sensesensibility",
)
VOCABULARY_SIZE = 2048
CONTEXT = 2048
STEP_TOKENS = 2048
SHORT_WINDOW = 128
PEAK_RATE = 3e-3
BALANCE_WEIGHT = 0.02


def read_novel(name: str) -> str:
    """Returns one paragraph a line, without the underscores that mark italics."""
    command = ["Rscript", "-e", f"writeLines(janeaustenr::{name})"]
    text = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    paragraphs = (" ".join(part.split()) for part in re.split(r"\n\s*\n", text.replace("_", "")))
    return "\n".join(filter(None, paragraphs))


def new_model() -> Qwen2MoeForCausalLM:
    config = Qwen2MoeConfig.from_dict(
        {
            "vocab_size": VOCABULARY_SIZE,
            "hidden_size": 128,
            "num_hidden_layers": 4,
            "num_attention_heads": 4,
            "num_key_value_heads": 2,
            "num_experts": 8,
            "num_experts_per_tok": 2,
            "moe_intermediate_size": 128,
            "shared_expert_intermediate_size": 256,
            "max_position_embeddings": CONTEXT,
            "rope_parameters": {"rope_type": "default", "rope_theta": 100000.0},
            "router_aux_loss_coef": 0.0,
            "tie_word_embeddings": True,
            "use_cache": False,
        }
    )
    return Qwen2MoeForCausalLM(config)


def shares(logits: torch.Tensor, top_k: int) -> torch.Tensor:
    """Each expert's share of one layer's assignments."""
    chosen = logits.topk(top_k).indices.flatten()
    return torch.bincount(chosen, minlength=logits.shape[-1]) / len(chosen)


def imbalance(logits: torch.Tensor, top_k: int) -> torch.Tensor:
    """The balance loss of one layer. That of transformers pools layers, and lets experts die."""
    return (shares(logits, top_k) * logits.softmax(-1).mean(0)).sum() * logits.shape[-1]


def train(model: Qwen2MoeForCausalLM, tokens: torch.Tensor, steps: int) -> None:
    """Short windows are cheap and varied; the last fifth of the steps mixes in the full context."""
    matrices = [p for p in model.parameters() if p.ndim > 1]
    vectors = [p for p in model.parameters() if p.ndim == 1]
    groups = [{"params": matrices, "weight_decay": 0.1}, {"params": vectors, "weight_decay": 0.0}]
    optimizer = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused=True)
    for step in range(steps):
        done = step / steps
        for group in optimizer.param_groups:
            group["lr"] = PEAK_RATE * min((step + 1) / 100, 1.0, 2 * (1 - done))
        window = CONTEXT if done > 0.8 and step % 2 else SHORT_WINDOW
        starts = torch.randint(len(tokens) - window, (STEP_TOKENS // window, 1))
        batch = tokens[starts + torch.arange(window)]
        result = model(batch, labels=batch, output_router_logits=True)
        loss = result.loss
        top_k = model.config.num_experts_per_tok
        balance = sum(imbalance(logits, top_k) for logits in result.router_logits)
        optimizer.zero_grad()
        (loss + BALANCE_WEIGHT * balance).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if step % 100 == 0:
            print(f"step {step} of {steps}: loss {loss.item():.3f}", flush=True)


def report(model: Qwen2MoeForCausalLM, held_out: torch.Tensor) -> None:
    """Prints the held-out perplexity, and each expert's share of its layer's assignments."""
    batch = held_out.view(-1, CONTEXT)
    print(f"held-out perplexity: {math.exp(model(batch, labels=batch).loss.item()):.1f}")
    for layer, logits in enumerate(model(batch, output_router_logits=True).router_logits):
        used = shares(logits, model.config.num_experts_per_tok)
        print(f"layer {layer}:", " ".join(f"{share:.1%}" for share in used))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=3400)
    parser.add_argument("--output", type=Path, default=Path(__file__).with_name("demo.gguf"))
    options = parser.parse_args()

    torch.manual_seed(0)
    novels = [read_novel(name) for name in NOVELS]
    vocabulary = gguf_export.train_vocabulary(novels, VOCABULARY_SIZE)
    tokens = torch.tensor(vocabulary.tokenizer.encode(gguf_export.END_OF_TEXT.join(novels)).ids)
    held_out = 4 * CONTEXT
    model = new_model()
    train(model, tokens[:-held_out], options.steps)
    gguf_export.write(options.output, model, vocabulary, gguf.GGMLQuantizationType.Q8_0)
    with torch.no_grad():
        report(model, tokens[-held_out:])


if __name__ == "__main__":
    main()
