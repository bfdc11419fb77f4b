/* The product of quantized weights with one row, with NEON and its dot products. */
#include "codelets/kernels/neon_int8.h"

SPECIALIZED words add_dots(words sum, words levels, words inputs)
{
    return (words)vdotq_s32((int32x4_t)sum, (int8x16_t)levels, (int8x16_t)inputs);
}

#include "codelets/kernels/int8_byte_dots.h"

SPECIALIZED words add_neighbours(words a, words b, bool fit_16_bits)
{
    (void)fit_16_bits;
    return vpaddq_u32(a, b);
}

typedef words any_quad;

SPECIALIZED words kept_quad(const any_quad *quad)
{
    return *quad;
}

#include "codelets/kernels/int8_matvec.h"

void moe_neon_matvec_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
