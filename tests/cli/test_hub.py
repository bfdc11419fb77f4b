"""-hf and pull, against a stand-in for Hugging Face."""

import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from gguf_file import STRING, Gguf
from hub import REPOSITORY, Hub, sha256
from program import TINY, call, outside, refuse, run_json, succeed

MODEL = TINY.read_bytes()
UNSET = ["HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_TOKEN", "HF_TOKEN_PATH", "HF_HUB_OFFLINE"]


@pytest.fixture
def hub(tmp_path, monkeypatch):
    stand_in = Hub()
    stand_in.files = {"README.md": b"text", "m-Q8_0.gguf": MODEL}
    for name in UNSET:
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", stand_in.api.url)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    yield stand_in
    stand_in.close()


def pull(*arguments, tag="", **options):
    return Path(succeed("pull", REPOSITORY + tag, *arguments, **options).stdout.strip())


def ranges(hub):
    return [headers.get("Range") for _, headers in hub.storage.requests]


def from_byte(first):
    return f"bytes={first}-{len(MODEL) - 1}"


def file_run(suffix=""):
    """The bytes of the file that -hf runs."""
    setup = run_json("-hf", REPOSITORY + suffix, "--prompt-ids", 1, "-n", 1, "-t", 1)["setup"]
    return Path(setup["model"]).read_bytes()


@pytest.fixture
def variant(tmp_path):
    def make(name):
        model = Gguf.read(TINY)
        model.metadata["general.name"] = STRING, name
        return model.write(tmp_path / "variant.gguf").read_bytes()

    return make


def fail_first(server, *replies):
    """Makes a server give these statuses and headers before it answers again. A status of None
    closes the connection. Returns the times of its requests."""
    answer, waiting, times = server.answer, list(replies), []

    def fail(request, path):
        times.append(time.monotonic())
        if not waiting:
            return answer(request, path)
        status, headers = waiting.pop(0)
        return status and request.reply(status, b"", headers)

    server.answer = fail
    return times


def test_a_model_is_downloaded_once_and_then_works_offline(hub, tmp_path):
    run = ("-p", "U", "-n", 3, "--seed", 1)
    expected = run_json("-m", TINY, *run)["tokens"]
    assert "offline" in refuse("run", "-hf", REPOSITORY, "--offline")
    assert run_json("-hf", REPOSITORY, *run)["tokens"] == expected
    folder = tmp_path / "home/hub/models--owner--model-GGUF"
    assert pull() == folder / "snapshots" / hub.commit / "m-Q8_0.gguf"
    assert pull().resolve() == folder / "blobs" / sha256(MODEL)
    assert len(hub.storage.requests) == 1
    hub.api.requests.clear()
    assert run_json("-hf", REPOSITORY, *run, env={"HF_HUB_OFFLINE": "1"})["tokens"] == expected
    assert hub.api.requests == []
    hub.api.answer = lambda request, _: request.reply(503)
    assert "using the cache's copy" in succeed("pull", REPOSITORY).stderr


@pytest.mark.parametrize("tag", ["", ":Q8_0"])
def test_a_new_commit_runs_only_after_a_pull(hub, tag, variant):
    assert file_run(tag) == MODEL
    older = pull("--offline", tag=tag)
    hub.commit, hub.files["m-Q8_0.gguf"] = "d" * 40, variant("newer")
    hub.api.requests.clear()
    assert file_run(tag) == MODEL
    assert hub.api.requests == []
    hub.budget = 0
    refuse("pull", REPOSITORY + tag)
    assert file_run(tag) == MODEL
    hub.budget = None
    assert pull(tag=tag).read_bytes() == file_run(tag) == variant("newer")
    assert older.read_bytes() == MODEL


def test_getting_one_model_changes_no_other(hub, variant):
    for commit in "ae":
        hub.commit, hub.files["m-Q8_0.gguf"] = commit * 40, variant(commit)
        pull(tag=":Q8_0")
    hub.commit, hub.files = "f" * 40, {"m-Q8_0.gguf": MODEL, "m-Q4_K_M.gguf": variant("usual")}
    assert file_run() == variant("usual")  # though the cache has another model
    assert file_run(":Q8_0") == variant("e")


