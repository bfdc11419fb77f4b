/* int8_matmul.h's dot_rows, for an instruction set that has no dot product of bytes. Such a set has
 * a multiply of an unsigned byte by a signed one, which adds neighbours and saturates at 16 bits.
 * So levels of 8 bits give their signs to the inputs; smaller ones go as they are, and add up in 16
 * bits while they fit. */
#pragma once

SPECIALIZED void dot_rows(const struct moe_layout *layout, const words (*levels)[GROUP_VECTORS],
                          int vectors, int first, int length, const struct moe_quant *const *inputs,
                          int rows, words (*dots)[GROUP_VECTORS])
{
    int zero = layout->levels.zero, bits = layout->levels.low.bits + layout->levels.high.bits;
    int run = moe_min(moe_max(128 / moe_max(2 * zero, 1 << bits), 1), length);
    bool is_signed = zero == MOE_LIFT;
    words pairs[ROWS_AT_ONCE][GROUP_VECTORS];
    EACH (i, length) {
        words level[GROUP_VECTORS], size[GROUP_VECTORS];
        EACH (v, vectors) {
            level[v] = levels[first + i][v] ^ (is_signed ? 0x80808080U : 0);
            size[v] = is_signed ? magnitudes(level[v]) : level[v];
        }
        EACH (r, rows) {
            words four = each_word(inputs[r]->q + 4 * (first + i));
            EACH (v, vectors) {
                words product =
                    multiply_pairs(size[v], is_signed ? times_signs(four, level[v]) : four);
                if (i % run)
                    ADD_IN_ORDER("vpaddw", pairs[r][v], product);
                else
                    pairs[r][v] = product;
                if (i == run - 1)
                    dots[r][v] = widen_pairs(pairs[r][v]);
                else if (i % run == run - 1)
                    ADD_IN_ORDER("vpaddd", dots[r][v], widen_pairs(pairs[r][v]));
            }
        }
    }
    if (zero && !is_signed)
        EACH (r, rows)
            EACH (v, vectors)
                dots[r][v] +=
                    each_lane_shifted(lift_of(inputs[r], first, length), lift_shift(layout));
}
