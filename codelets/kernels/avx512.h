/* What the AVX-512 files share. Only they are compiled with AVX-512 F, BW, DQ, VL and VNNI. */
#ifndef MOE_KERNELS_AVX512_H
#define MOE_KERNELS_AVX512_H

#include <immintrin.h>

#include "codelets/kernels/vector.h"

enum { LANES = 16 };

typedef __m512 floats;

SPECIALIZED __mmask16 first_lanes(int count)
{
    return count >= LANES ? 0xffff : (1 << moe_max(count, 0)) - 1;
}

SPECIALIZED void store_first(float *out, floats values, int count)
{
    _mm512_mask_storeu_ps(out, first_lanes(count), values);
}

SPECIALIZED floats each_lane(float value)
{
    return _mm512_set1_ps(value);
}

SPECIALIZED floats multiply_add(floats a, floats b, floats c)
{
    return _mm512_fmadd_ps(a, b, c);
}

void moe_avx512_matmul_int8(const struct moe_matmul_tile *tile);

#endif
