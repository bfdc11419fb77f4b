/* AVX2 matmul for Q8_0 weights, with one output to a vector lane.
 *
 * A block's integer dot product is exact, so it may be added up in any order. The only rounding is
 * `add_block`, once for each block, in order. Both paths below go through it, so they agree to the
 * bit:
 *
 *   stream  a few rows: each block is read where it is mapped, and its lanes are summed across
 *   panel   many rows: blocks are first transposed in L1, so that a row costs only multiply-adds
 */
#include "codelets/kernels/avx2.h"

enum {
    STREAM_ROWS = 3, /* above this, transposing repays its cost */
    PAIRS = MOE_QUANT_BLOCK / 2,
    PANEL_VECTORS = 2,
    PANEL_OUTPUTS = PANEL_VECTORS * LANES,
    PANEL_BLOCKS = 16, /* 17 KB: half of L1 */
    PANEL_ROWS = 6,    /* 12 sums, 2 weights, an input and a product fill the 16 registers */
};

/* The weights of eight consecutive outputs. A short group repeats its last output. */
struct group {
    const struct moe_q8_0 *lane[LANES];
};

static inline struct group group_at(const struct moe_matmul_tile *tile, int output)
{
    struct group group;
    for (int i = 0; i < LANES; i++)
        group.lane[i] = (const void *)(tile->weights + moe_min(output + i, tile->outputs - 1) *
                                                           tile->weight_stride);
    return group;
}

SPECIALIZED __m256 load_scales(const struct group *group, int block)
{
    short h[LANES];
    for (int i = 0; i < LANES; i++)
        h[i] = (short)group->lane[i][block].scale;
    return _mm256_cvtph_ps(_mm_setr_epi16(h[0], h[1], h[2], h[3], h[4], h[5], h[6], h[7]));
}

/* Sixteen weights of a block, widened to 16 bits. */
static inline __m256i load_half(const struct moe_q8_0 *block, int half)
{
    return _mm256_cvtepi8_epi16(_mm_loadu_si128((const __m128i *)block->q + half));
}

static inline __m256 add_block(__m256 sums, __m256i dots, __m256 weight_scales, float input_scale)
{
    return _mm256_fmadd_ps(_mm256_cvtepi32_ps(dots), weight_scales * input_scale, sums);
}

/* ---- The stream path ---- */

/* Eight partial sums of one block's dot product. */
static inline __m256i partial_dots(const struct moe_q8_0 *weights, const struct moe_quant *input)
{
    const __m256i *q = (const __m256i *)input->q;
    return _mm256_add_epi32(_mm256_madd_epi16(load_half(weights, 0), _mm256_loadu_si256(q)),
                            _mm256_madd_epi16(load_half(weights, 1), _mm256_loadu_si256(q + 1)));
}

/* The dot products of a block of each output, one to a lane: partial sums are folded pairwise.
 * Four outputs at a time, for all rows, is as many as the registers hold. */
