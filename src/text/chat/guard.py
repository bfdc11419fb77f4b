"""Keeps text from becoming a control token on its way through a template."""

import json
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any

ROLES = ("system", "developer", "user", "assistant", "tool", "tool_response", "ipython")
# The keys of OpenAI's form, which repairs.py reads after the guard has been at work.
KEYS = {"role", "content", "type", "text", "reasoning_content", "tool_calls", "tool_call_id", "id"}
KEYS |= {"function", "name", "arguments", "description", "parameters", "properties", "required"}


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def walk(value: Any) -> Iterator[Any]:
    """A JSON value, and every key and value within it."""
    pending = [value]
    while pending:
        yield (value := pending.pop())
        if isinstance(value, dict | list):
            pending += value
        if isinstance(value, dict):
            pending += value.values()


class Guard:
    """Keeps the users' text from spelling a control token, alone or with what is put beside it.

    While the template runs, a character that could help to spell one is replaced by a *stand-in*:
    one that nothing else in the request uses. Most control tokens hold a bar, so every bar gets a
    stand-in. For the others, it goes at the start of a spelling, or of as much as the text holds.
    With `thorough`, it goes wherever a spelling could start.
    """

    BARS = "|\uff5c"
    FIRST_STAND_IN = 0x2801  # symbols, which repr() and changes of case leave as they are

    def __init__(self, source: str) -> None:
        self.source = source
        self.stand_ins: dict[str, str] = {}
        self.unused: Iterator[str] = iter(())
        self.thorough = False
        self.left_an_initial = False
        self.learn([])

    def learn(self, controls: list[str]) -> None:
        self.bars = [bar for bar in self.BARS if any(bar in token for token in controls)]
        self.spellings = {token for token in controls if not set(token) & set(self.bars)}
        self.beginnings = {token[:n] for token in self.spellings for n in range(1, len(token))}
        self.insides = {token[1:end] for token in self.spellings for end in (-1, None)} - {""}
        self.endings = {token[n:] for token in self.spellings for n in range(1, len(token))}
        self.longest = max(map(len, self.spellings), default=0)
        initials = {token[0] for token in self.spellings}
        self.initial = re.compile("|".join(map(re.escape, initials)) or "(?!)")

    def stand_in(self, character: str) -> str:
        if character not in self.stand_ins:
            self.stand_ins[character] = next(self.unused)
        return self.stand_ins[character]

    def is_templates_word(self, text: str) -> bool:
        if len(text) > len(self.source):
            return text in ROLES
        uses = (f"'{text}'", f'"{text}"', f".{text}")
        return text in ROLES or any(use in self.source for use in uses)

    def may_end_a_spelling(self, text: str) -> bool:
        return text in self.insides or any(text[:n] in self.endings for n in range(self.longest))

    def hide_in_text(self, text: str) -> str:
        last = len(text.rstrip())
        thorough = self.thorough and not self.is_templates_word(text)

        def hide_initial(found: re.Match[str]) -> str:
            start, end = found.span()
            while not thorough and text[start:end] not in self.spellings:
                if text[start:end] not in self.beginnings:
                    self.left_an_initial = True
                    return found[0]
                if end >= last:
                    break
                end += 1
            return self.stand_in(found[0])

        hidden, word = self.initial.sub(hide_initial, text), text.strip()
        if self.may_end_a_spelling(word) and not self.is_templates_word(word):
            hidden = hidden.replace(word[0], self.stand_in(word[0]), 1)
        for bar in self.bars:
            hidden = hidden.replace(bar, self.stand_in(bar))
        return hidden

    def hide_in(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {
                key if key in KEYS else self.hide_in_text(key): self.hide_in(item)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.hide_in(item) for item in value]
        return self.hide_in_text(value) if isinstance(value, str) else value

    def hide(self, variables: dict[str, Any], thorough: bool) -> dict[str, Any]:
        used = set(self.source)
        for value in walk(variables):
            used.update(value if isinstance(value, str) else ())
        characters = map(chr, range(self.FIRST_STAND_IN, sys.maxunicode))
        self.unused = (
            c for c in characters if c not in used and c.isprintable() and c.upper() == c.lower()
        )
        self.stand_ins, self.thorough, self.left_an_initial = {}, thorough, False
        return {name: self.hide_in(value) for name, value in variables.items()}

    def restore(self, prompt: str) -> list[bytes]:
        """The prompt, and a copy with 0xff for each byte of a character that had a stand-in."""
        text = markup = encode(prompt)
        for character, stand_in in self.stand_ins.items():
            text = text.replace(encode(stand_in), encode(character))
            markup = markup.replace(encode(stand_in), b"\xff" * len(encode(character)))
        return [text, markup]

    def count_spellings(self, prompt: str) -> int:
        count = 0
        for found in self.initial.finditer(prompt):
            start, end = found.span()
            while end < len(prompt) and prompt[start:end] in self.beginnings:
                count += prompt[start:end] in self.spellings
                end += 1
            count += prompt[start:end] in self.spellings
        return count

    def render(
        self, run: Callable[[dict[str, Any]], str], variables: dict[str, Any]
    ) -> list[bytes]:
        """Templates look for tags in text, so those are left. But one that cuts a word out of a
        text, or changes its case, may make a spelling of the rest. A thorough run shows that."""
        prompt = run(self.hide(variables, thorough=False))
        parts = self.restore(prompt)
        if not self.left_an_initial:
            return parts
        spellings = self.count_spellings(prompt)
        del prompt
        safe = run(self.hide(variables, thorough=True))
        return self.restore(safe) if spellings > self.count_spellings(safe) else parts

    def to_json(
        self,
        value: Any,
        ensure_ascii: bool = False,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        text = json.dumps(
            list(value) if isinstance(value, Iterator) else value,
            ensure_ascii=ensure_ascii,
            indent=indent,
            separators=separators,
            sort_keys=sort_keys,
        )
        for character, stand_in in self.stand_ins.items() if ensure_ascii else ():
            written = stand_in if character.isascii() else json.dumps(character)[1:-1]
            text = text.replace(json.dumps(stand_in)[1:-1], written)
        return text
