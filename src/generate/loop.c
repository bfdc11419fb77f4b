#include "generate/loop.h"

#include "generate/masks.h"
#include "text/budget.h"

/* A profile's records are summed up at each rest. After so many batches, it rests as soon as none
 * is in flight; after many more, it stops starting new ones until then. */
enum { BATCHES_BETWEEN_DRAINS = 256, MOST_BATCHES_BETWEEN_DRAINS = 4096 };

/* Each chunk reads nearly all the experts, so shorter ones would waste too much. */
enum { LEAST_CHUNK_ROWS = 128 };

/* A buffer set, and the batch that it carries. */
struct flight {
    struct moe_buffer_set *set;
    const struct moe_plan *plan;
    struct moe_scheduled_batch scheduled;
    bool follows; /* see moe_batch_label */
    bool busy;
    int64_t start;            /* of a step that is timed, or else 0 */
    TAILQ_ENTRY(flight) link; /* while it is busy */
};

struct moe_generator {
    struct moe_generator_setup setup;
    struct moe_queue queue;
    struct flight *flights; /* in the order of the plans */
    int flight_count;
    /* A step whose drafts come from the MTP head waits for that, token by token: */
    struct flight head, *waiting_step;
    int guess_index;                /* the number of the token that the head is at */
    TAILQ_HEAD(, flight) in_flight; /* oldest first */
    int batches[MOE_PHASES];        /* in flight */
    int batches_since_drain;
    /* No batch starts until the runtime has rested. It must rest after a batch has failed. */
    bool draining;
    atomic_bool has_cancellations; /* any thread sets it, and each round clears it */
    /* Where the next batch is put together: */
    struct moe_scheduled_batch scheduled;
    struct moe_batch *batch;
    int *requests; /* the number of each segment's */
};

static enum moe_phase phase_of(const struct flight *flight)
{
    return flight->plan->limits.decode ? MOE_DECODE : MOE_PREFILL;
}

static bool open_flight(struct flight *flight, const struct moe_plan *plan,
                        struct moe_runtime *runtime, struct moe_arena *arena,
                        struct moe_error *error)
{
    flight->plan = plan;
    return (flight->set = moe_buffer_set_open(runtime, plan, error)) &&
           (flight->scheduled.segments =
                moe_new(arena, struct moe_scheduled_segment, plan->limits.sequences, error));
}

static bool open_flights(struct moe_generator *generator, struct moe_arena *arena,
                         struct moe_error *error)
{
    const struct moe_generator_setup *setup = &generator->setup;
    const struct moe_plan *end = setup->plans + setup->plan_count;
    int buffer_sets = 0;
    size_t batch_bytes = 0;
    for (const struct moe_plan *plan = setup->plans; plan < end; plan++) {
        size_t bytes = moe_largest_batch_bytes(&plan->limits);
        batch_bytes = bytes > batch_bytes ? bytes : batch_bytes;
        buffer_sets += plan->schedule.buffer_sets;
    }
    if (!(generator->batch = moe_arena_array(arena, 1, batch_bytes, error)) ||
        !(generator->flights = moe_new(arena, struct flight, buffer_sets, error)))
        return false;
    for (const struct moe_plan *plan = setup->plans; plan < end; plan++)
        for (int i = 0; i < plan->schedule.buffer_sets; i++)
            if (!open_flight(&generator->flights[generator->flight_count++], plan, setup->runtime,
                             arena, error))
                return false;
    return !setup->mtp_plan ||
           open_flight(&generator->head, setup->mtp_plan, setup->runtime, arena, error);
}

struct moe_generator *moe_generator_open(const struct moe_generator_setup *setup,
                                         struct moe_arena *arena, struct moe_error *error)
{
    struct moe_generator *generator = moe_new(arena, struct moe_generator, 1, error);
    if (!generator)
        return NULL;
    generator->setup = *setup;
    TAILQ_INIT(&generator->in_flight);
    bool ok = moe_queue_init(&generator->queue, setup->layout, setup->parallel, setup->prefix_cache,
                             arena, error) &&
              (generator->scheduled.segments =
                   moe_new(arena, struct moe_scheduled_segment, setup->parallel, error)) &&
              (generator->requests = moe_new(arena, int, setup->parallel, error)) &&
              open_flights(generator, arena, error);
    return ok ? generator : NULL;
}

struct moe_queue *moe_generator_queue(struct moe_generator *generator)
{
    return &generator->queue;
}

/* ---- Requests that end early ---- */

