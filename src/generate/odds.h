/* How often a kind of guess has lately been right. Starts as zeros. */
#pragma once

#include <stdbool.h>

struct moe_odds {
    double hits, tries;
};

/* The share of hits, as if there had also been a few tries at the `expected` share. */
static inline double moe_chance(struct moe_odds odds, double expected)
{
    const double weight = 4; /* in tries */
    return (odds.hits + weight * expected) / (odds.tries + weight);
}

static inline void moe_odds_count(struct moe_odds *odds, bool hit)
{
    odds->hits += hit;
    odds->tries++;
}

/* Old tries must fade, since text changes its kind: from prose to a quotation, say. */
static inline void moe_odds_fade(struct moe_odds *odds, int count, double kept)
{
    for (int i = 0; i < count; i++) {
        odds[i].hits *= kept;
        odds[i].tries *= kept;
    }
}
