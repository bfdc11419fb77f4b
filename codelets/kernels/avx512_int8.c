/* The matmul of quantized weights with AVX-512 and its VNNI. */
#include "codelets/kernels/avx512_int8.h"

/* 16 registers of levels, and 12 sums: enough to cover the latency of two multipliers. */
enum { ROWS_AT_ONCE = 6 };

#include "codelets/kernels/int8_vnni.h"

#include "codelets/kernels/int8_matmul.h"

SPECIALIZED void multiply_as(const struct moe_layout *layout, const struct moe_matmul_tile *tile)
{
    floats sums[MOE_MOST_TILE_ROWS][GROUP_VECTORS];
    multiply_directly(layout, tile, GROUP_VECTORS,
                      (struct rows){.inputs = tile->inputs, .count = tile->rows, .sums = sums});
}

void moe_avx512_matmul_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
