/* The matmul of quantized weights, for any vector instruction set, with one output to a lane.
 *
 * A block of each of a group's rows is transposed as it is loaded. Then 32 weights of each are
 * unpacked into registers, and stay there while all the input rows go by. A set with too few
 * registers for that has int8_panels.h too.
 *
 * Integer sums are exact. Rounding happens once for each 32 weights, first to last, so no shape of
 * tile changes a bit.
 *
 * A file that includes this has first included the set's header, and defined GROUP_VECTORS and
 * ROWS_AT_ONCE; the look-up and the conversions that unpack.h asks for; and:
 *
 *   dot_rows(layout, levels, vectors, first, length, inputs, rows, dots)
 *                                 the exact products of some words of a block, less their `zero`
 *
 * After it, the file defines multiply_as, or takes that of int8_panels.h.
 */
#pragma once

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

SPECIALIZED void unpack(const struct moe_layout *layout, const struct block *block, int first,
                        struct weights *out, int v)
{
    EACH (i, BLOCK_WORDS)
        out->levels[i][v] = unpack_levels(layout, block, first + i / 4 * MOE_HALF_BLOCK, i % 4);
    EACH (span, count_spans(layout)) {
        out->scales[span][v] = unpack_scale(layout, block, first + span * layout->span);
        if (moe_has_offsets(layout))
            out->offsets[span][v] = unpack_offset(layout, block, first + span * layout->span);
    }
}

/* Adds the product with block `index` of each of `rows` inputs to their sums. With weight = scale *
 * level + offset, and input = its scale * q, that is
 *
 *     the input's scale * the sum over the spans of (scale * (levels . q) + offset * sum(q)) */
SPECIALIZED void add_rows(const struct moe_layout *layout, const struct weights *weights,
                          int vectors, const void *const *inputs, int index, int rows,
                          floats (*sums)[GROUP_VECTORS])
{
    int spans = count_spans(layout), length = BLOCK_WORDS / spans;
    const struct moe_quant *input[ROWS_AT_ONCE];
    words dots[2][ROWS_AT_ONCE][GROUP_VECTORS];
    EACH (r, rows)
        input[r] = (const struct moe_quant *)inputs[r] + index;
    EACH (span, spans)
        dot_rows(layout, weights->levels, vectors, span * length, length, input, rows, dots[span]);
    EACH (r, rows)
        EACH (v, vectors) {
            floats sum = floats_of_integers(dots[0][r][v]) * weights->scales[0][v];
            if (spans == 2)
                sum = multiply_add(floats_of_integers(dots[1][r][v]), weights->scales[1][v], sum);
            EACH (span, moe_has_offsets(layout) * spans)
                sum = multiply_add(weights->offsets[span][v],
                                   each_lane(input[r]->sums[spans - 1 + span].sum), sum);
            sums[r][v] = multiply_add(sum, each_lane(input[r]->scale), sums[r][v]);
        }
}

/* The part of a tile that is one group of outputs, in up to GROUP_VECTORS vectors. */
struct group {
    const struct moe_matmul_tile *tile;
    const uint8_t *weights;
    int first, outputs;
    uintptr_t fetched; /* how far the first stream of the next group has been prefetched */
};

SPECIALIZED struct group group_at(const struct moe_matmul_tile *tile, int first, int vectors)
{
    return (struct group){.tile = tile,
                          .weights = tile->weights + first * tile->weight_stride,
                          .first = first,
                          .outputs = moe_min(vectors * LANES, tile->outputs - first),
                          .fetched = weights_after(tile, first + vectors * LANES)};
}

/* Block `index` of the outputs of vector `v`. Lanes past a short group's end repeat a row. */
SPECIALIZED void load_vector(const struct moe_layout *layout, const struct group *group, int v,
                             int index, struct block *block)
{
    uint8_t padded[LANES * MOE_MOST_BLOCK_BYTES];
    size_t stride = group->tile->weight_stride;
    const uint8_t *row = group->weights + (size_t)index * layout->bytes;
    bool is_short = __builtin_expect(group->outputs < (v + 1) * LANES, 0);
    for (int i = v * LANES; is_short && i < (v + 1) * LANES; i++)
        memcpy(padded + i % LANES * layout->bytes, row + (i < group->outputs ? i : 0) * stride,
               layout->bytes);
    load_block(layout, is_short ? padded : row + v * LANES * stride,
               is_short ? (size_t)layout->bytes : stride, block);
}

