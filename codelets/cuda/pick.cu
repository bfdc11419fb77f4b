/* Greedy sampling, so that a decode step brings back a token and not the logits. */
#include "codelets/cuda/warp.cuh"

using namespace moe_cuda;

namespace
{

constexpr int THREADS = 256;
constexpr rank_key NOT_FINITE = ~0ULL; /* outranks every value */

struct picking {
    const int32_t *rows;
    const float *logits;
    int width;
    unsigned *counters; /* for each row: the best key so far, and the blocks that have ended */
    int32_t *best;
};

KERNEL(THREADS, 1) pick(ARGUMENT picking work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    size_t row = blockIdx.y;
    if ((int)row >= *work.rows)
        return;
    const float *logits = work.logits + row * work.width;
    unsigned *counters = work.counters + row * MOE_CUDA_PICK_COUNTERS;
    auto *leader = reinterpret_cast<rank_key *>(counters);
    int first = ((int)blockIdx.x * THREADS + thread()) * 8;
    eight values = load_eight(logits + first, work.width - first);
    rank_key key = 0;
#pragma unroll
    for (int i = 0; i < 8; i++)
        if (first + i < work.width)
            key = max(key, is_finite(values.at[i]) ? key_of(values.at[i], first + i) : NOT_FINITE);
    key = warp_best(key);
    if (lane() == 0)
        atomicMax(leader, key);
    if (is_last_block(counters + 2, gridDim.x) && thread() == 0) {
        key = atomicExch(leader, 0ULL);
        work.best[row] = key == NOT_FINITE ? -1 : index_of(key);
    }
}

} // namespace

void moe_cuda_pick(moe_cuda_context *context, const float *logits, int most_rows, int width,
                   int32_t *best)
{
    launch(context, pick, {dim3(ceil_div(width, 8 * THREADS), most_rows), THREADS},
           picking{context->rows, logits, width, context->counters, best});
}
