/* The expert cache in RAM, for a model that does not fit. It has the policy of a GPU's cache, but
 * for one thing: no other device can run a missing expert, so every miss is read.
 *
 * Each slot is a StarPU handle, which the tasks that use its expert read. Two tasks write it: one
 * starts a read from the disk, and the next runs nowhere and ends when the read does. So a read
 * holds no worker while it waits.
 *
 * Fetching an expert may evict any other whose tasks have been submitted, since StarPU makes the
 * read wait for those. */
#pragma once

#include "offload/cache.h"
#include "runtime/core/task.h"

/* All of these do nothing in a runtime with no pager. */
bool moe_pager_open(struct moe_runtime *runtime, struct moe_error *error);
void moe_pager_close(struct moe_runtime *runtime);

/* Fails once a read has, since some slot does not hold its expert; until the runtime is drained. */
bool moe_pager_check(const struct moe_runtime *runtime, struct moe_error *error);

/* For when no task is left. Draining returns whether a read had failed. */
bool moe_pager_drain(struct moe_runtime *runtime);
void moe_pager_take_counts(struct moe_runtime *runtime, enum moe_phase phase,
                           struct moe_cache_counts *total);

/* Whether the host's copies of a call's experts are in the pager's slots. */
static inline bool moe_is_paged(const struct moe_call *call)
{
    return call->set->plan->schedule.paged && moe_node_groups(moe_call_node(call)) >= 0 &&
           (moe_call_device(call).id == MOE_HOST || moe_call_device(call).cached);
}

/* ---- Fetching ---- */

/* These two do nothing unless the call is paged. The others are for one that is, under the lock. */
void moe_pager_lock(const struct moe_call *call);
void moe_pager_unlock(const struct moe_call *call);

/* Counts the experts that a stage wants of the host, and spares those that have slots. */
void moe_pager_visit(const struct moe_call *call, const struct moe_demand *experts, int count);

/* Whether a task for the expert should go first, since it need not wait for the disk. Without
 * overlap that is true of any expert that has a slot, so all wait together. */
bool moe_pager_is_ready(const struct moe_call *call, int expert);

/* Returns the expert's slot, and submits its read if it had none. Submit the expert's task before
 * fetching one that is not ready. */
int moe_pager_fetch(const struct moe_call *call, int expert);

/* Reads what the next stage on the CPU is all but certain to miss. */
void moe_pager_read_ahead(const struct moe_call *call);

/* ---- Using a slot ---- */

struct moe_data *const *moe_pager_handles(const struct moe_runtime *runtime);

/* Where some experts of one stage lie: for each weight, a matrix for each expert. */
struct moe_paged_matrices {
    const void **of[MOE_MAX_WEIGHTS];
};

/* Does nothing in a runtime with no pager. */
bool moe_paged_matrices_init(struct moe_paged_matrices *matrices, struct moe_runtime *runtime,
                             struct moe_error *error);
void moe_paged_matrices_set(const struct moe_paged_matrices *matrices, const struct moe_call *call,
                            int expert, int slot);

/* Points a copy of the call's stage at them. */
void moe_paged_matrices_use(const struct moe_paged_matrices *matrices, const struct moe_call *call,
                            struct moe_stage *stage);
