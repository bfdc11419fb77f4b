/* What grouping's own kernel shares with the router's, which groups a few rows itself. */
#pragma once

#include "codelets/cuda/warp.cuh"

namespace moe_cuda
{

struct grouping {
    const moe_batch *batch;
    const int32_t *rows;
    const moe_assignment *routing;
    int experts, top_k;
    bool dense;
    moe_sorted_tokens sorted;
    unsigned long long *tally;
};

grouping grouping_of(const moe_job *job);

/* One thread notes where an expert's assignments lie. A batch is tallied if all its rows are
 * grouped. */
__device__ inline void close_group(const grouping &work, bool tallies, int expert, int start,
                                   int end)
{
    work.sorted.starts[expert + 1] = end;
    if (expert == 0)
        work.sorted.starts[0] = 0;
    if (end > start && tallies) {
        atomicAdd(&work.tally[expert], (unsigned long long)(end - start));
        atomicAdd(&work.tally[work.experts + MOE_TALLY_USED], 1ULL);
        if (start == 0)
            atomicAdd(&work.tally[work.experts + MOE_TALLY_BATCHES], 1ULL);
    }
}

/* Sorts a few rows in one block; not for dense routing. Each thread counts all the assignments
 * before its own. The first threads take the assignments and the last the experts, so that both go
 * at once. */
__device__ inline void group_few(const grouping &work, const moe_assignment *routing, int rows,
                                 bool tallies)
{
    int assignments = rows * work.top_k;
#pragma unroll 1
    for (int own = thread(); own < assignments; own += block_threads()) {
        moe_assignment assigned = routing[own];
        int assignment = 0;
#pragma unroll 4
        for (int i = 0; i < assignments; i++)
            assignment += routing[i].index < assigned.index + (i < own);
        work.sorted.by_row[own] = {.index = assignment, .weight = assigned.weight};
        work.sorted.rows[assignment] = floor_div(own, work.top_k);
        work.sorted.experts[assignment] = assigned.index;
    }
#pragma unroll 1
    for (int expert = block_threads() - 1 - thread(); expert < work.experts;
         expert += block_threads()) {
        int start = 0, end = 0;
#pragma unroll 4
        for (int i = 0; i < assignments; i++) {
            start += routing[i].index < expert;
            end += routing[i].index <= expert;
        }
        close_group(work, tallies, expert, start, end);
    }
}

} // namespace moe_cuda
