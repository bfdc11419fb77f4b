#!/bin/sh
# Builds in build/threads with ThreadSanitizer, and without CUDA or MPI, and runs the tests in which
# threads meet. Needs ./bootstrap check first.
set -eu
cd "$(dirname "$0")/.."
root=$PWD
mkdir -p build/threads
cd build/threads

[ -f Makefile ] || "$root/configure" --quiet --without-cuda --without-mpi \
    CFLAGS='-O1 -g1 -fsanitize=thread'

# StarPU is not built for the sanitizer, which therefore cannot judge its calls of the C library.
export TSAN_OPTIONS='exitcode=86 halt_on_error=1 ignore_noninstrumented_modules=1'
export HWLOC_PLUGINS_PATH=/nonexistent
# The arithmetic is many times slower here, and the threads meet alike in every model.
export PYTEST_ADDOPTS='-k "(gets_alone and (full or recurrent)) or together or harms"'
export MOE_TEST_ENGINES=4 MOE_TEST_REQUESTS=100
programs='tests/engine/test_engine tests/engine/test_grammar_work tests/runtime/test_ranges'
# The sanitizer cannot run where a newer kernel puts its mappings at random.
setarch --addr-no-randomize make -s --output-sync -j"$(nproc)" check check_PROGRAMS="tests/engine/mixer $programs" \
    TESTS="tests/cli/test_sequences.py tests/server/test_traffic.py $programs"
