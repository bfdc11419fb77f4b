/* The product of quantized weights with one row, with NEON and its dot products. */
#include "codelets/kernels/neon_int8.h"

struct dot {
    words sum;
};

SPECIALIZED void add_products(const struct moe_layout *layout, words levels, words inputs, int i,
                              int length, struct dot *dot)
{
    (void)layout;
    (void)length;
    dot->sum = (words)vdotq_s32(i ? (int32x4_t)dot->sum : vdupq_n_s32(0), (int8x16_t)levels,
                                (int8x16_t)inputs);
}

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
