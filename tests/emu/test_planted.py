"""The emulated device catches each planted fault, under any seed, and passes the sound twin."""

import signal

import pytest
from program import built, call

SYMPTOMS = {
    "barrier": "barrier",
    "copy-wait": "a wait may be missing",
    "divergence": "not all lanes",
    "overrun": "outside every allocation",
    "shared-overrun": "outside the 256 bytes of shared memory",
    "misalignment": "misaligned",
    "early-read": "reads the results of the kernel before",
    "early-write": "writes global memory before",
    "stream-wait": "wrong result",
    "graph-edge": "wrong result",
    "unjoined-capture": "cudaErrorStreamCaptureUnjoined",
    "wait-in-capture": "cudaErrorStreamCaptureUnsupported",
    "allocation-in-capture": "cudaErrorStreamCaptureUnsupported",
    "stale-address": "outside every allocation",
    "host-pointer": "host pointer",
    "unwritten-memory": "nan",
    "launch-limit": "cudaErrorInvalidConfiguration",
}


def run(name, variant, seed=1):
    return call(name, variant, program=built("tests/emu/planted"), env={"MOE_EMU_SEED": str(seed)})


@pytest.mark.parametrize("name", SYMPTOMS)
def test_a_planted_fault_is_caught(name):
    for seed in range(5):
        sound, faulty = run(name, "sound", seed), run(name, "faulty", seed)
        assert (sound.returncode, sound.stderr) == (0, "")
        assert faulty.returncode != 0
        assert SYMPTOMS[name] in faulty.stderr


def test_the_host_cannot_touch_device_memory():
    assert run("host-access", "sound").returncode == 0
    assert run("host-access", "faulty").returncode == -signal.SIGSEGV
