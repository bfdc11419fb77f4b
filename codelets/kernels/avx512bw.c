/* The AVX-512 kernel set for a processor that lacks VNNI. Only its products of integers
 * differ. */
#include "codelets/kernels/avx512_int8.h"

enum { GROUP_VECTORS = 2, ROWS_AT_ONCE = 4 };

SPECIALIZED words magnitudes(words bytes)
{
    return (words)_mm512_abs_epi8((__m512i)bytes);
}

SPECIALIZED words times_signs(words bytes, words signs)
{
    return (words)_mm512_mask_sub_epi8((__m512i)bytes, _mm512_movepi8_mask((__m512i)signs),
                                       _mm512_setzero_si512(), (__m512i)bytes);
}

SPECIALIZED words multiply_pairs(words unsigned_bytes, words signed_bytes)
{
    return (words)_mm512_maddubs_epi16((__m512i)unsigned_bytes, (__m512i)signed_bytes);
}

SPECIALIZED words widen_pairs(words pairs)
{
    return (words)_mm512_madd_epi16((__m512i)pairs, _mm512_set1_epi16(1));
}

SPECIALIZED words add_pairs(words sums, words left, words right)
{
    ADD_IN_ORDER("vpaddd", sums, _mm512_madd_epi16((__m512i)left, (__m512i)right));
    return sums;
}

#include "codelets/kernels/int16_product.h"

#include "codelets/kernels/int8_pairs.h"

#include "codelets/kernels/int8_matmul.h"
#include "codelets/kernels/int8_panels.h"

void moe_kernels_avx512bw(struct moe_kernels *kernels)
{
    moe_kernels_avx512(kernels);
    kernels->matmul_int8 = multiply_quantized;
    kernels->pair_product = pair_product;
}
