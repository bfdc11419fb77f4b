#include "runtime/record/recorder.h"

#include <string.h>

#include "runtime/core/scheduler.h"
#include "runtime/gpu/gpu.h"
#include "runtime/record/private.h"

struct moe_buffer_set_record {
    struct moe_choice **routes; /* for each node: a copy of a router's result, if traces are kept */
};

void moe_stopwatch_start(struct moe_stopwatch *watch)
{
    if (!watch->recorder)
        return;
    memset(watch->task.worked, 0, sizeof watch->task.worked);
    watch->task.worker = starpu_worker_get_id();
    watch->task.start = watch->since = moe_nanoseconds();
}

void moe_stopwatch_lap(struct moe_stopwatch *watch, bool worked)
{
    if (!watch->recorder)
        return;
    int64_t now = moe_nanoseconds();
    watch->task.worked[watch->substage] += worked ? now - watch->since : 0;
    watch->task.end = watch->since = now;
}

void moe_stopwatch_log(const struct moe_stopwatch *watch)
{
    if (!watch->recorder)
        return;
    struct moe_worker_log *log = &watch->recorder->logs[watch->task.worker];
    log->incomplete |= !moe_append(&log->tasks, watch->task);
}

void moe_stopwatch_end(struct moe_stopwatch *watch)
{
    moe_stopwatch_lap(watch, true);
    moe_stopwatch_log(watch);
}

void moe_recorder_add(struct moe_recorder *recorder, struct moe_task_record task)
{
    recorder->incomplete |= !moe_append(&recorder->records.tasks, task);
}

static const char *const *name_workers(struct moe_runtime *runtime, int count,
                                       struct moe_error *error)
{
    struct moe_arena *arena = &runtime->arena;
    const char **names = moe_new(arena, const char *, count, error);
    for (int i = 0, numbers[MOE_QUEUES] = {0}; names && i < count; i++) {
        int queue = moe_scheduler_queue(i), device = moe_queue_device(queue);
        char gpu[16] = "GPU";
        if (runtime->setup.placement->gpu_count > 1)
            snprintf(gpu, sizeof gpu, "GPU %d", device - MOE_FIRST_GPU);
        if (device == MOE_HOST)
            names[i] = moe_arena_format(arena, error, "CPU %d", numbers[queue]++);
        else if (queue == moe_queue_of(device, MOE_COMPUTING))
            names[i] = moe_arena_format(arena, error, "%s stream %d", gpu, numbers[queue]++);
        else
            names[i] = moe_arena_format(arena, error, "%s uploads", gpu);
        if (!names[i])
            return NULL;
    }
    return names;
}

bool moe_recorder_open(struct moe_runtime *runtime, struct moe_error *error)
{
    struct moe_arena *arena = &runtime->arena;
    struct moe_recorder *recorder = runtime->recorder =
        moe_new(arena, struct moe_recorder, 1, error);
    if (!recorder)
        return false;
    int workers = (int)starpu_worker_get_count();
    int *sharers = moe_new(arena, int, workers, error);
    for (int i = 0; sharers && i < workers; i++)
        sharers[i] =
            starpu_worker_get_type(i) == STARPU_CPU_WORKER ? (int)starpu_cpu_worker_get_count() : 0;
    const struct moe_activity **activities =
        moe_arena_array(arena, MOE_MAX_OPS, sizeof(void *), error);
    if (!activities)
        return false;
    recorder->log_count = workers;
    recorder->keeps = runtime->setup.options->trace != NULL;
    recorder->records = (struct moe_records){
        .activities = activities,
        .activity_count = moe_list_activities(activities),
        .stages = moe_list_stage_facts(runtime, error),
        .stage_count = runtime->setup.plan->network->count,
        .workers = name_workers(runtime, workers, error),
        .worker_count = workers,
        .sharers = sharers,
    };
    recorder->logs = aligned_alloc(MOE_CACHE_LINE, workers * sizeof *recorder->logs);
    if (recorder->logs)
        memset(recorder->logs, 0, workers * sizeof *recorder->logs);
    if (!recorder->records.stages || !recorder->records.workers || !sharers || !recorder->logs)
        return moe_fail(error, "out of memory");
    return moe_recorder_begin_figures(recorder, arena, error);
}

