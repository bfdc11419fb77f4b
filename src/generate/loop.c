#include "generate/loop.h"

#include <assert.h>
#include <limits.h>

#include "generate/masks.h"
#include "generate/reply.h"
#include "generate/speculation.h"
#include "text/budget.h"

/* Each chunk reads nearly all the experts, so shorter ones would waste too much. */
enum { LEAST_CHUNK_ROWS = 128 };

/* A profile's records are summed up at each drain. After the first number of batches, the loop
 * drains as soon as none is in flight; after the second, it starts no batch until then. */
enum { BATCHES_BETWEEN_DRAINS = 256, MOST_BATCHES_BETWEEN_DRAINS = 4096 };

/* A buffer set, and the batch that it carries while it is `busy`. */
struct batch {
    struct moe_buffer_set *set;
    const struct moe_plan *plan;
    struct moe_scheduled_batch scheduled;
    bool busy;
    bool follows;            /* see moe_batch_label */
    int64_t start;           /* of a step that is timed, or else 0 */
    TAILQ_ENTRY(batch) link; /* while it is in flight */
};

struct moe_generator {
    const struct moe_config *config;
    struct moe_runtime *runtime;
    struct moe_speculator speculator;
    struct moe_queue queue;
    struct batch *batches, *batches_end; /* in the order of the plans */
    TAILQ_HEAD(, batch) in_flight;       /* oldest first */
    int busy[MOE_PHASES];                /* the number of such batches */
    struct {
        struct batch batch, *step; /* the head's own batch, and the step that waits for it */
        int index;                 /* of the drafts' token that the head is guessing */
    } head;
    int batches_since_drain;
    bool draining;                 /* no batch starts until the runtime has drained */
    atomic_bool has_cancellations; /* any thread sets it, and each round clears it */
    /* Where a batch is written for the runtime: */
    struct moe_batch *written;
    int *numbers; /* of each segment's request */
};

static enum moe_phase phase_of(const struct batch *batch)
{
    return batch->plan->limits.decode ? MOE_DECODE : MOE_PREFILL;
}

static bool open_batch(const struct moe_generator *generator, struct batch *batch,
                       const struct moe_plan *plan, struct moe_arena *arena,
                       struct moe_error *error)
{
    batch->plan = plan;
    batch->scheduled.segments =
        moe_new(arena, struct moe_scheduled_segment, generator->queue.parallel, error);
    return batch->scheduled.segments &&
           (batch->set = moe_buffer_set_open(generator->runtime, plan, error));
}

static bool open_batches(struct moe_generator *generator, struct moe_arena *arena,
                         struct moe_error *error)
{
    const struct moe_config *config = generator->config;
    const struct moe_plan *end = config->plans + config->sizes.count;
    int buffer_sets = 0;
    size_t batch_bytes = 0;
    for (const struct moe_plan *plan = config->plans; plan < end; plan++) {
        size_t bytes = moe_largest_batch_bytes(&plan->limits);
        batch_bytes = bytes > batch_bytes ? bytes : batch_bytes;
        buffer_sets += plan->schedule.buffer_sets;
    }
    if (!(generator->written = moe_arena_array(arena, 1, batch_bytes, error)) ||
        !(generator->numbers = moe_new(arena, int, generator->queue.parallel, error)) ||
        !(generator->batches = moe_new(arena, struct batch, buffer_sets, error)))
        return false;
    generator->batches_end = generator->batches;
    for (const struct moe_plan *plan = config->plans; plan < end; plan++)
        for (int i = 0; i < plan->schedule.buffer_sets; i++)
            if (!open_batch(generator, generator->batches_end++, plan, arena, error))
                return false;
    return !config->mtp_head ||
           open_batch(generator, &generator->head.batch, &config->mtp_plan, arena, error);
}

