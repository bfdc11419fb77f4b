/* The product of quantized weights with one row, with AVX-512 and its VNNI. */
#include "codelets/kernels/avx512_int8.h"

#include "codelets/kernels/int8_vnni.h"

#include "codelets/kernels/int8_matvec.h"

void moe_avx512_matvec_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
