/* The matmul of quantized weights with NEON and its dot products. The kernel takes panels, since a
 * group's levels, scales and sums do not fit in 32 registers beside the inputs. */
#include "codelets/kernels/neon_int8.h"

enum { ROWS_AT_ONCE = 4 };

/* Adds to each lane the products of its sixteen levels, four in each register, and the inputs. */
SPECIALIZED words add_dots(words sums, const int8x16_t *levels, int8x16_t inputs)
{
    int32x4_t sum = (int32x4_t)sums;
    sum = vdotq_laneq_s32(sum, levels[0], inputs, 0);
    sum = vdotq_laneq_s32(sum, levels[1], inputs, 1);
    sum = vdotq_laneq_s32(sum, levels[2], inputs, 2);
    return (words)vdotq_laneq_s32(sum, levels[3], inputs, 3);
}

SPECIALIZED void dot_rows(const struct moe_layout *layout, const words (*levels)[GROUP_VECTORS],
                          int vectors, int first, int length, const struct moe_quant *const *inputs,
                          int rows, words (*dots)[GROUP_VECTORS])
{
    EACH (r, rows) {
        int32x4_t lift = {0};
        if (needs_lift(layout))
            lift = vdupq_n_s32(lift_of(inputs[r], first, length)) >> lift_shift(layout);
        EACH (v, vectors)
            dots[r][v] = (words)lift;
    }
    EACH (quad, length / 4)
        EACH (v, vectors) {
            int at = first + 4 * quad;
            int8x16_t own[4];
            EACH (i, 4)
                own[i] = (int8x16_t)levels[at + i][v];
            EACH (r, rows)
                dots[r][v] = add_dots(dots[r][v], own, vld1q_s8(inputs[r]->q + 4 * at));
        }
}

#include "codelets/kernels/int8_matmul.h"
#include "codelets/kernels/int8_panels.h"

void moe_neon_matmul_int8(const struct moe_matmul_tile *tile)
{
    multiply_quantized(tile);
}
