#!/bin/sh
# Runs one test file, C or Python, and prints its results in the Test Anything Protocol.
# With --quick in the file's place, runs pytest's part of the quick check, with its usual output.
set -eu

# On a machine with a GPU, the other tests would otherwise run on it. Those with a case for the GPU
# get it back from `on` in program.py.
case ${1##*/} in
test_gpu* | test_offload) ;;
*) export MOE_TEST_GPUS="${CUDA_VISIBLE_DEVICES-0}" CUDA_VISIBLE_DEVICES=-1 ;;
esac

tests=${0%/*}/..

# Debian's packages are for its own Python, which may not be the first on the PATH.
# The first is that one with the server's clients, which `./bootstrap check` sets up.
find_python() {
    finds='import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))'
    for python in "$tests/../.deps/clients/bin/python" python3 /usr/bin/python3; do
        "$python" -c "$finds" jsonschema numpy pytest yaml "$@" 2>/dev/null && return
    done
    echo "Bail out! the tests need a Python with jsonschema numpy pytest yaml $*"
    exit 1
}

# make runs whole files side by side, which fills a few cores. With more, it would end up waiting
# for the longest files, so those spread their cases too.
spread=
case ${1##*/} in
test_architectures.py | test_families.py | test_formats.py | test_gpu_matrix.py | test_sequences.py)
    [ "$(nproc)" -lt 8 ] || spread=--numprocesses=4
    ;;
esac

case $1 in
--quick)
    find_python xdist
    exec "$python" -B -m pytest -q --quick --numprocesses="$(nproc)" --maxprocesses=8 --dist=loadfile "$tests"
    ;;
*.py)
    find_python
    [ -z "$spread" ] || "$python" -c "$finds" xdist || spread=
    MOE_TEST_TAP_FD=3 exec "$python" -B -m pytest -q -rP ${spread:+"$spread"} "$1" 3>&1 >&2
    ;;
*tests/arm/*)
    [ -f "$1" ] && command -v qemu-aarch64 >/dev/null && exec qemu-aarch64 -cpu "${1##*.}" "$1"
    echo "1..0 # SKIP needs aarch64-linux-gnu-gcc with its C library, and qemu-aarch64"
    ;;
*)
    status=0
    output=$(CMOCKA_MESSAGE_OUTPUT=TAP "$1") || status=$?
    # cmocka 1.1.5 calls a skipped test "not ok".
    printf '%s\n' "$output" | sed 's/^not ok \(.*# SKIP\)/ok \1/'
    exit "$status"
    ;;
esac