void moe_generator_add(struct moe_generator *generator, struct moe_request_state *request)
{
    moe_queue_add(&generator->queue, request);
    moe_masks_wake_runtime(request, generator->setup.runtime);
    if (request->cancelled)
        generator->has_cancellations = true;
}

void moe_generator_notice_cancellation(struct moe_generator *generator)
{
    generator->has_cancellations = true;
    moe_runtime_notify(generator->setup.runtime);
}

/* A batch that serves no one any more stops where it is. */
static void abandon_unwanted_batches(struct moe_generator *generator)
{
    struct flight *flight;
    TAILQ_FOREACH (flight, &generator->in_flight, link) {
        bool output_count = false;
        for (int i = 0; i < flight->scheduled.count; i++)
            output_count |= !flight->scheduled.segments[i].request->finish;
        if (!output_count)
            moe_buffer_set_abandon(flight->set);
    }
}

/* Ends the requests that are cancelled, or else all. */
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
            if (request->batches == 0)
                moe_queue_review(&generator->queue, request);
        }
    abandon_unwanted_batches(generator);
}

void moe_generator_cancel_all(struct moe_generator *generator)
{
    end_requests(generator, true, MOE_FINISH_CANCELLED);
}

/* ---- Starting batches ---- */

/* The smallest free buffer set of a phase that has room for the scheduled batch, or the largest for
 * no scheduled batch. */
static struct flight *find_set(const struct moe_generator *generator, enum moe_phase phase,
                               const struct moe_scheduled_batch *scheduled)
{
    struct flight *found = NULL;
    for (struct flight *it = generator->flights; it < generator->flights + generator->flight_count;
         it++) {
        if (it->busy || phase_of(it) != phase)
            continue;
        if (scheduled && scheduled->rows <= it->plan->limits.rows &&
            scheduled->output_count <= it->plan->limits.outputs)
            return it;
        found = it;
    }
    return found;
}

/* Submits the batch that has just been written for a flight's scheduled batch. */
static void launch(struct moe_generator *generator, struct flight *flight)
{
    for (int i = 0; i < flight->scheduled.count; i++)
        generator->requests[i] = flight->scheduled.segments[i].request->number;
    bool timed =
        moe_speculates(&generator->setup.speculator) && generator->batches[MOE_PREFILL] == 0;
    flight->start = timed ? moe_nanoseconds() : 0;
    TAILQ_INSERT_TAIL(&generator->in_flight, flight, link);
    moe_budget_limit_cores(generator->setup.grammar_cores);
    moe_buffer_set_submit(
        flight->set, generator->batch,
        (struct moe_batch_label){.follows = flight->follows, .requests = generator->requests});
}

/* Launches the head for the drafts' token number `guess_index`, or else the flight itself. */
static void launch_when_drafted(struct moe_generator *generator, struct flight *flight,
                                int guess_index)
{
    const struct moe_store *store = &generator->queue.store;
    struct flight *head = &generator->head;
    bool may_need_head = head->set && phase_of(flight) == MOE_DECODE;
    if (may_need_head)
        moe_choose_head_batch(&head->scheduled, &flight->scheduled, guess_index);
    if (may_need_head && head->scheduled.count > 0) {
        generator->waiting_step = flight;
        generator->guess_index = guess_index;
        moe_write_head_batch(&head->scheduled, guess_index, store, generator->batch);
        launch(generator, head);
    } else {
        moe_write_batch(&flight->scheduled, store, generator->batch);
        launch(generator, flight);
    }
}

static void submit(struct moe_generator *generator, struct flight *flight)
{
    const struct moe_scheduled_batch *scheduled = &generator->scheduled;
    moe_scheduled_clear(&flight->scheduled);
    flight->follows = false;
    for (int i = 0; i < scheduled->count; i++) {
        moe_scheduled_add(&flight->scheduled, scheduled->segments[i]);
        flight->follows |= scheduled->segments[i].request->batches > 1;
    }
    flight->busy = true;
    generator->batches[phase_of(flight)]++;
    generator->batches_since_drain++;
    launch_when_drafted(generator, flight, 0);
}

/* A stage cannot be cut, so one that takes too long would hold up the replies. That is so on a
 * machine that is slow at arithmetic, and for attention deep in a prompt. The chunk is then made
 * shorter. */
