/* The instructions that CUDA C++ has no name for. The emulated device has its own of each.
 *
 * In a tensor-core product, lane 4g + t holds rows g and g + 8 of `a` and of the result, column g
 * of `b`, and columns 2t and 2t + 1 of the result: {row g, row g, row g + 8, row g + 8}. Of the
 * depth it holds the t-th word of each half: `a` is {row g, row g + 8} of the first half and then
 * of the second, and `b` is {first half, second half}. */
#ifndef MOE_CUDA_PTX_CUH
#define MOE_CUDA_PTX_CUH

#ifdef __CUDACC__
namespace ptx
{

/* c + a b, for 16 x 32 by 32 x 8 int8 values */
__device__ inline int4 mma_int8(uint4 a, uint2 b, int4 c)
{
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return c;
}

/* c + a b, for 16 x 16 by 16 x 8 f16 values */
__device__ inline float4 mma_f16(uint4 a, uint2 b, float4 c)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return c;
}

/* Starts a copy of 4, 8 or 16 aligned bytes. */
template <int BYTES> __device__ void copy_async(void *shared, const void *global)
{
    asm volatile("cp.async.ca.shared.global [%0], [%1], %2;"
                 :
                 : "r"((unsigned)__cvta_generic_to_shared(shared)),
                   "l"(__cvta_generic_to_global(global)), "n"(BYTES)
                 : "memory");
}

/* Waits for this thread's copies. Other threads see them only after a barrier. */
__device__ inline void wait_for_copies()
{
    asm volatile("cp.async.wait_all;" ::: "memory");
}

__device__ inline void prefetch_to_l2(const void *global)
{
    asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(global)));
}

/* Its resolution depends on the card, and can be as coarse as a microsecond. */
__device__ inline unsigned long long nanoseconds()
{
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

/* The block's shared memory, of the size given at launch. */
__device__ inline void *shared_memory()
{
    extern __shared__ uint4 memory[];
    return memory;
}

} // namespace ptx
#endif

#endif
