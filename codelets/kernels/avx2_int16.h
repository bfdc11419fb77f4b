/* AVX2's matmul of many rows for levels of 8 bits. The results have the bits of int8_panels.h,
 * which is included first.
 *
 * Such levels overflow the multiply of bytes unless their signs are moved first, and that takes
 * three uses of a multiplier for each 32 products. In 16 bits it takes two. So here the panel is
 * widened, and so are the few rows that run along it. Of four bytes in a word, the even ones make
 * one pair and the odd ones another. */
#pragma once

/* 12 sums, 3 inputs and a product fill the registers. A panel is half of the first cache. */
enum { WIDE_VECTORS = 4, WIDE_ROWS = 3, WIDE_BLOCKS = 8, BLOCK_PAIRS = 2 * BLOCK_WORDS };

struct wide_panel {
    struct wide_weights {
        words pairs[BLOCK_PAIRS][WIDE_VECTORS];
        floats scales[WIDE_VECTORS];
    } blocks[WIDE_BLOCKS];
    int first, count;
};

union wide_input {
    words even_and_odd[2];
    int8_t bytes[BLOCK_PAIRS][4];
};

SPECIALIZED words even_bytes(words bytes)
{
    return (words)_mm256_srai_epi16(_mm256_slli_epi16((__m256i)bytes, 8), 8);
}

SPECIALIZED words odd_bytes(words bytes)
{
    return (words)_mm256_srai_epi16((__m256i)bytes, 8);
}

SPECIALIZED void widen_weights(const struct moe_layout *layout, const struct block *block, int part,
                               struct wide_weights *out, int v)
{
    struct weights narrow;
    unpack(layout, block, part, &narrow, 0);
    EACH (i, BLOCK_WORDS) {
        words levels = narrow.levels[i][0];
        out->pairs[i][v] = even_bytes(levels);
        out->pairs[BLOCK_WORDS + i][v] = odd_bytes(levels);
    }
    out->scales[v] = narrow.scales[0][0];
}

SPECIALIZED void fill_wide_panel(const struct moe_layout *layout, const struct group *group,
                                 struct wide_panel *panel)
{
    const int parts = count_parts(layout);
    for (int v = 0; v < WIDE_VECTORS; v++)
        for (int at = 0; at < panel->count; at += parts) {
            padding padded;
            struct block block;
            open_vector(layout, group, v, (panel->first + at) / parts, padded, &block);
            EACH (part, parts)
                widen_weights(layout, &block, part, &panel->blocks[at + part], v);
        }
}

SPECIALIZED void dot_wide_rows(const struct wide_weights *weights, const union wide_input *inputs,
                               int rows, words (*dots)[WIDE_VECTORS])
{
    EACH (i, BLOCK_PAIRS)
        EACH (r, rows) {
            __m256i pair = (__m256i)each_word(inputs[r].bytes[i]);
            EACH (v, WIDE_VECTORS) {
                words product = (words)_mm256_madd_epi16(pair, (__m256i)weights->pairs[i][v]);
                if (i == 0)
                    dots[r][v] = product;
                else
                    ADD_IN_ORDER("vpaddd", dots[r][v], product);
            }
        }
}

SPECIALIZED void add_wide_panel(const struct wide_panel *panel, const void *const *inputs, int rows,
                                floats (*sums)[WIDE_VECTORS], struct pacing *pacing)
{
    const int count = panel->count;
    const struct moe_quant *narrow[WIDE_ROWS];
    union wide_input wide[WIDE_BLOCKS][WIDE_ROWS];
    EACH (r, rows) {
        narrow[r] = (const struct moe_quant *)inputs[r] + panel->first;
        for (int at = 0; at < count; at++) {
            words bytes = (words)_mm256_loadu_si256((const __m256i *)narrow[r][at].q);
            wide[at][r] = (union wide_input){.even_and_odd = {even_bytes(bytes), odd_bytes(bytes)}};
        }
    }
    for (int at = 0; at < count; at++) {
        const struct wide_weights *weights = &panel->blocks[at];
        words dots[WIDE_ROWS][WIDE_VECTORS];
        fetch_step(pacing);
        dot_wide_rows(weights, wide[at], rows, dots);
        EACH (r, rows) {
            floats scale = each_lane(narrow[r][at].scale);
            EACH (v, WIDE_VECTORS) {
                sums[r][v] = multiply_add(floats_of_integers(dots[r][v]) * weights->scales[v],
                                          scale, sums[r][v]);
                LEAVE_IN_MEMORY();
            }
        }
    }
}

/* This loop is the same for every format, so it is compiled once. */
static void add_wide_rows(const struct wide_panel *panel, const struct moe_matmul_tile *tile,
                          floats (*sums)[WIDE_VECTORS], struct pacing *pacing)
{
    struct pacing own = *pacing;
    int row = 0;
    for (; row + WIDE_ROWS <= tile->rows; row += WIDE_ROWS)
        add_wide_panel(panel, tile->inputs + row, WIDE_ROWS, sums + row, &own);
    if (tile->rows - row == 2)
        add_wide_panel(panel, tile->inputs + row, 2, sums + row, &own);
    if (tile->rows - row == 1)
        add_wide_panel(panel, tile->inputs + row, 1, sums + row, &own);
    *pacing = own;
}

/* For a layout whose `zero` is MOE_LIFT, with one scale for each 32 levels and no offsets. */
SPECIALIZED void multiply_widened(const struct moe_layout *layout,
                                  const struct moe_matmul_tile *tile)
{
    const int blocks = moe_ceil_div(tile->depth, MOE_QUANT_BLOCK);
    floats sums[MOE_MOST_TILE_ROWS][WIDE_VECTORS];
    struct wide_panel panel;
    for (int first = 0; first < tile->outputs; first += WIDE_VECTORS * LANES) {
        struct group group = group_at(tile, first, WIDE_VECTORS);
        struct pacing pacing =
            pace(&group, WIDE_VECTORS, moe_ceil_div(tile->rows, WIDE_ROWS) * blocks);
        memset(sums, 0, tile->rows * sizeof *sums);
        for (panel.first = 0; panel.first < blocks; panel.first += WIDE_BLOCKS) {
            panel.count = moe_min(WIDE_BLOCKS, blocks - panel.first);
            fill_wide_panel(layout, &group, &panel);
            add_wide_rows(&panel, tile, sums, &pacing);
        }
        for (int row = 0; row < tile->rows; row++)
            EACH (v, WIDE_VECTORS)
                store_first(tile->out + row * tile->out_stride + first + v * LANES, sums[row][v],
                            group.outputs - v * LANES);
    }
}
