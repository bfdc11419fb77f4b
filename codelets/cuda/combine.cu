/* combine: a thread for each eight values. A norm that follows can be in the same kernel. */
#include "codelets/cuda/joins.cuh"
#include "codelets/cuda/rmsnorm.cuh"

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

/* In the row of this block. Stores the sums, and returns them too. */
__device__ eight combine_eight(const addition &work, int column)
{
    int count = work.width - column;
    size_t at = (size_t)blockIdx.x * work.width + column;
    eight sum = load_eight(work.in[0] + at, count);
#pragma unroll 1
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
    bool all_finite = true;
#pragma unroll
    for (float value : sum.at)
        all_finite &= is_finite(value);
    if (!all_finite)
        work.fault.report((int)blockIdx.x);
    return sum;
}

KERNEL(THREADS, 1) combine(ARGUMENT addition work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int column = ((int)blockIdx.y * THREADS + thread()) * 8;
    if ((int)blockIdx.x < *work.rows && column < work.width)
        combine_eight(work, column);
}

struct addition_and_norm {
    addition sum;
    normalization norm;
};

KERNEL(NORM_THREADS, 1)
combine_and_normalize(ARGUMENT addition_and_norm work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    normalized row(work.norm, (int)blockIdx.x, 0);
    int rows = *work.sum.rows;
    await_inputs();
    if ((int)blockIdx.x >= rows)
        return;
    row.measure([&](int column) { return combine_eight(work.sum, column); });
    row.store();
}

addition addition_of(const moe_job *job)
{
    addition work = {.rows = job->cuda->rows,
                     .width = job->stage.out.width,
                     .out = static_cast<float *>(job->out),
                     .fault = faults_of(job),
                     .branch_scale = (float)*job->stage.options,
                     .weight = static_cast<const float *>(job->stage.weights->matrix.data)};
    for (int i = 0; i < MOE_MAX_INPUTS; i++)
        work.in[i] = static_cast<const float *>(job->in[i]);
    return work;
}

void launch_all(const moe_job *job)
{
    addition work = addition_of(job);
    launch(job->cuda, combine,
           {.blocks = dim3(job->rows, ceil_div(work.width, 8 * THREADS)), .threads = THREADS},
           work);
}

} // namespace

bool moe_cuda::launch_combine_rmsnorm(const moe_job *jobs)
{
    addition_and_norm work = {.sum = addition_of(&jobs[0]), .norm = normalization_of(&jobs[1])};
    if (work.norm.groups > 1)
        return false;
    launch(jobs->cuda, combine_and_normalize,
           {.blocks = jobs->rows, .threads = NORM_THREADS, .shared_bytes = NORM_SHARED_BYTES},
           work);
    return true;
}

extern "C" const moe_cuda_op moe_cuda_combine = {.launch = launch_all};
