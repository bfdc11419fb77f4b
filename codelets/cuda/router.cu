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

static_assert(MOE_MAX_EXPERTS * sizeof(rank_key) <= MOST_SHARED_BYTES);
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

    /* 0 for an expert whose group is not kept. */
    __device__ rank_key key(int expert) const
    {
        bool is_kept =
            work.groups == 1 || kept >> floor_div(expert * work.groups, work.experts) & 1;
        return is_kept ? key_of(merit(expert), expert) : 0;
    }

    /* Of the experts from `first` to `end`, the best whose key is at most `most`. */
    __device__ rank_key next_best(int first, int end, rank_key most) const
    {
        rank_key best = 0;
        for (int expert = first + lane(); expert < end; expert += WARP) {
            rank_key own = key(expert);
            best = own <= most ? max(best, own) : best;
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

/* Finds what a row's scores need of all its logits. Normalized weights need no softmax's total. */
__device__ void summarize(scoring *row)
{
    const routing &work = row->work;
#pragma unroll 4
    for (int expert = lane(); expert < work.experts; expert += WARP)
        row->largest = fmaxf(row->largest, row->logits[expert]);
    row->largest = warp_max<WARP>(row->largest);
    if (work.softmax && (!work.normalize || work.bias || work.groups > 1)) {
        float sum = 0;
        for (int expert = lane(); expert < work.experts; expert += WARP)
            sum += row->score(expert);
        row->total = warp_sum(sum);
    }
    if (work.groups > 1)
        row->kept = best_groups(*row);
}

/* A bar that the keys of at least top_k experts reach, and seldom many more: each lane has a
 * leader, and this is the top_k-th best of their values. */
__device__ rank_key find_bar(const scoring &row)
{
    unsigned leader = 0;
#pragma unroll 4
    for (int expert = lane(); expert < row.work.experts; expert += WARP)
        leader = max(leader, (unsigned)(row.key(expert) >> 32));
    int better = 0;
#pragma unroll
    for (int distance = 1; distance < WARP; distance++)
        better += __shfl_xor_sync(ALL_LANES, leader, distance) > leader;
    unsigned bar = reduce_min(better < row.work.top_k ? leader : ~0U);
    return row.work.top_k <= WARP ? (rank_key)bar << 32 : 0;
}

/* Lists the keys of the kept experts that reach the bar, and returns how many. A key has the same
 * bits here as in find_bar, since the compiler may not fuse a product with a sum. */
__device__ int list_candidates(const scoring &row, int index, rank_key *candidates)
{
    const routing &work = row.work;
    rank_key bar = max(find_bar(row), rank_key{1});
    int count = 0;
    bool all_finite = true;
#pragma unroll 4
    for (int first = 0; first < work.experts; first += WARP) {
        int expert = min(first + lane(), work.experts - 1);
        rank_key key = first + lane() < work.experts ? row.key(expert) : 0;
        unsigned votes = __ballot_sync(ALL_LANES, key >= bar);
        if (key >= bar)
            candidates[count + __popc(votes & ((1U << lane()) - 1))] = key;
        count += __popc(votes);
        all_finite &= is_finite(row.logits[expert]) && is_finite(row.merit(expert));
    }
    if (!all_finite)
        work.fault.report(index);
    return count;
}

/* Warp w chooses for row `first` + w, if w is under `rows`. All of the block must call. The arrays
 * have a row for each such warp, and `candidates` is only room to work in.
 *
 * Even logits that are not finite give distinct experts, so that later kernels stay in bounds. */
__device__ void choose(const routing &work, int first, int rows, const float *logits,
                       rank_key *candidates, moe_choice *choices)
{
    scoring row = {work, logits + (size_t)warp() * work.experts, -FLT_MAX, 1, ~0U};
    candidates += (size_t)warp() * work.experts;
    choices += (size_t)warp() * work.top_k;
    int count = 0;
    if (warp() < rows) {
        summarize(&row);
        count = list_candidates(row, first + warp(), candidates);
    }
    __syncthreads();
    for (int own = lane(); own < count; own += WARP) {
        rank_key key = candidates[own];
        int rank = 0;
#pragma unroll 4
        for (int i = 0; i < count; i++)
            rank += candidates[i] > key;
        if (rank < work.top_k)
            choices[rank] = {index_of(key), row.score(index_of(key))};
    }
    __syncthreads();
    if (warp() >= rows)
        return;
    float chosen = 0;
    for (int rank = lane(); rank < work.top_k; rank += WARP)
        chosen += choices[rank].weight;
    float sum = work.normalize ? fmaxf(warp_sum(chosen), FLT_MIN) : row.total;
    for (int rank = lane(); rank < work.top_k; rank += WARP)
        choices[rank].weight = choices[rank].weight / sum * work.scale;
}

KERNEL(WARP, 1) choose_rows(ARGUMENT routing work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    size_t row = blockIdx.x;
    if ((int)row < *work.rows)
        choose(work, (int)row, 1, work.logits + row * work.experts,
               static_cast<rank_key *>(ptx::shared_memory()), work.out + row * work.top_k);
}

struct few_rows {
    routing router;
    normalization norm; /* with no `in` if the router's input is there already */
    grouping group;     /* with no `routing` if that is left to its own kernel */
};

/* Shared memory holds the norm's sums and a row of input; then the last block's arrays. */
size_t shared_bytes(const routing &work, int rows)
{
    size_t scoring = NORM_SHARED_BYTES + sizeof(eight) * ceil_div(work.scorer.values.columns, 8);
    size_t choosing = rows * (work.experts * (sizeof(rank_key) + sizeof(float)) +
                              work.top_k * sizeof(moe_choice));
    return scoring > choosing ? scoring : choosing;
}

/* Leaves a row of the router's input in shared memory. Every block normalizes it, and the last of
 * the row's, which has no experts, stores it. */
__device__ void stage_input(const few_rows &all, int row, float *staged)
{
    int width = all.router.scorer.values.columns;
    auto stage = [&](int column, eight values) {
        if (column < width)
            store_aligned_eight(staged + column, values);
    };
    if (all.norm.in) {
        normalized in(all.norm, row, 0);
        await_inputs();
        in.measure();
        if (blockIdx.x == gridDim.x - 1)
            in.store();
        else
            in.each_eight(stage);
    } else {
        await_inputs();
        const float *in = all.router.in.values + (size_t)row * width;
        for (int column = thread() * 8; column < width; column += NORM_THREADS * 8)
            stage(column, load_eight(in + column, width - column));
    }
    __syncthreads();
}

/* A warp takes one expert of one row, and holds its first weights before the input is there. */
__device__ void score(const few_rows &all, int row)
{
    constexpr int HELD = 8, STRIDE = WARP * 8;
    const routing &work = all.router;
    const matrix &scorer = work.scorer.values;
    int expert = (int)blockIdx.x * NORM_WARPS + warp();
    int end = expert < work.experts ? scorer.columns : 0, column = lane() * 8;
    const uint8_t *weights = row_of(scorer, 0, min(expert, work.experts - 1));
    eight held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        if (column + i * STRIDE < end)
            held[i] = eight_floats(scorer, weights, column + i * STRIDE);
    float sum = 0, *staged = static_cast<float *>(ptx::shared_memory()) + NORM_WARPS;
    stage_input(all, row, staged);
#pragma unroll
    for (int i = 0; i < HELD; i++, column += STRIDE)
        if (column < end)
            sum = add_products(held[i], load_aligned_eight(staged + column), sum);
#pragma unroll 4
    for (; column < end; column += STRIDE)
        sum = add_products(eight_floats(scorer, weights, column),
                           load_aligned_eight(staged + column), sum);
    sum = warp_sum(sum);
    if (lane() == 0 && expert < work.experts)
        work.logits[(size_t)row * work.experts + expert] =
            output_value(work.scorer, 0, expert, sum);
}

/* The last block to end chooses, with a warp for each row. */
KERNEL(NORM_THREADS, 1) score_and_choose(ARGUMENT few_rows all, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    const routing &work = all.router;
    int rows = *work.rows;
    bool tallies = rows == work.fault.batch->count;
    if ((int)blockIdx.y < rows)
        score(all, (int)blockIdx.y);
    await_inputs();
    if (!is_last_block(work.counter, gridDim.x * gridDim.y))
        return;
    int values = rows * work.experts, assignments = rows * work.top_k;
    auto *candidates = static_cast<rank_key *>(ptx::shared_memory());
    auto *choices = reinterpret_cast<moe_choice *>(candidates + values);
    auto *logits = reinterpret_cast<float *>(choices + assignments);
    for (int i = thread(); i < values; i += NORM_THREADS)
        logits[i] = __ldcg(work.logits + i);
    __syncthreads();
    choose(work, 0, rows, logits, candidates, choices);
    __syncthreads();
    for (int i = thread(); i < assignments; i += NORM_THREADS)
        work.out[i] = choices[i];
    if (all.group.routing)
        group_few(all.group, choices, rows, tallies);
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
    few_rows all = {routing_of(job)};
    if (norm)
        all.norm = normalization_of(norm);
    if (group)
        all.group = grouping_of(group);
    const routing &work = all.router;
    size_t shared = shared_bytes(work, job->rows);
    if (!work.scorer.values.data || is_quantized(work.scorer.values) ||
        !streams(job, rows_of(job), work.scorer) || job->rows > NORM_WARPS ||
        shared > MOST_SHARED_BYTES || all.norm.groups > 1 || all.group.dense)
        return false;
    launch((norm ? norm : job)->cuda, score_and_choose,
           {dim3(ceil_div(work.experts, NORM_WARPS) + (norm != nullptr), job->rows), NORM_THREADS,
            shared},
           all);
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
    launch(job->cuda, choose_rows, {job->rows, WARP, work.experts * sizeof(rank_key)}, work);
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
