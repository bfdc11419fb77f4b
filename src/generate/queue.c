#include "generate/queue.h"

bool moe_queue_init(struct moe_queue *queue, struct moe_state_layout layout, int parallel,
                    bool prefix_cache, struct moe_arena *arena, struct moe_error *error)
{
    *queue = (struct moe_queue){.parallel = parallel};
    TAILQ_INIT(&queue->waiting);
    TAILQ_INIT(&queue->running);
    return moe_store_init(&queue->store, layout, prefix_cache, arena, error);
}

void moe_queue_add(struct moe_queue *queue, struct moe_request_state *request)
{
    request->number = queue->arrivals++;
    TAILQ_INSERT_TAIL(&queue->waiting, request, link);
}

/* Whether a reply may come to need more than `blocks`. The last token is never computed. */
static bool may_grow(const struct moe_request_state *request, int blocks)
{
    int64_t longest =
        (int64_t)request->sequence.tokens.count + request->max_tokens - request->generated - 1;
    return longest > (int64_t)blocks * MOE_PAGE_SIZE;
}

static bool acquire(struct moe_queue *queue, struct moe_request_state *request, int spare)
{
    return moe_sequence_acquire(&queue->store, &request->sequence, moe_reusable_tokens(request),
                                spare);
}

/* A block stays spare for each growing reply, or a new request would soon be preempted. */
void moe_queue_admit(struct moe_queue *queue)
{
    if (TAILQ_EMPTY(&queue->waiting) || queue->running_count == queue->parallel)
        return;
    int growing = 0;
    struct moe_request_state *request;
    TAILQ_FOREACH (request, &queue->running, link)
        growing += may_grow(request, request->sequence.blocks);
    while ((request = TAILQ_FIRST(&queue->waiting)) && queue->running_count < queue->parallel) {
        const struct moe_sequence *sequence = &request->sequence;
        growing += may_grow(request, moe_blocks_for((int)sequence->tokens.count));
        if (!acquire(queue, request, queue->running_count ? growing : 0))
            return;
        TAILQ_REMOVE(&queue->waiting, request, link);
        TAILQ_INSERT_TAIL(&queue->running, request, link);
        queue->running_count++;
        request->status = MOE_ADMITTED;
        request->phase =
            (int)sequence->tokens.count - sequence->computed > 1 ? MOE_PREFILL : MOE_DECODE;
    }
}

static void stop_running(struct moe_queue *queue, struct moe_request_state *request)
{
    moe_sequence_release(&queue->store, &request->sequence);
    TAILQ_REMOVE(&queue->running, request, link);
    queue->running_count--;
    request->status = MOE_WAITING;
}

static void preempt(struct moe_queue *queue, struct moe_request_state *request)
{
    stop_running(queue, request);
    queue->preemptions++;
    struct moe_request_state *younger = TAILQ_FIRST(&queue->waiting);
    while (younger && younger->number < request->number)
        younger = TAILQ_NEXT(younger, link);
    if (younger)
        TAILQ_INSERT_BEFORE(younger, request, link);
    else
        TAILQ_INSERT_TAIL(&queue->waiting, request, link);
}

void moe_queue_review(struct moe_queue *queue, struct moe_request_state *request)
{
    if (request->batches > 0)
        return;
    if (!request->finish) {
        if (request->status == MOE_PREEMPTING)
            preempt(queue, request);
        return;
    }
    if (request->status != MOE_WAITING)
        stop_running(queue, request);
    else
        TAILQ_REMOVE(&queue->waiting, request, link);
    if (request->on_end)
        request->on_end(request);
}

/* The cache may have gained more of a prompt since it was admitted. Returns whether that changed
 * anything. */
static bool look_again(struct moe_queue *queue, struct moe_request_state *request)
{
    int before = request->sequence.computed;
    if (request->status != MOE_ADMITTED || !queue->store.prefixes)
        return false;
    moe_sequence_release(&queue->store, &request->sequence);
    if (acquire(queue, request, 0))
        return request->sequence.computed != before;
    preempt(queue, request);
    return true;
}

static void choose(struct moe_queue *queue, struct moe_batch_room room,
                   struct moe_scheduled_batch *scheduled)
{
    for (bool changed = true; changed;) {
        moe_choose_batch(scheduled, &queue->running, &queue->store, room);
        changed = false;
        for (int i = 0; i < scheduled->count; i++)
            if (scheduled->segments[i].request->phase == MOE_PREFILL)
                changed |= look_again(queue, scheduled->segments[i].request);
    }
}

/* Preempts younger requests until the pages can be had. The youngest itself just waits. */
static bool take_pages(struct moe_queue *queue, struct moe_scheduled_segment segment)
{
    while (!moe_sequence_schedule(&queue->store, &segment.request->sequence, segment.rows)) {
        struct moe_request_state *youngest = TAILQ_LAST(&queue->running, moe_request_list);
        if (youngest == segment.request)
            return false;
        youngest->status = MOE_PREEMPTING;
        if (youngest->batches > 0)
            return false;
        preempt(queue, youngest);
    }
    return true;
}

bool moe_queue_schedule(struct moe_queue *queue, struct moe_batch_room room,
                        struct moe_scheduled_batch *scheduled)
{
    choose(queue, room, scheduled);
    int chosen = scheduled->count;
    /* The batch is filled again, in place, with the segments that get their pages. */
    moe_scheduled_clear(scheduled);
    for (int i = 0; i < chosen; i++) {
        struct moe_scheduled_segment segment = scheduled->segments[i];
        struct moe_request_state *request = segment.request;
        if (request->status == MOE_WAITING || !take_pages(queue, segment))
            continue;
        if (request->rows == 0)
            request->cached = request->sequence.computed;
        if (request->status == MOE_ADMITTED)
            request->status = MOE_RUNNING;
        request->rows += segment.rows;
        request->batches++;
        moe_scheduled_add(scheduled, segment);
    }
    return scheduled->count > 0;
}