bool moe_recorder_begin_figures(struct moe_recorder *recorder, struct moe_arena *arena,
                                struct moe_error *error)
{
    for (int phase = 0; phase < MOE_PHASES; phase++)
        if (!moe_figures_init(&recorder->recent[phase], &recorder->records, arena, error) ||
            !moe_figures_init(&recorder->whole[phase], &recorder->records, arena, error))
            return false;
    return true;
}

void moe_recorder_close(struct moe_recorder *recorder)
{
    if (!recorder)
        return;
    for (int i = 0; recorder->logs && i < recorder->log_count; i++)
        free(recorder->logs[i].tasks.items);
    for (int phase = 0; phase < MOE_PHASES; phase++) {
        moe_figures_free(&recorder->recent[phase]);
        moe_figures_free(&recorder->whole[phase]);
    }
    free(recorder->logs);
    free(recorder->records.tasks.items);
    free(recorder->records.batches.items);
    free(recorder->records.segments.items);
    free(recorder->records.routes.items);
}

void moe_recorder_limit(struct moe_recorder *recorder, double seconds)
{
    recorder->keeps_for = (int64_t)fmin(1e9 * seconds + 1, 1e18);
}

bool moe_recorder_open_set(struct moe_buffer_set *set, struct moe_error *error)
{
    const struct moe_plan *plan = set->plan;
    struct moe_runtime *runtime = set->runtime;
    struct moe_buffer_set_record *record = set->record =
        moe_new(&runtime->arena, struct moe_buffer_set_record, 1, error);
    if (!record)
        return false;
    record->routes = moe_new(&runtime->arena, struct moe_choice *, plan->network->count, error);
    if (!record->routes)
        return false;
    for (int i = 0; runtime->recorder->keeps && i < plan->network->count; i++) {
        struct moe_shape shape = plan->network->nodes[i].stage.out;
        if (shape.kind != MOE_ROUTING || plan->nodes[i].device.elsewhere)
            continue;
        size_t bytes = moe_value_bytes(shape, &plan->limits, plan->limits.rows);
        record->routes[i] = moe_on_gpu(runtime) ? moe_gpu_pin(runtime, bytes, error)
                                                : moe_arena_array(&runtime->arena, 1, bytes, error);
        if (!record->routes[i])
            return false;
    }
    return true;
}

void moe_recorder_begin_batch(struct moe_buffer_set *set, const int *requests)
{
    struct moe_recorder *recorder = set->runtime->recorder;
    struct moe_records *records = &recorder->records;
    const struct moe_batch *batch = moe_buffer_set_batch(set);
    struct moe_batch_record record = {.number = set->number,
                                      .phase = moe_buffer_set_phase(set),
                                      .rows = batch->count,
                                      .output_count = batch->output_count,
                                      .first_segment = records->segments.count,
                                      .segments = batch->segments};
    for (int row = 0; row < batch->count; row++)
        record.position += (double)batch->rows[row].position / batch->count;
    recorder->incomplete |= !moe_append(&records->batches, record);
    for (int i = 0; recorder->keeps && i < batch->segments; i++) {
        struct moe_segment segment = moe_batch_segments(batch)[i];
        recorder->incomplete |=
            !moe_append(&records->segments,
                        (struct moe_segment_record){
                            requests[i], batch->rows[segment.first_row].position, segment.rows});
    }
}

/* Returns the time. */
static int64_t count_time(struct moe_recorder *recorder)
{
    int64_t now = moe_nanoseconds();
    if (recorder->since)
        recorder->period.nanoseconds[recorder->phase] += now - recorder->since;
    return now;
}

void moe_recorder_enter_phase(const struct moe_buffer_set *set)
{
    struct moe_recorder *recorder = set->runtime->recorder;
    recorder->since = count_time(recorder);
    recorder->began = recorder->began ? recorder->began : recorder->since;
    recorder->phase = moe_buffer_set_phase(set);
}

