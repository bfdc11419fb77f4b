/* Dot products of levels and inputs, for an instruction set with VNNI. A file that includes this
 * has first defined add_dots(sum, levels, inputs), which adds to each lane the four products of its
 * unsigned levels and its signed inputs. */
#pragma once

#include "codelets/kernels/int8_byte_dots.h"
#include "codelets/kernels/int8_parts.h"

SPECIALIZED bool needs_lift(const struct moe_layout *layout)
{
    return layout->levels.zero;
}

SPECIALIZED void dot_rows(const struct moe_layout *layout, const words (*levels)[GROUP_VECTORS],
                          int vectors, int first, int length, const struct moe_quant *const *inputs,
                          int rows, words (*dots)[GROUP_VECTORS])
{
    EACH (r, rows) {
        words lift = {0};
        if (needs_lift(layout))
            lift = each_lane_shifted(lift_of(inputs[r], first, length), lift_shift(layout));
        EACH (v, vectors)
            dots[r][v] = lift;
    }
    EACH (i, length)
        EACH (r, rows) {
            words four = each_word(inputs[r]->q + 4 * (first + i));
            EACH (v, vectors)
                dots[r][v] = add_dots(dots[r][v], levels[first + i][v], four);
        }
}
