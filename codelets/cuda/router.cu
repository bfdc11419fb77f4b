/* router: a product, then a warp for each row's top k. In decode one kernel does both. */
#include "codelets/cuda/stream.cuh"

#include "codelets/router.h"

using namespace moe_cuda;

namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP;

struct routing {
    operand in;
    float *logits;
    weight scorer;
    const int32_t *rows;
    int experts, top_k;
    bool normalize;
    moe_choice *out;
    unsigned *counter;
    faults fault;
};

/* The best expert whose key is at most `most`. */
__device__ rank_key next_best(const float *logits, int experts, rank_key most)
{
    rank_key best = 0;
    for (int expert = lane(); expert < experts; expert += WARP) {
        rank_key key = key_of(logits[expert], expert);
        best = key <= most ? max(best, key) : best;
    }
    return warp_best(best);
}

/* Even logits that are not finite give distinct experts, so that later kernels stay in bounds. */
__device__ void choose(const routing &work, const float *logits, int row)
{
    moe_choice *choices = work.out + (size_t)row * work.top_k;
    int experts = work.experts;
    float largest = 0, chosen = 0, all = 0;
    rank_key key = 0; /* less one, it is the largest there is */
    for (int rank = 0; rank < work.top_k; rank++) {
        key = next_best(logits, experts, key - 1);
        if (rank == 0)
            largest = logits[index_of(key)];
        float weight = expf(logits[index_of(key)] - largest);
        chosen += weight;
        if (rank % WARP == lane())
            choices[rank] = {index_of(key), weight};
    }
    for (int expert = lane(); expert < experts; expert += WARP) {
        all += expf(logits[expert] - largest);
        if (!is_finite(logits[expert]))
            work.fault.report(row);
    }
    all = warp_sum(all);
    for (int rank = lane(); rank < work.top_k; rank += WARP)
        choices[rank].weight /= work.normalize ? chosen : all;
}

KERNEL(THREADS, 1) choose_rows(ARGUMENT routing work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    size_t row = blockIdx.x * WARPS + warp();
    if ((int)row < *work.rows)
        choose(work, work.logits + row * work.experts, (int)row);
}

KERNEL(STREAM_THREADS, 1) score_and_choose(ARGUMENT routing work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    int expert = (int)blockIdx.x * STREAM_WARPS + warp(), experts = work.experts;
    if (*work.rows == 0)
        return;
    prefetch_row(work.scorer, 0, expert);
    if (needs_staging(work.scorer))
        stage_rows(work.in.values, work.in.width, 1);
    if (expert < experts) {
        float logit = project(work.scorer, 0, expert, staged_row(work.in.values, work.in.width, 0));
        if (lane() == 0)
            work.logits[expert] = logit;
    }
    if (!is_last_block(work.counter, gridDim.x))
        return;
    auto *logits = static_cast<float *>(ptx::shared_memory());
    for (int i = thread(); i < experts; i += STREAM_THREADS)
        logits[i] = __ldcg(work.logits + i);
    __syncthreads();
    if (warp() == 0)
        choose(work, logits, 0);
}

routing alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    return {alloc_quants(bump, limits, limits->rows, {&stage->weights[WEIGHT]}),
            alloc<float>(bump, limits->rows, stage->out.width)};
}

void launch_all(const moe_job *job)
{
    routing work = alloc_workspace<alloc_all>(job);
    work.in = with_values(work.in, job->in[0]);
    work.scorer = weight_of(job->stage.weights[WEIGHT]);
    work.rows = job->cuda->rows;
    work.top_k = job->stage.out.top_k;
    work.normalize = job->stage.options[NORMALIZE] != 0;
    work.out = static_cast<moe_choice *>(job->out);
    work.counter = job->cuda->counters;
    work.fault = faults_of(job);
    int experts = work.experts = job->stage.out.width;
    if (!work.scorer.values.data) {
        work.logits = work.in.values;
    } else if (streams(job->limits, work.in.width)) {
        size_t shared = moe_max((int)staged_bytes(work.in.width), experts * (int)sizeof(float));
        launch(job->cuda, score_and_choose,
               {ceil_div(experts, STREAM_WARPS), STREAM_THREADS, shared}, work);
        return;
    }
    prepare(job, work.in, rows_of(job));
    multiply(job, work.in, rows_of(job), {{work.scorer, work.logits}});
    launch(job->cuda, choose_rows, {ceil_div(job->rows, WARPS), THREADS}, work);
}

} // namespace

extern "C" const moe_cuda_op moe_cuda_router = {
    .workspace = measure<alloc_all>,
    .launch = launch_all,
};
