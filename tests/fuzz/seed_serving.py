"""Writes the first inputs of the target `request` or `reply` into the folder of that name."""

import json
import sys
from pathlib import Path

import yaml
from schemas import SCHEMAS

TOOL = {"name": "f", "description": "d", "parameters": SCHEMAS["person"], "strict": True}
TEXT = {"type": "text", "text": "a"}
REQUESTS = [
    {"prompt": [[1, 2], "a"], "echo": True, "logprobs": 1, "stop": ["a"], "seed": 1, "n": 2},
    {
        "messages": [{"role": "user", "content": [TEXT]}],
        "tools": [{"type": "function", "function": TOOL}],
        "tool_choice": {"type": "function", "function": {"name": "f"}},
        "stream_options": {"include_usage": True},
        "logit_bias": {"1": 2},
    },
    {
        "instructions": "a",
        "input": [
            {"role": "user", "content": [TEXT | {"type": "input_text"}]},
            {"type": "reasoning", "summary": [TEXT]},
            {"type": "function_call", "call_id": "1", "name": "f", "arguments": "{}"},
            {"type": "function_call_output", "call_id": "1", "output": "a"},
        ],
        "tools": [{"type": "namespace", "name": "n", "tools": [TOOL | {"type": "function"}]}],
        "reasoning": {"effort": "none"},
        "text": {"format": {"type": "json_object"}},
    },
    {
        "system": [TEXT | {"text": "x-anthropic-billing-header: 1\na"}],
        "messages": [
            {"role": "assistant", "content": [{"type": "thinking", "thinking": "a"}, TEXT]},
            {
                "role": "assistant",
                "content": [{"type": "tool_use", "id": "1", "name": "f", "input": {}}],
            },
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "1", "content": [TEXT]}],
            },
        ],
        "tools": [{"name": "f", "input_schema": {}}],
        "tool_choice": {"type": "tool", "name": "f"},
        "thinking": {"type": "enabled", "budget_tokens": 1},
    },
    *(
        {"prompt": "a", "response_format": {"type": "json_schema", "schema": it}}
        for it in SCHEMAS.values()
    ),
]
ARGUMENTS = {
    None: '{"k": "v", "n": [1.5]}',
    "qwen_xml": "<parameter=k>\nv\n</parameter>",
    "glm_xml": "<arg_key>n</arg_key><arg_value>1</arg_value>",
    "minimax_xml": '<parameter name="k">v</parameter>',
    "gemma": '{k:<|"|>v<|"|>,n:[1]}',
}


def replies():
    """Every family gets each family's call, after each kind of reasoning."""
    syntaxes = yaml.safe_load(Path("text/replies.yaml").read_text())
    thoughts = [it["open"] + "hm" + it["close"] for it in syntaxes["reasoning"]]
    thoughts.append("hm".join(syntaxes["channels"][0]["thought"]))
    families = syntaxes["calls"] + syntaxes["channels"]
    for syntax in families:
        call = syntax["form"].replace("$name", "f").replace("$number", "0")
        call = call.replace("$arguments", ARGUMENTS[syntax.get("style")])
        for thought in thoughts:
            text = thought + syntax.get("before", [""])[0] + call + syntax.get("after", "")
            yield from (bytes([family, 0]) + text.encode() for family in range(len(families)))


folder = Path(sys.argv[1])
seeds = replies() if folder.name == "reply" else (json.dumps(it).encode() for it in REQUESTS)
for number, seed in enumerate(seeds):
    (folder / f"seed-{number}").write_bytes(seed)
