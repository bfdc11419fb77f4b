"""The graph file is the program, and its errors say where and why."""

import functools
import json
import re
import subprocess
import sys

import jsonschema
import numpy as np
import pytest
import yaml
from gguf_file import Gguf
from program import (
    GRAPH,
    PROGRAM,
    ROOT,
    TINY,
    assert_agrees,
    assert_same_bits,
    json_of,
    logits,
    refuse,
    succeed,
)

TEXT = GRAPH.read_text()
SCHEMA = ROOT / "yaml/graph.schema.json"


@functools.cache
def usual():
    return logits(TINY)


@pytest.fixture
def save(tmp_path):
    def write(graph, encoding="utf-8"):
        text = graph if isinstance(graph, str) else yaml.safe_dump(graph, sort_keys=False)
        (tmp_path / "g.yaml").write_bytes(text.encode(encoding))
        return tmp_path / "g.yaml"

    return write


def changed(old, new):
    assert old in TEXT
    return TEXT.replace(old, new, 1)


def test_deleting_the_shared_expert_removes_it(save, tmp_path):
    graph = yaml.safe_load(TEXT)
    del graph["layer"]["stages"]["shared"]
    graph["layer"]["stages"]["mix"]["in"].remove("shared")
    assert refuse("graph", "check", save(graph), "-m", TINY).count("_shexp.weight") == 8
    graph["ignore"] = {"tensors": ["*_shexp.*"]}
    model = Gguf.read(TINY)
    for layer in range(2):
        model.tensors[f"blk.{layer}.ffn_down_shexp.weight"][:] = 0
    ours = logits(TINY, "-g", save(graph))
    np.testing.assert_array_equal(ours, logits(model.write(tmp_path / "m.gguf")))
    assert not np.array_equal(ours, usual())


def test_renaming_and_reordering_stages_changes_nothing(save):
    def rename(names):
        return [rename(n) for n in names] if isinstance(names, list) else f"<{names[::-1]} é>"

    def rewrite(stages):
        return {
            rename(name): {k: rename(v) if k in {"in", "residual"} else v for k, v in stage.items()}
            for name, stage in reversed(stages.items())
        }

    graph = yaml.safe_load(TEXT)
    graph["input"], graph["output"] = rewrite(graph["input"]), rewrite(graph["output"])
    graph["layer"] |= {
        "stages": rewrite(graph["layer"]["stages"]),
        "next": {rename("x"): rename("mix")},
    }
    assert_same_bits(logits(TINY, "-g", save(dict(reversed(graph.items())))), usual())


def test_adjacent_rope_pairs_are_a_permutation_of_halves(save, tmp_path):
    model = Gguf.read(TINY)
    for name, values in model.tensors.items():
        if "attn_q" in name or "attn_k" in name:
            heads = values.reshape(-1, 2, 8, *values.shape[1:])
            model.tensors[name] = heads.swapaxes(1, 2).reshape(values.shape)
    ours = logits(model.write(tmp_path / "m.gguf"), "-g", save(changed("halves", "adjacent")))
    assert_agrees(ours, usual(), 0.0005)


SAME_PLAN = {
    "crlf": TEXT.replace("\n", "\r\n"),
    "byte-order mark": "\ufeff" + TEXT,
    "document marks": f"---\n{TEXT}...\n---\n",
    "flow style": json.dumps(yaml.safe_load(TEXT)),
    "quoted number": changed("top_k: $top_k", "top_k: '2'"),
    "capital boolean": changed("normalize: false", "normalize: False"),
    "exponent": TEXT.replace("$eps", "1e-6"),
    "plain parameter": changed("{key: expert_used_count}", "2"),
    "merge key": changed("attn_norm: {op", "attn_norm: &norm {op").replace(
        "{op: rmsnorm, in: attention, weight: ffn_norm, eps: $eps}",
        "{in: attention, <<: *norm, weight: ffn_norm}",
    ),
    "after": changed("op: shared_expert", "op: shared_expert\n      after: [routed, x]"),
    "priority": changed("op: shared_expert", "op: shared_expert\n      priority: 99"),
    "schedule": changed(
        "batch_size: auto, pipeline_depth: auto", "batch_size: 9, pipeline_depth: 4"
    ),
}


