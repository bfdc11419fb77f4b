/* Finding a graph's weights among a file's tensors, and assembling those that are several.
 * yaml/tensor_names.h has the forms of their names. */
#pragma once

#include "yaml/resolved.h"

struct moe_finder {
    const struct moe_file *model;
    bool *used;             /* for each of the model's tensors */
    struct moe_name prefix; /* of the layer in hand */
    struct moe_arena *arena;
    struct moe_error *error;
    const struct moe_stage *stage; /* in hand; only its options are read */
};

/* Finds a weight's tensors. Each is then one of the model's tensors, one in the arena, or NULL. */
bool moe_find_weight(const struct moe_finder *finder, const struct moe_weight_source *source,
                     const struct moe_weight_key *key,
                     const struct moe_tensor *found[MOE_WEIGHT_TENSORS]);
