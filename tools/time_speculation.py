"""Measures decode with speculation over decode without, in interleaved rounds.

python3 tools/time_speculation.py granite.gguf
"""

import argparse
import json
import statistics
import sys
from pathlib import Path
from typing import Any

from compare import BUILD, output_of, ratio_text

PYTHON = '''def summarize_orders(orders, tax_rate, discount_threshold=100.0):
    """Returns the totals of a list of orders, by customer."""
    result = {}
    for order in orders:
        if order.get("status") == "cancelled":
            continue
        customer = order["customer"]["name"].strip().lower()
        subtotal = sum(item["price"] * item["quantity"] for item in order["items"])
        if subtotal > discount_threshold:
            subtotal -= (subtotal - discount_threshold) * 0.1
        shipping = 0.0 if order.get("pickup") else 4.95
        if customer not in result:
            result[customer] = {"count": 0, "total": 0.0}
        result[customer]["count"] += 1
        result[customer]["total"] += round(subtotal * (1 + tax_rate) + shipping, 2)
    return result
'''
C = """int parse_header(const char *line, struct header *header)
{
    const char *colon = strchr(line, ':');
    if (colon == NULL || colon == line)
        return -1;
    size_t len = colon - line;
    if (len >= sizeof header->name)
        return -1;
    memcpy(header->name, line, len);
    header->name[len] = 0;
    const char *value = colon + 1;
    while (*value == ' ')
        value++;
    header->value = strdup(value);
    return header->value != NULL ? 0 : -1;
}
"""
FENCED = f"```python\n{PYTHON}```"
PROMPTS = {
    "rename": f"Rewrite this function, with `result` renamed to `totals`.\n\n{FENCED}",
    "annotate": f"Rewrite this function with type annotations.\n\n{FENCED}",
    "rename in C": f"Rewrite this function, with `len` renamed to `length`.\n\n```c\n{C}```",
    "story": "Write a story about a lighthouse keeper who finds a message in a bottle.",
    "essay": "Explain why the seasons change, and how animals prepare for winter.",
}


def run(options: argparse.Namespace, prompt: str, seed: int, kind: str) -> Any:
    asked = ("-p", prompt, "-n", options.tokens, "--speculate", kind, "--seed", seed)
    sampling = ("--temperature", options.temperature)
    program = (options.build / "moe-sched", "run", "--device", "cpu", "--json")
    return json.loads(output_of(*program, "-m", options.model, *asked, *sampling))


def measure(options: argparse.Namespace, name: str) -> str:
    rates, ratios, drafted, accepted, tokens = [], [], 0, 0, 0
    for seed in range(options.rounds):
        order = ("off", "auto") if seed % 2 else ("auto", "off")
        results = {kind: run(options, PROMPTS[name], seed, kind) for kind in order}
        if results["auto"]["tokens"] != results["off"]["tokens"]:
            sys.exit(f"speculation changed the reply to '{name}' with seed {seed}")
        rate = {kind: it["timings"]["decode"]["tokens_per_second"] for kind, it in results.items()}
        rates.append(rate["off"])
        ratios.append(rate["auto"] / rate["off"])
        drafted += results["auto"]["speculation"]["drafted"]
        accepted += results["auto"]["speculation"]["accepted"]
        tokens += len(results["auto"]["tokens"])
    shares = f"{drafted / tokens:.2f} | {accepted / tokens:.2f}"
    return f"| {name} | {statistics.median(rates):.1f} | {ratio_text(ratios)} | {shares} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("--build", type=Path, default=BUILD, help="moe-sched's build folder")
    parser.add_argument("--prompts", nargs="+", choices=PROMPTS, default=list(PROMPTS))
    parser.add_argument("--tokens", type=int, default=200)
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    print("| Prompt | Tokens/s without | With, over that | Drafted a token | Accepted a token |")
    print("|---" * 5 + "|")
    for name in options.prompts:
        print(measure(options, name), flush=True)


if __name__ == "__main__":
    main()
