"""Models that are larger than the memory that a run may count on."""

import os
import shutil

import pytest
from program import ARCHITECTURES, DEMO, PROGRAM, architecture, assert_same_bits, logits, succeed

RUN = ("--device", "cpu", "-c", 64, "-b", 8)
IDS = list(range(5, 30))


def uncached(model, tmp_path):
    path = shutil.copy(model, tmp_path / "m.gguf")
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    return path


def test_info_says_when_experts_are_paged():
    assert "paging" not in succeed("info", *RUN).stdout
    text = succeed("info", *RUN, "--host-memory", "2M").stdout
    assert "experts are read as they are chosen" in text
    assert "0.00 MB stay" not in text


@pytest.mark.parametrize("memory", ["2M", "600K"])
@pytest.mark.parametrize("routing", ["device", "host", "dense"])
def test_paging_changes_no_bit(routing, memory, tmp_path):
    run = (*RUN, "-n", 8, "--ignore-eos")
    paged = ("--routing", routing, "--host-memory", memory)
    assert "paging" in succeed("info", *RUN, *paged).stdout
    ours = logits(uncached(DEMO, tmp_path), *run, *paged, ids=IDS)
    assert_same_bits(ours, logits(DEMO, *run, ids=IDS))


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_each_architecture_can_be_paged(name, tmp_path):
    model = architecture(name)
    paged = ("-b", 2, "--host-memory", model.stat().st_size)
    assert "paging" in succeed("info", "-m", model, *RUN, *paged).stdout
    ours = logits(uncached(model, tmp_path), *RUN, *paged, ids=IDS)
    assert_same_bits(ours, logits(model, *RUN, ids=IDS))


def test_experts_are_requested_from_a_file_of_another_user(tmp_path):
    """Linux tells such a user that every page is in memory."""
    if os.geteuid() != 0 or not shutil.which("strace"):
        pytest.skip("this needs root and strace")
    model = uncached(DEMO, tmp_path)
    os.chown(model, 65534, 65534)
    model.chmod(0o644)
    powerless = ("setpriv", "--bounding-set=-all", "--inh-caps=-all")
    run = ("run", "-m", model, *RUN, "-p", "She", "-n", 2, "--host-memory", "2M")
    calls = succeed("-f", "-e", "madvise", *powerless, PROGRAM, *run, program="strace").stderr
    assert "MADV_WILLNEED" in calls
