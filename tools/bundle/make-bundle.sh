#!/bin/sh
# Gathers programs, their data, their libraries and all that `rebuild` needs into a folder that runs
# anywhere with NVIDIA's driver and a C library no older than this machine's. Packs it too, as
# FOLDER.tar.xz. `make bundle` runs it in the build folder.
#
#   make-bundle.sh FOLDER 'PROGRAM OBJECT... LINK-FLAG...'...
#
# ARCHIVES are those that the programs link, and NVCC_FLAGS those that compiled the kernels.
# FIXTURES=no leaves out the small models, for a node that gets the checkout too.
set -eu

source=$(cd "$(dirname "$0")/../.." && pwd)
bundle=$1
shift

if [ -n "$(ls -A "$bundle" 2>/dev/null)" ] && [ ! -f "$bundle/check-gpu" ]; then
    echo "$bundle holds other files, and would be emptied; name a new folder" >&2
    exit 1
fi
rm -rf "$bundle"
mkdir -p "$bundle/bin/share" "$bundle/lib" "$bundle/link" "$bundle/source" "$bundle/tools"

# copy FOLDER: the files that standard input names, with their paths in the source.
copy() { tar -C "$source" -c -T - | tar -x -C "$1"; }

add_scripts_and_data() (
    cd "$source"
    cp tools/bundle/check-gpu tools/bundle/rebuild tools/bundle/with-libraries "$bundle"
    cp tools/check_*.py tools/compare*.py "$bundle/tools"
    printf '%s\n' LICENSE data graphs | copy "$bundle/bin/share"
    [ "${FIXTURES:-}" = no ] ||
        printf '%s\n' demo/demo.gguf tests/fixtures/*.gguf tests/fixtures/architectures/*.gguf |
        copy "$bundle/bin/share"
)

# The kernels, and the project's headers that nvcc has read for them.
add_sources() {
    for kernel in "$source"/codelets/cuda/*.cu; do
        tr -s ' \\:' '\n' <"codelets/cuda/$(basename "$kernel" .cu).d"
    done | grep -E '\.(cu|cuh|h|inc)$' | xargs realpath --relative-base="$source" | grep -v '^/' |
        sort -u | copy "$bundle/source"
    (cd "$bundle/source" && find . -type f -printf '%P\0' | xargs -0 sha256sum) >"$bundle/link/checksums"
    echo "$NVCC_FLAGS" >"$bundle/link/nvcc-flags"
    cp codelets/cuda/targets "$bundle/link/targets"
    # shellcheck disable=SC2086 # the archives are words
    cp $ARCHIVES "$bundle/link"
}

# add_program PROGRAM OBJECT... LINK-FLAG...
add_program() {
    name=$(basename "$1")
    cp "$1" "$bundle/bin"
    # The C library is the node's own.
    ldd "$1" | awk '$2 == "=>" && $1 !~ /^lib(c|m|dl|pthread|resolv|rt)\.so/ { print $1, $3 }' |
        while read -r library path; do
            [ -f "$bundle/lib/$library" ] || cp -L "$path" "$bundle/lib/$library"
        done
    printf '%s\n' "$@" | grep '\.o$' | xargs ld -r -o "$bundle/link/$name.o"
    {
        printf '%s\n' "$@" | sed -n '/^-/p'
        patchelf --print-needed "$1" | sed 's/^/-l:/'
    } >"$bundle/link/$name.flags"
}

add_scripts_and_data
add_sources
for program; do
    # shellcheck disable=SC2086 # the program's parts are words
    add_program $program
done
find "$bundle/bin" "$bundle/lib" -maxdepth 1 -type f -exec strip --strip-debug {} +
strip --strip-debug "$bundle"/link/*.[ao]
# With no LD_LIBRARY_PATH, these libraries do not reach Python, nvcc or a peer.
# shellcheck disable=SC2016 # the loader expands it
find "$bundle/bin" "$bundle/lib" -maxdepth 1 -type f -exec patchelf --set-rpath '$ORIGIN/../lib' {} \;

# The archives and each program hold the same code, which this dictionary stores once if they are
# neighbours.
name=$(basename "$bundle")
(cd "$(dirname "$bundle")" && {
    find "$name" -type f ! -path "$name/link/*" ! -path "$name/bin/*"
    find "$name/bin/share" "$name/link" -type f
    find "$name/bin" -maxdepth 1 -type f
} | tar -c -T -) | xz -T1 --lzma2=preset=1,dict=128MiB,nice=273 >"$bundle.tar.xz"
echo "$bundle.tar.xz: $(du -m "$bundle.tar.xz" | cut -f 1) MiB; on a GPU node, unpack it and run its check-gpu"
