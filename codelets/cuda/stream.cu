/* The driver's products of a few rows. A gate, its activation and the quantizing of the result are
 * in the same kernel. The grid's second dimension runs over the experts, so all take one launch. */
#include "codelets/cuda/stream.cuh"

namespace moe_cuda
{
namespace
{

constexpr int MOST_ROWS = 8; /* in one pass */

/* A matrix with this many outputs fills any GPU several times, so its blocks take the most. */
constexpr int MANY_OUTPUTS = 1 << 15;

struct stream_work {
    multiplication all;
    streaming shape;  /* the largest */
    bool has_one_row; /* so each assignment has an expert of its own */
};

struct row_range {
    int expert, first, end;
};

/* With fewer assignments than experts, the grid has a block for each assignment, and an expert's
 * first does its work. */
__device__ row_range rows_of_block(const stream_work &work)
{
    const span &rows = work.all.rows;
    int index = (int)blockIdx.y, at_once = work.shape.rows;
    if (!rows.starts)
        return {
            .expert = 0, .first = index * at_once, .end = min((index + 1) * at_once, *rows.end)};
    await_inputs();
    if (work.has_one_row) {
        int expert = rows.owners[index];
        return {.expert = expert,
                .first = index,
                .end = index >= *rows.end || leaves_out(rows, expert) ? index : index + 1};
    }
    if (rows.most < rows.experts) {
        int assignment = *rows.starts + index;
        if (assignment >= *rows.end ||
            (index > 0 && rows.owners[assignment - 1] == rows.owners[assignment]))
            return {};
        index = rows.owners[assignment] - rows.first_expert;
    }
    int expert = rows.first_expert + index, first = rows.starts[index],
        end = rows.starts[index + 1];
    return {.expert = expert,
            .first = first,
            .end = first < end && leaves_out(rows, expert) ? first : end};
}

/* With 32 outputs, a warp has a block of one row to quantize. A gate's terms have its scale. */
__device__ void finish_rows(const streaming &shape, const product &product, int first)
{
    int width = product.main.values.rows;
#pragma unroll 1
    for (int i = thread(); i < shape.rows * shape.outputs(); i += block_threads()) {
        int row = i >> shape.output_bits, own = i & (shape.outputs() - 1);
        int output = shape.first_output + own;
        float residual = residual_of(product, first + row, min(output, width - 1));
        float value[1] = {streamed_value(shape, row, 0, own)};
        if (product.gated) {
            float up = shape.matrices > 1 ? streamed_value(shape, row, 1, own) : 1;
            *value = moe_activate(&product.how.activation, *value, up) * shape.terms(0, own).weight;
        }
        if (product.quantized)
            quantize_values(value, output,
                            quantized_steps_of(product.quantized, first + row, width, output));
        else if (output < width)
            store_result(product, first + row, output, *value, residual);
    }
}

__host__ __device__ int count_matrices(const product &product)
{
    return product.up.values.data ? 2 : 1;
}

__host__ __device__ bool has_floats(const product &product)
{
    return !is_quantized(product.main.values) ||
           (product.up.values.data && !is_quantized(product.up.values));
}

/* ONE_ROW is for dense matrices, and a span of at most one row. */
template <bool ONE_ROW>
KERNEL(ONE_ROW ? ONE_ROW_THREADS : MOST_STREAM_THREADS, STREAM_BLOCKS)
stream(ARGUMENT stream_work work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    const product &product = product_of_block(work.all);
    row_range rows = ONE_ROW ? row_range{.expert = 0, .first = 0, .end = *work.all.rows.end}
                             : rows_of_block(work);
    streaming shape = work.shape;
    shape.matrices = count_matrices(product);
    shape.first_output = ((int)blockIdx.x - product.first_block) * shape.outputs();
    int first = rows.first;
    auto source = [&](int index) {
        return streamed{
            .of = index ? product.up : product.main, .expert = rows.expert, .row = first};
    };
    if (first < rows.end)
        find_terms(shape, source,
                   [&](int, int output) { return hidden_scale(product.how, rows.expert, output); });
#pragma unroll 1
    for (; first < rows.end; first += work.shape.rows) {
        shape.rows = ONE_ROW ? 1 : min(work.shape.rows, rows.end - first);
        stream_steps(shape, work.all.in, work.all.prefetch_bytes, has_floats(product), source);
        finish_rows(shape, product, first);
        if (ONE_ROW)
            break;
        __syncthreads();
    }
    await_inputs();
}

} // namespace

bool is_narrow_enough_to_stream(int width)
{
    return streaming_of(2, width, WARP).shared_bytes() <= MOST_SHARED_BYTES;
}

void stream_products(const moe_job *job, multiplication work)
{
    const span &rows = work.rows;
    int matrices = 1, outputs = tuned(job, MOE_STREAM_OUTPUTS);
    bool only_floats = true;
    for (const product *it = work.products; it < work.products + work.count; it++) {
        matrices = moe_max(matrices, count_matrices(*it));
        only_floats &= !is_quantized(it->main.values);
        if (it->quantized || it->main.values.rows >= MANY_OUTPUTS)
            outputs = WARP;
    }
    streaming shape = streaming_of(matrices, work.in.width, outputs);
    int fitting = (int)(MOST_SHARED_BYTES / shape.shared_bytes());
    shape.rows = moe_min(moe_min(fitting, MOST_ROWS), moe_min(rows.most, job->limits->rows));
    dim3 blocks(assign_blocks(&work, shape.outputs(), 1),
                rows.starts ? moe_min(rows.most, rows.experts) : ceil_div(rows.most, shape.rows));
    bool one_row = !rows.starts && rows.most == 1;
    int threads = stream_threads(job, shape, only_floats);
    launch(job->cuda, one_row ? stream<true> : stream<false>,
           {.blocks = blocks, .threads = threads, .shared_bytes = shape.shared_bytes()},
           stream_work{.all = work,
                       .shape = shape,
                       .has_one_row = job->limits->rows == 1 && rows.experts > 1});
}

} // namespace moe_cuda
