/* Which rows and outputs of which expert a block of a tiled product takes.
 *
 * The grid is fixed before the routing is known, so it has a slot for every tile that there could
 * be. Expert e's slots begin at starts[e] / ROWS + e: that leaves each enough, and can be searched
 * with no prefix sum. Blocks that share weights are neighbours, and meet in L2. */
#pragma once

#include "codelets/cuda/matmul.cuh"

namespace moe_cuda
{

struct tile {
    int expert, output;
    int row, rows; /* none for a slot that is not needed */
};

template <int ROWS, int OUTPUTS> int assign_tiles(multiplication *work)
{
    return assign_blocks(work, OUTPUTS, ceil_div(work->rows.most, ROWS) + work->rows.experts);
}

template <int ROWS, int OUTPUTS>
__device__ tile locate(const multiplication &work, const product &product)
{
    int block = (int)blockIdx.x - product.first_block;
    int slot = block % work.slots, output = block / work.slots * OUTPUTS;
    const int32_t *starts = work.rows.starts;
    if (!starts)
        return {.expert = 0,
                .output = output,
                .row = slot * ROWS,
                .rows = min(ROWS, *work.rows.end - slot * ROWS)};
    auto first_slot = [&](int expert) { return (starts[expert] - starts[0]) / ROWS + expert; };
    int low = 0;
    for (int high = work.rows.experts - 1; low < high;) {
        int middle = (low + high + 1) / 2;
        if (first_slot(middle) <= slot)
            low = middle;
        else
            high = middle - 1;
    }
    int row = starts[low] + (slot - first_slot(low)) * ROWS;
    int expert = work.rows.first_expert + low;
    return {.expert = expert,
            .output = output,
            .row = row,
            .rows = leaves_out(work.rows, expert) ? 0 : min(ROWS, starts[low + 1] - row)};
}

/* Past a tile's edge these repeat its last row, so that no loop needs a test. */
__device__ inline size_t input_row(const operand &in, const tile &tile, int index)
{
    return source_row(in, tile.row + min(index, tile.rows - 1));
}

__device__ inline int output_at(const matrix &matrix, const tile &tile, int index)
{
    return min(tile.output + index, matrix.rows - 1);
}

__device__ inline const uint8_t *weight_row(const matrix &matrix, const tile &tile, int index)
{
    return row_of(matrix, tile.expert, output_at(matrix, tile, index));
}

} // namespace moe_cuda
