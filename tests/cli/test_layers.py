"""Layers that differ: values for each layer, rules, alternatives, and stages that do not run."""

import re

import jsonschema
import numpy as np
import pytest
from gguf_file import ARRAY, I32, U32, Gguf
from program import (
    GRAPH,
    ROOT,
    TINY,
    architecture,
    assert_same_bits,
    logits,
    read_yaml,
    refuse,
    resized_shape,
    run_json,
    succeed,
    write_yaml,
)

IDS = range(3, 23)


def write(folder, params=None, stages=None, layer=None):
    graph = read_yaml(GRAPH)
    graph["params"] |= params or {}
    graph["layer"]["stages"] |= stages or {}
    graph["layer"] |= layer or {}
    return write_yaml(folder / "g.yaml", graph)


def run(*arguments, model=TINY):
    return logits(model, *arguments, ids=IDS)


def stages_run(*arguments, model=TINY):
    """Each as (layer, name, op)."""
    drawn = succeed("graph", "dot", "--plan", "-m", model, *arguments).stdout
    found = re.findall(r'label="(\w+)\\n(\w+), layer (\d+)', drawn)
    return {(int(layer), name, op) for name, op, layer in found}


def test_a_setting_gives_each_layer_its_value():
    results = [run("--set", f"top_k={values}") for values in ("1,1", "1,3", "3,1", "3, 3")]
    assert_same_bits(results[0], run("--set", "top_k=1"))
    assert_same_bits(results[3], run("--set", "top_k=3"))
    assert len({result.tobytes() for result in results}) == 4


@pytest.mark.parametrize(
    "top_k",
    [
        [1, 3],
        {"if": {"first": 1}, "then": 1, "else": 3},
        {"if": {"every": 2}, "then": {"sqrt": 9}, "else": 1},
        {"if": {"has": "ffn_gate_inp"}, "then": [1, 3], "else": 2},
        {"key": "none", "default": [1, 3]},
    ],
)
def test_a_list_or_a_rule_does_the_same(top_k, tmp_path):
    graph = write(tmp_path, {"top_k": top_k})
    assert_same_bits(run("-g", graph), run("--set", "top_k=1,3"))
    succeed("graph", "check", graph)
    schema = read_yaml(ROOT / "yaml/graph.schema.json")
    jsonschema.validate(read_yaml(graph), schema)


def test_an_array_in_the_metadata_gives_each_layer_its_value(tmp_path):
    model = Gguf.read(TINY)
    model.metadata["qwen2moe.expert_used_count"] = ARRAY, (I32, [1, 3])
    assert_same_bits(run(model=model.write(tmp_path / "m.gguf")), run("--set", "top_k=1,3"))


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"top_k": [1, 2, 3]}, "3 values for 2 layers"),
        ({"top_k": [1, 0]}, "(in layer 1)"),
        ({"top_k": [1, [2]]}, "must be a single value"),
        ({"layers": [2, 2]}, "outside the layers"),
        ({"top_k": {"first": 1, "every": 2}}, "a rule has one of"),
        ({"top_k": {"if": 1, "then": 2}}, "needs the key 'else'"),
        ({"top_k": {"first": "many"}}, "needs a number"),
        ({"top_k": {"first": "$top_k"}}, "depends on itself"),
    ],
)
def test_a_bad_list_or_rule_is_refused(params, cause, tmp_path):
    message = refuse("graph", "check", "-m", TINY, "-g", write(tmp_path, params))
    assert re.search(r"g\.yaml:\d+:\d+", message)
    assert cause in message


def test_a_setting_needs_a_value_for_every_layer():
    assert "3 values for 2 layers" in refuse("run", "-m", TINY, "--set", "top_k=1,2,3", status=2)
    assert "outside the layers" in refuse("run", "-m", TINY, "--set", "eps=0.1,0.2", status=2)
    assert "3 values for 2" in refuse("run", "-m", architecture("lfm2moe"), "--set", "layers=2")