struct moe_generator *moe_generator_open(const struct moe_config *config,
                                         struct moe_runtime *runtime, struct moe_arena *arena,
                                         struct moe_error *error)
{
    struct moe_generator *generator = moe_new(arena, struct moe_generator, 1, error);
    if (!generator)
        return NULL;
    *generator = (struct moe_generator){
        .config = config, .runtime = runtime, .speculator = moe_speculator_of(config)};
    TAILQ_INIT(&generator->in_flight);
    bool ok = moe_queue_init(&generator->queue, config->sizes.layout, config->settings.parallel,
                             moe_has(config, MOE_PREFIX_CACHE), arena, error) &&
              open_batches(generator, arena, error);
    generator->queue.store.disk = moe_runtime_disk(runtime);
    return ok ? generator : NULL;
}

struct moe_queue *moe_generator_queue(struct moe_generator *generator)
{
    return &generator->queue;
}

void moe_generator_add(struct moe_generator *generator, struct moe_request_state *request)
{
    moe_queue_add(&generator->queue, request);
    moe_masks_wake_runtime(request, generator->runtime);
    if (request->cancelled)
        generator->has_cancellations = true;
}

/* ---- Requests that end early ---- */

void moe_generator_notice_cancellation(struct moe_generator *generator)
{
    generator->has_cancellations = true;
    moe_runtime_notify(generator->runtime);
}

/* A batch that serves no request any more stops where it is. */
static void abandon_unwanted_batches(struct moe_generator *generator)
{
    struct batch *batch;
    TAILQ_FOREACH (batch, &generator->in_flight, link) {
        bool wanted = false;
        for (int i = 0; i < batch->scheduled.count; i++)
            wanted |= !batch->scheduled.segments[i].request->finish;
        if (!wanted)
            moe_buffer_set_abandon(batch->set);
    }
}

/* Ends `all` requests, or else those that are cancelled. */
static void end_requests(struct moe_generator *generator, bool all, enum moe_finish finish)
{
    struct moe_request_list *lists[] = {&generator->queue.waiting, &generator->queue.running};
    for (int i = 0; i < MOE_COUNT(lists); i++)
        for (struct moe_request_state *request = TAILQ_FIRST(lists[i]), *next; request;
             request = next) {
            next = TAILQ_NEXT(request, link);
            if (request->finish || !(all || request->cancelled))
                continue;
            request->finish = finish;
            if (finish == MOE_FINISH_FAILED)
                moe_error_set(&request->error, false, "interrupted");
            moe_queue_review(&generator->queue, request);
        }
    abandon_unwanted_batches(generator);
}

void moe_generator_cancel_all(struct moe_generator *generator)
{
    end_requests(generator, true, MOE_FINISH_CANCELLED);
}

/* ---- Batches in flight ---- */

/* While a batch is in flight, grammars get the cores that have no worker, and a share of the
 * others. */
static double cores_for_grammars(const struct moe_config *config)
{
    const double share = 0.1;
    int cores = moe_machine_usable_cores(&config->machine);
    int workers = config->settings.options.workers;
    return moe_max(cores - workers, 0) + share * moe_max(workers, 1);
}

static void launch(struct moe_generator *generator, struct batch *batch, int draft_index)
{
    moe_write_batch(&batch->scheduled, draft_index, &generator->queue.store, generator->written);
    for (int i = 0; i < batch->scheduled.count; i++)
        generator->numbers[i] = batch->scheduled.segments[i].request->number;
    bool timed = moe_speculates(&generator->speculator) && generator->busy[MOE_PREFILL] == 0;
    batch->start = timed ? moe_nanoseconds() : 0;
    TAILQ_INSERT_TAIL(&generator->in_flight, batch, link);
    moe_budget_limit_cores(cores_for_grammars(generator->config));
    moe_buffer_set_submit(
        batch->set, generator->written,
        (struct moe_batch_label){.follows = batch->follows, .requests = generator->numbers});
}

/* Fails if the whole batch has. A step that had the workers to itself, from its start to its end,
 * shows the speculator what rows cost. */