static int rows_for_chunk(const struct moe_generator *generator, const struct flight *flight)
{
    const struct moe_request_state *prompt = NULL, *reply = NULL, *it;
    int most = flight->plan->limits.rows;
    if (!generator->setup.fits_chunks || !flight->plan->schedule.layered ||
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
        moe_buffer_set_rows_for_a_slice(flight->set, prompt->sequence.scheduled + most / 2),
        LEAST_CHUNK_ROWS);
}

/* Without layered prefill, no step can pass a chunk, so the replies get their rows within it. */
static bool chunks_block_steps(const struct moe_generator_setup *setup)
{
    return !setup->layered && setup->parallel > 1;
}

/* Whether one more batch of a phase may be in flight. Replies go in as many groups as there are
 * ranks, so that each rank has a step to work on. Where chunks block steps, the two together have
 * one place for each rank. */
static bool has_place(const struct moe_generator *generator, enum moe_phase phase, int groups)
{
    const struct moe_generator_setup *setup = &generator->setup;
    const int *batches = generator->batches;
    if (chunks_block_steps(setup))
        return batches[MOE_PREFILL] + batches[MOE_DECODE] < setup->ranks;
    if (phase == MOE_DECODE)
        return batches[MOE_DECODE] < groups;
    /* With several sequences every free buffer set may be used, so a short prompt can pass a long
     * one. One sequence keeps to the pipeline's depth. */
    return setup->parallel > 1 || batches[MOE_PREFILL] < setup->chunks;
}

static bool start_batch(struct moe_generator *generator, enum moe_phase phase)
{
    const struct moe_generator_setup *setup = &generator->setup;
    int groups = moe_min(setup->ranks, setup->parallel);
    if (!has_place(generator, phase, groups))
        return false;
    const struct flight *largest = find_set(generator, phase, NULL);
    if (!largest)
        return false;
    const struct moe_plan *plan = largest->plan;
    struct moe_batch_room room = {.phase = phase,
                                  .rows = phase == MOE_PREFILL ? rows_for_chunk(generator, largest)
                                                               : plan->limits.rows,
                                  .outputs = plan->limits.outputs,
                                  .groups = groups,
                                  .whole_prompts = plan->schedule.small,
                                  .replies_ride = chunks_block_steps(setup)};
    if (!moe_queue_schedule(&generator->queue, room, &generator->scheduled))
        return false;
    if (phase == MOE_DECODE)
        moe_add_drafts(&setup->speculator, &generator->scheduled, room.rows,
                       &generator->queue.store);
    submit(generator, find_set(generator, phase, &generator->scheduled));
    return true;
}

/* Returns whether any request awaits a mask. */
static bool start_batches(struct moe_generator *generator)
{
    moe_queue_admit(&generator->queue);
    bool awaits_masks = moe_masks_gather(&generator->queue.running);
    moe_runtime_set_prompt_count(generator->setup.runtime,
                                 moe_count_in_phase(&generator->queue.running, MOE_PREFILL));
    for (int phase = 0; phase < MOE_PHASES; phase++)
        while (start_batch(generator, phase))
            continue;
    return awaits_masks;
}

/* ---- Taking results ---- */

static void report_progress(const struct flight *flight, struct moe_scheduled_segment segment)
{
    const struct moe_sequence *sequence = &segment.request->sequence;
    double done = sequence->computed + moe_buffer_set_progress(flight->set) * segment.rows;
    if (segment.request->generated == 0 && !segment.request->finish)
        segment.request->on_progress(segment.request, done / (double)sequence->tokens.count);
}

/* `failure` is the whole batch's, or NULL. */
static bool take_segment(struct moe_generator *generator, struct moe_outcome outcome,
                         const struct moe_error *failure)
{
    const struct moe_reply_rules *rules = &generator->setup.rules;
    struct moe_queue *queue = &generator->queue;
    struct moe_request_state *request = outcome.segment.request;
    if (failure) {
        request->error = *failure;
        return !moe_interrupted() &&
               moe_fail_in(&request->error, "%s", rules->network->model->path);
    }
    int accepted_before = request->draft.accepted;
    queue->drafted += request->draft.length;
    bool ok = moe_reply_take(rules, &queue->store, outcome);
    queue->accepted += request->draft.accepted - accepted_before;
    return ok;
}

/* Returns whether its batch went well. A step that had the workers to itself, from its start to its
 * end, shows the speculator what rows cost. */
