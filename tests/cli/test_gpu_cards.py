"""Which GPUs are taken, and with how much of their memory, as the emulated device can show it."""

import re
import subprocess

import pytest
from program import PROGRAM, built, emulated, needs_own_starpu, on_ranks, refuse, succeed

pytestmark = pytest.mark.slow

SMALL = ("-c", 48, "-b", 8)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"capability": 70}, "has compute capability 7.0; 7.5 is needed"),
        ({"driver": 11040}, "the driver is for CUDA 11.4"),
        ({"capability": 75, "oldest_code": 80}, "build it with CUDA_ARCHS=75"),
    ],
)
def test_a_gpu_that_cannot_be_used_gets_one_warning(settings, cause):
    run = ("run", "-n", 1)
    assert succeed(*run, **emulated(**settings)).stderr.count(cause) == 1
    assert cause in refuse(*run, "--device", "cuda", **emulated(**settings))
    assert cause not in succeed(*run, "--device", "cpu", **emulated(**settings)).stderr


@pytest.mark.parametrize("settings", [{"gpus": 0}, {"driver": 0}])
def test_a_machine_with_no_gpu_gets_none(settings):
    assert "warning" not in succeed("run", "-n", 1, **emulated(**settings)).stderr


@pytest.mark.parametrize(("megabytes", "reserve"), [(8192, 1024), (2048, 512), (600, 256)])
def test_some_memory_is_left_free(megabytes, reserve):
    shown = succeed("info", "--cpu-moe", **emulated(megabytes=megabytes)).stdout
    number, unit = re.search(r"budget +([\d.]+) ([MG])B", shown).groups()
    budget = float(number) * {"M": 1e6, "G": 1e9}[unit]
    assert budget == pytest.approx((megabytes - reserve) << 20, rel=0.01)


def test_with_unified_memory_the_page_cache_counts_as_free():
    assert "all on the CPU" in succeed("info", **emulated(megabytes=2)).stdout
    shown = succeed("info", **emulated(megabytes=2, integrated=1)).stdout
    assert "all on the GPU" in shown
    assert "GPU memory" in shown


def test_with_unified_memory_offload_leaves_the_cpu_half():
    shown = succeed("info", "--cpu-moe", "--host-memory", "1G", **emulated(integrated=1)).stdout
    assert re.search(r"budget +268.44 MB", shown)  # less the reserve


def test_eight_gpus_can_be_used_and_a_ninth_is_mentioned():
    result = succeed("info", "--gpu-memory", "1M", *SMALL, **emulated(gpus=9))
    assert result.stderr.count("only the first 8 GPUs") == 1
    assert "only the first" not in succeed("info", **emulated(gpus=9)).stderr


@pytest.mark.parametrize(("second", "fits"), [(0, False), (1, True)])
def test_ranks_share_a_gpus_memory_only_if_it_is_the_same_one(second, fits):
    """Each rank calls its own GPU 0, as under Slurm."""
    run = (built("moe-sched-emu"), "run", "-n", 1, "--device", "cuda")
    commands = [("MOE_EMU_MEGABYTES=400", f"MOE_EMU_FIRST_GPU={gpu}", *run) for gpu in (0, second)]
    result = on_ranks(*commands, program="env")
    assert (result.returncode == 0) == fits, result.stderr
    assert ("do not fit" not in result.stderr) == fits


def test_a_wrong_launch_constant_is_refused():
    options = emulated() | {"env": {"MOE_CUDA_TUNING": "stream_warps=3"}}
    assert "'stream_warps=3'" in refuse("run", status=2, **options)


def test_the_program_needs_no_library_of_cudas():
    needs_own_starpu()
    libraries = subprocess.check_output(["ldd", PROGRAM], text=True)
    assert "libstarpu" in libraries
    assert not re.search(r"libcu(da|blas|sparse|solver)|libnv", libraries)


def test_a_second_gpu_is_used_though_a_smaller_batch_would_fit_the_first():
    result = succeed("info", "--gpu-memory", "6M", "-c", 512, **emulated(gpus=2))
    assert "GPU 1" in result.stdout
    assert "warning" not in result.stderr
