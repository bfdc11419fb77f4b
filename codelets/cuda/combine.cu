/* combine: a thread for each eight values. */
#include "codelets/cuda/warp.cuh"

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 128;

struct addition {
    const int32_t *rows;
    int width;
    float *out;
    faults fault;
    float branch_scale;
    const float *weight;
    const float *in[MOE_MAX_INPUTS];
};

KERNEL(THREADS, 1) combine(ARGUMENT addition work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int column = ((int)blockIdx.y * THREADS + thread()) * 8, count = work.width - column;
    if ((int)blockIdx.x >= *work.rows || count <= 0)
        return;
    size_t at = (size_t)blockIdx.x * work.width + column;
    eight sum = load_eight(work.in[0] + at, count);
    for (int input = 1; input < MOE_MAX_INPUTS && work.in[input]; input++) {
        eight values = load_eight(work.in[input] + at, count);
#pragma unroll
        for (int i = 0; i < 8; i++)
            sum.at[i] += work.branch_scale * values.at[i];
    }
#pragma unroll
    for (float &value : sum.at)
        value *= work.weight ? *work.weight : 1;
    store_eight(work.out + at, count, sum);
#pragma unroll
    for (float value : sum.at)
        if (!is_finite(value))
            work.fault.report((int)blockIdx.x);
}

void launch_all(const moe_job *job)
{
    addition work = {job->cuda->rows,
                     job->stage.out.width,
                     static_cast<float *>(job->out),
                     faults_of(job),
                     (float)*job->stage.options,
                     static_cast<const float *>(job->stage.weights->matrix.data)};
    for (int i = 0; i < MOE_MAX_INPUTS; i++)
        work.in[i] = static_cast<const float *>(job->in[i]);
    launch(job->cuda, combine, {dim3(job->rows, ceil_div(work.width, 8 * THREADS)), THREADS}, work);
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_combine = {
    .launch = launch_all,
};
