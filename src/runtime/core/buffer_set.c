/* A lane: its buffers, the tasks of its batch, and their results. */
#include <string.h>

#include "runtime/cluster/cluster.h"
#include "runtime/core/dispatch.h"
#include "runtime/core/private.h"
#include "runtime/cpu/follow_on.h"
#include "runtime/cpu/parking.h"
#include "runtime/gpu/gpu.h"

/* A first guess, until a slice has been timed. */
static const double multiply_adds_a_worker_second = 20e9;

static bool add_buffers(struct moe_lane *lane, struct moe_error *error)
{
    struct moe_runtime *runtime = lane->runtime;
    const struct moe_plan *plan = lane->plan;
    struct moe_buffer batch = {moe_largest_batch_bytes(&plan->limits), MOE_HOST, 1U << MOE_HOST};
    for (int i = 0; i < plan->network->count; i++)
        batch.holders |= 1U << plan->nodes[i].site.device;
    if (!(lane->buffers = moe_new(&runtime->arena, struct moe_data *, plan->buffer_count, error)) ||
        !(lane->batch = moe_data_add_batch(runtime, batch, error)))
        return false;
    for (int i = 0; i < plan->buffer_count; i++)
        if (plan->buffers[i].bytes &&
            !(lane->buffers[i] = moe_data_add(runtime, plan->buffers[i], false, error)))
            return false;
    return plan->schedule.overlap || (lane->serial = moe_data_add_order(runtime, error));
}

/* With a GPU, the flags are pinned, so that its kernels can set them. */
static bool add_faults(struct moe_lane *lane, struct moe_error *error)
{
    struct moe_runtime *runtime = lane->runtime;
    size_t segments = lane->plan->limits.sequences, bytes = segments * lane->plan->network->count;
    lane->faults = moe_on_gpu(runtime) ? moe_gpu_pin(runtime, bytes, error)
                                       : moe_arena_array(&runtime->arena, 1, bytes, error);
    if (lane->faults)
        memset(lane->faults, 0, bytes);
    return lane->faults &&
           (lane->first_faults = moe_new(&runtime->arena, struct moe_fault, segments, error));
}

struct moe_lane *moe_lane_open(struct moe_runtime *runtime, const struct moe_plan *plan,
                               struct moe_error *error)
{
    struct moe_lane *lane = moe_new(&runtime->arena, struct moe_lane, 1, error);
    struct moe_lane_progress *progress =
        moe_new(&runtime->arena, struct moe_lane_progress, 1, error);
    if (!lane || !progress)
        return NULL;
    *lane = (struct moe_lane){runtime, plan, .progress = progress, .next = runtime->lanes};
    runtime->lanes = lane;
    progress->lane = lane;
    progress->seconds_a_multiply_add =
        1 / (multiply_adds_a_worker_second * moe_max(runtime->setup.options->workers, 1));
    bool ok =
        add_buffers(lane, error) && add_faults(lane, error) &&
        moe_follow_on_open_lane(lane, error) && moe_dispatch_open_lane(lane, error) &&
        (!runtime->recorder || moe_lane_is_head(lane) || moe_recorder_open_lane(lane, error)) &&
        (!moe_on_gpu(runtime) || moe_gpu_lane_open(lane, error));
    return ok ? lane : NULL;
}

const struct moe_batch *moe_lane_batch(const struct moe_lane *lane)
{
    return lane->batch->memory[MOE_HOST];
}

void moe_lane_fail(struct moe_lane *lane, const struct moe_error *error)
{
    if (!atomic_exchange(&lane->failed, true))
        lane->progress->failure = *error;
}

void moe_lane_abandon(struct moe_lane *lane)
{
    moe_lane_fail(lane, &(struct moe_error){.message = "the batch was abandoned"});
}

/* ---- Submitting ---- */

static void count_ended(void *argument)
{
    struct moe_lane *lane = argument;
    if (++lane->progress->ended == lane->progress->awaited)
        sem_post(&lane->runtime->news);
}

static bool submit_task(struct moe_lane *lane, struct starpu_task *task)
{
    if (task) {
        task->callback_func = count_ended;
        task->callback_arg = lane;
    }
    bool submitted = moe_task_submit(lane, task);
    lane->progress->submitted += submitted;
    return submitted;
}

