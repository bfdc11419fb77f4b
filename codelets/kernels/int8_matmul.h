/* The matmul of quantized weights, for any vector instruction set, with one output to a lane.
 *
 * A block of each of a group's rows is transposed as it is loaded. Then 32 weights of each are
 * unpacked into registers, and stay there while all the input rows go by. Nothing is packed in
 * memory, and one row takes the same path as many.
 *
 * Integer sums are exact. Rounding happens once for each 32 weights, first to last, so no shape of
 * tile changes a bit.
 *
 * A file that includes this has first included the set's header, and defined GROUP_VECTORS and
 * ROWS_AT_ONCE; the look-up and the conversions that unpack.h asks for; and:
 *
 *   load_quad(row, stride, out)  out[t] = word t of 16 bytes of each of LANES rows
 *   dot_rows(layout, levels, first, length, inputs, rows, dots)
 *                                 the exact products of some words of a block, less their `zero`
 */
#ifndef MOE_KERNELS_INT8_MATMUL_H
#define MOE_KERNELS_INT8_MATMUL_H

#include <string.h>

enum {
    GROUP = GROUP_VECTORS * LANES, /* outputs */
    QUAD_WORDS = MOE_QUAD_BYTES / 4,
    BLOCK_WORDS = MOE_QUANT_BLOCK / 4,
};

/* A block of each of LANES rows. */
struct block {
    words body[MOE_MOST_BLOCK_BYTES / MOE_QUAD_BYTES][QUAD_WORDS];
    words rest[QUAD_WORDS]; /* its first 16 bytes or its last, whichever hold what is not body */
};

SPECIALIZED int rest_at(const struct moe_layout *layout)
{
    return layout->body ? 0 : layout->bytes - MOE_QUAD_BYTES;
}

SPECIALIZED void load_block(const struct moe_layout *layout, const uint8_t *row, size_t stride,
                            struct block *block)
{
    EACH (i, layout->bytes / MOE_QUAD_BYTES)
        load_quad(row + layout->body + i * MOE_QUAD_BYTES, stride, block->body[i]);
    if (layout->bytes % MOE_QUAD_BYTES)
        load_quad(row + rest_at(layout), stride, block->rest);
}

SPECIALIZED words body_word(const struct moe_layout *layout, const struct block *block, int at,
                            int t)
{
    return block->body[(at - layout->body) / MOE_QUAD_BYTES][t];
}

SPECIALIZED words bytes_at(const struct moe_layout *layout, const struct block *block, int at,
                           int count)
{
    (void)count;
    bool in_body = at >= layout->body && at < layout->body + moe_body_bytes(layout);
    at -= in_body ? layout->body : rest_at(layout);
    const words *quad = in_body ? block->body[at / MOE_QUAD_BYTES] : block->rest;
    return quad[at % MOE_QUAD_BYTES / 4] >> at % 4 * 8;
}

#define UNPACKING SPECIALIZED
#include "codelets/kernels/unpack.h"

/* 32 weights of each of a group's outputs, with a scale and an offset for each span of them. */
struct weights {
    words levels[BLOCK_WORDS][GROUP_VECTORS];
    floats scales[2][GROUP_VECTORS], offsets[2][GROUP_VECTORS];
};

SPECIALIZED int count_spans(const struct moe_layout *layout)
{
    return MOE_QUANT_BLOCK / layout->span;
}

SPECIALIZED void unpack(const struct moe_layout *layout, const struct block *blocks, int first,
                        struct weights *out)
{
    EACH (v, GROUP_VECTORS) {
        EACH (i, BLOCK_WORDS)
            out->levels[i][v] =
                unpack_levels(layout, &blocks[v], first + i / 4 * MOE_HALF_BLOCK, i % 4);
        EACH (span, count_spans(layout)) {
            out->scales[span][v] = unpack_scale(layout, &blocks[v], first + span * layout->span);
            if (moe_has_offsets(layout))
                out->offsets[span][v] =
                    unpack_offset(layout, &blocks[v], first + span * layout->span);
        }
    }
}

