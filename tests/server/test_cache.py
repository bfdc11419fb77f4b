"""Answers do not depend on neighbours or on the cache, and the cache saves what it should."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
from program import architecture
from prompts import lengthened
from server import HELLO, MESSAGES, PAGE, serving

CHECKPOINT = 512


def ids(count, seed):
    return random.Random(seed).choices(range(20, 250), k=count)


def ask(server, prompt):
    """Returns the choice, and how many of the prompt's tokens were computed."""
    answer = server.complete(prompt, seed=1, max_tokens=12, ignore_eos=True, logprobs=2)
    return answer["choices"][0], len(prompt) - answer["usage"]["prompt_tokens_details"][
        "cached_tokens"
    ]


def test_a_seeded_answer_is_the_same_alone_among_eight_and_cached(model):
    prompts = [ids(100 + 40 * seed, seed) for seed in range(8)]
    with serving("-m", model, "--parallel", 1) as server:
        alone = [ask(server, prompt)[0] for prompt in prompts]
    with serving("-m", model) as server, ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda prompt: ask(server, prompt), prompts))
        cached = list(pool.map(lambda prompt: ask(server, prompt), prompts))
    assert together == [
        (choice, len(prompt)) for choice, prompt in zip(alone, prompts, strict=True)
    ]
    assert [choice for choice, _ in cached] == alone
    assert all(computed <= PAGE for _, computed in cached)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3moe", "gpt-oss", "gemma4", "qwen35moe", "granitehybrid"])
def test_a_next_turn_a_retry_and_an_edit_compute_little(name, tmp_path):
    model = lengthened(architecture(name)).write(tmp_path / "m.gguf")
    first = ids(4000, 0)
    next_turn, edit = first + ids(50, 1), first[:3700] + ids(300, 2)
    with serving("-m", model) as server:
        choice, computed = ask(server, first)
        assert computed == len(first)
        retried, computed = ask(server, first)
        assert retried == choice
        assert computed <= 2 * PAGE
        assert ask(server, next_turn)[1] <= 50 + 2 * PAGE
        edited, computed = ask(server, edit)
        assert computed <= 300 + CHECKPOINT
    with serving("-m", model) as server:
        assert ask(server, edit) == (edited, len(edit))


def test_requests_that_differ_in_their_billing_header_share_the_cache(server):
    def usage(header):
        blocks = [f"x-anthropic-billing-header: cch={header};", "You write code. " * 40]
        system = [{"type": "text", "text": text} for text in blocks]
        return server.ask(MESSAGES, {"system": system, "messages": HELLO, "max_tokens": 1})["usage"]

    assert usage("aaaaa")["input_tokens"] > 3 * PAGE
    assert usage("b1b")["input_tokens"] <= PAGE


@pytest.mark.slow
def test_a_full_pool_cuts_no_reply_short(model):
    options = {"seed": 1, "max_tokens": 200, "ignore_eos": True}
    prompts = [ids(20, seed) for seed in range(6)]
    with serving("-m", model, "-c", 512) as server:
        together = [choice["text"] for choice in server.complete(prompts, **options)["choices"]]
        assert server.metric("set_aside_total") > 0
        assert together == [server.complete(it, **options)["choices"][0]["text"] for it in prompts]
