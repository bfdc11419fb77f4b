/* The matmul of quantized weights with AVX2. */
#include "codelets/kernels/avx2_int8.h"

#include "codelets/kernels/int8_pairs.h"

#include "codelets/kernels/int8_matmul.h"
#include "codelets/kernels/int8_panels.h"

#include "codelets/kernels/avx2_int16.h"

enum { LEAST_WIDE_ROWS = 12 }; /* fewer would not repay widening the weights */

void moe_avx2_matmul_int8(const struct moe_matmul_tile *tile)
{
    bool many = tile->rows >= LEAST_WIDE_ROWS;
    if (many && tile->format->id == MOE_Q8_0)
        multiply_widened(&moe_layouts[MOE_Q8_0], tile);
    else if (many && tile->format->id == MOE_IQ4_NL)
        multiply_widened(&moe_layouts[MOE_IQ4_NL], tile);
    else if (many && tile->format->id == MOE_IQ4_XS)
        multiply_widened(&moe_layouts[MOE_IQ4_XS], tile);
    else if (tile->rows == 1 && tile->format->id == MOE_Q2_K)
        multiply_few(&moe_layouts[MOE_Q2_K], tile, 1);
    else
        multiply_quantized(tile);
}
