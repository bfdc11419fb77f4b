/* The weights that the CPU reads, and memory that may be too small for them. */
#ifndef MOE_RUNTIME_CPU_PAGING_H
#define MOE_RUNTIME_CPU_PAGING_H

#include "plan/footprint.h"

/* Brings in all of them, so that no token waits for the disk; or makes the dense ones stay. */
bool moe_load_weights(const struct moe_plan *plan, bool dense_alone, struct moe_error *error);

/* Starts to read an expert of a stage, and returns whether any of it was missing. */
bool moe_request_expert(const struct moe_file *file, const struct moe_stage *stage, int expert);

/* Runs all of a stage of routed experts: first those that are in memory, while the others are read.
 */
bool moe_run_paged(const struct moe_file *file, const struct moe_op *op, struct moe_job job,
                   struct moe_error *error);

#endif
