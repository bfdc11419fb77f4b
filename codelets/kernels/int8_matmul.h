/* The matmul of quantized weights, for any vector instruction set, with one output to a lane.
 *
 * A block of each of a group's rows is transposed as it is loaded. Then 32 weights of each are
 * unpacked into registers, and stay there while all the input rows go by. Nothing is packed in
 * memory, and one row takes the same path as many.
 *
 * Integer sums are exact. Rounding happens once for each 32 weights, first to last, so no shape of
 * tile changes a bit.
 *
 * A file that includes this has first defined LANES, GROUP_VECTORS and ROWS_AT_ONCE; what unpack.h
 * asks for, but for the block and the two functions that read it; and:
 *
 *   load_piece(row, stride, out)             out[t] = word t of 16 bytes of each of LANES rows
 *   add_dots(layout, levels, q, count, ...)  see `add_rows`
 */
#ifndef MOE_KERNELS_INT8_MATMUL_H
#define MOE_KERNELS_INT8_MATMUL_H

#include <string.h>

enum {
    GROUP = GROUP_VECTORS * LANES, /* outputs */
    PIECE_WORDS = MOE_PIECE_BYTES / 4,
    BLOCK_WORDS = MOE_QUANT_BLOCK / 4,
};

/* A block of each of LANES rows. */
struct block {
    words body[MOE_MOST_BLOCK_BYTES / MOE_PIECE_BYTES][PIECE_WORDS];
    words rest[PIECE_WORDS]; /* its first 16 bytes or its last, whichever hold what is not body */
};

SPECIALIZED int rest_at(const struct moe_layout *layout)
{
    return layout->body ? 0 : layout->bytes - MOE_PIECE_BYTES;
}

SPECIALIZED void load_block(const struct moe_layout *layout, const uint8_t *row, size_t stride,
                            struct block *block)
{
#pragma GCC unroll 16
    for (int i = 0; i < layout->bytes / MOE_PIECE_BYTES; i++)
        load_piece(row + layout->body + i * MOE_PIECE_BYTES, stride, block->body[i]);
    if (layout->bytes % MOE_PIECE_BYTES)
        load_piece(row + rest_at(layout), stride, block->rest);
}

SPECIALIZED words body_word(const struct moe_layout *layout, const struct block *block, int at,
                            int t)
{
    return block->body[(at - layout->body) / MOE_PIECE_BYTES][t];
}

SPECIALIZED words bytes_at(const struct moe_layout *layout, const struct block *block, int at,
                           int count)
{
    (void)count;
    bool in_body = at >= layout->body && at < layout->body + moe_body_bytes(layout);
    at -= in_body ? layout->body : rest_at(layout);
    const words *piece = in_body ? block->body[at / MOE_PIECE_BYTES] : block->rest;
    return piece[at % MOE_PIECE_BYTES / 4] >> at % 4 * 8;
}

#define UNPACKING SPECIALIZED
#include "codelets/kernels/unpack.h"

/* 32 weights of each of LANES outputs, with a scale and an offset for each span of them. */
struct weights {
    words levels[BLOCK_WORDS];
    floats scales[2], offsets[2];
};

SPECIALIZED int count_spans(const struct moe_layout *layout)
{
    return MOE_QUANT_BLOCK / layout->span;
}

SPECIALIZED void unpack(const struct moe_layout *layout, const struct block *block, int first,
                        struct weights *out)
{
#pragma GCC unroll 8
    for (int i = 0; i < BLOCK_WORDS; i++)
        out->levels[i] = unpack_levels(layout, block, first + i / 4 * MOE_HALF_BLOCK, i % 4);
#pragma GCC unroll 2
    for (int span = 0; span < count_spans(layout); span++) {
        out->scales[span] = unpack_scale(layout, block, first + span * layout->span);
        if (moe_has_offsets(layout))
            out->offsets[span] = unpack_offset(layout, block, first + span * layout->span);
    }
}

