/* rmsnorm: a block for each row. Sums are f32, since doubles are slow on most cards. */
#include "codelets/cuda/matrix.cuh"

using namespace moe_cuda;

namespace
{

constexpr int WARPS = 8, THREADS = WARPS * WARP;

struct normalization {
    const int32_t *rows;
    const float *in;
    matrix weight;
    float eps;
    float *out;
    faults fault;
};

KERNEL(THREADS, 1) rmsnorm(ARGUMENT normalization work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int width = work.weight.columns;
    if ((int)blockIdx.x >= *work.rows)
        return;
    if (warp() == 0)
        warp_prefetch(work.weight.data, work.weight.stride);
    size_t start = (size_t)blockIdx.x * width;
    float sum = 0, *sums = static_cast<float *>(ptx::shared_memory());
    for (int at = thread() * 8; at < width; at += THREADS * 8) {
        eight values = load_eight(work.in + start + at, width - at);
        sum = add_products(values, values, sum);
    }
    sum = warp_sum(sum);
    if (lane() == 0)
        sums[warp()] = sum;
    __syncthreads();
    sum = warp_sum<WARPS>(sums[lane() % WARPS]);
    if (!is_finite(sum) && thread() == 0)
        work.fault.report((int)blockIdx.x);

    float factor = 1 / sqrtf(sum / (float)width + work.eps);
    for (int at = thread() * 8; at < width; at += THREADS * 8) {
        eight values = load_eight(work.in + start + at, width - at);
        eight weights = eight_floats(work.weight, work.weight.data, at);
#pragma unroll
        for (int i = 0; i < 8; i++)
            values.at[i] = weights.at[i] * (values.at[i] * factor);
        store_eight(work.out + start + at, width - at, values);
    }
}

void launch_all(const moe_job *job)
{
    launch(job->cuda, rmsnorm, {job->rows, THREADS, WARPS * sizeof(float)},
           normalization{job->cuda->rows, static_cast<const float *>(job->in[0]),
                         matrix_of(job->stage.weights->matrix), (float)*job->stage.options,
                         static_cast<float *>(job->out), faults_of(job)});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_rmsnorm = {
    .launch = launch_all,
};
