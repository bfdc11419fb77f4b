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
flags=$(make -s -C build --eval 'flags: ; @echo $(STARPU_CFLAGS) $(DEPS_CFLAGS)' flags)
flags="$flags -std=gnu11 -I. -Isrc -Iinclude -D_GNU_SOURCE -mavx2 -mfma -mf16c"

lint clang-format '*.c *.h' clang-format-14 --dry-run --Werror
# shellcheck disable=SC2086 # the flags are words
lint clang-tidy '*.c' -P "$(nproc)" -I FILE clang-tidy-14 --quiet FILE -- $flags \
    -fno-caret-diagnostics -DPACKAGE_VERSION='""' -DMOE_DATA_FOLDER='""'
lint shellcheck '*.sh bootstrap .ci/run' shellcheck
lint ruff '*.py' $linters/bin/ruff check --quiet
lint 'ruff format' '*.py' $linters/bin/ruff format --quiet --diff
lint mypy 'tools/*.py demo/*.py' $linters/bin/mypy --no-error-summary
exit $status
