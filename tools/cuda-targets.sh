#!/bin/sh
# Prints nvcc's options for some compute capabilities.
#
#   tools/cuda-targets.sh NVCC [native | all | 75 90 ...]
#
# native, the default, means the cards that are present, or 80 if there is none.
set -eu

nvcc=$1
shift
known=$("$nvcc" --list-gpu-code | sed -n 's/^sm_//p' | awk '$1 >= 75')

# Of the arguments, oldest first.
those_known() { printf '%s\n' "$@" | grep -xF "$known" | sort -nu; }

case ${1:-native} in
native)
    # shellcheck disable=SC2046 # the list is words
    archs=$(those_known $(nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | tr -d .))
    archs=${archs:-80}
    ;;
all)
    archs=$(those_known 75 80 89 90 100 120)
    ;;
*)
    for arch; do
        [ -n "$(those_known "$arch")" ] && continue
        echo "CUDA_ARCHS has '$arch'; it must be native, all, or some of $(echo "$known" | xargs)" >&2
        exit 1
    done
    archs=$(those_known "$@")
    ;;
esac

# The kernels have three forms, for Turing, from Ampere on and from Hopper on, and making PTX is most
# of the compiler's work. A newer card than any listed compiles that PTX when it is first used.
for arch in $archs; do
    case $arch in
    75) form=compute_75 ;;
    8?) form=compute_80 ;;
    *) form=compute_90 ;;
    esac
    echo "-gencode arch=$form,code=sm_$arch -gencode arch=$form,code=$form"
done
