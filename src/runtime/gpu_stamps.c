/* Timing stages on the GPU itself, which is the only way to see inside a fused graph. Each kernel
 * notes the device's clock in its stage's stamp, so profiling adds no node to a graph. */
#include <cuda_runtime_api.h>

#include "codelets/cuda/cuda.h"
#include "runtime/gpu.h"

static size_t stamp_bytes(const struct moe_lane *lane)
{
    return sizeof(struct moe_cuda_stamp) * MOE_PIECES * lane->plan->network->count;
}

/* Brings the stamps to the host, and clears them. */
static bool fetch(struct moe_lane *lane, struct moe_error *error)
{
    const struct moe_gpu_lane *own = lane->gpu;
    cudaStream_t stream = lane->runtime->gpu->streams[0];
    cudaError_t status = cudaMemcpyAsync(own->fetched, own->stamps, stamp_bytes(lane),
                                         cudaMemcpyDeviceToHost, stream);
    if (status == cudaSuccess)
        status = cudaMemsetAsync(own->stamps, 0, stamp_bytes(lane), stream);
    if (status == cudaSuccess)
        status = cudaStreamSynchronize(stream);
    return moe_cuda_check(status, "reading its clock", error);
}

/* The host reads its clock just after the device has, so the least difference is the best. */
static bool compare_clocks(struct moe_lane *lane, struct moe_error *error)
{
    enum { TRIES = 5 };
    struct moe_gpu *gpu = lane->runtime->gpu;
    for (int i = 0; i < TRIES; i++) {
        struct moe_cuda_context context = {gpu->streams[0], .stamps = lane->gpu->stamps};
        moe_cuda_stamp_now(&context);
        if (!moe_cuda_check(context.status, "reading its clock", error) ||
            !moe_cuda_check(cudaStreamSynchronize(gpu->streams[0]), "reading its clock", error))
            return false;
        int64_t now = moe_nanoseconds();
        if (!fetch(lane, error))
            return false;
        int64_t offset = now - (int64_t)lane->gpu->fetched->end;
        if (i == 0 || offset < gpu->clock_offset)
            gpu->clock_offset = offset;
    }
    return true;
}

bool moe_gpu_stamps_open(struct moe_lane *lane, struct moe_error *error)
{
    struct moe_gpu *gpu = lane->runtime->gpu;
    struct moe_gpu_lane *own = lane->gpu;
    return (own->stamps = moe_gpu_allocate(gpu, stamp_bytes(lane), true, error)) &&
           (own->fetched = moe_gpu_pin(gpu, stamp_bytes(lane), error)) &&
           (own->workers = moe_new(gpu->arena, int, lane->plan->network->count, error)) &&
           compare_clocks(lane, error);
}

void moe_gpu_drop_stamps(struct moe_lane *lane)
{
    struct moe_error error; /* the batch has failed already */
    fetch(lane, &error);
}

static int worker_of(const struct moe_lane *lane, const struct moe_run *run, int node)
{
    if (run->kind != MOE_FUSED)
        return lane->gpu->workers[node];
    return moe_max(starpu_worker_get_by_type(STARPU_CUDA_WORKER, lane->plan->nodes[node].stream),
                   0);
}

/* Host-routed experts interleave their pieces, which then share the stage's time. */
static void log_stage(const struct moe_lane *lane, const struct moe_run *run, int node)
{
    struct moe_task_record task = {INT64_MAX, .batch = lane->record.batch.number, node,
                                   worker_of(lane, run, node)};
    int64_t worked = 0;
    for (int piece = 0; piece < MOE_PIECES; piece++) {
        struct moe_cuda_stamp stamp = lane->gpu->fetched[node * MOE_PIECES + piece];
        int64_t start = (int64_t)~stamp.inverted_start, end = (int64_t)stamp.end;
        if (end == 0)
            continue;
        task.start = start < task.start ? start : task.start;
        task.end = end > task.end ? end : task.end;
        worked += task.worked[piece] = end - start;
    }
    if (task.end == 0)
        return;
    for (int piece = 0; worked > task.end - task.start && piece < MOE_PIECES; piece++)
        task.worked[piece] = (int64_t)((double)task.worked[piece] / (double)worked *
                                       (double)(task.end - task.start));
    task.start += lane->runtime->gpu->clock_offset;
    task.end += lane->runtime->gpu->clock_offset;
    moe_stopwatch_log(&(struct moe_stopwatch){lane->runtime->recorder->logs, task});
}

bool moe_gpu_log_stamps(struct moe_lane *lane, struct moe_error *error)
{
    const struct moe_plan *plan = lane->plan;
    if (!fetch(lane, error))
        return false;
    for (const struct moe_run *run = plan->runs; run < plan->runs + plan->run_count; run++)
        for (int i = run->first; i < run->end; i++) {
            const struct moe_node *node = &plan->network->nodes[i];
            if (node->all_rows || node->source->op->state || lane->wanted)
                log_stage(lane, run, i);
        }
    return true;
}
