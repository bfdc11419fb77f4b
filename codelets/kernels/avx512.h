/* AVX-512's vectors, with BW, DQ and VL. Only the avx512 files are compiled for them. */
#pragma once

#include <immintrin.h>

#include "codelets/kernels/vector.h"

enum { LANES = 16, REGISTERS = 32 };

typedef __m512 floats;
typedef uint32_t words __attribute__((vector_size(64)));

SPECIALIZED __mmask16 first_lanes(int count)
{
    return (1 << moe_min(moe_max(count, 0), LANES)) - 1;
}

SPECIALIZED floats load_first(const float *in, int count)
{
    return count >= LANES ? _mm512_loadu_ps(in) : _mm512_maskz_loadu_ps(first_lanes(count), in);
}

SPECIALIZED void store_first(float *out, floats values, int count)
{
    if (count >= LANES)
        _mm512_storeu_ps(out, values);
    else
        _mm512_mask_storeu_ps(out, first_lanes(count), values);
}

SPECIALIZED floats load_f16(const void *in)
{
    return _mm512_cvtph_ps(_mm256_loadu_si256(in));
}

SPECIALIZED floats load_bf16(const void *in)
{
    return (floats)((words)_mm512_cvtepu16_epi32(_mm256_loadu_si256(in)) << 16);
}

SPECIALIZED words load_words(const void *in)
{
    return (words)_mm512_loadu_si512(in);
}

SPECIALIZED void store_words(void *out, words values)
{
    _mm512_storeu_si512(out, (__m512i)values);
}

/* Two bytes for each lane, each widened to 16 bits. */
SPECIALIZED words load_int8_pairs(const void *in)
{
    return (words)_mm512_cvtepi8_epi16(_mm256_loadu_si256(in));
}

/* Rounds to nearest. */
SPECIALIZED void store_int16(void *out, floats values)
{
    _mm256_storeu_si256(out, _mm512_cvtepi32_epi16(_mm512_cvtps_epi32(values)));
}

/* Quad k of the result is the 16 bytes at rows[k] + at. */
SPECIALIZED words load_quads(const uint8_t *const *rows, size_t at)
{
    __m512i quads = _mm512_castsi128_si512(_mm_loadu_si128((const __m128i *)(rows[0] + at)));
    for (int k = 1; k < 4; k++)
        quads = _mm512_mask_broadcast_i32x4(quads, 15 << 4 * k,
                                            _mm_loadu_si128((const __m128i *)(rows[k] + at)));
    return (words)quads;
}

/* Within each quad, word i of out[t] is word t of in[i]. */
SPECIALIZED void transpose_quads(const words *in, words *out)
{
    __m512i pairs[4];
    for (int i = 0; i < 4; i += 2) {
        pairs[i] = _mm512_unpacklo_epi32((__m512i)in[i], (__m512i)in[i + 1]);
        pairs[i + 1] = _mm512_unpackhi_epi32((__m512i)in[i], (__m512i)in[i + 1]);
    }
    for (int i = 0; i < 2; i++) {
        out[2 * i] = (words)_mm512_unpacklo_epi64(pairs[i], pairs[i + 2]);
        out[2 * i + 1] = (words)_mm512_unpackhi_epi64(pairs[i], pairs[i + 2]);
    }
}

SPECIALIZED floats floats_of_integers(words integers)
{
    return _mm512_cvtepi32_ps((__m512i)integers);
}

SPECIALIZED words each_word(const void *in)
{
    return (words)_mm512_broadcastd_epi32(_mm_loadu_si32(in));
}

SPECIALIZED floats each_lane(float value)
{
    return _mm512_set1_ps(value);
}

SPECIALIZED floats multiply_add(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

/* These two give `b` if either is a NaN. */
SPECIALIZED floats minimum(floats a, floats b)
{
    return _mm512_min_ps(a, b);
}

SPECIALIZED floats maximum(floats a, floats b)
{
    return _mm512_max_ps(a, b);
}

SPECIALIZED float sum_lanes(floats v)
{
    return _mm512_reduce_add_ps(v);
}

SPECIALIZED float largest_lane(floats v)
{
    return _mm512_reduce_max_ps(v);
}

SPECIALIZED bool any_above(floats v, float bound)
{
    return _mm512_cmp_ps_mask(v, each_lane(bound), _CMP_GT_OQ);
}

/* `values`, with 0 in each lane where `x` is below the bound. A NaN is not below. */
SPECIALIZED floats unless_below(floats x, float bound, floats values)
{
    return _mm512_maskz_mov_ps(_mm512_cmp_ps_mask(x, each_lane(bound), _CMP_NLT_UQ), values);
}

void moe_avx512_matmul_int8(const struct moe_matmul_tile *tile);
void moe_avx512_pair_product(const struct moe_pair_product *product);
void moe_avx512bw_matvec_int8(const struct moe_matmul_tile *tile);
void moe_avx512_matvec_int8(const struct moe_matmul_tile *tile);
