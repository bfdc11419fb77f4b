/* The host's side of a kernel: every kernel takes one struct and a stamp, and is launched from
 * here. */
#pragma once

#include <cfloat>
#include <cmath>
#include <cstring>
#include <cuda_runtime.h>

extern "C" {
#include "codelets/cuda/cuda.h"
}

/* The head of a kernel. `blocks` of them must fit a multiprocessor, which bounds the registers. */
#define KERNEL(threads, blocks) __global__ void __launch_bounds__(threads, blocks)

/* A kernel's argument, which may then be indexed without a copy for each thread. */
#define ARGUMENT const __grid_constant__

namespace moe_cuda
{

constexpr size_t MOST_SHARED_BYTES = 48 << 10; /* without asking for more */

struct geometry {
    dim3 blocks;
    int threads;
    size_t shared_bytes = 0;
};

template <class T>
void launch(moe_cuda_context *context, void (*kernel)(T, moe_cuda_stamp *), geometry size, T work)
{
    moe_cuda_stamp *stamp = context->stamps ? context->stamps + context->substage : nullptr;
    const moe_cuda_card *card = context->card;
    bool starts_early = card && card->can_start_early && card->tuning[MOE_EARLY_START];
    cudaLaunchAttribute early = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    early.val.programmaticStreamSerializationAllowed = 1;
    cudaLaunchConfig_t config = {size.blocks, dim3(size.threads), size.shared_bytes,
                                 (cudaStream_t)context->stream};
    config.attrs = &early;
    config.numAttrs = starts_early;
    if (context->status == cudaSuccess)
        context->status = cudaLaunchKernelEx(&config, kernel, work, stamp);
}

inline int tuned(const moe_job *job, moe_cuda_constant_id id)
{
    return job->cuda->card->tuning[id];
}

template <class T> T *alloc(moe_bump *bump, size_t rows, size_t width)
{
    return static_cast<T *>(moe_bump_alloc(bump, rows, moe_size_mul(width, sizeof(T))));
}

/* The size of a workspace, from the function that cuts it up. */
template <auto alloc_all> size_t measure(const moe_stage *stage, const moe_limits *limits)
{
    moe_bump bump = {};
    alloc_all(&bump, stage, limits);
    return bump.used;
}

template <auto alloc_all> auto alloc_workspace(const moe_job *job)
{
    moe_bump bump = {.base = static_cast<char *>(job->workspace)};
    return alloc_all(&bump, &job->stage, job->limits);
}

/* For values that are not negative. A signed division takes more instructions. */
__host__ __device__ constexpr int floor_div(int a, int b)
{
    return (int)((unsigned)a / (unsigned)b);
}

__host__ __device__ constexpr int ceil_div(int a, int b)
{
    return floor_div(a + b - 1, b);
}

__host__ __device__ constexpr int round_up(int a, int unit)
{
    return ceil_div(a, unit) * unit;
}

} // namespace moe_cuda
