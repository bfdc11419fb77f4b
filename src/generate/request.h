/* A request, as the generation loop sees it. Whoever submits it fills in the first part. From then
 * until `on_end` it is the loop's, and any other thread may touch only `cancelled`. */
#pragma once

#include <stdatomic.h>

#include "generate/draft.h"
#include "generate/tracker.h"
#include "state/sequence.h"

struct moe_request_state {
    struct moe_sequence sequence; /* with the prompt as its tokens; the reply is added to them */
    int first_logits;             /* the next position whose logits are wanted */
    int max_tokens;
    bool ignore_eos;
    bool recomputes_prompt;      /* and takes none of it from the prefix cache */
    bool keeps_sequence;         /* it brings its own pages, and has them still when it ends */
    struct moe_sampler *sampler; /* NULL takes the best token */
    const int32_t *forced;       /* `max_tokens` to take in place of those chosen, or NULL */
    struct moe_tracker *tracker; /* NULL without stop strings or a budget for reasoning */
    int logprob_count;           /* for each token: its own and the top ones; or 0 */
    moe_logits_fn *on_logits;    /* gets each position as its index; may be NULL */
    void *user;
    moe_logits_fn *on_head_logits; /* likewise */
    void *head_user;
    /* These are called by the loop. After `on_end` it no longer touches the request. */
    void (*on_progress)(struct moe_request_state *request, double fraction);
    bool (*on_token)(struct moe_request_state *request, int32_t token, struct moe_error *error);
    void (*on_end)(struct moe_request_state *request); /* may be NULL */

    atomic_bool cancelled;

    TAILQ_ENTRY(moe_request_state) link;
    int number;           /* in order of arrival, for traces */
    enum moe_phase phase; /* of its next rows */
    bool running;         /* it has pages; otherwise it is waiting */
    bool started;         /* some of its rows have been scheduled since it got them */
    bool has_run;         /* the same, since it arrived */
    bool yielding;        /* it is to be preempted once it has no batch in flight */
    bool awaits_mask;     /* so it cannot choose a token yet */
    int batches;          /* in flight */
    int cached;           /* tokens of the prompt that came from the prefix cache */
    int generated;        /* tokens */
    int32_t next;         /* the last that was chosen */
    struct moe_logprob logprobs[1 + MOE_MAX_LOGPROBS]; /* of that choice */
    struct moe_draft draft;
    enum moe_finish finish; /* once this is set, it gets no more rows */
    struct moe_error error; /* for MOE_FINISH_FAILED */
};

TAILQ_HEAD(moe_request_list, moe_request_state);

/* How many of a request's first tokens may come from the prefix cache. */
static inline int moe_reusable_tokens(const struct moe_request_state *request)
{
    return request->recomputes_prompt && !request->has_run ? 0 : request->first_logits;
}
