"""Rewrites a normalized history so that a template loses nothing of it.

probes.py finds out which repairs a template needs. Repairs run after the guard, so the markup that
they add counts as the template's own.
"""

import enum
import itertools
import json
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from history import (
    RESULT_ROLES,
    SYSTEM_ROLES,
    Call,
    Message,
    as_text,
    calls_of,
    join_where,
    joined,
    paragraphs,
    reasoning_of,
)


class Syntax(NamedTuple):
    """How the model writes a reply, from data/replies.yaml. What it does not have is empty."""

    reasoning_open: str = ""
    reasoning_close: str = ""
    reasoning_gap: str = ""  # between the tags and the reasoning
    call_open: str = ""  # empty too if a call cannot follow text
    form: str = ""
    argument_form: str = ""
    string_form: str = ""
    separator: str = ""
    quote: str = ""
    before: str = ""
    between: str = ""
    after: str = ""


PLAIN_CALLS = Syntax(form='{"name": "$name", "arguments": $arguments}', between="\n")


class Repair(enum.Flag):
    NONE = 0
    USER_TEXT = enum.auto()  # a user's parts become one string
    USER_PARTS = enum.auto()  # and the reverse
    NO_DEVELOPER = enum.auto()
    ONE_SYSTEM = enum.auto()
    SYSTEM_IN_USER = enum.auto()
    SYSTEM_IN_RESULT = enum.auto()
    ALTERNATE = enum.auto()
    SHORT_IDS = enum.auto()
    NUMBER_EACH_MESSAGE = enum.auto()  # ids count from 0 in each message
    NULL_CONTENT = enum.auto()
    TEXT_ARGUMENTS = enum.auto()
    CALLS_IN_TEXT = enum.auto()
    RESULTS_IN_USER = enum.auto()
    STRAY_RESULTS_IN_USER = enum.auto()
    REPLY_AFTER_RESULTS = enum.auto()
    ONE_CALL = enum.auto()
    TEXT_BEFORE_CALLS = enum.auto()  # it is put into the finished prompt
    TEXT_APART = enum.auto()
    TEXT_IN_REASONING = enum.auto()
    EMPTY_REASONING = enum.auto()  # for a reply that has none
    REASONING_ALIASES = enum.auto()
    REASONING_PART = enum.auto()
    REASONING_IN_TEXT = enum.auto()


def without(message: Message, *keys: str) -> Message:
    return {key: value for key, value in message.items() if key not in keys}


def fill(form: str, **values: object) -> str:
    return re.sub(rf"\$({'|'.join(values)})", lambda found: str(values[found[1]]), form)


def to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


# ---- System messages and turns ----


def with_system_in_results(messages: list[Message]) -> list[Message]:
    """A user's turn after a result would end the assistant's, and so drop its reasoning."""
    groups: list[list[Message]] = []
    for message in messages:
        if groups and groups[-1][0]["role"] in RESULT_ROLES and message["role"] in SYSTEM_ROLES:
            groups[-1].append(message)
        else:
            groups.append([message])
    return list(map(joined, groups))


def with_one_system(messages: list[Message]) -> list[Message]:
    """A later system message joins the first, or else the user's turn that it lies in."""

    def joins(before: Message, message: Message) -> bool:
        if message["role"] in SYSTEM_ROLES:
            return before["role"] in (*SYSTEM_ROLES, "user")
        return message["role"] == "user" and id(before) in late

    opening = len(list(itertools.takewhile(lambda m: m["role"] in SYSTEM_ROLES, messages)))
    late = {id(message) for message in messages[opening:] if message["role"] in SYSTEM_ROLES}
    return [
        message | {"role": "user"} if i and message["role"] in SYSTEM_ROLES else message
        for i, message in enumerate(join_where(messages, joins))
    ]


def with_system_in_user(messages: list[Message]) -> list[Message]:
    if not messages or messages[0]["role"] not in SYSTEM_ROLES:
        return messages
    count = 2 if messages[1:] and messages[1]["role"] == "user" else 1
    return [joined(messages[:count]) | {"role": "user"}, *messages[count:]]


def repeats_role(before: Message, message: Message) -> bool:
    return before["role"] == message["role"] and message["role"] in ("user", "assistant")


# ---- Calls and results ----


def id_form(syntax: Syntax) -> str:
    """A model that numbers its calls writes their ids itself, and reads no others."""
    found = re.search(r"[\w.:$]*\$number[\w.:$]*", syntax.form)
    return found[0] if found else ""


