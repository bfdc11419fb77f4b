/* The weights that the CPU reads, and memory that may be too small for them. */
#pragma once

#include "plan/footprint.h"

/* Reads all the weights into memory, so that no token waits for the disk. With `dense_alone`, it
 * takes only those that every token reads, and keeps them there. */
bool moe_load_weights(const struct moe_plan *plan, bool dense_alone, struct moe_error *error);
