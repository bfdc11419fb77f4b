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
    moe_assignment *out;
    unsigned *counter;
    faults fault;
};

/* One row's experts, as router.h has them. All of a warp must call each function. */
struct scoring {
    const routing &work;
    const float *logits;
    float largest, total; /* of the logits, and of a softmax's scores */

    /* A softmax's score is not yet divided by the total. */
    __device__ float score(int expert) const
    {
        return work.softmax ? expf(logits[expert] - largest) : 1 / (1 + expf(-logits[expert]));
    }

    __device__ float merit(int expert) const
    {
        return score(expert) / total + (work.bias ? work.bias[expert] : 0);
    }

    /* Of the experts from `first` to `end`, the best whose key is at most `most`. */
    __device__ rank_key next_best(int first, int end, rank_key most) const
    {
        rank_key best = 0;
        for (int expert = first + lane(); expert < end; expert += WARP) {
            rank_key key = key_of(order_of(merit(expert)), expert);
            best = key <= most ? max(best, key) : best;
        }
        return warp_best(best);
    }
};

/* Returns a bit for each group. Lane g holds the key of group g. */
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
        own = group == lane() ? key_of(order_of(sum), group) : own;
    }
    unsigned kept = 0;
    for (int rank = 0; rank < row.work.kept_groups; rank++)
        kept |= 1U << index_of(warp_best(kept >> lane() & 1 ? 0 : own));
    return kept;
}

/* Fills in the order of each expert's merit, or 0 if its group is not kept, and returns the best of
 * the lane's. Without a bias or groups, the logits put the experts in the same order. */
__device__ unsigned rate_experts(scoring *row, int index, unsigned *orders)
{
    const routing &work = row->work;
    bool by_logit = !work.bias && work.groups == 1, all_finite = true;
    unsigned leader = 0;
#pragma unroll 2
    for (int expert = lane(); expert < work.experts; expert += WARP) {
        float logit = row->logits[expert];
        row->largest = fmaxf(row->largest, logit);
        all_finite &= is_finite(logit);
        leader = max(leader, orders[expert] = order_of(logit));
    }
    row->largest = warp_max<WARP>(row->largest);
    if (work.softmax && !(by_logit && work.normalize)) {
        float sum = 0;
        for (int expert = lane(); expert < work.experts; expert += WARP)
            sum += row->score(expert);
        row->total = warp_sum(sum);
    }
    if (!by_logit) {
        unsigned kept = work.groups > 1 ? best_groups(*row) : 1;
        leader = 0;
        for (int expert = lane(); expert < work.experts; expert += WARP) {
            float merit = row->merit(expert);
            bool is_kept = kept >> floor_div(expert * work.groups, work.experts) & 1;
            all_finite &= is_finite(merit);
            leader = max(leader, orders[expert] = is_kept ? order_of(merit) : 0);
        }
    }
    if (!all_finite)
        work.fault.report(index);
    return leader;
}

/* Lists the keys of some experts, among which are the top_k best, and returns how many. The
 * top_k-th best of the lanes' leaders is a bar that seldom many more reach. */
__device__ int list_candidates(const routing &work, unsigned leader, const unsigned *orders,
                               rank_key *candidates)
{
    unsigned bar = ~0U;
#pragma unroll 1
    for (int rank = 0; rank < work.top_k; rank++)
        bar = reduce_max(leader < bar ? leader : 0);
    int count = 0;
#pragma unroll 1
    for (int expert = lane(); expert - lane() < work.experts; expert += WARP) {
        unsigned order = expert < work.experts ? orders[expert] : 0;
        bool reaches = order >= max(bar, 1U);
        unsigned votes = __ballot_sync(ALL_LANES, reaches);
        if (reaches)
            candidates[count + __popc(votes & ((1U << lane()) - 1))] = key_of(order, expert);
        count += __popc(votes);
    }
    return count;
}

/* What `choose` works in, for each expert of each row. */
constexpr size_t ROOM_BYTES = sizeof(rank_key) + sizeof(unsigned);
static_assert(MOE_MAX_EXPERTS * ROOM_BYTES <= MOST_SHARED_BYTES);

/* Warp w chooses for row `first` + w, if w is under `rows`. All of the block must call. The arrays
 * have a row for each such warp, and it works at the start of shared memory.
 *
 * Even logits that are not finite give distinct experts, so that later kernels stay in bounds. */
