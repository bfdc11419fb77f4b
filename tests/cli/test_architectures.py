"""Each installed architecture, against the logits of transformers in tests/fixtures."""

import functools
import re
import subprocess

import gguf_file as gguf
import numpy as np
import pytest
from gguf_file import Gguf, matrices_as
from oracle import Oracle, assert_matches
from program import (
    ARCHITECTURES,
    PLACES,
    ROOT,
    TINY,
    architecture,
    assert_agrees,
    assert_same_bits,
    listed,
    logits,
    on,
    refuse,
    row_errors,
    run_json,
    succeed,
    transformers_logits,
)

GPT_OSS, MIXTRAL = architecture("gpt-oss"), architecture("mixtral")


@pytest.mark.every_case
@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_logits_agree_with_transformers(name, place):
    model = architecture(name)
    oracle = Oracle.of(model)
    ours = assert_matches(oracle, 0.003, model, "-b", 16, **on(place))
    for routing in ("host", "dense"):
        schedule = ("-b", 7, "--routing", routing)
        assert_same_bits(logits(model, *schedule, ids=oracle.ids[:40], **on(place)), ours[:40])


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_tensor_is_used(name):
    assert succeed("graph", "check", "-m", architecture(name)).stderr == ""


@pytest.mark.slow
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_no_schedule_changes_a_bit(name, tmp_path):
    model = Gguf.read(architecture(name)).write(tmp_path / "m.gguf", matrices_as("q8_0"))
    run = functools.partial(logits, model, "--device", "cpu", ids=np.arange(400) * 37 % 301)
    expected = run("-t", 1)
    for batch, depth in ((1, 1), (7, 4), (64, 0), (100, 2)):
        assert_same_bits(run("-b", batch, "--pipeline-depth", depth, "-t", 2), expected)


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_decode_continues_prefill(name, place, tmp_path):
    """For gpt-oss this runs past the end of the window's ring."""
    prompt = list(transformers_logits(name)[0][:118])
    run = ("-m", architecture(name), "--prompt-ids", listed(prompt), "-b", 8, "--ignore-eos")
    run += ("--seed", 1)
    tokens = run_json(*run, "-n", 20, "--logits", tmp_path / "l.npy", **on(place))["tokens"]
    prefilled = logits(architecture(name), ids=prompt + tokens[:-1], **on(place))
    assert_agrees(np.load(tmp_path / "l.npy")[118:], prefilled[118:], 0.003)


@pytest.mark.parametrize("setting", ["yarn_round=true", "window=25", "rope_scaling=linear"])
def test_a_wrong_parameter_would_be_noticed(setting):
    ids, expected = transformers_logits("gpt-oss")
    assert np.median(row_errors(logits(GPT_OSS, "--set", setting, ids=ids), expected)) > 0.009


def test_a_window_bounds_the_cache():
    def megabytes(*arguments):
        shown = succeed("info", "-m", GPT_OSS, "-c", 100000, *arguments).stdout
        return float(re.search(r"KV cache +([\d.]+) MB", shown)[1])

    assert megabytes() == pytest.approx(megabytes("--set", "window=0") / 2, rel=0.01)


def test_linear_scaling_divides_every_frequency(tmp_path):
    model = Gguf.read(MIXTRAL)
    model.tensors["rope_freqs.weight"] = np.full(4, 8)
    divided = logits(model.write(tmp_path / "m.gguf"))
    assert_same_bits(logits(MIXTRAL, "--set", "rope_factor=8"), divided)
    assert np.median(row_errors(logits(MIXTRAL), divided)) > 0.01
    model.tensors["rope_freqs.weight"][2] = 0
    assert "pair 2" in refuse("run", "-m", model.write(tmp_path / "m.gguf"))


@pytest.mark.parametrize(
    "key",
    [
        "olmoe.expert_weights_scale",
        "qwen3moe.rope.scaling.attn_factor",
        "granitemoe.rope.scaling.finetuned",
    ],
)
def test_scaling_that_a_graph_does_not_do_is_refused(key, tmp_path):
    name, rest = key.split(".", 1)
    model = Gguf.read(architecture(name))
    model.metadata[key] = (gguf.BOOL, False) if "finetuned" in key else (gguf.F32, 4)
    assert rest in refuse("run", "-m", model.write(tmp_path / "m.gguf"))


