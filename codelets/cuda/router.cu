/* router: a product, then a warp for each row's top k. For a few rows one kernel does both, and can
 * also do the norm before them and the grouping after. */
#include "codelets/cuda/group.cuh"
#include "codelets/cuda/instructions.cuh"
#include "codelets/cuda/joins.cuh"
#include "codelets/cuda/matmul.cuh"
#include "codelets/cuda/rmsnorm.cuh"

#include "codelets/router.h"

using namespace moe_cuda;

namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP;
static_assert(MOST_GROUPS <= WARP);

struct routing {
    operand in;
    float *logits;
    weight scorer;
    const int32_t *rows;
    int experts, top_k;
    bool normalize, softmax;
    float scale;
    const float *bias;
    int groups, kept_groups, group_best;
    moe_choice *out;
    unsigned *counter;
    faults fault;
};

/* One row's experts, as router.h has them. All of a warp must call each function. */
struct scoring {
    const routing &work;
    const float *logits;
    float largest, total; /* of the logits, and of a softmax's scores */
    unsigned kept;        /* a bit for each group */

    /* A softmax's is not yet divided by the total. */
    __device__ float score(int expert) const
    {
        return work.softmax ? expf(logits[expert] - largest) : 1 / (1 + expf(-logits[expert]));
    }

    /* Without a bias or groups, the logits put the experts in the same order. */
    __device__ float merit(int expert) const
    {
        if (!work.bias && work.groups == 1)
            return logits[expert];
        return score(expert) / total + (work.bias ? work.bias[expert] : 0);
    }

    /* Of the kept experts from `first` to `end`, the best whose key is at most `most`. */
    __device__ rank_key next_best(int first, int end, rank_key most) const
    {
        rank_key best = 0;
        for (int expert = first + lane(); expert < end; expert += WARP) {
            rank_key key = key_of(merit(expert), expert);
            bool is_kept =
                work.groups == 1 || kept >> floor_div(expert * work.groups, work.experts) & 1;
            best = is_kept && key <= most ? max(best, key) : best;
        }
        return warp_best(best);
    }
};

/* Lane g holds the key of group g. */
__device__ unsigned best_groups(const scoring &row)
{
    int size = row.work.experts / row.work.groups;
    rank_key own = 0;
    for (int group = 0; group < row.work.groups; group++) {
        float sum = 0;
        rank_key key = 0;
        for (int rank = 0; rank < row.work.group_best; rank++) {
            key = row.next_best(group * size, (group + 1) * size, key - 1);
            sum += row.merit(index_of(key));
        }
        own = group == lane() ? key_of(sum, group) : own;
    }
    unsigned kept = 0;
    for (int rank = 0; rank < row.work.kept_groups; rank++)
        kept |= 1U << index_of(warp_best(kept >> lane() & 1 ? 0 : own));
    return kept;
}

__device__ scoring score_row(const routing &work, const float *logits)
{
    scoring row = {work, logits, -FLT_MAX, 1, ~0U};
    for (int expert = lane(); expert < work.experts; expert += WARP)
        row.largest = fmaxf(row.largest, logits[expert]);
    row.largest = warp_max<WARP>(row.largest);
    if (work.softmax) {
        float sum = 0;
        for (int expert = lane(); expert < work.experts; expert += WARP)
            sum += row.score(expert);
        row.total = warp_sum(sum);
    }
    if (work.groups > 1)
        row.kept = best_groups(row);
    return row;
}

/* Even logits that are not finite give distinct experts, so that later kernels stay in bounds. */
__device__ void choose(const routing &work, const float *logits, int index)
{
    moe_choice *choices = work.out + (size_t)index * work.top_k;
    scoring row = score_row(work, logits);
    for (int expert = lane(); expert < work.experts; expert += WARP)
        if (!is_finite(logits[expert]) || !is_finite(row.merit(expert)))
            work.fault.report(index);
    float chosen = 0;
    rank_key key = 0; /* less one, it is the largest there is */
    for (int rank = 0; rank < work.top_k; rank++) {
        key = row.next_best(0, work.experts, key - 1);
        float weight = row.score(index_of(key));
        chosen += weight;
        if (rank % WARP == lane())
            choices[rank] = {index_of(key), weight};
    }
    float sum = work.normalize ? fmaxf(chosen, FLT_MIN) : row.total;
    for (int rank = lane(); rank < work.top_k; rank += WARP)
        choices[rank].weight = choices[rank].weight / sum * work.scale;
}

KERNEL(THREADS, 1) choose_rows(ARGUMENT routing work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    size_t row = blockIdx.x * WARPS + warp();
    if ((int)row < *work.rows)
        choose(work, work.logits + row * work.experts, (int)row);
}

struct few_rows {
    routing router;
    normalization norm; /* with no `in` if the router's input is there already */
    grouping group;     /* with no `routing` if that is left to its own kernel */
    int prefetch_bytes;
};

