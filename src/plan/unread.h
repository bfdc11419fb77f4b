/* The tensors and keys of a model that its graph does not read. A model that is run without one
 * gives wrong text, and no sign of that. */
#pragma once

#include "plan/network.h"

/* Refuses any but those that data/unread.yaml or the graph's `ignore` lets pass, and the
 * tensors that a setting leaves out. */
bool moe_check_unread(const struct moe_params *params, const struct moe_network *network,
                      struct moe_error *error);