static bool collect(struct moe_generator *generator, struct batch *batch, struct moe_error *failure)
{
    bool ok = moe_buffer_set_collect(batch->set, failure);
    TAILQ_REMOVE(&generator->in_flight, batch, link);
    if (TAILQ_EMPTY(&generator->in_flight))
        moe_budget_limit_cores(INFINITY);
    if (!ok || !batch->start || generator->busy[MOE_PREFILL] > 0)
        return ok;
    struct moe_step_cost *cost = &generator->speculator.cost;
    double seconds = 1e-9 * (double)(moe_nanoseconds() - batch->start);
    if (batch == &generator->head.batch)
        moe_step_cost_count_head(cost, seconds);
    else
        moe_step_cost_count(cost, batch->scheduled.rows, seconds);
    return true;
}

/* ---- The MTP head, which runs once for each token of a step's drafts, before that step ---- */

/* Launches the head for the drafts' token number `index`, or `step` once no draft needs that. */
static void launch_after_head(struct moe_generator *generator, struct batch *step, int index)
{
    struct batch *head = &generator->head.batch;
    moe_scheduled_clear(&head->scheduled);
    for (int i = 0; i < step->scheduled.count; i++) {
        struct moe_scheduled_segment segment = step->scheduled.segments[i];
        const struct moe_draft *draft = &segment.request->draft;
        segment.rows = segment.output_count = 1;
        if (draft->from_head && draft->length > index && !segment.request->finish)
            moe_scheduled_add(&head->scheduled, segment);
    }
    generator->head.step = step;
    generator->head.index = index;
    if (head->scheduled.count > 0)
        launch(generator, head, index);
    else
        launch(generator, step, MOE_NOT_HEAD);
}

/* If the head's batch has failed, the drafts keep some old tokens, which does no harm. */
static void postprocess_head(struct moe_generator *generator, struct batch *head)
{
    struct moe_error ignored;
    bool ok = collect(generator, head, &ignored);
    for (int i = 0; ok && i < head->scheduled.count; i++) {
        struct moe_request_state *request = head->scheduled.segments[i].request;
        if (!request->finish && !moe_reply_take_guess(request, generator->head.index, head->set, i))
            request->finish = MOE_FINISH_FAILED;
    }
    launch_after_head(generator, generator->head.step, generator->head.index + 1);
}

/* ---- Scheduling ---- */

/* The smallest free buffer set of a phase that has room for the rows, or else the largest. */
static struct batch *find_free(const struct moe_generator *generator, enum moe_phase phase,
                               int rows, int outputs)
{
    struct batch *found = NULL;
    for (struct batch *it = generator->batches; it < generator->batches_end; it++) {
        if (it->busy || phase_of(it) != phase)
            continue;
        found = it;
        if (rows <= it->plan->limits.rows && outputs <= it->plan->limits.outputs)
            break;
    }
    return found;
}

/* A stage cannot be cut, so one that takes too long would hold up the replies. That happens on a
 * machine that is slow at arithmetic, and for attention deep in a prompt. The chunk is then made
 * shorter. */
static int rows_for_chunk(const struct moe_generator *generator, const struct batch *batch)
{
    const struct moe_request_state *prompt = NULL, *reply = NULL, *it;
    int most = batch->plan->limits.rows;
    if (!moe_has(generator->config, MOE_FITTED_CHUNKS) || !batch->plan->schedule.layered ||
        most <= LEAST_CHUNK_ROWS)
        return most;
    TAILQ_FOREACH (it, &generator->queue.running, link) {
        if (it->phase == MOE_DECODE)
            reply = it;
        else if (!prompt || it->sequence.scheduled > prompt->sequence.scheduled)
            prompt = it;
    }
    if (!prompt || !reply)
        return most;
    return moe_max(
        moe_buffer_set_rows_for_a_slice(batch->set, prompt->sequence.scheduled + most / 2),
        LEAST_CHUNK_ROWS);
}

/* Without layered prefill, no step can pass a chunk, so the replies get their rows within it. */
static bool chunks_block_steps(const struct moe_config *config)
{
    return !moe_has(config, MOE_LAYERED_PREFILL) && config->settings.parallel > 1;
}

