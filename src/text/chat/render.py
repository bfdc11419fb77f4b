"""From a conversation to its prompt: normalize, guard, repair, and run the template."""

import functools
import itertools
import json
import re
from typing import Any

import jinja2
import thinking
from guard import Guard, encode
from history import Message, as_text, completed_tool, normalized, reasoning_of
from probes import ASK, REPLY, THOUGHT, TOOL, Habits, say
from repairs import Repair, Repairer, Syntax
from sandbox import RefusalError, Sandbox

TOOL_ALIASES = ("xml_tools", "available_tools")
MOST_NAMED = 4  # of the variables that a template does not read
LONGEST_SETTING = 40  # characters; a longer variable is taken for text, and probes go without it

Variables = dict[str, Any]


class Renderer:
    """The public methods take the packets that worker.py lists."""

    def __init__(self, most_output: int) -> None:
        self.most_output = most_output
        self.special: dict[str, str] = {}
        self.syntax = Syntax()
        self.habits = functools.lru_cache(maxsize=16)(self._habits)
        self.shows_tools = functools.lru_cache(maxsize=16)(self._shows_tools)

    def compile(self, fields: list[str]) -> list[bytes]:
        self.source = "".join(fields)
        self.guard = Guard(self.source)
        self.sandbox = Sandbox(self.guard.to_json, self.most_output)
        trees = [self.sandbox.parse(source) for source in (fields if fields[1] else fields[:1])]
        names = (name for tree in trees for name in tree.find_all(jinja2.nodes.Name))
        self.reads = {name.name for name in names if name.ctx == "load"}
        self.templates = [self.sandbox.from_string(tree) for tree in trees]
        return []

    def learn_vocabulary(self, fields: list[str]) -> list[bytes]:
        rest = iter(fields)
        self.syntax = Syntax(*itertools.islice(rest, len(Syntax._fields)))
        names = ("bos_token", "eos_token", "unk_token", "pad_token")
        self.special = {name: text for name, text in zip(names, rest, strict=False) if text}
        self.guard.learn(list(rest))
        turns = [say("user", ASK), say("assistant", REPLY), say("user", ASK)]
        return [encode(self._attempt({}, turns).partition(REPLY)[2][:1000])]

    def _run(self, variables: Variables, messages: list[Message]) -> str:
        template = self.templates[-1 if variables.get("tools") else 0]
        usual = {"tools": None, "documents": None, "add_generation_prompt": True}
        if "tools" not in self.reads and variables.get("tools"):
            usual |= dict.fromkeys(TOOL_ALIASES, variables["tools"])
        return self.sandbox.run(template, self.special | usual | variables | {"messages": messages})

    def _attempt(self, variables: Variables, messages: list[Message] | None = None) -> str:
        """Nothing if the template fails."""
        try:
            return self._run(variables, messages or [say("user", ASK)])
        except Exception:
            return ""

    def _settings(self, variables: Variables) -> str:
        """The variables that may change a template's habits, as a key."""
        settings = {
            name: value
            for name, value in variables.items()
            if name in self.reads
            and isinstance(value, int | str)
            and len(str(value)) <= LONGEST_SETTING
        }
        return json.dumps(settings, sort_keys=True)

    def _habits(self, settings: str, has_tools: bool) -> Habits:
        variables = json.loads(settings) | {"tools": [TOOL] if has_tools else None}
        run = functools.partial(self._run, variables)
        return Habits(run, self.syntax, "developer" in self.source)

    def _shows_tools(self, settings: str) -> bool:
        variables = json.loads(settings)
        prompt = self._attempt(variables | {"tools": [TOOL]})
        return prompt != self._attempt(variables) if prompt else "tools" in self.reads

    def _run_with_tools(self, variables: Variables, messages: list[Message]) -> str:
        try:
            return self._run(variables, messages)
        except (TypeError, RecursionError, jinja2.UndefinedError, RefusalError):
            if not variables["tools"]:
                raise
        tools = list(map(completed_tool, variables["tools"]))
        return self._run(variables | {"tools": tools}, messages)

    def _continue_reasoning(self, opening: str, last: Message) -> str:
        """`opening` is the prompt for a new reply. It may open reasoning, or even close it."""
        tag, text = self.syntax.reasoning_open, as_text(last["content"]).lstrip()
        end = rf"{re.escape(tag)}\s*(?:{re.escape(self.syntax.reasoning_close)}\s*)?\Z"
        if found := re.compile(end).search(opening, max(len(opening) - 200, 0)):
            opening = opening[: found.start()]
        return opening + (text or tag + self.syntax.reasoning_gap + reasoning_of(last))

    def _continue_answer(
        self, repairer: Repairer, variables: Variables, said: list[Message]
    ) -> str:
        """The template writes the message as a whole one, and is cut off where its text ends."""
        run = functools.partial(self._run_with_tools, variables | {"add_generation_prompt": False})
        last, end = said[-1], next(self.guard.unused)
        text, reasoning = as_text(last["content"]), reasoning_of(last)
        prompt, found, _ = repairer.render(
            run, [*said[:-1], last | {"content": text + end}]
        ).partition(end)
        if not found:
            raise RefusalError("it has no place for a last message of the assistant's")
        sample = [say("user", ASK), say("assistant", REPLY) | {"reasoning_content": THOUGHT}]
        if reasoning and prompt.endswith(text) and THOUGHT not in repairer.render(run, sample):
            start = len(prompt) - len(text)
            return prompt[:start] + repairer.thought(reasoning) + text
        return prompt

    def _write(self, repairs: Repair, continued: str, variables: Variables) -> str:
        repairer = Repairer(repairs, self.syntax, next(self.guard.unused))
        messages, run = variables["messages"], functools.partial(self._run_with_tools, variables)
        if continued == "answer":
            return self._continue_answer(repairer, variables, messages)
        if continued == "reasoning":
            return self._continue_reasoning(repairer.render(run, messages[:-1]), messages[-1])
        return repairer.render(run, messages)

    def render(self, fields: list[str]) -> list[bytes]:
        request = json.loads(fields.pop(0) or "[]")
        request = {"messages": request} if isinstance(request, list) else request
        variables = (request.get("chat_template_kwargs") or {}) | json.loads(fields[0] or "{}")
        unread = [name for name in variables if not (name in self.reads or name in thinking.NAMES)]
        added = [
            {"role": role, "content": text, "reasoning_content": reasoning}
            for role, text, reasoning in zip(fields[2::3], fields[3::3], fields[4::3], strict=True)
        ]
        messages, continued = normalized(request["messages"] + added), fields[1]
        if continued == "nothing":
            messages.pop()

        def works(tried: Variables) -> bool:
            return bool(self._attempt(json.loads(self._settings(tried))))

        variables = thinking.with_thinking(variables, self.reads, self.source, works)
        settings, tools = self._settings(variables), request.get("tools") or None
        if tools and not self.shows_tools(settings):
            if request.get("tool_choice") != "none":
                raise RefusalError(
                    "it has no place for tools, so this model does not support tools"
                )
            tools = None
        repairs = self.habits(settings, bool(tools)).repairs_for(messages)
        write = functools.partial(self._write, repairs, continued)
        prompt = self.guard.render(write, variables | {"messages": messages, "tools": tools})
        return [encode(", ".join(f"'{name[:40]}'" for name in unread[:MOST_NAMED])), *prompt]
