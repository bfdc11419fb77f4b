#!/bin/sh
# Builds StarPU into PREFIX, with FxT and MPI, and with CUDA where nvcc exists.
#
#   tools/build-starpu.sh PREFIX
#
# The source is $STARPU_TARBALL if set, else Debian's source package from this machine's own
# mirror, else the upstream release. The patches in tools/patches/starpu/ are applied in order. A
# PREFIX that this same recipe built is left alone.
set -eu

version=1.4.7
debian_suite=trixie
debian_sha256=3e310ee8742307fec981ca0d83f14a974507f47f5ba589041c9aaf6d0b93b250
upstream_sha256=1eb3df551089153fe6e0b172ad95118434b4a81ea9eaa5a2c38725d0db53b13e
upstream_url=https://files.inria.fr/starpu/starpu-$version/starpu-$version.tar.gz

prefix=${1:?usage: build-starpu.sh PREFIX}
work=$prefix.work
log=$prefix.log
patches=$(cd "$(dirname "$0")" && pwd)/patches/starpu

say() { echo "bootstrap: $*" >&2; }

# Uses a private source list and state, so the system's apt is left as it was.
fetch_from_debian() {
    command -v apt-get >/dev/null || return 1
    # shellcheck disable=SC2016 # apt expands these
    mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
        awk '$2 ~ /^(bookworm|trixie|stable)$/ { print $1; exit }')
    [ -n "$mirror" ] || return 1
    mkdir -p apt/lists/partial apt/cache/archives/partial apt/parts
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg]" \
        "$mirror $debian_suite main" >apt/sources.list
    set -- -o Dir::Etc::SourceList="$work/apt/sources.list" \
        -o Dir::Etc::SourceParts="$work/apt/parts" \
        -o Dir::State::Lists="$work/apt/lists" -o Dir::Cache="$work/apt/cache"
    apt-get "$@" update && apt-get "$@" source --download-only starpu &&
        mv "starpu_$version+dfsg.orig.tar.gz" starpu.tar.gz
}

fetch() {
    if [ -n "${STARPU_TARBALL:-}" ]; then
        cp "$STARPU_TARBALL" "$work/starpu.tar.gz"
    else
        (cd "$work" && { fetch_from_debian || curl -fL -o starpu.tar.gz "$upstream_url"; })
    fi
}

build() {
    cd "$work" && mkdir source && tar -xf starpu.tar.gz -C source --strip-components=1 &&
        cd source || return 1
    for file in "$patches"/*.patch; do
        patch --batch --fuzz=0 -p1 <"$file" || return 1
    done
    if [ -n "$cuda_dir" ]; then
        set -- --with-cuda-dir="$cuda_dir" --enable-maxcudadev=8 \
            ac_cv_lib_cusparse_cusparseCreate=no ac_cv_lib_cusolver_cusolverDnCreate=no
        [ ! -d "$cuda_dir/lib64" ] || set -- "$@" --with-cuda-lib-dir="$cuda_dir/lib64"
    else
        set -- --disable-cuda
    fi
    ./configure --prefix="$prefix" "$@" --with-fxt --enable-mpi --enable-maxcpus=256 \
        --enable-maxnumanodes=8 --enable-blas-lib=none --disable-static --disable-opencl \
        --disable-hip --disable-fortran --disable-starpufft --disable-socl --disable-starpupy \
        --disable-glpk --disable-build-doc --disable-build-examples --disable-build-tests \
        --disable-dependency-tracking --disable-gdb CFLAGS='-O2 -g1' &&
        make -j"$(nproc)" && make install || return 1
    [ -z "$cuda_dir" ] || link_for_emulation
}

# The tests' emulated device can stand in only for a shared runtime.
link_for_emulation() {
    sed -i 's/-lcudart_static/-lcudart/' src/Makefile && rm src/libstarpu-1.4.la && make -C src &&
        mkdir "$prefix/lib/shared-cudart" &&
        cp -P src/.libs/libstarpu-1.4.so.* "$prefix/lib/shared-cudart"
}

cuda_dir=
if nvcc=$(command -v nvcc); then
    cuda_dir=$(dirname "$(dirname "$(readlink -f "$nvcc")")")
fi
recipe="$(cat "$0" "$patches"/*.patch | sha256sum) $prefix $cuda_dir"
if [ -f "$prefix/recipe" ] && [ "$(cat "$prefix/recipe")" = "$recipe" ]; then
    exit 0
fi

if [ -n "$(ls -A "$prefix" 2>/dev/null)" ] && [ ! -f "$prefix/recipe" ] && [ ! -d "$work" ]; then
    say "$prefix holds other files, and would be emptied; name a new folder"
    exit 1
fi

say "building StarPU $version (a few minutes, once); the log is $log"
rm -rf "$work" "$prefix"
mkdir -p "$work"
if ! fetch >"$log" 2>&1; then
    tail -n 5 "$log" >&2
    say "cannot get StarPU's source; download $upstream_url and set STARPU_TARBALL to the file"
    exit 1
fi
case $(sha256sum <"$work/starpu.tar.gz") in
"$debian_sha256 "* | "$upstream_sha256 "*) ;;
*)
    say "the tarball is not StarPU $version: its SHA-256 is neither Debian's nor upstream's"
    exit 1
    ;;
esac
if ! (build) >>"$log" 2>&1; then
    tail -n 30 "$log" >&2
    say "StarPU did not build; the whole log is $log"
    exit 1
fi
rm -rf "$work"
echo "$recipe" >"$prefix/recipe"
