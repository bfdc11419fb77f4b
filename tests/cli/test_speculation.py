"""Drafts from n-grams change nothing that a user can see, but the speed and their own counts."""

import json

import numpy as np
import pytest
from program import (
    ARCHITECTURES,
    DEMO,
    architecture,
    assert_same_bits,
    json_of,
    listed,
    on,
    on_ranks,
    refuse,
    run_json,
    transformers_logits,
)
from prompts import lengthened
from server import needs_xgrammar

REPEATED = "She was a very good girl, and he was a very good man. " * 3 + "She was"
DRAFTS = ("--speculate", "ngram", "--draft-length")


def visible(result):
    return {key: result.get(key) for key in ("tokens", "text", "finish_reason", "logprobs")}


def assert_changes_nothing(*arguments, length=15):
    plain = run_json(*arguments, "--speculate", "off")
    result = run_json(*arguments, *DRAFTS, length)
    assert visible(result) == visible(plain)
    assert plain["speculation"] == {"drafted": 0, "accepted": 0}
    assert result["speculation"]["drafted"] > result["speculation"]["accepted"]
    return result


def check_drafted_logits(name, folder, *arguments, **options):
    """Three tokens in a random order make drafts that are right for a while."""
    model = lengthened(architecture(name)).write(folder / "m.gguf")
    ids = transformers_logits(name)[0]
    biases = [word for token in sorted(set(ids))[:3] for word in ("--logit-bias", f"{token}+100")]
    run = ("-m", model, "--prompt-ids", listed(ids), "--ignore-eos", *biases, *arguments)
    run += ("--seed", 1, "--temperature", 20)
    run_json(*run, "--speculate", "off", "--logits", folder / "plain.npy", **options)
    result = run_json(*run, *DRAFTS, 15, "--logits", folder / "drafted.npy", **options)
    assert_same_bits(np.load(folder / "drafted.npy"), np.load(folder / "plain.npy"))
    assert result["speculation"]["drafted"] > result["speculation"]["accepted"] > 0
    return result["speculation"]["accepted"]


@pytest.mark.parametrize("kv_type", ["f16", "q8_0"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_the_logits_are_those_of_the_reply_alone(name, kv_type, tmp_path):
    assert check_drafted_logits(name, tmp_path, "-n", 150, "--kv-type", kv_type) > 10


@pytest.mark.parametrize("length", [1, 4, 15, "auto"])
@pytest.mark.parametrize(
    "arguments",
    [
        "--temperature 0",
        "--seed 3 --logprobs 2",
        "--seed 4 --repeat-penalty 1.1 --frequency-penalty 0.1",
    ],
)
def test_sampling_is_unchanged(arguments, length):
    run = ("-p", REPEATED, "-n", 120, "--ignore-eos", *arguments.split())
    plain, result = run_json(*run, "--speculate", "off"), run_json(*run, "--draft-length", length)
    assert visible(result) == visible(plain)
    assert length == "auto" or result["speculation"]["accepted"] > 0


@pytest.mark.slow
def test_a_grammar_sees_only_the_tokens_that_are_kept():
    schema = {"type": "array", "items": {"enum": ["she was", "he was"]}, "minItems": 12}
    run = ("-p", REPEATED, "--seed", 1, "--json-schema", json.dumps(schema | {"maxItems": 12}))
    needs_xgrammar()
    result = assert_changes_nothing(*run)
    assert result["speculation"]["accepted"] > 12
    assert len(json.loads(result["text"])) == 12


CYCLE = ("--prompt-ids", listed([40, 41] * 8), "--temperature", 0, "--logit-bias", "40+100")


@pytest.mark.parametrize("limit", [("-n", 9), ("-n", -1, "-c", 27), ("-n", 50, "--stop", "FFFFFF")])
def test_a_reply_ends_within_a_draft(limit):
    assert run_json(*CYCLE, "-n", 1)["text"] == "F"
    result = assert_changes_nothing(*CYCLE, *limit)
    assert result["speculation"]["accepted"] > 0
    assert len(result["tokens"]) < 12


@pytest.mark.slow
def test_ranks_speculate_too():
    command = ("run", "--json", "-m", DEMO, *CYCLE, "-n", 40, *DRAFTS, 5)
    result = json.loads(on_ranks(command, command).stdout)
    assert result["tokens"] == [40] * 40
    assert result["speculation"]["accepted"] > 20


@pytest.mark.slow
def test_a_profile_has_drafts_only_if_they_are_asked_for():
    run = (*CYCLE, "-n", 40, "--profile")
    assert run_json(*run)["profile"]["decode"]["batches"] == 39
    result = run_json(*run, *DRAFTS, 5)
    decode, counts = result["profile"]["decode"], result["speculation"]
    assert decode["batches"] == 39 - counts["accepted"] < 20
    assert decode["tokens"] == decode["batches"] + counts["drafted"]


def test_a_trace_has_no_drafts_either(tmp_path):
    run_json(*CYCLE, "-n", 40, "--trace", tmp_path, "--no-fxt")
    batches = json.loads((tmp_path / "timeline.json").read_text())["batches"]
    assert [batch["rows"] for batch in batches if batch["phase"] == "decode"] == [1] * 39


def test_bench_does_not_speculate():
    tests = json_of("bench", "--json", "-p", 0, "-n", 4, "--parallel", 2)
    assert tests[0]["setup"]["options"]["speculate"] == "off"


@pytest.mark.slow
def test_a_gpu_speculates_only_if_asked_and_able():
    result = run_json(*CYCLE, "-n", 9, **on("emulated"))
    assert result["speculation"]["drafted"] == 0
    for arguments, cause in [
        (("-m", architecture("qwen35moe")), "recurrent state"),
        (("--gpu-memory", "3M", "-c", 64, "-b", 8), "an expert cache"),
    ]:
        assert cause in refuse(
            "run", *arguments, "--speculate", "ngram", status=2, **on("emulated")
        )


@pytest.mark.parametrize("place", ["emulated", "gpu"])
@pytest.mark.parametrize("name", ["qwen3moe", "gpt-oss", "deepseek2"])
def test_no_draft_changes_a_bit_on_a_gpu(name, place, tmp_path):
    check_drafted_logits(name, tmp_path, "-n", 40, **on(place))


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        ("--speculate on", 2, "auto, off, ngram or mtp"),
        ("--draft-length 0", 2, "1 to 15"),
        ("--draft-length 16", 2, "1 to 15"),
        ("--head-logits x.npy", 2, "needs --speculate mtp"),
        ("--speculate mtp --logits x.npy --head-logits x.npy", 2, "two files"),
        ("--draft-max 8", 2, "--draft-length"),
        ("-md small.gguf", 2, "--speculate"),
        ("--speculate mtp", 1, "has no MTP head"),
    ],
)
def test_refusals(arguments, status, cause):
    assert cause in refuse("run", *arguments.split(), status=status)