@pytest.mark.parametrize("suffix", ["@v1", ":Q8_0@refs/pr/1", f"@{'a' * 40}:Q8_0"])
def test_a_revision_is_pinned(hub, suffix, variant):
    hub.revisions = dict.fromkeys(["v1", "refs/pr/1"], ("a" * 40, {"m-Q8_0.gguf": variant("old")}))
    assert file_run(suffix) == variant("old")
    assert file_run(":Q8_0") == MODEL
    assert pull(tag=suffix).read_bytes() == variant("old")
    assert pull("--offline", tag=suffix).read_bytes() == variant("old")
    assert pull("--offline").read_bytes() == MODEL


def test_a_revision_that_is_not_there_is_no_other(hub):
    pull()
    assert "404" in refuse("run", "-hf", f"{REPOSITORY}@v2")
    assert "offline" in refuse("run", "-hf", f"{REPOSITORY}@{'b' * 40}", "--offline")
    for revision in ("", "../main", "a@b"):
        assert "@REVISION" in refuse("pull", f"{REPOSITORY}@{revision}", status=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("server", "status", "headers"),
    [("api", 429, {"Retry-After": 1}), ("storage", 429, {"RateLimit": '"resolvers";r=0;t=1'})],
)
def test_the_wait_that_the_hub_asks_for_is_kept(hub, server, status, headers):
    times = fail_first(getattr(hub, server), (status, headers))
    result = succeed("pull", REPOSITORY)
    assert Path(result.stdout.strip()).read_bytes() == MODEL
    assert "trying again in 2 s" in result.stderr
    assert times[1] - times[0] >= 1


@pytest.mark.slow
def test_a_short_outage_is_outlasted(hub):
    fail_first(hub.api, (None, {}))
    fail_first(hub.storage, (503, {}), (408, {}))
    assert pull().read_bytes() == MODEL


@pytest.mark.slow
def test_a_long_outage_is_not(hub):
    times = fail_first(hub.api, *[(503, {"Retry-After": 0})] * 6, (429, {"Retry-After": 86400}))
    assert call("pull", REPOSITORY).stderr.endswith("HTTP 503\n")
    assert len(times) == 6
    assert "86400 s" in refuse("pull", REPOSITORY)


def test_every_request_for_a_file_has_a_bounded_range(hub):
    hub.needs_range = True
    assert pull().read_bytes() == MODEL
    entry = hub.entry
    hub.entry = lambda *file: entry(*file) | {"size": 2**30 + 1, "lfs": {"oid": "0" * 64}}
    hub.budget = 0
    if "cache's disk" in refuse("pull", REPOSITORY):
        pytest.skip("the disk has under 1 GiB free")
    assert ranges(hub)[-1] == f"bytes=0-{2**30 - 1}"


@pytest.mark.parametrize(
    ("tag", "name"),
    [
        ("", "m-Q4_K_M.gguf"),
        (":q8_0", "m-Q8_0.gguf"),
        (":F16", "m.F16.gguf"),
        (":Q2_K", "a b.gguf"),
    ],
)
def test_a_tag_chooses_the_file(hub, tag, name):
    names = ["a-mmproj-F16.gguf", "m-BF16.gguf", "m.F16.gguf", "m-Q4_K_M.gguf", "Q2_K-/a b.gguf"]
    hub.files |= {name: name.encode() for name in names}
    assert pull(tag=tag).name == name
    assert "m-Q4_K_M.gguf" in refuse("pull", REPOSITORY + ":Q4_K")


def test_all_shards_are_fetched(hub):
    shards = {f"Q6_K/m-Q6_K-0000{i}-of-00002.gguf": bytes([i]) for i in (2, 1)}
    hub.files |= shards
    first = pull(tag=":Q6_K")
    assert [path.read_bytes() for path in sorted(first.parent.iterdir())] == [b"\1", b"\2"]
    assert first.read_bytes() == b"\1"
    (first.parent / "m-Q6_K-00002-of-00002.gguf").resolve().unlink()
    assert "shard 2 of 2" in refuse("pull", REPOSITORY + ":Q6_K", "--offline")


def test_a_broken_connection_is_made_again(hub):
    hub.most_at_once = 300000
    assert pull().read_bytes() == MODEL
    assert ranges(hub) == [from_byte(0), from_byte(300000), from_byte(600000)]


