"""Writes the first inputs of the target `request` or `reply` into the folder of that name."""

import json
import sys
from pathlib import Path

import yaml
from schemas import SCHEMAS

TOOL = {"name": "f", "description": "d", "parameters": SCHEMAS["person"], "strict": True}
TEXT = {"type": "text", "text": "a"}
REGEX = {"type": "grammar", "syntax": "regex", "definition": "a+"}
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
    {
        "messages": [
            {"role": "user", "content": [{"type": "image_url"}, TEXT], "colour": 1},
            {"role": "assistant", "content": None, "refusal": "a"},
            {"role": "user", "content": "a"},
        ],
        "tools": [{"type": "web_search"}],
        "typical_p": 1,
        "keep_alive": "5m",
        "stop": "",
        "seed": 2**64 - 1,
        "max_tokens": 10**30,
        "metadata": {"a\\": [-(2**63) - 1, '"1']},
    },
    {
        "input": [
            {
                "type": "additional_tools",
                "tools": [{"type": "custom", "name": "f", "format": REGEX}],
            },
            {"type": "item_reference", "id": "msg_0"},
            {"type": "web_search_call"},
            {"type": "custom_tool_call", "call_id": "1", "name": "f", "input": "a"},
            {
                "type": "custom_tool_call_output",
                "call_id": "1",
                "output": [{"type": "input_image"}],
            },
        ],
        "tools": [{"type": "custom", "name": "g", "format": REGEX | {"syntax": "lark"}}],
        "tool_choice": {"type": "custom", "name": "f"},
        "reasoning": {"context": "current_turn"},
        "context_management": [{"type": "compaction", "compact_threshold": 9}],
        "text": {"verbosity": "low"},
        "truncation": "auto",
    },
    {
        "messages": [
            {"role": "user", "content": [{"type": "document"}], "output_config": {"effort": "low"}},
            {
                "role": "user",
                "content": [
                    {"type": "tool_removal", "tool": {"name": "f"}},
                    {"type": "tool_addition", "tool": {"definition": {"name": "g"}}},
                ],
            },
        ],
        "tools": [{"name": "f", "input_examples": [{"n": 2**64}]}, {"type": "web_fetch_1"}],
        "context_management": {
            "edits": [
                {"type": "clear_thinking_1", "keep": {"type": "thinking_turns", "value": 1}},
                {"type": "clear_tool_uses_1", "trigger": {"type": "tool_uses", "value": 1}},
            ]
        },
    },
    *(
        {"prompt": "a", "response_format": {"type": "json_schema", "schema": it}}
        for it in SCHEMAS.values()
    ),
]


def call_in(syntax, text):
    if "argument_form" in syntax:
        form = syntax["argument_form"]
        string = syntax.get("string_form", form.replace("$value", "'$value'"))
        arguments = string.replace("$key", "k").replace("$value", text) + syntax.get(
            "separator", ""
        )
        arguments += form.replace("$key", "n").replace("$value", r"[1.5, None, {'a': '\xe9'}]")
    elif "quote" in syntax:
        arguments = "{k:" + syntax["quote"] + text + syntax["quote"] + ",n:[1]}"
    else:
        arguments = json.dumps({"k": text, "n": [1.5]})
    call = syntax["form"].replace("$name", "f").replace("$number", "0")
    return (
        syntax.get("before", [""])[0]
        + call.replace("$arguments", arguments)
        + syntax.get("after", "")
    )


def replies():
    """Each family gets its own calls, plain and quoted, after and within each kind of reasoning."""
    syntaxes = yaml.safe_load(Path("data/replies.yaml").read_text())
    for family, syntax in enumerate(syntaxes["calls"] + syntaxes["channels"]):
        for kind, reasoning in enumerate(syntaxes["reasoning"] if "form" in syntax else []):
            opening, closing = syntax.get("thought", [reasoning["open"], reasoning["close"]])
            plain = call_in(syntax, "v")
            for text in (
                f"hm{closing}{plain}{plain}",
                f"{call_in(syntax, closing + plain)}{closing}",
            ):
                yield bytes([32 * kind + family, 0]) + (opening + text).encode()


folder = Path(sys.argv[1])
seeds = replies() if folder.name == "reply" else (json.dumps(it).encode() for it in REQUESTS)
for number, seed in enumerate(seeds):
    (folder / f"seed-{number}").write_bytes(seed)
