/* linear: one product. */
#include "codelets/cuda/matmul.cuh"

using namespace moe_cuda;

namespace
{

operand alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    return alloc_quantized(bump, limits->rows, {stage->weights});
}

void launch_all(const moe_job *job)
{
    operand in = with_input(job, alloc_workspace<alloc_all>(job));
    prepare(job, in, rows_of(job));
    multiply(job, in, rows_of(job),
             {{.main = weight_of(*job->stage.weights),
               .out = static_cast<float *>(job->out),
               .scale = (float)(1 / *job->stage.options)}});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_linear = {.workspace = measure<alloc_all>,
                                                .launch = launch_all};
