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

SPECIALIZED floats load_int8(const void *in)
{
    return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(in)));
}

SPECIALIZED floats each_lane_f16(uint16_t half)
{
    return _mm512_cvtph_ps(_mm256_set1_epi16((short)half));
}

SPECIALIZED void store_f16(void *out, floats values)
{
    _mm256_storeu_si256(out, _mm512_cvtps_ph(values, _MM_FROUND_TO_NEAREST_INT));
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

void moe_avx512_matmul_int8(const struct moe_matmul_tile *tile);
