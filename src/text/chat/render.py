"""Renders chat templates for template.c, in Jinja2's sandbox, set up as transformers sets it up.

The library holds this file, and runs it as `python -c` with three limits as arguments: seconds of
processor time for a request, bytes of memory, and bytes of output. child.h describes the packets.

    to here                                             back, after a field for any error
    the template; the one for tools, if any             (no answer)
    BOS, EOS, UNK, PAD; then every control token        what follows a reply; dropped roles
    JSON; variables; role, text and reasoning, ...      the prompt: markup and text, by turns

The last may come any number of times.
"""

import json
import os
import re
import resource
import signal
import struct
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

LENGTH = struct.Struct("=Q")
SYSTEM_ROLES = ("system", "developer")
ROLES = (*SYSTEM_ROLES, "user", "assistant", "tool", "tool_response", "ipython")
SECONDS, MEMORY, OUTPUT = map(int, sys.argv[1:4])

Message = dict[str, Any]


class RefusalError(Exception):
    """Its message is ready for the user."""


def receive() -> list[str]:
    head = sys.stdin.buffer.read(LENGTH.size)
    if len(head) < LENGTH.size:
        sys.exit()
    packet, at, fields = sys.stdin.buffer.read(*LENGTH.unpack(head)), 0, []
    while at < len(packet):
        start = at + LENGTH.size
        at = start + LENGTH.unpack_from(packet, at)[0]
        fields.append(packet[start:at].decode(errors="surrogateescape"))
    return fields


def pack(fields: list[str]) -> bytes:
    encoded = (field.encode(errors="surrogateescape") for field in fields)
    body = b"".join(LENGTH.pack(len(field)) + field for field in encoded)
    return LENGTH.pack(len(body)) + body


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
            return {self.hide_in_text(key): self.hide_in(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.hide_in(item) for item in value]
        return self.hide_in_text(value) if isinstance(value, str) else value

    def hide(self, variables: dict[str, Any], thorough: bool) -> dict[str, Any]:
        used = set(self.source + json.dumps(variables, ensure_ascii=False))
        characters = map(chr, range(self.FIRST_STAND_IN, sys.maxunicode))
        self.unused = (
            c for c in characters if c not in used and c.isprintable() and c.upper() == c.lower()
        )
        self.stand_ins, self.thorough, self.left_an_initial = {}, thorough, False
        return {name: self.hide_in(value) for name, value in variables.items()}

    def restore(self, prompt: str) -> list[str]:
        """The prompt, and a copy with 0xff for each byte of a character that had a stand-in."""
        text = markup = prompt
        for character, stand_in in self.stand_ins.items():
            text = text.replace(stand_in, character)
            size = len(character.encode(errors="surrogateescape"))
            markup = markup.replace(stand_in, "\udcff" * size)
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

    def render(self, run: Callable[[dict[str, Any]], str], variables: dict[str, Any]) -> list[str]:
        """Templates look for tags in text, so those are left. But one that cuts a word out of a
        text, or changes its case, may make a spelling of the rest. A thorough run shows that."""
        prompt = run(self.hide(variables, thorough=False))
        parts = self.restore(prompt)
        if not self.left_an_initial:
            return parts
        safe = run(self.hide(variables, thorough=True))
        gained = self.count_spellings(prompt) > self.count_spellings(safe)
        return self.restore(safe) if gained else parts

    def to_json(
        self,
        value: Any,
        ensure_ascii: bool = False,
        indent: int | None = None,
        separators: tuple[str, str] | None = None,
        sort_keys: bool = False,
    ) -> str:
        text = json.dumps(
            value,
            ensure_ascii=ensure_ascii,
            indent=indent,
            separators=separators,
            sort_keys=sort_keys,
        )
        for character, stand_in in self.stand_ins.items() if ensure_ascii else ():
            written = stand_in if character.isascii() else json.dumps(character)[1:-1]
            text = text.replace(json.dumps(stand_in)[1:-1], written)
        return text


def refuse(message: object) -> None:
    raise RefusalError(f"it refuses these messages: {message}")


def make_environment(to_json: Callable[..., str]) -> Any:
    try:
        import jinja2.ext  # here, since its absence is a message for the user
        import jinja2.sandbox
    except ImportError as cause:
        raise RefusalError(
            f"it needs Jinja2, which {sys.executable} lacks; install python3-jinja2, "
            "or name another Python in MOE_SCHED_PYTHON"
        ) from cause

    class Generation(jinja2.ext.Extension):
        """The block that marks a reply for training. Here it is just its body."""

        tags = {"generation"}

        def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
            line = next(parser.stream).lineno
            body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
            return jinja2.nodes.Scope(body, lineno=line)

    environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=[Generation, jinja2.ext.loopcontrols]
    )
    environment.filters["tojson"] = to_json
    environment.globals.update(raise_exception=refuse, strftime_now=time.strftime)
    return environment


