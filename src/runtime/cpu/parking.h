/* Workers that sit out are *parked*: each has a task that sleeps, so it neither takes work nor
 * spins on a core that something else wants. crowding.h has the policy. The host calls all of
 * this, but for moe_is_parked.
 *
 * A task that names its worker cannot be stolen, so none may name a parked one. Workers are
 * therefore parked only while no stage is running, and a stage asks before it names its worker. */
#pragma once

#include "runtime/core/internal.h"

/* Does nothing without MOE_PARKING. */
bool moe_parking_open(struct moe_runtime *runtime, struct moe_error *error);

/* Before tasks of a buffer set are submitted. Long stages get all the workers. */
void moe_parking_update(const struct moe_buffer_set *set, bool stages_are_running);

/* Whether a worker is parked, or will be as soon as it takes that task. */
bool moe_is_parked(const struct moe_runtime *runtime, int worker);

/* Before the workers are paused or stopped. */
void moe_parking_release(struct moe_runtime *runtime);
