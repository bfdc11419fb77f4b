/* The matmul of quantized weights with AVX-512 and its VNNI. */
#include "codelets/kernels/avx512_int8.h"

/* 16 registers of levels, and 12 sums: enough to cover the latency of two multipliers. */
enum { GROUP_VECTORS = 2, ROWS_AT_ONCE = 6 };

/* gcc 12 copies the sum around each use of the intrinsic, and then spills. */
SPECIALIZED words add_dots(words sum, words levels, words inputs)
{
#ifdef __AVX512VNNI__
    __asm__ volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(levels), "v"(inputs));
    return sum;
#else
    return (words)_mm512_dpbusd_epi32((__m512i)sum, (__m512i)levels, (__m512i)inputs);
#endif
}

#include "codelets/kernels/int8_vnni.h"

#include "codelets/kernels/int8_matmul.h"

SPECIALIZED void multiply_as(const struct moe_layout *layout, const struct moe_matmul_tile *tile)
{
    floats sums[MOE_MOST_TILE_ROWS][GROUP_VECTORS];
    if (tile->rows == 1)
        multiply_few(layout, tile, GROUP_VECTORS, 1);
    else
        multiply_directly(layout, tile, GROUP_VECTORS,
                          (struct rows){.inputs = tile->inputs, .count = tile->rows, .sums = sums});
}

void moe_avx512_matmul_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
