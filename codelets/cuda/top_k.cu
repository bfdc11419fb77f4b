/* A row's top-k candidates, so that a decode step brings back a few logits and not all.
 *
 * Token i is in class i mod CLASSES, and the first kernel finds the leader of each class. The 64th
 * best leader is a bar that at least 64 tokens reach, and seldom over 110. The second lists
 * those. */
#include "codelets/cuda/warp.cuh"

using namespace moe_cuda;

namespace
{

constexpr int CLASSES = 128, THREADS = CLASSES, ROUNDS = 16;
constexpr rank_key NOT_FINITE = ~0ULL; /* outranks every value */

/* A row's counters. */
struct progress {
    rank_key leaders[CLASSES];
    unsigned listed, ended; /* tokens and blocks */
};

static_assert(sizeof(progress) == MOE_CUDA_TOP_K_COUNTERS * sizeof(unsigned));

struct ranking {
    const int32_t *rows;
    const float *logits;
    int width;
    progress *counters;
    moe_candidates *lists;
};

/* Calls `visit(key, candidate)` for each of a thread's tokens, which are all of one class. */
template <class Visit> __device__ void each_token(const ranking &work, Visit visit)
{
    const float *row = work.logits + (size_t)blockIdx.y * work.width;
    int first = (int)blockIdx.x * ROUNDS * THREADS + thread();
    float logits[ROUNDS];
#pragma unroll
    for (int i = 0, token = first; i < ROUNDS; i++, token += THREADS)
        logits[i] = token < work.width ? row[token] : 0;
#pragma unroll
    for (int i = 0, token = first; i < ROUNDS; i++, token += THREADS)
        if (token < work.width)
            visit(is_finite(logits[i]) ? key_of(order_of(logits[i]), token) : NOT_FINITE,
                  moe_candidate{.logit = logits[i], .token = token});
}

KERNEL(THREADS, 1) find_leaders(ARGUMENT ranking work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    if ((int)blockIdx.y >= *work.rows)
        return;
    rank_key best = 0;
    each_token(work, [&](rank_key key, moe_candidate) { best = max(best, key); });
    atomicMax(&work.counters[blockIdx.y].leaders[thread()], best);
}

/* Block 0 also notes the best token. */
__device__ rank_key find_bar(const progress &row, moe_candidates *list)
{
    auto *leaders = static_cast<rank_key *>(ptx::shared_memory()), *bar = leaders + CLASSES;
    rank_key own = leaders[thread()] = row.leaders[thread()];
    __syncthreads();
    int rank = 0;
    for (int i = 0; i < CLASSES; i++)
        rank += i < thread() ? leaders[i] >= own : leaders[i] > own;
    if (rank == 0 && blockIdx.x == 0)
        list->best = own == NOT_FINITE ? -1 : index_of(own);
    if (rank == MOE_FEWEST_CANDIDATES - 1)
        *bar = own;
    __syncthreads();
    return *bar;
}

KERNEL(THREADS, 1) list_best(ARGUMENT ranking work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    if ((int)blockIdx.y >= *work.rows)
        return;
    progress &row = work.counters[blockIdx.y];
    moe_candidates *list = &work.lists[blockIdx.y];
    rank_key bar = find_bar(row, list);
    each_token(work, [&](rank_key key, moe_candidate candidate) {
        unsigned index = key >= bar ? atomicAdd(&row.listed, 1U) : ~0U;
        if (index < MOE_MOST_CANDIDATES)
            list->items[index] = candidate;
    });
    if (!is_last_block(&row.ended, gridDim.x))
        return;
    row.leaders[thread()] = 0;
    if (thread() == 0) {
        unsigned count = atomicExch(&row.listed, 0U);
        list->count = count <= MOE_MOST_CANDIDATES ? (int)count : 0;
    }
}

} // namespace

void moe_cuda_top_k(moe_cuda_context *context, const float *logits, int most_rows, int width,
                    moe_candidates *lists)
{
    dim3 blocks(ceil_div(width, ROUNDS * THREADS), most_rows);
    ranking work = {.rows = context->rows,
                    .logits = logits,
                    .width = width,
                    .counters = reinterpret_cast<progress *>(context->counters),
                    .lists = lists};
    launch(context, find_leaders, {.blocks = blocks, .threads = THREADS}, work);
    launch(context, list_best,
           {.blocks = blocks, .threads = THREADS, .shared_bytes = (CLASSES + 1) * sizeof(rank_key)},
           work);
}
