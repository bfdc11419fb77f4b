/* A buffer set: its buffers, the tasks of its batch, and their results. */
#include <string.h>

#include "runtime/cluster/cluster.h"
#include "runtime/core/dispatch.h"
#include "runtime/core/pager.h"
#include "runtime/cpu/follow_on.h"
#include "runtime/cpu/parking.h"
#include "runtime/gpu/gpu.h"
#include "runtime/private.h"

/* A first guess, until a slice has been timed. */
static const double multiply_adds_a_worker_second = 20e9;

static bool add_buffers(struct moe_buffer_set *set, struct moe_error *error)
{
    struct moe_runtime *runtime = set->runtime;
    const struct moe_plan *plan = set->plan;
    struct moe_buffer batch = {.bytes = moe_largest_batch_bytes(&plan->limits),
                               .writer = MOE_HOST,
                               .holders = 1U << MOE_HOST};
    for (int i = 0; i < plan->network->count; i++)
        batch.holders |= 1U << plan->nodes[i].device.id;
    if (!(set->buffers = moe_new(&runtime->arena, struct moe_data *, plan->buffer_count, error)) ||
        !(set->batch = moe_data_add_batch(runtime, batch, error)))
        return false;
    for (int i = 0; i < plan->buffer_count; i++)
        if (plan->buffers[i].bytes &&
            !(set->buffers[i] = moe_data_add(runtime, plan->buffers[i], false, error)))
            return false;
    return plan->schedule.overlap || (set->serial = moe_data_add_order(runtime, error));
}

static bool add_faults(struct moe_buffer_set *set, struct moe_error *error)
{
    struct moe_runtime *runtime = set->runtime;
    size_t segments = set->plan->limits.sequences, bytes = segments * set->plan->network->count;
    set->faults = moe_shared_memory(runtime, bytes, error);
    if (set->faults)
        memset(set->faults, 0, bytes);
    return set->faults &&
           (set->first_faults = moe_new(&runtime->arena, struct moe_fault, segments, error));
}

struct moe_buffer_set *moe_buffer_set_open(struct moe_runtime *runtime, const struct moe_plan *plan,
                                           struct moe_error *error)
{
    struct moe_buffer_set *set = moe_new(&runtime->arena, struct moe_buffer_set, 1, error);
    struct moe_buffer_set_progress *progress =
        moe_new(&runtime->arena, struct moe_buffer_set_progress, 1, error);
    if (!set || !progress)
        return NULL;
    *set = (struct moe_buffer_set){
        .runtime = runtime, .plan = plan, .progress = progress, .next = runtime->buffer_sets};
    runtime->buffer_sets = set;
    progress->set = set;
    progress->seconds_a_multiply_add =
        1 / (multiply_adds_a_worker_second * moe_max(runtime->config->settings.options.workers, 1));
    bool ok =
        add_buffers(set, error) && add_faults(set, error) && moe_follow_on_open_set(set, error) &&
        moe_dispatch_open_set(set, error) &&
        (!runtime->recorder || moe_buffer_set_is_mtp(set) || moe_recorder_open_set(set, error)) &&
        (!moe_on_gpu(runtime) || moe_gpu_set_open(set, error));
    return ok ? set : NULL;
}

void moe_buffer_set_abandon(struct moe_buffer_set *set)
{
    moe_buffer_set_fail(set, &(struct moe_error){.message = "the batch was abandoned"});
}

/* ---- Submitting ---- */

static void count_ended(void *argument)
{
    struct moe_buffer_set *set = argument;
    if (++set->progress->ended == set->progress->awaited)
        sem_post(&set->runtime->news);
}

static bool submit_task(struct moe_buffer_set *set, struct starpu_task *task)
{
    if (task) {
        task->callback_func = count_ended;
        task->callback_arg = set;
    }
    bool submitted = moe_task_submit(set, task);
    set->progress->submitted += submitted;
    return submitted;
}

/* For an op that has no code: the host itself copies in the batch's rows of its tensor. */
static void copy_host_input(struct moe_buffer_set *set, const struct moe_call *call)
{
    const struct moe_batch *batch = moe_buffer_set_batch(set);
    const struct moe_tensor *tensor = &moe_call_node(call)->stage.weights->matrix;
    const struct moe_data *data = moe_buffer_set_result(set, call->node);
    float *out = moe_data_acquire(data, STARPU_W);
    for (int row = 0; row < call->rows; row++) {
        int token =
            batch->rows[moe_batch_row(batch, moe_plan_has_only_outputs(set->plan, call->node), row)]
                .token;
        moe_tensor_read(tensor, token, 0, tensor->columns, out + (size_t)row * tensor->columns);
    }
    moe_plan_copy_outputs(set->plan, call->node, batch, out);
    moe_data_release(data);
}

