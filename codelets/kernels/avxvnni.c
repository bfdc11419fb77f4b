/* The kernel set for AVX2 with AVX-VNNI. Only its products of integers differ from AVX2's.
 * The levels of a group would fill all 16 registers, so it keeps AVX2's panels too. */
#include "codelets/kernels/avx2_int8.h"

enum { ROWS_AT_ONCE = 4 };

/* In assembly, as add_dots is. */
SPECIALIZED words add_pairs(words sums, words left, words right)
{
#ifdef MOE_SIMULATED_VECTORS
    return sums + (words)_mm256_madd_epi16((__m256i)left, (__m256i)right);
#else
    __asm__ volatile("%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(left), "x"(right));
    return sums;
#endif
}

#include "codelets/kernels/int16_product.h"

#include "codelets/kernels/int8_vnni.h"

#include "codelets/kernels/int8_matmul.h"
#include "codelets/kernels/int8_panels.h"

void moe_kernels_avxvnni(struct moe_kernels *kernels)
{
    kernels->matmul_int8 = multiply_quantized;
    kernels->matvec_int8 = moe_avxvnni_matvec_int8;
    kernels->pair_product = pair_product;
}
