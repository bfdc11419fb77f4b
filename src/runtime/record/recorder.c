#include "runtime/record/recorder.h"

#include <string.h>

#include "runtime/core/data.h"
#include "runtime/core/scheduler.h"
#include "runtime/record/private.h"

static const char *const *name_workers(struct moe_runtime *runtime, int count,
                                       struct moe_error *error)
{
    struct moe_arena *arena = &runtime->arena;
    const char **names = moe_new(arena, const char *, count, error);
    for (int i = 0, numbers[MOE_QUEUES] = {0}; names && i < count; i++) {
        if (i == (int)starpu_worker_get_count()) {
            names[i] = "disk";
            continue;
        }
        int queue = moe_scheduler_queue(i), device = moe_queue_device(queue);
        char gpu[16] = "GPU";
        if (runtime->config->placement.gpu_count > 1)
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
    /* With an expert cache in RAM, the disk counts as one more worker. */
    int workers = (int)starpu_worker_get_count() + (runtime->config->memory.slots > 0);
    int *sharers = moe_new(arena, int, workers, error);
    for (int i = 0; sharers && i < (int)starpu_worker_get_count(); i++)
        sharers[i] =
            starpu_worker_get_type(i) == STARPU_CPU_WORKER ? (int)starpu_cpu_worker_get_count() : 0;
    const struct moe_activity **activities =
        moe_arena_array(arena, MOE_MAX_OPS, sizeof(void *), error);
    if (!activities)
        return false;
    recorder->log_count = workers + 1;
    const struct moe_settings *settings = &runtime->config->settings;
    if (settings->trace_seconds > 0)
        recorder->keeps_for = (int64_t)fmin(1e9 * settings->trace_seconds + 1, 1e18);
    recorder->keeps = settings->trace != NULL;
    recorder->records = (struct moe_records){
        .activities = activities,
        .activity_count = moe_list_activities(activities),
        .stages = moe_list_stage_facts(runtime, error),
        .stage_count = runtime->config->network->count,
        .workers = name_workers(runtime, workers, error),
        .worker_count = workers,
        .sharers = sharers,
    };
    size_t log_bytes = recorder->log_count * sizeof *recorder->logs;
    if ((recorder->logs = aligned_alloc(MOE_CACHE_LINE, log_bytes)))
        memset(recorder->logs, 0, log_bytes);
    if (!recorder->records.stages || !recorder->records.workers || !sharers || !recorder->logs)
        return moe_fail(error, "out of memory");
    runtime->logs = recorder->logs;
    runtime->host_log = &recorder->logs[workers];
    runtime->facts = recorder->records.stages;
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

bool moe_recorder_open_set(struct moe_buffer_set *set, struct moe_error *error)
{
    const struct moe_plan *plan = set->plan;
    struct moe_runtime *runtime = set->runtime;
    set->is_recorded = true;
    if (!(set->routes =
              moe_new(&runtime->arena, struct moe_assignment *, plan->network->count, error)))
        return false;
    for (int i = 0; runtime->recorder->keeps && i < plan->network->count; i++) {
        struct moe_shape shape = plan->network->nodes[i].stage.out;
        if (shape.kind != MOE_ROUTING || plan->nodes[i].device.elsewhere)
            continue;
        size_t bytes = moe_value_bytes(shape, &plan->limits, plan->limits.rows);
        if (!(set->routes[i] = moe_shared_memory(runtime, bytes, error)))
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
        struct moe_assignment choice = set->routes[index][i];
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
        if (set->routes[i])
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
    for (struct moe_task_log *log = recorder->logs; log < recorder->logs + recorder->log_count;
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
