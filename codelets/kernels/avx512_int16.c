/* Attention's product with AVX-512 and its VNNI. */
#include "codelets/kernels/avx512.h"

/* gcc 12 copies the sum around each use of the intrinsic, and then spills. */
SPECIALIZED words add_pairs(words sums, words left, words right)
{
#ifdef MOE_SIMULATED_VECTORS
    return sums + (words)_mm512_madd_epi16((__m512i)left, (__m512i)right);
#else
    __asm__ volatile("vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(left), "v"(right));
    return sums;
#endif
}

#include "codelets/kernels/int16_product.h"

void moe_avx512_pair_product(const struct moe_pair_product *product)
{
    pair_product(product);
}