static bool land(struct moe_generator *generator, struct flight *flight, struct moe_error *failure)
{
    bool ok = moe_buffer_set_collect(flight->set, failure);
    TAILQ_REMOVE(&generator->in_flight, flight, link);
    if (TAILQ_EMPTY(&generator->in_flight))
        moe_budget_limit_cores(INFINITY);
    if (!ok || !flight->start || generator->batches[MOE_PREFILL] > 0)
        return ok;
    struct moe_step_cost *cost = &generator->setup.speculator.cost;
    double seconds = 1e-9 * (double)(moe_nanoseconds() - flight->start);
    if (flight == &generator->head)
        moe_step_cost_count_head(cost, seconds);
    else
        moe_step_cost_count(cost, flight->scheduled.rows, seconds);
    return true;
}

/* If the head's batch has failed, the drafts keep some old tokens, which does no harm. */
static void take_guesses(struct moe_generator *generator)
{
    struct flight *head = &generator->head;
    struct moe_error ignored;
    bool ok = land(generator, head, &ignored);
    for (int i = 0; ok && i < head->scheduled.count; i++) {
        struct moe_outcome outcome = {.segment = head->scheduled.segments[i],
                                      .set = head->set,
                                      .index = i,
                                      .first_output = i};
        struct moe_request_state *request = outcome.segment.request;
        if (!request->finish && !moe_reply_take_guess(outcome, generator->guess_index))
            request->finish = MOE_FINISH_FAILED;
    }
    launch_when_drafted(generator, generator->waiting_step, generator->guess_index + 1);
}

static void take_batch(struct moe_generator *generator, struct flight *flight)
{
    struct moe_error failure;
    bool ok = land(generator, flight, &failure), lost_any = false;
    generator->batches[phase_of(flight)]--;
    flight->busy = false;
    for (int i = 0, output = 0; i < flight->scheduled.count;
         output += flight->scheduled.segments[i++].output_count) {
        struct moe_outcome outcome = {.segment = flight->scheduled.segments[i],
                                      .set = flight->set,
                                      .index = i,
                                      .first_output = output};
        struct moe_request_state *request = outcome.segment.request;
        if (!request->finish && !take_segment(generator, outcome, ok ? NULL : &failure)) {
            request->finish = MOE_FINISH_FAILED;
            lost_any = true;
        }
        if (--request->batches == 0)
            moe_queue_review(&generator->queue, request);
    }
    generator->draining |= !ok && lost_any;
    if (lost_any)
        abandon_unwanted_batches(generator);
}

/* A sequence's segments are taken in order, though a later batch may be done first. */
static void take_batches(struct moe_generator *generator)
{
    bool behind_a_chunk = false;
    for (struct flight *flight = TAILQ_FIRST(&generator->in_flight), *next; flight; flight = next) {
        next = TAILQ_NEXT(flight, link);
        bool may_wait = flight->follows && behind_a_chunk;
        if (!may_wait && moe_buffer_set_is_done(flight->set)) {
            if (flight == &generator->head)
                take_guesses(generator);
            else
                take_batch(generator, flight);
        } else if (phase_of(flight) == MOE_PREFILL) {
            for (int i = 0; !may_wait && i < flight->scheduled.count; i++)
                report_progress(flight, flight->scheduled.segments[i]);
            behind_a_chunk = true;
        }
    }
}

bool moe_generator_run_round(struct moe_generator *generator)
{
    const struct moe_queue *queue = &generator->queue;
    struct moe_runtime *runtime = generator->setup.runtime;
    if (moe_interrupted())
        end_requests(generator, true, MOE_FINISH_FAILED);
    if (atomic_exchange(&generator->has_cancellations, false))
        end_requests(generator, false, MOE_FINISH_CANCELLED);
    bool awaits_masks = !generator->draining && start_batches(generator);
    if (!TAILQ_EMPTY(&generator->in_flight)) {
        moe_runtime_wait(runtime);
        take_batches(generator);
    } else if (awaits_masks) {
        moe_runtime_drain(runtime);
        moe_runtime_wait(runtime);
    }
    bool busy = !TAILQ_EMPTY(&queue->running) || !TAILQ_EMPTY(&queue->waiting);
    bool has_records =
        moe_runtime_recorder(runtime) && generator->batches_since_drain >= BATCHES_BETWEEN_DRAINS;
    generator->draining |=
        has_records && generator->batches_since_drain >= MOST_BATCHES_BETWEEN_DRAINS;
    if (TAILQ_EMPTY(&generator->in_flight) && (!busy || generator->draining || has_records)) {
        moe_runtime_drain(runtime);
        generator->draining = false;
        generator->batches_since_drain = 0;
    }
    return busy;
}