@pytest.mark.parametrize("name", SAME_PLAN)
def test_other_ways_to_write_it(name, save):
    assert SAME_PLAN[name] != TEXT
    assert_same_bits(logits(TINY, "-g", save(SAME_PLAN[name])), usual())


def test_utf16(save):
    assert_same_bits(logits(TINY, "-g", save(TEXT, "utf-16")), usual())


def test_flags_override_the_schedule(save):
    graph = save(SAME_PLAN["schedule"])
    shown = " ".join(succeed("info", "-g", graph, "--pipeline-depth", 1).stdout.split())
    assert "batch size 9 pipeline depth 1" in shown


# What to replace, its replacement with ^ at the place to blame, and what the message must say.
MISTAKES = [
    ("op: router", "op: ^ruoter", "unknown op 'ruoter'; did you mean 'router'?"),
    ("residual: x", "^residaul: x", "did you mean 'residual'?"),
    ("pairs: halves", "^pair: halves", "did you mean 'pairs'?"),
    ("pairs: halves", "pairs: ^half", "one of halves, adjacent"),
    ("repeat:", "^repeats:", "did you mean 'repeat'?"),
    ("in: ffn_norm", "in: ^ffn_nrom", "did you mean 'ffn_norm'?"),
    ("[ffn_up_exps,", "[^ffn_up_exp,", "did you mean 'ffn_up_exps'?"),
    ("heads: $heads", "heads: ^$head", "did you mean 'heads'?"),
    ("{x: mix}", "{x: ^mixx}", "did you mean 'mix'?"),
    ("{x: mix}", "{x: ^router}", "gives routing"),
    ("      residual: x", "      residual: x\n      ^residual: x", "duplicate key 'residual'"),
    ("in: attn_norm", "in: ^attention", "a cycle: 'attention' needs 'attention'"),
    ("in: [ffn_norm, group]", "in: [ffn_norm, ^router]", "needs groups"),
    ("in: [ffn_norm, group]", "in: ^ffn_norm", "takes 2 names"),
    ("group:    {op: group, in: router}", "^group: {op: group}", "needs the key 'in'"),
    ("group:    {op: group, in: router}", "group: ^group", "must be a map"),
    (
        "norm:   {op: rmsnorm, in: x, weight: output_norm",
        "^norm: {op: rmsnorm, in: x, weight: output",
        "[64, 301]",
    ),
    ("      heads:", "^\theads:", "tab"),
    ("top_k: $top_k", "top_k: ^1.5", "whole number"),
    ("default: $heads", "default: ^$nothing", "unknown parameter"),
    ("{key: block_count}", "{key: ^blocks}", "no key 'qwen2moe.blocks'"),
    ("{key: block_count}", "^$layers", "depends on itself"),
    ("version: 1", "version: ^2", "version '2' is not supported"),
    ("architecture: qwen2moe", "architecture: ^llama", "is 'qwen2moe'"),
    ("splitter: qwen2", "splitter: ^words", "pretokenizers.yaml lists"),
    (
        "splitter: qwen2",
        "chat: ^{user: $text, assistant: $text}",
        "or give one with --chat-template",
    ),
    ("in: router}", "in: ^*nowhere}", "anchor"),
    ("logits: {op: linear, in: norm, ", "^logits: {op: combine, in: norm} #", "must give a logit"),
    ("{routing: auto}", "{routing: ^gpu}", "one of auto, device, host, dense"),
    ("  logits:", "  ^extra: {op: combine, in: x}\n  logits:", "either could be the logits"),
]


