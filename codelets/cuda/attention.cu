/* attention: Q, K and V in one launch; attend; then the output projection, with the residual. */
#include "codelets/cuda/attend.cuh"
#include "codelets/cuda/matmul.cuh"

extern "C" {
#include "codelets/attention/attention.h"
}

using namespace moe_cuda;

namespace
{

struct attention_work {
    operand in, attended;
    attending attend;
};

attention_work alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    const moe_weight *weights = stage->weights;
    size_t rows = limits->rows;
    return {alloc_quants(bump, limits, rows, {&weights[Q], &weights[K], &weights[V]}),
            alloc_quants(bump, limits, rows, {&weights[OUT]}),
            alloc_attending(bump, moe_attention_of(stage), moe_rope_of(moe_attention_rope(stage)),
                            limits)};
}

size_t page_bytes(const moe_stage *stage)
{
    return kv_page_bytes(moe_attention_of(stage));
}

size_t table(const moe_stage *stage, void *out)
{
    return write_turns(moe_attention_rope(stage), out);
}

KERNEL(ATTEND_THREADS, 1) gate_heads(ARGUMENT attending work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    if ((int)blockIdx.x >= *work.rows)
        return;
    size_t row = moe_batch_row(work.batch, work.picks, (int)blockIdx.x);
    const float *gates = work.q + (row * work.heads + blockIdx.y) * work.query_stride + work.width;
    float *out = work.out + ((size_t)blockIdx.x * work.heads + blockIdx.y) * work.width;
    for (int at = thread(); at < work.width; at += ATTEND_THREADS)
        out[at] /= 1 + expf(-gates[at]);
}

void launch_all(const moe_job *job)
{
    const moe_weight *weights = job->stage.weights;
    auto [in, attended, attend] = alloc_workspace<alloc_all>(job);
    bind(&attend, job);
    attend.sinks = matrix_of(weights[SINKS].matrix);
    attended.values = attend.out;

    span all_rows = {job->limits->rows, &job->batch->count};
    in = with_values(in, job->in[IN]);
    prepare(job, in, all_rows);
    multiply(job, in, all_rows,
             {{weight_of(weights[Q]), attend.q},
              {weight_of(weights[K]), attend.k},
              {weight_of(weights[V]), attend.v}});
    normalize_heads(job, attend, matrix_of(weights[Q_NORM].matrix),
                    matrix_of(weights[K_NORM].matrix), job->stage.options[VALUE_NORM] != 0,
                    (float)job->stage.options[NORM_EPS]);
    moe_cuda::attend(job, attend);
    if (job->stage.options[GATED] != 0)
        launch(job->cuda, gate_heads, {dim3(job->rows, attend.heads), ATTEND_THREADS}, attend);
    prepare(job, attended, rows_of(job));
    multiply(job, attended, rows_of(job),
             {{weight_of(weights[OUT]), static_cast<float *>(job->out),
               static_cast<const float *>(job->in[RESIDUAL]), nullptr,
               (float)job->stage.options[BRANCH_SCALE]}});
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_attention = {
    .workspace = measure<alloc_all>,
    .page_bytes = page_bytes,
    .table = table,
    .launch = launch_all,
};
