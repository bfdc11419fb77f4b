#!/bin/sh
# Fuzzes one parser with clang's libFuzzer, ASan and UBSan. The work is in build/fuzz, with any
# input that fails.
#
#   tests/fuzz/run.sh gguf|safetensors|graph|text|request|reply SECONDS
set -eu
cd "$(dirname "$0")/../.."
export TARGET="$1" MOE_SCHED_GRAPH_PATH=graphs
work=build/fuzz
mkdir -p "$work/$TARGET"

sources=$(ls src/base/*.c src/formats/*.c src/loader/*.c src/model/*.c src/text/*.c src/text/*/*.c \
    src/plan/*.c yaml/*.c codelets/*.c codelets/attention/*.c codelets/scan/*.c codelets/cuda/layout.c \
    src/server/*.c tests/fuzz/*.c)
# No target reaches the engine or HTTP, so their symbols may be missing.
# shellcheck disable=SC2046,SC2086 # the lists are words
if [ ! -x $work/fuzz ] || [ -n "$(find $sources -newer $work/fuzz)" ]; then
    clang -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all -D_GNU_SOURCE \
        -DMOE_WITH_CUDA=0 -DMOE_DATA_FOLDER='"."' -DMOE_SOURCE_FOLDER='"."' \
        -DMOE_PYTHON='"/usr/bin/python3"' -I. -Isrc -Iinclude $sources -no-pie -Wl,--unresolved-symbols=ignore-all \
        $(pkg-config --libs yaml-0.1 libpcre2-8 jansson) -lunistring -lm -o $work/fuzz
fi

case $TARGET in
gguf) for file in tests/fixtures/architectures/*.gguf tests/fixtures/tiny.gguf; do
    head -c 16K "$file" >"$work/gguf/${file##*/}"
done ;;
safetensors) PYTHONPATH=tests/support /usr/bin/python3 tests/fuzz/seed_safetensors.py "$work/$TARGET" ;;
graph) cp graphs/*.yaml "$work/graph" ;;
request | reply) PYTHONPATH=tests/support /usr/bin/python3 tests/fuzz/seed_serving.py "$work/$TARGET" ;;
text) head -c 600 README.md >"$work/text/readme" ;;
esac
exec $work/fuzz -max_total_time="$2" -timeout=10 -artifact_prefix="$work/$TARGET-" "$work/$TARGET"
