/* What unpacking quantized weights needs of NEON. */
#pragma once

#include "codelets/kernels/neon.h"

#include "codelets/kernels/entries_by_lane.h"

SPECIALIZED words look_up(const struct moe_layout *layout, words codes)
{
    uint8x16_t list = (uint8x16_t)vld1q_s8(layout->list) + vdupq_n_u8(layout->levels.zero);
    return (words)vqtbl1q_u8(list, (uint8x16_t)codes);
}

SPECIALIZED floats floats_of_halves(words halves)
{
    return vcvt_f32_f16((float16x4_t)vmovn_u32(halves));
}

/* As with AVX2. */
SPECIALIZED floats floats_of_power(words power)
{
    return (floats)(vqsubq_u32(power, vdupq_n_u32(1)) << 23);
}
