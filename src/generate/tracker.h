/* Follows a reply on the loop's thread, with a parser of its own. The tracker finds where a stop
 * string ends the answer, and closes reasoning that has spent its budget. Both depend only on the
 * reply's tokens, so neither batching nor speculation changes them. */
#pragma once

#include "text/chat/syntax.h"

struct moe_tracker;

/* The vocabulary and the syntax must outlast the tracker. */
struct moe_tracker_setup {
    struct moe_parser *parser; /* taken over; NULL after an error */
    const struct moe_vocab *vocab;
    const struct moe_syntax *syntax;
    size_t reasoning_budget; /* in tokens, or SIZE_MAX */
    bool may_call;           /* the conversation has tools */
};

struct moe_tracker *moe_tracker_new(const struct moe_tracker_setup *setup, struct moe_error *error);
void moe_tracker_close(struct moe_tracker *tracker); /* takes NULL */

/* The token that should come next to close the reasoning, or -1. Takes NULL. */
int32_t moe_tracker_forced_token(const struct moe_tracker *tracker);

/* The token that would open a thought after the budget has closed one, or -1. Takes NULL. */
int32_t moe_tracker_barred_token(const struct moe_tracker *tracker);

/* Takes the reply's next token. If that is not the forced one, the closing starts afresh. */
bool moe_tracker_take(struct moe_tracker *tracker, int32_t token, struct moe_error *error);

/* Makes `finish` MOE_FINISH_STOP_STRING if the answer has one. Any other finish first ends the
 * reply, which may show a stop string in text that the parser held back. Takes NULL. */
bool moe_tracker_check_stop(struct moe_tracker *tracker, enum moe_finish *finish,
                            struct moe_error *error);
