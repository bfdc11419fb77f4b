"""The sampler's options, and the defaults that a model's file states."""

import numpy as np
import pytest
from gguf_file import ARRAY, F32, I32, Gguf
from program import TINY, refuse, run_json, succeed
from prompts import replying

PROMPT = [5, 6, 7, 5]
RUN = ("--prompt-ids", "5,6,7,5", "--ignore-eos", "-n", 40)


def generated(tmp_path, *arguments):
    """A greedy result, and the logits from which each of its tokens was chosen."""
    path = tmp_path / "l.npy"
    result = run_json("-m", TINY, *RUN, "--temperature", 0, "--logits", path, *arguments)
    return result, np.load(path)[len(PROMPT) - 1 :].astype(float)


@pytest.mark.parametrize(
    ("repeat", "presence", "frequency", "window"),
    [(3, 0, 0, 64), (1, -2, 0, 3), (1, 0, -0.5, -1), (0.5, 1, 0.5, 8)],
)
def test_biases_and_penalties_follow_their_formula(repeat, presence, frequency, window, tmp_path):
    penalties = ("--repeat-penalty", repeat, "--presence-penalty", presence)
    penalties += ("--frequency-penalty", frequency, "--repeat-last-n", window)
    result, rows = generated(tmp_path, *penalties, "-l", "9+1.5", "--logit-bias", "5-inf")
    history = list(PROMPT)
    for row in rows:
        row[[9, 5]] += 1.5, -np.inf
        counts = np.bincount(history[-window if window > 0 else 0 :], minlength=len(row))
        lowered = np.where(row > 0, row / repeat, row * repeat) - presence - frequency * counts
        history.append(int(np.where(counts > 0, lowered, row).argmax()))
    assert result["tokens"] == history[len(PROMPT) :]
    assert result["tokens"] != generated(tmp_path)[0]["tokens"]


def test_tokens_that_the_file_suppresses_are_never_chosen(tmp_path):
    usual = generated(tmp_path)[0]["tokens"][:2]
    model = Gguf.read(TINY)
    model.metadata["tokenizer.ggml.suppress_tokens"] = ARRAY, (I32, [*usual, 10**6])
    result = run_json("-m", model.write(tmp_path / "m.gguf"), *RUN, "--temperature", 0)
    bans = [word for token in usual for word in ("-l", f"{token}-inf")]
    assert result["tokens"] == generated(tmp_path, *bans)[0]["tokens"]
    assert not set(usual) & set(result["tokens"])


def test_log_probabilities_are_the_models_own(tmp_path):
    result, rows = generated(tmp_path, "--logprobs", 3, "--repeat-penalty", 2)
    expected = rows - np.log(np.exp(rows).sum(axis=1, keepdims=True))
    assert [entry["token"] for entry in result["logprobs"]] == result["tokens"]
    for entry, row in zip(result["logprobs"], expected, strict=True):
        assert [top["token"] for top in entry["top"]] == list(np.argsort(-row)[:3])
        for each in (entry, *entry["top"]):
            assert each["logprob"] == pytest.approx(row[each["token"]], abs=1e-5)


@pytest.mark.parametrize(
    ("stops", "text", "tokens"),
    [(["ebet"], "on", 3), (["zz", "tw"], "onebe", 3), (["eby"], None, 4)],
)
def test_a_stop_string_may_span_tokens(stops, text, tokens, tmp_path):
    model = replying(tmp_path, ["one", "be", "tween", "more", "<|im_end|>"])
    run = ("-m", model, "-p", "U", "--temperature", 0, *(f"--stop={stop}" for stop in stops))
    result = run_json(*run)
    assert (result["text"], len(result["tokens"])) == (text or "onebetweenmore", tokens)
    assert result["finish_reason"] == "stop"
    assert succeed("run", *run).stdout == result["text"] + "\n"


def test_the_files_defaults_apply_where_no_flag_is_given(tmp_path):
    model = Gguf.read(TINY)
    model.metadata |= {
        "general.sampling.top_k": (I32, 1),
        "general.sampling.temp": (F32, 2),
        "general.sampling.mirostat": (I32, 2),
    }
    run = ("-m", model.write(tmp_path / "m.gguf"), *RUN, "--seed", 1)
    greedy = generated(tmp_path)[0]["tokens"]
    result = run_json(*run)
    assert result["tokens"] == greedy
    assert (result["sampling"]["top_k"], result["sampling"]["temperature"]) == (1, 2)
    assert run_json(*run, "--top-k", 0)["tokens"] != greedy
    assert "general.sampling.mirostat is not supported" in succeed("run", *run).stderr


def test_a_seed_gives_the_same_tokens_under_any_schedule():
    run = ("-m", TINY, *RUN, "--seed", 7, "--repeat-penalty", 1.3)
    assert run_json(*run)["tokens"] == run_json(*run, "-t", 1, "-b", 1, "-np", 4)["tokens"]


@pytest.mark.parametrize(
    "option",
    [
        ("-l", "9"),
        ("-l", "x+1"),
        ("-l", "999999+1"),
        ("-l", "9+nan"),
        ("--stop", ""),
        ("--logprobs", 1),
    ],
)
def test_bad_values(option):
    refuse("run", "-m", TINY, *RUN, *option, status=2)