/* Waits for a stage, whose buffer a later layer would use again. For a buffer that only a GPU
 * holds, StarPU makes the host's copy. */
static void report_result(struct moe_buffer_set *set, const struct moe_call *call)
{
    const struct moe_settings *settings = &set->runtime->config->settings;
    const struct moe_data *data = moe_buffer_set_result(set, call->node);
    moe_data_acquire(data, STARPU_R);
    struct moe_result result = {.node = moe_call_node(call),
                                .value =
                                    starpu_data_handle_to_pointer(data->handle, STARPU_MAIN_RAM),
                                .limits = &set->plan->limits,
                                .first_row = moe_buffer_set_batch(set)->rows->position,
                                .rows = call->rows};
    struct moe_error error;
    if (!set->failed && !settings->on_result(result, settings->user, &error))
        moe_buffer_set_fail(set, &error);
    moe_data_release(data);
}

static void submit_run(struct moe_buffer_set *set, const struct moe_run *run)
{
    const struct moe_batch *batch = moe_buffer_set_batch(set);
    struct moe_call call = {.set = set,
                            .run = run,
                            .node = run->first,
                            .position = set->progress->position,
                            .batch = set->number};
    bool runs = false;
    for (int i = run->first; i < run->end; i++) {
        const struct moe_node *node = &set->plan->network->nodes[i];
        call.rows = moe_max(call.rows, moe_node_rows(node, batch->count, batch->output_count));
        runs |= moe_node_runs(node, batch->output_count);
    }
    if (!runs)
        return;
    if (run->kind == MOE_HOST_INPUT) {
        copy_host_input(set, &call);
    } else if (run->kind == MOE_HOST_ROUTED) {
        struct starpu_task *tasks[MOE_DISPATCH_TASKS];
        for (int i = 0, count = moe_dispatch_create(call, tasks); i < count; i++)
            submit_task(set, tasks[i]);
    } else {
        struct starpu_task *task = moe_task_create(call);
        if (submit_task(set, task))
            moe_follow_on_list(set, run, task);
    }
    if (set->runtime->config->settings.on_result)
        report_result(set, &call);
}

static bool any_is_running(const struct moe_runtime *runtime)
{
    const struct moe_buffer_set *set = runtime->buffer_sets;
    while (set && !moe_buffer_set_is_running(set))
        set = set->next;
    return set != NULL;
}

/* If the last task ends before `awaited` is set, the host finds that out before it sleeps. */
void moe_buffer_set_advance(struct moe_buffer_set *set, const struct moe_run *end)
{
    struct moe_buffer_set_progress *progress = set->progress;
    moe_runtime_wake(set->runtime);
    if (set->is_recorded)
        moe_recorder_enter_phase(set);
    moe_parking_update(set, any_is_running(set->runtime));
    moe_follow_on_clear(set);
    for (; progress->next_run < end; progress->next_run++)
        submit_run(set, progress->next_run);
    progress->awaited = progress->submitted;
}

/* Puts the buffer set in line for its next stretch. The stretch begins at `first`, or just after it
 * if `first` is on other ranks. */
static void begin_stretch(struct moe_buffer_set *set, const struct moe_run *first)
{
    struct moe_buffer_set_progress *progress = set->progress;
    const struct moe_run *end = progress->next_run = first + (first->kind == MOE_ELSEWHERE);
    while (end < set->plan->runs + set->plan->run_count && end->kind != MOE_ELSEWHERE)
        end++;
    progress->stretch_end = end;
    moe_turns_add(set);
}

static int mean_position(const struct moe_batch *batch)
{
    int64_t sum = 0;
    for (int row = 0; row < batch->count; row++)
        sum += batch->rows[row].position;
    return (int)(sum / batch->count);
}

void moe_buffer_set_begin(struct moe_buffer_set *set, const struct moe_batch *batch)
{
    struct moe_buffer_set_progress *progress = set->progress;
    moe_runtime_wake(set->runtime);
    set->runtime->drained = false;
    set->failed = false;
    moe_data_write_batch(set->batch, batch);
    progress->position = mean_position(batch);
    progress->submitted = 0;
    progress->ended = 0;
    progress->awaited = 0;
    progress->in_slice = false;
    begin_stretch(set, set->plan->runs);
}

void moe_buffer_set_submit(struct moe_buffer_set *set, const struct moe_batch *batch,
                           struct moe_batch_label label)
{
    /* Records are found by their batch's number, so an MTP head's steps, which have none, take
     * none. */
    set->number = moe_buffer_set_is_mtp(set) ? set->runtime->batches : set->runtime->batches++;
    set->follows = label.follows;
    for (int segment = 0; segment < batch->segments; segment++)
        set->first_faults[segment] = (struct moe_fault){.node = MOE_NO_FAULT};
    moe_buffer_set_begin(set, batch);
    if (set->is_recorded)
        moe_recorder_begin_batch(set, label.requests);
}