@pytest.mark.parametrize(("old", "new", "cause"), MISTAKES, ids=[m[2] for m in MISTAKES])
def test_a_mistake_is_placed_and_explained(old, new, cause, save):
    before, after = changed(old, new).split("^")
    path = save(before + after)
    message = refuse("graph", "check", path, "-m", TINY)
    lines = before.split("\n")
    assert f"{path}:{len(lines)}:{len(lines[-1]) + 1}: " in message
    assert cause in message


def test_flags_override_the_graphs_routing(save):
    info = ("info", "-g", save(changed("decode:  {routing: auto}", "decode: {routing: host}")))
    assert "prefill device, decode host" in succeed(*info).stdout
    assert "prefill dense, decode host" in succeed(*info, "--routing", "prefill=dense").stdout
    assert "prefill device, decode device" in succeed(*info, "--routing", "device").stdout


def test_a_parameter_may_be_auto(save):
    graph = yaml.safe_load(changed("batch_size: auto", "batch_size: $chunk"))
    graph["params"]["chunk"] = "auto"
    info = ("info", "-g", save(graph))
    assert "batch size       512" in succeed(*info).stdout
    assert "batch size       9" in succeed(*info, "--set", "chunk=9").stdout


def test_a_cycle_is_spelt_out_without_a_model(save):
    message = refuse(
        "graph", "check", save(changed("in: x, weight: attn_norm", "in: mix, weight: w"))
    )
    assert "'attn_norm' needs 'mix' needs 'attention' needs 'attn_norm'" in message


HOSTILE = {
    "empty": "",
    "must be a map": "just words",
    "anchor": "a: &a [*a]",
    "second document": f"{TEXT}---\n{TEXT}",
    "control characters": "version: \x01",
    ":2:2: a no-break space": "params:\n \xa0a: 1",
    "UTF-16 with no mark": "\0".join("version: 1\n"),
}


@pytest.mark.parametrize("cause", HOSTILE)
def test_what_is_no_graph_is_refused(cause, save):
    assert cause in refuse("graph", "check", save(HOSTILE[cause]))


@pytest.mark.parametrize(
    ("setting", "status", "cause"),
    [
        ("topk=2", 2, "did you mean 'top_k'?"),
        ("top_k", 2, "NAME=VALUE"),
        ("top_k=0", 2, "from 1 to"),
        ("top_k=nan", 2, "whole number"),
        ("top_k=7", 1, "only 6 experts"),
        ("heads=3", 1, "not a multiple"),
        ("layers=3", 1, "no tensor 'blk.2."),
    ],
)
def test_a_bad_setting_is_refused(setting, status, cause):
    assert cause in refuse("run", "-m", TINY, "-p", "a", "--set", setting, status=status)


def test_the_schema_is_current_and_tells_good_from_bad():
    tool = [sys.executable, ROOT / "tools/make_schema.py", PROGRAM]
    assert subprocess.check_output(tool, text=True) == SCHEMA.read_text()
    validator = jsonschema.Draft7Validator(json.loads(SCHEMA.read_text()))
    installed = [path.read_text() for path in GRAPH.parent.iterdir()]
    for text in (*installed, *SAME_PLAN.values()):
        validator.validate(next(yaml.safe_load_all(text)))
    for old, new, _ in MISTAKES[:5]:
        assert not validator.is_valid(yaml.safe_load(changed(old, new.replace("^", ""))))


def test_the_manual_lists_every_op_and_key():
    manual = (ROOT / "doc/graphs.md").read_text()
    for op in json_of("graph", "ops", "--json"):
        assert f"{op['name']} -> {op['result']}" in succeed("graph", "ops").stdout
        row = next(line for line in manual.splitlines() if line.startswith(f"| `{op['name']}`"))
        for link in re.findall(r"\(#([\w-]+)\)", row):
            row += manual.split(f"### {link.replace('-', ' ').capitalize()}")[1].split("\n#")[0]
        if "as for attention" in row:
            row += manual.split("### Attention")[1].split("\n#")[0]
        assert all(f"`{key['key']}`" in row for key in op["keys"])
