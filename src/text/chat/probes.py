"""Finds out what a template does by rendering small histories, and seeing what reaches the prompt.

Each *probe* is a history, and lists the repairs that may help if some of it is lost or refused.
The first that does help is kept for all later probes, and for real histories.
"""

import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any

from history import RESULT_ROLES, SYSTEM_ROLES, Message, calls_of, normalized, reasoning_of
from repairs import Repair, Repairer, Syntax, fill, id_form
from sandbox import RefusalError

# In lower case, and no part of any template's own text.
ASK, ASK_2, REPLY, REPLY_2 = "probe_ask_a", "probe_ask_b", "probe_reply_a", "probe_reply_b"
RULE, RULE_2, RULE_3, THOUGHT = "probe_rule_a", "probe_rule_b", "probe_rule_c", "probe_thought"
VALUE, VALUE_2, RESULT, RESULT_2 = "probe_value_a", "probe_value_b", "probe_got_a", "probe_got_b"
MARK = "\u2800"

TOOL = {
    "type": "function",
    "function": {
        "name": "look",
        "description": "Looks.",
        "parameters": {
            "type": "object",
            "properties": {"at": {"type": "string", "description": "What."}},
            "required": ["at"],
        },
    },
}


def say(role: str, content: Any) -> Message:
    return {"role": role, "content": content}


def call(*values: str, text: str = "", reasoning: str = "") -> Message:
    """Each value is a call's name and its argument."""
    calls = [{"function": {"name": value, "arguments": {"at": value}}} for value in values]
    return say("assistant", text) | {"tool_calls": calls, "reasoning_content": reasoning}


def answer(text: str) -> Message:
    return say("tool", text) | {"name": "look"}


def in_order(prompt: str, words: Iterable[str]) -> bool:
    places = [prompt.find(word) for word in words]
    return -1 not in places and places == sorted(places)


