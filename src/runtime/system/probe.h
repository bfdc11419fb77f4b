/* What the process may use of the machine: hwloc's view, narrowed by the control group's limits. */
#pragma once

#include "base/error.h"

/* Fills the fields of `info` from `processor` to `available_bytes`. */
bool moe_machine_describe(struct moe_system_info *info, struct moe_error *error);

/* Narrows it to one of so many processes, which gets a share of the memory, and at most
 * `most_bytes` unless that is 0. */
void moe_machine_share(struct moe_system_info *info, int processes, double share,
                       size_t most_bytes);

/* Its cores, or its CPU quota if that is less. */
int moe_machine_usable_cores(const struct moe_system_info *info);

/* The part of the machine that this thread may run on. The caller destroys it. */
struct hwloc_topology *moe_topology_open(struct moe_error *error);
