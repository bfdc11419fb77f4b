"""Runs tests/text/replay on a small model that has a family's tokens."""

import contextlib
import json
import re
import subprocess

from gguf_file import ADDED, CONTROL, STRING, U32, Gguf, bytes_of
from program import BUILD
from prompts import CHATML

FIRST_FREE = 3 + 256  # after ChatML's tokens and the bytes
TYPINGS = ["converted", "control", "added"]  # its real types, and what other converters may write


def tokens_of(family, typing):
    kinds = dict.fromkeys([*family.control.split(), family.stop], CONTROL)
    kinds |= dict.fromkeys(family.added.split(), ADDED)
    kinds.pop("<|im_end|>", None)
    if typing == "added":
        return kinds | {token: ADDED for token in kinds if token != family.stop}
    return dict.fromkeys(kinds, CONTROL) if typing == "control" else kinds


def with_tokens(path, family, template=None, typing="converted"):
    model = Gguf.read(CHATML)
    spellings, types, merges = (
        model.metadata[f"tokenizer.ggml.{key}"][1][1] for key in ("tokens", "token_type", "merges")
    )
    own = [*tokens_of(family, typing).items()]
    own += [(f"[PAD{i}]", ADDED) for i in range(FIRST_FREE + len(own), len(spellings))]
    spellings[FIRST_FREE:], types[FIRST_FREE:] = zip(*own, strict=True)
    merges.clear()
    if family.stop in ("</s>", "<seed:eos>", "<SPECIAL_12>", "<｜end▁of▁sentence｜>"):
        model.metadata["tokenizer.ggml.eos_token_id"] = U32, spellings.index(family.stop)
    model.metadata["tokenizer.chat_template"] = STRING, template or family.template
    model.write(path)
    return [bytes_of(*token) for token in zip(spellings, types, strict=True)]


def tool(name, parameters, **more):
    function = {"name": name, "description": "A tool.", "parameters": parameters}
    return {"type": "function", "function": function | more}


class Replayer:
    QUESTION = "Go ahead~"

    def __init__(self, process, spellings, family):
        self.process, self.spellings, self.family = process, spellings, family
        self.ids = {spelling: token for token, spelling in enumerate(spellings)}
        whole = sorted((text for text in spellings if len(text) > 1), key=len, reverse=True)
        self.token = re.compile(b"|".join([*map(re.escape, whole), b"."]), re.DOTALL)

    def ask(self, tools, messages=(), **request):
        messages = [{"role": "user", "content": self.QUESTION}, *messages]
        conversation = json.dumps({"messages": messages} | ({"tools": tools} if tools else {}))
        print(
            json.dumps({"conversation": conversation} | request),
            file=self.process.stdin,
            flush=True,
        )
        return json.loads(self.process.stdout.readline())

    def encode(self, text):
        """What is between « and » is spelled byte by byte, even if a token has that spelling."""
        ids = []
        for i, part in enumerate(re.split("[«»]", text)):
            pieces = (
                self.token.findall(part.encode())
                if i % 2 == 0
                else [bytes([b]) for b in part.encode()]
            )
            ids += [self.ids[piece] for piece in pieces]
        return ids

    def decode(self, ids):
        return b"".join(self.spellings[token] for token in ids).decode(errors="replace")

    def written(self, tools, calls):
        """The template's tokens before these calls, and from them to the end of the turn."""
        made = [
            {
                "id": f"call0000{i}",
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(arguments)},
            }
            for i, (name, arguments) in enumerate(calls)
        ]
        results = [{"role": "tool", "tool_call_id": call["id"], "content": "ok"} for call in made]
        answer = self.ask(
            tools, [{"role": "assistant", "content": "", "tool_calls": made}, *results]
        )
        assert not answer["error"], answer["error"]
        tokens, question = answer["tokens"], self.encode(self.QUESTION)
        begins = self.encode(self.family.begins)
        start = 0
        for wanted in (question, begins):
            start = next(
                i for i in range(start, len(tokens)) if tokens[i : i + len(wanted)] == wanted
            )
        end = next(i for i in range(start, len(tokens)) if tokens[i] in answer["stops"])
        return tokens[:start], tokens[start : end + 1]

    def replay(self, tools, reply, prompt=(0,), **options):
        """The items, with neighbours of a kind joined; and the text that a grammar refused."""
        reply = self.encode(reply) if isinstance(reply, str) else reply
        answer = self.ask(tools, prompt=prompt, reply=reply, **options)
        assert not answer["error"], answer["error"]
        items = []
        for kind, text, name, _ in answer["items"]:
            if kind == "call":
                items.append((name, json.loads(text)))
            elif items and items[-1][0] == kind:
                items[-1] = kind, items[-1][1] + text
            else:
                items.append((kind, text))
        return items, self.decode(reply[answer["allowed"] :])


@contextlib.contextmanager
def replaying(folder, family, **options):
    spellings = with_tokens(folder / "family.gguf", family, **options)
    command = [BUILD / "tests/text/replay", folder / "family.gguf"]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:
        yield Replayer(process, spellings, family)
    assert process.returncode == 0