static void keep_routes(struct moe_recorder *recorder, const struct moe_buffer_set *set, int index)
{
    const struct moe_node *node = &set->plan->network->nodes[index];
    const struct moe_batch *batch = moe_buffer_set_batch(set);
    int rows = moe_node_rows(node, batch->count, batch->output_count),
        top_k = node->stage.out.top_k;
    for (int i = 0; i < rows * top_k; i++) {
        struct moe_row row = batch->rows[moe_batch_row(batch, !node->all_rows, i / top_k)];
        struct moe_choice choice = set->record->routes[index][i];
        struct moe_route_record route = {.phase = moe_buffer_set_phase(set),
                                         .position = row.position,
                                         .stage = index,
                                         .expert = choice.index,
                                         .weight = choice.weight,
                                         .batch = set->number};
        recorder->incomplete |= !moe_append(&recorder->records.routes, route);
    }
}

void moe_recorder_end_batch(struct moe_buffer_set *set)
{
    for (int i = 0; set->runtime->recorder->keeps && i < set->plan->network->count; i++)
        if (set->record->routes[i])
            keep_routes(set->runtime->recorder, set, i);
}

static bool add_figures(struct moe_figures *figures, struct moe_period period)
{
    return moe_figures_add((struct moe_figures *[]){&figures[MOE_PREFILL], &figures[MOE_DECODE]},
                           period);
}

void moe_recorder_end_period(struct moe_recorder *recorder)
{
    struct moe_records *records = &recorder->records;
    struct moe_period *period = &recorder->period;
    int64_t now = count_time(recorder);
    recorder->since = 0;
    for (struct moe_worker_log *log = recorder->logs; log < recorder->logs + recorder->log_count;
         log++) {
        recorder->incomplete |= log->incomplete;
        for (size_t i = 0; !recorder->incomplete && i < log->tasks.count; i++)
            recorder->incomplete = !moe_append(&records->tasks, log->tasks.items[i]);
        log->tasks.count = 0;
    }
    if (recorder->forwards)
        return;
    if (!recorder->incomplete) {
        moe_records_sort(records, *period);
        recorder->incomplete = !add_figures(recorder->recent, *period) ||
                               (recorder->keeps && !add_figures(recorder->whole, *period));
    }
    if (!recorder->keeps) {
        records->tasks.count = period->first_task;
        records->batches.count = period->first_batch;
        records->routes.count = recorder->kept_routes;
    }
    recorder->kept_routes = records->routes.count;
    if (recorder->keeps_for && recorder->began && now - recorder->began >= recorder->keeps_for)
        recorder->keeps = false;
    *period = (struct moe_period){.first_task = records->tasks.count,
                                  .first_batch = records->batches.count};
}

const char *moe_recorder_label(const struct moe_buffer_set *set, int node)
{
    const struct moe_stage_facts *stage = &set->runtime->recorder->records.stages[node];
    return set->plan->limits.decode && stage->step_label ? stage->step_label : stage->label;
}

void *moe_recorder_routes(const struct moe_buffer_set *set, int node)
{
    return set->record ? set->record->routes[node] : NULL;
}

bool moe_recorder_check(const struct moe_recorder *recorder, struct moe_error *error)
{
    return !recorder->incomplete ||
           moe_fail(error, "memory ran out for the records of the profile");
}

struct moe_profile moe_recorder_take_profile(struct moe_recorder *recorder, enum moe_phase phase)
{
    struct moe_profile profile = moe_figures_sum_up(&recorder->recent[phase]);
    moe_figures_clear(&recorder->recent[phase]);
    return profile;
}

struct moe_trace moe_recorder_trace(struct moe_recorder *recorder)
{
    struct moe_trace trace = {.records = &recorder->records};
    for (int phase = 0; phase < MOE_PHASES; phase++)
        trace.profiles[phase] = moe_figures_sum_up(&recorder->whole[phase]);
    return trace;
}
