#!/bin/sh
# Builds StarPU into PREFIX, with FxT and MPI, and with CUDA where nvcc exists.
#
#   tools/build-starpu.sh PREFIX
#
# The source is $STARPU_TARBALL if set, else Debian's source package from this machine's own
# mirror, else the upstream release. A PREFIX that this same recipe built is left alone.
set -eu

version=1.4.7
debian_suite=trixie
debian_sha256=3e310ee8742307fec981ca0d83f14a974507f47f5ba589041c9aaf6d0b93b250
upstream_sha256=1eb3df551089153fe6e0b172ad95118434b4a81ea9eaa5a2c38725d0db53b13e
upstream_url=https://files.inria.fr/starpu/starpu-$version/starpu-$version.tar.gz

prefix=${1:?usage: build-starpu.sh PREFIX}
work=$prefix.work
log=$prefix.log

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
    # CUDA 13 dropped cudaDeviceProp.computeMode; the device attribute works in every version.
    sed -i 's/props\[devid\]\.computeMode/({ int mode = 0; cudaDeviceGetAttribute(\&mode, cudaDevAttrComputeMode, devid); mode; })/' \
        src/drivers/cuda/driver_cuda.c || return 1
    # StarPU measures the bus to every GPU, even one that it is not to use, and aborts if that one is
    # full. These make it count only those asked for, at each start, and measure afresh when the
    # count changes.
    sed -i '/^\tif (cnt > STARPU_MAXCUDADEVS)/i\
\tint asked = _starpu_get_machine_config()->conf.ncuda;\
\tif (asked >= 0 \&\& asked < cnt) cnt = asked;' src/drivers/cuda/driver_cuda.c || return 1
    sed -i 's/^\tif (ncudagpus < 0)$//' src/drivers/cuda/driver_cuda.c || return 1
    sed -i '/^void _starpu_load_bus_performance_files(void)/{n;s/$/ was_benchmarked = 0;/}' \
        src/core/perfmodel/perfmodel_bus.c || return 1
    # It would then reset the GPU, and a program that uses the library would lose its memory there.
    sed -i '/^\tcudaDeviceReset();$/d' src/core/perfmodel/perfmodel_bus.c || return 1
    # Once it is installed elsewhere and PREFIX is gone, it would warn of that at every start.
    sed -i '/_perf_model_add_dir(STARPU_SAMPLING_DIR/d' src/core/perfmodel/perfmodel.c || return 1
    [ -x configure ] || autoreconf -fi || return 1
    # Nothing here calls cuBLAS, cuSPARSE or cuSOLVER, and loading them would slow every start.
    # CUDA's runtime is linked in, so that a run on the CPU needs no library of CUDA's.
    sed -i 's/^#ifdef STARPU_USE_CUDA$/#if 0/' src/drivers/cuda/starpu_cublas*.c || return 1
    sed -i 's/ -lcudart -lcublas"$/ -lcudart_static -ldl"/' configure || return 1
    # StarPU-MPI would call that runtime too, but only for buffers on a GPU, and we send none.
    sed -i 's/cudaSetDevice(/(void)(/' mpi/src/starpu_mpi_init.c mpi/src/mpi/starpu_mpi_mpi.c ||
        return 1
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
recipe="$(sha256sum <"$0") $prefix $cuda_dir"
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
