/* From a *stretch* of 128 quantized weights, in each of QUADS rows, to their levels and scales in
 * vectors. Each quad belongs to a row, and its four lanes are the stretch's four parts, *abreast*.
 */
#pragma once

#include "codelets/kernels/int8_parts.h"

enum { ABREAST = QUAD_WORDS, STRETCH = ABREAST * MOE_QUANT_BLOCK };

/* Where a stretch's first block lies in each quad's row. */
struct block {
    const uint8_t *rows[QUADS];
    int parts; /* how many are abreast; at the end of a row, further lanes repeat the last */
};

SPECIALIZED int offset_of_part(const struct moe_layout *layout, const struct block *block, int part)
{
    return moe_min(part, block->parts - 1) / count_parts(layout) * layout->bytes;
}

/* Where each 16 levels come from 16 bytes, they are multiplied as they lie, a part to a quad. Other
 * levels are made with a part to a lane. */
SPECIALIZED bool lies_in_quads(const struct moe_layout *layout)
{
    return layout->levels.low.run > 1 && layout->levels.high.run != 1;
}

/* Word `t` of the quad at `at` in each part's block. */
SPECIALIZED words quad_word(const struct moe_layout *layout, const struct block *block, int at,
                            int t)
{
    words by_part[ABREAST], by_word[QUAD_WORDS];
    EACH (part, ABREAST)
        by_part[part] = load_quads(block->rows, offset_of_part(layout, block, part) + at);
    transpose_quads(by_part, by_word);
    return by_word[t];
}

/* If the layout lies in quads, `t` is a part, and the result has all four of its words. */
SPECIALIZED words body_word(const struct moe_layout *layout, const struct block *block, int at,
                            int t)
{
    if (lies_in_quads(layout))
        return load_quads(block->rows, offset_of_part(layout, block, t) + at);
    return quad_word(layout, block, at, t);
}

/* Whether two parts find their places in the same quad. */
SPECIALIZED bool share_quad(const struct moe_layout *layout, const struct moe_bits *places, int a,
                            int b)
{
    return a / count_parts(layout) == b / count_parts(layout) &&
           quad_of(layout, places[a].byte) == quad_of(layout, places[b].byte);
}

/* bytes_at, for blocks of several parts. The bytes are shuffled out of one quad, or a few. */
SPECIALIZED words shuffled_bytes(const struct moe_layout *layout, const struct block *block,
                                 const struct moe_bits *places)
{
    /* Where the places lie alike in their words, whole words are taken, which other calls share. */
    int skipped = byte_in_word(layout, places->byte);
    EACH (part, ABREAST)
        if (byte_in_word(layout, places[part].byte) != skipped)
            skipped = 0;
    words found = {0}, shifts = {0};
    EACH (first, ABREAST) {
        if (first > 0 && share_quad(layout, places, first - 1, first))
            continue;
        int quad = quad_of(layout, places[first].byte);
        words indices = {0};
        EACH (lane, LANES) {
            int part = lane % ABREAST;
            uint32_t own = 0x03020100 + (places[part].byte - skipped - quad) * 0x01010101U;
            indices[lane] = share_quad(layout, places, first, part) ? own : 0x80808080;
            shifts[lane] = 8 * skipped + places[part].shift;
        }
        found |= shuffle_bytes(load_quads(block->rows, offset_of_part(layout, block, first) + quad),
                               indices);
    }
    return found >> shifts;
}

SPECIALIZED words bytes_at(const struct moe_layout *layout, const struct block *block,
                           const struct moe_bits *places, int count)
{
    (void)count;
    if (count_parts(layout) > 1)
        return shuffled_bytes(layout, block, places);
    int quad = quad_of(layout, places->byte), at = places->byte - quad;
    return quad_word(layout, block, quad, at / 4) >> (at % 4 * 8 + places->shift);
}

#define UNPACKING SPECIALIZED
#include "codelets/kernels/unpack.h"

#include "codelets/kernels/int8_entries.h"

/* A stretch of each quad's row. Word i of a part's levels is in levels[i]; but if the layout lies
 * in quads, half h of part p is in levels[4 h + p]. */
struct weights {
    words levels[BLOCK_WORDS];
    floats scales[2], offsets[2];
};

/* The stretch from weight `first` of the block on: 0, or STRETCH. With a codebook, `pairs` are the
 * stretch's. */
SPECIALIZED void unpack(const struct moe_layout *layout, const struct block *block, int first,
                        const words *pairs, struct weights *out)
{
    words entries[BLOCK_WORDS];
    words signs = layout->book.values ? unpack_signs(layout, block, first) : (words){0};
    EACH (i, BLOCK_WORDS) {
        int start = first + i / 4 * MOE_HALF_BLOCK;
        if (lies_in_quads(layout))
            start += i % 4 * MOE_QUANT_BLOCK % layout->values;
        out->levels[i] = layout->book.values
                             ? coded_levels(layout, pairs, signs, i, entries)
                             : as_operand(layout, unpack_levels(layout, block, start, i % 4));
    }
    EACH (span, count_spans(layout)) {
        out->scales[span] = unpack_scale(layout, block, first + span * layout->span);
        if (moe_has_offsets(layout))
            out->offsets[span] = unpack_offset(layout, block, first + span * layout->span);
    }
}
