"""What is past a limit of doc/limits.md is refused by a process with little memory and time."""

import resource
import struct

import gguf_file as gguf
import pytest
import yaml
from gguf_file import Gguf, pack
from program import GRAPH, PROGRAM, TINY, read_yaml, refuse, succeed, write_yaml

GIB = 1 << 30


def confine():
    resource.setrlimit(resource.RLIMIT_DATA, (GIB // 2, GIB // 2))
    resource.setrlimit(resource.RLIMIT_CPU, (20, 20))


def refusal(*arguments, **options):
    return refuse(*arguments, preexec_fn=confine, **options)


def sparse(path, head, size):
    with path.open("wb") as file:
        file.write(head)
        file.truncate(size)
    return path


def graph_with(stages=0, layers=2, **params):
    graph = read_yaml(GRAPH)
    graph["params"] |= params
    graph["layer"]["repeat"] = layers
    graph["layer"]["stages"] |= {f"s{i}": {"op": "combine", "in": "x"} for i in range(stages)}
    return yaml.safe_dump(graph)


LAUGHS = "a0: &a0 [x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 9)}]\n" for i in range(1, 30)
)
GRAPHS = {
    "at most 1048576 bytes": "#" * (2 << 20),
    "nested more than 32": "[" * 100000,
    "over 100000 nodes once aliases": LAUGHS,
    "over 100000 nodes once": f"a: &a {'x' * 500000}\nb: [{'{*a : 1},' * 30000}]",
    "over 1024 anchors": "".join(f"- &a{i} x\n" for i in range(1025)),
    "1 to 100 bytes": graph_with(**{"p" * 101: 1}),
    "parameters; the most is 1024": graph_with(**{f"p{i}": 1 for i in range(1024)}),
    "over 32 parameters deep": graph_with(**{f"p{i}": f"$p{i + 1}" for i in range(999)}, p999=1),
    "section; the most is 1024": graph_with(stages=1024),
    "from 1 to 4096": graph_with(layers=4097),
}


@pytest.mark.parametrize("cause", GRAPHS)
def test_a_graph(cause, tmp_path):
    (tmp_path / "g.yaml").write_text(GRAPHS[cause])
    assert cause in refusal("graph", "check", tmp_path / "g.yaml", "-m", TINY)


def test_too_many_stages_in_all(tmp_path):
    graph = yaml.safe_load(graph_with(layers=4096))
    stages = graph["layer"]["stages"]
    stages |= {f"s{i + 1}": {"op": "combine", "in": f"s{i}" if i else "mix"} for i in range(30)}
    graph["layer"]["next"]["x"] = "s30"
    write_yaml(tmp_path / "g.yaml", graph)
    assert "the most is 100000" in refusal("graph", "check", tmp_path / "g.yaml", "-m", TINY)


def header(tensors, keys):
    return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys)


KEY = header(0, 1) + pack(gguf.STRING, "k")
MODELS = {
    "tensors": (header(2**20 + 1, 0), "the most of each is 1048576"),
    "keys": (header(0, 2**20 + 1), "the most of each is 1048576"),
    "a name": (header(0, 1) + pack(gguf.U64, 65536) + b"k" * 65536, "at most 65535 bytes"),
    "a string": (KEY + struct.pack("<IQ", gguf.STRING, 8 * GIB), "the most is 268435456"),
    "a list": (KEY + struct.pack("<IIQ", gguf.ARRAY, gguf.STRING, GIB), "the most is 268435456"),
    "nesting": (
        KEY + pack(gguf.U32, gguf.ARRAY) + struct.pack("<IQ", gguf.ARRAY, 1) * 99,
        "8 deep",
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model(name, tmp_path):
    head, cause = MODELS[name]
    assert cause in refusal("info", "-m", sparse(tmp_path / "m.gguf", head, 9 * GIB))


def test_a_parameter_cannot_be_a_list_longer_than_the_layers(tmp_path):
    model = Gguf.read(TINY)
    model.metadata["qwen2moe.expert_used_count"] = gguf.ARRAY, (gguf.U8, [2] * 4097)
    assert "expert_used_count" in refusal("info", "-m", model.write(tmp_path / "m.gguf"))


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (struct.pack("<Q", 8 * GIB) + b"{", "the most is 4194304"),
        (struct.pack("<Q", 1 << 20) + b'{"a":' + b"[" * 100000, "depth"),
        (struct.pack("<Q", 4200000 // 2) + b'{"a":[' + b"{}," * 699997 + b"1]}", "needs a dtype"),
    ],
    ids=["long", "deep", "many"],
)
def test_a_file_of_tensors(head, cause, tmp_path):
    path = sparse(tmp_path / "in.safetensors", head, 9 * GIB)
    assert cause in refusal("apply", "-g", "qmoe", "--tensors", path, "-o", tmp_path / "out")


@pytest.mark.parametrize("command", ["run", "tokenize", "perplexity"])
def test_an_endless_text(command):
    assert "at most 33554432 bytes" in refusal(command, "-f", "/dev/zero")


def test_an_endless_message():
    assert (
        "at most 33554432 bytes"
        in succeed(
            "-c",
            '"$0" chat </dev/zero 2>&1; [ $? = 1 ]',
            PROGRAM,
            program="sh",
            preexec_fn=confine,
        ).stdout
    )


@pytest.mark.slow
def test_a_prompt_far_longer_than_the_context(tmp_path):
    (tmp_path / "p.txt").write_text("It is a truth. " * 500000)
    assert "but the context holds" in refusal("run", "-f", tmp_path / "p.txt")


def test_an_endless_graph():
    assert "at most" in refusal("graph", "check", "/dev/zero")
