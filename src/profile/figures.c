#include "profile/figures.h"

#include <string.h>

#include "base/arith.h"

static const struct moe_activity rest = {.rows = {"the rest"}, .colour = "#8c8c8c"};

/* A stage of the batch in hand. */
struct moe_path_step {
    int row; /* of the profile, for its first substage */
    int64_t start, end, worked[MOE_SUBSTAGES];
    int64_t longest; /* the longest path that ends with this stage */
    int previous;    /* on that path, or -1 */
};

/* Tasks in order of their starts. */
struct tasks {
    const struct moe_task_record *first, *end;
};

static double seconds(int64_t nanoseconds)
{
    return 1e-9 * (double)nanoseconds;
}

static const struct moe_activity *activity_of(const struct moe_stage_facts *stage)
{
    return stage->activity ? stage->activity : &rest;
}

static int count_substages(const struct moe_activity *activity)
{
    int count = 1;
    while (count < MOE_SUBSTAGES && activity->rows[count])
        count++;
    return count;
}

static void add_rows(struct moe_figures *figures, const struct moe_activity *activity)
{
    for (int i = 0; i < figures->records->stage_count; i++)
        if (activity_of(&figures->records->stages[i]) == activity)
            figures->path[i].row = figures->row_count;
    for (int substage = 0; substage < count_substages(activity); substage++)
        figures->rows[figures->row_count++].name = activity->rows[substage];
}

bool moe_figures_init(struct moe_figures *figures, const struct moe_records *records,
                      struct moe_arena *arena, struct moe_error *error)
{
    *figures = (struct moe_figures){.records = records};
    figures->worked = moe_new(arena, double, records->worker_count, error);
    figures->idle = moe_new(arena, double, records->worker_count, error);
    figures->path = moe_new(arena, struct moe_path_step, records->stage_count, error);
    int most_rows = (records->activity_count + 1) * MOE_SUBSTAGES;
    figures->rows = moe_new(arena, struct moe_stage_figures, most_rows, error);
    figures->summed_rows = moe_new(arena, struct moe_stage_figures, most_rows, error);
    if (!figures->worked || !figures->idle || !figures->path || !figures->rows ||
        !figures->summed_rows)
        return false;
    for (int i = 0; i < records->activity_count; i++)
        add_rows(figures, records->activities[i]);
    add_rows(figures, &rest);
    return true;
}

void moe_figures_free(struct moe_figures *figures)
{
    free(figures->gaps.items);
}

void moe_figures_clear(struct moe_figures *figures)
{
    figures->totals = (struct moe_profile){0};
    for (int i = 0; i < figures->row_count; i++)
        figures->rows[i] = (struct moe_stage_figures){.name = figures->rows[i].name};
    figures->gaps.count = 0;
    memset(figures->worked, 0, figures->records->worker_count * sizeof *figures->worked);
}

/* A batch's transfers come last. */
static int by_batch_layer_and_start(const void *left, const void *right, void *context)
{
    const struct moe_task_record *a = left, *b = right;
    const struct moe_stage_facts *stages = context;
    if (a->batch != b->batch)
        return a->batch - b->batch;
    if (!a->transfer.bytes != !b->transfer.bytes)
        return a->transfer.bytes ? 1 : -1;
    if (stages[a->stage].layer != stages[b->stage].layer)
        return stages[a->stage].layer - stages[b->stage].layer;
    return (a->start > b->start) - (a->start < b->start);
}

void moe_records_sort(struct moe_records *records, struct moe_period period)
{
    if (records->tasks.count > period.first_task)
        qsort_r(records->tasks.items + period.first_task, records->tasks.count - period.first_task,
                sizeof *records->tasks.items, by_batch_layer_and_start, (void *)records->stages);
}

/* The time in which at least one task runs, of the branches that have a bit in `branches`. */
static int64_t covered(const struct moe_figures *figures, struct tasks tasks, unsigned branches)
{
    int64_t total = 0, reached = INT64_MIN;
    for (const struct moe_task_record *task = tasks.first; task < tasks.end; task++)
        if (branches >> activity_of(&figures->records->stages[task->stage])->branch & 1 &&
            task->end > reached) {
            total += task->end - (task->start > reached ? task->start : reached);
            reached = task->end;
        }
    return total;
}

