/* Products in decode. A gate and its activation are in the same kernel, and the grid's second
 * dimension runs over the places, so all chosen experts take one launch. */
#include "codelets/cuda/stream.cuh"

namespace moe_cuda
{
namespace
{

/* A matrix with this many outputs fills any GPU several times, so its blocks take more outputs
 * each, and stage the input less often. */
constexpr int MANY_OUTPUTS = 1 << 15, LONG_ROUNDS = 8;

template <int ROUNDS>
KERNEL(STREAM_THREADS, STREAM_BLOCKS)
stream(ARGUMENT multiplication work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int row = row_at(work.rows, blockIdx.y);
    if (row < 0)
        return;
    const product &product = product_of_block(work);
    int expert = work.rows.owners ? work.rows.owners[row] : 0, width = work.in.width;
    int output = ((int)blockIdx.x - product.first_block) * STREAM_WARPS * ROUNDS + warp();
    prefetch_row(product.main, expert, output);
    prefetch_row(product.up, expert, output);

    float *values =
        work.in.values + (size_t)(work.in.pick ? 0 : row) * width; /* a batch is 1 row */
    if (needs_staging(product.main) || needs_staging(product.up))
        stage_rows(values, width, 1);
    operand in = staged_row(values, width, 0);
#pragma unroll 1
    for (int round = 0; round < ROUNDS && output < product.main.values.rows; round++) {
        float value = 0, up = 1;
#pragma unroll 1
        for (int i = 0; i < (product.up.values.data ? 2 : 1); i++) { /* one copy of the code */
            float result = project(i ? product.up : product.main, expert, output, in);
            value = i ? value : result;
            up = i ? result : up;
        }
        if (product.gated)
            value = hidden_value(product.how, expert, output, value, up);
        if (lane() == 0)
            store_result(product, row, output, value);
        output += STREAM_WARPS;
    }
}

} // namespace

void stream_products(const moe_job *job, multiplication work)
{
    bool many = work.products[0].main.values.rows >= MANY_OUTPUTS;
    int blocks = assign_blocks(&work, STREAM_WARPS * (many ? LONG_ROUNDS : 1), 1);
    launch(job->cuda, many ? stream<LONG_ROUNDS> : stream<1>,
           {dim3(blocks, work.rows.most), STREAM_THREADS, staged_bytes(work.in.width)}, work);
}

} // namespace moe_cuda