def test_the_first_alternative_that_holds_runs_with_only_what_it_reads(tmp_path):
    mix = [
        {"if": "$dense", "op": "combine", "in": ["attention", "shared"]},
        {"op": "combine", "in": ["attention", "routed", "shared"]},
    ]
    graph = write(tmp_path, {"dense": {"first": 1}}, {"mix": mix})
    graph.write_text(graph.read_text() + "ignore: {tensors: [blk.0.ffn_*]}")
    routing = {(layer, name) for layer, name, _ in stages_run("-g", graph) if "rout" in name}
    assert routing == {(1, "router"), (1, "routed")}
    silenced = Gguf.read(TINY)
    silenced.tensors["blk.0.ffn_down_exps.weight"][:] = 0
    np.testing.assert_array_equal(run("-g", graph), run(model=silenced.write(tmp_path / "m.gguf")))
    assert "nothing reads" not in succeed("graph", "check", "-m", TINY, "-g", graph).stderr
    assert succeed("graph", "dot", "-m", TINY, "-g", graph).stdout.count('label="mix') == 2


def test_a_stage_that_nothing_reads_does_not_run(tmp_path):
    graph = write(tmp_path, stages={"spare": {"op": "linear", "in": "x", "weight": "missing"}})
    assert stages_run("-g", graph) == stages_run()
    assert "'spare', so it does not run" in succeed("graph", "check", graph).stderr


def test_every_alternative_is_checked_without_a_model(tmp_path):
    mix = [{"op": "combine", "in": ["routed", "shared"]}, {"op": "combine", "in": "shared"}]
    assert "never run" in succeed("graph", "check", write(tmp_path, stages={"mix": mix})).stderr
    mix[0]["if"], mix[1]["in"] = 1, "shard"
    assert "did you mean 'shared'" in refuse("graph", "check", write(tmp_path, stages={"mix": mix}))


@pytest.mark.parametrize("name", ["glm4moe", "qwen35moe", "deepseek2"])
def test_trailing_blocks_for_multi_token_prediction_are_passed_over(name, tmp_path):
    model = Gguf.read(architecture(name))
    layers = model.metadata[f"{name}.block_count"][1]
    model.metadata[f"{name}.block_count"] = U32, layers + 1
    model.metadata[f"{name}.nextn_predict_layers"] = U32, 1
    for tensor in ("attn_norm", "nextn.enorm"):
        model.tensors[f"blk.{layers}.{tensor}.weight"] = np.ones(32)
    path = model.write(tmp_path / "m.gguf")
    assert succeed("graph", "check", "-m", path).stderr == ""
    assert_same_bits(run(model=path), run(model=architecture(name)))
    assert "skip all" in refuse("run", "-m", path, "--set", f"mtp_layers={layers + 1}")


def test_synth_writes_layers_of_several_kinds(tmp_path):
    shape = resized_shape("glm-4.7-flash", {2048: 256, 10240: 256, 1536: 256, 154880: 512})
    for kind, top_k in (("dense", 1), ("experts", 3)):
        shape["kinds"][kind]["integers"] = {"expert_used_count": top_k}
    synth = ("synth", "--shape", tmp_path / "s.yaml", "--layers", 2, "-o", tmp_path / "m.gguf")
    write_yaml(tmp_path / "s.yaml", shape)
    assert "the top level must not" in refuse(*synth)
    del shape["integers"]["expert_used_count"]
    write_yaml(tmp_path / "s.yaml", shape)
    succeed(*synth)
    model = tmp_path / "m.gguf"
    assert succeed("graph", "check", "-m", model).stderr == ""
    assert {layer for layer, name, _ in stages_run(model=model) if name == "routed"} == {1}
    assert_same_bits(run(model=model), run("--set", "top_k=3", model=model))


def test_synth_puts_an_mtp_head_after_any_number_of_layers(tmp_path):
    text = (ROOT / "data/shapes/qwen3.5-35b-a3b.yaml").read_text().replace("248320", "512")
    for old, new in (("count: 256", "count: 8"), (", 256]", ", 8]")):
        text = text.replace(old, new)
    (tmp_path / "s.yaml").write_text(text)
    model = tmp_path / "m.gguf"
    succeed("synth", "--shape", tmp_path / "s.yaml", "--type", "q8_0", "--layers", 1, "-o", model)
    assert succeed("graph", "check", "-m", model).stderr == ""
    drafting = (
        "--speculate",
        "mtp",
        "--draft-length",
        1,
        "--prompt-ids",
        1,
        "-n",
        2,
        "--ignore-eos",
    )
    assert run_json("-m", model, *drafting)["speculation"]["drafted"] == 1
