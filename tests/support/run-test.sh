#!/bin/sh
# Runs one test file, C or Python, and prints its results in the Test Anything Protocol.
set -eu

# On a machine with a GPU, the other tests would otherwise run on it. Those with a case for the GPU
# get it back from `on` in program.py.
case ${1##*/} in
test_gpu* | test_offload) ;;
*) export MOE_TEST_GPUS="${CUDA_VISIBLE_DEVICES-0}" CUDA_VISIBLE_DEVICES=-1 ;;
esac

finds_packages='import importlib.util, sys; sys.exit(not all(map(importlib.util.find_spec, sys.argv[1:])))'

case $1 in
*.py)
    # Debian's packages are for its own Python, which may not be the first on the PATH.
    # The first is that one with the server's clients, which `./bootstrap check` sets up.
    for python in "${0%/*}/../../.deps/clients/bin/python" python3 /usr/bin/python3; do
        if "$python" -c "$finds_packages" jsonschema numpy pytest yaml 2>/dev/null; then
            MOE_TEST_TAP_FD=3 exec "$python" -B -m pytest -q -rP "$1" 3>&1 >&2
        fi
    done
    echo "Bail out! the tests need Python with pytest, numpy, yaml and jsonschema"
    exit 1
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
