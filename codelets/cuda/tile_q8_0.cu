/* Q8_0 products in prefill. Its weights need no unpacking, and are read a step ahead of their use.
 *
 * One instruction covers one quantization block. The order within a block does not matter, so a
 * lane reads 8 adjacent bytes of both operands. */
#include "codelets/cuda/tile_int8.cuh"

namespace moe_cuda
{
namespace
{

constexpr int AHEAD = 4 * STEP; /* how far the prefetch into L2 leads */

/* A lane's weights, for outputs g, g + 8, g + 16 and g + 24 of its warp. */
struct step_weights {
    uint2 q[4][BLOCKS];
    uint2 scales[4]; /* f16 */
};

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

template <int ROWS>
KERNEL(2 * ROWS, 2)
tile_q8_0(ARGUMENT multiplication work, moe_cuda_stamp *stamp)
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

} // namespace

void tile_q8_0_products(const moe_job *job, multiplication work)
{
    launch_best_tiles(job, work, tile_q8_0<SMALL>, tile_q8_0<LARGE>);
}

} // namespace moe_cuda
