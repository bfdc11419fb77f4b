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

SPECIALIZED floats load_int8(const void *in)
{
    uint32_t four;
    memcpy(&four, in, sizeof four);
    return vcvtq_f32_s32(vmovl_s16(vget_low_s16(vmovl_s8((int8x8_t)vdup_n_u32(four)))));
}

SPECIALIZED floats each_lane_f16(uint16_t half)
{
    return vcvt_f32_f16((float16x4_t)vdup_n_u16(half));
}

SPECIALIZED void store_f16(void *out, floats values)
{
    vst1_u8(out, (uint8x8_t)vcvt_f16_f32(values));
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

void moe_neon_matmul_int8(const struct moe_matmul_tile *tile);
