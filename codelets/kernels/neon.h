/* The vectors of 64-bit Arm, with its dot products. Only the neon files are compiled for them. */
#pragma once

#include <arm_neon.h>
#include <string.h>

#include "codelets/kernels/vector.h"

enum { LANES = 4, REGISTERS = 32 };

typedef float32x4_t floats;
typedef uint32x4_t words;

SPECIALIZED floats load_first(const float *in, int count)
{
    if (count >= LANES)
        return vld1q_f32(in);
    return (floats){count > 0 ? in[0] : 0, count > 1 ? in[1] : 0, count > 2 ? in[2] : 0, 0};
}

SPECIALIZED void store_first(float *out, floats values, int count)
{
    if (count >= LANES)
        vst1q_f32(out, values);
    else
        EACH (i, LANES - 1)
            if (i < count)
                out[i] = values[i];
}

SPECIALIZED floats load_f16(const void *in)
{
    return vcvt_f32_f16((float16x4_t)vld1_u8(in));
}

SPECIALIZED floats load_bf16(const void *in)
{
    return (floats)vshll_n_u16((uint16x4_t)vld1_u8(in), 16);
}

SPECIALIZED words load_words(const void *in)
{
    return (words)vld1q_u8(in);
}

SPECIALIZED void store_words(void *out, words values)
{
    vst1q_u8(out, (uint8x16_t)values);
}

/* Two bytes for each lane, each widened to 16 bits. */
SPECIALIZED words load_int8_pairs(const void *in)
{
    return (words)vmovl_s8(vld1_s8(in));
}

/* Rounds to nearest. */
SPECIALIZED void store_int16(void *out, floats values)
{
    vst1_s16(out, vmovn_s32(vcvtnq_s32_f32(values)));
}

/* A vector is one quad. */
SPECIALIZED words load_quads(const uint8_t *const *rows, size_t at)
{
    return load_words(rows[0] + at);
}

/* Word i of out[t] is word t of in[i]. */
SPECIALIZED void transpose_quads(const words *in, words *out)
{
    uint64x2_t pairs[4];
    for (int i = 0; i < 4; i += 2) {
        pairs[i] = (uint64x2_t)vzip1q_u32(in[i], in[i + 1]);
        pairs[i + 1] = (uint64x2_t)vzip2q_u32(in[i], in[i + 1]);
    }
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)vzip1q_u64(pairs[i], pairs[i + 2]);
        out[2 * i + 1] = (words)vzip2q_u64(pairs[i], pairs[i + 2]);
    }
}

SPECIALIZED floats floats_of_integers(words integers)
{
    return vcvtq_f32_s32((int32x4_t)integers);
}

SPECIALIZED words each_word(const void *in)
{
    uint32_t word;
    memcpy(&word, in, sizeof word);
    return vdupq_n_u32(word);
}

SPECIALIZED floats each_lane(float value)
{
    return vdupq_n_f32(value);
}

SPECIALIZED floats multiply_add(floats a, floats b, floats c)
{
    return vfmaq_f32(c, a, b);
}

/* These two give a NaN if either is one. The kernels count on that only for `b`. */
SPECIALIZED floats minimum(floats a, floats b)
{
    return vminq_f32(a, b);
}

SPECIALIZED floats maximum(floats a, floats b)
{
    return vmaxq_f32(a, b);
}

SPECIALIZED float sum_lanes(floats v)
{
    return vaddvq_f32(v);
}

/* A NaN if any lane is one. */
SPECIALIZED float largest_lane(floats v)
{
    return vmaxvq_f32(v);
}

SPECIALIZED bool any_above(floats v, float bound)
{
    return vmaxvq_u32(vcgtq_f32(v, each_lane(bound)));
}

/* `values`, with 0 in each lane where `x` is below the bound. A NaN is not below. */
SPECIALIZED floats unless_below(floats x, float bound, floats values)
{
    return (floats)((words)values & ~vcltq_f32(x, each_lane(bound)));
}

void moe_neon_matmul_int8(const struct moe_matmul_tile *tile);
void moe_neon_matvec_int8(const struct moe_matmul_tile *tile);
