"""Turns `enable_thinking` and `reasoning_effort` into the variables that a template reads."""

from collections.abc import Callable
from typing import Any

NAMES = ("enable_thinking", "reasoning_effort")

# A template's switch, and its values for off and on.
SWITCHES: dict[str, tuple[Any, Any]] = {
    "enable_thinking": (False, True),
    "thinking": (False, True),
    "thinking_mode": ("disabled", "enabled"),
    "disable_reasoning": (True, False),
}
EFFORT_NAMES = ("reasoning_effort", "thinking_effort", "reasoning_strength")
OFF = ("none", "no_think")
EFFORTS = ("max", "xhigh", "high", "medium", "low", "minimal")


def quoted_words(words: tuple[str, ...], source: str) -> list[str]:
    return [word for word in words if f"'{word}'" in source or f'"{word}"' in source]


def efforts_to_try(effort: Any, source: str) -> list[Any]:
    """The nearest first, and of two as near the greater. A template that has no word for no
    thinking might take any word, so it gets the least effort that all of them know."""
    if effort in OFF:
        return [*quoted_words(OFF, source), "low"]
    if effort not in EFFORTS:
        return [effort]
    wanted = EFFORTS.index(effort)
    return sorted(EFFORTS, key=lambda word: abs(EFFORTS.index(word) - wanted))


def with_thinking(
    variables: dict[str, Any], reads: set[str], source: str, works: Callable[[dict[str, Any]], bool]
) -> dict[str, Any]:
    """A variable of the template's own that is already set stays as it is."""
    effort = variables.get("reasoning_effort")
    enabled = variables.get("enable_thinking", None if effort is None else effort not in OFF)
    if not isinstance(enabled, bool):
        return variables
    switches = {name: values[enabled] for name, values in SWITCHES.items() if name in reads}
    variables = switches | variables
    if not switches and not enabled:
        effort = OFF[0]
    elif not switches and effort is None and quoted_words(OFF, source):
        effort = "high"  # the effort is this template's only switch, and may start as off
    for name in EFFORT_NAMES if effort is not None else ():
        if name in reads and (name == "reasoning_effort" or name not in variables):
            tried = (variables | {name: word} for word in efforts_to_try(effort, source))
            variables = next(filter(works, tried), variables)
    return variables
