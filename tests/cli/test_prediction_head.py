"""Speculation with a model's own MTP head, against transformers in tests/fixtures/heads."""

import numpy as np
import pytest
from gguf_file import Gguf
from program import (
    FIXTURES,
    KERNEL_SETS,
    LIMITS,
    ROOT,
    assert_agrees,
    listed,
    on,
    read_yaml,
    refuse,
    run_json,
    succeed,
    write_yaml,
)
from traces import timeline

MODELS = ["glm4moe", "qwen35moe"]
LIMIT = LIMITS["f32"]


def model_file(name):
    return FIXTURES / f"heads/{name}.gguf"


def reference(name):
    """Returns a prompt, its greedy reply, and the head's logits by reply token and depth."""
    saved = np.load(model_file(name).with_suffix(".npz"))
    return saved["prompt"], saved["reply"].tolist(), saved["logits"].astype(np.float32)


def generate(name, *arguments, model=None, **options):
    prompt, reply, _ = reference(name)
    request = ("--prompt-ids", listed(prompt), "-n", len(reply), "--temperature", 0, "--ignore-eos")
    return run_json("-m", model or model_file(name), *request, *arguments, **options)


def expected_steps(name, draft_length):
    """Returns the head's logits in each decode step, and how many tokens each step accepts."""
    _, reply, logits = reference(name)
    drafts, accepted = [], []
    newest = 0  # the prompt yields the reply's first token
    while (room := len(reply) - newest - 2) > 0:  # a step yields one token besides its draft
        draft = logits[newest, : min(draft_length, room)]
        is_right = draft.argmax(axis=1) == reply[newest + 1 : newest + 1 + len(draft)]
        drafts.append(draft)
        accepted.append(int(is_right.cumprod().sum()))
        newest += accepted[-1] + 1
    return drafts, accepted


def assert_speculates(name, draft_length, folder, *arguments, **options):
    path = folder / "head.npy"
    speculation = ("--speculate", "mtp", "--draft-length", draft_length, "--head-logits", path)
    result = generate(name, *speculation, *arguments, **options)
    drafts, accepted = expected_steps(name, draft_length)
    ours, expected = np.load(path), np.concatenate(drafts)
    assert result["tokens"] == reference(name)[1]
    assert_agrees(ours, expected, LIMIT)
    assert result["speculation"]["drafted"] == len(expected)
    assert result["speculation"]["accepted"] == sum(accepted)


@pytest.mark.parametrize("name", MODELS)
def test_the_fixtures_have_every_kind_of_step(name):
    drafts, accepted = expected_steps(name, 3)
    assert set(accepted[:-1]) == {0, 1, 2, 3}
    assert len(drafts[-1]) < 3


@pytest.mark.parametrize("name", MODELS)
def test_the_reply_is_the_same_without_speculation(name):
    assert generate(name, "--speculate", "off")["tokens"] == reference(name)[1]


@pytest.mark.parametrize("batch", [512, 7])
@pytest.mark.parametrize("draft_length", [1, 2, 3])
@pytest.mark.parametrize("name", MODELS)
def test_drafts_agree_with_transformers(name, draft_length, batch, tmp_path):
    assert_speculates(name, draft_length, tmp_path, "-b", batch)


@pytest.mark.parametrize("place", KERNEL_SETS)
@pytest.mark.parametrize("name", MODELS)
def test_drafts_agree_with_every_kernel_set(name, place, tmp_path):
    assert_speculates(name, 3, tmp_path, **on(place))


def test_the_head_has_attention_whatever_the_interval(tmp_path):
    """A file may give just the interval, by which the head's block would have a delta net."""
    model = Gguf.read(model_file("qwen35moe"))
    del model.metadata["qwen35moe.attention.recurrent_layers"]
    assert_speculates("qwen35moe", 3, tmp_path, model=model.write(tmp_path / "m.gguf"))


@pytest.mark.parametrize("name", MODELS)
def test_no_tensor_is_reported_as_unused(name):
    assert succeed("graph", "check", "-m", model_file(name)).stderr == ""