/* A warp takes one expert of one row. Every block normalizes the row, and the first stores it. */
__device__ void score(const few_rows &all, int row)
{
    const routing &work = all.router;
    const matrix &scorer = work.scorer.values;
    int expert = min((int)blockIdx.x * NORM_WARPS + warp(), work.experts - 1);
    const uint8_t *weights = row_of(scorer, 0, expert);
    prefetch(weights, (unsigned)scorer.band_bytes, all.prefetch_bytes, lane(), WARP);
    float sum;
    if (all.norm.in) {
        normalized in(all.norm, row, 0);
        if (blockIdx.x == 0)
            in.store();
        sum = warp_dot(scorer, weights, [&](int at) { return in.at(at); });
    } else {
        const float *in = work.in.values + (size_t)row * scorer.columns;
        sum = warp_dot(scorer, weights,
                       [&](int at) { return load_eight(in + at, scorer.columns - at); });
    }
    if (lane() == 0 && (int)blockIdx.x * NORM_WARPS + warp() == expert)
        work.logits[(size_t)row * work.experts + expert] =
            output_value(work.scorer, 0, expert, sum);
}

/* The last block to end chooses, with a warp for each row. */
KERNEL(NORM_THREADS, 1) score_and_choose(ARGUMENT few_rows all, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    const routing &work = all.router;
    int rows = *work.rows;
    if ((int)blockIdx.y < rows)
        score(all, (int)blockIdx.y);
    if (!is_last_block(work.counter, gridDim.x * gridDim.y))
        return;
    auto *logits = static_cast<float *>(ptx::shared_memory());
    for (int i = thread(); i < rows * work.experts; i += NORM_THREADS)
        logits[i] = __ldcg(work.logits + i);
    __syncthreads();
    if (warp() < rows)
        choose(work, logits + (size_t)warp() * work.experts, warp());
    __syncthreads();
    if (all.group.routing)
        group_few(all.group);
}

routing alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    return {alloc_rounded(bump, limits->rows, {&stage->weights[WEIGHT]}),
            alloc<float>(bump, limits->rows, stage->out.width)};
}

routing routing_of(const moe_job *job)
{
    routing work = alloc_workspace<alloc_all>(job);
    work.in = with_input(job, work.in);
    work.scorer = weight_of(job->stage.weights[WEIGHT]);
    work.rows = job->cuda->rows;
    work.top_k = job->stage.out.top_k;
    const double *options = job->stage.options;
    work.normalize = options[NORMALIZE] != 0;
    work.softmax = (int)options[SCORE] == SOFTMAX;
    work.scale = (float)options[SCALE];
    work.bias = static_cast<const float *>(job->stage.weights[BIAS].matrix.data);
    work.groups = moe_max((int)options[GROUPS], 1);
    work.kept_groups = (int)options[KEPT_GROUPS];
    work.group_best = (int)options[GROUP_BEST];
    work.out = static_cast<moe_choice *>(job->out);
    work.counter = job->cuda->counters;
    work.fault = faults_of(job);
    work.experts = job->stage.out.width;
    return work;
}

/* `norm` and `group` may be NULL. */
bool launch_few_rows(const moe_job *norm, const moe_job *job, const moe_job *group)
{
    few_rows all = {.router = routing_of(job), .prefetch_bytes = tuned(job, MOE_PREFETCH_BYTES)};
    if (norm)
        all.norm = normalization_of(norm);
    if (group)
        all.group = grouping_of(group);
    const routing &work = all.router;
    size_t shared = NORM_SHARED_BYTES + sizeof(float) * job->rows * work.experts;
    if (!work.scorer.values.data || is_quantized(work.scorer.values) ||
        !streams(job, rows_of(job), work.scorer) || job->rows > NORM_WARPS ||
        shared > MOST_SHARED_BYTES || all.norm.groups > 1 || all.group.dense)
        return false;
    launch((norm ? norm : job)->cuda, score_and_choose,
           {dim3(ceil_div(work.experts, NORM_WARPS), job->rows), NORM_THREADS, shared}, all);
    return true;
}

void launch_all(const moe_job *job)
{
    if (launch_few_rows(nullptr, job, nullptr))
        return;
    routing work = routing_of(job);
    if (!work.scorer.values.data)
        work.logits = work.in.values;
    prepare(job, work.in, rows_of(job));
    multiply(job, work.in, rows_of(job), {{work.scorer, work.logits}});
    launch(job->cuda, choose_rows, {ceil_div(job->rows, WARPS), THREADS}, work);
}

} // namespace

bool moe_cuda::launch_rmsnorm_router_group(const moe_job *jobs)
{
    return launch_few_rows(&jobs[0], &jobs[1], &jobs[2]);
}

bool moe_cuda::launch_router_group(const moe_job *jobs)
{
    return launch_few_rows(nullptr, &jobs[0], &jobs[1]);
}

extern "C" const moe_cuda_op moe_cuda_router = {
    .workspace = measure<alloc_all>,
    .launch = launch_all,
};
