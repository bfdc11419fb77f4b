/* The product of quantized weights with one input row, for any vector instruction set. It has the
 * bits of int8_matmul.h, but reads each row of weights from start to end, and transposes products
 * rather than weights.
 *
 * Each quad of a vector has a *share* of the tile's outputs. So the weights are read as a few long
 * streams, which a core does faster than one, or than many short ones. A *pass* runs along one row
 * of each share. The products of four passes are transposed, to an output in each lane, and added
 * first to last.
 *
 * A file that includes this has first defined what int8_stretch.h asks for. */
#pragma once

#include <string.h>

#include "codelets/kernels/int8_copies.h"
#include "codelets/kernels/int8_stretch.h"

enum {
    PASSES = QUAD_WORDS,
    /* Even. They take up to 90 kB of stack. A deeper row goes in pieces, whose inputs are arranged
     * again for each four passes. */
    MOST_STRETCHES = 128,
    LEAD_BYTES = 2048, /* of the prefetch; 1 to 4 kB were alike on Zen 3 */
};

struct stretch {
    struct input input;
    words pairs[MOST_PAIRS]; /* of a codebook's entries, in this pass */
    words products[PASSES];
};

/* What is left of a pass. */
struct pass {
    int number;
    struct block block;
    uintptr_t lead; /* from each row to the one that is prefetched */
    struct stretch *stretch, *end;
    const struct moe_quant *input;
};

SPECIALIZED size_t bytes_of_parts(const struct moe_layout *layout, int parts)
{
    return (size_t)parts * layout->bytes / count_parts(layout);
}

/* Two stretches are a whole number of blocks, in any format. */
SPECIALIZED void move_on(const struct moe_layout *layout, struct pass *pass, int stretches)
{
    EACH (k, QUADS)
        pass->block.rows[k] += bytes_of_parts(layout, stretches * ABREAST);
    pass->stretch += stretches;
    pass->input += stretches * ABREAST;
}

/* The block of stretch `i` from where the pass is. */
SPECIALIZED struct block block_of(const struct moe_layout *layout, const struct pass *pass, int i)
{
    struct block block = pass->block;
    EACH (k, QUADS)
        block.rows[k] += i * STRETCH / layout->values * layout->bytes;
    return block;
}

/* A look-up would wait for numbers that had only just been stored, so all are stored first. A block
 * with a codebook is two stretches. */
SPECIALIZED void store_pairs(const struct moe_layout *layout, struct pass pass)
{
    do {
        EACH (i, 2)
            unpack_pairs(layout, &pass.block, i * STRETCH, pass.stretch[i].pairs);
        move_on(layout, &pass, 2);
    } while (pass.stretch < pass.end);
}

SPECIALIZED floats add_stretch(const struct stretch *stretch, const struct moe_quant *input,
                               int parts, floats sums)
{
    words by_part[ABREAST];
    transpose_quads(stretch->products, by_part);
    EACH (part, ABREAST)
        if (part < parts)
            sums = multiply_add(floats_of_bits(by_part[part]), each_lane(input[part].scale), sums);
    return sums;
}

/* The last pass adds to `sums` as it goes. Each addition must wait for the one before, and so runs
 * beside the next stretches. */
SPECIALIZED void run_stretches(const struct moe_layout *layout, struct pass *pass, int count,
                               floats *sums)
{
    const int lines = moe_ceil_div((int)bytes_of_parts(layout, count * ABREAST), MOE_CACHE_LINE);
    EACH (k, QUADS)
        EACH (line, lines)
            prefetch((uintptr_t)pass->block.rows[k] + pass->lead + line * MOE_CACHE_LINE);
    EACH (i, count) {
        struct block block = block_of(layout, pass, i);
        struct stretch *stretch = &pass->stretch[i];
        struct weights weights;
        unpack(layout, &block, i * STRETCH % layout->values, stretch->pairs, &weights);
        stretch->products[pass->number] =
            (words)multiply_stretch(layout, &weights, &stretch->input);
    }
    if (pass->number == PASSES - 1)
        EACH (i, count)
            *sums =
                add_stretch(&pass->stretch[i], pass->input + i * ABREAST, pass->block.parts, *sums);
    move_on(layout, pass, count);
}

