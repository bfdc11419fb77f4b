#!/bin/sh
# Builds XGrammar into PREFIX, as a static library.
#
#   tools/build-xgrammar.sh PREFIX
#
# The source is $XGRAMMAR_TARBALL if set, else its makers' release from the index that this
# machine's pip uses. A PREFIX that this same recipe built is left alone.
set -eu

version=0.2.9
sha256=87b466bca2475e29bb0323abc62c6c33cbcbcff47e5fb800a3e2099ac9620b90
release=xgrammar-$version.tar.gz

prefix=${1:?usage: build-xgrammar.sh PREFIX}
work=$prefix.work
log=$prefix.log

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

# Each of these faults would let a reply break its schema. The checksum fixes the lines' numbers.
mend() {
    sed -i -f - cpp/json_schema_converter.cc <<'END' &&
# A range that is too narrow would give no text at all.
2363s/^/if (regex == "^()$") XGRAMMAR_LOG(FATAL) << "its range has no number of six decimals";/
# A pattern with other than ASCII, or one that its automata cannot hold, could write a bare quote.
2364s/json_string/false/
2388s/^/if (json_string) XGRAMMAR_LOG(FATAL) << "the pattern is not supported: " << regex;/
# A string with a minLength or a maxLength could hold control characters, which JSON forbids.
2777s/{'.r'.*'.n'}/{0, 31}/
# White space around an argument in XML would become part of a string with an enum or a pattern.
4143,4145s/WhitespaceExpression()/json_format_ == JSONFormat::kQwenXML ? ByteString("\\n") : Empty()/
4182,4184s/WhitespaceExpression()/json_format_ == JSONFormat::kQwenXML ? ByteString("\\n") : Empty()/
END
        sed -i -f - cpp/fsm_builder.cc <<'END'
# (ab+)? would match b, and (ab?){2,} would match ababb.
946s/return.*/{ int start = child.AddState(); child.GetFsm().AddEpsilonEdge(start, child.GetStart());/
946a child.SetStartState(start); child.AddEndState(start); return ResultOk(std::move(child)); }
1056s/child}/child.Plus()}/
1059d
END
}

build() {
    cd "$work" && tar -xf "$release" --strip-components=1 && mend || return 1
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

recipe=$(sha256sum <"$0")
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
