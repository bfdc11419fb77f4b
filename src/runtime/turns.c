/* The line of batches on this rank, and which of their tasks are submitted next.
 *
 * A stage's task holds its worker to its end, and its helpers hold the others. So priorities alone
 * could not give a reply its share of the time. The host does that, by submitting a slice of a
 * chunk and a whole step in turn; timeshare.h has the rule. With one sequence on one rank, every
 * batch is submitted at once, unless it is to wait after every layer. */
#include "runtime/private.h"
#include "runtime/timeshare.h"

struct moe_turns {
    struct moe_runtime *runtime;
    TAILQ_HEAD(, moe_buffer_set_progress) line; /* in order of arrival */
    struct moe_timeshare share;
    int slices; /* so far */
    /* The turn that is under way: */
    enum { NO_TURN, STEP, SLICE } turn;
    bool contested;
    int64_t start;
    double multiply_adds; /* of a slice */
};

bool moe_turns_open(struct moe_runtime *runtime, struct moe_error *error)
{
    if (!(runtime->turns = moe_new(&runtime->arena, struct moe_turns, 1, error)))
        return false;
    runtime->turns->runtime = runtime;
    TAILQ_INIT(&runtime->turns->line);
    return true;
}

void moe_turns_add(struct moe_buffer_set *set)
{
    set->progress->state = MOE_SET_IN_LINE;
    TAILQ_INSERT_TAIL(&set->runtime->turns->line, set->progress, link);
}

bool moe_turns_are_over(const struct moe_turns *turns)
{
    return TAILQ_EMPTY(&turns->line);
}

static bool has_runs_left(const struct moe_buffer_set_progress *it)
{
    return it->next_run < it->stretch_end;
}

/* Counts the turn that is under way, if it has ended. Returns whether no task is running. */
static bool end_turn(struct moe_turns *turns)
{
    struct moe_buffer_set_progress *it;
    TAILQ_FOREACH (it, &turns->line, link)
        if (moe_buffer_set_is_running(it->set))
            return false;
    if (turns->turn == NO_TURN)
        return true;
    double seconds = 1e-9 * (double)(moe_nanoseconds() - turns->start);
    if (turns->turn == STEP)
        moe_timeshare_count_step(&turns->share, seconds, turns->contested);
    else
        moe_timeshare_count_slice(&turns->share, seconds, turns->contested);
    turns->turn = NO_TURN;
    TAILQ_FOREACH (it, &turns->line, link) {
        double measured = seconds / fmax(turns->multiply_adds, 1),
               *estimate = &it->seconds_a_multiply_add;
        if (!it->in_slice)
            continue;
        it->kept_pace = measured < 2 * *estimate;
        /* A slice of a few cheap stages says little. */
        *estimate += fmin(*estimate / measured, 1) * (measured - *estimate) / 4;
        it->in_slice = false;
    }
    return true;
}

struct moe_buffer_set *moe_turns_take_finished(struct moe_turns *turns)
{
    struct moe_buffer_set_progress *it;
    TAILQ_FOREACH (it, &turns->line, link)
        if (!moe_buffer_set_is_running(it->set) && (!has_runs_left(it) || it->set->failed)) {
            end_turn(turns);
            TAILQ_REMOVE(&turns->line, it, link);
            return it->set;
        }
    return NULL;
}

/* ---- Slices ---- */

/* Only the counts of `batch` are read. */
static double multiply_adds_of(const struct moe_plan *plan, const struct moe_run *run,
                               const struct moe_batch *batch, int position)
{
    double sum = 0;
    for (int i = run->first; i < run->end; i++) {
        const struct moe_node *node = &plan->network->nodes[i];
        sum += moe_node_rows(node, batch->count, batch->output_count) *
               node->source->op->cost(&node->stage, position);
    }
    return sum;
}

void moe_runtime_set_prompt_count(struct moe_runtime *runtime, int count)
{
    runtime->turns->share.prompts = count;
}

int moe_buffer_set_rows_for_a_slice(const struct moe_buffer_set *set, int position)
{
    const struct moe_plan *plan = set->plan;
    double seconds = moe_timeshare_longest_slice(&set->runtime->turns->share), costliest = 1;
    if (seconds == 0)
        return plan->limits.rows;
    for (const struct moe_run *run = plan->runs; run < plan->runs + plan->run_count; run++)
        if (run->kind != MOE_ELSEWHERE)
            costliest = fmax(
                costliest, multiply_adds_of(plan, run, &(struct moe_batch){.count = 1}, position));
    return (int)fmin(seconds / (costliest * set->progress->seconds_a_multiply_add),
                     plan->limits.rows);
}

