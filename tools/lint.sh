#!/bin/sh
# Runs every linter on all code, and prints PASS or FAIL for each. Needs ./bootstrap build first.
set -eu
cd "$(dirname "$0")/.."

tools/install-packages.sh git clang-format-14 clang-tidy-14 shellcheck python3-venv
linters=.deps/linters
if ! cmp -s tools/lint-requirements.txt $linters/requirements.txt; then
    python3 -m venv --clear $linters
    $linters/bin/pip install --quiet --requirement tools/lint-requirements.txt
    cp tools/lint-requirements.txt $linters/requirements.txt
fi

status=0

# lint NAME PATTERNS COMMAND...: runs the command on the files that match.
lint() {
    name=$1 patterns=$2
    shift 2
    # shellcheck disable=SC2086 # the patterns are words, for git to expand
    if (set -f && git ls-files --cached --others --exclude-standard $patterns | xargs "$@"); then
        echo "PASS: lint $name"
    else
        echo "FAIL: lint $name"
        status=1
    fi
}

# shellcheck disable=SC2016 # make expands these
flags=$(make -s -C build --eval 'flags: ; @echo $(STARPU_CFLAGS) $(DEPS_CFLAGS) $(HTTP_CFLAGS) $(XGRAMMAR_CFLAGS)' flags)
flags="$flags -I. -Isrc -Iinclude -D_GNU_SOURCE -fno-caret-diagnostics"

# Without the headers of CUDA or MPI, the code that needs them cannot be parsed.
cuda=$(grep -c -m 1 -e '-DMOE_WITH_CUDA=1' build/Makefile) || true
mpi=$(grep -c -m 1 -e '-DMOE_WITH_MPI=1' build/Makefile) || true
neon_files='codelets/kernels/neon*.c'
c_files="*.c :!$neon_files"
[ "$mpi" = 1 ] || c_files="$c_files :!src/runtime/cluster/*"
[ "$cuda" = 1 ] || c_files="$c_files :!*gpu*"

lint clang-format '*.c *.h *.cc *.cu *.cuh' clang-format-14 --dry-run --Werror
# shellcheck disable=SC2086 # the flags are words
lint clang-tidy "$c_files" -P "$(nproc)" -I FILE clang-tidy-14 --quiet FILE -- $flags -std=gnu11 \
    -march=icelake-server -mavxvnni -DPACKAGE_VERSION='""' -DMOE_DATA_FOLDER='""' -DMOE_SOURCE_FOLDER='"."' \
    -DMOE_PYTHON='""' -DMOE_WITH_CUDA="$cuda" -DMOE_WITH_MPI="$mpi"
if command -v aarch64-linux-gnu-gcc >/dev/null; then
    lint 'clang-tidy, Arm' "$neon_files codelets/kernels/select.c" -P "$(nproc)" -I FILE clang-tidy-14 --quiet FILE \
        -- -I. -Isrc -Iinclude -D_GNU_SOURCE -fno-caret-diagnostics -std=gnu11 \
        --target=aarch64-linux-gnu -march=armv8.2-a+dotprod
else
    echo "SKIP: lint clang-tidy, Arm: there is no cross compiler"
fi
if [ "$cuda" = 1 ]; then
    # The kernels are read as the emulated device compiles them, which defines reserved names.
    # shellcheck disable=SC2086 # the flags are words
    lint 'clang-tidy, C++' '*.cc *.cu' -P "$(nproc)" -I FILE clang-tidy-14 --quiet FILE \
        --checks=-bugprone-reserved-identifier -- -x c++ -std=c++20 -Wno-c++11-narrowing -Itests/emu/include $flags
else
    echo "SKIP: lint clang-tidy, C++: this build has no CUDA"
fi
# A folder's private.h is for that folder alone.
# shellcheck disable=SC2016 # awk expands these
lint 'private headers' '*.c *.h' awk -F '"' '$2 ~ /private\.h$/ && /^#include/ {
    folder = FILENAME; sub(/[^\/]*$/, "", folder)
    if ("src/" $2 != folder "private.h") { print FILENAME ": " $0; failed = 1 }
} END { exit failed }'
lint 'include cycles' 'src/*.[ch] src/*.cc codelets/*.[ch] codelets/*.cu codelets/*.cuh yaml/*.[ch]' \
    python3 tools/check_includes.py
lint shellcheck '*.sh bootstrap .ci/run tools/bundle/*' shellcheck
lint deno '*.js' env DENO_NO_UPDATE_CHECK=1 $linters/bin/deno lint --quiet
lint ruff '*.py' $linters/bin/ruff check --quiet
lint 'ruff format' '*.py' $linters/bin/ruff format --quiet --diff
lint mypy 'src/*.py tools/*.py demo/*.py' $linters/bin/mypy --no-error-summary
exit $status
