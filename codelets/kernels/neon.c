/* The NEON kernel set. */
#include "codelets/kernels/neon.h"

#include "codelets/kernels/float_kernels.h"
#include "codelets/kernels/int16_kernels.h"

/* NEON does not add the two products of a pair, so each has its own sum until the end. */
typedef struct {
    int32x4_t low, high;
} pair_sums;

#define total_of(sums) ((words)vpaddq_s32((sums).low, (sums).high))

SPECIALIZED pair_sums add_pairs(pair_sums sums, words left, words right)
{
    int16x8_t a = (int16x8_t)left, b = (int16x8_t)right;
    return (pair_sums){.low = vmlal_s16(sums.low, vget_low_s16(a), vget_low_s16(b)),
                       .high = vmlal_high_s16(sums.high, a, b)};
}

#include "codelets/kernels/int16_product.h"

/* Sixteen values times `factor`, rounded to nearest. Each product must fit in a byte. */
SPECIALIZED int8x16_t round_to_bytes(const float *values, float factor)
{
    int16x8_t q[4];
    EACH (i, 4)
        q[i] = (int16x8_t)vcvtnq_s32_f32(load_first(values + LANES * i, LANES) * factor);
    return vuzp1q_s8((int8x16_t)vuzp1q_s16(q[0], q[1]), (int8x16_t)vuzp1q_s16(q[2], q[3]));
}

static void quantize(const float *values, struct moe_quant *blocks, int count)
{
    for (int b = 0; b < count / MOE_QUANT_BLOCK; b++, values += MOE_QUANT_BLOCK) {
        floats top = {0};
        EACH (v, MOE_QUANT_BLOCK / LANES)
            top = maximum(top, vabsq_f32(load_first(values + LANES * v, LANES)));
        float largest = largest_lane(top), factor = 127 / largest;
        blocks[b].scale = largest / 127;
        int8x16_t q[2] = {0};
        if (isfinite(factor) && isfinite(largest))
            EACH (half, 2)
                q[half] = round_to_bytes(values + half * MOE_HALF_BLOCK, factor);
        EACH (half, 2)
            vst1q_s8(blocks[b].q + half * MOE_HALF_BLOCK, q[half]);
        moe_quant_set_sums(&blocks[b], vaddlvq_s8(q[0]), vaddlvq_s8(q[1]));
    }
}

void moe_kernels_neon(struct moe_kernels *kernels)
{
    fill_float_kernels(kernels);
    fill_int16_kernels(kernels);
    kernels->pair_product = pair_product;
    kernels->quantize = quantize;
    kernels->matmul_int8 = moe_neon_matmul_int8;
    kernels->matvec_int8 = moe_neon_matvec_int8;
}
