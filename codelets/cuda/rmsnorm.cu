/* rmsnorm: a block for each group of each row. The kernel quantizes its output for the products
 * that follow. */
#include "codelets/cuda/rmsnorm.cuh"

using namespace moe_cuda;

namespace
{

enum { EPS, GROUPS };

struct norm_work {
    const int32_t *rows;
    normalization norm;
};

KERNEL(NORM_THREADS, 1) rmsnorm(ARGUMENT norm_work work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    normalized row(work.norm, (int)blockIdx.x, (int)blockIdx.y);
    int rows = *work.rows;
    await_inputs();
    if ((int)blockIdx.x >= rows)
        return;
    row.measure();
    row.store();
}

quantized_step *alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    return stage->options[GROUPS] == 1
               ? alloc<quantized_step>(bump, limits->rows, count_steps(stage->out.width))
               : nullptr;
}

void launch_all(const moe_job *job)
{
    norm_work work = {.rows = job->cuda->rows, .norm = normalization_of(job)};
    launch(job->cuda, rmsnorm,
           {.blocks = dim3(job->rows, work.norm.groups),
            .threads = NORM_THREADS,
            .shared_bytes = NORM_SHARED_BYTES},
           work);
}

} // namespace

normalization moe_cuda::normalization_of(const moe_job *job)
{
    const moe_tensor &weight = job->stage.weights->matrix;
    int groups = (int)job->stage.options[GROUPS], width = job->stage.out.width / groups;
    return {.in = static_cast<const float *>(job->in[0]),
            .weights = static_cast<const float *>(weight.data),
            .groups = groups,
            .width = width,
            .weight_stride = weight.columns == width ? 0 : width,
            .eps = (float)job->stage.options[EPS],
            .out = static_cast<float *>(job->out),
            .quantized = alloc_workspace<alloc_all>(job),
            .prefetch_bytes = tuned(job, MOE_PREFETCH_BYTES),
            .fault = faults_of(job)};
}

extern "C" const moe_cuda_op moe_cuda_rmsnorm = {
    .workspace = measure<alloc_all>,
    .launch = launch_all,
    .quantizes_output = true,
};
