/* A request, as the generation loop sees it. Whoever submits it fills in the first part. From then
 * until `on_end` it is the loop's, and any other thread may touch only `cancelled`. */
#pragma once

#include <stdatomic.h>

#include "base/timing.h"
#include "generate/draft.h"
#include "generate/tracker.h"
#include "state/sequence.h"

/*     WAITING -> ADMITTED -> RUNNING -> PREEMPTING -> WAITING
 *
 * A request with no batch in flight is preempted at once. It can finish in any status. */
enum moe_request_status {
    MOE_WAITING,    /* for pages: the request is new, or has been preempted */
    MOE_ADMITTED,   /* with pages but no rows yet, so the prefix cache may still spare it some */
    MOE_RUNNING,    /* some rows have been scheduled since its admission */
    MOE_PREEMPTING, /* until its batches in flight have ended */
};

struct moe_request_state {
    struct moe_sequence sequence; /* with the prompt as its tokens; the reply is added to them */
    int first_logits;             /* the next position whose logits are wanted */
    int max_tokens;
    bool ignore_eos;
    int recomputed;              /* of the prompt's last tokens, whatever the prefix cache holds */
    struct moe_sampler *sampler; /* NULL takes the best token */
    const int32_t *forced;       /* `max_tokens` tokens to take in place of those chosen, or NULL */
    struct moe_tracker *tracker; /* NULL without stop strings or a budget for reasoning */
    int logprob_count;           /* for each token: its own and the top ones; or 0 */
    moe_logits_fn *on_logits;    /* gets each position as its index; may be NULL */
    void *user;
    moe_logits_fn *on_head_logits; /* the same for the MTP head */
    void *head_user;
    /* The loop calls these, and does not touch the request after `on_end`. */
    void (*on_progress)(struct moe_request_state *request, double fraction);
    bool (*on_token)(struct moe_request_state *request, int32_t token, struct moe_error *error);
    void (*on_end)(struct moe_request_state *request); /* may be NULL */

    atomic_bool cancelled;

    TAILQ_ENTRY(moe_request_state) link;
    int number; /* in order of arrival */
    enum moe_request_status status;
    enum moe_phase phase; /* of its next rows */
    bool awaits_mask;     /* from its grammar, and so cannot choose a token yet */
    int batches;          /* in flight */
    int64_t rows;         /* scheduled since it arrived, without drafts */
    int cached;           /* tokens of the prompt that came from the prefix cache */
    int generated;        /* tokens */
    int32_t next;         /* the last token that was chosen */
    struct moe_logprob logprobs[1 + MOE_MAX_LOGPROBS]; /* of `next` */
    struct moe_draft draft;
    enum moe_finish finish; /* once this is set, the request gets no more rows */
    struct moe_error error; /* for MOE_FINISH_FAILED */
};

TAILQ_HEAD(moe_request_list, moe_request_state);

/* How many of a request's first tokens may come from the prefix cache. */
static inline int moe_reusable_tokens(const struct moe_request_state *request)
{
    int recomputed = request->rows == 0 ? request->recomputed : 0;
    return moe_min(request->first_logits, (int)request->sequence.tokens.count - recomputed);
}
