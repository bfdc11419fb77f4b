/* Dot products of levels and inputs, for an instruction set that has no dot product of bytes. Such
 * a set has a multiply of an unsigned byte by a signed one, which adds neighbours and saturates at
 * 16 bits. So levels of 8 bits give their signs to the inputs; smaller ones go as they are, and add
 * up in 16 bits while they fit. */
#pragma once

#include "codelets/kernels/int8_parts.h"

enum { ROWS_AT_ONCE = 4 };

SPECIALIZED bool needs_lift(const struct moe_layout *layout)
{
    return layout->levels.zero && layout->levels.zero != MOE_LIFT;
}

struct dot {
    words sum, pairs;
};

/* Step `i` of the `length` that make `dot`. */
SPECIALIZED void add_products(const struct moe_layout *layout, words levels, words inputs, int i,
                              int length, struct dot *dot)
{
    const int run = moe_min(moe_max(128 / bound_of_levels(layout), 1), length);
    if (layout->levels.zero == MOE_LIFT) {
        inputs = times_signs(inputs, levels);
        levels = magnitudes(levels);
    }
    words product = multiply_pairs(levels, inputs);
    if (i % run)
        ADD_IN_ORDER("vpaddw", dot->pairs, product);
    else
        dot->pairs = product;
    if (i == run - 1)
        dot->sum = widen_pairs(dot->pairs);
    else if (i % run == run - 1)
        ADD_IN_ORDER("vpaddd", dot->sum, widen_pairs(dot->pairs));
}

SPECIALIZED void dot_rows(const struct moe_layout *layout, const words (*levels)[GROUP_VECTORS],
                          int vectors, int first, int length, const struct moe_quant *const *inputs,
                          int rows, words (*dots)[GROUP_VECTORS])
{
    struct dot running[ROWS_AT_ONCE][GROUP_VECTORS] = {0};
    EACH (i, length) {
        words level[GROUP_VECTORS];
        EACH (v, vectors)
            level[v] = levels[first + i][v];
        EACH (r, rows) {
            words four = each_word(inputs[r]->q + 4 * (first + i));
            EACH (v, vectors)
                add_products(layout, level[v], four, i, length, &running[r][v]);
        }
    }
    EACH (r, rows)
        EACH (v, vectors) {
            dots[r][v] = running[r][v].sum;
            if (needs_lift(layout))
                dots[r][v] +=
                    each_lane_shifted(lift_of(inputs[r], first, length), lift_shift(layout));
        }
}
