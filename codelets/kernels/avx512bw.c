/* The AVX-512 kernel set for a processor that lacks VNNI. Only its products of integers
 * differ. */
#include "codelets/kernels/avx512_int8.h"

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
    kernels->matvec_int8 = moe_avx512bw_matvec_int8;
    kernels->pair_product = pair_product;
}