def parsed_arguments(arguments: Any) -> Any:
    """Templates expect an object. Text that is none, as of a call that was cut, is kept in one."""
    if not isinstance(arguments, str):
        return {} if arguments is None else arguments
    try:
        parsed = json.loads(arguments or "{}")
        json.dumps(parsed, ensure_ascii=False).encode()  # a lone surrogate would become a raw byte
    except ValueError:
        parsed = None
    return parsed if isinstance(parsed, dict) else {"arguments": arguments}


def as_text(content: str | list[dict[str, str]]) -> str:
    return content if isinstance(content, str) else "\n".join(part["text"] for part in content)


def without_system(messages: list[Message]) -> list[Message]:
    """A system message at the start becomes the beginning of the user's first."""
    if [message["role"] for message in messages[:2]] != ["system", "user"]:
        return messages
    text = "\n\n".join(as_text(message["content"]) for message in messages[:2])
    return [messages[1] | {"content": text}, *messages[2:]]


def with_one_system(messages: list[Message]) -> list[Message]:
    """A later system message joins the one before it, or else the user's turn that it lies in."""
    kept: list[Message] = []
    follows_system = False
    for message in messages:
        is_late = bool(kept) and message["role"] in SYSTEM_ROLES
        joins = is_late or (follows_system and message["role"] == "user")
        if joins and kept[-1]["role"] in (*SYSTEM_ROLES, "user"):
            text = "\n\n".join(as_text(part["content"]) for part in (kept[-1], message))
            kept[-1] = kept[-1] | {"content": text}
        else:
            kept.append(message | {"role": "user"} if is_late else message)
        follows_system = is_late and kept[-1]["role"] == "user"
    return kept


