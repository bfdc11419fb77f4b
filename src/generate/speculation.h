/* Which replies of a step get a draft, from where, and how long. All is plain data. */
#pragma once

#include "config/config.h"
#include "generate/batching.h"
#include "generate/step_cost.h"

struct moe_speculator {
    bool ngrams, head; /* the sources that may be used */
    int length;        /* of every draft, or MOE_AUTO */
    int context;       /* the most tokens in a sequence */
    struct moe_step_cost cost;
};

struct moe_speculator moe_speculator_of(const struct moe_config *config);

static inline bool moe_speculates(const struct moe_speculator *speculator)
{
    return speculator->ngrams || speculator->head;
}

/* Lengthens the segments of a step that has just been scheduled, to at most `rows` in all, and
 * takes their pages. The tokens that are to come from the head are still to be filled in. */
void moe_add_drafts(const struct moe_speculator *speculator, struct moe_scheduled_batch *step,
                    int rows, struct moe_store *store);

/* Learns from a draft whose first `accepted` tokens were right, and clears it. */
void moe_end_draft(struct moe_draft *draft, int accepted);
