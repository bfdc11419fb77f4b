/* The instructions that CUDA C++ has no name for. The emulated device has its own of each, and
 * instructions.cuh chooses among them for the card.
 *
 * In a tensor-core product, lane 4g + t holds rows g and g + 8 of `a` and of the result, column g
 * of `b`, and columns 2t and 2t + 1 of the result: {row g, row g, row g + 8, row g + 8}. The depth
 * is one or two quads of 16 bytes, and the lane holds the t-th word of each: `a` is {row g, row
 * g + 8} of the first quad and then of the second, and `b` is {first quad, second quad}. A product
 * of 8 rows has only row g. */
#pragma once

#ifdef __CUDACC__

#if defined __CUDA_ARCH__ && __CUDA_ARCH__ < 800
#define ON_TURING true
#else
#define ON_TURING false
#endif

#if defined __CUDA_ARCH__ && __CUDA_ARCH__ >= 900
#define FROM_HOPPER true
#else
#define FROM_HOPPER false
#endif

namespace ptx
{

/* ---- From compute capability 9.0 on ---- */

/* Waits until the kernels before this one have ended. Then lets the next one start. On
 * older cards they never overlap. */
__device__ inline void await_prerequisites()
{
    if (FROM_HOPPER)
        asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
}

/* Sets whole quads on their way to L2, as read_evicting_first would bring them. */
__device__ inline void prefetch_quads(const void *global, unsigned bytes)
{
    asm volatile("{ .reg .b64 policy; createpolicy.fractional.L2::evict_first.b64 policy, 1.0; "
                 "cp.async.bulk.prefetch.L2.global.L2::cache_hint [%0], %1, policy; }"
                 :
                 : "l"(__cvta_generic_to_global(global)), "r"(bytes));
}

/* ---- From compute capability 8.0 on. Each product gives c + a b. ---- */

__device__ inline int4 mma_m16n8k32_s8(uint4 a, uint2 b, int4 c)
{
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return c;
}

__device__ inline int4 mma_m16n8k16_s8(uint2 a, unsigned b, int4 c)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+r"(c.x), "+r"(c.y), "+r"(c.z), "+r"(c.w)
                 : "r"(a.x), "r"(a.y), "r"(b));
    return c;
}

__device__ inline float4 mma_m16n8k16_f16(uint4 a, uint2 b, float4 c)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
                 : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
                 : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
    return c;
}

__device__ inline float4 mma_m16n8k16_bf16(uint4 a, uint2 b, float4 c)
{
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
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

/* As __ldg, for data that L2 should give up before any other. */
__device__ inline uint4 read_evicting_first(const uint4 *global)
{
    unsigned long long policy;
    uint4 words;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
    asm("ld.global.nc.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
        : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
        : "l"(__cvta_generic_to_global(global)), "l"(policy));
    return words;
}

/* These two reduce over a whole warp. */
__device__ inline unsigned redux_add(unsigned value)
{
    asm volatile("redux.sync.add.u32 %0, %0, 0xffffffff;" : "+r"(value));
    return value;
}

__device__ inline unsigned redux_max(unsigned value)
{
    asm volatile("redux.sync.max.u32 %0, %0, 0xffffffff;" : "+r"(value));
    return value;
}

/* ---- On every card ---- */

__device__ inline int2 mma_m8n8k16_s8(unsigned a, unsigned b, int2 c)
{
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
                 : "+r"(c.x), "+r"(c.y)
                 : "r"(a), "r"(b));
    return c;
}

__device__ inline float4 mma_m16n8k8_f16(uint2 a, unsigned b, float4 c)
{
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 "
                 "{%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
                 : "+f"(c.x), "+f"(c.y), "+f"(c.z), "+f"(c.w)
                 : "r"(a.x), "r"(a.y), "r"(b));
    return c;
}

/* Each lane names a quad of shared memory. Item i of lane 4g + t is word t of lane 8i + g's. */
__device__ inline uint4 load_matrices(const void *quad)
{
    uint4 words;
    asm volatile("ldmatrix.sync.aligned.x4.m8n8.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words.x), "=r"(words.y), "=r"(words.z), "=r"(words.w)
                 : "r"((unsigned)__cvta_generic_to_shared(quad))
                 : "memory");
    return words;
}

/* Transposes 8 x 8 f16 values, of which lane 4g + t has columns 2t and 2t + 1 of row g. */
__device__ inline unsigned transpose(unsigned pair)
{
    asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
    return pair;
}

/* 2^x, within two units in the last place. A subnormal result becomes zero. */
__device__ inline float exp2(float x)
{
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

__device__ inline float log2(float x)
{
    asm("lg2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

/* As atomicInc. The call also publishes the writes that this thread has made or seen, and sees
 * those that earlier callers published. */
__device__ inline unsigned count_and_publish(unsigned *counter, unsigned limit)
{
    asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %0;"
                 : "+r"(limit)
                 : "l"(__cvta_generic_to_global(counter))
                 : "memory");
    return limit;
}

/* Writes a word of pinned memory, after all the writes that this thread has made or seen. */
__device__ inline void publish_to_host(unsigned *word, unsigned value)
{
    asm volatile("st.release.sys.u32 [%0], %1;" : : "l"(word), "r"(value) : "memory");
}

/* Reads such a word, and sees what the host wrote before it. */
__device__ inline unsigned read_from_host(const unsigned *word)
{
    unsigned value;
    asm volatile("ld.acquire.sys.u32 %0, [%1];" : "=r"(value) : "l"(word) : "memory");
    return value;
}

__device__ inline void prefetch_to_l2(const void *global)
{
    asm volatile("prefetch.global.L2 [%0];" : : "l"(__cvta_generic_to_global(global)));
}

/* The clock's resolution depends on the card, and can be as coarse as a microsecond. */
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
