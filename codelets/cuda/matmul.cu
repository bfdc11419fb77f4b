#include "codelets/cuda/matmul.cuh"

#include "codelets/cuda/stream.cuh"

namespace moe_cuda
{
namespace
{

constexpr int THREADS = 128;

struct preparation {
    operand in;
    span rows;
    bool gated;
    gating how;
    const float *ups;
};

KERNEL(THREADS, 1) prepare_rows(ARGUMENT preparation work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    const operand &in = work.in;
    int row = row_at(work.rows, blockIdx.x), column = ((int)blockIdx.y * THREADS + thread()) * 8;
    if (row < 0)
        return;
    size_t at = (size_t)row * in.width + column, start = (size_t)row * padded(in.width);
    eight values = load_eight(in.values + at, in.width - column);
    if (work.gated) {
        eight ups = load_eight(work.ups + at, work.ups ? in.width - column : 0);
        int expert = work.rows.owners ? work.rows.owners[row] : 0;
#pragma unroll
        for (int i = 0; i < 8; i++)
            if (column + i < in.width)
                values.at[i] = hidden_value(work.how, expert, column + i, values.at[i],
                                            work.ups ? ups.at[i] : 1);
    }
    if (in.q)
        quantize_eight(values, column, in.width, in.q + start, in.scales + start / MOE_QUANT_BLOCK);
    else
        store_eight(in.values + at, in.width - column, values);
}

void launch_preparation(const moe_job *job, const preparation &work)
{
    launch(job->cuda, prepare_rows,
           {dim3(work.rows.most, ceil_div(work.in.width, 8 * THREADS)), THREADS}, work);
}

} // namespace

bool streams(const moe_limits *limits, int width)
{
    return moe_is_lone_step(limits) && staged_bytes(width) <= MOST_SHARED_BYTES;
}

operand alloc_quants(moe_bump *bump, const moe_limits *limits, size_t rows,
                     std::initializer_list<const moe_weight *> readers)
{
    operand in = {.width = (*readers.begin())->matrix.columns};
    bool needed = false;
    for (const moe_weight *reader : readers)
        needed |= reader->matrix.format && reader->matrix.format->int8;
    if (needed && !streams(limits, in.width)) {
        in.q = alloc<int8_t>(bump, rows, padded(in.width));
        in.scales = alloc<float>(bump, rows, padded(in.width) / MOE_QUANT_BLOCK);
    }
    return in;
}

void prepare(const moe_job *job, const operand &in, const span &rows)
{
    if (in.q)
        launch_preparation(job, {in, rows});
}

void prepare_gated(const moe_job *job, const operand &in, const span &rows, const gating &how,
                   const float *ups)
{
    launch_preparation(job, {in, rows, true, how, ups});
}

int assign_blocks(multiplication *work, int outputs, int slots)
{
    int blocks = 0;
    for (int i = 0; i < work->count; i++) {
        work->products[i].first_block = blocks;
        blocks += ceil_div(work->products[i].main.values.rows, outputs) * slots;
    }
    work->slots = slots;
    return blocks;
}

void multiply(const moe_job *job, const operand &in, const span &rows,
              std::initializer_list<product> products)
{
    multiplication streamed = {in, rows}, q8_0 = streamed, others = streamed, floats = streamed;
    for (const product &product : products) {
        const matrix &values = product.main.values;
        multiplication &quantized = values.format == MOE_Q8_0 ? q8_0 : others;
        multiplication &tiled = is_quantized(values) ? quantized : floats;
        multiplication &work = streams(job->limits, in.width) ? streamed : tiled;
        if (values.data)
            work.products[work.count++] = product;
    }
    if (streamed.count)
        stream_products(job, streamed);
    if (q8_0.count)
        tile_q8_0_products(job, q8_0);
    if (others.count)
        tile_quantized_products(job, others);
    if (floats.count)
        tile_float_products(job, floats);
}

} // namespace moe_cuda