/* For an op that has no code: the host itself copies in the batch's rows of its tensor. */
static void feed(struct moe_lane *lane, const struct moe_call *call)
{
    const struct moe_batch *batch = moe_lane_batch(lane);
    const struct moe_tensor *tensor = &moe_call_node(call)->stage.weights->matrix;
    const struct moe_data *data = moe_lane_result(lane, call->node);
    float *out = moe_data_acquire(data, STARPU_W);
    for (int row = 0; row < call->rows; row++) {
        int token =
            batch->rows[moe_batch_row(batch, moe_plan_picks(lane->plan, call->node), row)].token;
        moe_tensor_read(tensor, token, 0, tensor->columns, out + (size_t)row * tensor->columns);
    }
    moe_plan_copy_wanted(lane->plan, call->node, batch, out);
    moe_data_release(data);
}

static void submit_run(struct moe_lane *lane, const struct moe_run *run)
{
    const struct moe_batch *batch = moe_lane_batch(lane);
    struct moe_call call = {lane, run, run->first, .position = lane->progress->position,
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
        feed(lane, &call);
    } else if (run->kind == MOE_HOST_ROUTED) {
        struct starpu_task *tasks[MOE_DISPATCH_TASKS];
        for (int i = 0, count = moe_dispatch_create(call, tasks); i < count; i++)
            submit_task(lane, tasks[i]);
    } else {
        struct starpu_task *task = moe_task_create(call);
        if (submit_task(lane, task))
            moe_follow_on_list(lane, run, task);
    }
}

static bool any_is_running(const struct moe_runtime *runtime)
{
    const struct moe_lane *lane = runtime->lanes;
    while (lane && !moe_lane_is_running(lane))
        lane = lane->next;
    return lane != NULL;
}

/* If the last task ends before `awaited` is set, the host finds that out before it sleeps. */
void moe_lane_advance(struct moe_lane *lane, const struct moe_run *end)
{
    struct moe_lane_progress *progress = lane->progress;
    moe_runtime_wake(lane->runtime);
    if (lane->record)
        moe_recorder_enter_phase(lane);
    moe_parking_update(lane, any_is_running(lane->runtime));
    moe_follow_on_clear(lane);
    for (; progress->next_run < end; progress->next_run++)
        submit_run(lane, progress->next_run);
    progress->awaited = progress->submitted;
}

/* Puts the lane in line for its next stretch. That begins at `first`, or just after it if `first`
 * is on other ranks. */
static void begin_stretch(struct moe_lane *lane, const struct moe_run *first)
{
    struct moe_lane_progress *progress = lane->progress;
    const struct moe_run *end = progress->next_run = first + (first->kind == MOE_ELSEWHERE);
    while (end < lane->plan->runs + lane->plan->run_count && end->kind != MOE_ELSEWHERE)
        end++;
    progress->stretch_end = end;
    moe_turns_add(lane);
}

static int mean_position(const struct moe_batch *batch)
{
    int64_t sum = 0;
    for (int row = 0; row < batch->count; row++)
        sum += batch->rows[row].position;
    return (int)(sum / batch->count);
}

void moe_lane_begin(struct moe_lane *lane, const struct moe_batch *batch)
{
    struct moe_lane_progress *progress = lane->progress;
    moe_runtime_wake(lane->runtime);
    lane->runtime->resting = false;
    lane->failed = false;
    moe_data_write_batch(lane->batch, batch);
    progress->position = mean_position(batch);
    progress->submitted = 0;
    progress->ended = 0;
    progress->awaited = 0;
    progress->in_slice = false;
    begin_stretch(lane, lane->plan->runs);
}

void moe_lane_submit(struct moe_lane *lane, const struct moe_batch *batch,
                     struct moe_batch_label label)
{
    /* Records are found by their batch's number, so a head's steps, which have none, take none. */
    lane->number = moe_lane_is_head(lane) ? lane->runtime->batches : lane->runtime->batches++;
    lane->follows = label.follows;
    for (int segment = 0; segment < batch->segments; segment++)
        lane->first_faults[segment] = (struct moe_fault){MOE_NO_FAULT};
    moe_lane_begin(lane, batch);
    if (lane->record)
        moe_recorder_begin_batch(lane, label.requests);
}

/* The output takes no turn: it is short, and frees a lane. */
void moe_lane_come_back(struct moe_lane *lane)
{
    begin_stretch(lane, lane->progress->stretch_end);
    moe_lane_advance(lane, lane->progress->stretch_end);
}

