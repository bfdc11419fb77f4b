/* Launching a buffer set's work on a GPU, and what comes back. */
#include <cuda_runtime_api.h>

#include "runtime/gpu/private.h"

static bool capture(struct moe_buffer_set *set, bool with_cache, struct moe_error *error)
{
    for (int i = 0; i < set->plan->run_count; i++) {
        const struct moe_run *run = &set->plan->runs[i];
        if (run->kind == MOE_FUSED && run->has_exchanges == with_cache &&
            !(set->gpu->graphs[i] = moe_gpu_fuse(set, run, error)))
            return false;
    }
    return true;
}

bool moe_gpu_set_open(struct moe_buffer_set *set, struct moe_error *error)
{
    const struct moe_plan *plan = set->plan;
    struct moe_runtime *runtime = set->runtime;
    struct moe_gpu_set *own = set->gpu = moe_new(&runtime->arena, struct moe_gpu_set, 1, error);
    if (!own ||
        !(own->lists = moe_gpu_pin(runtime, plan->limits.outputs * sizeof *own->lists, error)) ||
        !(own->graphs = moe_new(&runtime->arena, cudaGraphExec_t, plan->run_count, error)) ||
        !moe_mailbox_open(set, error))
        return false;
    moe_each_gpu (device, runtime)
        if (set->batch->memory[device] &&
            !(own->counters[device] = moe_gpu_allocate(runtime->gpus[device],
                                                       moe_gpu_counter_bytes(plan), true, error)))
            return false;
    return (!runtime->recorder || moe_gpu_stamps_open(set, error)) && capture(set, false, error);
}

bool moe_gpu_set_attach_cache(struct moe_buffer_set *set, struct moe_error *error)
{
    return capture(set, true, error);
}

void moe_gpu_set_close(struct moe_buffer_set *set)
{
    const struct moe_gpu_set *own = set->gpu;
    for (int i = 0; own && own->graphs && i < set->plan->run_count; i++)
        if (own->graphs[i])
            cudaGraphExecDestroy(own->graphs[i]);
}

/* What comes after an op: any copy of its output rows, and after the last, the candidates. */
static void launch_followers(const struct moe_call *call, const struct moe_job *job)
{
    const struct moe_plan *plan = call->set->plan;
    const struct moe_gpu_set *own = call->set->gpu;
    size_t offset = moe_plan_output_offset(plan, call->node);
    if (offset)
        moe_cuda_copy_outputs(job, offset);
    if (call->node < plan->network->count - 1)
        return;
    size_t stages = moe_entry_count(plan->network->resolved);
    job->cuda->rows = &job->batch->output_count;
    job->cuda->counters = own->counters[moe_call_device(call).id] + stages * MOE_CUDA_COUNTERS;
    moe_cuda_top_k(job->cuda, (const float *)((const char *)job->out + offset),
                   plan->limits.outputs, job->stage.out.width, own->lists);
}

/* A hybrid stage's other parts are timed by the host, where they lie far apart. */
static bool is_stamped(const struct moe_call *call)
{
    return !moe_call_device(call).cached || call->part.kind == MOE_EPILOGUE ||
           call->run->kind == MOE_FUSED;
}

static void *quantized_input(const struct moe_call *call, int device)
{
    const struct moe_plan *plan = call->set->plan;
    int maker = moe_plan_quantized_input(plan, call->node);
    return maker < 0 ? NULL : call->set->buffers[plan->nodes[maker].workspace]->memory[device];
}

