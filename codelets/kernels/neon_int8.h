/* What the products of quantized weights need of NEON. */
#pragma once

#include "codelets/kernels/neon.h"

/* Each index chooses a byte, or 0 if its top bit is set. */
SPECIALIZED words shuffle_bytes(words bytes, words indices)
{
    return (words)vqtbl1q_u8((uint8x16_t)bytes, (uint8x16_t)indices);
}

SPECIALIZED void look_up_pair(const struct moe_book *book, const words *pair, words *first,
                              words *second)
{
    const uint32_t *entries = moe_codebooks + book->first;
    words low = *pair & 0xffff, high = *pair >> 16;
    *first = (words){entries[low[0]], entries[low[1]], entries[low[2]], entries[low[3]]};
    *second = (words){entries[high[0]], entries[high[1]], entries[high[2]], entries[high[3]]};
}

SPECIALIZED words each_quad(const void *in)
{
    return load_words(in);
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

#include "codelets/kernels/int8_parts.h"

/* sdot multiplies signed bytes by signed bytes. So levels of 8 bits are made signed again, and need
 * no lift; smaller ones go as they are. */
SPECIALIZED bool needs_lift(const struct moe_layout *layout)
{
    return layout->levels.zero && layout->levels.zero != MOE_LIFT;
}
