/* A run of stages as one CUDA graph. The plan has put each node on one of two streams, and the
 * waits between them become the graph's edges. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "runtime/gpu/private.h"

struct capture {
    struct moe_lane *lane;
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

static bool add_node(const struct capture *work, int node)
{
    const struct moe_plan *plan = work->lane->plan;
    struct moe_node_plan own = plan->nodes[node];
    struct moe_call call = {work->lane, work->run, node, moe_plan_rows(plan, node)};
    return (own.awaits < 0 || await(work, own.awaits - work->run->first, own.stream)) &&
           moe_gpu_launch(&call, work->streams[own.stream], work->error) &&
           (!own.awaited || mark(work, node - work->run->first, own.stream));
}

static bool add_nodes(const struct capture *work)
{
    int fork = work->run->end - work->run->first, join = fork + 1;
    bool forks = false;
    for (int node = work->run->first; node < work->run->end; node++)
        forks |= work->lane->plan->nodes[node].stream == 1;
    bool ok = !forks || (mark(work, fork, 0) && await(work, fork, 1));
    for (int node = work->run->first; ok && node < work->run->end; node++)
        ok = add_node(work, node);
    return ok && (!forks || (mark(work, join, 1) && await(work, join, 0)));
}

cudaGraphExec_t moe_gpu_fuse(struct moe_lane *lane, const struct moe_run *run,
                             struct moe_error *error)
{
    int events = run->end - run->first + 2;
    const struct moe_gpu *gpu = lane->runtime->gpus[lane->plan->nodes[run->first].site.device];
    struct capture work = {lane, run, gpu->streams, moe_calloc(events, sizeof(cudaEvent_t), error),
                           error};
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
