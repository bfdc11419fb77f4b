/* The AVX2 kernel set. */
#include "codelets/kernels/avx2.h"

#include "codelets/kernels/float_kernels.h"
#include "codelets/kernels/int16_kernels.h"

SPECIALIZED words add_pairs(words sums, words left, words right)
{
    ADD_IN_ORDER("vpaddd", sums, _mm256_madd_epi16((__m256i)left, (__m256i)right));
    return sums;
}

#include "codelets/kernels/int16_product.h"

static void quantize(const float *values, struct moe_quant *blocks, int count)
{
    for (int b = 0; b < count / MOE_QUANT_BLOCK; b++, values += MOE_QUANT_BLOCK) {
        /* Magnitudes are compared as integers, where NaN is the largest and so is not lost. */
        __m256 v[4];
        __m256i top = _mm256_setzero_si256();
        for (int i = 0; i < 4; i++) {
            v[i] = _mm256_loadu_ps(values + LANES * i);
            top = _mm256_max_epi32(top, _mm256_castps_si256(v[i]) & _mm256_set1_epi32(INT32_MAX));
        }
        top = _mm256_max_epi32(top, _mm256_permute2x128_si256(top, top, 1));
        top = _mm256_max_epi32(top, _mm256_shuffle_epi32(top, _MM_SHUFFLE(1, 0, 3, 2)));
        top = _mm256_max_epi32(top, _mm256_shuffle_epi32(top, _MM_SHUFFLE(2, 3, 0, 1)));
        float largest = _mm256_cvtss_f32(_mm256_castsi256_ps(top)), factor = 127 / largest;
        blocks[b].scale = largest / 127;
        __m256i q[4] = {0};
        for (int i = 0; i < 4 && isfinite(factor) && isfinite(largest); i++)
            q[i] = _mm256_cvtps_epi32(v[i] * factor);
        __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
        bytes = _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7));
        _mm256_storeu_si256((__m256i *)blocks[b].q, bytes);
        __m256i eights = _mm256_sad_epu8(bytes ^ _mm256_set1_epi8(-128), _mm256_setzero_si256());
        const int lifted = MOE_HALF_BLOCK * MOE_LIFT;
        moe_quant_set_sums(&blocks[b], (int)(eights[0] + eights[1]) - lifted,
                           (int)(eights[2] + eights[3]) - lifted);
    }
}

void moe_kernels_avx2(struct moe_kernels *kernels)
{
    fill_float_kernels(kernels);
    fill_int16_kernels(kernels);
    kernels->pair_product = pair_product;
    kernels->quantize = quantize;
    kernels->matmul_int8 = moe_avx2_matmul_int8;
    kernels->matvec_int8 = moe_avx2_matvec_int8;
}
