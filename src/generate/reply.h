/* From a finished batch to a request's next token, or to its end. */
#ifndef MOE_GENERATE_REPLY_H
#define MOE_GENERATE_REPLY_H

#include "generate/lineup.h"
#include "runtime/core/runtime.h"

struct moe_reply_rules {
    const struct moe_model *model; /* for its stop tokens */
    const struct moe_network *network;
    int context;
};

/* Hands on the logits of a segment, whose wanted rows are the lane's from `first_output` on. If
 * they end with the sequence's last token, it chooses the next. Fails if they are not finite, or if
 * the request's own function refuses them. */
bool moe_reply_take_logits(const struct moe_reply_rules *rules, struct moe_lineup_segment segment,
                           struct moe_lane *lane, int first_output, struct moe_error *error);

/* Once the whole sequence is computed: adds the token that was chosen, or sets `finish`, or both.
 */
bool moe_reply_continue(const struct moe_reply_rules *rules, struct moe_request_state *request,
                        struct moe_error *error);

#endif