/* ---- Results ---- */

bool moe_lane_is_done(const struct moe_lane *lane)
{
    return lane->progress->state == MOE_LANE_DONE;
}

double moe_lane_progress(const struct moe_lane *lane)
{
    const struct moe_lane_progress *progress = lane->progress;
    double submitted = (double)(progress->next_run - lane->plan->runs) / lane->plan->run_count;
    return submitted * progress->ended / (progress->submitted + 1);
}

/* Leaves the lane's flags clear for its next batch. */
static void gather_faults(struct moe_lane *lane)
{
    size_t segments = lane->plan->limits.sequences;
    uint8_t *end = lane->faults + segments * lane->plan->network->count;
    for (uint8_t *flag = lane->faults; (flag = memchr(flag, 1, end - flag)); *flag++ = 0) {
        size_t index = flag - lane->faults;
        struct moe_fault *first = &lane->first_faults[index % segments];
        if (first->node == MOE_NO_FAULT && !lane->plan->network->nodes[index / segments].is_guest)
            *first = (struct moe_fault){(int32_t)(index / segments), moe_cluster.rank};
    }
}

bool moe_runtime_check_model(const struct moe_runtime *runtime, struct moe_error *error)
{
    if (!runtime->model_changed)
        return moe_file_check_unchanged(runtime->setup.plan->network->model, error);
    *error = runtime->model_change;
    return false;
}

void moe_runtime_note_change(struct moe_runtime *runtime, const struct moe_error *change)
{
    if (runtime->model_changed)
        return;
    runtime->model_change = *change;
    runtime->model_changed = true;
}

bool moe_lane_end_stretch(struct moe_lane *lane, struct moe_error *error)
{
    gather_faults(lane);
    moe_dispatch_let_go(lane);
    if (moe_on_gpu(lane->runtime) && !moe_gpu_lane_end(lane, error))
        moe_lane_fail(lane, error);
    if (!moe_runtime_check_model(lane->runtime, error)) {
        moe_runtime_note_change(lane->runtime, error);
        moe_lane_fail(lane, error);
        return false;
    }
    if (!moe_lane_has_failed(lane))
        return true;
    *error = lane->progress->failure;
    return false;
}

bool moe_lane_collect(struct moe_lane *lane, struct moe_error *error)
{
    lane->progress->state = MOE_LANE_FREE;
    if (!moe_lane_end_stretch(lane, error))
        return false;
    if (lane->record)
        moe_recorder_end_batch(lane);
    return true;
}

bool moe_lane_check_segment(const struct moe_lane *lane, int segment, struct moe_error *error)
{
    struct moe_fault fault = lane->first_faults[segment];
    if (fault.node == MOE_NO_FAULT)
        return true;
    const struct moe_node *node = &lane->plan->network->nodes[fault.node];
    moe_error_set(error, false, "%s", node->source->op->fault);
    moe_node_blame(node, error);
    if (moe_has_ranks())
        moe_cluster_blame(fault.rank, error);
    return false;
}

const float *moe_lane_logits(struct moe_lane *lane, int output)
{
    int last = lane->plan->network->count - 1;
    const struct moe_data *data = moe_lane_result(lane, last);
    if (moe_is_gpu(lane->plan->nodes[last].site.device)) {
        moe_runtime_wake(lane->runtime);
        moe_data_acquire(data, STARPU_R);
        moe_data_release(data);
    }
    const char *wanted =
        (const char *)data->memory[MOE_HOST] + moe_plan_wanted_offset(lane->plan, last);
    return (const float *)wanted +
           (size_t)output * lane->plan->network->nodes[last].stage.out.width;
}

const struct moe_shortlist *moe_lane_shortlist(const struct moe_lane *lane, int output)
{
    int device = lane->plan->nodes[lane->plan->network->count - 1].site.device;
    return moe_is_gpu(device) ? moe_gpu_shortlist(lane, output) : NULL;
}

int32_t moe_lane_best(struct moe_lane *lane, int output)
{
    const struct moe_shortlist *list = moe_lane_shortlist(lane, output);
    if (list)
        return list->best;
    int width = lane->plan->network->nodes[lane->plan->network->count - 1].stage.out.width;
    const float *logits = moe_lane_logits(lane, output);
    return moe_all_finite(logits, width) ? moe_index_of_largest(logits, width) : -1;
}