static const struct moe_run *end_of_layer(const struct moe_buffer_set_progress *it)
{
    const struct moe_node *nodes = it->set->plan->network->nodes;
    const struct moe_run *end = it->next_run;
    while (end < it->stretch_end && nodes[end->first].layer == nodes[it->next_run->first].layer)
        end++;
    return end;
}

/* The furthest that one turn may go. */
static const struct moe_run *limit_of(const struct moe_buffer_set_progress *it)
{
    return it->set->plan->schedule.wait_each_layer ? end_of_layer(it) : it->stretch_end;
}

/* Submits the runs that fit in `seconds`, and that end by node `reach`. A slice has at most one
 * layer while the buffer set's pace is in doubt, or a bad guess could let a whole chunk through. */
static void submit_slice(struct moe_turns *turns, struct moe_buffer_set_progress *it,
                         double seconds, int reach)
{
    double room = seconds / it->seconds_a_multiply_add, taken = 0;
    const struct moe_run *end = it->next_run,
                         *limit = it->kept_pace ? limit_of(it) : end_of_layer(it);
    for (; end < limit && end->end <= reach; end++) {
        double more =
            multiply_adds_of(it->set->plan, end, moe_buffer_set_batch(it->set), it->position);
        if (!moe_slice_takes_more(room, taken, more))
            break;
        taken += more;
    }
    turns->multiply_adds += taken;
    it->in_slice = true;
    moe_buffer_set_advance(it->set, end);
}

static bool is_waiting_chunk(const struct moe_buffer_set_progress *it)
{
    return !it->set->plan->limits.decode && has_runs_left(it);
}

/* As a wavefront: none gets ahead of a chunk that it may have to wait for. */
static void slice_all_chunks(struct moe_turns *turns, double seconds)
{
    int reach = INT32_MAX;
    struct moe_buffer_set_progress *it;
    TAILQ_FOREACH (it, &turns->line, link) {
        if (is_waiting_chunk(it))
            submit_slice(turns, it, seconds, it->set->follows ? reach : INT32_MAX);
        if (is_waiting_chunk(it))
            reach = moe_min(reach, it->next_run->first);
    }
}

/* The oldest, so that it reaches the next rank soonest. Every other slice goes to any short prompt
 * behind it. */
static struct moe_buffer_set_progress *choose_chunk(struct moe_turns *turns,
                                                    struct moe_buffer_set_progress *oldest)
{
    bool may_pass = turns->slices++ % 2;
    for (struct moe_buffer_set_progress *it = oldest; may_pass && it; it = TAILQ_NEXT(it, link))
        if (is_waiting_chunk(it) && it->set->plan->schedule.small && !it->set->follows)
            return it;
    return oldest;
}

/* ---- Turns ---- */

static bool begin_shared_turn(struct moe_turns *turns)
{
    struct moe_buffer_set_progress *step = NULL, *chunk = NULL, *it;
    TAILQ_FOREACH (it, &turns->line, link) {
        struct moe_buffer_set_progress **oldest = it->set->plan->limits.decode ? &step : &chunk;
        if (!*oldest && has_runs_left(it))
            *oldest = it;
    }
    if (!step && !chunk)
        return false;
    double seconds =
        moe_timeshare_next(&turns->share, (struct moe_contenders){.step = step, .prompt = chunk});
    bool is_step = step && seconds == 0;
    turns->turn = is_step ? STEP : SLICE;
    turns->contested = step && chunk;
    turns->start = moe_nanoseconds();
    turns->multiply_adds = 0;
    if (is_step)
        moe_buffer_set_advance(step->set, limit_of(step));
    else if (step || turns->runtime->pipeline)
        submit_slice(turns, choose_chunk(turns, chunk), seconds, INT32_MAX);
    else
        slice_all_chunks(turns, seconds);
    return true;
}

/* A rank works on one batch at a time. Several at once would all end late, and leave the next rank
 * idle meanwhile. */
bool moe_turns_begin(struct moe_turns *turns)
{
    const struct moe_runtime *runtime = turns->runtime;
    const struct moe_schedule *schedule = &runtime->config->plans->schedule;
    bool one_at_a_time = schedule->layered || schedule->wait_each_layer || runtime->pipeline,
         began = false;
    if (one_at_a_time && !end_turn(turns))
        return false;
    if (schedule->layered)
        return begin_shared_turn(turns);
    struct moe_buffer_set_progress *it;
    TAILQ_FOREACH (it, &turns->line, link)
        if (has_runs_left(it) && !(began && one_at_a_time)) {
            moe_buffer_set_advance(it->set, limit_of(it));
            began = true;
        }
    return began;
}
