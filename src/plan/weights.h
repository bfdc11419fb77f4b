/* Finding a graph's weights among a file's tensors, and assembling those that are several.
 *
 * A graph names a weight in one of these ways. The layer's prefix goes before each but /N.
 *
 *     N            N.weight, or else N; with N.bias and N.scale, if the file has them
 *     /N           the same, outside the layer
 *     N.$expert    one tensor for each expert, stacked
 *     N.$part      the op's own rows of a tensor that holds several weights
 *     none         no weight, where the op's key is optional */
#pragma once

#include "yaml/resolved.h"

struct moe_finder {
    const struct moe_file *model;
    bool *used;               /* for each of the model's tensors */
    struct moe_prefix prefix; /* of the layer in hand */
    struct moe_arena *arena;
    struct moe_error *error;
    const struct moe_stage *stage; /* in hand; only its options are read */
};

/* Finds a weight's parts. Each is then one of the model's tensors, one in the arena, or NULL. */
bool moe_find_weight(const struct moe_finder *finder, const struct moe_weight_source *source,
                     const struct moe_weight_key *key,
                     const struct moe_tensor *found[MOE_WEIGHT_PARTS]);
