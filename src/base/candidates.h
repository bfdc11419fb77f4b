/* The top-k candidates among a row's logits. A GPU writes them, and a sampler often needs no more.
 */
#pragma once

#include <stdint.h>

struct moe_candidate {
    float logit;
    int32_t token;
};

enum { MOE_FEWEST_CANDIDATES = 64, MOE_MOST_CANDIDATES = 160 };

/* Of two equal logits, the lower token is the better. */
struct moe_candidates {
    int32_t best; /* -1 if any logit is not finite */
    /* The best `count` tokens, in any order. The count is at least MOE_FEWEST_CANDIDATES or all
     * there are; or else 0, where the search went wide. */
    int32_t count;
    struct moe_candidate items[MOE_MOST_CANDIDATES];
};
