/* The *scheduled batch*: which rows go in the next batch. The choice is a pure function of the
 * running requests. */
#pragma once

#include "generate/request.h"

/* What the batch may hold. */
struct moe_batch_room {
    enum moe_phase phase;
    int rows, outputs;
    int groups;         /* in decode: the replies are shared out among so many batches */
    bool whole_prompts; /* in prefill: it takes no prompt that it cannot finish */
    bool replies_ride;  /* in prefill: running replies get their next rows too */
};

struct moe_scheduled_batch {
    struct moe_scheduled_segment {
        struct moe_request_state *request;
        int rows, output_count; /* the output rows are its last */
    } * segments;               /* the caller's, with room for every running request */
    int count, rows, output_count;
};

/* The segments' memory is left as it is. */
static inline void moe_scheduled_clear(struct moe_scheduled_batch *scheduled)
{
    scheduled->count = scheduled->rows = scheduled->output_count = 0;
}

static inline void moe_scheduled_add(struct moe_scheduled_batch *scheduled,
                                     struct moe_scheduled_segment segment)
{
    scheduled->segments[scheduled->count++] = segment;
    scheduled->rows += segment.rows;
    scheduled->output_count += segment.output_count;
}

int moe_count_in_phase(const struct moe_request_list *running, enum moe_phase phase);

/* `running` is oldest first. */
void moe_choose_batch(struct moe_scheduled_batch *scheduled, const struct moe_request_list *running,
                      const struct moe_store *store, struct moe_batch_room room);

/* Writes a scheduled batch whose segments have just been scheduled. */
void moe_write_batch(const struct moe_scheduled_batch *scheduled, const struct moe_store *store,
                     struct moe_batch *batch);

/* The MTP head's step that gives token number `index` of a step's drafts. It has one row for
 * each that needs it, and may have none. */
void moe_choose_head_batch(struct moe_scheduled_batch *scheduled,
                           const struct moe_scheduled_batch *step, int index);
void moe_write_head_batch(const struct moe_scheduled_batch *scheduled, int index,
                          const struct moe_store *store, struct moe_batch *batch);