def renumbered(messages: list[Message], form: str, each_message: bool) -> Iterator[Message]:
    ids: dict[str, str] = {}
    number = 0
    for message in messages:
        if calls := calls_of(message):
            number = 0 if each_message else number
            ids = {
                call["id"]: fill(form, name=call["function"]["name"], number=n, digits=f"{n:09}")
                for n, call in enumerate(calls, number)
            }
            number += len(calls)
            yield message | {"tool_calls": [call | {"id": ids[call["id"]]} for call in calls]}
        elif message["role"] in RESULT_ROLES and str(message.get("tool_call_id")) in ids:
            yield message | {"tool_call_id": ids[str(message["tool_call_id"])]}
        else:
            yield message


def exchanges(messages: list[Message]) -> Iterator[tuple[Message, list[Message]]]:
    """Each message, with the results of its calls."""
    at = 0
    while at < len(messages):
        start = at = at + 1
        for call in calls_of(messages[start - 1]):
            at += at < len(messages) and messages[at].get("tool_call_id") == call["id"]
        yield messages[start - 1], messages[start:at]


def with_one_call_each(messages: list[Message]) -> Iterator[Message]:
    for message, results in exchanges(messages):
        if len(calls_of(message)) < 2:
            yield from (message, *results)
            continue
        for i, call in enumerate(calls_of(message)):
            yield ({"role": "assistant", "content": ""} if i else message) | {"tool_calls": [call]}
            yield from results[i : i + 1]


