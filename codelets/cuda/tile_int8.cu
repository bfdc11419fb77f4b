/* Q8_0 products in prefill, on the int8 tensor cores.
 *
 * A warp takes 32 outputs for all of a tile's rows. No other warp needs its weights, so they go
 * straight to registers, a step ahead of their use; the rows go through shared memory. One
 * instruction covers one quantization block. The order within a block does not matter, so a lane
 * reads 8 adjacent bytes of both operands. */
#include "codelets/cuda/tile.cuh"

namespace moe_cuda
{
namespace
{

/* A tile of ROWS rows has 2 ROWS threads, and as many outputs. Both sizes give the same bits. */
constexpr int LARGE = 64, SMALL = 16;

/* With fewer large tiles than this, multiprocessors would stand idle. */
constexpr int ENOUGH_BLOCKS = 100;

constexpr int STEP = MOE_CUDA_STEP, BLOCKS = STEP / MOE_QUANT_BLOCK;
constexpr int AHEAD = 4 * STEP; /* how far the prefetch into L2 leads */

/* Added to this, a block's integer sum is the low bits of a float, which spares a conversion. */
constexpr int MAGIC_BITS = 0x4b400000;
constexpr float MAGIC = 0x1.8p23F;

template <int ROWS> struct step_inputs {
    alignas(16) int8_t q[ROWS][STEP + 32]; /* padded, against bank conflicts */
    float scales[BLOCKS][ROWS];
};

/* A lane's weights, for outputs g, g + 8, g + 16 and g + 24 of its warp. */
struct step_weights {
    uint2 q[4][BLOCKS];
    uint2 scales[4]; /* f16 */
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

__device__ step_weights fetch_weights(const uint8_t *const (&rows)[4], int column, int length)
{
    step_weights weights;
#pragma unroll
    for (int i = 0; i < 4; i++) {
#pragma unroll
        for (int block = 0; block < BLOCKS; block++)
            weights.q[i][block] = read<uint2>(rows[i] + column, 4 * block + lane() % 4);
        weights.scales[i] = read<uint2>(rows[i] + length, column / STEP);
    }
    return weights;
}

__device__ void add_block(float (&sum)[2], int first, int second, float scale, float2 row_scales)
{
    sum[0] = fmaf(__int_as_float(first) - MAGIC, scale * row_scales.x, sum[0]);
    sum[1] = fmaf(__int_as_float(second) - MAGIC, scale * row_scales.y, sum[1]);
}

template <int ROWS>
__device__ void add_step(sums<ROWS> &sum, const step_weights &weights, const step_inputs<ROWS> &in,
                         int rows)
{
    float scales[4][BLOCKS];
#pragma unroll
    for (int i = 0; i < 4; i++)
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            unsigned pair = block < 2 ? weights.scales[i].x : weights.scales[i].y;
            scales[i][block] = from_f16(pair >> block % 2 * 16);
        }
    int g = lane() / 4, t = lane() % 4;
#pragma unroll
    for (int run = 0; run < ROWS / 8; run++) {
        if (8 * run >= rows)
            break;
#pragma unroll
        for (int block = 0; block < BLOCKS; block++) {
            uint2 b = reinterpret_cast<const uint2 *>(in.q[8 * run + g])[4 * block + t];
            float2 row_scales = reinterpret_cast<const float2 *>(in.scales[block])[4 * run + t];
#pragma unroll
            for (int i = 0; i < 4; i += 2) {
                uint2 upper = weights.q[i][block], lower = weights.q[i + 1][block];
                int4 dots = ptx::mma_int8({upper.x, lower.x, upper.y, lower.y}, b,
                                          {MAGIC_BITS, MAGIC_BITS, MAGIC_BITS, MAGIC_BITS});
                add_block(sum[run][i], dots.x, dots.y, scales[i][block], row_scales);
                add_block(sum[run][i + 1], dots.z, dots.w, scales[i + 1][block], row_scales);
            }
        }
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
    float biases[4];
#pragma unroll
    for (int i = 0; i < 4; i++)
        biases[i] = bias_of(product.main, tile.expert, min(first + 8 * i, last));
    each_sum(sum, tile, [&](float &value, int, int i) { value += biases[i]; });
    if (product.row_logits)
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

template <int ROWS>
KERNEL(2 * ROWS, 2)
tile_int8(ARGUMENT multiplication work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    const product &product = product_of_block(work);
    const matrix &matrix = product.main.values;
    tile tile = locate<ROWS, 2 * ROWS>(work, product);
    if (tile.rows <= 0)
        return;
    auto *inputs = static_cast<step_inputs<ROWS> *>(ptx::shared_memory());
    int length = padded(matrix.columns);
    size_t start = input_row(work.in, tile, thread() / 2) * length;
    const uint8_t *rows[4], *prefetched = weight_row(matrix, tile, thread());
#pragma unroll
    for (int i = 0; i < 4; i++)
        rows[i] = weight_row(matrix, tile, 32 * warp() + 8 * i + lane() / 4);

    fetch_inputs(work.in, start, &inputs[0]);
    step_weights next = fetch_weights(rows, 0, length);
    sums<ROWS> sum = {};
    for (int column = 0, asked = STEP; column < length; column += STEP) {
        int turn = column / STEP % 2;
        step_weights weights = next;
        ptx::wait_for_copies();
        __syncthreads(); /* this step's inputs are in, and no warp still reads the last one's */
        if (column + STEP < length) {
            fetch_inputs(work.in, start + column + STEP, &inputs[1 - turn]);
            next = fetch_weights(rows, column + STEP, length);
        }
        for (; asked < min(column + STEP + AHEAD, length); asked += STEP / 2)
            ptx::prefetch_to_l2(prefetched + asked);
        add_step(sum, weights, inputs[turn], tile.rows);
    }
    store_sums<ROWS>(sum, product, tile);
}

template <int ROWS> void launch_tiles(const moe_job *job, multiplication work)
{
    int blocks = assign_tiles<ROWS, 2 * ROWS>(&work);
    launch(job->cuda, tile_int8<ROWS>, {blocks, 2 * ROWS, 2 * sizeof(step_inputs<ROWS>)}, work);
}

} // namespace

void tile_int8_products(const moe_job *job, multiplication work)
{
    bool few_rows = work.rows.most <= SMALL * moe_max(work.rows.experts, 1);
    if (few_rows || assign_tiles<LARGE, 2 * LARGE>(&work) < ENOUGH_BLOCKS)
        launch_tiles<SMALL>(job, work);
    else
        launch_tiles<LARGE>(job, work);
}

} // namespace moe_cuda
