/* Instructions that older cards lack, made there from those that they have. ptx.cuh has the
 * operands. */
#pragma once

#include "codelets/cuda/warp.cuh"

namespace moe_cuda
{

/* c + a b, for 16 x 16 by 16 x 8 int8 values */
__device__ inline int4 mma_int8(uint2 a, unsigned b, int4 c)
{
    if (!ON_TURING)
        return ptx::mma_m16n8k16_s8(a, b, c);
    int2 upper = ptx::mma_m8n8k16_s8(a.x, b, {c.x, c.y});
    int2 lower = ptx::mma_m8n8k16_s8(a.y, b, {c.z, c.w});
    return {upper.x, upper.y, lower.x, lower.y};
}

/* The same, for 16 x 32 by 32 x 8 */
__device__ inline int4 mma_int8(uint4 a, uint2 b, int4 c)
{
    if (!ON_TURING)
        return ptx::mma_m16n8k32_s8(a, b, c);
    return mma_int8(uint2{a.z, a.w}, b.y, mma_int8(uint2{a.x, a.y}, b.x, c));
}

/* c + a b, for 16 x 16 by 16 x 8 f16 values */
__device__ inline float4 mma_f16(uint4 a, uint2 b, float4 c)
{
    if (!ON_TURING)
        return ptx::mma_m16n8k16_f16(a, b, c);
    return ptx::mma_m16n8k8_f16({a.z, a.w}, b.y, ptx::mma_m16n8k8_f16({a.x, a.y}, b.x, c));
}

/* Other threads see the copy after finish_copies and a barrier. */
__device__ inline void start_copy(uint4 *shared, const uint4 *global)
{
    if (ON_TURING)
        *shared = *global;
    else
        ptx::copy_async<sizeof(uint4)>(shared, global);
}

__device__ inline void finish_copies()
{
    if (!ON_TURING)
        ptx::wait_for_copies();
}

/* Loads quantized weights. A layer has more of them than L2 holds, and they would push out all that
 * the next layer uses again. On an H100 the hint makes decode 4% faster. */
__device__ inline uint4 read_passing(const uint4 *global)
{
    return ON_TURING ? __ldg(global) : ptx::read_evicting_first(global);
}

/* As `prefetch`, for whole quads of such weights. */
__device__ inline void prefetch_passing(const void *memory, unsigned bytes, unsigned unit, int own,
                                        int threads)
{
    if (!FROM_HOPPER)
        prefetch(memory, bytes, unit, own, threads);
    else if (unit && own == 0)
        ptx::prefetch_quads(memory, bytes);
}

/* Every lane gets the result over the whole warp. */
__device__ inline unsigned reduce_add(unsigned value)
{
    return ON_TURING ? warp_sum(value) : ptx::redux_add(value);
}

__device__ inline unsigned reduce_max(unsigned value)
{
    return ON_TURING ? warp_max<WARP>(value) : ptx::redux_max(value);
}

__device__ inline unsigned reduce_min(unsigned value)
{
    return ~reduce_max(~value);
}

__device__ inline rank_key warp_best(rank_key key)
{
    unsigned high = reduce_max((unsigned)(key >> 32));
    return (rank_key)high << 32 | reduce_max(key >> 32 == high ? (unsigned)key : 0U);
}

} // namespace moe_cuda
