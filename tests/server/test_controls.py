"""Stop strings, log-probabilities and a budget know the parts of a reply; penalties count its own
tokens; and callers share the prefix cache only where they may."""

import collections
import json
import random

import pytest
from gguf_file import ADDED, CONTROL, Gguf
from program import ROOT, architecture, read_yaml, refuse, run_json, succeed, write_yaml
from prompts import AGENT, CHATML, WEATHER, lengthened, replying
from server import CHAT, COMPLETIONS, HELLO, MESSAGES, PAGE, RESPONSES, needs_xgrammar, serving

ADDED_TAGS = ("<think>", "</think>", "<tool_call>", "</tool_call>")
THOUGHT, ANSWER = ["One", "Ġtwo", "Ġthree", "Ġfour"], ["Five", "Ġtwo", "Ġsix"]
TURNS = "{% for m in messages %}{{ m.content }}{% endfor %}{{ tools | length if tools }}\n"
CHANNELS = ["<|channel|>", "analysis", "<|message|>"]
FINAL = ["<|end|>", "<|start|>", "assistant", "<|channel|>", "final", "<|message|>"]
# For each family: its template, what opens its reasoning, and what closes that.
FAMILIES = {
    "think": (AGENT, ["<think>"], ["</think>"]),
    "opened by the prompt": (AGENT + "<think>", [], ["</think>"]),
    "gemma": (
        TURNS + "{# <|channel>thought <channel|> #}",
        ["<|channel>", "thought"],
        ["<channel|>"],
    ),
    "mistral": (TURNS + "{# [THINK] [/THINK] #}", ["[THINK]"], ["[/THINK]"]),
    "channels": (TURNS + "{# <|channel|> <|message|> #}", CHANNELS, FINAL),
}


def scripted(folder, words, template=AGENT):
    """As `replying`, but tags are whole tokens, as in real files. A tag that the engine writes is
    followed by what follows its last use in `words`."""
    base = lengthened(CHATML).write(folder / "long.gguf")
    model = Gguf.read(replying(folder, [*words, "<|im_end|>"], base, template))
    spellings = model.spellings
    types = model.token_types
    embeddings = model.tensors["token_embd.weight"]
    first = len(spellings) - len(words) - 1
    tags = {word: first + i for i, word in enumerate(words) if word[0] in "<["}
    for i, word in enumerate(words):
        types[first + i] = ADDED if word in ADDED_TAGS else CONTROL if word in tags else 1
    for found, (tag, last) in enumerate(tags.items(), first - len(tags)):
        spellings[found], types[found], embeddings[found] = tag, types[last], embeddings[last]
    return model.write(folder / "scripted.gguf")


def thinking(folder, family, thought=THOUGHT, answer=ANSWER):
    template, opening, closing = FAMILIES[family]
    return scripted(folder, [*opening, *thought, *closing, *answer], template)


def parts(server, path, stream, **fields):
    """The reasoning and the answer of a reply, in any protocol."""
    body = {"input" if path == RESPONSES else "messages": HELLO, "temperature": 0} | fields
    found = collections.defaultdict(str)
    if stream:
        for event in server.stream(path, body):
            if path == CHAT and isinstance(event, dict):
                for key, text in event["choices"][0]["delta"].items():
                    found[key] += text
            elif path == MESSAGES and event["type"] == "content_block_delta":
                found[event["delta"]["type"]] += [*event["delta"].values()][1]
            elif path == RESPONSES and event["type"].endswith(".delta"):
                found[event["type"].split(".")[1]] += event["delta"]
    elif path == CHAT:
        found |= server.ask(path, body)["choices"][0]["message"]
    elif path == MESSAGES:
        found |= {f"{it['type']}_delta": it[it["type"]] for it in server.ask(path, body)["content"]}
    else:
        blocks = (block for item in server.ask(path, body)["output"] for block in item["content"])
        found |= {block["type"]: block["text"] for block in blocks}
    keys = {
        CHAT: ("reasoning_content", "content"),
        MESSAGES: ("thinking_delta", "text_delta"),
        RESPONSES: ("reasoning_text", "output_text"),
    }
    return tuple(found[key] for key in keys[path])


