/* attention: Q, K and V in one launch; attend; then the output projection, with the residual. */
#include "codelets/cuda/attend.cuh"
#include "codelets/cuda/matmul.cuh"

extern "C" {
#include "codelets/attention/attention.h"
}

using namespace moe_cuda;

namespace
{

static_assert(IN == 0);

struct attention_work {
    operand in, attended;
    attending attend;
};

attention_work alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    const moe_weight *weights = stage->weights;
    size_t rows = limits->rows;
    return {.in = alloc_quantized(bump, rows, {&weights[Q], &weights[K], &weights[V]}),
            .attended = alloc_quantized(bump, rows, {&weights[OUT]}),
            .attend = alloc_attending(bump, moe_attention_of(stage),
                                      moe_rope_of(moe_attention_rope(stage)), limits)};
}

size_t page_bytes(const moe_stage *stage)
{
    return kv_page_bytes(moe_attention_of(stage));
}

size_t table(const moe_stage *stage, void *out)
{
    return write_frequencies(moe_attention_rope(stage), out);
}

head_norm norm_of(const moe_weight &weight)
{
    return {.width = weight.matrix.format ? weight.matrix.columns : 0,
            .weight = matrix_of(weight.matrix)};
}

void launch_all(const moe_job *job)
{
    const moe_weight *weights = job->stage.weights;
    auto [in, attended, attend] = alloc_workspace<alloc_all>(job);
    bind(&attend, job);
    attend.sinks = matrix_of(weights[SINKS].matrix);
    attend.norms[QUERY] = norm_of(weights[Q_NORM]);
    attend.norms[KEY] = norm_of(weights[K_NORM]);
    attend.norms[VALUE].width = job->stage.options[VALUE_NORM] != 0 ? attend.width : 0;
    attend.norm_eps = (float)job->stage.options[NORM_EPS];
    attend.gated = job->stage.options[GATED] != 0;
    attended.values = attend.out;
    attended.is_prepared = can_quantize(attend);
    attend.quantized = attended.is_prepared ? attended.quantized : nullptr;

    span all_rows = {.most = job->limits->rows, .end = &job->batch->count};
    in = with_input(job, in);
    prepare(job, in, all_rows);
    multiply(job, in, all_rows,
             {{.main = weight_of(weights[Q]), .out = attend.q},
              {.main = weight_of(weights[K]), .out = attend.k},
              {.main = weight_of(weights[V]), .out = attend.v}});
    moe_cuda::attend(job, attend);
    prepare(job, attended, rows_of(job));
    multiply(job, attended, rows_of(job),
             {{.main = weight_of(weights[OUT]),
               .out = static_cast<float *>(job->out),
               .residual = static_cast<const float *>(job->in[RESIDUAL]),

               .scale = (float)job->stage.options[BRANCH_SCALE]}});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_attention = {
    .workspace = measure<alloc_all>,
    .page_bytes = page_bytes,
    .table = table,
    .launch = launch_all,
};
