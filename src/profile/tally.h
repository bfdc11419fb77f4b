/* Counts of the tokens that one layer sends to each expert. */
#pragma once

#include <stdatomic.h>

#include "base/arena.h"
#include "base/tally_layout.h"

/* How evenly the routers spread tokens. All zeros if nothing was routed. */
struct moe_spread {
    int experts;      /* in a layer */
    int fewest_used;  /* experts with any token, in the layer that has fewest */
    double per_batch; /* experts with a token in one batch and layer, on average */
    double busiest;   /* tokens of a layer's busiest expert over an even share, on average */
};

struct moe_tally {
    int experts;
    atomic_long *tokens;
    atomic_long batches, used; /* `used` is summed over the batches */
};

bool moe_tally_init(struct moe_tally *tally, int experts, struct moe_arena *arena,
                    struct moe_error *error);

/* Adds a batch in which expert e has starts[e + 1] - starts[e] tokens. Safe from any thread. */
void moe_tally_add(struct moe_tally *tally, const int32_t *starts);

/* Adds what a GPU has counted. */
void moe_tally_merge(struct moe_tally *tally, const unsigned long long *counts);

/* Sums up the tallies that have seen a batch, and clears them. */
struct moe_spread moe_tally_take(struct moe_tally *tallies, int count);
