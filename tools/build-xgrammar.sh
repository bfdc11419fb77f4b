#!/bin/sh
# Builds XGrammar into PREFIX, as a static library.
#
#   tools/build-xgrammar.sh PREFIX
#
# The source is $XGRAMMAR_TARBALL if set, else its makers' release from the index that this
# machine's pip uses. The patches in tools/patches/xgrammar/ are applied in order. A PREFIX that
# this same recipe built is left alone.
set -eu

version=0.2.9
sha256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90
release=xgrammar-$version.tar.gz

prefix=${1:?usage: build-xgrammar.sh PREFIX}
work=$prefix.work
log=$prefix.log
patches=$(cd "$(dirname "$0")" && pwd)/patches/xgrammar

say() { echo "bootstrap: $*" >&2; }

# `pip download` would run the package's build for Python, so pip only finds the file.
fetch() {
    if [ -n "${XGRAMMAR_TARBALL:-}" ]; then
        cp "$XGRAMMAR_TARBALL" "$work/$release"
        return
    fi
    for python in python3 /usr/bin/python3; do
        url=$("$python" -m pip index versions -vv --retries 1 xgrammar 2>&1 |
            grep -o -m 1 "[a-z]*://[^ ]*/$release") && break
    done
    curl -fL --retry 3 -o "$work/$release" "$url"
}

build() {
    cd "$work" && tar -xf "$release" --strip-components=1 || return 1
    for file in "$patches"/*.patch; do
        patch --batch --fuzz=0 -p1 <"$file" || return 1
    done
    # Its own build would make every program that links it optimize it again. Its messages go to
    # src/text/grammar/xgrammar.cc.
    printf '%s\n' cpp/*.cc cpp/converter_ext/*.cc cpp/support/*.cc |
        xargs -P "$(nproc)" -I FILE "${CXX:-g++}" -std=c++17 -O2 -fPIC -w -DXGRAMMAR_LOG_CUSTOMIZE=1 \
            -DXGRAMMAR_ENABLE_CPPTRACE=0 -DXGRAMMAR_ENABLE_INTERNAL_CHECK=0 \
            -Iinclude -I3rdparty/picojson -I3rdparty/dlpack/include -c FILE -o FILE.o &&
        mkdir -p "$prefix/lib" "$prefix/include" &&
        ar crs "$prefix/lib/libxgrammar.a" cpp/*.o cpp/*/*.o &&
        cp -R include/xgrammar 3rdparty/dlpack/include/dlpack "$prefix/include" &&
        cp LICENSE NOTICE "$prefix"
}

recipe=$(cat "$0" "$patches"/*.patch | sha256sum)
if [ -f "$prefix/recipe" ] && [ "$(cat "$prefix/recipe")" = "$recipe" ]; then
    exit 0
fi

if [ -n "$(ls -A "$prefix" 2>/dev/null)" ] && [ ! -f "$prefix/recipe" ] && [ ! -d "$work" ]; then
    say "$prefix holds other files, and would be emptied; name a new folder"
    exit 1
fi

say "building XGrammar $version (a few minutes, once); the log is $log"
rm -rf "$work" "$prefix"
mkdir -p "$work"
if ! fetch >"$log" 2>&1; then
    tail -n 5 "$log" >&2
    say "cannot get XGrammar's source; set XGRAMMAR_TARBALL to its $release, or to none"
    exit 1
fi
if [ "$(sha256sum <"$work/$release")" != "$sha256  -" ]; then
    say "the tarball is not XGrammar $version: its SHA-256 is not the release's"
    exit 1
fi
if ! (build) >>"$log" 2>&1; then
    tail -n 30 "$log" >&2
    say "XGrammar did not build; the whole log is $log"
    exit 1
fi
rm -rf "$work"
echo "$recipe" >"$prefix/recipe"
