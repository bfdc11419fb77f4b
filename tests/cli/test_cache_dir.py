"""The prefix cache on disk spares a later process its prompt, and never changes an answer."""

import functools
import json
import os
import random
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from gguf_file import Gguf
from program import (
    DEMO,
    FIXTURES,
    PROGRAM,
    TINY,
    architecture,
    emulated,
    launch,
    listed,
    needs_mpi,
    on_ranks,
    refuse,
    run_json,
    succeed,
)
from server import COMPLETIONS, PAGE, serving, started

LENGTH, SAVED = 600, 576  # a prompt's tokens, and those in its full blocks
KINDS = ["qwen3moe", "gpt-oss", "gemma4", "deepseek2", "qwen3next", "granitehybrid", "lfm2moe"]


def prompt(seed, length=LENGTH):
    return random.Random(seed).choices(range(20, 250), k=length)


def request(model, seed=0):
    """Log-probabilities are printed exactly, so they show a changed bit of the logits."""
    reply = ("-n", 4, "--ignore-eos", "--temperature", 0, "--logprobs", 20)
    return ("run", "--json", "-m", model, "--prompt-ids", listed(prompt(seed)), *reply)


def read_answer(result):
    assert result.returncode == 0, result.stderr
    answer = json.loads(result.stdout)
    return answer["logprobs"], answer["cached_tokens"]


def ask(model, *arguments, seed=0, **options):
    return read_answer(succeed(*request(model, seed), *arguments, **options))


@functools.cache
def right_answer(model, seed=0):
    return ask(model, seed=seed)[0]


def pages(folder):
    return sorted(folder.glob("*/*.page"))


def bytes_in(folder):
    return sum(path.lstat().st_size for path in folder.glob("*/*"))


@pytest.mark.parametrize("name", KINDS)
def test_a_later_run_computes_only_the_last_block(name, tmp_path):
    model, cache = architecture(name), ("--cache-dir", tmp_path / "new/cache")
    assert ask(model, *cache) == (right_answer(model), 0)
    assert ask(model, *cache, "-b", 7, "-t", 1, "-c", 700) == (right_answer(model), SAVED)


@pytest.mark.slow
@pytest.mark.parametrize("name", KINDS)
def test_a_gpu_has_entries_of_its_own(name, tmp_path):
    model, cache = architecture(name), ("--cache-dir", tmp_path)
    ask(model, *cache)
    first, cached = ask(model, *cache, **emulated())
    assert cached == 0
    assert ask(model, *cache, **emulated()) == (first, SAVED)


@pytest.mark.slow
def test_layers_on_both_devices_come_back(tmp_path):
    asked = (DEMO, "--cache-dir", tmp_path, "-ngl", 2)
    first, _ = ask(*asked, **emulated())
    assert ask(*asked, **emulated()) == (first, SAVED)


def test_an_mtp_head_guesses_as_well_after_a_restart(tmp_path):
    model = next(iter(sorted(FIXTURES.glob("heads/*.gguf"))))
    asked = (*request(model), "--cache-dir", tmp_path, "--speculate", "mtp", "--draft-length", 2)
    heads = [tmp_path / "first.npy", tmp_path / "second.npy"]
    answers = [read_answer(succeed(*asked, "--head-logits", path)) for path in heads]
    assert answers == [(right_answer(model), 0), (right_answer(model), SAVED)]
    assert heads[0].read_bytes() == heads[1].read_bytes()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["qwen3moe", "gpt-oss", "qwen3next"])
def test_each_rank_saves_its_own_layers(name, tmp_path):
    model, folders = architecture(name), [tmp_path / "0", tmp_path / "1"]

    def ask_ranks():
        return read_answer(on_ranks(*[(*request(model), "--cache-dir", it) for it in folders]))

    assert ask_ranks() == (right_answer(model), 0)
    assert ask_ranks() == (right_answer(model), SAVED)
    shutil.rmtree(folders[1])
    assert ask_ranks() == (right_answer(model), 0)
    assert ask_ranks() == (right_answer(model), SAVED)
    differing = on_ranks((*request(model), "--cache-dir", folders[0]), request(model))
    assert "--cache-dir is not the same as rank 0's" in differing.stderr