SPECIALIZED void block_dots(const struct group *group, const void *const *inputs, int block,
                            int rows, __m256i dots[STREAM_ROWS])
{
    __m256i quads[STREAM_ROWS][2];
#pragma GCC unroll 2
    for (int quad = 0; quad < 2; quad++) {
        const struct moe_q8_0 *const *lane = &group->lane[4 * quad];
#pragma GCC unroll 3
        for (int r = 0; r < rows; r++) {
            const struct moe_quant *input = (const struct moe_quant *)inputs[r] + block;
            __m256i pairs[2];
#pragma GCC unroll 2
            for (int i = 0; i < 2; i++) {
                __m256i a = partial_dots(lane[2 * i] + block, input);
                __m256i b = partial_dots(lane[2 * i + 1] + block, input);
                pairs[i] =
                    _mm256_add_epi32(_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
            }
            quads[r][quad] = _mm256_add_epi32(_mm256_unpacklo_epi64(pairs[0], pairs[1]),
                                              _mm256_unpackhi_epi64(pairs[0], pairs[1]));
        }
    }
#pragma GCC unroll 3
    for (int r = 0; r < rows; r++)
        dots[r] = _mm256_add_epi32(_mm256_blend_epi32(quads[r][0], quads[r][1], 0xf0),
                                   _mm256_permute2x128_si256(quads[r][0], quads[r][1], 0x21));
}

SPECIALIZED void stream(const struct moe_matmul_tile *tile, int rows)
{
    const size_t step = LANES * sizeof(struct moe_q8_0);
    for (int output = 0; output < tile->outputs; output += LANES) {
        struct group group = group_at(tile, output);
        /* Eight short streams defeat the hardware's prefetcher, so fetch the next group as one. */
        uintptr_t next = (uintptr_t)group.lane[0] + LANES * tile->weight_stride;
        __m256 sums[STREAM_ROWS] = {0};
        for (int b = 0; b < tile->depth / MOE_QUANT_BLOCK; b++, next += step) {
            for (size_t line = 0; line < step; line += MOE_CACHE_LINE)
                prefetch(next + line);
            __m256i dots[STREAM_ROWS];
            block_dots(&group, tile->inputs, b, rows, dots);
            __m256 scales = load_scales(&group, b);
#pragma GCC unroll 3
            for (int r = 0; r < rows; r++)
                sums[r] = add_block(sums[r], dots[r], scales,
                                    ((const struct moe_quant *)tile->inputs[r])[b].scale);
        }
        for (int r = 0; r < rows; r++)
            store_first(tile->out + r * tile->out_stride + output, sums[r], tile->outputs - output);
    }
}

/* ---- The panel path ---- */

/* Lane i of pairs[p][v] holds weights 2p and 2p + 1 of output 8v + i. */
struct panel_block {
    __m256i pairs[PAIRS][PANEL_VECTORS];
    __m256 scales[PANEL_VECTORS];
};

struct panel {
    struct panel_block blocks[PANEL_BLOCKS];
    int output, first_block, block_count;
    uintptr_t fetched; /* how far the next outputs' weights have been prefetched */
    int fetch_lines;   /* for each block of each pass, to spread the reads over the arithmetic */
};

static inline void transpose(const __m256i in[LANES], __m256i (*out)[PANEL_VECTORS], int vector)
{
    __m256i twos[LANES], fours[LANES];
    for (int i = 0; i < LANES; i += 2) {
        twos[i] = _mm256_unpacklo_epi32(in[i], in[i + 1]);
        twos[i + 1] = _mm256_unpackhi_epi32(in[i], in[i + 1]);
    }
    for (int i = 0; i < LANES; i += 4)
        for (int j = 0; j < 2; j++) {
            fours[i + 2 * j] = _mm256_unpacklo_epi64(twos[i + j], twos[i + j + 2]);
            fours[i + 2 * j + 1] = _mm256_unpackhi_epi64(twos[i + j], twos[i + j + 2]);
        }
    for (int i = 0; i < 4; i++) {
        out[i][vector] = _mm256_permute2x128_si256(fours[i], fours[i + 4], 0x20);
        out[i + 4][vector] = _mm256_permute2x128_si256(fours[i], fours[i + 4], 0x31);
    }
}

static void pack(struct panel *panel, const struct moe_matmul_tile *tile)
{
    for (int v = 0; v < PANEL_VECTORS; v++) {
        struct group group = group_at(tile, panel->output + v * LANES);
        for (int b = 0; b < panel->block_count; b++) {
            panel->blocks[b].scales[v] = load_scales(&group, panel->first_block + b);
            for (int half = 0; half < 2; half++) {
                __m256i weights[LANES];
                for (int i = 0; i < LANES; i++)
                    weights[i] = load_half(&group.lane[i][panel->first_block + b], half);
                transpose(weights, &panel->blocks[b].pairs[half * LANES], v);
            }
        }
    }
}

/* Integer sums may be reordered, and gcc would hold every product at once and spill them. */
static inline __m256i add_pair(__m256i dots, __m256i weights, __m256i input)
{
    dots = _mm256_add_epi32(dots, _mm256_madd_epi16(weights, input));
    __asm__("" : "+x"(dots));
    return dots;
}

/* Adds the panel's blocks to `rows` rows of the result. */
SPECIALIZED void pass(struct panel *panel, const struct moe_matmul_tile *tile, int row, int rows)
{
    const struct moe_quant *inputs[PANEL_ROWS];
    __m256 sums[PANEL_ROWS][PANEL_VECTORS];
    float *out = tile->out + row * tile->out_stride + panel->output;
    int outputs = tile->outputs - panel->output;
    for (int r = 0; r < rows; r++) {
        inputs[r] = (const struct moe_quant *)tile->inputs[row + r] + panel->first_block;
        for (int v = 0; v < PANEL_VECTORS; v++)
            sums[r][v] =
                _mm256_maskload_ps(out + r * tile->out_stride + v * LANES,
                                   first_lanes(panel->first_block ? outputs - v * LANES : 0));
    }
    for (int b = 0; b < panel->block_count; b++) {
        for (int i = 0; i < panel->fetch_lines; i++, panel->fetched += MOE_CACHE_LINE)
            prefetch(panel->fetched);
        const struct panel_block *block = &panel->blocks[b];
        __m256i dots[PANEL_ROWS][PANEL_VECTORS] = {0};
#pragma GCC unroll 16
        for (int p = 0; p < PAIRS; p++)
            for (int r = 0; r < rows; r++) {
                __m256i input =
                    _mm256_castps_si256(_mm256_broadcast_ss((const float *)&inputs[r][b].q[2 * p]));
                for (int v = 0; v < PANEL_VECTORS; v++)
                    dots[r][v] = add_pair(dots[r][v], block->pairs[p][v], input);
            }
        for (int r = 0; r < rows; r++)
            for (int v = 0; v < PANEL_VECTORS; v++)
                sums[r][v] =
                    add_block(sums[r][v], dots[r][v], block->scales[v], inputs[r][b].scale);
    }
    for (int r = 0; r < rows; r++)
        for (int v = 0; v < PANEL_VECTORS; v++)
            store_first(out + r * tile->out_stride + v * LANES, sums[r][v], outputs - v * LANES);
}

static void pass_all_rows(struct panel *panel, const struct moe_matmul_tile *tile)
{
    int row = 0;
    for (; row + PANEL_ROWS <= tile->rows; row += PANEL_ROWS)
        pass(panel, tile, row, PANEL_ROWS);
    if (tile->rows - row >= 4) {
        pass(panel, tile, row, 4);
        row += 4;
    }
    if (tile->rows - row >= 2) {
        pass(panel, tile, row, 2);
        row += 2;
    }
    if (tile->rows - row == 1)
        pass(panel, tile, row, 1);
}

static void multiply_panels(const struct moe_matmul_tile *tile)
{
    struct panel panel;
    int blocks = tile->depth / MOE_QUANT_BLOCK;
    int block_lines = moe_ceil_div(PANEL_OUTPUTS * sizeof(struct moe_q8_0), MOE_CACHE_LINE);
    panel.fetch_lines = moe_ceil_div(block_lines, moe_ceil_div(tile->rows, PANEL_ROWS));
    for (panel.output = 0; panel.output < tile->outputs; panel.output += PANEL_OUTPUTS) {
        uintptr_t next =
            (uintptr_t)tile->weights + (panel.output + PANEL_OUTPUTS) * tile->weight_stride;
        for (panel.first_block = 0; panel.first_block < blocks; panel.first_block += PANEL_BLOCKS) {
            panel.block_count = moe_min(PANEL_BLOCKS, blocks - panel.first_block);
            panel.fetched = next + sizeof(struct moe_q8_0) * PANEL_OUTPUTS * panel.first_block;
            pack(&panel, tile);
            pass_all_rows(&panel, tile);
        }
    }
}

void moe_avx2_matmul_q8_0(const struct moe_matmul_tile *tile)
{
    if (tile->rows == 1)
        stream(tile, 1);
    else if (tile->rows == 2)
        stream(tile, 2);
    else if (tile->rows == STREAM_ROWS)
        stream(tile, STREAM_ROWS);
    else
        multiply_panels(tile);
}