def scored_tokens(server, **fields):
    """The tokens that have log-probabilities, which must be the same in a stream."""
    body = {"messages": HELLO, "temperature": 0, "logprobs": True, "top_logprobs": 2} | fields
    whole = server.ask(CHAT, body)["choices"][0]["logprobs"]["content"]
    chunks = [event["choices"][0] for event in server.stream(CHAT, body) if isinstance(event, dict)]
    assert whole == [it for chunk in chunks for it in (chunk["logprobs"] or {}).get("content", [])]
    assert all(it["token"] == it["top_logprobs"][0]["token"] for it in whole)
    return [bytes(it["bytes"]) for it in whole]


@pytest.fixture(scope="module", params=FAMILIES)
def family(request, tmp_path_factory):
    """A server that thinks "One two three four", and answers "Five two six"."""
    with serving("-m", thinking(tmp_path_factory.mktemp("family"), request.param), "-n", 99) as it:
        yield it


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(("path", "key"), [(CHAT, "stop"), (MESSAGES, "stop_sequences")])
def test_stop_strings_apply_to_the_answer(path, key, stream, family):
    whole = "One two three four"
    assert parts(family, path, stream, **{key: ["o th", "four"]}) == (whole, "Five two six")
    assert parts(family, path, stream, **{key: ["two"]}) == (whole, "Five ")
    tags = ["</think>", "<channel|>", "[/THINK]", "<|end|>", "final"]
    assert parts(family, path, stream, **{key: tags}) == (whole, "Five two six")


def test_a_stop_string_ends_the_generation_and_is_reported(family):
    def ending(stop):
        answer = family.ask(MESSAGES, {"messages": HELLO, "top_k": 1, "stop_sequences": [stop]})
        return answer["stop_reason"], answer["stop_sequence"], answer["usage"]["output_tokens"]

    *reason, count = ending("three")
    assert reason == ["end_turn", None]
    assert ending("two") == ("stop_sequence", "two", count - 1)


def test_a_completion_is_searched_and_scored_everywhere(family):
    choice = family.complete("U", top_k=1, stop="three", logprobs=0)["choices"][0]
    assert choice["text"].endswith("One two ")
    assert choice["logprobs"]["tokens"][-3:] == ["One", " two", " three"]


def test_logprobs_are_those_of_the_content(family):
    assert scored_tokens(family) == [b"Five", b" two", b" six"]
    assert scored_tokens(family, stop=" six") == [b"Five", b" two"]
    assert scored_tokens(family, stop="wo s") == [b"Five", b" two"]
    assert scored_tokens(family, max_tokens=3) == []


def test_calls_are_neither_searched_nor_scored(caller):
    options = {"tools": [WEATHER], "stop": ["Rome", "tool_call", "see"]}
    choice = caller.chat(**options)
    assert (choice["finish_reason"], len(choice["message"]["tool_calls"])) == ("tool_calls", 2)
    assert scored_tokens(caller, **options) == [b"One", b" moment"]
    assert scored_tokens(caller, **options, parallel_tool_calls=False) == [b"One", b" moment"]


def test_spaces_around_tags_and_halves_of_characters(tmp_path):
    """The answer is "é\nb\n". With tools, a newline waits to see whether a call follows."""
    words = ["<think>", "Ã", "©", "x", "Ċ", "</think>", "ĊĊ", "Ã", "©", "Ċ", "b", "Ċ"]
    with serving("-m", scripted(tmp_path, words), "-n", 99) as server:
        for tools in {}, {"tools": [WEATHER]}:
            assert scored_tokens(server, **tools) == [b"\xc3", b"\xa9", b"\n", b"b", b"\n"]
            assert parts(server, CHAT, True, stop="\n", **tools) == ("éx", "é")
            late = server.ask(
                MESSAGES,
                {"messages": HELLO, "top_k": 1, "stop_sequences": ["b\n"]}
                | ({"tools": [{"name": "f", "input_schema": {}}]} if tools else {}),
            )
            assert (late["stop_reason"], late["content"][1]["text"]) == ("stop_sequence", "é\n")
        assert parts(server, CHAT, False, thinking_token_budget=1) == ("é", "é\nb\n")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "fields", "thought"),
    [
        (MESSAGES, {"thinking": {"type": "enabled", "budget_tokens": 2}}, "One two"),
        (CHAT, {"thinking_token_budget": 0}, ""),
        (CHAT, {"thinking_budget_tokens": 3}, "One two three"),
        (CHAT, {"reasoning_budget_tokens": 4}, "One two three four"),
        (CHAT, {"reasoning_budget_tokens": -1}, "One two three four"),
        (CHAT, {"thinking_budget": 1}, "One"),
        (RESPONSES, {"thinking_token_budget": 1}, "One"),
    ],
)
def test_the_thought_is_closed_at_the_budget(path, fields, thought, stream, family):
    assert parts(family, path, stream, **fields) == (thought, "Five two six")


