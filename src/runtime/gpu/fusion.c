/* A run of stages as one CUDA graph. The plan has put each node on one of two streams, and the
 * waits between them become the graph's edges. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "runtime/gpu/private.h"

struct capture {
    struct moe_buffer_set *set;
    const struct moe_run *run;
    enum moe_graph_kind kind;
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

/* Adds node number `*next` and any that join it, and moves on past them. */
static bool add_kernels(const struct capture *work, int *next)
{
    const struct moe_plan *plan = work->set->plan;
    struct moe_node_plan own = plan->nodes[*next];
    struct moe_call call = {
        .set = work->set, .run = work->run, .node = *next, .rows = moe_plan_rows(plan, *next)};
    if (own.awaits >= 0 && !await(work, own.awaits - work->run->first, own.stream))
        return false;
    int count =
        moe_gpu_launch(&call, count_joinable(work, *next), work->streams[own.stream], work->error);
    for (; *next < call.node + count; ++*next)
        if (plan->nodes[*next].awaited && !mark(work, *next - work->run->first, own.stream))
            return false;
    return count > 0;
}

static struct moe_call call_of(const struct capture *work, const struct moe_run *hybrid,
                               enum moe_part_kind part)
{
    return (struct moe_call){.set = work->set,
                             .run = hybrid,
                             .node = hybrid->first,
                             .rows = moe_plan_rows(work->set->plan, hybrid->first),
                             .part.kind = part};
}

static bool add_part(const struct capture *work, const struct moe_run *hybrid,
                     enum moe_part_kind part)
{
    struct moe_call call = call_of(work, hybrid, part);
    return moe_gpu_launch(&call, 1, work->streams[0], work->error) > 0;
}

/* The kernels find the experts by the dispatch's table. */
static bool add_cached_experts(const struct capture *work, const struct moe_run *hybrid)
{
    return add_part(work, hybrid, MOE_PROLOGUE) && add_part(work, hybrid, MOE_OWN_EXPERTS);
}

static bool add_closing(const struct capture *work, const struct moe_run *hybrid)
{
    return (work->kind == MOE_GRAPH_AFTER_EXPERTS || add_cached_experts(work, hybrid)) &&
           add_part(work, hybrid, MOE_EPILOGUE);
}

static bool add_opening(const struct capture *work, const struct moe_run *hybrid)
{
    struct moe_call call = call_of(work, hybrid, MOE_PROLOGUE);
    return moe_gpu_deliver_inputs(&call, work->streams[0], work->error);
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

static bool add_run(const struct capture *work)
{
    const struct moe_run *run = work->run;
    if (run->is_closed_by_graph)
        return add_cached_experts(work, run);
    return (!run->closes || add_closing(work, run->closes)) && add_nodes(work) &&
           (!run->opens || add_opening(work, run->opens));
}

cudaGraphExec_t moe_gpu_fuse(struct moe_buffer_set *set, const struct moe_run *run,
                             enum moe_graph_kind kind, struct moe_error *error)
{
    int events = run->end - run->first + 2;
    const struct moe_gpu *gpu = set->runtime->gpus[set->plan->nodes[run->first].device.id];
    struct capture work = {.set = set,
                           .run = run,
                           .kind = kind,
                           .streams = gpu->streams,
                           .ends = moe_calloc(events, sizeof(cudaEvent_t), error),
                           .error = error};
    cudaGraph_t graph = NULL;
    cudaGraphExec_t ready = NULL;
    if (work.ends && moe_gpu_select(gpu, error) &&
        check(&work, cudaStreamBeginCapture(work.streams[0], cudaStreamCaptureModeThreadLocal))) {
        bool added = add_run(&work);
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
