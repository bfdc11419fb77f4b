/* rmsnorm: a block for each group of each row. Sums are f32, since doubles are slow on most cards.
 */
#include "codelets/cuda/warp.cuh"

using namespace moe_cuda;

namespace
{

enum { EPS, GROUPS };

constexpr int WARPS = 8, THREADS = WARPS * WARP;

struct normalization {
    const int32_t *rows;
    const float *in;
    const float *weights;
    int width;         /* of a group */
    int weight_stride; /* from one group's weights to the next's */
    float eps;
    float *out;
    faults fault;
};

KERNEL(THREADS, 1) rmsnorm(ARGUMENT normalization work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int width = work.width;
    const float *own_weights = work.weights + (size_t)blockIdx.y * work.weight_stride;
    if ((int)blockIdx.x >= *work.rows)
        return;
    if (warp() == 0)
        warp_prefetch(own_weights, width * sizeof(float));
    size_t start = ((size_t)blockIdx.x * gridDim.y + blockIdx.y) * width;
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
        eight weights = load_eight(own_weights + at, width - at);
#pragma unroll
        for (int i = 0; i < 8; i++)
            values.at[i] = weights.at[i] * (values.at[i] * factor);
        store_eight(work.out + start + at, width - at, values);
    }
}

void launch_all(const moe_job *job)
{
    const moe_tensor &weight = job->stage.weights->matrix;
    int groups = (int)job->stage.options[GROUPS], width = job->stage.out.width / groups;
    launch(job->cuda, rmsnorm, {dim3(job->rows, groups), THREADS, WARPS * sizeof(float)},
           normalization{job->cuda->rows, static_cast<const float *>(job->in[0]),
                         static_cast<const float *>(weight.data), width,
                         weight.columns == width ? 0 : width, (float)job->stage.options[EPS],
                         static_cast<float *>(job->out), faults_of(job)});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_rmsnorm = {
    .launch = launch_all,
};
