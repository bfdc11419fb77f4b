/* The answer of a reply, on its way from the parser to its items: where a stop string ends it, and
 * which tokens it came from. Reasoning and calls do not pass through here.
 *
 * A *source* offset counts the bytes of the whole reply. Any other offset counts the answer's. */
#pragma once

#include "base/list.h"
#include "text/stops.h"

struct moe_source_range {
    size_t start, end;
};

struct moe_answer_token {
    size_t index;  /* among all of the reply's tokens */
    size_t offset; /* of its first byte that is in the answer */
};

/* Starts as zeros, but for `stop_search.stops`. */
struct moe_answer {
    struct moe_stop_search stop_search;
    size_t length;   /* all that has been added */
    size_t released; /* how much of `length` is known to come before any stop string */
    MOE_LIST(struct moe_source_range) sources; /* of each token of the reply */
    size_t sources_passed;                     /* those that lie before all text still to come */
    MOE_LIST(struct moe_answer_token) tokens;
    size_t tokens_taken;
    bool failed; /* memory ran out */
};

/* Notes where the reply's next token lies. A token with no text has an empty range. */
void moe_answer_count_token(struct moe_answer *answer, struct moe_source_range source);

/* Notes the tokens of some text that is to be added, after `held` bytes that wait before it. */
void moe_answer_expect(struct moe_answer *answer, struct moe_source_range source, size_t held);

/* Forgets the text that was expected and has not been added. */
void moe_answer_drop_expected(struct moe_answer *answer);

/* Adds text or a special token, and returns the text that is now released, as moe_stop_search_feed
 * does. */
struct moe_span moe_answer_add(struct moe_answer *answer, struct moe_span text);

/* Gives the index of the next token that has a byte in the released text, if there is one. */
bool moe_answer_next_token(struct moe_answer *answer, size_t *index);

void moe_answer_free(struct moe_answer *answer);