/* Whether one more batch of a phase may be in flight. Replies go in as many `groups` as there are
 * ranks, so that each rank has a step to work on. Where chunks block steps, the two phases together
 * have one batch for each rank. */
static bool may_start(const struct moe_generator *generator, enum moe_phase phase, int groups)
{
    const struct moe_config *config = generator->config;
    if (chunks_block_steps(config))
        return generator->busy[MOE_PREFILL] + generator->busy[MOE_DECODE] < config->ranks;
    if (phase == MOE_DECODE)
        return generator->busy[MOE_DECODE] < groups;
    /* With several sequences every free buffer set may be used, so a short prompt can pass a long
     * one. One sequence keeps to the pipeline's depth. */
    return config->settings.parallel > 1 ||
           generator->busy[MOE_PREFILL] <
               moe_largest_plan(config, MOE_PREFILL)->schedule.buffer_sets;
}

/* Chooses a batch's rows, takes their pages, and gives them the smallest buffer set that will do.
 * Returns NULL if no batch of this phase can start. */
static struct batch *schedule_batch(struct moe_generator *generator, enum moe_phase phase)
{
    const struct moe_config *config = generator->config;
    int groups = moe_min(config->ranks, config->settings.parallel);
    struct batch *largest = find_free(generator, phase, INT_MAX, INT_MAX);
    if (!largest || !may_start(generator, phase, groups))
        return NULL;
    const struct moe_plan *plan = largest->plan;
    struct moe_batch_room room = {.phase = phase,
                                  .rows = phase == MOE_PREFILL ? rows_for_chunk(generator, largest)
                                                               : plan->limits.rows,
                                  .outputs = plan->limits.outputs,
                                  .groups = groups,
                                  .whole_prompts = plan->schedule.small,
                                  .replies_ride = chunks_block_steps(config)};
    struct moe_scheduled_batch scheduled = largest->scheduled;
    if (!moe_queue_schedule(&generator->queue, room, &scheduled))
        return NULL;
    if (phase == MOE_DECODE)
        moe_add_drafts(&generator->speculator, &scheduled, room.rows, &generator->queue.store);
    struct batch *batch = find_free(generator, phase, scheduled.rows, scheduled.output_count);
    largest->scheduled = batch->scheduled; /* the two swap their lists of segments */
    batch->scheduled = scheduled;
    return batch;
}

static void start(struct moe_generator *generator, struct batch *batch)
{
    batch->follows = false;
    for (int i = 0; i < batch->scheduled.count; i++)
        batch->follows |= batch->scheduled.segments[i].request->batches > 1;
    batch->busy = true;
    generator->busy[phase_of(batch)]++;
    generator->batches_since_drain++;
    if (generator->head.batch.set && phase_of(batch) == MOE_DECODE)
        launch_after_head(generator, batch, 0);
    else
        launch(generator, batch, MOE_NOT_HEAD);
}

/* Starts all the batches that it can. Returns whether any request awaits a mask. */
static bool schedule(struct moe_generator *generator)
{
    struct moe_queue *queue = &generator->queue;
    if (moe_interrupted())
        end_requests(generator, true, MOE_FINISH_FAILED);
    if (atomic_exchange(&generator->has_cancellations, false))
        end_requests(generator, false, MOE_FINISH_CANCELLED);
    if (generator->draining)
        return false;
    moe_queue_admit(queue);
    bool awaits_masks = moe_masks_gather(&queue->running);
    moe_runtime_set_prompt_count(generator->runtime,
                                 moe_count_in_phase(&queue->running, MOE_PREFILL));
    for (int phase = 0; phase < MOE_PHASES; phase++)
        for (struct batch *batch; (batch = schedule_batch(generator, phase));)
            start(generator, batch);
    return awaits_masks;
}

/* ---- Postprocessing ---- */

static void report_progress(const struct batch *batch, struct moe_scheduled_segment segment)
{
    const struct moe_sequence *sequence = &segment.request->sequence;
    double done = sequence->computed + moe_buffer_set_progress(batch->set) * segment.rows;
    if (segment.request->generated == 0 && !segment.request->finish)
        segment.request->on_progress(segment.request, done / (double)sequence->tokens.count);
}

