#include "generate/batching.h"

#include <string.h>

struct choosing {
    struct moe_scheduled_batch *scheduled;
    const struct moe_request_list *running;
    const struct moe_store *store;
    struct moe_batch_room room;
};

static int rows_left(const struct moe_request_state *request)
{
    return (int)request->sequence.tokens.count - request->sequence.scheduled;
}

static bool is_ready(const struct moe_request_state *request, enum moe_phase phase)
{
    return request->phase == phase && rows_left(request) > 0 && !request->finish &&
           request->status != MOE_PREEMPTING;
}

/* Adds as many of a request's rows as the batch has room for, with their logits. */
static void add(const struct choosing *work, struct moe_request_state *request)
{
    struct moe_scheduled_batch *scheduled = work->scheduled;
    int start = request->sequence.scheduled,
        before_outputs = moe_max(request->first_logits - start, 0);
    int rows = moe_min(moe_sequence_next_rows(work->store, &request->sequence),
                       work->room.rows - scheduled->rows);
    int outputs = request->awaits_mask ? 0 : work->room.outputs - scheduled->output_count;
    rows = moe_min(rows, before_outputs + outputs);
    if (rows > 0)
        moe_scheduled_add(scheduled, (struct moe_scheduled_segment){
                                         .request = request,
                                         .rows = rows,
                                         .output_count = moe_max(rows - before_outputs, 0)});
}

static void add_replies(const struct choosing *work, int most)
{
    struct moe_request_state *request;
    TAILQ_FOREACH (request, work->running, link)
        if (work->scheduled->count < most && is_ready(request, MOE_DECODE))
            add(work, request);
}

int moe_count_in_phase(const struct moe_request_list *running, enum moe_phase phase)
{
    int count = 0;
    const struct moe_request_state *request;
    TAILQ_FOREACH (request, running, link)
        count += request->phase == phase;
    return count;
}

/* Whether an older prompt is about to put the next block of `request` in the prefix cache. */
static bool gains_by_waiting(const struct choosing *work, const struct moe_request_state *request)
{
    const struct moe_sequence *own = &request->sequence;
    int end = (own->computed / MOE_PAGE_SIZE + 1) * MOE_PAGE_SIZE;
    if (!work->store->prefixes || request->status != MOE_ADMITTED ||
        end > moe_reusable_tokens(request))
        return false;
    for (const struct moe_request_state *older = TAILQ_FIRST(work->running); older != request;
         older = TAILQ_NEXT(older, link)) {
        const struct moe_sequence *other = &older->sequence;
        if (older->phase == MOE_PREFILL && other->computed < end &&
            (older->awaits_mask ? older->first_logits : (int)other->tokens.count) >= end &&
            moe_same_salt(&other->salt, &own->salt) &&
            memcmp(other->tokens.ids, own->tokens.ids, end * sizeof *own->tokens.ids) == 0)
            return true;
    }
    return false;
}

static bool is_in(const struct moe_scheduled_batch *scheduled,
                  const struct moe_request_state *request)
{
    for (int i = 0; i < scheduled->count; i++)
        if (scheduled->segments[i].request == request)
            return true;
    return false;
}

/* Oldest first, until the batch has `most` rows. With `whole`, only prompts that fit whole. */
static void add_prompts(const struct choosing *work, int most, bool whole)
{
    struct moe_request_state *request;
    TAILQ_FOREACH (request, work->running, link) {
        int room = most - work->scheduled->rows;
        if (is_ready(request, MOE_PREFILL) && room >= (whole ? rows_left(request) : 1) &&
            !is_in(work->scheduled, request) && !gains_by_waiting(work, request))
            add(work, request);
    }
}

/* Short prompts may pass longer ones, but take at most half of a chunk from them. */
void moe_choose_batch(struct moe_scheduled_batch *scheduled, const struct moe_request_list *running,
                      const struct moe_store *store, struct moe_batch_room room)
{
    moe_scheduled_clear(scheduled);
    const struct choosing work = {
        .scheduled = scheduled, .running = running, .store = store, .room = room};
    if (room.phase == MOE_DECODE) {
        add_replies(&work, moe_ceil_div(moe_count_in_phase(running, MOE_DECODE), room.groups));
        return;
    }
    if (room.replies_ride)
        add_replies(&work, moe_min(room.rows / 2, room.outputs - 1));
    int replies = scheduled->count;
    add_prompts(&work, room.whole_prompts ? room.rows : room.rows / 2, true);
    if (!room.whole_prompts)
        add_prompts(&work, room.rows, false);
    if (scheduled->count == replies) /* with no prompt to ride with */
        moe_scheduled_clear(scheduled);
}

/* A draft follows the sequence's own tokens. */
static int32_t token_at(const struct moe_request_state *request, int position)
{
    const struct moe_tokens *tokens = &request->sequence.tokens;
    return position < (int)tokens->count ? tokens->ids[position]
                                         : request->draft.tokens[position - tokens->count];
}

/* Each segment ends with the last row that is scheduled; or for the head, with the row before the
 * token that it guesses. */
void moe_write_batch(const struct moe_scheduled_batch *scheduled, int draft_index,
                     const struct moe_store *store, struct moe_batch *batch)
{
    *batch = (struct moe_batch){.count = scheduled->rows,
                                .output_count = scheduled->output_count,
                                .segments = scheduled->count};
    int32_t *outputs = moe_batch_outputs(batch);
    for (int i = 0, row = 0; i < scheduled->count; i++) {
        struct moe_scheduled_segment chosen = scheduled->segments[i];
        const struct moe_sequence *sequence = &chosen.request->sequence;
        int end = draft_index == MOE_NOT_HEAD ? sequence->scheduled
                                              : (int)sequence->tokens.count + draft_index;
        struct moe_segment *segment = &moe_batch_segments(batch)[i];
        *segment = (struct moe_segment){
            .first_row = row, .rows = chosen.rows, .tentative = chosen.request->draft.length > 0};
        moe_sequence_write_tables(store, sequence, end - chosen.rows, segment, batch);
        for (int at = end - chosen.rows; at < end; at++, row++) {
            batch->rows[row] = (struct moe_row){
                .segment = i, .position = at, .token = token_at(chosen.request, at)};
            if (at >= end - chosen.output_count)
                *outputs++ = row;
        }
    }
}