@pytest.mark.parametrize("resumes", [True, False])
def test_an_interrupted_download_is_no_model_and_is_resumed(hub, resumes):
    hub.budget = 1000
    refuse("pull", REPOSITORY)
    refuse("pull", REPOSITORY, "--offline")
    hub.budget, hub.resumes = None, resumes
    assert pull().read_bytes() == MODEL
    assert ranges(hub)[-1] == from_byte(1000 if resumes else 0)


def test_a_damaged_part_from_before_is_thrown_away(hub, tmp_path):
    hub.budget = 1000
    refuse("pull", REPOSITORY)
    (draft,) = tmp_path.rglob("*.incomplete")
    draft.write_bytes(bytes(1000))
    hub.budget = None
    assert pull().read_bytes() == MODEL


@pytest.mark.parametrize("name", ["m-Q8_0.gguf", "README.md"])
@pytest.mark.parametrize(
    ("spoil", "cause"), [(lambda data: data[::-1], "hash"), (lambda data: data + b"x", "more than")]
)
def test_a_wrong_download_never_passes(hub, name, spoil, cause):
    hub.spoil = spoil
    assert cause in refuse("pull", REPOSITORY, "--hf-file", name)
    refuse("pull", REPOSITORY, "--hf-file", name, "--offline")


def test_several_at_once_download_it_once(hub):
    with ThreadPoolExecutor() as pool:
        assert [path.read_bytes() for path in pool.map(lambda _: pull(), range(3))] == [MODEL] * 3
    assert len(hub.storage.requests) == 1


@pytest.mark.parametrize(
    "path", ["../../../../out.gguf", "a/../../../../../out.gguf", "{}/out.gguf"]
)
def test_a_path_cannot_leave_the_cache(hub, path, tmp_path):
    hub.files = {path.format(tmp_path): MODEL}
    assert "leave the cache" in refuse("pull", REPOSITORY)
    assert list(tmp_path.rglob("out.gguf")) == []


def test_nor_can_a_commit_a_hash_or_a_name(hub):
    assert "OWNER/REPOSITORY" in refuse("pull", "../model", status=2)
    entry = hub.entry
    hub.entry = lambda *file: entry(*file) | {"lfs": {"oid": "../" * 21 + "x"}}
    assert "no hash" in refuse("pull", REPOSITORY)
    hub.commit = "../" * 13 + "x"
    assert "no commit" in refuse("pull", REPOSITORY)


def test_the_token_goes_to_the_hub_alone(hub, tmp_path):
    hub.token = "secret"
    assert "HF_TOKEN" in refuse("pull", REPOSITORY)
    (tmp_path / "home").mkdir(exist_ok=True)
    (tmp_path / "home/token").write_text("secret\r\n")
    assert pull().read_bytes() == MODEL
    assert "secret" not in refuse("pull", REPOSITORY, env={"HF_TOKEN": "not-secret"})
    hub.files |= {f"{i}.txt": b"" for i in range(9)}
    hub.next_page_at = hub.storage.url
    assert "not under" in refuse("pull", REPOSITORY)
    assert [headers.get("Authorization") for _, headers in hub.storage.requests] == [None]


def test_what_is_not_there(hub):
    assert "404" in refuse("pull", "owner/other")
    assert "not both" in refuse("pull", f"{REPOSITORY}:Q8_0", "--hf-file", "README.md", status=2)
    del hub.files["m-Q8_0.gguf"]
    assert "no GGUF model" in refuse("pull", REPOSITORY)


@pytest.mark.parametrize("first", ["theirs", "ours"])
def test_the_cache_is_shared_with_huggingface_hub(hub, first):
    script = f"import huggingface_hub as h; print(h.hf_hub_download('{REPOSITORY}', 'm-Q8_0.gguf'))"
    python = outside("MOE_TEST_PYTHON")

    def theirs():
        return Path(subprocess.check_output([python, "-c", script], text=True).strip())

    order = (theirs, pull) if first == "theirs" else (pull, theirs)
    path = order[0]()
    hub.budget = 0
    assert order[1]() == path
    assert path.read_bytes() == MODEL
