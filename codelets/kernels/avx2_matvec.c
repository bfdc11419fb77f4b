/* The product of quantized weights with one row, with AVX2. */
#include "codelets/kernels/avx2_int8.h"

#include "codelets/kernels/int8_pairs.h"

#include "codelets/kernels/int8_matvec.h"

void moe_avx2_matvec_int8(const struct moe_matmul_tile *tile)
{
    /* Q2_K has few bytes to transpose and many sums. The matmul is a tenth faster, on Zen 3. */
    if (tile->format->id == MOE_Q2_K)
        moe_avx2_matmul_int8(tile);
    else
        multiply_quantized(tile);
}
