/* Workers that sit out are *parked*: each has a task that sleeps, so it neither takes work nor
 * spins on a core that something else wants. crowding.h has the policy. All of this is for the
 * host. */
#ifndef MOE_RUNTIME_CPU_PARKING_H
#define MOE_RUNTIME_CPU_PARKING_H

#include "runtime/core/internal.h"

/* Leaves the runtime with no parking where that would not be safe, or would spoil a profile. */
bool moe_parking_open(struct moe_runtime *runtime, struct moe_error *error);

/* Before tasks of a lane are submitted. Long stages get all the workers. */
void moe_parking_update(const struct moe_lane *lane);

/* Before the workers are paused or stopped. */
void moe_parking_release(struct moe_runtime *runtime);

#endif