def test_a_budget_goes_with_a_schema(family):
    needs_xgrammar()
    schema = {"type": "json_schema", "json_schema": {"schema": {"enum": ["yes"]}}}
    thought, answer = parts(family, CHAT, False, thinking_token_budget=2, response_format=schema)
    assert (thought, json.loads(answer)) == ("One two", "yes")


@pytest.mark.parametrize("name", ["think", "gemma", "mistral"])
def test_a_model_cannot_open_another_thought_after_the_budget(name, tmp_path):
    """After the closing tag, this model would write the opening one."""
    template, opening, closing = FAMILIES[name]
    model = scripted(tmp_path, [*opening, *THOUGHT, *closing], template)
    looping = Gguf.read(model)
    spellings = looping.spellings
    embeddings, output = (looping.tensors[f"{it}.weight"] for it in ("token_embd", "output"))
    for token in (i for i, text in enumerate(spellings) if text == closing[0]):
        embeddings[token] = embeddings[spellings.index("U")]
    tag, alias = (i for i, text in enumerate(spellings) if text == opening[0])
    output[[tag, alias]], spellings[alias] = output[[alias, tag]], "unused"
    options = "-m", looping.write(tmp_path / "looping.gguf"), "-p", "U", "--temperature", 0
    assert run_json(*options, "-n", 14)["tokens"].count(tag) > 1
    assert run_json(*options, "-n", 14, "--reasoning-budget", 1)["tokens"].count(tag) == 1


def test_a_tag_in_a_constrained_answer_hides_no_stop_string(tmp_path):
    needs_xgrammar()
    model = scripted(tmp_path, ['"a', "<tool_call>", "{'b':'", "END", "Ġc", '"'])
    schema = {"type": "json_schema", "json_schema": {"schema": {"type": "string"}}}
    body = {"messages": HELLO, "top_k": 1, "tools": [WEATHER], "response_format": schema}
    with serving("-m", model, "-n", 99) as server:
        answer = server.ask(CHAT, body | {"stop": "END"})
    assert answer["choices"][0]["message"]["content"] == "\"a<tool_call>{'b':'"
    assert answer["usage"]["completion_tokens"] == 4


def test_with_channels_and_tools_the_model_goes_on_but_cannot_think_again(tmp_path):
    """After the first closing, this model opens another thought."""
    with serving("-m", thinking(tmp_path, "channels"), "-n", 99) as server:
        reply = parts(server, CHAT, False, thinking_token_budget=1, tools=[WEATHER])
    assert reply == ("One", "Five two six")


def test_a_call_that_the_budget_leaves_last_in_the_thought_is_not_made(tmp_path):
    call = ["<tool_call>", '{"name":"get_weather","arguments":{"city":"Ro', 'me"}}', "</tool_call>"]
    with serving(
        "-m", thinking(tmp_path, "think", [*call, "No"]), "--reasoning-budget", 4
    ) as server:
        message = server.chat(top_k=1, tools=[WEATHER])["message"]
        assert (message["content"], message.get("tool_calls")) == ("Five two six", None)
        assert "No" not in message["reasoning_content"]
        within_a_value = parts(server, CHAT, True, thinking_token_budget=2, tools=[WEATHER])
        assert (within_a_value[0][-6:], within_a_value[1]) == ('"Ro...', "Five two six")
        assert parts(server, CHAT, False, thinking_token_budget=9)[0].endswith("No")
        assert server.complete("U", top_k=1)["choices"][0]["text"].endswith("Five two six")
        for path, body in (COMPLETIONS, {"prompt": "U"}), (CHAT, {"messages": HELLO}):
            budget = {"thinking_token_budget": 2 if path == COMPLETIONS else -2}
            assert "thinking_token_budget" in server.refusal(path, body | budget)


