/* delta_rule and selective_scan: each row's factors; then a warp takes one column of a state
 * through a segment, and holds it in registers. A page is [head][column][depth]. */
#include "codelets/cuda/warp.cuh"

extern "C" {
#include "codelets/scan/scan.h"
}

using namespace moe_cuda;

namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP, LANE_DEPTH = (int)MOE_MOST_SCAN_DEPTH / WARP;

struct scanning {
    moe_scan scan;
    const moe_batch *batch;
    const float *in;
    moe_scan_factors *factors; /* [row][head] */
    float *state, *out;
};

/* A lane's share of a column, a key or a query, with zeros past the depth. */
struct share {
    float at[LANE_DEPTH];
};

__device__ share load_share(const float *values, int depth)
{
    share loaded;
#pragma unroll
    for (int i = 0; i < LANE_DEPTH; i++)
        loaded.at[i] = i * WARP + lane() < depth ? values[i * WARP + lane()] : 0;
    return loaded;
}

__device__ float dot(const share &a, const share &b)
{
    float sum = 0;
#pragma unroll
    for (int i = 0; i < LANE_DEPTH; i++)
        sum = fmaf(a.at[i], b.at[i], sum);
    return warp_sum(sum);
}

/* `start` is where all keys, or all queries, begin in a row. */
__device__ share load_head(const scanning &work, size_t row, int start, int head)
{
    const moe_scan &scan = work.scan;
    int column = start + moe_scan_key_head(&scan, head) * scan.depth;
    return load_share(work.in + row * scan.row_width + column, scan.depth);
}

KERNEL(THREADS, 1) find_factors(ARGUMENT scanning work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    const moe_scan &scan = work.scan;
    size_t row = blockIdx.x;
    int head = (int)blockIdx.y * WARPS + warp();
    if ((int)row >= work.batch->count || head >= scan.heads)
        return;
    share key = load_head(work, row, scan.keys_at, head),
          query = load_head(work, row, scan.queries_at, head);
    float key_squares = dot(key, key), query_squares = dot(query, query);
    if (lane() == 0)
        work.factors[row * scan.heads + head] =
            moe_scan_factors_of(&scan, row, head, key_squares, query_squares);
}

KERNEL(THREADS, 1) scan_columns(ARGUMENT scanning work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    const moe_scan &scan = work.scan;
    int column = (int)blockIdx.y * WARPS + warp(), head = column / scan.width;
    if ((int)blockIdx.x >= work.batch->segments || head >= scan.heads)
        return;
    size_t columns = (size_t)scan.heads * scan.width;
    moe_segment segment = moe_batch_segments(work.batch)[blockIdx.x];
    moe_handover pages = moe_recurrent_pages(work.batch, (int)blockIdx.x);
    share state = {};
    if (pages.from != MOE_NO_PAGE)
        state = load_share(work.state + (pages.from * columns + column) * scan.depth, scan.depth);
    for (size_t row = segment.first_row, end = row + segment.rows; row < end; row++) {
        moe_scan_factors factors = work.factors[row * scan.heads + head];
        share key = load_head(work, row, scan.keys_at, head),
              query = load_head(work, row, scan.queries_at, head);
        float value = work.in[row * scan.row_width + scan.values_at + column];
        float change = factors.gain * value;
        if (scan.is_delta_rule)
            change -= factors.damping * dot(state, key);
#pragma unroll
        for (int i = 0; i < LANE_DEPTH; i++)
            state.at[i] = fmaf(key.at[i], change, factors.decay * state.at[i]);
        float sum = dot(state, query);
        if (lane() == 0)
            work.out[row * columns + column] = fmaf(factors.scale, sum, factors.skip * value);
    }
    float *kept = work.state + (pages.to * columns + column) * scan.depth;
#pragma unroll
    for (int i = 0; i < LANE_DEPTH; i++)
        if (i * WARP + lane() < scan.depth)
            kept[i * WARP + lane()] = state.at[i];
}

size_t page_bytes(const moe_stage *stage)
{
    return sizeof(float) * stage->out.width * moe_scan_of(stage).depth;
}

void launch_all(const moe_job *job)
{
    scanning work = {.scan = moe_scan_of_job(job),
                     .batch = job->batch,
                     .in = static_cast<const float *>(job->in[MOE_SCAN_IN]),
                     .factors = static_cast<moe_scan_factors *>(job->workspace),
                     .state = static_cast<float *>(job->state),
                     .out = static_cast<float *>(job->out)};
    launch(job->cuda, find_factors,
           {.blocks = dim3(job->rows, ceil_div(work.scan.heads, WARPS)), .threads = THREADS}, work);
    launch(job->cuda, scan_columns,
           {.blocks = dim3(job->limits->sequences, ceil_div(job->stage.out.width, WARPS)),
            .threads = THREADS},
           work);
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_scan = {
    .workspace = moe_scan_workspace,
    .page_bytes = page_bytes,
    .launch = launch_all,
};
