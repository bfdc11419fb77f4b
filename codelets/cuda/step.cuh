/* The int8 form of activations and of quantized weights, and the sum that every kernel makes of
 * them.
 *
 * A row is cut into *steps* of 128 columns, a step into blocks of 32, and a block of weights into
 * one or two spans. With `dot` as a span's exact sum of level * q:
 *
 *     block   = sum over its spans of  scale * dot + offset * (sum of q)
 *     step    = sum over its blocks of  block * the activations' scale,  first to last, from 0
 *     product = sum over its steps,  first to last, from 0
 *
 * Any thread can compute a step, so kernels of very different shapes give the same bits.
 *
 * With weights in floats, lane l of a warp adds up the eights l, l + 32 and so on of a row, first
 * to last, and warp_sum adds the lanes. */
#pragma once

#include "codelets/cuda/warp.cuh"

namespace moe_cuda
{

constexpr int STEP = MOE_CUDA_STEP, BLOCKS = STEP / MOE_QUANT_BLOCK;
constexpr int BLOCK_WORDS = MOE_QUANT_BLOCK / 4;

__host__ __device__ constexpr int count_steps(int columns)
{
    return ceil_div(columns, STEP);
}

/* activation = scale * q. The sums are of q. */
struct alignas(16) quantized_block {
    float scale, sum, half_sums[2];
};

struct alignas(16) quantized_step {
    int8_t q[STEP];
    quantized_block blocks[BLOCKS];
};

/* weight = scale * level + offset */
struct alignas(16) weight_block {
    struct {
        float scale, offset;
    } spans[2];
};

struct alignas(16) weight_step {
    unsigned levels[BLOCKS][BLOCK_WORDS];
    weight_block blocks[BLOCKS];
};

/* An integer sum that starts from this is the low bits of a float, which spares a conversion. */
constexpr int DOT_START = 0x4b400000;

__device__ inline float dot_value(int dot)
{
    return __int_as_float(dot) - __int_as_float(DOT_START);
}

/* Adds a block to its step's sum. */
template <int SPANS, bool OFFSETS>
__device__ float add_block(float sum, const int (&dots)[2], const weight_block &weights,
                           const quantized_block &in)
{
    float value = dot_value(dots[0]) * weights.spans[0].scale;
    if (SPANS == 2)
        value = fmaf(dot_value(dots[1]), weights.spans[1].scale, value);
#pragma unroll
    for (int span = 0; OFFSETS && span < SPANS; span++)
        value = fmaf(weights.spans[span].offset, SPANS == 1 ? in.sum : in.half_sums[span], value);
    return fmaf(value, in.scale, sum);
}

/* Quantizes a thread's one or eight values, from `column` on, into a row. Neighbouring lanes make a
 * block, and all of a warp must call; one with nothing to store has no `row`. A block with a NaN or
 * an infinity gets a scale that is not finite. */
template <int COUNT>
__device__ void quantize_values(const float (&values)[COUNT], int column, quantized_step *row)
{
    constexpr int LANES = MOE_QUANT_BLOCK / COUNT;
    unsigned bits = 0, words[2] = {};
#pragma unroll
    for (float value : values)
        bits = max(bits, __float_as_uint(fabsf(value)));
    float largest = __uint_as_float(warp_max<LANES>(bits)), factor = 127 / largest;
    int sum = 0;
    if (is_finite(factor) && is_finite(largest))
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            int q = __float2int_rn(values[i] * factor);
            words[i / 4] |= (q & 0xffU) << i % 4 * 8;
            sum += q;
        }
    auto own_half = (float)warp_sum<LANES / 2>(sum);
    float other_half = __shfl_xor_sync(ALL_LANES, own_half, LANES / 2);
    if (!row)
        return;
    quantized_step &step = row[floor_div(column, STEP)];
    unsigned at = (unsigned)column % STEP;
    if constexpr (COUNT == 1)
        step.q[at] = (int8_t)words[0];
    else
        *reinterpret_cast<uint2 *>(step.q + at) = {words[0], words[1]};
    if (at % MOE_QUANT_BLOCK == 0)
        step.blocks[at / MOE_QUANT_BLOCK] = {.scale = largest / 127,
                                             .sum = own_half + other_half,
                                             .half_sums = {own_half, other_half}};
}

/* What quantize_values needs for `column` of a row. Padding is quantized too, from zeros. */
__device__ inline quantized_step *quantized_steps_of(quantized_step *rows, size_t row, int width,
                                                     int column)
{
    return column < count_steps(width) * STEP ? rows + row * count_steps(width) : nullptr;
}

} // namespace moe_cuda
