/* Products of many rows with floats, without the tensor cores. A warp takes 4 outputs of 8 rows,
 * and its lanes share the depth. Each sum has the order that step.cuh gives for floats. */
#include "codelets/cuda/tile.cuh"

namespace moe_cuda
{
namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP, ROWS = 8, OUTPUTS = WARPS * 4;

KERNEL(THREADS, 2) tile_float(ARGUMENT multiplication work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    const product &product = product_of_block(work);
    const matrix &matrix = product.main.values;
    tile tile = locate<ROWS, OUTPUTS>(work, product);
    tile.output += 4 * warp();
    if (tile.rows <= 0 || tile.output >= matrix.rows)
        return;
    const float *inputs[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++)
        inputs[r] = work.in.values + input_row(work.in, tile, r) * matrix.columns;

    float sums[WARP] = {};
    for (int column = lane() * 8; column < matrix.columns; column += WARP * 8) {
        eight in[ROWS], weights[4]; /* all are asked for before any is used */
#pragma unroll
        for (int r = 0; r < ROWS; r++)
            in[r] = load_eight(inputs[r] + column, matrix.columns - column);
#pragma unroll
        for (int i = 0; i < 4; i++)
            weights[i] = eight_floats(matrix, weight_row(matrix, tile, i), column);
#pragma unroll
        for (int i = 0; i < WARP; i++)
            sums[i] = add_products(weights[i % 4], in[i / 4], sums[i]);
    }
    float sum = warp_sums(sums);
    int row = tile.row + lane() / 4, output = tile.output + lane() % 4;
    if (lane() / 4 < tile.rows && output < matrix.rows)
        store_result(product, row, output, output_value(product.main, tile.expert, output, sum),
                     residual_of(product, row, output));
}

} // namespace

void tile_float_products(const moe_job *job, multiplication work)
{
    int blocks = assign_tiles<ROWS, OUTPUTS>(&work);
    launch(job->cuda, tile_float, {.blocks = blocks, .threads = THREADS}, work);
}

} // namespace moe_cuda
