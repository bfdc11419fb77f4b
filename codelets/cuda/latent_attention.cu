/* latent_attention, as plain attention with one KV head. Here the rotated part of a key comes
 * before the latent, and the whole key serves as the value too. */
#include "codelets/cuda/attend.cuh"

extern "C" {
#include "codelets/attention/latent.h"
}

using namespace moe_cuda;

namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP, TILE_ROWS = 8;

struct gathering {
    attending attend;
    const float *queries, *latents, *norm;
    int plain, rotated, rank;
    float eps;
};

/* A warp writes a row's key, and the rotated parts of its queries. */
KERNEL(WARP, 1) gather_row(ARGUMENT gathering work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    const attending &attend = work.attend;
    size_t row = blockIdx.x;
    if ((int)row >= *attend.rows)
        return;
    const float *in = work.latents + row * attend.width;
    float *key = attend.k + row * attend.width, sum = 0;
    for (int at = lane(); at < work.rank; at += WARP)
        sum = fmaf(in[at], in[at], sum);
    sum = warp_sum(sum);
    if (!is_finite(sum))
        attend.fault.report((int)row);
    float factor = norm_factor(sum, work.rank, work.eps);
    for (int at = lane(); at < work.rank; at += WARP)
        key[work.rotated + at] = work.norm[at] * (in[at] * factor);
    for (int at = lane(); at < work.rotated; at += WARP) {
        key[at] = in[work.rank + at];
        for (size_t head = row * attend.heads; head < (row + 1) * attend.heads; head++)
            attend.q[head * attend.width + at] =
                work.queries[head * (work.plain + work.rotated) + work.plain + at];
    }
}

/* The strides are from one head to the next. */
struct head_product {
    const int32_t *rows;
    weight matrices;
    const float *in;
    int in_stride;
    float *out;
    int out_stride;
};

/* A warp takes one output of one head, for TILE_ROWS rows. Inputs stay floats. */
KERNEL(THREADS, 1) multiply_heads(ARGUMENT head_product work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    const matrix &matrix = work.matrices.values;
    int first = (int)blockIdx.x * TILE_ROWS, rows = *work.rows - first;
    int head = (int)blockIdx.y, output = (int)blockIdx.z * WARPS + warp();
    if (rows <= 0 || output >= matrix.rows)
        return;
    auto number = [&](int row) { return (size_t)(first + row) * gridDim.y + head; };
    float sums[TILE_ROWS] = {};
    for (int at = lane() * 8; at < matrix.columns; at += WARP * 8) {
        eight weights = decode_eight(matrix, row_of(matrix, head, output), at);
#pragma unroll
        for (int row = 0; row < TILE_ROWS; row++)
            if (row < rows)
                sums[row] = add_products(
                    weights,
                    load_eight(work.in + number(row) * work.in_stride + at, matrix.columns - at),
                    sums[row]);
    }
#pragma unroll
    for (int row = 0; row < TILE_ROWS; row++) {
        float sum = warp_sum(sums[row]) * factor_of(work.matrices, head);
        if (row < rows && lane() == 0)
            work.out[number(row) * work.out_stride + output] = sum;
    }
}

void launch_product(const moe_job *job, int heads, const head_product &work)
{
    dim3 blocks(ceil_div(job->rows, TILE_ROWS), heads, ceil_div(work.matrices.values.rows, WARPS));
    launch(job->cuda, multiply_heads, {.blocks = blocks, .threads = THREADS}, work);
}

attending alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    moe_latent latent = moe_latent_of(stage);
    return alloc_attending(bump, latent.attention, latent.rope, limits);
}

size_t page_bytes(const moe_stage *stage)
{
    return kv_page_bytes(moe_latent_of(stage).attention);
}

size_t table(const moe_stage *stage, void *out)
{
    return write_frequencies(moe_latent_of(stage).rope_keys, out);
}

void launch_all(const moe_job *job)
{
    const moe_weight *weights = job->stage.weights;
    const auto *queries = static_cast<const float *>(job->in[QUERIES_IN]);
    moe_latent latent = moe_latent_of(&job->stage);
    attending work = alloc_workspace<alloc_all>(job);
    bind(&work, job);

    launch(job->cuda, gather_row, {.blocks = job->rows, .threads = WARP},
           gathering{.attend = work,
                     .queries = queries,
                     .latents = static_cast<const float *>(job->in[LATENTS_IN]),
                     .norm = static_cast<const float *>(weights[NORM].matrix.data),
                     .plain = latent.plain,
                     .rotated = latent.rotated,
                     .rank = latent.rank,
                     .eps = (float)job->stage.options[NORM_EPS]});
    launch_product(job, latent.heads,
                   {.rows = work.rows,
                    .matrices = weight_of(weights[K_UP]),
                    .in = queries,
                    .in_stride = latent.plain + latent.rotated,
                    .out = work.q + latent.rotated,
                    .out_stride = work.width});
    attend(job, work);
    launch_product(job, latent.heads,
                   {.rows = work.rows,
                    .matrices = weight_of(weights[V_UP]),
                    .in = work.out + latent.rotated,
                    .in_stride = work.width,
                    .out = static_cast<float *>(job->out),
                    .out_stride = latent.value_width});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_latent_attention = {
    .workspace = measure<alloc_all>,
    .page_bytes = page_bytes,
    .table = table,
    .launch = launch_all,
};