/* Adds the product with block `index` of each of `rows` inputs to their sums. */
SPECIALIZED void add_rows(const struct moe_layout *layout, const struct weights *weights,
                          const void *const *inputs, int index, int rows,
                          floats (*sums)[GROUP_VECTORS])
{
    int spans = count_spans(layout), length = BLOCK_WORDS / spans;
#pragma GCC unroll 4
    for (int r = 0; r < rows; r++) {
        const struct moe_quant *input = (const struct moe_quant *)inputs[r] + index;
#pragma GCC unroll 2
        for (int v = 0; v < GROUP_VECTORS; v++) {
            floats sum = {0};
#pragma GCC unroll 2
            for (int span = 0; span < spans; span++) {
                const struct moe_quant_sum *total = &input->sums[spans - 1 + span];
                floats dots =
                    floats_of_integers(dot(layout, weights[v].levels + span * length,
                                           input->q + span * layout->span, length, total->lift));
                if (span == 0)
                    sum = dots * weights[v].scales[span];
                else
                    sum = multiply_add(dots, weights[v].scales[span], sum);
                if (moe_has_offsets(layout))
                    sum = multiply_add(weights[v].offsets[span], each_lane(total->sum), sum);
            }
            sums[r][v] = multiply_add(sum, each_lane(input->scale), sums[r][v]);
        }
    }
}

/* The part of a tile that is one group of outputs. */
struct group {
    const struct moe_matmul_tile *tile;
    uintptr_t fetched; /* how far the next group's weights have been prefetched */
    floats sums[MOE_MOST_TILE_ROWS][GROUP_VECTORS];
};

/* So many short streams defeat the hardware's prefetcher, so the next group is fetched as one. */
SPECIALIZED void fetch_ahead(const struct moe_layout *layout, struct group *group)
{
    const int bytes = GROUP * layout->bytes * MOE_QUANT_BLOCK / layout->values;
#pragma GCC unroll 32
    for (int at = 0; at < bytes; at += MOE_CACHE_LINE)
        prefetch(group->fetched + at);
    group->fetched += bytes;
}

SPECIALIZED void add_block(const struct moe_layout *layout, struct group *group,
                           const uint8_t *first_row, size_t stride, int column)
{
    const void *const *inputs = group->tile->inputs;
    int rows = group->tile->rows;
    struct block blocks[GROUP_VECTORS];
#pragma GCC unroll 2
    for (int v = 0; v < GROUP_VECTORS; v++)
        load_block(layout, first_row + v * LANES * stride, stride, &blocks[v]);
#pragma GCC unroll 8
    for (int first = 0; first < layout->values; first += MOE_QUANT_BLOCK) {
        struct weights weights[GROUP_VECTORS];
        fetch_ahead(layout, group);
#pragma GCC unroll 2
        for (int v = 0; v < GROUP_VECTORS; v++)
            unpack(layout, &blocks[v], first, &weights[v]);
        int index = (column + first) / MOE_QUANT_BLOCK;
        for (int row = 0; row < rows; row++)
            add_rows(layout, weights, inputs + row, index, 1, group->sums + row);
    }
}

SPECIALIZED void multiply_group(const struct moe_layout *layout, struct group *group, int output)
{
    const struct moe_matmul_tile *tile = group->tile;
    const uint8_t *weights = tile->weights + output * tile->weight_stride;
    int outputs = moe_min(GROUP, tile->outputs - output);
    uint8_t padded[GROUP * MOE_MOST_BLOCK_BYTES]; /* for a short group, which repeats a row */
    group->fetched = (uintptr_t)weights + GROUP * tile->weight_stride;
    memset(group->sums, 0, tile->rows * sizeof *group->sums);
    for (int column = 0; column < tile->depth; column += layout->values, weights += layout->bytes) {
        for (int i = 0; outputs < GROUP && i < GROUP; i++)
            memcpy(padded + i * layout->bytes,
                   weights + (i < outputs ? i : 0) * tile->weight_stride, layout->bytes);
        add_block(layout, group, outputs < GROUP ? padded : weights,
                  outputs < GROUP ? (size_t)layout->bytes : tile->weight_stride, column);
    }
    for (int row = 0; row < tile->rows; row++)
        for (int v = 0; v < GROUP_VECTORS; v++)
            store_first(tile->out + row * tile->out_stride + output + v * LANES,
                        group->sums[row][v], outputs - v * LANES);
}

SPECIALIZED void multiply_as(enum moe_format_id id, const struct moe_matmul_tile *tile)
{
    struct group group;
    group.tile = tile;
    for (int output = 0; output < tile->outputs; output += GROUP)
        multiply_group(&moe_layouts[id], &group, output);
}

/* A copy of the code for each format, in which its layout is a constant. */
static inline void multiply_quantized(const struct moe_matmul_tile *tile)
{
    switch (tile->format->id) {
#define CASE(id)                                                                                   \
    case id:                                                                                       \
        multiply_as(id, tile);                                                                     \
        break;
        MOE_EACH_QUANTIZED(CASE)
#undef CASE
    default:
        break;
    }
}

#endif
