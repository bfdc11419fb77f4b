"""Jinja2's sandbox, set up as transformers sets it up.

Two things that fail there work here, since published templates rely on them: a template may change
a list that it made itself, and may add any value to a string.
"""

# Jinja2 imports these when it first needs them, and by then no file can be opened.
import encodings.unicode_escape  # noqa: F401
import json
import pprint  # noqa: F401
import time
import unicodedata  # noqa: F401
from collections.abc import Callable
from typing import Any

import jinja2.constants
import jinja2.debug
import jinja2.ext
import jinja2.sandbox
from guard import walk


class RefusalError(Exception):
    """A failure whose message is ready for the user."""

    is_refusal = True


def raise_exception(message: object) -> None:
    raise RefusalError(f"it refuses these messages: {message}")


class Namespace(jinja2.utils.Namespace):
    """Jinja2's own is slow to read, and takes names that begin with '_'."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *arguments: Any, **members: Any) -> None:
        for name, value in dict(*arguments, **members).items():
            self[name] = value

    def __setitem__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            raise jinja2.exceptions.SecurityError(f"the name '{name}' is unsafe in a namespace")
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {vars(self)!r}>"


class Generation(jinja2.ext.Extension):
    """The block that marks a reply for training. Here it is just its body."""

    tags = {"generation"}

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return jinja2.nodes.Scope(body, lineno=line)


class Sandbox(jinja2.sandbox.ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset("+")
    LIST_CHANGES = ("append", "clear", "extend", "insert", "pop", "remove", "reverse", "sort")
    DICT_ATTRIBUTES = frozenset(dir(dict))

    def __init__(self, to_json: Callable[..., str], most_output: int) -> None:
        extensions = [Generation, jinja2.ext.loopcontrols]
        super().__init__(trim_blocks=True, lstrip_blocks=True, extensions=extensions)
        self.filters["tojson"] = to_json
        self.globals.update(
            raise_exception=raise_exception, strftime_now=time.strftime, namespace=Namespace
        )
        self.most_output = most_output
        self.given: dict[str, Any] = {}
        self.given_lists: set[int] | None = None  # their ids, once a template would change one

    def is_given(self, items: list[Any]) -> bool:
        if self.given_lists is None:
            self.given_lists = {id(value) for value in walk(self.given) if isinstance(value, list)}
        return id(items) in self.given_lists

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """A class's methods, such as dict.update, would change any object that they are given."""
        if isinstance(obj, list) and attr in self.LIST_CHANGES:
            return not self.is_given(obj)
        return not isinstance(obj, type) and super().is_safe_attribute(obj, attr, value)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Some templates look at every message for each message, so the usual cases are quick."""
        if type(obj) is dict and attribute in obj and attribute not in self.DICT_ATTRIBUTES:
            return obj[attribute]
        if type(obj) is Namespace and attribute in obj.__dict__:
            return obj.__dict__[attribute]
        return super().getattr(obj, attribute)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, str) == isinstance(right, str):
            return left + right
        return "".join(
            str(value)
            if isinstance(value, str | jinja2.Undefined)
            else json.dumps(value, ensure_ascii=False)
            for value in (left, right)
        )

    def run(self, template: jinja2.Template, variables: dict[str, Any]) -> str:
        self.given, self.given_lists = variables, None
        parts, length = [], 0
        try:
            for part in template.generate(variables):
                parts.append(part)
                if (length := length + len(part)) > self.most_output:
                    raise RefusalError(f"it writes more than {self.most_output >> 20} MiB")
        finally:
            self.given = {}
        return "".join(parts)
