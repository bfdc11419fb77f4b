/* What the matmul of quantized weights needs of AVX2. */
#pragma once

#include "codelets/kernels/avx2.h"

#include "codelets/kernels/entries_by_lane.h"

SPECIALIZED words look_up(const struct moe_layout *layout, words codes)
{
    __m256i list = _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)layout->list));
    list = _mm256_add_epi8(list, _mm256_set1_epi8((char)layout->levels.zero));
    return (words)_mm256_shuffle_epi8(list, (__m256i)codes);
}

/* The compiler would make six shifts and adds of unpack.h's product. */
#define MOE_HAS_SPREAD_FOUR
SPECIALIZED words spread_four(words bits, int first, int to)
{
    words indices = ((words){0, 4, 8, 12, 0, 4, 8, 12} + first / 8) * 0x01010101;
    __m256i copies = _mm256_shuffle_epi8((__m256i)bits, (__m256i)indices);
    __m256i masks = _mm256_set1_epi32((int)(0x08040201U << first % 8));
    return (words)_mm256_cmpeq_epi8(copies & masks, masks) & 0x01010101U << to;
}

SPECIALIZED floats floats_of_halves(words halves)
{
    __m256i low = (__m256i)(halves & 0xffff);
    return _mm256_cvtph_ps(
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1)));
}

/* The two least powers, which are not normal floats, count as 0: they are slow to multiply. */
SPECIALIZED floats floats_of_power(words power)
{
    return (floats)((words)_mm256_subs_epu16((__m256i)power, _mm256_set1_epi32(1)) << 23);
}

SPECIALIZED words each_lane_shifted(int32_t value, int right)
{
    return (words)_mm256_srai_epi32(_mm256_set1_epi32(value), right);
}

SPECIALIZED words magnitudes(words bytes)
{
    return (words)_mm256_abs_epi8((__m256i)bytes);
}

SPECIALIZED words times_signs(words bytes, words signs)
{
    return (words)_mm256_sign_epi8((__m256i)bytes, (__m256i)signs);
}

SPECIALIZED words multiply_pairs(words unsigned_bytes, words signed_bytes)
{
    return (words)_mm256_maddubs_epi16((__m256i)unsigned_bytes, (__m256i)signed_bytes);
}

SPECIALIZED words widen_pairs(words pairs)
{
    return (words)_mm256_madd_epi16((__m256i)pairs, _mm256_set1_epi16(1));
}
