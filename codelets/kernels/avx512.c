/* The AVX-512 kernel set, which keeps AVX2's quantizing. */
#include "codelets/kernels/avx512.h"

#include "codelets/kernels/float_kernels.h"
#include "codelets/kernels/int16_kernels.h"

void moe_kernels_avx512(struct moe_kernels *kernels)
{
    fill_float_kernels(kernels);
    fill_int16_kernels(kernels);
    kernels->pair_product = moe_avx512_pair_product;
    kernels->matmul_int8 = moe_avx512_matmul_int8;
    kernels->matvec_int8 = moe_avx512_matvec_int8;
}