class Habits:
    """Of one template, with one set of variables. `run` renders messages, with TOOL or without."""

    def __init__(
        self, run: Callable[[list[Message]], str], syntax: Syntax, has_developer: bool
    ) -> None:
        self.run, self.syntax = run, syntax
        self.repairs = Repair.USER_TEXT
        self.losses: set[str] = set()  # what the template drops, whatever is done
        self.learn_talk(has_developer)
        self.for_talk = self.repairs  # a history's repairs must not depend on earlier histories
        self.knows_calls = False

    def prompt(self, messages: list[Message], more: Repair = Repair.NONE) -> str:
        """Nothing if the template fails."""
        repairer = Repairer(self.repairs | more, self.syntax, MARK)
        try:
            return repairer.render(self.run, normalized(messages)).lower()
        except Exception:
            return ""

    def probe(self, messages: list[Message], orders: list[list[str]], *options: Repair) -> bool:
        """Whether the words of each list can be made to reach the prompt, in that order."""
        for option in (Repair.NONE, *options):
            prompt = self.prompt(messages, option)
            if all(in_order(prompt, words) for words in orders):
                self.repairs |= option
                return True
        return False

    def need(self, what: str, messages: list[Message], words: list[str], *options: Repair) -> None:
        """A template that fails is left to say why when a real history meets it."""
        if not self.probe(messages, [[word] for word in words], *options) and self.prompt(messages):
            self.losses.add(what)

    def learn_talk(self, has_developer: bool) -> None:
        ask, reply, ask_2 = say("user", ASK), say("assistant", REPLY), say("user", ASK_2)
        self.need("a user's message", [ask], [ASK], Repair.USER_PARTS)
        self.learn_parts()
        self.need(
            "earlier messages", [ask, reply, ask_2], [ASK, REPLY, ASK_2], Repair.EMPTY_REASONING
        )
        if not (has_developer and RULE in self.prompt([say("developer", RULE), ask])):
            self.repairs |= Repair.NO_DEVELOPER
        rule = say("system", RULE)
        self.need(
            "a system message", [rule, ask], [RULE], Repair.SYSTEM_IN_USER | Repair.ONE_SYSTEM
        )
        for role in SYSTEM_ROLES:
            rules = [rule, say(role, RULE_2), ask, reply, ask_2, say(role, RULE_3)]
            self.probe(rules, [[RULE], [RULE_2], [RULE_3]], Repair.ONE_SYSTEM)
        repeated = [ask, ask_2, reply, say("assistant", REPLY_2), ask]
        self.probe(repeated, [[ASK, ASK_2, REPLY, REPLY_2]], Repair.ALTERNATE)

    def learn_parts(self) -> None:
        """A template that writes parts as it writes a string gets them as they are."""
        parts = [{"type": "text", "text": text} for text in (ASK, ASK_2)]
        alone = self.prompt([say("user", ASK)])
        self.repairs &= ~Repair.USER_TEXT
        is_alike = bool(alone) and alone == self.prompt([say("user", parts[:1])])
        if not (is_alike and ASK_2 in self.prompt([say("user", parts)])):
            self.repairs |= Repair.USER_TEXT

    def learn_calls(self) -> None:
        ask, result, result_2 = say("user", ASK), answer(RESULT), answer(RESULT_2)
        forms = [
            Repair.NONE,
            Repair.SHORT_IDS,
            Repair.TEXT_ARGUMENTS,
            Repair.NULL_CONTENT,
            Repair.CALLS_IN_TEXT,
        ]
        ways = itertools.product((Repair.NONE, Repair.RESULTS_IN_USER), forms)
        rounds = [ask, call(VALUE), result, call(VALUE_2), result_2]
        words = [VALUE, RESULT, VALUE_2, RESULT_2]
        self.need("tool calls", rounds, words, *(results | calls for results, calls in ways))
        second_id = fill(id_form(self.syntax), name=VALUE_2, number=0).lower()
        if second_id and second_id in self.prompt(rounds).partition(RESULT)[2]:
            self.repairs |= Repair.NUMBER_EACH_MESSAGE

        both = [ask, call(VALUE, VALUE_2), result, result_2]
        self.probe(both, [[VALUE, RESULT], [VALUE_2, RESULT_2]], Repair.ONE_CALL)
        places = [Repair.TEXT_BEFORE_CALLS] * bool(self.syntax.call_open) + [Repair.TEXT_APART]
        told = [ask, call(VALUE, text=REPLY), result, call(VALUE_2, text=REPLY_2), result_2]
        self.probe(told, [[REPLY, RESULT, REPLY_2, RESULT_2], [VALUE]], *places)
        ruled = [say("system", RULE), ask, call(VALUE), result]
        self.probe(ruled, [[RULE]], Repair.SYSTEM_IN_USER | Repair.ONE_SYSTEM)
        asked = [ask, call(VALUE), result, say("user", ASK_2)]
        self.probe(asked, [[RESULT, ASK_2]], Repair.REPLY_AFTER_RESULTS)
        stray = [ask, say("assistant", REPLY), say("tool", RESULT)]
        self.probe(stray, [[RESULT]], Repair.STRAY_RESULTS_IN_USER)

    def learn_reasoning(self) -> None:
        """A template that cuts reasoning out of a reply's text is obeyed."""
        ask, result = say("user", ASK), answer(RESULT)
        thinking = [ask, call(VALUE, reasoning=THOUGHT), result]
        places = [Repair.REASONING_ALIASES, Repair.REASONING_PART, Repair.REASONING_IN_TEXT]
        if re.search(f"[\"']{THOUGHT}", self.prompt(thinking, Repair.REASONING_PART)):
            places.remove(Repair.REASONING_PART)  # the list was written out, and not read
        kept = [[VALUE], [RESULT]]
        kept += [[THOUGHT]] * self.probe(thinking, [*kept, [THOUGHT]], *places)
        told = [ask, call(VALUE, text=REPLY, reasoning=THOUGHT), result]
        self.probe(told, [*kept, [REPLY]], Repair.TEXT_IN_REASONING)
        for role in SYSTEM_ROLES:
            self.probe([*thinking, say(role, RULE)], [*kept, [RULE]], Repair.SYSTEM_IN_RESULT)

    def repairs_for(self, messages: list[Message]) -> Repair:
        roles = [message["role"] for message in messages]
        has_calls = any(map(calls_of, messages)) or any(role in RESULT_ROLES for role in roles)
        is_talk = not has_calls and not any(map(reasoning_of, messages))
        if not is_talk and not self.knows_calls:
            self.learn_calls()
            self.learn_reasoning()
            self.knows_calls = True
        holds = {
            "a user's message": "user" in roles,
            "a system message": any(role in SYSTEM_ROLES for role in roles),
            "tool calls": has_calls,
            "earlier messages": "assistant" in roles[:-1],
        }
        for what, is_held in holds.items():
            if is_held and what in self.losses:
                raise RefusalError(f"it has no place for {what}")
        return self.for_talk if is_talk else self.repairs
