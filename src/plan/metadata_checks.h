/* Checks a network against what its model's file says of itself. */
#pragma once

#include "plan/network.h"
#include "yaml/params.h"

/* Refuses sizes that the tensors contradict, and what moe_check_unread refuses. Warns of settings
 * that were not `consulted`. */
bool moe_check_metadata(const struct moe_params *params, const struct moe_network *network,
                        struct moe_error *error);
