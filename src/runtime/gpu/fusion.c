/* A run of stages as one CUDA graph. The plan has put each node on one of two streams, and the
 * waits between them become the graph's edges. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "runtime/gpu/private.h"

struct capture {
    struct moe_buffer_set *set;
    const struct moe_run *run;
    const cudaStream_t *streams;
    cudaEvent_t *ends; /* for each node of the run that is awaited; then the fork and the join */
    struct moe_error *error;
};

static bool check(const struct capture *work, cudaError_t status)
{
    return moe_cuda_check(status, "capturing a graph", work->error);
}

static bool mark(const struct capture *work, int index, int stream)
{
    return check(work, cudaEventCreateWithFlags(&work->ends[index], cudaEventDisableTiming)) &&
           check(work, cudaEventRecord(work->ends[index], work->streams[stream]));
}

static bool await(const struct capture *work, int index, int stream)
{
    return check(work, cudaStreamWaitEvent(work->streams[stream], work->ends[index], 0));
}

/* How many nodes from `first` on might share a kernel. */
static int count_joinable(const struct capture *work, int first)
{
    const struct moe_plan *plan = work->set->plan;
    const struct moe_node *nodes = plan->network->nodes;
    int most = moe_has(work->set->runtime->config, MOE_JOINED_KERNELS) ? MOE_CUDA_MOST_JOINED : 1,
        next = first + 1;
    while (next < moe_min(first + most, work->run->end) && plan->nodes[next].awaits < 0 &&
           plan->nodes[next].stream == plan->nodes[first].stream &&
           nodes[next].all_rows == nodes[first].all_rows)
        next++;
    return next - first;
}

static bool add_part(const struct capture *work, struct moe_call call, enum moe_part_kind part,
                     cudaStream_t stream)
{
    call.part.kind = part;
    return moe_gpu_launch(&call, 1, stream, work->error) > 0;
}

/* See mailbox.c. Without overlap, the GPU's experts follow the CPU's. */
static bool add_exchange(const struct capture *work, struct moe_call call, cudaStream_t stream)
{
    bool overlap = work->set->plan->schedule.overlap;
    return moe_mailbox_add_request(&call, stream, work->error) &&
           (overlap || moe_mailbox_add_wait(&call, stream, work->error)) &&
           add_part(work, call, MOE_PROLOGUE, stream) &&
           add_part(work, call, MOE_OWN_EXPERTS, stream) &&
           (!overlap || moe_mailbox_add_wait(&call, stream, work->error)) &&
           add_part(work, call, MOE_EPILOGUE, stream);
}

/* Adds node number `*next` and any that join it, and moves on past them. */
static bool add_kernels(const struct capture *work, int *next)
{
    const struct moe_plan *plan = work->set->plan;
    struct moe_node_plan own = plan->nodes[*next];
    struct moe_call call = {
        .set = work->set, .run = work->run, .node = *next, .rows = moe_plan_rows(plan, *next)};
    if (own.awaits >= 0 && !await(work, own.awaits - work->run->first, own.stream))
        return false;
    cudaStream_t stream = work->streams[own.stream];
    int count = own.exchange
                    ? add_exchange(work, call, stream)
                    : moe_gpu_launch(&call, count_joinable(work, *next), stream, work->error);
    for (; *next < call.node + count; ++*next)
        if (plan->nodes[*next].awaited && !mark(work, *next - work->run->first, own.stream))
            return false;
    return count > 0;
}

static bool add_nodes(const struct capture *work)
{
    int fork = work->run->end - work->run->first, join = fork + 1;
    bool forks = false;
    for (int node = work->run->first; node < work->run->end; node++)
        forks |= work->set->plan->nodes[node].stream == 1;
    bool ok = !forks || (mark(work, fork, 0) && await(work, fork, 1));
    for (int node = work->run->first; ok && node < work->run->end;)
        ok = add_kernels(work, &node);
    return ok && (!forks || (mark(work, join, 1) && await(work, join, 0)));
}

cudaGraphExec_t moe_gpu_fuse(struct moe_buffer_set *set, const struct moe_run *run,
                             struct moe_error *error)
{
    int events = run->end - run->first + 2;
    const struct moe_gpu *gpu = set->runtime->gpus[set->plan->nodes[run->first].device.id];
    struct capture work = {.set = set,
                           .run = run,
                           .streams = gpu->streams,
                           .ends = moe_calloc(events, sizeof(cudaEvent_t), error),
                           .error = error};
    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    if (work.ends && moe_gpu_select(gpu, error) &&
        check(&work, cudaStreamBeginCapture(work.streams[0], cudaStreamCaptureModeThreadLocal))) {
        bool added = add_nodes(&work);
        cudaError_t ended = cudaStreamEndCapture(work.streams[0], &graph);
        if (!added || !check(&work, ended) ||
            !check(&work,
                   cudaGraphInstantiate(&ready, graph, cudaGraphInstantiateFlagUseNodePriority)))
            ready = NULL;
    }
    if (graph)
        cudaGraphDestroy(graph);
    for (int i = 0; work.ends && i < events; i++)
        if (work.ends[i])
            cudaEventDestroy(work.ends[i]);
    free((void *)work.ends);
    return ready;
}
