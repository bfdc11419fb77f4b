/* What grouping's own kernel shares with the router's, which groups a few rows itself. */
#ifndef MOE_CUDA_GROUP_CUH
#define MOE_CUDA_GROUP_CUH

#include "codelets/cuda/warp.cuh"

namespace moe_cuda
{

struct grouping {
    const moe_batch *batch;
    const int32_t *rows;
    const moe_choice *routing;
    int experts, top_k;
    bool dense;
    moe_groups groups;
    unsigned long long *tally;
};

grouping grouping_of(const moe_job *job);

/* One thread notes where an expert's places lie, and counts them. */
__device__ inline void close_group(const grouping &work, int expert, int start, int end)
{
    work.groups.starts[expert + 1] = end;
    if (expert == 0)
        work.groups.starts[0] = 0;
    if (end > start && *work.rows == work.batch->count) {
        atomicAdd(&work.tally[expert], (unsigned long long)(end - start));
        atomicAdd(&work.tally[work.experts + MOE_TALLY_USED], 1ULL);
        if (start == 0)
            atomicAdd(&work.tally[work.experts + MOE_TALLY_BATCHES], 1ULL);
    }
}

/* By one block, unless routing is dense. Each thread counts all the assignments before its own. */
__device__ inline void group_few(const grouping &work)
{
    int assignments = *work.rows * work.top_k;
    auto count_before = [&](int expert, int assignment) {
        int count = 0;
        for (int i = 0; i < assignments; i++)
            count += work.routing[i].index < expert + (i < assignment);
        return count;
    };
    for (int i = thread(); i < assignments; i += block_threads()) {
        moe_choice choice = work.routing[i];
        int place = count_before(choice.index, i);
        work.groups.choices[i] = {place, choice.weight};
        work.groups.rows[place] = i / work.top_k;
        work.groups.experts[place] = choice.index;
    }
    for (int expert = thread(); expert < work.experts; expert += block_threads())
        close_group(work, expert, count_before(expert, 0), count_before(expert + 1, 0));
}

} // namespace moe_cuda

#endif
