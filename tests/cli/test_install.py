"""What `make install` leaves, used with nothing of the build."""

import os
import re
import shlex

import pytest
from program import BUILD, ROOT, call, run_json, succeed


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    folder = tmp_path_factory.mktemp("prefix")
    install = ("-C", BUILD, "install", f"prefix={folder}", "DESTDIR=")
    succeed(*install, program="make", env={"MAKEFLAGS": ""})
    return folder


@pytest.fixture
def own_starpu(prefix):
    folder = prefix / "lib/moe-sched"
    if not folder.exists():
        pytest.skip("this build's StarPU is the system's")
    return folder


def test_the_program_finds_its_own_files(prefix, tmp_path):
    text = succeed("info", program=prefix / "bin/moe-sched", cwd=tmp_path).stdout
    assert f"{prefix}/share/moe-sched/demo/demo.gguf" in text
    assert f"{prefix}/share/moe-sched/graphs/qwen2moe.yaml" in text
    assert (prefix / "share/moe-sched/yaml/graph.schema.json").exists()


def test_the_manual_is_whole_and_its_links_hold(prefix):
    manual = prefix / "share/doc/moe-sched"
    for page in [ROOT / "README.md", *ROOT.glob("doc/*.md")]:
        copy = manual / page.relative_to(ROOT)
        for target in re.findall(r"\]\((?!https:)([^)#]+)", copy.read_text()):
            assert (copy.parent / target).exists(), (page, target)


def test_each_link_to_a_heading_finds_it():
    def anchors(page):
        headings = re.findall(r"(?m)^#+ (.*)", page.read_text())
        return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}

    for page in [ROOT / "README.md", *ROOT.glob("doc/*.md")]:
        for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#([^)]+)", page.read_text()):
            assert anchor in anchors(page.parent / target if target else page), (page, anchor)


@pytest.mark.usefixtures("own_starpu")
def test_the_demo_runs_quietly_with_the_checkout_gone(prefix, tmp_path):
    if call("-rm", "true", program="unshare").returncode != 0:
        pytest.skip("mount namespaces cannot be made here")
    hide = ("-rm", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', ROOT)
    run = (prefix / "bin/moe-sched", "run", "--graph", "qwen2moe.yaml", "-n", 5, "--seed", 1)
    env = {"STARPU_PERF_MODEL_DIR": str(tmp_path)}
    result = succeed(*hide, *run, program="unshare", cwd=tmp_path, env=env)
    assert result.stdout == succeed(*run[1:]).stdout
    assert len(result.stderr.splitlines()) == 3, result.stderr


def test_no_installed_file_looks_for_libraries_in_the_build(prefix, own_starpu):
    programs = [prefix / "bin/moe-sched", prefix / "lib/libmoesched.so.1"]
    for file in programs + list(own_starpu.iterdir()):
        assert ".deps" not in succeed("--dynamic", file, program="readelf").stdout, file
        assert "not found" not in succeed(file, program="ldd").stdout, file


def build_example(name, prefix, tmp_path):
    env = {"PKG_CONFIG_PATH": str(prefix / "lib/pkgconfig")}
    flags = succeed("--cflags", "--libs", "moesched", program="pkg-config", env=env).stdout
    example = tmp_path / name
    source = prefix / f"share/doc/moe-sched/examples/{name}.c"
    extra = shlex.split(os.environ.get("MOE_TEST_CFLAGS", ""))
    succeed("-Wall", "-Werror", *extra, source, *shlex.split(flags), "-o", example, program="cc")
    return example


@pytest.mark.slow
def test_the_parallel_example_gives_each_text_the_reply_that_it_gets_alone(prefix, tmp_path):
    texts = ["She was", "It is a truth", "She was"]
    result = succeed(*texts, program=build_example("parallel", prefix, tmp_path), cwd=tmp_path)
    alone = [run_json("-p", text, "-n", 32, "--temperature", 0)["text"] for text in texts]
    assert result.stdout == "".join(f"{text}\n---\n" for text in alone)
    assert result.stderr == ""


def test_the_example_builds_against_it(prefix, tmp_path):
    example = build_example("generate", prefix, tmp_path)
    result = succeed("She was", program=example, cwd=tmp_path)
    assert result.stdout == run_json("-p", "She was", "-n", 32, "--temperature", 0)["text"]
    assert result.stderr == ""
    failure = call("a", "missing.gguf", program=example)
    assert (failure.returncode, failure.stderr.count("\n")) == (1, 1)


def test_the_library_exports_just_the_header_and_neither_prints_nor_exits(prefix):
    library = prefix / "lib/libmoesched.so"
    symbols = [line.split() for line in succeed("-D", library, program="nm").stdout.splitlines()]
    header = (prefix / "include/moe_sched.h").read_text()
    declared = set(re.findall(r"(moe_\w+)\(", header)) - {"moe_logits_fn"}
    assert {symbol[2] for symbol in symbols if symbol[-2] not in "Uw"} == declared
    assert "[libmoesched.so.1]" in succeed("--dynamic", library, program="readelf").stdout
    used = {symbol[-1].split("@")[0] for symbol in symbols}
    assert used & {"exit", "_exit", "stdout", "stderr", "printf", "puts", "perror"} == set()


def test_the_man_page_and_the_completion_know_the_options(prefix):
    page = (prefix / "share/man/man1/moe-sched.1").read_text()
    assert ".SS chat" in page
    assert ".B \\-\\-plan\n" in page
    assert ".B \\-\\-gpu\\-memory SIZE\n" in page
    script = """. "$1"; shift; COMP_WORDS=("$@") COMP_CWORD=$(($# - 1)); _moe_sched "$1"
                echo "${COMPREPLY[*]}" """
    files = (prefix / "share/bash-completion/completions/moe-sched", prefix / "bin/moe-sched")
    for words, expected in (
        ("ch", "chat"),
        ("run --gpu", "--gpu-layers --gpu-memory"),
        ("run --fuse of", "off"),
        ("graph dot --plan", "--plan"),
        ("run --graph qwen2m", "qwen2moe.yaml"),
        ("synth --shape gpt", "gpt-oss-20b"),
        ("run -m gr", ""),
    ):
        assert (
            succeed("-c", script, "-", *files, *words.split(), program="bash").stdout
            == expected + "\n"
        )