struct moe_job moe_gpu_job(const struct moe_call *call, cudaStream_t stream,
                           struct moe_cuda_context *context)
{
    const struct moe_node *node = moe_call_node(call);
    int device = moe_call_device(call).id;
    const struct moe_gpu *gpu = call->set->runtime->gpus[device];
    const struct moe_gpu_set *own = call->set->gpu;
    struct moe_job job = moe_task_job(call);
    *context = (struct moe_cuda_context){
        .stream = stream,
        .rows = node->all_rows ? &job.batch->count : &job.batch->output_count,
        .table = gpu->nodes[call->node].table,
        .counters = own->counters[device] + (size_t)node->source->entry * MOE_CUDA_COUNTERS,
        .tally = gpu->nodes[call->node].tally,
        .stamps = is_stamped(call) && own->stamps[device]
                      ? own->stamps[device] + (size_t)call->node * MOE_SUBSTAGES
                      : NULL,
        .card = &gpu->card,
        .op = node->source->op->cuda,
        .quantized_input = quantized_input(call, device),
    };
    job.rows = moe_max(job.rows, 1); /* a grid cannot be empty */
    job.cuda = context;
    return job;
}

static bool finish_launch(const struct moe_call *call, const struct moe_job *job,
                          struct moe_error *error)
{
    const struct moe_gpu_set *own = call->set->gpu;
    struct moe_cuda_context *context = job->cuda;
    if (moe_does(job, MOE_EPILOGUE))
        launch_followers(call, job);
    if (own->workers && is_stamped(call) && call->run->kind != MOE_FUSED)
        own->workers[call->node] = starpu_worker_get_id();
    void *routes = call->set->routes ? call->set->routes[call->node] : NULL;
    if (routes && context->status == cudaSuccess)
        context->status = (int)cudaMemcpyAsync(
            routes, job->out, moe_value_bytes(job->stage.out, job->limits, job->rows),
            cudaMemcpyDeviceToHost, context->stream);
    return moe_cuda_check(context->status, "launching a kernel", error) ||
           moe_node_blame(moe_call_node(call), error);
}

int moe_gpu_launch(const struct moe_call *call, int most, cudaStream_t stream,
                   struct moe_error *error)
{
    struct moe_cuda_context contexts[MOE_CUDA_MOST_JOINED];
    struct moe_job jobs[MOE_CUDA_MOST_JOINED];
    struct moe_call own = *call;
    for (int i = 0; i < most; i++) {
        own.node = call->node + i;
        jobs[i] = moe_gpu_job(&own, stream, &contexts[i]);
    }
    int count = moe_cuda_launch_joined(jobs, most);
    for (int i = 0; i < count; i++) {
        own.node = call->node + i;
        if (!finish_launch(&own, &jobs[i], error))
            return 0;
    }
    return count;
}

static bool replay(const struct moe_call *call, cudaStream_t stream, struct moe_error *error)
{
    cudaGraphExec_t graph = call->set->gpu->graphs[call->run - call->set->plan->runs];
    if (call->run->has_exchanges && !moe_mailbox_begin(call))
        return moe_fail(error, "the CPU's experts could not be started");
    bool ok = moe_cuda_check(cudaGraphLaunch(graph, stream), "launching a graph", error);
    if (call->run->has_exchanges && !ok)
        moe_mailbox_cancel(call);
    return ok;
}

void moe_gpu_run(const struct moe_call *call)
{
    cudaStream_t stream = starpu_cuda_get_local_stream();
    struct moe_error error;
    if (call->set->failed)
        return;
    bool ok = (!moe_interrupted() || moe_fail(&error, "interrupted")) &&
              (call->run->kind == MOE_FUSED ? replay(call, stream, &error)
                                            : moe_gpu_launch(call, 1, stream, &error));
    if (!ok)
        moe_buffer_set_fail(call->set, &error);
}

bool moe_gpu_set_end(struct moe_buffer_set *set, struct moe_error *error)
{
    if (set->runtime->recorder && !moe_gpu_log_stamps(set, error))
        return false;
    moe_each_gpu (device, set->runtime) {
        const struct moe_slots *slots = set->runtime->gpus[device]->slots;
        if (slots && slots->spoiled)
            return moe_cuda_check(slots->spoiled, "uploading an expert", error);
    }
    return true;
}

const struct moe_candidates *moe_gpu_candidates(const struct moe_buffer_set *set, int output)
{
    return &set->gpu->lists[output];
}