@pytest.mark.slow
def test_speculation_and_neighbours_change_no_budgeted_reply(model, tmp_path):
    """The model writes noise, and a negative penalty makes that repeat, so drafts are accepted."""
    (tmp_path / "t.jinja").write_text(AGENT + "<think>")
    options = ("-m", model, "--chat-template-file", tmp_path / "t.jinja", "--reasoning-budget", 21)
    body = {"messages": HELLO, "max_tokens": 60, "ignore_eos": True, "frequency_penalty": -0.5}
    with serving(*options, "--speculate", "off") as server:
        alone = [server.chat(seed=seed, **body)["message"] for seed in range(4)]
    with serving(*options, "--speculate", "ngram", "--draft-length", 5) as server:
        together = server.ask(CHAT, body | {"seed": 0, "n": 4})["choices"]
        assert server.metric("accepted_tokens_total") > 0
    assert [choice["message"] for choice in together] == alone
    assert all(message["content"] and message["reasoning_content"] for message in alone)


@pytest.mark.slow
def test_run_and_chat_have_the_same_controls(tmp_path):
    model = thinking(tmp_path, "think")
    options = ("-m", model, "--temperature", 0, "--reasoning-budget", 3, "--stop", "wo")
    result = run_json(*options, "-p", "U", "--logprobs", 1)
    assert (result["reasoning"], result["text"]) == ("One two three", "Five t")
    assert [it["token"] for it in result["logprobs"]] == result["tokens"][-2:]
    shown = succeed("chat", *options, stdin=b"U\nV\n")
    assert (shown.stdout.count("Five t\n"), shown.stderr.count("One two three\n")) == (2, 2)
    assert "chat template" in refuse("run", *options, "-p", "U", "--raw", status=2)


@pytest.mark.parametrize("tokens", [3, 9])
def test_a_closing_tag_that_the_limit_cuts_is_not_reasoning(tokens, tmp_path):
    """Each of the tag's eight letters is a token."""
    model = replying(tmp_path, THOUGHT, template=AGENT + "<think>")
    options = ("-m", model, "-p", "U", "--temperature", 0, "--reasoning-budget", 2)
    result = run_json(*options, "-n", tokens)
    assert (result["reasoning"], result["text"]) == ("One two", "")


def test_a_budget_closes_the_channels_that_a_graph_names(tmp_path):
    model = scripted(tmp_path, [*CHANNELS, *THOUGHT, *FINAL, *ANSWER], TURNS)
    graph = read_yaml(ROOT / "graphs/qwen3moe.yaml")
    tags = {"open": ["<|start|>", "<|channel|>"], "body": "<|message|>", "close": "<|end|>"}
    graph.setdefault("text", {})["channels"] = tags | {"answer": "final"}
    write_yaml(tmp_path / "g.yaml", graph)
    options = ("-m", model, "-g", tmp_path / "g.yaml", "-p", "U", "--temperature", 0, "-n", 99)
    result = run_json(*options, "--reasoning-budget", 2)
    assert (result["reasoning"], result["text"]) == ("One two", "Five two six")


@pytest.mark.slow
def test_run_goes_on_to_the_end_of_the_turn(model):
    """A bias keeps the noise from ending, until the penalty has brought every other token down."""
    eos = 2
    options = ("-m", model, "-p", "U", "--temperature", 0, "--logit-bias", f"{eos}-900")
    options += ("--frequency-penalty", 400, "--repeat-last-n", -1, "-l", "0-inf", "-l", "1-inf")
    result = run_json(*options)
    assert (result["finish_reason"], len(result["tokens"]) > 500) == ("stop", True)
    assert result["setup"]["options"]["context"] == 16384
    for endless in "--raw", "--ignore-eos":
        assert len(run_json(*options, endless)["tokens"]) == 256
    assert len(run_json(*options, "-n", 300)["tokens"]) == 300


