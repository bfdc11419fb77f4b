/* The matmul of many rows, for a set with too few registers to hold a group's levels beside its
 * sums. The results have the bits of int8_matmul.h, which is included first.
 *
 * A *panel* of a group's weights is unpacked into the first cache. A few rows at a time then run
 * along it, so each row is read in order. Rows are often a multiple of 4 kB apart, and one block of
 * each would fall in the same set of that cache. */
#pragma once

enum { PANEL_BLOCKS = 16 };

/* Blocks of 32 weights, from block `first` on. */
struct panel {
    struct weights blocks[PANEL_BLOCKS];
    int first, count;
};

SPECIALIZED void fill_panel(const struct moe_layout *layout, const struct group *group,
                            struct panel *panel)
{
    const int parts = count_parts(layout);
    for (int v = 0; v < GROUP_VECTORS; v++)
        for (int at = 0; at < panel->count; at += parts) {
            padding padded;
            struct block block;
            open_vector(layout, group, v, (panel->first + at) / parts, padded, &block);
            EACH_PART(part, layout, unpack(layout, &block, part, &panel->blocks[at + part], v));
        }
}

/* The prefetch of the next group, at an even pace. In bursts it would stall the arithmetic. */
struct pacing {
    uintptr_t next, end;
    int lines; /* at each step */
};

SPECIALIZED struct pacing pace(const struct group *group, int vectors, int steps)
{
    size_t bytes = vectors * LANES * group->tile->weight_stride;
    return (struct pacing){.next = group->fetched,
                           .end = group->fetched + bytes,
                           .lines = moe_ceil_div((int)bytes, steps * MOE_CACHE_LINE)};
}

SPECIALIZED void fetch_step(struct pacing *pacing)
{
    for (int i = 0; i < pacing->lines && pacing->next < pacing->end; i++) {
        prefetch(pacing->next);
        pacing->next += MOE_CACHE_LINE;
    }
}

SPECIALIZED void add_panel(const struct moe_layout *layout, const struct panel *panel,
                           const void *const *inputs, int rows, floats (*sums)[GROUP_VECTORS],
                           struct pacing *pacing)
{
    const void *first[ROWS_AT_ONCE];
    EACH (r, rows)
        first[r] = (const struct moe_quant *)inputs[r] + panel->first;
    for (int at = 0, count = panel->count; at < count; at++) {
        fetch_step(pacing);
        add_rows(layout, &panel->blocks[at], GROUP_VECTORS, first, at, rows, sums);
        LEAVE_IN_MEMORY();
    }
}

SPECIALIZED void multiply_in_panels(const struct moe_layout *layout, struct group group,
                                    floats (*sums)[GROUP_VECTORS])
{
    const struct moe_matmul_tile *tile = group.tile;
    const int rows = tile->rows, most = ROWS_AT_ONCE;
    const int blocks = moe_ceil_div(tile->depth, MOE_QUANT_BLOCK);
    struct pacing pacing = pace(&group, GROUP_VECTORS, moe_ceil_div(rows, most) * blocks);
    struct panel panel;
    memset(sums, 0, rows * sizeof *sums);
    for (panel.first = 0; panel.first < blocks; panel.first += PANEL_BLOCKS) {
        panel.count = moe_min(PANEL_BLOCKS, blocks - panel.first);
        fill_panel(layout, &group, &panel);
        int row = 0;
        for (; row + most <= rows; row += most)
            add_panel(layout, &panel, tile->inputs + row, most, sums + row, &pacing);
        EACH (rest, ROWS_AT_ONCE)
            if (rest > 0 && rows - row == rest)
                add_panel(layout, &panel, tile->inputs + row, rest, sums + row, &pacing);
    }
    store_sums(&group, GROUP_VECTORS, rows, sums);
}

/* For a constant number of rows, whose sums then stay in registers. */
SPECIALIZED void multiply_few(const struct moe_layout *layout, const struct moe_matmul_tile *tile,
                              int rows)
{
    floats sums[ROWS_AT_ONCE][GROUP_VECTORS];
    const void *inputs[ROWS_AT_ONCE];
    EACH (r, rows)
        inputs[r] = tile->inputs[r];
    multiply_directly(layout, tile, 1,
                      (struct rows){.inputs = inputs, .count = rows, .sums = sums});
}

/* Up to four rows would not repay a panel. But a large block's parts are unrolled, and with more
 * than two rows their code would outgrow the processor's cache of decoded instructions. */
SPECIALIZED void multiply_as(const struct moe_layout *layout, const struct moe_matmul_tile *tile)
{
    const bool is_long = count_parts(layout) == MOST_PARTS && !layout->book.values;
    floats sums[MOE_MOST_TILE_ROWS][GROUP_VECTORS];
    if (tile->rows == 2)
        multiply_few(layout, tile, 2);
    else if (tile->rows == 3 && !is_long)
        multiply_few(layout, tile, 3);
    else if (tile->rows == 4 && !is_long)
        multiply_few(layout, tile, 4);
    else
        for (int first = 0; first < tile->outputs; first += GROUP)
            multiply_in_panels(layout, group_at(tile, first, GROUP_VECTORS), sums);
}
