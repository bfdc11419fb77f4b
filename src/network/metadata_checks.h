/* Checks a network against what its model's file says of itself. */
#pragma once

#include "network/network.h"

/* Refuses sizes that the tensors contradict, and tensors and keys that the graph does not read: a
 * model that is run without one gives wrong text, and no sign of that. Those that data/unread.yaml
 * or the graph's `ignore` names pass, as do tensors that a setting leaves out. Warns of settings
 * that were not `consulted`. */
bool moe_check_metadata(const struct moe_params *params, const struct moe_network *network,
                        struct moe_error *error);
