/* What the matmul of quantized weights needs of AVX-512, apart from VNNI. */
#pragma once

#include "codelets/kernels/avx512.h"

SPECIALIZED void load_quad(const uint8_t *row, size_t stride, words *out)
{
    __m512i in[4], pairs[4];
    EACH (i, 4) {
        in[i] = _mm512_castsi128_si512(_mm_loadu_si128((const __m128i *)(row + i * stride)));
        for (int lane = 1; lane < 4; lane++)
            in[i] = _mm512_mask_broadcast_i32x4(
                in[i], 15 << 4 * lane,
                _mm_loadu_si128((const __m128i *)(row + (i + 4 * lane) * stride)));
    }
    for (int i = 0; i < 4; i += 2) {
        pairs[i] = _mm512_unpacklo_epi32(in[i], in[i + 1]);
        pairs[i + 1] = _mm512_unpackhi_epi32(in[i], in[i + 1]);
    }
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)_mm512_unpacklo_epi64(pairs[i], pairs[i + 2]);
        out[2 * i + 1] = (words)_mm512_unpackhi_epi64(pairs[i], pairs[i + 2]);
    }
}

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

SPECIALIZED floats floats_of_integers(words integers)
{
    return _mm512_cvtepi32_ps((__m512i)integers);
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

SPECIALIZED words four_inputs(const int8_t *q)
{
    return (words)_mm512_broadcastd_epi32(_mm_loadu_si32(q));
}

SPECIALIZED words each_lane_shifted(int32_t value, int right)
{
    return (words)_mm512_srai_epi32(_mm512_set1_epi32(value), right);
}
