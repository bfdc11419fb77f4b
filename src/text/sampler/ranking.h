/* Puts tokens in order of their logits, best first. Of two equal ones, the lower id is first. */
#pragma once

#include "base/candidates.h"

struct moe_ranking {
    const float *logits;
    int vocabulary;
    int32_t excluded; /* or -1 */
    /* Each has room for the vocabulary. Only a long ranking touches the spare. */
    struct moe_candidate *candidates, *spare;
};

/* Leaves the best `most` tokens in `candidates`, and returns how many there are. */
int moe_rank(const struct moe_ranking *ranking, int most);

void moe_sort_candidates(struct moe_candidate *candidates, int count);