@pytest.mark.parametrize("place", PLACES)
def test_a_sink_of_minus_infinity_is_none(place, tmp_path):
    model = Gguf.read(GPT_OSS)
    sinks = [name for name in model.tensors if "sinks" in name]
    for name in sinks:
        model.tensors[name][:] = -np.inf
    infinite = model.write(tmp_path / "infinite.gguf")
    for name in sinks:
        del model.tensors[name]
    graph = (ROOT / "graphs/gpt-oss.yaml").read_text().replace("sinks: attn_sinks", "")
    (tmp_path / "g.yaml").write_text(graph)
    run = functools.partial(logits, ids=range(70), **on(place))
    expected = run(model.write(tmp_path / "none.gguf"), "-g", tmp_path / "g.yaml")
    for batch in (70, 3):
        assert_same_bits(run(infinite, "-b", batch), expected)
    assert row_errors(run(GPT_OSS), expected).min() > 0.01


@pytest.mark.parametrize("place", PLACES)
def test_early_mixtral_files_have_a_tensor_for_each_expert(place, tmp_path):
    model = Gguf.read(MIXTRAL)
    for name in [name for name in model.tensors if "_exps" in name]:
        for expert, values in reversed(list(enumerate(model.tensors.pop(name)))):
            model.tensors[name.replace("_exps", f".{expert}")] = values
    path = model.write(tmp_path / "m.gguf")
    assert_same_bits(logits(path, **on(place)), logits(MIXTRAL, **on(place)))
    model.write(path, lambda name: "f16" if name == "blk.1.ffn_up.2.weight" else "f32")
    assert "'blk.1.ffn_up.2.weight' is not" in refuse("run", "-m", path)


def test_a_stage_cannot_read_one_that_is_left_out(tmp_path):
    text = (
        (ROOT / "graphs/llama.yaml")
        .read_text()
        .replace("{if: $experts, op: group", "{if: 0, op: group")
    )
    (tmp_path / "g.yaml").write_text(text)
    message = refuse("run", "-m", MIXTRAL, "-g", tmp_path / "g.yaml")
    assert "'group' is left out for this model, but 'routed' needs it" in message


def test_a_users_folder_of_graphs_comes_first(tmp_path):
    model = Gguf.read(TINY)
    model.metadata = {
        key.replace("qwen2moe", "mine"): value for key, value in model.metadata.items()
    }
    model.metadata["general.architecture"] = gguf.STRING, "mine"
    path = model.write(tmp_path / "m.gguf")
    text = (ROOT / "graphs/qwen2moe.yaml").read_text()
    (tmp_path / "mine.yaml").write_text(text.replace("qwen2moe", "mine"))
    (tmp_path / "qwen2moe.yaml").write_text(text)
    env = {"MOE_SCHED_GRAPH_PATH": f"/nowhere::{tmp_path}"}
    assert "'mine' is not supported" in refuse("run", "-m", path)
    assert_same_bits(logits(path, env=env), logits(TINY))
    assert f"{tmp_path}/qwen2moe.yaml" in succeed("info", env=env).stdout


def test_the_manuals_example_runs(tmp_path):
    """The example is dense Qwen3: here, a model whose one expert is its feed-forward network."""
    example = re.search(
        r"```yaml\n(.*?)```", (ROOT / "doc/new-architecture.md").read_text(), re.DOTALL
    )[1]
    (tmp_path / "qwen3.yaml").write_text(example)
    model = Gguf.read(architecture("qwen3moe"))
    for name, values in model.tensors.items():
        model.tensors[name] = values[:1] if "_exps" in name or "gate_inp" in name else values
    model.metadata["qwen3moe.expert_count"] = gguf.U32, 1
    expected = logits(model.write(tmp_path / "moe.gguf"), "--set", "top_k=1")
    model.tensors = {k.replace("_exps", ""): v for k, v in model.tensors.items() if "_inp" not in k}
    model.metadata = {k.replace("qwen3moe", "qwen3"): v for k, v in model.metadata.items()}
    model.metadata["general.architecture"] = gguf.STRING, "qwen3"
    ours = logits(model.write(tmp_path / "m.gguf"), env={"MOE_SCHED_GRAPH_PATH": str(tmp_path)})
    assert_agrees(ours, expected, 1e-6)


def test_no_c_file_names_an_architecture():
    names = "qwen[0-9.]*moe|qwen3|gpt.oss|mixtral|olmoe|granite"
    names += "|deepseek2|gemma|glm|minimax|nemotron|lfm2"
    folders = [ROOT / folder for folder in ("src", "codelets", "yaml", "include")]
    found = subprocess.run(["grep", "-rliE", names, *folders], capture_output=True, check=False)
    assert (found.returncode, found.stdout) == (1, b"")
