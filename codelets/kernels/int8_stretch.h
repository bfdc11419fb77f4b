/* The products of a stretch's four parts with the input, for int8_matvec.h.
 *
 * A file that includes this has first defined what int8_parts.h asks for, and:
 *
 *   struct dot, add_products(layout, levels, inputs, i, length, dot)
 *                                 step i of the `length` that make dot.sum, four bytes to a lane
 *   add_neighbours(a, b, fit_16_bits)    in each quad, the sums of a's two pairs, and then of b's
 *   any_quad, kept_quad(quad)            a quad in memory, and a vector with it in each quad
 */
#pragma once

#include <string.h>

#include "codelets/kernels/int8_abreast.h"

SPECIALIZED void keep_quad(any_quad *out, words values)
{
    memcpy(out, &values, sizeof *out);
}

/* A stretch of the input, in the order of its levels. It is the same for each quad. */
struct input {
    any_quad q[BLOCK_WORDS];
    any_quad sums[2], lifts[2]; /* of each span */
};

typedef int32_t signed_words __attribute__((vector_size(sizeof(words))));

SPECIALIZED void arrange_input(const struct moe_layout *layout, const struct moe_quant *blocks,
                               int parts, struct input *out)
{
    const int spans = count_spans(layout);
    words by_part[2][ABREAST], by_word[2][QUAD_WORDS], sums[ABREAST], sums_and_lifts[QUAD_WORDS];
    EACH (part, ABREAST) {
        const struct moe_quant *block = &blocks[moe_min(part, parts - 1)];
        EACH (half, 2)
            by_part[half][part] = each_quad(block->q + half * MOE_HALF_BLOCK);
        sums[part] = each_quad(&block->sums[spans - 1]);
    }
    EACH (half, 2) {
        transpose_quads(by_part[half], by_word[half]);
        EACH (i, QUAD_WORDS)
            keep_quad(&out->q[half * QUAD_WORDS + i],
                      lies_in_quads(layout) ? by_part[half][i] : by_word[half][i]);
    }
    transpose_quads(sums, sums_and_lifts);
    EACH (span, spans) {
        if (moe_has_offsets(layout))
            keep_quad(&out->sums[span], sums_and_lifts[2 * span]);
        if (needs_lift(layout))
            keep_quad(&out->lifts[span],
                      (words)((signed_words)sums_and_lifts[2 * span + 1] >> lift_shift(layout)));
    }
}

/* In lane `part` of each quad, the sum of that quad of dots[part]. Each word of `dots` is a sum of
 * `products` products. */
SPECIALIZED words add_across(const struct moe_layout *layout, const words *dots, int products)
{
    int bound = products * (bound_of_levels(layout) - 1) * INT8_MAX;
    return add_neighbours(add_neighbours(dots[0], dots[1], bound <= INT16_MAX),
                          add_neighbours(dots[2], dots[3], bound <= INT16_MAX),
                          2 * bound <= INT16_MAX);
}

/* The product of `length` vectors of levels, from `first` on and `step` apart. */
SPECIALIZED words dot_words(const struct moe_layout *layout, const struct weights *weights,
                            const struct input *input, int first, int step, int length)
{
    struct dot dot = {0};
    EACH (i, length)
        add_products(layout, weights->levels[first + i * step],
                     kept_quad(&input->q[first + i * step]), i, length, &dot);
    return dot.sum;
}

/* Each part's exact product in one of its spans. */
SPECIALIZED words dot_span(const struct moe_layout *layout, const struct weights *weights,
                           const struct input *input, int span)
{
    const int length = BLOCK_WORDS / count_spans(layout), first = span * length;
    if (!lies_in_quads(layout))
        return dot_words(layout, weights, input, first, 1, length);
    words dots[ABREAST];
    EACH (part, ABREAST)
        dots[part] = dot_words(layout, weights, input, first + part, ABREAST, length / ABREAST);
    return add_across(layout, dots, length);
}

/* Each part's product, but for the input's scale. */
SPECIALIZED floats multiply_stretch(const struct moe_layout *layout, const struct weights *weights,
                                    const struct input *input)
{
    struct span_terms terms[2] = {0};
    EACH (span, count_spans(layout)) {
        terms[span].dot = dot_span(layout, weights, input, span);
        if (needs_lift(layout))
            terms[span].dot += kept_quad(&input->lifts[span]);
        terms[span].scale = weights->scales[span];
        if (!moe_has_offsets(layout))
            continue;
        terms[span].offset = weights->offsets[span];
        terms[span].input_sum = floats_of_bits(kept_quad(&input->sums[span]));
    }
    return sum_spans(layout, terms);
}
