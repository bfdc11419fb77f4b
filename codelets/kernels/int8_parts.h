/* What the two products of quantized weights share: int8_matmul.h and int8_matvec.h. Both take a
 * block in *parts* of 32 weights.
 *
 * Integer sums are exact. Rounding happens once for each part, first to last, so neither the choice
 * of kernel nor the shape of a tile changes a bit.
 *
 * A file that includes this has first included the set's header, and defined the conversions that
 * unpack.h asks for, and:
 *
 *   each_quad(bytes)                           the same 16 bytes in each quad
 *   shuffle_bytes(bytes, indices)              within each quad
 *   look_up_pair(book, pair, first, second)    see int8_entries.h
 *
 * Before or after, it defines needs_lift. */
#pragma once

#include "codelets/kernels/quads.h"

enum {
    BLOCK_WORDS = MOE_QUANT_BLOCK / 4,
    MOST_PARTS = MOE_MOST_BLOCK_VALUES / MOE_QUANT_BLOCK,
    MOST_PAIRS = BLOCK_WORDS / 2, /* of a codebook's entries, in a part */
    GROUP_VECTORS = 2,            /* of outputs, in the matmul */
};

SPECIALIZED int count_spans(const struct moe_layout *layout)
{
    return MOE_QUANT_BLOCK / layout->span;
}

SPECIALIZED int count_parts(const struct moe_layout *layout)
{
    return layout->values / MOE_QUANT_BLOCK;
}

typedef uint8_t byte_lanes __attribute__((vector_size(sizeof(words))));

/* Whether the set multiplies levels with their `zero` added, and so must take the lift off. */
SPECIALIZED bool needs_lift(const struct moe_layout *layout);

/* From levels as they are unpacked to levels as the set multiplies them, or back. */
SPECIALIZED words as_operand(const struct moe_layout *layout, words levels)
{
    return layout->levels.zero && !needs_lift(layout) ? levels ^ MOE_LIFT * 0x01010101U : levels;
}

/* For unpack.h. The list is converted, and the result converted back, which cancels with the
 * caller's conversion. */
SPECIALIZED words look_up(const struct moe_layout *layout, words codes)
{
    byte_lanes list = (byte_lanes)each_quad(layout->list) + (uint8_t)layout->levels.zero;
    return as_operand(layout, shuffle_bytes(as_operand(layout, (words)list), codes));
}

/* Each level plus `zero` is below this. */
SPECIALIZED int bound_of_levels(const struct moe_layout *layout)
{
    struct moe_integers levels = layout->levels;
    return moe_max(2 * levels.zero, 1 << (levels.low.bits + levels.high.bits));
}

/* Where the quad begins from which byte `at` of a block is read. Quads follow one another from
 * the first level or entry on; what is left lies in the block's first 16 bytes, or in its last. */
SPECIALIZED int quad_of(const struct moe_layout *layout, int at)
{
    int origin = layout->book.values ? layout->book.low.at : layout->body;
    int quad = at < origin ? 0 : at - (at - origin) % MOE_QUAD_BYTES;
    return moe_min(quad, layout->bytes - MOE_QUAD_BYTES);
}

SPECIALIZED int byte_in_word(const struct moe_layout *layout, int at)
{
    return (at - quad_of(layout, at)) % 4;
}

/* With weight = scale * level + offset, and input = its scale * q, a part's product is
 *
 *     the input's scale * the sum over its spans of (scale * (levels . q) + offset * sum(q)) */
struct span_terms {
    words dot;
    floats scale, offset, input_sum;
};

/* That product, but for the input's scale. */
SPECIALIZED floats sum_spans(const struct moe_layout *layout, const struct span_terms *spans)
{
    floats sum = floats_of_integers(spans[0].dot) * spans[0].scale;
    if (count_spans(layout) == 2)
        sum = multiply_add(floats_of_integers(spans[1].dot), spans[1].scale, sum);
    EACH (span, moe_has_offsets(layout) * count_spans(layout))
        sum = multiply_add(spans[span].offset, spans[span].input_sum, sum);
    return sum;
}