/* Adds the product with block `index` of each of `rows` inputs to their sums. */
SPECIALIZED void add_rows(const struct moe_layout *layout, const struct weights *weights,
                          const void *const *inputs, int index, int rows,
                          floats (*sums)[GROUP_VECTORS])
{
    int spans = count_spans(layout), length = BLOCK_WORDS / spans;
    const struct moe_quant *input[ROWS_AT_ONCE];
    words dots[2][ROWS_AT_ONCE][GROUP_VECTORS];
    EACH (r, rows)
        input[r] = (const struct moe_quant *)inputs[r] + index;
    EACH (span, spans)
        dot_rows(layout, weights->levels, span * length, length, input, rows, dots[span]);
    EACH (r, rows)
        EACH (v, GROUP_VECTORS) {
            floats sum = floats_of_integers(dots[0][r][v]) * weights->scales[0][v];
            if (spans == 2)
                sum = multiply_add(floats_of_integers(dots[1][r][v]), weights->scales[1][v], sum);
            EACH (span, moe_has_offsets(layout) * spans)
                sum = multiply_add(weights->offsets[span][v],
                                   each_lane(input[r]->sums[spans - 1 + span].sum), sum);
            sums[r][v] = multiply_add(sum, each_lane(input[r]->scale), sums[r][v]);
        }
}

/* The part of a tile that is one group of outputs. */
struct group {
    const struct moe_matmul_tile *tile;
    uintptr_t fetched; /* how far the first stream of the next group has been prefetched */
    floats sums[MOE_MOST_TILE_ROWS][GROUP_VECTORS];
};

/* A group's many short rows defeat the hardware's prefetcher, so the next group is fetched as a few
 * long streams. A core reads several of those faster than one. */
SPECIALIZED void fetch_ahead(const struct moe_layout *layout, struct group *group)
{
    const int bytes = GROUP * layout->bytes * MOE_QUANT_BLOCK / layout->values;
    const int streams = 1 << (bytes >= 256) << (bytes >= 512) << (bytes >= 1024);
    size_t apart = GROUP / streams * group->tile->weight_stride;
    EACH (stream, streams)
        EACH (line, (bytes / streams + MOE_CACHE_LINE - 1) / MOE_CACHE_LINE)
            prefetch(group->fetched + stream * apart + line * MOE_CACHE_LINE);
    group->fetched += bytes / streams;
}

SPECIALIZED void add_block(const struct moe_layout *layout, struct group *group,
                           const uint8_t *first_row, size_t stride, int column)
{
    const void *const *inputs = group->tile->inputs;
    int rows = group->tile->rows;
    struct block blocks[GROUP_VECTORS];
    EACH (v, GROUP_VECTORS)
        load_block(layout, first_row + v * LANES * stride, stride, &blocks[v]);
    EACH (part, layout->values / MOE_QUANT_BLOCK) {
        struct weights weights;
        fetch_ahead(layout, group);
        unpack(layout, blocks, part * MOE_QUANT_BLOCK, &weights);
        int index = column / MOE_QUANT_BLOCK + part, row = 0,
            most = ROWS_AT_ONCE / count_spans(layout);
        for (; row + most <= rows; row += most)
            add_rows(layout, &weights, inputs + row, index, most, group->sums + row);
        if (most / 2 > 1 && row + most / 2 <= rows) {
            add_rows(layout, &weights, inputs + row, index, most / 2, group->sums + row);
            row += most / 2;
        }
        for (; row < rows; row++)
            add_rows(layout, &weights, inputs + row, index, 1, group->sums + row);
    }
}

SPECIALIZED void multiply_group(const struct moe_layout *layout, struct group *group, int output)
{
    const struct moe_matmul_tile *tile = group->tile;
    const uint8_t *weights = tile->weights + output * tile->weight_stride;
    int outputs = moe_min(GROUP, tile->outputs - output);
    uint8_t padded[GROUP * MOE_MOST_BLOCK_BYTES]; /* for a short group, which repeats a row */
    group->fetched = weights_after(tile, output + GROUP);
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
