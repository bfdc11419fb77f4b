#!/bin/bash
# Runs a command that prints tests' results, and turns each "SKIP: " line that the list below does
# not allow into a "FAIL: " line. Fails if the command does, or if there was such a line.
#
#   tests/check-skips.sh BUILD_FOLDER COMMAND...
set -uo pipefail
shopt -s extglob
root=$(cd "$(dirname "$0")/.." && pwd)
build=$1
shift

# The list. Where the program or the build decided on a skip, the machine must bear the reason out,
# since a fault in either would otherwise hide its own tests.
is_allowed() {
    case $1 in
    # Kernels for another processor. cmocka gives a skipped test's name, and no reason.
    *'processor has no avx2' | */test_kernels\ *'# SKIP avx2 '*) ! cpu_has avx2 fma f16c ;;
    *'processor has no avxvnni' | */test_kernels\ *'# SKIP avxvnni '*) ! cpu_has avx_vnni ;;
    *'processor has no avx512bw' | */test_kernels\ *'# SKIP avx512bw '*) ! cpu_has avx512{f,bw,dq,vl} ;;
    *'processor has no avx512' | */test_kernels\ *'# SKIP avx512 '*) ! cpu_has avx512{f,bw,dq,vl,_vnni} ;;
    *'processor has no neon' | */test_kernels\ *'# SKIP neon '*) ! cpu_has asimddp ;;

    # A real GPU. The emulated one is always there. A C program gives the driver's own words.
    *_emulated\ *) false ;;
    *'there is no GPU' | */test_gpu_+([a-z])\ -\ * | */test_offload\ -\ *) lacks_cuda || lacks_gpu ;;

    # Parts that a build may lack.
    *'this build has no CUDA' | */test_plan\ *) lacks_cuda ;;
    *'this build has no MPI') configured --without-mpi || lacks_apt ;;
    *'this build has no XGrammar' | */test_grammar_work\ *) [ ! -f "$root/.deps/xgrammar/recipe" ] ;;
    *'AddressSanitizer keeps memory that has been freed') configured -fsanitize=address ;;
    *"this build's StarPU is the system's") [ ! -d "$root/.deps/starpu" ] ;;

    # What bootstrap installs, where it can. The cross compiler conflicts with gcc-multilib.
    *'this StarPU has no FxT' | *'the sources of locales are not installed' | *'need SIMDe') lacks_apt ;;
    *'there is no cross compiler' | */arm/*'needs aarch64-linux-gnu-gcc'*)
        [ "$(uname -m)" != x86_64 ] || [ "$(id -u)" != 0 ] || lacks_apt || is_installed gcc-multilib
        ;;

    # Programs and files from outside the project, which doc/building.md names.
    *' MOE_TEST_'*' is not set' | *'there is no ggml-vocab-'*) ;;
    *\ starvz' is not on the PATH' | *\ chromium' is not on the PATH' | *\ dot' is not on the PATH') ;;

    # Rights and resources, for which the test has asked the machine itself.
    *'this needs root and strace') ;;
    *'mount namespaces cannot be made here' | *'network namespaces cannot be made here') ;;
    *'the limit on stacks cannot be raised' | *'this process may not open 1,024 files') ;;
    *"this kernel does not tell a process's peak memory") ;;
    *'the disk has under 1 GiB free') ;;

    *) false ;;
    esac
}

cpu_has() {
    for flag; do
        grep -qw -m 1 "$flag" /proc/cpuinfo || return 1
    done
}

configured() { "$build/config.status" --config | grep -qe "$1"; }
is_installed() { dpkg-query -s "$1" 2>/dev/null | grep -q '^Status: .* installed'; }
lacks_apt() { ! command -v apt-get >/dev/null; }
lacks_gpu() { [[ ${CUDA_VISIBLE_DEVICES-0} =~ ^(-1)?$ || $(nvidia-smi -L 2>/dev/null) != GPU* ]]; }

# With an nvcc of CUDA 12 or later on the PATH, only --without-cuda explains a build without it.
lacks_cuda() {
    ! grep -qe -DMOE_WITH_CUDA=1 "$build/Makefile" &&
        { configured --without-cuda || ! [[ $(nvcc --version 2>/dev/null) =~ release\ (1[2-9]|[2-9][0-9]) ]]; }
}

judge() {
    local line unlisted=0
    while IFS= read -r line || [ -n "$line" ]; do
        if [[ $line == 'SKIP: '* ]] && ! is_allowed "$line" </dev/null; then
            line="FAIL: ${line#SKIP: } (tests/check-skips.sh does not allow this skip here)"
            unlisted=$((unlisted + 1))
        fi
        printf '%s\n' "$line"
    done
    [ $unlisted = 0 ] || echo "$unlisted of the skips are failures; see tests/check-skips.sh" >&2
    [ $unlisted = 0 ]
}

"$@" | judge
