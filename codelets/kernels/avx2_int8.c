/* The matmul of quantized weights with AVX2. */
#include "codelets/kernels/avx2_int8.h"

enum { GROUP_VECTORS = 2, ROWS_AT_ONCE = 4 };

#include "codelets/kernels/int8_pairs.h"

#include "codelets/kernels/int8_matmul.h"
#include "codelets/kernels/int8_panels.h"

void moe_avx2_matmul_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