/* Returns the layer's end. */
static int64_t add_layer(struct moe_figures *figures, struct tasks tasks)
{
    struct moe_profile *totals = &figures->totals;
    int64_t end = INT64_MIN;
    for (const struct moe_task_record *task = tasks.first; task < tasks.end; task++)
        end = task->end > end ? task->end : end;
    totals->inner_gap_seconds += seconds(end - tasks.first->start - covered(figures, tasks, ~0U));
    int64_t routed = covered(figures, tasks, 1U << MOE_ROUTED_BRANCH);
    int64_t shared = covered(figures, tasks, 1U << MOE_SHARED_BRANCH);
    int64_t together = routed + shared -
                       covered(figures, tasks, 1U << MOE_ROUTED_BRANCH | 1U << MOE_SHARED_BRANCH);
    totals->overlap_seconds += seconds(together);
    totals->expert_layers += routed > 0 && shared > 0;
    totals->overlapped_layers += together > 0;
    return end;
}

static bool add_layers(struct moe_figures *figures, struct tasks batch)
{
    const struct moe_stage_facts *stages = figures->records->stages;
    int previous = -1;
    int64_t previous_end = 0;
    for (struct tasks tasks = {.first = batch.first, .end = batch.first}; tasks.end < batch.end;) {
        tasks.first = tasks.end;
        int layer = stages[tasks.first->stage].layer;
        while (tasks.end < batch.end && stages[tasks.end->stage].layer == layer)
            tasks.end++;
        if (layer < 0)
            continue;
        float gap = (float)fmax(seconds(tasks.first->start - previous_end), 0);
        if (previous >= 0 && !moe_append(&figures->gaps, gap))
            return false;
        previous = layer;
        previous_end = add_layer(figures, tasks);
    }
    return true;
}

static void add_tasks(struct moe_figures *figures, struct tasks tasks)
{
    const struct moe_records *records = figures->records;
    for (int i = 0; i < records->stage_count; i++)
        figures->path[i] = (struct moe_path_step){
            .row = figures->path[i].row, .start = INT64_MAX, .end = INT64_MIN};
    for (const struct moe_task_record *task = tasks.first; task < tasks.end; task++) {
        struct moe_path_step *step = &figures->path[task->stage];
        step->start = task->start < step->start ? task->start : step->start;
        step->end = task->end > step->end ? task->end : step->end;
        int substages = count_substages(activity_of(&records->stages[task->stage]));
        for (int substage = 0; substage < substages; substage++) {
            double worked = seconds(task->worked[substage]);
            step->worked[substage] += task->worked[substage];
            figures->rows[step->row + substage].seconds +=
                worked / moe_max(records->sharers[task->worker], 1);
        }
    }
}

static int64_t span_of(const struct moe_path_step *step)
{
    return step->end > step->start ? step->end - step->start : 0;
}

/* A stage's span is shared among its substages as its work is. */
static void add_critical_path(struct moe_figures *figures)
{
    struct moe_path_step *path = figures->path;
    int last = 0;
    for (int i = 0; i < figures->records->stage_count; i++) {
        const struct moe_stage_facts *stage = &figures->records->stages[i];
        path[i].previous = -1;
        for (const int *edge = stage->edges; edge < stage->edges + stage->edge_count; edge++)
            if (*edge >= 0 && path[*edge].longest > path[i].longest) {
                path[i].longest = path[*edge].longest;
                path[i].previous = *edge;
            }
        path[i].longest += span_of(&path[i]);
        last = path[i].longest >= path[last].longest ? i : last;
    }
    figures->totals.critical_seconds += seconds(path[last].longest);
    for (; last >= 0; last = path[last].previous) {
        const struct moe_path_step *step = &path[last];
        int64_t worked = 0;
        for (int substage = 0; substage < MOE_SUBSTAGES; substage++)
            worked += step->worked[substage];
        int substages = count_substages(activity_of(&figures->records->stages[last]));
        for (int substage = 0; worked && substage < substages; substage++)
            figures->rows[step->row + substage].critical_seconds +=
                seconds(span_of(step)) * (double)step->worked[substage] / (double)worked;
    }
}

