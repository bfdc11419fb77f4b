/* Drafts from n-grams: text that has begun to repeat itself is likely to go on so. */
#pragma once

#include "generate/odds.h"
#include "moe_sched.h"

enum { MOE_NGRAM_CLASSES = 6 }; /* of matches: 1 token, 2 to 3, 4 to 7, and so on */

/* Follows one sequence, and starts as zeros. */
struct moe_ngram {
    int seen;   /* tokens of the sequence */
    int length; /* of the longest earlier match of its end; 0 if there is none */
    int next;   /* the position after that match */
    struct moe_odds odds[MOE_NGRAM_CLASSES];
};

/* Learns from the tokens that have come since the last call, and finds the new match. Whether a
 * guess was right is known whether or not it was drafted, so learning costs no rows. */
void moe_ngram_follow(struct moe_ngram *ngram, const struct moe_tokens *tokens);

/* The chance that a draft's token number `index` is right, if those before it are. */
double moe_ngram_chance(const struct moe_ngram *ngram, int index);

/* There must be a match. */
void moe_ngram_draft(const struct moe_ngram *ngram, const struct moe_tokens *tokens, int32_t *draft,
                     int length);