@pytest.mark.parametrize(
    "change",
    [
        {"arguments": ("--kv-type", "q8_0")},
        {"arguments": ("--set", "layers=1")},
        {"arguments": ("--set", "top_k=1")},
        {"env": {"MOE_SCHED_ISA": "scalar"}},
    ],
    ids=["kv-type", "layers", "parameter", "kernels"],
)
def test_what_can_change_a_bit_is_a_miss(change, tmp_path):
    ask(TINY, "--cache-dir", tmp_path)
    other = functools.partial(ask, TINY, *change.get("arguments", ()), env=change.get("env"))
    assert other("--cache-dir", tmp_path) == other()


def test_another_model_under_the_same_name_and_time_is_a_miss(tmp_path):
    """The change lies between the samples that are read of a file."""
    path, cache = tmp_path / "m.gguf", ("--cache-dir", tmp_path / "cache")
    model = Gguf.read(TINY)
    model.write(path)
    with path.open("ab") as file:
        file.write(b"\1" * (64 << 20))
    before = path.stat()
    first, _ = ask(path, *cache)
    weights = model.tensors["blk.0.attn_k.weight"].tobytes()
    with path.open("r+b") as file:
        at = file.read(1 << 20).index(weights)
        assert at % (before.st_size // 256) > 16 << 10
        file.seek(at)
        file.write(bytes(256))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    second = ask(path, *cache)
    assert second == ask(path)
    assert second[0] != first


def damage(folder, chance):
    path, other = chance.choice(sorted(folder.glob("*/*"))), chance.choice(pages(folder))
    data, way = bytearray(other.read_bytes()), chance.randrange(5)
    if way == 0:
        data[chance.randrange(len(data))] ^= 1 << chance.randrange(8)
        other.write_bytes(data)
    elif way == 1:
        os.truncate(path, chance.randrange(path.stat().st_size + 1))
    elif way == 2:
        path.write_bytes(bytes(path.stat().st_size))
    elif way == 3:
        path.write_bytes(data)
    else:
        path.unlink()


@pytest.mark.parametrize("name", ["gpt-oss", "qwen3next"])
def test_damage_costs_only_a_miss_and_is_mended(name, tmp_path):
    model, cache, chance = architecture(name), ("--cache-dir", tmp_path), random.Random(name)
    ask(model, *cache)
    reused = set()
    for _ in range(20):
        damage(tmp_path, chance)
        answer, cached = ask(model, *cache)
        assert answer == right_answer(model)
        reused.add(cached)
    assert min(reused) < SAVED
    assert ask(model, *cache)[1] == SAVED


def test_one_run_mends_all_that_a_power_cut_has_left_blank(tmp_path):
    model, cache = architecture("gpt-oss"), ("--cache-dir", tmp_path)
    ask(model, *cache)
    for page in pages(tmp_path):
        page.write_bytes(bytes(page.stat().st_size))
    assert ask(model, *cache) == (right_answer(model), 0)
    assert ask(model, *cache) == (right_answer(model), SAVED)


def kill_while_saving(arguments, folder, seconds):
    """Returns whether the process was still running."""
    before = folder.stat().st_mtime_ns
    command = list(map(str, (PROGRAM, *arguments)))
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while folder.stat().st_mtime_ns == before and process.poll() is None:
            time.sleep(1e-4)
        time.sleep(seconds)
        process.kill()
    return process.returncode < 0


@pytest.mark.slow
def test_no_kill_changes_an_answer_or_overfills_the_folder(tmp_path):
    model, size, chance = architecture("qwen3next"), 1 << 20, random.Random(0)
    cache = ("--cache-dir", tmp_path, "--cache-size", size)
    ask(model, *cache, seed=100)
    own = pages(tmp_path)[0].parent
    kills = hits = 0
    for attempt in range(1000):
        seed = attempt % 12
        arguments = (*request(model, seed), *cache, "-b", 64)
        kills += kill_while_saving(arguments, own, chance.uniform(0, 0.01))
        assert bytes_in(tmp_path) <= size
        answer, cached = ask(model, *cache, seed=seed)
        assert answer == right_answer(model, seed)
        hits += cached > 0
        if kills == 200:
            break
    assert kills == 200
    assert hits > 0


def test_processes_share_a_folder_within_its_size(tmp_path):
    size = 1 << 20
    cache = ("--cache-dir", tmp_path, "--cache-size", size, "-t", 1)
    seeds = [seed // 2 for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda seed: ask(TINY, *cache, seed=seed)[0], seeds))
    assert answers == [right_answer(TINY, seed) for seed in seeds]
    assert size / 2 < bytes_in(tmp_path) <= size


def test_a_folder_that_is_too_small_keeps_a_prompts_start(tmp_path):
    ask(TINY, "--cache-dir", tmp_path / "all")
    cache = ("--cache-dir", tmp_path / "half", "--cache-size", bytes_in(tmp_path / "all") * 2 // 3)
    ask(TINY, *cache)
    answer, cached = ask(TINY, *cache)
    assert answer == right_answer(TINY)
    assert 2 * PAGE <= cached < SAVED


def test_a_page_that_cannot_be_saved_gives_one_warning(tmp_path):
    result = succeed(*request(TINY), "--cache-dir", tmp_path, "--cache-size", "1K")
    assert result.stderr.count("more than the cache's size") == 1
    assert read_answer(result) == (right_answer(TINY), 0)


def test_bad_options_are_refused(tmp_path):
    (tmp_path / "file").write_text("mine")
    assert "Not a directory" in refuse(*request(TINY), "--cache-dir", tmp_path / "file")
    assert "empty" in refuse(*request(TINY), "--cache-dir", "", status=2)
    assert "such as 500M" in refuse(*request(TINY), "--cache-size", "much", status=2)
    assert "$HOME" in refuse(*request(TINY), "--cache-dir=~/cache", status=2, cwd=tmp_path)
    assert "no folder is named" in succeed(*request(TINY), "--cache-size", "1G").stderr
    assert not run_json("-p", "a", "-n", 1)["setup"]["features"]["prefixes_on_disk"]


def complete(server, seed, key="a", **fields):
    body = {"prompt": prompt(seed), "max_tokens": 4, "temperature": 0, "logprobs": 5} | fields
    answer = server.ask(COMPLETIONS, body, headers={"Authorization": f"Bearer {key}"})
    return answer["choices"][0], answer["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_salts_and_keys_keep_their_entries_apart(tmp_path):
    options = ("-m", TINY, "--cache-dir", tmp_path, "--api-key", "a", "--api-key", "b")
    with serving(*options) as server:
        first, _ = complete(server, 0, cache_salt="mine")
    with serving(*options) as server:
        assert complete(server, 0, key="b", cache_salt="mine") == (first, 0)
        assert complete(server, 0) == (first, 0)
        assert complete(server, 0, cache_salt="mine") == (first, SAVED)


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("name", ["gpt-oss", "qwen3next"])
def test_evicted_pages_come_back_among_other_requests(name, ranks, tmp_path):
    command = ("serve", "--port", 0, "-m", architecture(name), "--cache-dir", tmp_path, "-c", 1536)
    if ranks > 1:
        needs_mpi()
    words = [PROGRAM, *command] if ranks == 1 else ["mpirun", *launch(*[command] * ranks)]
    with started(words, status=None) as server, ThreadPoolExecutor(3) as pool:
        first = list(pool.map(functools.partial(complete, server), range(9)))
        again = list(pool.map(functools.partial(complete, server), range(9)))
    assert [choice for choice, _ in again] == [choice for choice, _ in first]
    assert all(cached >= SAVED for _, cached in again)
