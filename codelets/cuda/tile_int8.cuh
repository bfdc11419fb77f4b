/* Quantized products in prefill, on the int8 tensor cores: all but the weights' own part.
 *
 * A warp takes 32 outputs for all of a tile's rows. No other warp needs its weights, so they go
 * straight to registers; the rows go through shared memory, a step at a time. */
#ifndef MOE_CUDA_TILE_INT8_CUH
#define MOE_CUDA_TILE_INT8_CUH

#include "codelets/cuda/tile.cuh"

namespace moe_cuda
{

/* A tile of ROWS rows has 2 ROWS threads, and as many outputs. Both sizes give the same bits. */
constexpr int LARGE = 64, SMALL = 16;

/* With fewer large tiles than this, multiprocessors would stand idle. */
constexpr int ENOUGH_BLOCKS = 100;

constexpr int STEP = MOE_CUDA_STEP, BLOCKS = STEP / MOE_QUANT_BLOCK;

/* Added to this, a block's integer sum is the low bits of a float, which spares a conversion. */
constexpr int MAGIC_BITS = 0x4b400000;
constexpr float MAGIC = 0x1.8p23F;

template <int ROWS> struct step_inputs {
    alignas(16) int8_t q[ROWS][STEP + 32]; /* padded, against bank conflicts */
    float scales[BLOCKS][ROWS];
};

/* [run of 8 rows][which of the lane's outputs][which of its two rows] */
template <int ROWS> using sums = float[ROWS / 8][4][2];

/* Two threads copy each row. `start` is the offset of this thread's. */
template <int ROWS>
__device__ void fetch_inputs(const operand &in, size_t start, step_inputs<ROWS> *into)
{
    int row = thread() / 2;
#pragma unroll
    for (int block = 0; block < BLOCKS; block++) {
        int at = block * MOE_QUANT_BLOCK + thread() % 2 * 16;
        ptx::copy_async<16>(&into->q[row][at], in.q + start + at);
        if (block % 2 == thread() % 2)
            ptx::copy_async<4>(&into->scales[block][row],
                               in.scales + (start + at) / MOE_QUANT_BLOCK);
    }
}

/* Calls `visit(sum, row, i)` for each of a lane's sums, whether or not the tile has that row. */
template <int RUNS, class Visit>
__device__ void each_sum(float (&sum)[RUNS][4][2], const tile &tile, Visit visit)
{
#pragma unroll
    for (int r = 0; r < 2 * RUNS; r++)
#pragma unroll
        for (int i = 0; i < 4; i++)
            visit(sum[r / 2][i][r % 2], tile.row + r / 2 * 8 + lane() % 4 * 2 + r % 2, i);
}

/* As store_result, but a pass at a time, so that no load waits behind a store or a branch. */
template <int ROWS>
__device__ void store_sums(sums<ROWS> &sum, const product &product, const tile &tile)
{
    int first = tile.output + 32 * warp() + lane() / 4, last = product.main.values.rows - 1;
    int last_row = tile.row + tile.rows - 1;
    float factor = factor_of(product.main, tile.expert), biases[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        biases[i] = bias_of(product.main, tile.expert, min(first + 8 * i, last));
    each_sum(sum, tile, [&](float &value, int, int i) { value = fmaf(value, factor, biases[i]); });
    if (product.row_logits || product.scale != 1)
        each_sum(sum, tile, [&](float &value, int row, int) {
            value *= row_factor(product, min(row, last_row));
        });
    if (product.residual)
        each_sum(sum, tile, [&](float &value, int row, int i) {
            value +=
                product
                    .residual[result_index(product, min(row, last_row), min(first + 8 * i, last))];
        });
    each_sum(sum, tile, [&, out = product.out](float value, int row, int i) {
        if (row <= last_row && first + 8 * i <= last)
            out[result_index(product, row, first + 8 * i)] = value;
    });
}

using tile_kernel = void (*)(multiplication, moe_cuda_stamp *);

template <int ROWS> void launch_tiles(const moe_job *job, multiplication work, tile_kernel kernel)
{
    int blocks = assign_tiles<ROWS, 2 * ROWS>(&work);
    launch(job->cuda, kernel, {blocks, 2 * ROWS, 2 * sizeof(step_inputs<ROWS>)}, work);
}

inline void launch_best_tiles(const moe_job *job, multiplication work, tile_kernel small,
                              tile_kernel large)
{
    bool few_rows = work.rows.most <= SMALL * moe_max(work.rows.experts, 1);
    if (few_rows || assign_tiles<LARGE, 2 * LARGE>(&work) < ENOUGH_BLOCKS)
        launch_tiles<SMALL>(job, work, small);
    else
        launch_tiles<LARGE>(job, work, large);
}

} // namespace moe_cuda

#endif
