/* Instantiating a plan for a batch, and waiting for it. */
#include <errno.h>
#include <string.h>

#include "runtime/cluster/pipeline.h"
#include "runtime/core/dispatch.h"
#include "runtime/core/scheduler.h"
#include "runtime/cpu/follow_on.h"
#include "runtime/gpu/gpu.h"

static bool add_buffers(struct moe_lane *lane, struct moe_error *error)
{
    struct moe_runtime *runtime = lane->runtime;
    const struct moe_plan *plan = lane->plan;
    struct moe_buffer batch = {moe_batch_bytes(plan->limits.rows), MOE_HOST, 1U << MOE_HOST};
    for (int i = 0; i < plan->network->count; i++)
        batch.holders |= 1U << plan->nodes[i].site.device;
    if (!(lane->buffers = moe_new(&runtime->arena, struct moe_data *, plan->buffer_count, error)) ||
        !(lane->batch = moe_data_add(runtime, batch, false, error)))
        return false;
    /* It is written only while the lane is free, so its many readers need no order. */
    starpu_data_set_sequential_consistency_flag(lane->batch->handle, 0);
    for (int i = 0; i < plan->buffer_count; i++)
        if (plan->buffers[i].bytes &&
            !(lane->buffers[i] = moe_data_add(runtime, plan->buffers[i], false, error)))
            return false;
    return plan->schedule.overlap || (lane->serial = moe_data_add_order(runtime, error));
}

struct moe_lane *moe_lane_open(struct moe_runtime *runtime, const struct moe_plan *plan,
                               struct moe_error *error)
{
    struct moe_lane *lane = moe_new(&runtime->arena, struct moe_lane, 1, error);
    if (!lane)
        return NULL;
    *lane = (struct moe_lane){runtime, plan, .next = runtime->lanes};
    runtime->lanes = lane;
    if (!add_buffers(lane, error))
        return NULL;
    if (!moe_follow_on_open_lane(lane, error))
        return NULL;
    if (!moe_dispatch_open_lane(lane, error))
        return NULL;
    if (runtime->recorder && !moe_recorder_open_lane(lane, error))
        return NULL;
    return !moe_on_gpu(runtime) || moe_gpu_lane_open(lane, error) ? lane : NULL;
}

static void count_down(void *argument)
{
    struct moe_lane *lane = argument;
    if (atomic_fetch_sub(&lane->unfinished, 1) > 1)
        return;
    sem_post(&lane->done);
    if (moe_has_pipeline(lane->runtime))
        moe_pipeline_signal(lane->runtime->pipeline);
}

static bool submit_task(struct moe_lane *lane, struct starpu_task *task)
{
    if (task) {
        task->callback_func = count_down;
        task->callback_arg = lane;
    }
    lane->tasks++;
    lane->unfinished++;
    bool submitted = moe_task_submit(lane, task);
    lane->unfinished -= !submitted;
    return submitted;
}

static void feed(struct moe_lane *lane, const struct moe_call *call, const struct moe_batch *batch)
{
    const struct moe_tensor *tensor = &moe_call_node(call)->stage.weights->matrix;
    const struct moe_data *data = lane->buffers[lane->plan->nodes[call->node].result];
    float *out = moe_data_acquire(data, STARPU_W);
    for (size_t row = 0; row < (size_t)call->rows; row++)
        moe_tensor_read(tensor, batch->rows[row].token, 0, tensor->columns,
                        out + row * tensor->columns);
    moe_data_release(data);
}

static void submit_run(struct moe_lane *lane, const struct moe_run *run,
                       const struct moe_batch *batch)
{
    struct moe_call call = {lane, run, run->first, .position = batch->rows[0].position,
                            .batch = lane->number};
    bool runs = false;
    for (int i = run->first; i < run->end; i++) {
        const struct moe_node *node = &lane->plan->network->nodes[i];
        call.rows = moe_max(call.rows, moe_node_rows(node, batch->count, batch->wanted));
        runs |= moe_node_runs(node, batch->wanted);
    }
    if (!runs)
        return;
    if (run->kind == MOE_FED) {
        feed(lane, &call, batch);
        return;
    }
    if (run->kind != MOE_HOST_ROUTED) {
        struct starpu_task *task = moe_task_create(call);
        if (submit_task(lane, task))
            moe_follow_on_list(lane, run, task);
        return;
    }
    struct starpu_task *tasks[MOE_DISPATCH_TASKS];
    for (int i = 0, count = moe_dispatch_create(call, tasks); i < count; i++)
        submit_task(lane, tasks[i]);
}