SPECIALIZED void run_pass(const struct moe_layout *layout, struct pass pass, int parts,
                          floats *sums)
{
    const bool has_large_blocks = layout->values > STRETCH;
    pass.end = pass.stretch + parts / MOST_PARTS * 2;
    if (layout->book.values)
        store_pairs(layout, pass);
    if (has_large_blocks || parts >= MOST_PARTS)
        do
            run_stretches(layout, &pass, 2, sums);
        while (pass.stretch < pass.end);
    for (int left = has_large_blocks ? 0 : parts % MOST_PARTS; left > 0; left -= ABREAST) {
        pass.block.parts = moe_min(left, ABREAST);
        run_stretches(layout, &pass, 1, sums);
    }
}

/* How a tile's outputs are shared among the quads. */
struct shares {
    const uint8_t *weights;
    size_t stride;
    int outputs, each;
    int lead_rows;    /* how far ahead the prefetch is */
    uintptr_t onward; /* from the end of a share to the start of the next tile's */
};

SPECIALIZED struct shares share_out(const struct moe_layout *layout,
                                    const struct moe_matmul_tile *tile, int parts)
{
    int each = moe_ceil_div(tile->outputs, LANES) * PASSES;
    return (struct shares){
        .weights = tile->weights,
        .stride = tile->weight_stride,
        .outputs = tile->outputs,
        .each = each,
        .lead_rows = moe_min(each, moe_ceil_div(LEAD_BYTES, (int)bytes_of_parts(layout, parts))),
        .onward = (uintptr_t)tile->next - (uintptr_t)tile->weights - each * tile->weight_stride};
}

/* Points a pass at row `row` of each share, from byte `at` on. Past the tile's end, its last row
 * stands in. */
SPECIALIZED void aim_pass(const struct shares *shares, int row, size_t at, struct pass *pass)
{
    pass->block.parts = ABREAST;
    EACH (k, QUADS) {
        int output = moe_min(k * shares->each + row, shares->outputs - 1);
        pass->block.rows[k] = shares->weights + output * shares->stride + at;
    }
    pass->lead = shares->lead_rows * shares->stride;
    if (row + shares->lead_rows >= shares->each)
        pass->lead += shares->onward;
}

SPECIALIZED void store_shares(const struct shares *shares, int row, floats sums, float *out)
{
    float lanes[LANES];
    store_first(lanes, sums, LANES);
    EACH (k, QUADS) {
        int first = k * shares->each + row;
        if (first + PASSES <= shares->outputs)
            memcpy(out + first, lanes + k * PASSES, PASSES * sizeof *out);
        else
            EACH (i, PASSES - 1)
                if (first + i < shares->outputs)
                    out[first + i] = lanes[k * PASSES + i];
    }
}

SPECIALIZED void multiply_as(const struct moe_layout *layout, const struct moe_matmul_tile *tile)
{
    const int parts = moe_ceil_div(tile->depth, MOE_QUANT_BLOCK), most = MOST_STRETCHES * ABREAST;
    const struct shares shares = share_out(layout, tile, parts);
    const struct moe_quant *arranged = NULL;
    struct stretch stretches[MOST_STRETCHES];
    for (int row = 0; row < shares.each; row += PASSES) {
        floats sums = {0};
        for (int first = 0; first < parts; first += most) {
            const struct moe_quant *input = (const struct moe_quant *)tile->inputs[0] + first;
            const int piece = moe_min(most, parts - first);
            for (int part = 0; arranged != input && part < piece; part += ABREAST)
                arrange_input(layout, input + part, piece - part, &stretches[part / ABREAST].input);
            arranged = input;
            EACH_IN_TURN (number, PASSES) {
                struct pass pass = {.number = number, .stretch = stretches, .input = input};
                aim_pass(&shares, row + number, bytes_of_parts(layout, first), &pass);
                run_pass(layout, pass, piece, &sums);
            }
        }
        store_shares(&shares, row, sums, tile->out);
    }
}
