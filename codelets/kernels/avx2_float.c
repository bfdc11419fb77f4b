/* AVX2 matmul for F32, F16 and BF16 weights.
 *
 * An output is eight running sums, over every eighth value, added up at the end. That order is the
 * same whatever the shape of the register tile, and needs no packing. */
#include "codelets/kernels/avx2.h"

#include <string.h>

enum { TILE_OUTPUTS = 4, TILE_ROWS = 3 };

SPECIALIZED __m256 load_weights(enum moe_format_id id, const void *weights)
{
    if (id == MOE_F32)
        return _mm256_loadu_ps(weights);
    __m128i halves = _mm_loadu_si128(weights);
    if (id == MOE_F16)
        return _mm256_cvtph_ps(halves);
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

SPECIALIZED void multiply(enum moe_format_id id, const struct moe_matmul_tile *tile, int output,
                          int row, int rows)
{
    const size_t size = id == MOE_F32 ? 4 : 2;
    const uint8_t *weights[TILE_OUTPUTS];
    const float *inputs[TILE_ROWS];
    __m256 sums[TILE_OUTPUTS][TILE_ROWS] = {0};
    for (int o = 0; o < TILE_OUTPUTS; o++) /* a short tile repeats its last output */
        weights[o] = tile->weights + moe_min(output + o, tile->outputs - 1) * tile->weight_stride;
    for (int r = 0; r < rows; r++)
        inputs[r] = tile->inputs[row + r];

    uintptr_t next_tile = (uintptr_t)weights[0] + TILE_OUTPUTS * tile->weight_stride;
    int at = 0;
    for (; at + LANES <= tile->depth; at += LANES) {
        for (size_t line = 0; line < size / 2; line++, next_tile += MOE_CACHE_LINE)
            prefetch(next_tile);
        for (int o = 0; o < TILE_OUTPUTS; o++) {
            __m256 w = load_weights(id, weights[o] + at * size);
            for (int r = 0; r < rows; r++)
                sums[o][r] = _mm256_fmadd_ps(w, _mm256_loadu_ps(inputs[r] + at), sums[o][r]);
        }
    }
    for (int o = 0; o < TILE_OUTPUTS; o++)
        for (int r = 0; r < rows; r++) {
            __m256 sum = sums[o][r];
            if (at < tile->depth) {
                float padded[LANES] = {0};
                memcpy(padded, weights[o] + at * size, (tile->depth - at) * size);
                __m256 input = _mm256_maskload_ps(inputs[r] + at, first_lanes(tile->depth - at));
                sum = _mm256_fmadd_ps(load_weights(id, padded), input, sum);
            }
            if (output + o < tile->outputs)
                tile->out[(row + r) * tile->out_stride + output + o] = sum_lanes(sum);
        }
}

SPECIALIZED void matmul(enum moe_format_id id, const struct moe_matmul_tile *tile)
{
    for (int output = 0; output < tile->outputs; output += TILE_OUTPUTS) {
        int row = 0;
        for (; row + TILE_ROWS <= tile->rows; row += TILE_ROWS)
            multiply(id, tile, output, row, TILE_ROWS);
        if (tile->rows - row == 2)
            multiply(id, tile, output, row, 2);
        else if (tile->rows - row == 1)
            multiply(id, tile, output, row, 1);
    }
}

void moe_avx2_matmul_floats(const struct moe_matmul_tile *tile)
{
    if (tile->format->id == MOE_F32)
        matmul(MOE_F32, tile);
    else if (tile->format->id == MOE_F16)
        matmul(MOE_F16, tile);
    else
        matmul(MOE_BF16, tile);
}