/* With an expert cache, not all tasks are the batch's. */
static void wait_for_submitted(struct moe_lane *lane)
{
    if (!lane->runtime->setup.placement->caches) {
        starpu_task_wait_for_all();
        return;
    }
    count_down(lane);
    while (sem_wait(&lane->done) != 0 && errno == EINTR)
        continue;
    lane->unfinished = 1;
}

void moe_lane_resume(struct moe_lane *lane, const struct moe_batch *batch)
{
    const struct moe_plan *plan = lane->plan;
    const struct moe_node *nodes = plan->network->nodes;
    const struct moe_run *first = lane->next_run + (lane->next_run->kind == MOE_ELSEWHERE),
                         *run = first;
    moe_runtime_wake(lane->runtime);
    sem_init(&lane->done, 0, 0);
    moe_follow_on_clear(lane);
    lane->tasks = 0;
    lane->unfinished = 1; /* held until all are submitted */
    for (; run < plan->runs + plan->run_count && run->kind != MOE_ELSEWHERE; run++) {
        if (plan->schedule.wait_each_layer && run > first &&
            nodes[run->first].layer != nodes[run->first - 1].layer)
            wait_for_submitted(lane);
        submit_run(lane, run, batch);
    }
    lane->next_run = run;
    count_down(lane);
}

void moe_lane_submit(struct moe_lane *lane, const struct moe_batch *batch)
{
    struct moe_runtime *runtime = lane->runtime;
    lane->number = runtime->batches++;
    if (runtime->recorder)
        moe_recorder_begin_batch(lane, batch);
    moe_runtime_wake(runtime);
    memcpy(moe_data_acquire(lane->batch, STARPU_W), batch, moe_batch_bytes(batch->count));
    moe_data_release(lane->batch);
    if (moe_on_gpu(runtime))
        moe_gpu_clear_faults(lane);
    runtime->in_request = lane->in_flight = true;
    lane->wanted = batch->wanted;
    lane->next_run = lane->plan->runs;
    if (moe_has_pipeline(runtime))
        moe_pipeline_begin(lane, batch);
    else
        moe_lane_resume(lane, batch);
}

double moe_lane_wait(struct moe_lane *lane)
{
    if (moe_has_pipeline(lane->runtime))
        return moe_pipeline_wait(lane);
    if (moe_await(&lane->done, MOE_WAIT_NANOSECONDS))
        return 1;
    return (double)(lane->tasks - lane->unfinished) / (lane->tasks + 1);
}

bool moe_lane_collect(struct moe_lane *lane, struct moe_error *error)
{
    struct moe_runtime *runtime = lane->runtime;
    if (moe_runtime_has_failed(runtime, error)) {
        if (moe_on_gpu(runtime) && !moe_interrupted()) /* a GPU goes on after its fault */
            moe_gpu_check_faults(lane, error);
        return false;
    }
    lane->in_flight = false;
    if (moe_on_gpu(runtime) && ((runtime->recorder && !moe_gpu_log_stamps(lane, error)) ||
                                !moe_gpu_check_faults(lane, error)))
        return false;
    if (runtime->recorder)
        moe_recorder_end_batch(lane);
    return true;
}

const float *moe_lane_logits(struct moe_lane *lane)
{
    const struct moe_plan *plan = lane->plan;
    const struct moe_data *data = lane->buffers[plan->nodes[plan->network->count - 1].result];
    const float *logits = moe_data_acquire(data, STARPU_R);
    moe_data_release(data);
    return logits;
}

int32_t moe_lane_best(struct moe_lane *lane)
{
    const struct moe_network *network = lane->plan->network;
    if (moe_is_gpu(lane->plan->nodes[network->count - 1].site.device))
        return moe_gpu_best(lane);
    int width = network->nodes[network->count - 1].stage.out.width;
    const float *logits = moe_lane_logits(lane) + (size_t)(lane->wanted - 1) * width;
    return moe_all_finite(logits, width) ? moe_index_of_largest(logits, width) : -1;
}
