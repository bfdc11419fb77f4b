/* What a model's metadata says that its graph does not read. A model that is run against it would
 * give wrong text, and no sign of that. */
#ifndef MOE_PLAN_CLAIMS_H
#define MOE_PLAN_CLAIMS_H

#include "plan/network.h"
#include "plan/params.h"

/* Refuses scaling that the graph would leave out, and sizes that the tensors contradict. Warns
 * of any other key that is not read, and of settings that were not `consulted`. */
bool moe_check_claims(const struct moe_params *params, const struct moe_network *network,
                      struct moe_error *error);

#endif
