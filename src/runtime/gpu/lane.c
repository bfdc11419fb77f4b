/* Launching a lane's work on a GPU, and what comes back. */
#include <cuda_runtime_api.h>
#include <string.h>

#include "codelets/cuda/cuda.h"
#include "runtime/gpu/private.h"

bool moe_gpu_lane_open(struct moe_lane *lane, struct moe_error *error)
{
    const struct moe_plan *plan = lane->plan;
    struct moe_runtime *runtime = lane->runtime;
    struct moe_gpu_lane *own = lane->gpu = moe_new(&runtime->arena, struct moe_gpu_lane, 1, error);
    size_t report_bytes = sizeof *own->report + plan->network->count * sizeof(int32_t);
    if (!own ||
        !(own->graphs = moe_new(&runtime->arena, cudaGraphExec_t, plan->run_count, error)) ||
        !(own->report = moe_gpu_pin(runtime, report_bytes, error)))
        return false;
    moe_each_gpu (device, runtime)
        if (lane->batch->memory[device] &&
            !(own->counters[device] = moe_gpu_allocate(
                  runtime->gpus[device], moe_gpu_counter_bytes(plan->network), true, error)))
            return false;
    if (lane->runtime->recorder && !moe_gpu_stamps_open(lane, error))
        return false;
    for (int i = 0; i < plan->run_count; i++)
        if (plan->runs[i].kind == MOE_FUSED &&
            !(own->graphs[i] = moe_gpu_fuse(lane, &plan->runs[i], error)))
            return false;
    return true;
}

void moe_gpu_lane_close(struct moe_lane *lane)
{
    const struct moe_gpu_lane *own = lane->gpu;
    for (int i = 0; own && own->graphs && i < lane->plan->run_count; i++)
        if (own->graphs[i])
            cudaGraphExecDestroy(own->graphs[i]);
}

bool moe_gpu_launch(const struct moe_call *call, cudaStream_t stream, struct moe_error *error)
{
    const struct moe_network *network = call->lane->plan->network;
    const struct moe_node *node = &network->nodes[call->node];
    int device = call->lane->plan->nodes[call->node].site.device;
    /* A hybrid stage's other parts are timed by the host, since they lie far apart. */
    bool stamped =
        !call->lane->plan->nodes[call->node].site.cached || call->part.kind == MOE_EPILOGUE;
    const struct moe_gpu_node *shared = &call->lane->runtime->gpus[device]->nodes[call->node];
    const struct moe_gpu_lane *own = call->lane->gpu;
    struct moe_job job = moe_task_job(call);
    struct moe_cuda_context context = {
        .stream = stream,
        .rows = node->all_rows ? &job.batch->count : &job.batch->wanted,
        .table = shared->table,
        .counters = own->counters[device] + (size_t)node->source->index * MOE_CUDA_COUNTERS,
        .fault = &own->report->faults[call->node],
        .tally = shared->tally,
        .stamps = stamped && own->stamps[device]
                      ? own->stamps[device] + (size_t)call->node * MOE_SUBSTAGES
                      : NULL,
    };
    job.rows = moe_max(job.rows, 1); /* a grid cannot be empty */
    job.cuda = &context;
    node->source->op->cuda->launch(&job);
    if (call->node == network->count - 1 && moe_does(&job, MOE_EPILOGUE))
        moe_cuda_pick(&context, job.out, node->stage.out.width, &own->report->best);
    if (own->workers && stamped && call->run->kind != MOE_FUSED)
        own->workers[call->node] = starpu_worker_get_id();
    void *routes = moe_recorder_routes(call->lane, call->node);
    if (routes && context.status == cudaSuccess)
        context.status = (int)cudaMemcpyAsync(routes, job.out,
                                              moe_value_bytes(job.stage.out, job.limits, job.rows),
                                              cudaMemcpyDeviceToHost, stream);
    return moe_cuda_check(context.status, "launching a kernel", error) ||
           moe_node_blame(node, error);
}

static bool replay(const struct moe_call *call, cudaStream_t stream, struct moe_error *error)
{
    cudaGraphExec_t graph = call->lane->gpu->graphs[call->run - call->lane->plan->runs];
    return moe_cuda_check(cudaGraphLaunch(graph, stream), "launching a graph", error);
}

void moe_gpu_run(const struct moe_call *call)
{
    cudaStream_t stream = starpu_cuda_get_local_stream();
    struct moe_error error;
    if (call->lane->runtime->failed)
        return;
    bool ok = (!moe_interrupted() || moe_fail(&error, "interrupted")) &&
              (call->run->kind == MOE_FUSED ? replay(call, stream, &error)
                                            : moe_gpu_launch(call, stream, &error));
    if (!ok)
        moe_runtime_fail(call->lane->runtime, &error);
}

void moe_gpu_clear_faults(struct moe_lane *lane)
{
    memset(lane->gpu->report->faults, 0, lane->plan->network->count * sizeof(int32_t));
}

bool moe_gpu_check_faults(const struct moe_lane *lane, struct moe_error *error)
{
    const struct moe_network *network = lane->plan->network;
    for (int i = 0; i < network->count; i++)
        if (lane->gpu->report->faults[i]) {
            moe_error_set(error, false, "%s", network->nodes[i].source->op->cuda->fault);
            return moe_node_blame(&network->nodes[i], error);
        }
    return true;
}

int32_t moe_gpu_best(const struct moe_lane *lane)
{
    return lane->gpu->report->best;
}
