"""What was written against a release keeps working. Each folder here is one release, unchanged."""

import json
import os
import re
import shlex
from pathlib import Path

import pytest
import record
from program import (
    EXPORTED,
    PROGRAM,
    ROOT,
    TINY,
    architecture,
    assert_same_bits,
    logits,
    run_json,
    succeed,
)

RELEASES = [header.parent for header in Path(__file__).parent.glob("*/moe_sched.h")]
LIBRARY = Path(PROGRAM).parent / "libmoesched.so.0"


@pytest.fixture(params=RELEASES, ids=lambda folder: folder.name)
def release(request):
    return request.param


def declarations(header):
    """Whole structs, enums, macros and prototypes, without their comments and layout."""
    text = re.sub(r"(?s)/\*.*?\*/", "", header.read_text())
    found = re.findall(r"(?m)^#define .*|^(?!extern)\w[^;{]*(?:\{[^}]*?\};|\{(?s:.*?)^\};|;)", text)
    return {" ".join(declaration.split()) for declaration in found}


def functions(header):
    return set(re.findall(r"(moe_\w+)\(", " ".join(declarations(header)))) - {"moe_logits_fn"}


def test_every_declaration_stands_as_it_was(release):
    released = declarations(release / "moe_sched.h")
    assert any("rank_uses[MOE_MAX_RANKS]; };" in declaration for declaration in released)
    assert released - declarations(ROOT / "include/moe_sched.h") == set()


def test_a_version_of_the_symbols_holds_just_the_releases_functions(release):
    versions = {}
    for name, version in re.findall(
        r" T (\w+)@@(\S+)", succeed("-D", LIBRARY, program="nm").stdout
    ):
        versions.setdefault(version, set()).add(name)
    assert functions(release / "moe_sched.h") in versions.values()


def test_a_program_that_was_linked_with_the_release_runs(release, tmp_path):
    """A stand-in has the release's name and symbols, which had no versions."""
    stand_in, program = tmp_path / "libmoesched.so", tmp_path / "program"
    source = "".join(f"void {name}(void) {{}}\n" for name in functions(release / "moe_sched.h"))
    shared = ("-shared", "-fPIC", "-Wl,-soname,libmoesched.so.0", "-o", stand_in)
    succeed(*shared, "-xc", "-", program="cc", stdin=source.encode())
    extra = shlex.split(os.environ.get("MOE_TEST_CFLAGS", ""))
    succeed(*extra, release / "program.c", stand_in, "-o", program, program="cc")
    lines = succeed(program=program, env={"LD_LIBRARY_PATH": str(LIBRARY.parent)}).stdout
    expected = run_json("-p", "It is a truth", "-n", 12, "--temperature", 0)["tokens"]
    assert [list(map(int, line.split())) for line in lines.splitlines()] == [expected] * 2


def test_every_flag_is_still_taken(release):
    assert set((release / "flags.txt").read_text().splitlines()) - record.flags(PROGRAM) == set()


def test_every_json_field_is_still_given(release):
    released = set((release / "fields.txt").read_text().splitlines())
    assert released - record.fields(PROGRAM, release) == set()


@pytest.mark.parametrize("model", [TINY, *map(architecture, EXPORTED)], ids=lambda m: m.stem)
def test_its_graphs_give_the_same_bits(model, release):
    env = {"MOE_SCHED_GRAPH_PATH": str(release / "graphs")}
    assert str(release) in succeed("info", "-m", model, env=env).stdout
    ids = range(5, 25)
    assert_same_bits(logits(model, ids=ids, env=env), logits(model, ids=ids))


def test_its_other_files_open(release, tmp_path):
    succeed("graph", "check", release / "graphs/qmoe.yaml")
    succeed("synth", "--shape", release / "shape.yaml", "--layers", 2, "-o", tmp_path / "m.gguf")
    reply = run_json("-m", tmp_path / "m.gguf", "--prompt-ids", 1, "-n", 2, "--ignore-eos")
    assert len(reply["tokens"]) == 2
    decoded = (release / "routing.csv").read_text().count("decode")
    replay = json.loads(succeed("replay", release / "routing.csv", "--json").stdout)
    counts = replay[0]["decode"]
    assert counts["hits"] + counts["misses"] == decoded
