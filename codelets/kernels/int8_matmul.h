/* The matmul of quantized weights, for any vector instruction set, with one output to a lane.
 *
 * A block of each of a group's rows is transposed as it is loaded. Then 32 weights of each are
 * unpacked into registers, and stay there while all the input rows go by. A set with too few
 * registers for that has int8_panels.h too.
 *
 * A file that includes this has first included the set's header, and defined ROWS_AT_ONCE, what
 * int8_parts.h asks for, and:
 *
 *   dot_rows(layout, levels, vectors, first, length, inputs, rows, dots)
 *                                 the exact products of some words of a block, less their `zero`
 *
 * After it, the file defines multiply_as, or takes that of int8_panels.h.
 */
#pragma once

#include <string.h>

#include "codelets/kernels/int8_copies.h"
#include "codelets/kernels/int8_weights.h"

enum { GROUP = GROUP_VECTORS * LANES }; /* outputs */

/* Adds the product with block `index` of each of `rows` inputs to their sums. */
SPECIALIZED void add_rows(const struct moe_layout *layout, const struct weights *weights,
                          int vectors, const void *const *inputs, int index, int rows,
                          floats (*sums)[GROUP_VECTORS])
{
    int spans = count_spans(layout), length = BLOCK_WORDS / spans;
    const struct moe_quant *input[ROWS_AT_ONCE] = {0};
    words dots[2][ROWS_AT_ONCE][GROUP_VECTORS];
    EACH (r, rows)
        input[r] = (const struct moe_quant *)inputs[r] + index;
    EACH (span, spans)
        dot_rows(layout, weights->levels, vectors, span * length, length, input, rows, dots[span]);
    EACH (r, rows)
        EACH (v, vectors) {
            struct span_terms terms[2];
            EACH (span, spans)
                terms[span] = (struct span_terms){
                    .dot = dots[span][r][v],
                    .scale = weights->scales[span][v],
                    .offset = moe_has_offsets(layout) ? weights->offsets[span][v] : (floats){0},
                    .input_sum = each_lane(input[r]->sums[spans - 1 + span].sum)};
            sums[r][v] =
                multiply_add(sum_spans(layout, terms), each_lane(input[r]->scale), sums[r][v]);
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

/* Room for a block of each lane, where a short group has too few rows. */
typedef uint8_t padding[LANES * MOE_MOST_BLOCK_BYTES];

/* Block `index` of the outputs of vector `v`. Lanes past a short group's end repeat a row. */
SPECIALIZED void open_vector(const struct moe_layout *layout, const struct group *group, int v,
                             int index, padding padded, struct block *block)
{
    size_t stride = group->tile->weight_stride;
    const uint8_t *row = group->weights + (size_t)index * layout->bytes;
    bool is_short = __builtin_expect(group->outputs < (v + 1) * LANES, 0);
    for (int i = v * LANES; is_short && i < (v + 1) * LANES; i++)
        memcpy(padded + i % LANES * layout->bytes, row + (i < group->outputs ? i : 0) * stride,
               layout->bytes);
    open_block(layout, is_short ? padded : row + v * LANES * stride,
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

/* The rows that run along a group, and their sums. */
struct rows {
    const void *const *inputs;
    int count;
    floats (*sums)[GROUP_VECTORS];
};

SPECIALIZED void add_part(const struct moe_layout *layout, struct group *group, int vectors,
                          const struct block *blocks, int index, int part, struct rows rows)
{
    struct weights weights;
    fetch_ahead(layout, group, vectors);
    EACH (v, vectors)
        unpack(layout, &blocks[v], part, &weights, v);
    add_all_rows(layout, &weights, vectors, rows.inputs, index * count_parts(layout) + part,
                 rows.count, rows.sums);
}

SPECIALIZED void multiply_directly(const struct moe_layout *layout,
                                   const struct moe_matmul_tile *tile, int vectors,
                                   struct rows rows)
{
    for (int first = 0; first < tile->outputs; first += vectors * LANES) {
        struct group group = group_at(tile, first, vectors);
        memset(rows.sums, 0, rows.count * sizeof *rows.sums);
        for (int index = 0; index * layout->values < tile->depth; index++) {
            struct block blocks[GROUP_VECTORS];
            padding padded[GROUP_VECTORS];
            EACH (v, vectors)
                open_vector(layout, &group, v, index, padded[v], &blocks[v]);
            EACH_PART(part, layout, add_part(layout, &group, vectors, blocks, index, part, rows));
        }
        store_sums(&group, vectors, rows.count, rows.sums);
    }
}