class Renderer:
    def __init__(self, source: str, source_for_tools: str) -> None:
        self.source = source + source_for_tools
        self.guard = Guard(self.source)
        self.special: dict[str, str] = {}
        self.takes_parts = self.refuses_system = self.refuses_late_system = False
        environment = make_environment(self.guard.to_json)
        self.plain = environment.from_string(source)
        self.with_tools = source_for_tools and environment.from_string(source_for_tools)

    def run(self, variables: dict[str, Any]) -> str:
        template = (variables.get("tools") and self.with_tools) or self.plain
        usual = {"tools": None, "documents": None, "add_generation_prompt": True}
        parts, length = [], 0
        for part in template.generate(self.special | usual | variables):
            parts.append(part)
            if (length := length + len(part)) > OUTPUT:
                raise RefusalError(f"it writes more than {OUTPUT >> 20} MiB")
        return "".join(parts)

    def probe(self, *turns: tuple[str, Any]) -> str:
        """The prompt for these roles and contents, or nothing if the template refuses them."""
        messages = [{"role": role, "content": content} for role, content in turns]
        try:
            return self.run({"messages": messages})
        except Exception:
            return ""

    def learn_vocabulary(self, fields: list[str]) -> list[str]:
        names = ("bos_token", "eos_token", "unk_token", "pad_token")
        self.special = {name: text for name, text in zip(names, fields[:4], strict=True) if text}
        self.guard.learn(fields[4:])
        question = "user", "A question"
        alone = self.probe(question)
        with_system = self.probe(("system", "An instruction"), question)
        with_reply = self.probe(question, ("assistant", "A past reply"), question)
        in_parts = self.probe(("user", [{"type": "text", "text": question[1]}]))
        self.takes_parts = bool(alone) and alone == in_parts
        self.refuses_system = bool(alone) and not with_system
        late = self.probe(("system", "An instruction"), question, ("system", "A reminder"))
        self.refuses_late_system = bool(alone) and "A reminder" not in late
        written = [("system", "An instruction", with_system), (*question, alone)]
        dropped = [role for role, text, prompt in written if prompt and text not in prompt]
        return [with_reply.partition("A past reply")[2][:1000], *dropped]

    def adapt(self, message: Message) -> Message:
        """From OpenAI's form to the one that templates are written for."""
        message = {key: value for key, value in message.items() if value not in (None, [])}
        if message["role"] == "developer" and "developer" not in self.source:
            message["role"] = "system"
        content = message.setdefault("content", "")
        if not (message["role"] == "user" and self.takes_parts):
            message["content"] = as_text(content)
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = parsed_arguments(call["function"].get("arguments"))
        if reasoning := message.get("reasoning_content") or message.get("reasoning"):
            message["reasoning_content"] = reasoning = as_text(reasoning)
            # Templates that read `thinking` refuse it beside both text and a call.
            if not (content and "tool_calls" in message):
                message.setdefault("thinking", reasoning)
        return message

    def render(self, fields: list[str]) -> list[str]:
        request = json.loads(fields[0] or "[]")
        request = {"messages": request} if isinstance(request, list) else request
        added = [
            {"role": role, "content": text, "reasoning_content": reasoning or None}
            for role, text, reasoning in zip(fields[2::3], fields[3::3], fields[4::3], strict=True)
        ]
        variables = (request.get("chat_template_kwargs") or {}) | json.loads(fields[1] or "{}")
        messages = [self.adapt(message) for message in request["messages"] + added]
        messages = with_one_system(messages) if self.refuses_late_system else messages
        variables["messages"] = without_system(messages) if self.refuses_system else messages
        variables["tools"] = request.get("tools") or None
        return self.guard.render(self.run, variables)


def describe(failure: Exception) -> str:
    if isinstance(failure, MemoryError):
        return f"it takes more than {MEMORY >> 20} MiB of memory"
    if isinstance(failure, RefusalError):
        return str(failure)
    line, trace = getattr(failure, "lineno", None), failure.__traceback__
    while trace:
        line = trace.tb_lineno if trace.tb_frame.f_code.co_filename == "<template>" else line
        trace = trace.tb_next
    return f"line {line}: " * bool(line) + (str(failure) or type(failure).__name__)


def answer(work: Callable[[list[str]], list[str]]) -> None:
    fields = receive()
    signal.setitimer(signal.ITIMER_PROF, SECONDS)  # its signal ends the process, wherever it is
    try:
        packet = pack(["", *work(fields)])
    except Exception as failure:
        packet = pack([describe(failure)[:900].encode(errors="replace").decode()])
    sys.stdout.buffer.write(packet)
    sys.stdout.buffer.flush()


def lower_limit(kind: int, most: int) -> None:
    present = resource.getrlimit(kind)[0]
    if present == resource.RLIM_INFINITY or present > most:
        resource.setrlimit(kind, (most, most))


def main() -> None:
    os.closerange(3, resource.getrlimit(resource.RLIMIT_NOFILE)[0])
    lower_limit(resource.RLIMIT_AS, MEMORY)
    for kind in (resource.RLIMIT_CORE, resource.RLIMIT_FSIZE, resource.RLIMIT_NPROC):
        lower_limit(kind, 0)
    signal.setitimer(signal.ITIMER_PROF, SECONDS)
    try:
        renderer = Renderer(*receive())
    except Exception as failure:
        reason = describe(failure)

        def repeat_failure(_: list[str]) -> list[str]:
            raise RefusalError(reason)

        answer(repeat_failure)
        return
    answer(renderer.learn_vocabulary)
    while True:
        answer(renderer.render)


main()
