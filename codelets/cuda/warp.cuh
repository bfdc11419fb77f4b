/* What the threads of a warp or a block do together. Blocks are one row of whole warps. */
#pragma once

#include "codelets/cuda/launch.cuh"
#include "codelets/cuda/ptx.cuh"

namespace moe_cuda
{

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = ~0U;

__device__ inline int thread()
{
    return (int)threadIdx.x;
}

__device__ inline int lane()
{
    return (int)(threadIdx.x % WARP);
}

__device__ inline int warp()
{
    return (int)(threadIdx.x / WARP);
}

__device__ inline int block_threads()
{
    return (int)blockDim.x;
}

/* A kernel may start while the one before it runs: that is programmatic dependent launch. So every
 * thread calls this, once or more. Until then it writes no global memory, and reads none that the
 * kernel just before writes; weights and the batch are safe. */
__device__ inline void await_inputs()
{
    ptx::await_prerequisites();
}

/* Widens a stamp, if there is one, to cover the life of each block's first thread. A timed kernel
 * does nothing early, so stamps do not overlap. */
class stopwatch
{
    moe_cuda_stamp *stamp;

  public:
    __device__ explicit stopwatch(moe_cuda_stamp *into) : stamp(into)
    {
        if (!stamp)
            return;
        await_inputs();
        if (thread() == 0)
            atomicMax(&stamp->inverted_start, ~ptx::nanoseconds());
    }

    __device__ ~stopwatch()
    {
        if (stamp && thread() == 0)
            atomicMax(&stamp->end, ptx::nanoseconds());
    }
};

/* Reports a value that is not finite, as moe_fault does on the CPU. */
struct faults {
    uint8_t *of_segment;
    const moe_batch *batch;
    bool outputs_only;

    __device__ void report_segment(int segment) const
    {
        of_segment[segment] = 1;
    }

    __device__ void report(int result) const
    {
        report_segment(batch->rows[moe_batch_row(batch, outputs_only, result)].segment);
    }
};

inline faults faults_of(const moe_job *job)
{
    return {.of_segment = job->faults, .batch = job->batch, .outputs_only = job->outputs_only};
}

/* Every lane gets the sum over its group of LANES lanes. */
template <int LANES = WARP, class T> __device__ T warp_sum(T value)
{
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value += __shfl_xor_sync(ALL_LANES, value, distance);
    return value;
}

/* Several of warp_sum's sums, with its bits and fewer shuffles. Lane i gets the total of
 * sums[i * COUNT / WARP]. Each round passes on the half that the lane does not keep. */
template <int COUNT, int LANES = WARP> __device__ float warp_sums(const float (&sums)[COUNT])
{
    if constexpr (COUNT == 1) {
        return warp_sum<LANES>(*sums);
    } else {
        bool upper = lane() & LANES / 2;
        float kept[COUNT / 2];
#pragma unroll
        for (int i = 0; i < COUNT / 2; i++) {
            float low = sums[i], high = sums[i + COUNT / 2];
            kept[i] =
                (upper ? high : low) + __shfl_xor_sync(ALL_LANES, upper ? low : high, LANES / 2);
        }
        return warp_sums<COUNT / 2, LANES / 2>(kept);
    }
}

template <int LANES, class T> __device__ T warp_max(T value)
{
#pragma unroll
    for (int distance = LANES / 2; distance > 0; distance /= 2)
        value = max(value, __shfl_xor_sync(ALL_LANES, value, distance));
    return value;
}

/* A number over 0 that is larger for a larger value. */
__device__ inline unsigned order_of(float value)
{
    unsigned bits = __float_as_uint(value == 0 ? 0.0F : value);
    return max(bits >> 31 ? ~bits : bits | 1U << 31, 1U);
}

/* An order and its index, as one number that is larger for a larger order or else a lower index. */
using rank_key = unsigned long long;

__device__ inline rank_key key_of(unsigned order, int index)
{
    return (rank_key)order << 32 | ~(unsigned)index;
}

__device__ inline int index_of(rank_key key)
{
    return (int)~(unsigned)key;
}

/* True in the last of `blocks` to get here, which can then read through __ldcg what all of them
 * wrote. The counter comes back to zero. */
__device__ inline bool is_last_block(unsigned *counter, unsigned blocks)
{
    __syncthreads();
    return __syncthreads_or(thread() == 0 &&
                            ptx::count_and_publish(counter, blocks - 1) == blocks - 1);
}

/* `threads` share the work, of which this is number `own`. `unit` is MOE_PREFETCH_BYTES. */
__device__ inline void prefetch(const void *memory, unsigned bytes, unsigned unit, int own,
                                int threads)
{
#pragma unroll 1
    for (unsigned at = own * unit; unit && at < bytes; at += threads * unit)
        ptx::prefetch_to_l2(static_cast<const char *>(memory) + at);
}

__device__ inline bool is_finite(float value)
{
    return fabsf(value) <= FLT_MAX;
}

/* A thread's share of a row. */
struct eight {
    float at[8];
};

/* Rows of an odd width are the only ones that cannot use wide accesses. */
__device__ inline bool is_whole(const float *values, int count)
{
    return __builtin_expect(count >= 8 && reinterpret_cast<uintptr_t>(values) % sizeof(float4) == 0,
                            true);
}

__device__ inline eight load_aligned_eight(const float *values)
{
    float4 a = reinterpret_cast<const float4 *>(values)[0];
    float4 b = reinterpret_cast<const float4 *>(values)[1];
    return {.at = {a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

/* Zeros from `count` on. */
__device__ inline eight load_eight(const float *values, int count)
{
    if (is_whole(values, count))
        return load_aligned_eight(values);
    eight loaded;
#pragma unroll
    for (int i = 0; i < 8; i++)
        loaded.at[i] = i < count ? values[i] : 0;
    return loaded;
}

__device__ inline void store_aligned_eight(float *values, eight from)
{
    const float *at = from.at;
    reinterpret_cast<float4 *>(values)[0] = {at[0], at[1], at[2], at[3]};
    reinterpret_cast<float4 *>(values)[1] = {at[4], at[5], at[6], at[7]};
}

__device__ inline void store_eight(float *values, int count, eight from)
{
    if (is_whole(values, count)) {
        store_aligned_eight(values, from);
        return;
    }
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (i < count)
            values[i] = from.at[i];
}

/* RMSNorm's factor, from the sum of `count` squares. */
__device__ inline float norm_factor(float squares, int count, float eps)
{
    return rsqrtf(squares / (float)count + eps);
}

__device__ inline float add_products(eight a, eight b, float sum)
{
#pragma unroll
    for (int i = 0; i < 8; i++)
        sum = fmaf(a.at[i], b.at[i], sum);
    return sum;
}

} // namespace moe_cuda
