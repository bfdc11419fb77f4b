/* What the AVX2 files share. Only they are compiled with AVX2, FMA and F16C. */
#ifndef MOE_KERNELS_AVX2_H
#define MOE_KERNELS_AVX2_H

#include <immintrin.h>

#include "codelets/kernels/vector.h"

enum { LANES = 8 };

/* All ones in the first `count` lanes. */
static inline __m256i first_lanes(int count)
{
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

static inline void store_first(float *out, __m256 values, int count)
{
    if (count >= LANES)
        _mm256_storeu_ps(out, values);
    else if (count > 0)
        _mm256_maskstore_ps(out, first_lanes(count), values);
}

static inline float sum_lanes(__m256 v)
{
    __m128 half = _mm_add_ps(_mm256_castps256_ps128(v), _mm256_extractf128_ps(v, 1));
    half = _mm_add_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_add_ss(half, _mm_movehdup_ps(half)));
}

void moe_avx2_matmul_floats(const struct moe_matmul_tile *tile);
void moe_avx2_matmul_int8(const struct moe_matmul_tile *tile);

#endif