/* The weights that `count` rows read, over those of one. Rows are taken to choose their experts
 * evenly and independently. */
static double rows_worth(const struct moe_stage_facts *stage, int count)
{
    double share = stage->expert_share;
    return share > 0 && count > 1 ? (1 - pow(1 - share, count)) / share : 1;
}

static void add_work(struct moe_figures *figures, const struct moe_batch_record *batch)
{
    for (int i = 0; i < figures->records->stage_count; i++) {
        const struct moe_stage_facts *stage = &figures->records->stages[i];
        struct moe_stage_figures *row = &figures->rows[figures->path[i].row];
        int count = stage->all_rows ? batch->rows : batch->output_count;
        if (count == 0 || span_of(&figures->path[i]) == 0)
            continue;
        row->multiply_adds += count * batch->position * stage->multiply_adds_a_position;
        if (batch->phase == MOE_DECODE)
            row->bytes += count * batch->position * stage->bytes_a_position;
        for (int substage = 0; substage < count_substages(activity_of(stage)); substage++) {
            row[substage].multiply_adds += count * stage->multiply_adds[batch->phase][substage];
            row[substage].bytes +=
                batch->phase == MOE_DECODE ? rows_worth(stage, count) * stage->bytes[substage] : 0;
        }
    }
}

bool moe_figures_add(struct moe_figures *const of_phase[MOE_PHASES], struct moe_period period)
{
    const struct moe_records *records = of_phase[0]->records;
    size_t next = period.first_task;
    for (int phase = 0; phase < MOE_PHASES; phase++)
        of_phase[phase]->totals.seconds += seconds(period.nanoseconds[phase]);
    for (size_t i = period.first_batch; i < records->batches.count; i++) {
        const struct moe_batch_record *batch = &records->batches.items[i];
        struct moe_figures *figures = of_phase[batch->phase];
        struct tasks tasks = {.first = records->tasks.items + next,
                              .end = records->tasks.items + next};
        for (; next < records->tasks.count && records->tasks.items[next].batch == batch->number;
             next++) {
            const struct moe_task_record *task = &records->tasks.items[next];
            tasks.end += !task->transfer.bytes;
            for (int substage = 0; substage < MOE_SUBSTAGES; substage++)
                figures->worked[task->worker] += seconds(task->worked[substage]);
        }
        if (tasks.end == tasks.first)
            continue;
        figures->totals.batches++;
        figures->totals.tokens += batch->rows;
        add_tasks(figures, tasks);
        add_critical_path(figures);
        add_work(figures, batch);
        if (!add_layers(figures, tasks))
            return false;
    }
    return true;
}

static int rising(const void *left, const void *right)
{
    float a = *(const float *)left, b = *(const float *)right;
    return (a > b) - (a < b);
}

struct moe_profile moe_figures_sum_up(struct moe_figures *figures)
{
    struct moe_profile profile = figures->totals;
    double wall = profile.seconds > 0 ? profile.seconds : INFINITY;
    for (int i = 0; i < figures->row_count; i++) {
        figures->summed_rows[i] = figures->rows[i];
        figures->summed_rows[i].share = figures->rows[i].seconds / wall;
    }
    profile.stages = figures->summed_rows;
    profile.stage_count = figures->row_count;
    float *gaps = figures->gaps.items;
    profile.gaps = figures->gaps.count;
    if (profile.gaps) {
        qsort(gaps, profile.gaps, sizeof *gaps, rising);
        profile.median_gap_seconds = (gaps[(profile.gaps - 1) / 2] + gaps[profile.gaps / 2]) / 2;
    }
    for (size_t i = 0; i < profile.gaps; i++)
        profile.total_gap_seconds += gaps[i];
    profile.worker_count = figures->records->worker_count;
    profile.workers = figures->records->workers;
    profile.idle = figures->idle;
    for (int i = 0; i < profile.worker_count; i++)
        figures->idle[i] = fmax(1 - figures->worked[i] / wall, 0);
    return profile;
}

const char *moe_stage_colour(const struct moe_stage_facts *stage)
{
    return activity_of(stage)->colour;
}