__device__ void choose(const routing &work, int first, int rows, const float *logits,
                       moe_assignment *assigned)
{
    int start = warp() * work.experts, count = 0;
    auto *room = static_cast<rank_key *>(ptx::shared_memory());
    rank_key *candidates = room + start;
    unsigned *orders = reinterpret_cast<unsigned *>(room + (size_t)rows * work.experts) + start;
    scoring row = {.work = work, .logits = logits + start, .largest = -FLT_MAX, .total = 1};
    assigned += (size_t)warp() * work.top_k;
    if (warp() < rows)
        count =
            list_candidates(work, rate_experts(&row, first + warp(), orders), orders, candidates);
    __syncthreads();
#pragma unroll 1
    for (int own = lane(); own < count; own += WARP) {
        rank_key key = candidates[own];
        int rank = 0;
#pragma unroll 4
        for (int i = 0; i < count; i++)
            rank += candidates[i] > key;
        if (rank < work.top_k)
            assigned[rank] = {.index = index_of(key), .weight = row.score(index_of(key))};
    }
    __syncthreads();
    if (warp() >= rows)
        return;
    float chosen = 0;
#pragma unroll 1
    for (int rank = lane(); rank < work.top_k; rank += WARP)
        chosen += assigned[rank].weight;
    float sum = work.normalize ? fmaxf(warp_sum(chosen), FLT_MIN) : row.total;
#pragma unroll 1
    for (int rank = lane(); rank < work.top_k; rank += WARP)
        assigned[rank].weight = assigned[rank].weight / sum * work.scale;
}

KERNEL(WARP, 1) choose_rows(ARGUMENT routing work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    size_t row = blockIdx.x;
    if ((int)row < *work.rows)
        choose(work, (int)row, 1, work.logits + row * work.experts, work.out + row * work.top_k);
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
    size_t choosing =
        rows * (work.experts * (ROOM_BYTES + sizeof(float)) + work.top_k * sizeof(moe_assignment));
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
    float factor = factor_of(work.scorer, 0), bias = end ? bias_of(work.scorer, 0, expert) : 0;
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
        work.logits[(size_t)row * work.experts + expert] = fmaf(sum, factor, bias);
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
    float *logits =
        static_cast<float *>(ptx::shared_memory()) + values * (ROOM_BYTES / sizeof(float));
    auto *assigned = reinterpret_cast<moe_assignment *>(logits + values);
#pragma unroll 1
    for (int i = thread(); i < values; i += NORM_THREADS)
        logits[i] = __ldcg(work.logits + i);
    __syncthreads();
    choose(work, 0, rows, logits, assigned);
    __syncthreads();
#pragma unroll 1
    for (int i = thread(); i < assignments; i += NORM_THREADS)
        work.out[i] = assigned[i];
    if (all.group.routing)
        group_few(all.group, assigned, rows, tallies);
}

routing alloc_all(moe_bump *bump, const moe_stage *stage, const moe_limits *limits)
{
    return {.in = alloc_quantized(bump, limits->rows, {&stage->weights[WEIGHT]}),
            .logits = alloc<float>(bump, limits->rows, stage->out.width)};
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
    work.out = static_cast<moe_assignment *>(job->out);
    work.counter = job->cuda->counters;
    work.fault = faults_of(job);
    work.experts = job->stage.out.width;
    return work;
}

/* `norm` and `group` may be NULL. */
bool launch_few_rows(const moe_job *norm, const moe_job *job, const moe_job *group)
{
    few_rows all = {.router = routing_of(job)};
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
    launch(norm ? norm->cuda : job->cuda, score_and_choose,
           {.blocks = dim3(ceil_div(work.experts, NORM_WARPS) + (norm != nullptr), job->rows),
            .threads = NORM_THREADS,
            .shared_bytes = shared},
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
    multiply(job, work.in, rows_of(job), {{.main = work.scorer, .out = work.logits}});
    launch(job->cuda, choose_rows,
           {.blocks = job->rows, .threads = WARP, .shared_bytes = work.experts * ROOM_BYTES}, work);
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

extern "C" const moe_cuda_op moe_cuda_router = {.workspace = measure<alloc_all>,
                                                .launch = launch_all};
