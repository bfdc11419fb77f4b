/* A *draft* is a guess at a reply's next tokens. They go through the network as further rows of a
 * step. Each token of the reply is then chosen from its own row's logits, just as without a draft;
 * the row after it is used only if the guess was that very token. A KV cache needs nothing undone
 * for a wrong guess: no row sees a later position, and the next step writes over it. For recurrent
 * state, see codelets/journal.h. */
#pragma once

#include "generate/ngram.h"

enum { MOE_HEAD_CLASSES = 3 }; /* of the MTP head's guesses: first, second, and later */

/* A request has one, which starts as zeros. */
struct moe_draft {
    /* Of the step in hand: */
    int32_t tokens[MOE_LONGEST_DRAFT];
    int length;
    bool from_head; /* and otherwise from n-grams */
    /* For the next step: */
    bool barred; /* no draft, since the last one met a NaN */
    struct moe_ngram ngram;
    struct moe_odds head_odds[MOE_HEAD_CLASSES];

    int drafted, accepted; /* tokens so far */
};
