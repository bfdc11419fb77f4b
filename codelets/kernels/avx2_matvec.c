/* The product of quantized weights with one row, with AVX2. */
#include "codelets/kernels/avx2_int8.h"

#include "codelets/kernels/int8_pairs.h"

#include "codelets/kernels/int8_matvec.h"

void moe_avx2_matvec_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
