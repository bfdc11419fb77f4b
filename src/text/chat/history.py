"""Brings OpenAI's messages and tools into one form, whatever the template.

In that form no member is null, every message has `content`, reasoning is a string in
`reasoning_content`, a call has an id and its arguments as an object, and the results of a
message's calls follow it, in their order.
"""

import itertools
import json
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

from sandbox import RefusalError

SYSTEM_ROLES = ("system", "developer")
RESULT_ROLES = ("tool", "tool_response", "ipython")
NO_RESULT = "(This call has no result.)"

Message = dict[str, Any]
Call = dict[str, Any]


def as_text(content: str | list[dict[str, str]]) -> str:
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))


def calls_of(message: Message) -> list[Call]:
    calls: list[Call] = message.get("tool_calls", [])
    return calls


def reasoning_of(message: Message) -> str:
    return str(message.get("reasoning_content", ""))


def joined(group: list[Message]) -> Message:
    """The first message, with the text, reasoning and calls of all."""
    if len(group) == 1:
        return group[0]
    parts = {
        "reasoning_content": paragraphs(*map(reasoning_of, group)),
        "tool_calls": [call for message in group for call in calls_of(message)],
    }
    text = paragraphs(*(as_text(message["content"]) for message in group))
    return group[0] | {"content": text} | {key: value for key, value in parts.items() if value}


def join_where(messages: list[Message], joins: Callable[[Message, Message], bool]) -> list[Message]:
    """`joins` is asked of each message and the next."""
    groups = [[message] for message in messages[:1]]
    for before, message in itertools.pairwise(messages):
        if not joins(before, message):
            groups.append([])
        groups[-1].append(message)
    return list(map(joined, groups))


def parsed_arguments(arguments: Any) -> dict[str, Any]:
    """What is no object, as the text of a call that was cut, is kept in one."""
    parsed = {} if arguments in (None, "") else arguments
    try:
        if isinstance(parsed, str):
            parsed = json.loads(parsed)
            if "\\u" in arguments:  # a lone surrogate would become a raw byte
                json.dumps(parsed, ensure_ascii=False).encode()
    except (ValueError, RecursionError):
        parsed = None
    return parsed if isinstance(parsed, dict) else {"arguments": arguments}


def tidied(message: Message) -> Message:
    message = {key: value for key, value in message.items() if value not in (None, [])}
    message.setdefault("content", "")
    spellings = [message.pop(key, "") for key in ("reasoning_content", "reasoning", "thinking")]
    if reasoning := next((text for text in spellings if text and isinstance(text, str | list)), ""):
        message["reasoning_content"] = as_text(reasoning)
    for call in calls_of(message):
        call.setdefault("type", "function")
        call["function"]["arguments"] = parsed_arguments(call["function"].get("arguments"))
    return message


class Pairing:
    """Finds each result's call: by `tool_call_id`, or else the first that has no result yet."""

    def __init__(self) -> None:
        self.results: dict[int, list[Message]] = defaultdict(list)  # by id() of the call
        self.by_id: dict[str, deque[Call]] = {}
        self.latest: deque[Call] = deque()  # the calls of the last message that had any

    def add_calls(self, calls: list[Call]) -> None:
        """Some clients use an id again in a later message, or even in the same one."""
        with_id: dict[str, deque[Call]] = defaultdict(deque)
        for call in calls:
            if call.get("id"):
                with_id[str(call["id"])].append(call)
        self.by_id |= with_id
        self.latest = deque(calls)

    def find_call(self, result: Message) -> Call | None:
        wanted = str(result.get("tool_call_id", ""))
        if calls := self.by_id.get(wanted):
            return calls.popleft() if len(calls) > 1 else calls[0]
        while self.latest and id(self.latest[0]) in self.results:
            self.latest.popleft()
        if wanted and self.latest and self.latest[0].get("id"):
            raise RefusalError(f"no call has the id '{wanted[:80]}', which a tool's result names")
        return self.latest[0] if self.latest else None

    def answers(self, calls: list[Call]) -> list[Message]:
        """A gap is filled, since most templates pair by position."""
        found = [self.results.get(id(call)) for call in calls]
        while found and not found[-1]:
            found.pop()
        return [
            {"name": call["function"]["name"]}
            | joined(results or [{"role": "tool", "content": NO_RESULT}])
            | {"tool_call_id": call["id"]}
            for call, results in zip(calls, found, strict=False)
        ]


def paired(messages: list[Message]) -> list[Message]:
    """A result that answers no call stays where it is."""
    pairing, others = Pairing(), []
    for message in messages:
        if message["role"] in RESULT_ROLES and (call := pairing.find_call(message)):
            pairing.results[id(call)].append(message)
            continue
        others.append(message)
        if calls_of(message):
            pairing.add_calls(calls_of(message))
    kept, numbers = [], itertools.count()
    for message in others:
        ids = set()
        for call, number in zip(calls_of(message), numbers, strict=False):
            is_usable = isinstance(call.get("id"), str) and call["id"] and call["id"] not in ids
            call["id"] = call["id"] if is_usable else f"call_{number}"
            ids.add(call["id"])
        kept += [message, *pairing.answers(calls_of(message))]
    return kept


def leads_to_calls(before: Message, message: Message) -> bool:
    """Some clients send a reply's text and its calls as two messages."""
    return before["role"] == "assistant" and not calls_of(before) and bool(calls_of(message))


def normalized(messages: list[Message]) -> list[Message]:
    return join_where(paired(list(map(tidied, messages))), leads_to_calls)


def completed_property(schema: Any) -> dict[str, Any]:
    schema = {"description": ""} | (schema if isinstance(schema, dict) else {})
    if isinstance(schema.get("type"), list) and "null" in schema["type"]:
        schema |= {"type": [name for name in schema["type"] if name != "null"], "nullable": True}
    return dict(schema)


def completed_tool(tool: dict[str, Any]) -> dict[str, Any]:
    """With what OpenAI lets a client leave out, for a template that fails without it."""
    function = {key: value for key, value in tool["function"].items() if value is not None}
    parameters: dict[str, Any] = {"type": "object", "properties": {}, "required": []}
    parameters |= function.get("parameters", {})
    parameters["properties"] = {
        name: completed_property(schema) for name, schema in parameters["properties"].items()
    }
    function = function | {"description": function.get("description", ""), "parameters": parameters}
    return {"type": "function"} | tool | {"function": function}
