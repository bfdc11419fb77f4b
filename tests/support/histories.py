"""Histories with tool calls, and templates that each have one habit of published ones."""

import json

TOOLS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": "Does it.",
            "parameters": {"type": "object", "properties": {"k": {"type": "string"}}},
        },
    }
    for name in "fg"
]


def said(role, content, **more):
    return {"role": role, "content": content} | more


def calling(*calls, text="", reasoning=None):
    """Each call is its id, its tool's name and its argument."""
    made = [
        {
            "id": id_,
            "type": "function",
            "function": {"name": name, "arguments": json.dumps({"k": k})},
        }
        for id_, name, k in calls
    ]
    return said("assistant", text, tool_calls=made, reasoning_content=reasoning)


def result(id_, text):
    return said("tool", text, tool_call_id=id_)


ASK = said("user", "Q")
COUNT = "{{ (tools or []) | length }}"

# This template pairs results with calls by their order.
ORDERED = (
    COUNT + "{% for m in messages %}[{{ m.role }}:{{ m.content }}"
    "{% for c in m.tool_calls %} {{ c.function.name }}({{ c.function.arguments.k }}){% endfor %}]"
    "{% endfor %}"
)

# This template writes only a message's first call, and refuses reasoning beside text and a call.
ONE_CALL = COUNT + (
    "{% set last = namespace(name='') %}{% for m in messages %}{% if m.tool_calls %}"
    "{% if m.content and m.thinking %}{{ raise_exception('one or the other') }}{% endif %}"
    "{% set f = m.tool_calls[0].function %}{% set last.name = f.name %}"
    "[thought:{{ m.content or m.thinking }}][to {{ f.name }}:{{ f.arguments.k }}]"
    "{% elif m.role == 'tool' %}[from {{ last.name }}:{{ m.content }}]"
    "{% else %}[{{ m.role }}:{{ m.content }}]{% endif %}{% endfor %}"
)

NO_CALLS = COUNT + "{% for m in messages %}[{{ m.role }}:{{ m.content }}]{% endfor %}"

# Results are within the model's turn. The model's text comes after them, and closes the turn.
RESULTS_WITHIN = COUNT + (
    "{% for m in messages if m.role != 'tool' %}<turn {{ m.role }}>"
    "{% for c in m.tool_calls %}<|tool_call>{{ c.function.name }}{{ c.function.arguments.k }}"
    "{% endfor %}{% for c in m.tool_calls %}{% for r in messages if r.tool_call_id == c.id %}"
    "<got {{ r.content }}>{% endfor %}{% endfor %}"
    "{% if m.content %}{{ m.content }}</turn>{% endif %}{% endfor %}"
    "{% if messages[-1].role != 'tool' %}<turn assistant>{% endif %}"
)

# This template refuses a late system message, and writes only the present turn's reasoning.
CURRENT_REASONING = COUNT + (
    "{% for m in messages %}"
    "{% if m.role == 'system' and not loop.first %}{{ raise_exception('too late') }}{% endif %}"
    "[{{ m.role }}:"
    "{% if m.reasoning_content and 'user' not in messages[loop.index:] | map(attribute='role') %}"
    "<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content }}"
    "{% for c in m.tool_calls %} {{ c.function.arguments.values() | join }}{% endfor %}]"
    "{% endfor %}"
    "{% if add_generation_prompt %}[assistant:<think>{% endif %}"
)

# This template writes ids as they come, and keeps a list of its own.
NUMBERED = COUNT + (
    "{% set seen = [] %}{% for m in messages %}[{{ m.tool_call_id }} {{ m.content }}"
    "{% for c in m.tool_calls %}{% set _ = seen.append(c.id) %}"
    "{{ seen.pop(0) }}<|tool_call_argument_begin|>{{ c.function.arguments.k }}{% endfor %}]"
    "{% endfor %}"
)
