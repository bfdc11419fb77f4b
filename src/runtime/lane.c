/* Instantiating a plan for a batch, and waiting for it. */
#include <string.h>
#include <time.h>

#include "runtime/internal.h"

static size_t batch_bytes(int rows)
{
    return sizeof(struct moe_batch) + rows * sizeof(struct moe_row);
}

struct moe_lane *moe_lane_open(struct moe_runtime *runtime, const struct moe_plan *plan,
                               struct moe_error *error)
{
    struct moe_lane *lane = moe_new(&runtime->arena, struct moe_lane, 1, error);
    if (!lane)
        return NULL;
    *lane = (struct moe_lane){runtime, plan};
    lane->calls = moe_new(&runtime->arena, struct moe_call, plan->network->count, error);
    lane->buffers = moe_new(&runtime->arena, struct moe_data *, plan->buffer_count, error);
    lane->batch = moe_data_add(runtime, NULL, batch_bytes(plan->limits.rows), error);
    if (!lane->calls || !lane->buffers || !lane->batch)
        return NULL;
    if (!runtime->setup.options->overlap && !(lane->chain = moe_data_add(runtime, NULL, 1, error)))
        return NULL;
    for (int i = 0; i < plan->buffer_count; i++)
        if (plan->buffer_bytes[i] &&
            !(lane->buffers[i] = moe_data_add(runtime, NULL, plan->buffer_bytes[i], error)))
            return NULL;
    return lane;
}

static void count_down(void *argument)
{
    struct moe_lane *lane = argument;
    if (atomic_fetch_sub(&lane->unfinished, 1) == 1)
        sem_post(&lane->done);
}

/* Runs count as alike when their rows and their cost agree within about 40% and 20%. */
static uint32_t footprint_of(const struct moe_node *node, int rows, int position)
{
    double cost = node->source->op->cost(&node->stage, position);
    return (uint32_t)(2 * log2(rows + 1)) << 16 | (uint32_t)(4 * log2(cost + 1));
}

static void submit_node(struct moe_lane *lane, int index, const struct moe_batch *batch)
{
    const struct moe_node *node = &lane->plan->network->nodes[index];
    int rows = node->all_rows ? batch->count : batch->wanted;
    if (rows == 0 && !node->source->op->state)
        return;
    lane->calls[index] =
        (struct moe_call){lane, index, rows, footprint_of(node, rows, batch->rows[0].position)};
    struct starpu_task *task = moe_task_create(&lane->calls[index]);
    if (!task) {
        moe_runtime_fail(lane->runtime, &(struct moe_error){.message = "out of memory"});
        return;
    }
    task->callback_func = count_down;
    task->callback_arg = lane;
    lane->tasks++;
    lane->unfinished++;
    if (starpu_task_submit(task) != 0) {
        moe_runtime_fail(lane->runtime,
                         &(struct moe_error){.message = "no worker can run a stage"});
        starpu_task_destroy(task);
        lane->unfinished--;
    }
}

void moe_lane_submit(struct moe_lane *lane, const struct moe_batch *batch)
{
    const struct moe_network *network = lane->plan->network;
    bool wait_each_layer = lane->runtime->setup.options->pipeline_depth == 0;
    moe_runtime_wake(lane->runtime);
    starpu_data_acquire(lane->batch->handle, STARPU_W);
    memcpy(lane->batch->memory, batch, batch_bytes(batch->count));
    starpu_data_release(lane->batch->handle);

    sem_init(&lane->done, 0, 0);
    lane->tasks = 0;
    lane->unfinished = 1; /* held until all are submitted */
    for (int i = 0; i < network->count; i++) {
        if (wait_each_layer && i > 0 && network->nodes[i].layer != network->nodes[i - 1].layer)
            starpu_task_wait_for_all();
        submit_node(lane, i, batch);
    }
    count_down(lane);
}

double moe_lane_wait(struct moe_lane *lane)
{
    const long second = 1000000000;
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_nsec += second / 10;
    deadline.tv_sec += deadline.tv_nsec / second;
    deadline.tv_nsec %= second;
    if (sem_timedwait(&lane->done, &deadline) == 0)
        return 1;
    return (double)(lane->tasks - lane->unfinished) / (lane->tasks + 1);
}

const float *moe_lane_collect(struct moe_lane *lane, struct moe_error *error)
{
    struct moe_runtime *runtime = lane->runtime;
    if (runtime->failed) {
        starpu_task_wait_for_all(); /* the failure may be another lane's, and still being written */
        *error = runtime->failure;
        return NULL;
    }
    const struct moe_plan *plan = lane->plan;
    const struct moe_data *logits = lane->buffers[plan->nodes[plan->network->count - 1].result];
    starpu_data_acquire(logits->handle, STARPU_R);
    starpu_data_release(logits->handle);
    return logits->memory;
}