@pytest.mark.parametrize(
    "arguments",
    [
        "--routing host",
        "--routing dense",
        "--fuse off",
        "--overlap off",
        "--pipeline-depth 0",
        "--parallel 4",
        "--workers 1",
        "--sched dmda",
        "--profile",
        "--set top_k=2,2",
    ],
)
@pytest.mark.parametrize("name", MODELS)
def test_drafts_agree_under_every_schedule(name, arguments, tmp_path):
    assert_speculates(name, 3, tmp_path, *arguments.split())


@pytest.mark.parametrize("name", MODELS)
def test_a_trace_leaves_out_only_the_heads_own_steps(name, tmp_path):
    assert_speculates(name, 3, tmp_path, "--trace", tmp_path / "trace")
    batches = timeline(tmp_path / "trace")["batches"]
    steps = [batch["rows"] for batch in batches if batch["phase"] == "decode"]
    drafts, _ = expected_steps(name, 3)
    assert steps[: len(drafts)] == [1 + len(draft) for draft in drafts]


@pytest.mark.parametrize("name", MODELS)
def test_a_wrong_guess_that_overflows_fails_nothing(name, tmp_path):
    prompt, reply, _ = reference(name)
    guesses = {int(token) for draft in expected_steps(name, 3)[0] for token in draft.argmax(axis=1)}
    never_used = guesses - {*prompt, *reply}
    assert never_used
    model = Gguf.read(model_file(name))
    model.tensors["token_embd.weight"][list(never_used)] = np.nan
    arguments = ("--speculate", "mtp", "--draft-length", 3)
    assert generate(name, *arguments, model=model.write(tmp_path / "m.gguf"))["tokens"] == reply


@pytest.mark.parametrize("name", MODELS)
def test_a_broken_head_changes_no_token(name, tmp_path):
    model = Gguf.read(model_file(name))
    model.tensors["blk.2.nextn.hnorm.weight"][0] = np.nan
    result = generate(name, "--draft-length", 3, model=model.write(tmp_path / "m.gguf"))
    assert result["tokens"] == reference(name)[1]
    assert result["speculation"]["drafted"] > 0


@pytest.mark.parametrize("name", MODELS)
def test_a_file_whose_head_was_stripped_runs_without_it(name, tmp_path):
    model = Gguf.read(model_file(name))
    model.tensors = {key: it for key, it in model.tensors.items() if not key.startswith("blk.2.")}
    path = model.write(tmp_path / "m.gguf")
    assert generate(name, model=path)["tokens"] == reference(name)[1]
    assert "has no MTP head" in refuse("run", "-m", path, "--prompt-ids", 1, "--speculate", "mtp")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda graph: graph.pop("prediction_head"), "has no MTP head"),
        (lambda graph: graph["layer"].pop("skip_last"), "no such key"),
        (lambda graph: graph["prediction_head"].update(hidden="logits"), "before the logits"),
        (lambda graph: graph["prediction_head"].pop("output"), "output"),
        (
            lambda graph: graph["prediction_head"]["input"].update(
                before={"op": "slice", "in": "token"}
            ),
            "op hidden_state, not 0",
        ),
        (lambda graph: graph["input"].update(x={"op": "hidden_state"}), "only an MTP head"),
        (lambda graph: graph["layer"]["stages"]["attention"].update(window={"size": 8}), "window"),
    ],
)
def test_a_wrong_head_is_refused(change, cause, tmp_path):
    graph = read_yaml(ROOT / "graphs/glm4moe.yaml")
    change(graph)
    write_yaml(tmp_path / "g.yaml", graph)
    files = ("-m", model_file("glm4moe"), "-g", tmp_path / "g.yaml")
    assert cause in refuse("run", *files, "--prompt-ids", 1, "--speculate", "mtp")


def test_a_mistake_in_a_head_is_found_by_the_check_and_warned_of_by_a_run(tmp_path):
    graph = tmp_path / "g.yaml"
    text = (ROOT / "graphs/glm4moe.yaml").read_text()
    graph.write_text(text.replace("hidden: norm", "hidden: mix"))
    assert "'mix' must be a stage" in refuse("graph", "check", graph)
    graph.write_text(text.replace("nextn.eh_proj", "nextn.eh_prj"))
    files = ("-m", model_file("glm4moe"), "-g", graph)
    assert "eh_prj" in succeed("graph", "check", *files).stdout
    assert "head is not used" in succeed("run", *files, "--prompt-ids", 1, "-n", 3).stderr
