/* Launching a lane's work on a GPU, and what comes back. */
#include <cuda_runtime_api.h>

#include "codelets/cuda/cuda.h"
#include "runtime/gpu/private.h"

bool moe_gpu_lane_open(struct moe_lane *lane, struct moe_error *error)
{
    const struct moe_plan *plan = lane->plan;
    struct moe_runtime *runtime = lane->runtime;
    struct moe_gpu_lane *own = lane->gpu = moe_new(&runtime->arena, struct moe_gpu_lane, 1, error);
    if (!own ||
        !(own->graphs = moe_new(&runtime->arena, cudaGraphExec_t, plan->run_count, error)) ||
        !(own->best = moe_gpu_pin(runtime, plan->limits.outputs * sizeof *own->best, error)))
        return false;
    moe_each_gpu (device, runtime)
        if (lane->batch->memory[device] &&
            !(own->counters[device] = moe_gpu_allocate(runtime->gpus[device],
                                                       moe_gpu_counter_bytes(plan), true, error)))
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

/* What comes after an op: any copy of its wanted rows, and after the last, the best tokens. */
static void launch_followers(const struct moe_call *call, const struct moe_job *job)
{
    const struct moe_plan *plan = call->lane->plan;
    const struct moe_gpu_lane *own = call->lane->gpu;
    size_t offset = moe_plan_wanted_offset(plan, call->node);
    if (offset)
        moe_cuda_copy_wanted(job, offset);
    if (call->node < plan->network->count - 1)
        return;
    size_t stages = moe_entry_count(plan->network->blueprint);
    job->cuda->rows = &job->batch->wanted;
    job->cuda->counters =
        own->counters[plan->nodes[call->node].site.device] + stages * MOE_CUDA_COUNTERS;
    moe_cuda_pick(job->cuda, (const float *)((const char *)job->out + offset), plan->limits.outputs,
                  job->stage.out.width, own->best);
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
        .counters = own->counters[device] + (size_t)node->source->entry * MOE_CUDA_COUNTERS,
        .tally = shared->tally,
        .stamps = stamped && own->stamps[device]
                      ? own->stamps[device] + (size_t)call->node * MOE_SUBSTAGES
                      : NULL,
    };
    job.rows = moe_max(job.rows, 1); /* a grid cannot be empty */
    job.cuda = &context;
    node->source->op->cuda->launch(&job);
    if (moe_does(&job, MOE_EPILOGUE))
        launch_followers(call, &job);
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
    if (moe_lane_has_failed(call->lane))
        return;
    bool ok = (!moe_interrupted() || moe_fail(&error, "interrupted")) &&
              (call->run->kind == MOE_FUSED ? replay(call, stream, &error)
                                            : moe_gpu_launch(call, stream, &error));
    if (!ok)
        moe_lane_fail(call->lane, &error);
}

bool moe_gpu_lane_end(struct moe_lane *lane, struct moe_error *error)
{
    if (lane->runtime->recorder && !moe_gpu_log_stamps(lane, error))
        return false;
    moe_each_gpu (device, lane->runtime) {
        const struct moe_slots *slots = lane->runtime->gpus[device]->slots;
        if (slots && slots->spoiled)
            return moe_cuda_check(slots->spoiled, "uploading an expert", error);
    }
    return true;
}

int32_t moe_gpu_best(const struct moe_lane *lane, int output)
{
    return lane->gpu->best[output];
}
