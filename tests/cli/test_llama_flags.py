"""llama.cpp's flags, and the ways in which people hand over a prompt."""

import subprocess

import pytest
from gguf_file import Gguf
from program import PROGRAM, TINY, call, emulated, refuse, run_json, succeed
from prompts import CHATML, prompt_text

RUN = ("-m", CHATML, "-p", "U", "--seed", 1, "-n", 3)


def outcome(*arguments):
    result = run_json(*RUN, *arguments)
    del result["timings"]
    return result


@pytest.mark.parametrize(
    ("theirs", "ours"),
    [
        ("--ctx-size 77", "-c 77"),
        ("--ctx_size=77", "-c 77"),
        ("--n-predict 2", "-n 2"),
        ("--threads 1", "-t 1"),
        ("--temp 0.25", "--temperature 0.25"),
        ("--top_k 3", "--top-k 3"),
        ("-sys S", "--system S"),
        ("-s 9", "--seed 9"),
        ("-no-cnv", "--raw"),
        ("-ctk q8_0 -ctv q8_0", "--kv-type q8_0"),
        ("-r x", "--stop x"),
        ("-b 8 -ub 2", "-b 2"),
    ],
)
def test_a_flag_has_llama_cpps_meaning(theirs, ours):
    assert outcome(*theirs.split()) == outcome(*ours.split()) != outcome()


@pytest.mark.parametrize(
    "flags",
    [
        "-fa on",
        "-fa",
        "--jinja -ngl 99",
        "-ctk f16",
        "--cpu-moe",
        "-t -1",
        "-dev none",
        "--mirostat 0",
    ],
)
def test_what_always_happens_is_accepted(flags):
    assert outcome(*flags.split())["tokens"] == outcome()["tokens"]


@pytest.mark.parametrize(
    ("flags", "hint"),
    [
        ("-ctk q4_0", "f16 or q8_0"),
        ("-fa off", "always tiled"),
        ("-ot exps=CPU", "--cpu-moe"),
        ("-cnv", "chat"),
        ("-tb 2", "-t sets"),
        ("-ngl many", "number of layers"),
        ("-hx", "unknown option"),
        ("--mirostat 2", "samplers here"),
        ("-n -2", "or -1"),
        ("model.gguf", "-m names a model"),
        ("-hf", "needs a value"),
    ],
)
def test_the_rest_get_a_hint(flags, hint):
    assert hint in refuse("run", *RUN, *flags.split(), status=2)


def test_a_value_that_looks_like_a_flag_stays_a_value():
    assert "user\n-ngl<" in prompt_text(CHATML, "-p", "-ngl")


@pytest.mark.slow
def test_special_numbers():
    whole = Gguf.read(CHATML).metadata["qwen3moe.context_length"][1]
    assert outcome("-c", 0)["setup"]["options"]["context"] == whole
    endless = outcome("-n", -1, "-c", 300, "--ignore-eos")
    assert (endless["finish_reason"], len(endless["tokens"]) > 256) == ("context", True)
    assert len({run_json("-n", 0, "--seed", -1)["seed"] for _ in range(2)}) == 2


@pytest.mark.slow
def test_ngl_and_cpu_moe_limit_the_gpu():
    def setup(*flags):
        return run_json("-m", TINY, "-p", "U", "-n", 1, *flags, **emulated())["setup"]

    def info(*flags):
        text = succeed("info", "-m", TINY, *flags, **emulated()).stdout
        return text.split("\nrun\n")[1]

    assert setup("-ngl", 99)["gpu_layers"] == setup()["gpu_layers"] == [2]
    assert setup("-ngl", 1)["gpu_layers"] == [1]
    assert setup("-ngl", 0)["gpu_layers"] == []
    assert [setup(*flag)["options"]["n_cpu_moe"] for flag in ([], ["--cpu-moe"])] == [0, 2]
    assert info("--cpu-moe") == info("-ncmoe", 2)
    assert len({info(), info("-ncmoe", 1), info("--cpu-moe")}) == 3


def test_a_pipe_is_the_prompt_when_there_is_no_other():
    assert prompt_text(CHATML, stdin=b"question") == prompt_text(CHATML, "-p", "question")


@pytest.mark.slow
def test_p_and_f_are_joined_and_p_alone_leaves_standard_input(tmp_path):
    path = tmp_path / "doc.txt"
    path.write_text("doc")
    assert prompt_text(CHATML, "-f", path, "-p", "Sum") == prompt_text(CHATML, "-p", "Sum\n\ndoc")
    with path.open() as file:
        result = subprocess.run(
            [PROGRAM, "run", *map(str, RUN)], stdin=file, capture_output=True, check=True
        )
        assert file.read() == "doc"
    assert b"add -f -" in result.stderr
    assert "only one option" in refuse("run", "-m", CHATML, "-p", "-", "--messages", "-", status=2)


def test_a_cut_reply_gets_a_notice():
    assert "limit of 3 tokens, which -n sets" in succeed("run", *RUN, "--ignore-eos").stderr


def test_chat_sends_no_unknown_command_and_fails_when_a_script_fills_the_context():
    result = succeed("chat", "-m", CHATML, stdin=b"/bye\n")
    assert ("/bye is no command" in result.stderr, result.stdout) == (True, "")
    assert call("chat", "-m", CHATML, "-c", 16, stdin=b"word " * 40).returncode == 1
