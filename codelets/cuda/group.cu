/* group: a warp for each expert. The warp counts the assignments to lower experts, which is where
 * its own begin, and then collects those in order. No warp waits for another, and no atomic sets an
 * order. */
#include "codelets/cuda/group.cuh"
#include "codelets/cuda/instructions.cuh"

using namespace moe_cuda;

namespace
{

constexpr int WARPS = 4, THREADS = WARPS * WARP;

__device__ int count_below(const grouping &work, int assignments, int expert)
{
    unsigned count = 0;
#pragma unroll 8
    for (int i = lane(); i < assignments; i += WARP)
        count += work.routing[i].index < expert;
    return (int)reduce_add(count);
}

/* Returns the end of the expert's assignments. A lane loads several assignments before it votes on
 * any, so that their latencies overlap. */
__device__ int collect(const grouping &work, int assignments, int expert, int start)
{
    constexpr int LOADS = 8;
    int end = start;
    for (int first = 0; first < assignments; first += LOADS * WARP) {
        bool ours[LOADS];
#pragma unroll
        for (int load = 0, i = first + lane(); load < LOADS; load++, i += WARP)
            ours[load] = i < assignments && work.routing[i].index == expert;
#pragma unroll
        for (int load = 0, i = first + lane(); load < LOADS; load++, i += WARP) {
            unsigned votes = __ballot_sync(ALL_LANES, ours[load]);
            if (ours[load]) {
                int row = i / work.top_k;
                int assignment =
                    work.dense ? start + row : end + __popc(votes & ((1U << lane()) - 1));
                work.sorted.by_row[i] = {.index = assignment, .weight = work.routing[i].weight};
                if (!work.dense)
                    work.sorted.rows[assignment] = row;
            }
            end += __popc(votes);
        }
    }
    return work.dense ? start + *work.rows : end;
}

KERNEL(THREADS, 1) group(ARGUMENT grouping work, moe_cuda_stamp *stamp)
{
    stopwatch watch(stamp);
    await_inputs();
    int expert = (int)blockIdx.x * WARPS + warp(), rows = *work.rows;
    if (expert >= work.experts)
        return;
    int start = work.dense ? expert * rows : count_below(work, rows * work.top_k, expert);
    int end = collect(work, rows * work.top_k, expert, start);
    for (int assignment = start + lane(); assignment < end; assignment += WARP) {
        work.sorted.experts[assignment] = expert;
        if (work.dense)
            work.sorted.rows[assignment] = assignment - start;
    }
    if (lane() == 0)
        close_group(work, rows == work.batch->count, expert, start, end);
}

void launch_all(const moe_job *job)
{
    launch(job->cuda, group, {.blocks = ceil_div(job->stage.out.width, WARPS), .threads = THREADS},
           grouping_of(job));
}

} // namespace

grouping moe_cuda::grouping_of(const moe_job *job)
{
    moe_shape shape = job->stage.out;
    return {.batch = job->batch,
            .rows = job->cuda->rows,
            .routing = static_cast<const moe_assignment *>(job->in[0]),
            .experts = shape.width,
            .top_k = shape.top_k,
            .dense = job->limits->routing == MOE_ROUTING_DENSE,
            .sorted = moe_sorted_tokens_view(job->out, shape, job->limits),
            .tally = job->cuda->tally};
}

extern "C" const moe_cuda_op moe_cuda_group = {.launch = launch_all};
