/* Attention's norms of queries, keys and values: a warp for each head, or for a whole projection.
 */
#include "codelets/cuda/attend.cuh"

namespace moe_cuda
{
namespace
{

struct projection {
    float *values;
    matrix weight;            /* may be absent */
    int width, stride, spans; /* of the runs in a row that are normalized */
};

struct normalization {
    const int32_t *rows;
    projection projections[3];
    float eps;
    faults fault;
};

KERNEL(ATTEND_THREADS, 1) head_norm(ARGUMENT normalization work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    const auto &[all, weight, width, stride, spans] = work.projections[blockIdx.z];
    int span = (int)blockIdx.y * ATTEND_WARPS + warp();
    if ((int)blockIdx.x >= *work.rows || span >= spans)
        return;
    float *values = all + ((size_t)blockIdx.x * spans + span) * stride;
    float sum = 0;
    for (int at = lane(); at < width; at += WARP)
        sum = fmaf(values[at], values[at], sum);
    sum = warp_sum(sum);
    if (!is_finite(sum))
        work.fault.report((int)blockIdx.x);
    float factor = 1 / sqrtf(sum / (float)width + work.eps);
    for (int at = lane(); at < width; at += WARP)
        values[at] =
            (weight.data ? decode_one(weight, weight.data, at) : 1) * (values[at] * factor);
}

} // namespace

void normalize_heads(const moe_job *job, const attending &work, const matrix &q_norm,
                     const matrix &k_norm, bool value_norm, float eps)
{
    int queries = q_norm.data ? work.heads * work.width / q_norm.columns : 0;
    int keys = k_norm.data ? work.kv_heads * work.width / k_norm.columns : 0;
    int values = value_norm ? work.kv_heads : 0, most = moe_max(moe_max(queries, keys), values);
    normalization all = {&work.batch->count,
                         {{work.q, q_norm, q_norm.columns,
                           q_norm.columns * (work.query_stride / work.width), queries},
                          {work.k, k_norm, k_norm.columns, k_norm.columns, keys},
                          {work.v, {}, work.width, work.width, values}},
                         eps,
                         {job->faults, job->batch}};
    dim3 blocks(job->limits->rows, ceil_div(most, ATTEND_WARPS), value_norm ? 3 : 2);
    if (most)
        launch(job->cuda, head_norm, {blocks, ATTEND_THREADS}, all);
}

} // namespace moe_cuda
