/* From a block of each of LANES rows of quantized weights, to their levels and scales in vectors,
 * with one row to a lane. */
#pragma once

#include "codelets/kernels/int8_parts.h"

enum { ABREAST = 1 };

/* A block of each of LANES rows. A quad is loaded where it is first used, and the compiler shares
 * it among later uses. To load all of a large block first would spill it, and pause the prefetch.
 */
struct block {
    const uint8_t *row;
    size_t stride;
    /* With a codebook, each part as it is before its entries are looked up. */
    struct coded_part {
        words pairs[MOST_PAIRS], signs;
        floats scales[2];
    } coded[MOST_PARTS];
};

SPECIALIZED words quad_word(const struct block *block, int at, int t)
{
    words quad[QUAD_WORDS];
    load_transposed(block->row, block->stride, at, quad);
    return quad[t];
}

SPECIALIZED words body_word(const struct moe_layout *layout, const struct block *block, int at,
                            int t)
{
    (void)layout;
    return quad_word(block, at, t);
}

SPECIALIZED words bytes_at(const struct moe_layout *layout, const struct block *block,
                           const struct moe_bits *places, int count)
{
    (void)count;
    int quad = quad_of(layout, places->byte), at = places->byte - quad;
    return quad_word(block, quad, at / 4) >> (at % 4 * 8 + places->shift);
}

#define UNPACKING SPECIALIZED
#include "codelets/kernels/unpack.h"

#include "codelets/kernels/int8_entries.h"

/* 32 weights of each of a group's outputs, with a scale and an offset for each span of them. */
struct weights {
    words levels[BLOCK_WORDS][GROUP_VECTORS];
    floats scales[2][GROUP_VECTORS], offsets[2][GROUP_VECTORS];
};

SPECIALIZED void open_block(const struct moe_layout *layout, const uint8_t *row, size_t stride,
                            struct block *block)
{
    block->row = row;
    block->stride = stride;
    if (!layout->book.values)
        return;
    EACH (part, MOST_PARTS) {
        struct coded_part *coded = &block->coded[part];
        int first = part * MOE_QUANT_BLOCK;
        unpack_pairs(layout, block, first, coded->pairs);
        coded->signs = unpack_signs(layout, block, first);
        EACH (span, count_spans(layout))
            coded->scales[span] = unpack_scale(layout, block, first + span * layout->span);
    }
}

SPECIALIZED void unpack_coded(const struct moe_layout *layout, const struct coded_part *coded,
                              struct weights *out, int v)
{
    words entries[BLOCK_WORDS];
    EACH (i, BLOCK_WORDS)
        out->levels[i][v] = coded_levels(layout, coded->pairs, coded->signs, i, entries);
    EACH (span, count_spans(layout))
        out->scales[span][v] = coded->scales[span];
}

SPECIALIZED void unpack(const struct moe_layout *layout, const struct block *block, int part,
                        struct weights *out, int v)
{
    const int first = part * MOE_QUANT_BLOCK;
    if (layout->book.values) {
        unpack_coded(layout, &block->coded[part], out, v);
        return;
    }
    EACH (i, BLOCK_WORDS)
        out->levels[i][v] =
            as_operand(layout, unpack_levels(layout, block, first + i / 4 * MOE_HALF_BLOCK, i % 4));
    EACH (span, count_spans(layout)) {
        out->scales[span][v] = unpack_scale(layout, block, first + span * layout->span);
        if (moe_has_offsets(layout))
            out->offsets[span][v] = unpack_offset(layout, block, first + span * layout->span);
    }
}

/* Makes a call for each part of a block. Where a part's bits lie must be a constant, so the
 * loop is unrolled. But a codebook's parts are all alike by now, and unrolled, their look-ups would
 * outgrow the processor's cache of decoded instructions. */
#define EACH_PART(part, layout, call)                                                              \
    do {                                                                                           \
        if ((layout)->book.values)                                                                 \
            EACH_IN_TURN (part, MOST_PARTS)                                                        \
                (call);                                                                            \
        else                                                                                       \
            EACH (part, count_parts(layout))                                                       \
                (call);                                                                            \
    } while (0)
