#!/bin/sh
# Gathers programs, their data and their libraries into a folder that runs anywhere with CUDA and a
# C library no older than this machine's.
#
#   tools/bundle/make-bundle.sh FOLDER PROGRAM...
set -eu

here=$(cd "$(dirname "$0")" && pwd)
bundle=$1
shift

rm -rf "$bundle"
mkdir -p "$bundle/bin/data" "$bundle/lib"
cp "$@" "$bundle/bin"
cp "$here/check-gpu" "$here/with-libraries" "$bundle"
(cd "$here/../.." && tar -c LICENSE demo/demo.gguf graphs shapes tests/fixtures/*.gguf) |
    tar -x -C "$bundle/bin/data"

# CUDA's libraries and the C library's are the node's own.
ldd "$@" | awk '$2 == "=>" { print $1, $3 }' | sort -u | while read -r name path; do
    case $name in
    libcu[a-z]* | libnv* | libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so*) ;;
    *) cp -L "$path" "$bundle/lib/$name" ;;
    esac
done
find "$bundle/bin" "$bundle/lib" -maxdepth 1 -type f -exec strip --strip-debug {} +
echo "$bundle: $(du -sm "$bundle" | cut -f 1) MB; on a GPU node, run its check-gpu"
