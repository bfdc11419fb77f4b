/* What the matmul of quantized weights needs of AVX-512, apart from VNNI. */
#pragma once

#include "codelets/kernels/avx512.h"

SPECIALIZED words look_up(const struct moe_layout *layout, words codes)
{
    __m512i list = _mm512_broadcast_i32x4(_mm_loadu_si128((const __m128i *)layout->list));
    list = _mm512_add_epi8(list, _mm512_set1_epi8((char)layout->levels.zero));
    return (words)_mm512_shuffle_epi8(list, (__m512i)codes);
}

SPECIALIZED words codebook_entries(int first, words numbers)
{
    return (words)_mm512_i32gather_epi32((__m512i)numbers, moe_codebooks + first, 4);
}

SPECIALIZED floats floats_of_halves(words halves)
{
    return _mm512_cvtph_ps(_mm512_cvtepi32_epi16((__m512i)halves));
}

/* As with AVX2. */
SPECIALIZED floats floats_of_power(words power)
{
    return (floats)((words)_mm512_subs_epu16((__m512i)power, _mm512_set1_epi32(1)) << 23);
}

SPECIALIZED words each_lane_shifted(int32_t value, int right)
{
    return (words)_mm512_srai_epi32(_mm512_set1_epi32(value), right);
}
