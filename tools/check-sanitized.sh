#!/bin/sh
# Builds in build/sanitized with ASan and UBSan, and without CUDA or MPI, and runs the tests that
# feed it odd shapes and bad input. Needs ./bootstrap check first.
set -eu
cd "$(dirname "$0")/.."
root=$PWD
mkdir -p build/sanitized
cd build/sanitized

# UBSan's checks in a loop's condition make GCC warn that it cannot unroll the loop.
unset WERROR

[ -f Makefile ] || "$root/configure" --quiet --without-cuda --without-mpi \
    CFLAGS='-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all'

scripts='tests/cli/test_properties.py tests/cli/test_model_files.py tests/cli/test_graph.py
    tests/cli/test_tokenizers.py tests/cli/test_conversation.py tests/cli/test_text.py
    tests/cli/test_hub.py tests/cli/test_sampling.py tests/cli/test_layers.py tests/cli/test_families.py
    tests/server/test_batch.py tests/server/test_requests.py tests/server/test_schemas.py
    tests/server/test_traffic.py tests/cli/test_prediction_head.py tests/server/test_fields.py
    tests/server/test_schema_checks.py'
programs='tests/formats/test_format tests/codelets/test_ops tests/engine/test_session tests/offload/test_cache
    tests/config/test_resolve tests/plan/test_plan tests/profile/test_figures tests/runtime/test_schedule
    tests/engine/test_engine tests/engine/test_grammar_work
    tests/generate/test_batching tests/generate/test_queue tests/state/test_sequence
    tests/generate/test_speculation tests/text/test_parser tests/text/test_sampler
    tests/disk/test_folder tests/engine/test_reads tests/state/test_disk'

# A refusal exits with 1, so a finding must not.
export ASAN_OPTIONS=exitcode=86 UBSAN_OPTIONS=exitcode=86
# hwloc's plugins load graphics drivers, which leak.
export HWLOC_PLUGINS_PATH=/nonexistent
# shellcheck disable=SC2086,SC2116 # echo joins the lines
make -s --output-sync -j"$(nproc)" check TESTS="$(echo $scripts $programs)" check_PROGRAMS="moe-sched-held $(echo $programs)"