/* `failure` is the whole batch's, or NULL. */
static bool take_segment(struct moe_generator *generator, struct moe_outcome outcome,
                         const struct moe_error *failure)
{
    struct moe_queue *queue = &generator->queue;
    struct moe_request_state *request = outcome.segment.request;
    if (failure) {
        request->error = *failure;
        return !moe_interrupted() &&
               moe_fail_in(&request->error, "%s", generator->config->network->model->path);
    }
    int accepted_before = request->draft.accepted;
    queue->drafted += request->draft.length;
    bool ok = moe_reply_take(generator->config, &queue->store, outcome);
    queue->accepted += request->draft.accepted - accepted_before;
    return ok;
}

static void postprocess_batch(struct moe_generator *generator, struct batch *batch)
{
    struct moe_error failure;
    bool ok = collect(generator, batch, &failure), lost_any = false;
    generator->busy[phase_of(batch)]--;
    batch->busy = false;
    for (struct moe_outcome it = {.set = batch->set}; it.index < batch->scheduled.count;
         it.index++) {
        it.segment = batch->scheduled.segments[it.index];
        struct moe_request_state *request = it.segment.request;
        if (!request->finish && !take_segment(generator, it, ok ? NULL : &failure)) {
            request->finish = MOE_FINISH_FAILED;
            lost_any = true;
        }
        it.first_output += it.segment.output_count;
        request->batches--;
        moe_queue_review(&generator->queue, request);
    }
    generator->draining |= !ok && lost_any; /* the runtime must drain after a failure */
    if (lost_any)
        abandon_unwanted_batches(generator);
}

/* A sequence's segments are taken in order, though a later batch may be done first. */
static void postprocess(struct moe_generator *generator)
{
    bool behind_a_chunk = false;
    for (struct batch *batch = TAILQ_FIRST(&generator->in_flight), *next; batch; batch = next) {
        next = TAILQ_NEXT(batch, link);
        if (batch->follows && behind_a_chunk)
            continue;
        if (!moe_buffer_set_is_done(batch->set)) {
            behind_a_chunk |= phase_of(batch) == MOE_PREFILL;
            for (int i = 0; phase_of(batch) == MOE_PREFILL && i < batch->scheduled.count; i++)
                report_progress(batch, batch->scheduled.segments[i]);
        } else if (batch == &generator->head.batch) {
            postprocess_head(generator, batch);
        } else {
            postprocess_batch(generator, batch);
        }
    }
}

/* ---- A round ---- */

/* Returns when a batch is done, or there is other news. While all wait for masks, the workers
 * sleep. */
static void run(struct moe_generator *generator, bool awaits_masks)
{
    bool has_batches = !TAILQ_EMPTY(&generator->in_flight);
    if (!has_batches && awaits_masks)
        moe_runtime_drain(generator->runtime);
    if (has_batches || awaits_masks)
        moe_runtime_wait(generator->runtime);
}

static void drain_if_due(struct moe_generator *generator, bool idle)
{
    int recorded = moe_runtime_recorder(generator->runtime) ? generator->batches_since_drain : 0;
    generator->draining |= recorded >= MOST_BATCHES_BETWEEN_DRAINS;
    if (TAILQ_EMPTY(&generator->in_flight) &&
        (idle || generator->draining || recorded >= BATCHES_BETWEEN_DRAINS)) {
        moe_runtime_drain(generator->runtime);
        generator->draining = false;
        generator->batches_since_drain = 0;
    }
}

bool moe_generator_run_round(struct moe_generator *generator)
{
    bool awaits_masks = schedule(generator);
    run(generator, awaits_masks);
    postprocess(generator);

    const struct moe_queue *queue = &generator->queue;
    bool idle = TAILQ_EMPTY(&queue->running) && TAILQ_EMPTY(&queue->waiting);
    assert(!idle || moe_store_is_idle(&queue->store));
    drain_if_due(generator, idle);
    return !idle;
}
