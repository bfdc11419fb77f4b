"""Models with a template of a test's choosing, and their prompts as text."""

import json

from gguf_file import CONTROL, NORMAL, STRING, U32, Gguf, bytes_of
from program import architecture, run_json

CHATML = architecture("qwen3moe")

# As Qwen3.5's does, it refuses a late system message, and needs a call's arguments as an object.
AGENT = r"""
{%- for tool in tools or [] %}{{ tool.function.name + (tool.function.parameters | tojson) }}
{%- endfor %}
{%- for m in messages %}
    {%- if m.role == 'system' and not loop.first %}{{ raise_exception('a late system') }}{% endif %}
    {{- '<|im_start|>' + m.role + '\n' }}
    {%- if m.reasoning_content %}{{ '<think>' + m.reasoning_content + '</think>' }}{% endif %}
    {{- m.content or '' }}
    {%- for call in m.tool_calls or [] %}
        {{- '<tool_call>' + call.function.name + (call.function.arguments | dictsort | tojson) }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
    {{- '<|im_start|>assistant\n' + ('<think></think>' if enable_thinking is false else '') }}
{%- endif %}"""

WEATHER = {
    "type": "function",
    "function": {
        "name": "get_weather",
        "description": "Gives the present weather in a city.",
        "parameters": {
            "type": "object",
            "properties": {"city": {"type": "string", "description": "Such as Zürich"}},
            "required": ["city"],
        },
    },
}
FUNCTION = WEATHER["function"]
FLAT_WEATHER = {"type": "function", **FUNCTION}  # as the Responses API has it
ANTHROPIC_WEATHER = {
    "name": FUNCTION["name"],
    "description": FUNCTION["description"],
    "input_schema": FUNCTION["parameters"],
}
ROME = {"city": "Rome"}
# The tokens of a call of that tool.
CALL = ["<tool_call>", '{"name":"get_weather",', '"arguments":{"city":"Rome"}}', "</tool_call>"]


def lengthened(source):
    """The model, with room for long prompts."""
    return Gguf.read(source).with_keys({"context_length": (U32, 16384)})


def templated(folder, template, base=CHATML):
    model = Gguf.read(base)
    model.metadata["tokenizer.chat_template"] = STRING, template
    return model.write(folder / "templated.gguf")


def vocabulary(model):
    """Each token's spelling and type."""
    file = Gguf.read(model)
    return list(zip(file.spellings, file.token_types, strict=True))


def prompt_tokens(model, *arguments, **options):
    tokens = vocabulary(model)
    ids = run_json("-m", model, "-n", 0, "-c", 16384, *arguments, **options)["prompt_tokens"]
    return [tokens[i] for i in ids]


def prompt_text(model, *arguments, **options):
    """For a byte-level vocabulary."""
    tokens = prompt_tokens(model, *arguments, **options)
    return b"".join(bytes_of(*token) for token in tokens).decode()


def control_tokens(model, *arguments, **options):
    return [text for text, kind in prompt_tokens(model, *arguments, **options) if kind == CONTROL]


def as_messages(request):
    """The arguments and options that give a conversation on standard input."""
    return ("--messages", "-"), {"stdin": json.dumps(request).encode()}


def replying(folder, words, base=CHATML, template=None):
    """A model that answers any prompt with these tokens. Each is an alias of its word, so that a
    word can be followed by another each time."""
    model = Gguf.read(base)
    if template:
        model.metadata["tokenizer.chat_template"] = STRING, template
    spellings, types = model.spellings, model.token_types
    aliases = range(len(spellings) - len(words), len(spellings))
    for alias, word in zip(aliases, words, strict=True):
        spellings[alias], types[alias] = word, CONTROL if word.startswith("<|") else NORMAL
    for name, values in model.tensors.items():
        values[:] = 1 if "norm" in name else 0
    model.tensors["token_embd.weight"][:, 0] = 1
    for i, alias in enumerate(aliases):
        model.tensors["output.weight"][alias, i] = 1
        model.tensors["token_embd.weight"][alias, [0, i + 1]] = 0, 1
    return model.write(folder / "replying.gguf")
