/* The product of quantized weights with one row, with AVX-VNNI. */
#include "codelets/kernels/avx2_int8.h"

#include "codelets/kernels/int8_vnni.h"

#include "codelets/kernels/int8_matvec.h"

void moe_avxvnni_matvec_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
