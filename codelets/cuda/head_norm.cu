/* Attention's norms of queries and keys: a warp for each head, or for a whole projection. */
#include "codelets/cuda/attend.cuh"

namespace moe_cuda
{
namespace
{

struct normalization {
    const int32_t *rows;
    float *values[2]; /* queries and keys */
    matrix weights[2];
    int spans[2]; /* of a row */
    float eps;
    faults fault;
};

KERNEL(ATTEND_THREADS, 1) head_norm(ARGUMENT normalization work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int which = (int)blockIdx.z, span = (int)blockIdx.y * ATTEND_WARPS + warp();
    if ((int)blockIdx.x >= *work.rows || span >= work.spans[which])
        return;
    const matrix &weight = work.weights[which];
    int width = weight.columns;
    float *values = work.values[which] + ((size_t)blockIdx.x * work.spans[which] + span) * width;
    float sum = 0;
    for (int at = lane(); at < width; at += WARP)
        sum = fmaf(values[at], values[at], sum);
    sum = warp_sum(sum);
    if (!is_finite(sum))
        work.fault.report((int)blockIdx.x);
    float factor = 1 / sqrtf(sum / (float)width + work.eps);
    for (int at = lane(); at < width; at += WARP)
        values[at] = decode_one(weight, weight.data, at) * (values[at] * factor);
}

} // namespace

void normalize_heads(const moe_job *job, const attending &work, const matrix &q_norm,
                     const matrix &k_norm, float eps)
{
    int queries = q_norm.data ? work.heads * work.width / q_norm.columns : 0;
    int keys = k_norm.data ? work.kv_heads * work.width / k_norm.columns : 0;
    dim3 blocks(job->limits->rows, ceil_div(moe_max(queries, keys), ATTEND_WARPS), 2);
    if (queries || keys)
        launch(job->cuda, head_norm, {blocks, ATTEND_THREADS},
               normalization{&work.batch->count,
                             {work.q, work.k},
                             {q_norm, k_norm},
                             {queries, keys},
                             eps,
                             {job->faults, job->batch}});
}

} // namespace moe_cuda
