/* Continuous batching: which rows go in the next batch. The choice is a pure function of the
 * running requests. */
#pragma once

#include "generate/request.h"

/* What the batch may hold. */
struct moe_batch_room {
    enum moe_phase phase;
    int rows, outputs;
    int groups;         /* in decode: the number of batches that share out the replies */
    bool whole_prompts; /* in prefill: the batch takes no prompt that it cannot finish */
    bool replies_ride;  /* in prefill: running replies get their next rows too */
};

struct moe_scheduled_batch {
    struct moe_scheduled_segment {
        struct moe_request_state *request;
        int rows, output_count; /* the output rows are the last ones */
    } * segments;               /* the caller's, with room for every running request */
    int count, rows, output_count;
};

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

enum { MOE_NOT_HEAD = -1 };

/* Writes the rows and block tables of a batch that has just been scheduled. For a batch of the MTP
 * head, `draft_index` is the number of the token that it guesses; otherwise it is MOE_NOT_HEAD. */
void moe_write_batch(const struct moe_scheduled_batch *scheduled, int draft_index,
                     const struct moe_store *store, struct moe_batch *batch);
