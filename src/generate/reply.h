/* From a finished batch to a request's next token, or to its end. */
#pragma once

#include "generate/batching.h"
#include "runtime/runtime.h"

/* A segment of a batch that has been collected. Its output rows are the buffer set's from
 * `first_output` on. */
struct moe_outcome {
    struct moe_scheduled_segment segment;
    struct moe_buffer_set *set;
    int index, first_output;
};

/* Hands on a segment's logits, and commits its rows. If they end the sequence, the request gets its
 * next token, or its `finish`, or both; and goes on so while its draft is right. Fails, with the
 * request's own error, if a value is not finite or the request's function refuses the logits. */
bool moe_reply_take(const struct moe_config *config, struct moe_store *store,
                    struct moe_outcome outcome);

/* Takes a draft's token number `index` from an output row of the MTP head. */
bool moe_reply_take_guess(struct moe_request_state *request, int index, struct moe_buffer_set *set,
                          int output);
