/* shared_expert: gate, up and the scale's logit; then down, which applies the scale. */
#include "codelets/cuda/expert.cuh"

using namespace moe_cuda;

namespace
{

struct shared_work {
    expert_work expert;
    float *logits;
};

shared_work alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    return {.expert = alloc_expert(bump, stage, limits, limits->rows),
            .logits = alloc<float>(bump, limits->rows, 1)};
}

void launch_all(const moe_job *job)
{
    auto [expert, logits] = alloc_workspace<alloc_all>(job);
    weight scale = weight_of(job->stage.weights[MOE_SCALE]);
    expert.in = with_input(job, expert.in);
    prepare(job, expert.in, rows_of(job));
    make_hidden(job, expert, rows_of(job), {}, {.main = scale, .out = logits});
    multiply(job, expert.hidden, rows_of(job),
             {{.main = weight_of(job->stage.weights[MOE_DOWN]),
               .out = static_cast<float *>(job->out),
               .row_logits = scale.values.data ? logits : nullptr}});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_shared_expert = {.workspace = measure<alloc_all>,
                                                       .launch = launch_all};
