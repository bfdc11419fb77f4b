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
    const float *gates;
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
    if (work.gates) {
        eight gates = load_eight(work.gates + at, in.width - column);
#pragma unroll
        for (int i = 0; i < 8; i++)
            values.at[i] = swiglu(gates.at[i], values.at[i]);
    }
    if (in.q)
        quantize_eight(values, column, in.width, in.q + start, in.scales + start / MOE_QUANT_BLOCK);
    else
        store_eight(in.values + at, in.width - column, values);
}

} // namespace

bool streams(const moe_limits *limits, int width)
{
    return limits->decode && staged_bytes(width) <= MOST_SHARED_BYTES;
}

operand carve_quants(moe_carver *carver, const moe_limits *limits, size_t rows,
                     std::initializer_list<const moe_weight *> readers)
{
    operand in = {.width = (*readers.begin())->matrix.columns};
    bool needed = false;
    for (const moe_weight *reader : readers)
        needed |= reader->matrix.format && reader->matrix.format->int8;
    if (needed && !streams(limits, in.width)) {
        in.q = carve<int8_t>(carver, rows, padded(in.width));
        in.scales = carve<float>(carver, rows, padded(in.width) / MOE_QUANT_BLOCK);
    }
    return in;
}

void prepare(const moe_job *job, const operand &in, const span &rows, const float *gates)
{
    if (in.q || gates)
        launch(job->cuda, prepare_rows, {dim3(rows.most, ceil_div(in.width, 8 * THREADS)), THREADS},
               preparation{in, rows, gates});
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
    multiplication streamed = {in, rows}, int8 = streamed, floats = streamed;
    for (const product &product : products) {
        const matrix &values = product.main.values;
        multiplication &tiled = moe_formats[values.format].int8 ? int8 : floats;
        multiplication &work = streams(job->limits, in.width) ? streamed : tiled;
        if (values.data)
            work.products[work.count++] = product;
    }
    if (streamed.count)
        stream_products(job, streamed);
    if (int8.count)
        tile_int8_products(job, int8);
    if (floats.count)
        tile_float_products(job, floats);
}

} // namespace moe_cuda
