#!/bin/sh
# Gathers programs, their data and their libraries into a folder that runs anywhere with NVIDIA's driver
# and a C library no older than this machine's. Packs it too, as FOLDER.tar.xz.
#
#   tools/bundle/make-bundle.sh FOLDER PROGRAM...
set -eu

here=$(cd "$(dirname "$0")" && pwd)
bundle=$1
shift

if [ -n "$(ls -A "$bundle" 2>/dev/null)" ] && [ ! -f "$bundle/check-gpu" ]; then
    echo "$bundle holds other files, and would be emptied; name a new folder" >&2
    exit 1
fi
rm -rf "$bundle"
mkdir -p "$bundle/bin/data" "$bundle/lib"
cp "$here/check-gpu" "$here/with-libraries" "$bundle"
cp "$@" "$bundle/bin"
(cd "$here/../.." && tar -c LICENSE demo/demo.gguf graphs shapes text tests/fixtures/*.gguf \
    tests/fixtures/architectures/*.gguf) |
    tar -x -C "$bundle/bin/data"

# The C library is the node's own.
ldd "$@" | awk '$2 == "=>" { print $1, $3 }' | sort -u | while read -r name path; do
    case $name in
    libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so*) ;;
    *) cp -L "$path" "$bundle/lib/$name" ;;
    esac
done
find "$bundle/bin" "$bundle/lib" -maxdepth 1 -type f -exec strip --strip-debug {} +

# Each program holds the same CUDA code, which a dictionary this large stores once.
tar -C "$(dirname "$bundle")" -c "$(basename "$bundle")" |
    xz --lzma2=preset=1,dict=64MiB >"$bundle.tar.xz"
echo "$bundle.tar.xz: $(du -m "$bundle.tar.xz" | cut -f 1) MB; on a GPU node, unpack it and run its check-gpu"