def quoted(value: Any, quote: str) -> str:
    """As JSON, but with bare keys, and strings as they are between two of `quote`."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{quoted(item, quote)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(quoted(item, quote) for item in value) + "]"
    return quote + value + quote if isinstance(value, str) else to_json(value)


def written_arguments(arguments: dict[str, Any], syntax: Syntax) -> str:
    if not syntax.argument_form:
        return quoted(arguments, syntax.quote) if syntax.quote else to_json(arguments)
    return syntax.separator.join(
        fill(syntax.string_form, key=key, value=value)
        if syntax.string_form and isinstance(value, str)
        else fill(syntax.argument_form, key=key, value=to_json(value))
        for key, value in arguments.items()
    )


def written_calls(calls: list[Call], syntax: Syntax, numbers: Iterator[int]) -> str:
    written = [
        fill(
            syntax.form,
            name=call["function"]["name"],
            arguments=written_arguments(call["function"]["arguments"], syntax),
            number=next(numbers),
        )
        for call in calls
    ]
    return syntax.before + syntax.between.join(written) + syntax.after


def with_calls_in_text(messages: list[Message], syntax: Syntax) -> Iterator[Message]:
    numbers = itertools.count()
    for message in messages:
        if not calls_of(message):
            yield message
            continue
        calls = written_calls(calls_of(message), syntax if syntax.form else PLAIN_CALLS, numbers)
        yield without(message, "tool_calls") | {"content": paragraphs(message["content"], calls)}


def as_users(result: Message) -> Message:
    return {"role": "user", "content": f"<tool_response>\n{result['content']}\n</tool_response>"}


def with_results_in_user(messages: list[Message], only_strays: bool) -> Iterator[Message]:
    for message, results in exchanges(messages):
        yield as_users(message) if message["role"] in RESULT_ROLES else message
        if only_strays:
            yield from results
        elif results:
            yield joined(list(map(as_users, results)))


def with_reply_after_results(messages: list[Message]) -> Iterator[Message]:
    for i, message in enumerate(messages):
        if i and message["role"] == "user" and messages[i - 1]["role"] in RESULT_ROLES:
            yield {"role": "assistant", "content": "(No reply.)"}
        yield message


def with_text_apart(messages: list[Message]) -> Iterator[Message]:
    for message in messages:
        if message["content"] and calls_of(message):
            yield {"role": "assistant", "content": message["content"]}
            yield message | {"content": ""}
        else:
            yield message


def with_function(call: Call, **members: Any) -> Call:
    return call | {"function": call["function"] | members}


# ---- The whole ----


class Repairer:
    """Renders one history. `mark` is a character that nothing in the prompt holds."""

    def __init__(self, repairs: Repair, syntax: Syntax, mark: str) -> None:
        self.repairs, self.syntax, self.mark = repairs, syntax, mark
        self.held: list[str] = []  # texts that go before calls, whose names say where

    def thought(self, reasoning: str) -> str:
        syntax = self.syntax
        return syntax.reasoning_gap.join((syntax.reasoning_open, reasoning, syntax.reasoning_close))

    def with_reasoning_in_text(self, messages: list[Message]) -> Iterator[Message]:
        """Only that of the turn in progress, as templates with a place for reasoning have it."""
        asked = max((i for i, m in enumerate(messages) if m["role"] == "user"), default=-1)
        for i, message in enumerate(messages):
            if i > asked and reasoning_of(message):
                text = paragraphs(self.thought(reasoning_of(message)), message["content"])
                yield without(message, "reasoning_content") | {"content": text}
            else:
                yield message

    def reshaped(self, messages: list[Message]) -> list[Message]:
        """The repairs that join, split or add messages."""
        repairs, form = self.repairs, id_form(self.syntax)
        form = "$digits" if Repair.SHORT_IDS in repairs else form
        steps: list[tuple[object, Callable[[list[Message]], Any]]] = [
            (repairs & Repair.REASONING_IN_TEXT, self.with_reasoning_in_text),
            (repairs & Repair.SYSTEM_IN_RESULT, with_system_in_results),
            (repairs & Repair.ONE_SYSTEM, with_one_system),
            (repairs & Repair.SYSTEM_IN_USER, with_system_in_user),
            (repairs & Repair.ONE_CALL, with_one_call_each),
            (form, lambda m: renumbered(m, form, Repair.NUMBER_EACH_MESSAGE in repairs)),
            (repairs & Repair.RESULTS_IN_USER, lambda m: with_results_in_user(m, False)),
            (repairs & Repair.STRAY_RESULTS_IN_USER, lambda m: with_results_in_user(m, True)),
            (repairs & Repair.REPLY_AFTER_RESULTS, with_reply_after_results),
            (repairs & Repair.CALLS_IN_TEXT, lambda m: with_calls_in_text(m, self.syntax)),
            (repairs & Repair.ALTERNATE, lambda m: join_where(m, repeats_role)),
            (repairs & Repair.TEXT_APART, with_text_apart),
        ]
        for is_needed, step in steps:
            messages = list(step(messages)) if is_needed else messages
        return messages

    def plain(self, message: Message) -> Message:
        role, content = message["role"], message["content"]
        is_text = role != "user" or Repair.USER_TEXT in self.repairs
        is_system = role == "developer" and Repair.NO_DEVELOPER in self.repairs
        return message | {
            "role": "system" if is_system else role,
            "content": as_text(content) if is_text else content,
        }

    def place_reasoning(self, message: Message) -> None:
        if Repair.EMPTY_REASONING in self.repairs and message["role"] == "assistant":
            message.setdefault("reasoning_content", "")
        if not (reasoning := reasoning_of(message)):
            return
        if Repair.TEXT_IN_REASONING in self.repairs and calls_of(message):
            reasoning = paragraphs(reasoning, message["content"])
            message.update(reasoning_content=reasoning, content="")
        message["thinking"] = reasoning
        if Repair.REASONING_ALIASES in self.repairs:
            message.update(dict.fromkeys(("reasoning", "thought", "tool_plan"), reasoning))
        if Repair.REASONING_PART in self.repairs:
            parts = [("thinking", reasoning), ("text", message["content"])]
            message["content"] = [{"type": kind, kind: text} for kind, text in parts if text]

    def place_calls(self, message: Message) -> None:
        if not (calls := calls_of(message)):
            return
        if Repair.TEXT_ARGUMENTS in self.repairs:
            calls = [with_function(c, arguments=to_json(c["function"]["arguments"])) for c in calls]
        text = message["content"]
        if Repair.TEXT_BEFORE_CALLS in self.repairs and text and isinstance(text, str):
            name = f"{self.mark}{len(self.held)}{self.mark}{calls[0]['function']['name']}"
            calls = [with_function(calls[0], name=name), *calls[1:]]
            self.held.append(text)
            message["content"] = ""
        if Repair.NULL_CONTENT in self.repairs and not message["content"]:
            message["content"] = None
        message["tool_calls"] = calls

    def repaired(self, messages: list[Message]) -> list[Message]:
        messages = self.reshaped(list(map(self.plain, messages)))
        for message in messages:
            self.place_reasoning(message)
            self.place_calls(message)
            is_bare = message["role"] == "user" and isinstance(message["content"], str)
            if is_bare and Repair.USER_PARTS in self.repairs:
                message["content"] = [{"type": "text", "text": message["content"]}]
        return messages

    def with_held_texts(self, prompt: str) -> str:
        """Puts each held text before its call's tag. A name may be written more than once."""
        parts = re.split(rf"{self.mark}(\d+){self.mark}", prompt)
        tags = [tag for tag in (self.syntax.before.strip(), self.syntax.call_open) if tag]
        for i in range(1, len(parts), 2):
            number = int(parts[i])
            starts = [parts[i - 1].rfind(tag) for tag in tags if tag in parts[i - 1]]
            for start in starts[:1]:
                parts[i - 1] = parts[i - 1][:start] + self.held[number] + parts[i - 1][start:]
                self.held[number] = ""
            parts[i] = ""
        return "".join(parts)

    def render(self, run: Callable[[list[Message]], str], messages: list[Message]) -> str:
        self.held = []
        prompt = run(self.repaired(messages))
        return self.with_held_texts(prompt) if self.held else prompt
