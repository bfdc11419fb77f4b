/* Products in prefill for the quantized formats other than Q8_0.
 *
 * Each half of a block may have its own scale and offset. So one instruction takes one output's
 * first half as one row of its product, and the second half as another; and a further one, with
 * weights of 1, gives the inputs' sums for the offsets. */
#include "codelets/cuda/tile_int8.cuh"

namespace moe_cuda
{
namespace
{

/* A lane's word of each half of a block, for outputs g, g + 8, g + 16 and g + 24 of its warp. */
using block_weights = unpacked<1>[4][2];

/* The dot products of each half with the lane's two rows: {first half, second half} x {2 rows}. */
__device__ float4 half_dots(unsigned first, unsigned second, uint2 inputs)
{
    int4 dots = ptx::mma_int8({first, 0, 0, second}, inputs,
                              {MAGIC_BITS, MAGIC_BITS, MAGIC_BITS, MAGIC_BITS});
    return {__int_as_float(dots.x) - MAGIC, __int_as_float(dots.y) - MAGIC,
            __int_as_float(dots.z) - MAGIC, __int_as_float(dots.w) - MAGIC};
}

__device__ float block_value(const unpacked<1> (&halves)[2], float2 dots, float2 totals)
{
    float offsets = fmaf(totals.x, halves[0].offset, totals.y * halves[1].offset);
    return fmaf(dots.x, halves[0].scale, fmaf(dots.y, halves[1].scale, offsets));
}

template <int ROWS>
__device__ void add_block(sums<ROWS> &sum, const block_weights &weights,
                          const step_inputs<ROWS> &in, int block, int rows)
{
    int g = lane() / 4, t = lane() % 4;
#pragma unroll
    for (int run = 0; run < ROWS / 8; run++) {
        if (8 * run >= rows)
            break;
        const auto *row = reinterpret_cast<const unsigned *>(in.q[8 * run + g]) + 8 * block;
        uint2 inputs = {row[t], row[4 + t]};
        float2 scales = reinterpret_cast<const float2 *>(in.scales[block])[4 * run + t];
        float4 totals = half_dots(EACH_BYTE, EACH_BYTE, inputs);
#pragma unroll
        for (int i = 0; i < 4; i++) {
            float4 dots = half_dots(*weights[i][0].levels, *weights[i][1].levels, inputs);
            float(&own)[2] = sum[run][i];
            own[0] = fmaf(block_value(weights[i], {dots.x, dots.z}, {totals.x, totals.z}), scales.x,
                          own[0]);
            own[1] = fmaf(block_value(weights[i], {dots.y, dots.w}, {totals.y, totals.w}), scales.y,
                          own[1]);
        }
    }
}

UNPACKING void unpack_block(const matrix &matrix, const tile &tile, int column, block_weights &out)
{
    with_layout(matrix.format, [&](const moe_layout &layout) INLINED {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint8_t *row = weight_row(matrix, tile, 32 * warp() + 8 * i + lane() / 4);
#pragma unroll
            for (int half = 0; half < 2; half++)
                unpack_half(layout, {row, matrix.rest_at}, column + half * MOE_HALF_BLOCK,
                            lane() % 4, &out[i][half]);
        }
    });
}

template <int ROWS>
KERNEL(2 * ROWS, 2)
tile_quantized(ARGUMENT multiplication work, moe_cuda_stamp *stamp)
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

    fetch_inputs(work.in, start, &inputs[0]);
    sums<ROWS> sum = {};
    for (int column = 0; column < length; column += STEP) {
        int turn = column / STEP % 2;
        ptx::wait_for_copies();
        __syncthreads(); /* this step's inputs are in, and no warp still reads the last one's */
        if (column + STEP < length)
            fetch_inputs(work.in, start + column + STEP, &inputs[1 - turn]);
#pragma unroll 1
        for (int block = 0; block < BLOCKS; block++) {
            block_weights weights = {};
            unpack_block(matrix, tile, column + block * MOE_QUANT_BLOCK, weights);
            add_block(sum, weights, inputs[turn], block, tile.rows);
        }
    }
    store_sums<ROWS>(sum, product, tile);
}

} // namespace

void tile_quantized_products(const moe_job *job, multiplication work)
{
    launch_best_tiles(job, work, tile_quantized<SMALL>, tile_quantized<LARGE>);
}

} // namespace moe_cuda