/* The output takes no turn: it is short, and frees a buffer set. */
void moe_buffer_set_come_back(struct moe_buffer_set *set)
{
    begin_stretch(set, set->progress->stretch_end);
    moe_buffer_set_advance(set, set->progress->stretch_end);
}

/* ---- Results ---- */

bool moe_buffer_set_is_done(const struct moe_buffer_set *set)
{
    return set->progress->state == MOE_SET_DONE;
}

double moe_buffer_set_progress(const struct moe_buffer_set *set)
{
    const struct moe_buffer_set_progress *progress = set->progress;
    double submitted = (double)(progress->next_run - set->plan->runs) / set->plan->run_count;
    return submitted * progress->ended / (progress->submitted + 1);
}

/* Leaves the buffer set's flags clear for its next batch. */
static void gather_faults(struct moe_buffer_set *set)
{
    size_t segments = set->plan->limits.sequences;
    uint8_t *end = set->faults + segments * set->plan->network->count;
    for (uint8_t *flag = set->faults; (flag = memchr(flag, 1, end - flag)); *flag++ = 0) {
        size_t index = flag - set->faults;
        struct moe_fault *first = &set->first_faults[index % segments];
        if (first->node == MOE_NO_FAULT &&
            !set->plan->network->nodes[index / segments].writes_mtp_cache)
            *first = (struct moe_fault){.node = (int32_t)(index / segments),
                                        .rank = set->runtime->config->machine.ranks.own};
    }
}

bool moe_runtime_check_model(const struct moe_runtime *runtime, struct moe_error *error)
{
    if (!runtime->model_changed)
        return moe_file_check_unchanged(runtime->config->network->model, error);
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

bool moe_buffer_set_end_stretch(struct moe_buffer_set *set, struct moe_error *error)
{
    gather_faults(set);
    if (!moe_pager_check(set->runtime, error))
        moe_buffer_set_fail(set, error);
    if (moe_on_gpu(set->runtime) && !moe_gpu_set_end(set, error))
        moe_buffer_set_fail(set, error);
    if (!moe_runtime_check_model(set->runtime, error)) {
        moe_runtime_note_change(set->runtime, error);
        moe_buffer_set_fail(set, error);
        return false;
    }
    if (!set->failed)
        return true;
    *error = set->failure;
    return false;
}

bool moe_buffer_set_collect(struct moe_buffer_set *set, struct moe_error *error)
{
    set->progress->state = MOE_SET_FREE;
    if (!moe_buffer_set_end_stretch(set, error))
        return false;
    if (set->is_recorded)
        moe_recorder_end_batch(set);
    return true;
}

bool moe_buffer_set_check_segment(const struct moe_buffer_set *set, int segment,
                                  struct moe_error *error)
{
    struct moe_fault fault = set->first_faults[segment];
    if (fault.node == MOE_NO_FAULT)
        return true;
    const struct moe_node *node = &set->plan->network->nodes[fault.node];
    moe_error_set(error, false, "%s", node->source->op->fault);
    moe_node_blame(node, error);
    if (moe_has_pipeline(set->runtime))
        moe_cluster_blame(set->runtime->config->model->cluster, fault.rank, error);
    return false;
}

const float *moe_buffer_set_logits(struct moe_buffer_set *set, int output)
{
    int last = set->plan->network->count - 1;
    const struct moe_data *data = moe_buffer_set_result(set, last);
    if (moe_is_gpu(set->plan->nodes[last].device.id)) {
        moe_runtime_wake(set->runtime);
        moe_data_acquire(data, STARPU_R);
        moe_data_release(data);
    }
    const char *outputs =
        (const char *)data->memory[MOE_HOST] + moe_plan_output_offset(set->plan, last);
    return (const float *)outputs +
           (size_t)output * set->plan->network->nodes[last].stage.out.width;
}

const struct moe_candidates *moe_buffer_set_candidates(const struct moe_buffer_set *set, int output)
{
    int device = set->plan->nodes[set->plan->network->count - 1].device.id;
    return moe_is_gpu(device) ? moe_gpu_candidates(set, output) : NULL;
}

int32_t moe_buffer_set_best(struct moe_buffer_set *set, int output)
{
    const struct moe_candidates *list = moe_buffer_set_candidates(set, output);
    if (list)
        return list->best;
    int width = set->plan->network->nodes[set->plan->network->count - 1].stage.out.width;
    const float *logits = moe_buffer_set_logits(set, output);
    return moe_all_finite(logits, width) ? moe_index_of_largest(logits, width) : -1;
}