SPECIALIZED void store_sums(const struct group *group, int vectors, int rows,
                            floats (*sums)[GROUP_VECTORS])
{
    const struct moe_matmul_tile *tile = group->tile;
    for (int row = 0; row < rows; row++)
        EACH (v, vectors)
            store_first(tile->out + row * tile->out_stride + group->first + v * LANES, sums[row][v],
                        group->outputs - v * LANES);
}

/* A group's many short rows defeat the hardware's prefetcher, so the next group is fetched as a few
 * long streams. A core reads several of those faster than one. But each stream rounds its bytes up
 * to whole lines, and to ask for a line twice is costly, so short groups get fewer. */
SPECIALIZED int count_streams(int bytes_a_block)
{
    if (bytes_a_block >= 1024)
        return 8;
    if (bytes_a_block >= 512)
        return 4;
    return bytes_a_block >= 288 ? 2 : 1;
}

SPECIALIZED void fetch_ahead(const struct moe_layout *layout, struct group *group, int vectors)
{
    const int bytes = vectors * LANES * layout->bytes * MOE_QUANT_BLOCK / layout->values;
    const int streams = count_streams(bytes);
    size_t apart = vectors * LANES / streams * group->tile->weight_stride;
    EACH (stream, streams)
        EACH (line, (bytes / streams + MOE_CACHE_LINE - 1) / MOE_CACHE_LINE)
            prefetch(group->fetched + stream * apart + line * MOE_CACHE_LINE);
    group->fetched += bytes / streams;
}

SPECIALIZED void add_all_rows(const struct moe_layout *layout, const struct weights *weights,
                              int vectors, const void *const *inputs, int index, int rows,
                              floats (*sums)[GROUP_VECTORS])
{
    int row = 0, most = moe_ceil_div(ROWS_AT_ONCE, count_spans(layout)), half = (most + 1) / 2;
    for (; row + most <= rows; row += most)
        add_rows(layout, weights, vectors, inputs + row, index, most, sums + row);
    if (half > 1 && row + half <= rows) {
        add_rows(layout, weights, vectors, inputs + row, index, half, sums + row);
        row += half;
    }
    for (; row < rows; row++)
        add_rows(layout, weights, vectors, inputs + row, index, 1, sums + row);
}

SPECIALIZED void multiply_directly(const struct moe_layout *layout, struct group group, int vectors,
                                   const void *const *inputs, int rows,
                                   floats (*sums)[GROUP_VECTORS])
{
    const int parts = layout->values / MOE_QUANT_BLOCK;
    memset(sums, 0, rows * sizeof *sums);
    for (int index = 0; index * layout->values < group.tile->depth; index++) {
        struct block blocks[GROUP_VECTORS];
        EACH (v, vectors)
            load_vector(layout, &group, v, index, &blocks[v]);
        EACH (part, parts) {
            struct weights weights;
            fetch_ahead(layout, &group, vectors);
            EACH (v, vectors)
                unpack(layout, &blocks[v], part * MOE_QUANT_BLOCK, &weights, v);
            add_all_rows(layout, &weights, vectors, inputs, index * parts + part, rows, sums);
        }
    }
    store_sums(&group, vectors, rows, sums);
}

/* Each set chooses its ways for a tile. */
SPECIALIZED void multiply_as(const struct moe_layout *layout, const struct moe_matmul_tile *tile);

/* A copy of the code for each format, in which its layout is a constant. */
#define COPY(id)                                                                                   \
    static void multiply_##id(const struct moe_matmul_tile *tile)                                  \
    {                                                                                              \
        multiply_as(&moe_layouts[id], tile);                                                       \
    }
MOE_EACH_QUANTIZED(COPY)
#undef COPY

static inline void multiply_quantized(const struct moe_matmul_tile *tile)
{
#define ENTRY(id) [id] = multiply_##id,
    static void (*const copies[])(const struct moe_matmul_tile *) = {MOE_EACH_QUANTIZED(ENTRY)};
#undef ENTRY
    copies[tile->format->id](tile);
}
