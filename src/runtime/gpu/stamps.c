/* Timing stages on the GPU itself, which is the only way to see inside a fused graph. Each kernel
 * notes the device's clock in its stage's stamp, so profiling adds no node to a graph. */
#include <cuda_runtime_api.h>

#include "runtime/core/scheduler.h"
#include "runtime/gpu/private.h"

/* Brings a device's stamps to the host, and clears them. */
static bool fetch(struct moe_buffer_set *set, int device, struct moe_error *error)
{
    const struct moe_gpu_set *own = set->gpu;
    const struct moe_gpu *gpu = set->runtime->gpus[device];
    size_t bytes = moe_gpu_stamp_bytes(set->plan->network);
    cudaStream_t stream = gpu->streams[0];
    if (!moe_gpu_select(gpu, error))
        return false;
    cudaError_t status =
        cudaMemcpyAsync(own->fetched, own->stamps[device], bytes, cudaMemcpyDeviceToHost, stream);
    if (status == cudaSuccess)
        status = cudaMemsetAsync(own->stamps[device], 0, bytes, stream);
    if (status == cudaSuccess)
        status = cudaStreamSynchronize(stream);
    return moe_cuda_check(status, "reading its clock", error);
}

/* The host reads its clock just after the device has, so the least difference is the best. */
static bool compare_clocks(struct moe_buffer_set *set, int device, struct moe_error *error)
{
    enum { TRIES = 5 };
    struct moe_gpu *gpu = set->runtime->gpus[device];
    for (int i = 0; i < TRIES; i++) {
        struct moe_cuda_context context = {.stream = gpu->streams[0],
                                           .stamps = set->gpu->stamps[device]};
        moe_cuda_stamp_now(&context);
        if (!moe_cuda_check(context.status, "reading its clock", error) ||
            !moe_cuda_check(cudaStreamSynchronize(gpu->streams[0]), "reading its clock", error))
            return false;
        int64_t now = moe_nanoseconds();
        if (!fetch(set, device, error))
            return false;
        int64_t offset = now - (int64_t)set->gpu->fetched->end;
        if (i == 0 || offset < gpu->clock_offset)
            gpu->clock_offset = offset;
    }
    return true;
}

bool moe_gpu_stamps_open(struct moe_buffer_set *set, struct moe_error *error)
{
    struct moe_runtime *runtime = set->runtime;
    struct moe_gpu_set *own = set->gpu;
    size_t bytes = moe_gpu_stamp_bytes(set->plan->network);
    if (!(own->fetched = moe_gpu_pin(runtime, bytes, error)) ||
        !(own->workers = moe_new(&runtime->arena, int, set->plan->network->count, error)))
        return false;
    moe_each_gpu (device, runtime)
        if (own->counters[device] &&
            !((own->stamps[device] = moe_gpu_allocate(runtime->gpus[device], bytes, true, error)) &&
              compare_clocks(set, device, error)))
            return false;
    return true;
}

static int worker_of(const struct moe_buffer_set *set, const struct moe_run *run, int node)
{
    struct moe_node_plan own = set->plan->nodes[node];
    if (run->kind != MOE_FUSED)
        return set->gpu->workers[node];
    return moe_scheduler_worker(moe_queue_of(own.device.id, MOE_COMPUTING), own.stream);
}

/* Makes one record of a node's substages from `first` up to `last`. Host-routed experts interleave
 * their substages, which then share the record's time. */
static void log_substages(const struct moe_buffer_set *set, const struct moe_run *run, int node,
                          enum moe_substage first, enum moe_substage last)
{
    struct moe_task_record task = {.start = INT64_MAX,
                                   .batch = set->number,
                                   .stage = node,
                                   .worker = worker_of(set, run, node)};
    int64_t worked = 0;
    for (enum moe_substage substage = first; substage <= last; substage++) {
        struct moe_cuda_stamp stamp = set->gpu->fetched[node * MOE_SUBSTAGES + substage];
        int64_t start = (int64_t)~stamp.inverted_start, end = (int64_t)stamp.end;
        if (end == 0)
            continue;
        task.start = start < task.start ? start : task.start;
        task.end = end > task.end ? end : task.end;
        worked += task.worked[substage] = end - start;
    }
    if (task.end == 0)
        return;
    for (int substage = 0; worked > task.end - task.start && substage < MOE_SUBSTAGES; substage++)
        task.worked[substage] = (int64_t)((double)task.worked[substage] / (double)worked *
                                          (double)(task.end - task.start));
    int64_t offset = set->runtime->gpus[set->plan->nodes[node].device.id]->clock_offset;
    task.start += offset;
    task.end += offset;
    moe_task_log_add(set->runtime->host_log, task);
}

/* Between a hybrid stage's cached experts and its sum, the GPU may wait for the CPU. */
static void log_stage(const struct moe_buffer_set *set, const struct moe_run *run, int node)
{
    if (set->plan->nodes[node].exchange) {
        log_substages(set, run, node, MOE_SUBSTAGE_MAIN, MOE_SUBSTAGE_DOWN);
        log_substages(set, run, node, MOE_SUBSTAGE_SUM, MOE_SUBSTAGE_SUM);
    } else {
        log_substages(set, run, node, MOE_SUBSTAGE_MAIN, MOE_SUBSTAGE_SUM);
    }
}

static void log_device(const struct moe_buffer_set *set, int device)
{
    const struct moe_plan *plan = set->plan;
    for (const struct moe_run *run = plan->runs; run < plan->runs + plan->run_count; run++)
        for (int i = run->first; i < run->end && plan->nodes[i].device.id == device; i++)
            if (moe_node_runs(&plan->network->nodes[i], moe_buffer_set_batch(set)->output_count))
                log_stage(set, run, i);
}

bool moe_gpu_log_stamps(struct moe_buffer_set *set, struct moe_error *error)
{
    moe_each_gpu (device, set->runtime) {
        if (!set->gpu->stamps[device])
            continue;
        if (!fetch(set, device, error))
            return false;
        if (!set->failed)
            log_device(set, device);
    }
    return true;
}
