/* Takes the place of CUDA's header when a .cu file is compiled for the host: the language's
 * built-ins, and the instructions of codelets/cuda/ptx.cuh. Types and the runtime's declarations
 * are still CUDA's own. */
#pragma once

#include <cmath>
#include <cstdint>
#include <cuda_runtime_api.h>

#undef __launch_bounds__
#define __launch_bounds__(...)

namespace emu
{

/* Constant for as long as a thread of a kernel lives. */
__attribute__((const)) unsigned thread_number();
__attribute__((const)) uint3 block_index();
__attribute__((const)) dim3 grid_size();
__attribute__((const)) dim3 block_size();

/* 75 for 7.5 */
__attribute__((const)) int capability();

/* `line` tells one call from another, since lanes that meet must do so at the same one. */
bool barrier(bool vote, int line);
unsigned shuffle_xor(unsigned mask, unsigned value, int distance, int line);
unsigned ballot(unsigned mask, bool vote, int line);
void copy_async(void *to, const void *from, size_t bytes);

struct kernel_call {
    const void *kernel, *argument;
    size_t argument_bytes;
    void (*call)(const void *kernel, const void *argument);
    const char *name;
};

cudaError_t launch(const kernel_call &call, dim3 grid, dim3 block, size_t shared_bytes,
                   cudaStream_t stream);

template <class T, class U> struct argument_pair {
    T first;
    U second;
};

/* Not checked: it is the runtime, not the kernel, that reads the arguments. */
template <class T, class U>
__attribute__((no_sanitize("thread", "alignment"))) void call_with(const void *kernel,
                                                                   const void *argument)
{
    const auto *both = static_cast<const argument_pair<T, U> *>(argument);
    reinterpret_cast<void (*)(T, U)>(const_cast<void *>(kernel))(both->first, both->second);
}

} // namespace emu

/* Every kernel is checked as if it could start early, whatever its attributes. */
template <class T, class U>
cudaError_t cudaLaunchKernelEx(const cudaLaunchConfig_t *config, void (*kernel)(T, U), T first,
                               U second)
{
    emu::argument_pair<T, U> both = {first, second};
    return emu::launch({reinterpret_cast<const void *>(kernel), &both, sizeof both,
                        emu::call_with<T, U>, __PRETTY_FUNCTION__},
                       config->gridDim, config->blockDim, config->dynamicSmemBytes, config->stream);
}

#define threadIdx (uint3{emu::thread_number(), 0, 0})
#define blockIdx emu::block_index()
#define gridDim emu::grid_size()
#define blockDim emu::block_size()
#define ON_TURING (emu::capability() < 80)
#define FROM_HOPPER (emu::capability() >= 90)

template <class T> T min(T a, T b)
{
    return b < a ? b : a;
}

template <class T> T max(T a, T b)
{
    return b > a ? b : a;
}

inline float max(float a, float b)
{
    return fmaxf(a, b);
}

inline unsigned __float_as_uint(float value)
{
    return __builtin_bit_cast(unsigned, value);
}

inline float __uint_as_float(unsigned bits)
{
    return __builtin_bit_cast(float, bits);
}

inline float __int_as_float(int bits)
{
    return __builtin_bit_cast(float, bits);
}

/* Saturates, and takes NaN to 0. */
inline int __float2int_rn(float value)
{
    return std::isnan(value) ? 0 : (int)lrint(fmin(fmax((double)value, INT32_MIN), INT32_MAX));
}

inline int __popc(unsigned bits)
{
    return __builtin_popcount(bits);
}

inline int __dp4a(int a, int b, int sum)
{
    for (int shift = 0; shift < 32; shift += 8)
        sum += (int8_t)(a >> shift) * (int8_t)(b >> shift);
    return sum;
}

inline unsigned __byte_perm(unsigned low, unsigned high, unsigned outputs_only)
{
    uint64_t bytes = (uint64_t)high << 32 | low;
    unsigned result = 0;
    for (int i = 0; i < 4; i++)
        result |= (unsigned)(bytes >> 8 * (outputs_only >> 4 * i & 7) & 255) << 8 * i;
    return result;
}

inline float rsqrtf(float value)
{
    return 1 / sqrtf(value);
}

inline void sincospif(float half_turns, float *sine, float *cosine)
{
    *sine = (float)sin(M_PI * half_turns);
    *cosine = (float)cos(M_PI * half_turns);
}

template <class T> T __ldg(const T *address)
{
    return *address;
}

template <class T> T __ldcg(const T *address)
{
    return *address;
}

/* One thread runs at a time, so atomics need nothing more. */
template <class T> T atomicExch(T *address, T value)
{
    T old = *address;
    *address = value;
    return old;
}

template <class T> T atomicAdd(T *address, T value)
{
    return atomicExch(address, *address + value);
}

template <class T> T atomicMax(T *address, T value)
{
    return atomicExch(address, max(*address, value));
}

inline void __syncthreads(int line = __builtin_LINE())
{
    emu::barrier(false, line);
}

inline int __syncthreads_or(int vote, int line = __builtin_LINE())
{
    return emu::barrier(vote, line);
}

template <class T>
T __shfl_xor_sync(unsigned mask, T value, int distance, int line = __builtin_LINE())
{
    unsigned bits = emu::shuffle_xor(mask, __builtin_bit_cast(unsigned, value), distance, line);
    return __builtin_bit_cast(T, bits);
}

inline unsigned __ballot_sync(unsigned mask, int vote, int line = __builtin_LINE())
{
    return emu::ballot(mask, vote, line);
}

namespace ptx
{

int4 mma_m16n8k32_s8(uint4 a, uint2 b, int4 c, int line = __builtin_LINE());
int4 mma_m16n8k16_s8(uint2 a, unsigned b, int4 c, int line = __builtin_LINE());
int2 mma_m8n8k16_s8(unsigned a, unsigned b, int2 c, int line = __builtin_LINE());
float4 mma_m16n8k16_f16(uint4 a, uint2 b, float4 c, int line = __builtin_LINE());
float4 mma_m16n8k16_bf16(uint4 a, uint2 b, float4 c, int line = __builtin_LINE());
float4 mma_m16n8k8_f16(uint2 a, unsigned b, float4 c, int line = __builtin_LINE());
uint4 load_matrices(const void *quad, int line = __builtin_LINE());
unsigned redux_add(unsigned value, int line = __builtin_LINE());
unsigned redux_max(unsigned value, int line = __builtin_LINE());
unsigned long long nanoseconds();
void wait_for_copies();
void prefetch_to_l2(const void *global);
void *shared_memory();
void prefetch_quads(const void *global, unsigned bytes);
void await_prerequisites();
void publish_to_host(unsigned *word, unsigned value);
unsigned read_from_host(const unsigned *word);
unsigned transpose(unsigned pair, int line = __builtin_LINE());

inline float exp2(float x)
{
    return x < -126 ? 0 : exp2f(x);
}

inline float log2(float x)
{
    return log2f(x);
}

inline uint4 read_evicting_first(const uint4 *global)
{
    return *global;
}

inline unsigned count_and_publish(unsigned *counter, unsigned limit)
{
    return atomicExch(counter, *counter >= limit ? 0 : *counter + 1);
}

template <int BYTES> void copy_async(void *shared, const void *global)
{
    static_assert(BYTES == 4 || BYTES == 8 || BYTES == 16);
    emu::copy_async(shared, global, BYTES);
}

} // namespace ptx