@pytest.mark.parametrize(("presence", "frequency"), [(1.5, 0), (0, 0.07), (-0.3, 0.45)])
def test_penalties_count_all_of_the_reply_and_none_of_the_prompt(presence, frequency, level):
    """With every logit 0, the biases and the penalties alone choose."""
    biases = {letter: 1 - 0.113 * i for i, letter in enumerate("abcd")}
    expected = ""
    for _ in range(150):
        counts = collections.Counter(expected)
        logits = {
            letter: bias - presence * (letter in counts) - frequency * counts[letter]
            for letter, bias in biases.items()
        }
        expected += max(logits, key=logits.get)
    ids = {it: level.ask("/tokenize", {"content": it})["tokens"][0] for it in biases}
    fields = {"presence_penalty": presence, "frequency_penalty": frequency, "temperature": 0}
    fields["logit_bias"] = {ids[letter]: 100 + bias for letter, bias in biases.items()}
    prompt = [{"role": "user", "content": "a a a b"}]
    assert level.complete("a a a b", **fields)["choices"][0]["text"] == expected
    assert parts(level, CHAT, True, messages=prompt, **fields) == ("", expected)
    assert parts(level, RESPONSES, False, input=prompt, **fields) == ("", expected)


@pytest.fixture(scope="module")
def level(model, tmp_path_factory):
    """A server whose logits are all 0, and whose own penalties give way to a request's."""
    flat = Gguf.read(model)
    flat.tensors["output.weight"][:] = 0
    path = flat.write(tmp_path_factory.mktemp("level") / "m.gguf")
    with serving("-m", path, "-n", 150, "--presence-penalty", 9, "--frequency-penalty", 9) as it:
        yield it


@pytest.mark.parametrize("name", ["qwen3moe", "gpt-oss", "qwen35moe"])
def test_the_cache_is_not_shared_across_keys_or_salts(name, tmp_path):
    """The state is paged, windowed or recurrent. A short prompt lies all in a partial block."""
    model = lengthened(architecture(name)).write(tmp_path / "m.gguf")

    def cached(prompt, key, **fields):
        body = {"prompt": prompt, "max_tokens": 1, "temperature": 0} | fields
        answer = server.ask(COMPLETIONS, body, headers={"x-api-key": key})
        return answer["usage"]["prompt_tokens_details"]["cached_tokens"]

    callers = [("a", {}), ("b", {}), ("a", {"cache_salt": "b"}), ("a", {"cache_salt": "b\0"})]
    callers += [("b", {"cache_salt": "b"}), ("b", {"cache_salt": "a"})]
    with serving("-m", model, "--api-key", "a", "--api-key", "b") as server:
        for length in 20, 3 * PAGE + 20:
            prompt = random.Random(length).choices(range(20, 250), k=length)
            assert cached(prompt, "a") == 0
            for key, fields in callers[1:]:
                assert cached([*prompt, 7], key, **fields) == 0
                assert cached([*prompt, 7, 8], key, **fields) == length + 1
            assert cached([*prompt, 7], "a") == length
            assert cached([*prompt, 7, 8], "a", cache_prompt=False) == 0
            assert cached([*prompt, 7, 8, 9], "a", cache_prompt=True) == length + 2


@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
def test_each_protocol_takes_salts_and_each_key_of_the_variable(path, keyed):
    def cached(key, **fields):
        messages = [{"role": "user", "content": f"{path} says so. " * 20}]
        body = {"input" if path == RESPONSES else "messages": messages} | fields
        usage = keyed.ask(path, body, headers={"Authorization": f"Bearer {key}"})["usage"]
        details = usage.get("prompt_tokens_details") or usage.get("input_tokens_details")
        return (details["cached_tokens"] if details else usage["cache_read_input_tokens"]) > 0

    assert [cached(key) for key in ("a,b", "c", "a,b", "c")] == [False, False, True, True]
    assert [cached("c", cache_salt=salt) for salt in "xyx"] == [False, False, True]
    assert not cached("c", cache_prompt=False)
    for wrong in "a", "a,b c":
        keyed.refusal(path, {}, 401, headers={"x-api-key": wrong})


@pytest.fixture(scope="module")
def keyed(model):
    with serving("-m", model, "-n", 1, env={"MOE_SCHED_API_KEY": "a,b c"}) as running:
        yield running
