/* AVX2's vectors, with FMA and F16C. Only the avx2 and avxvnni files are compiled for them. */
#pragma once

#include <immintrin.h>

#include "codelets/kernels/vector.h"

enum { LANES = 8, REGISTERS = 16 };

typedef __m256 floats;
typedef uint32_t words __attribute__((vector_size(32)));

SPECIALIZED __m256i first_lanes(int count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

SPECIALIZED floats load_first(const float *in, int count)
{
    return count >= LANES ? _mm256_loadu_ps(in) : _mm256_maskload_ps(in, first_lanes(count));
}

SPECIALIZED void store_first(float *out, floats values, int count)
{
    if (count >= LANES)
        _mm256_storeu_ps(out, values);
    else if (count > 0)
        _mm256_maskstore_ps(out, first_lanes(count), values);
}

SPECIALIZED floats load_f16(const void *in)
{
    return _mm256_cvtph_ps(_mm_loadu_si128(in));
}

SPECIALIZED floats load_bf16(const void *in)
{
    return (floats)((words)_mm256_cvtepu16_epi32(_mm_loadu_si128(in)) << 16);
}

SPECIALIZED words load_words(const void *in)
{
    return (words)_mm256_loadu_si256(in);
}

SPECIALIZED void store_words(void *out, words values)
{
    _mm256_storeu_si256(out, (__m256i)values);
}

/* Two bytes for each lane, each widened to 16 bits. */
SPECIALIZED words load_int8_pairs(const void *in)
{
    return (words)_mm256_cvtepi8_epi16(_mm_loadu_si128(in));
}

/* Rounds to nearest. */
SPECIALIZED void store_int16(void *out, floats values)
{
    __m256i whole = _mm256_cvtps_epi32(values);
    _mm_storeu_si128(
        out, _mm_packs_epi32(_mm256_castsi256_si128(whole), _mm256_extracti128_si256(whole, 1)));
}

/* Quad k of the result is the 16 bytes at rows[k] + at. */
SPECIALIZED words load_quads(const uint8_t *const *rows, size_t at)
{
    return (words)_mm256_loadu2_m128i((const __m128i *)(rows[1] + at),
                                      (const __m128i *)(rows[0] + at));
}

/* Within each quad, word i of out[t] is word t of in[i]. */
SPECIALIZED void transpose_quads(const words *in, words *out)
{
    __m256i pairs[4];
    for (int i = 0; i < 4; i += 2) {
        pairs[i] = _mm256_unpacklo_epi32((__m256i)in[i], (__m256i)in[i + 1]);
        pairs[i + 1] = _mm256_unpackhi_epi32((__m256i)in[i], (__m256i)in[i + 1]);
    }
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)_mm256_unpacklo_epi64(pairs[i], pairs[i + 2]);
        out[2 * i + 1] = (words)_mm256_unpackhi_epi64(pairs[i], pairs[i + 2]);
    }
}

SPECIALIZED floats floats_of_integers(words integers)
{
    return _mm256_cvtepi32_ps((__m256i)integers);
}

SPECIALIZED words each_word(const void *in)
{
    return (words)_mm256_broadcastd_epi32(_mm_loadu_si32(in));
}

SPECIALIZED floats each_lane(float value)
{
    return _mm256_set1_ps(value);
}

SPECIALIZED floats multiply_add(floats a, floats b, floats c)
{
    return _mm256_fmadd_ps(a, b, c);
}

/* These two give `b` if either is a NaN. */
SPECIALIZED floats minimum(floats a, floats b)
{
    return _mm256_min_ps(a, b);
}

SPECIALIZED floats maximum(floats a, floats b)
{
    return _mm256_max_ps(a, b);
}

SPECIALIZED float sum_lanes(floats v)
{
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

SPECIALIZED float largest_lane(floats v)
{
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

SPECIALIZED bool any_above(floats v, float bound)
{
    return _mm256_movemask_ps(_mm256_cmp_ps(v, each_lane(bound), _CMP_GT_OQ));
}

/* `values`, with 0 in each lane where `x` is below the bound. A NaN is not below. */
SPECIALIZED floats unless_below(floats x, float bound, floats values)
{
    return _mm256_and_ps(_mm256_cmp_ps(x, each_lane(bound), _CMP_NLT_UQ), values);
}

void moe_avx2_matmul_int8(const struct moe_matmul_tile *tile);
void moe_avx2_matvec_int8(const struct moe_matmul_tile *tile);
void moe_avxvnni_matvec_int8(const struct moe_matmul_tile *tile);
