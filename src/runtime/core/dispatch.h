/* The expert dispatcher, for every stage whose experts the host must route: under host routing,
 * with an expert cache, and for weights that are paged.
 *
 *     prologue ─► dispatch ─► parts ─► epilogue
 *
 * The dispatch runs on the CPU, so StarPU brings it the tokens sorted by expert. The dispatch
 * submits the experts in use as *parts*, and does not count as ended until they have. The parts
 * take no handles for the stage's data, since handles would put them in order. The tasks around
 * them hold that data in place, and each expert writes rows of the workspace that no other touches.
 *
 * The hybrid stages of a small step have no dispatch. They use its list and its tables, from within
 * one task: see gpu/mailbox.c. */
#pragma once

#include "offload/cache.h"
#include "runtime/core/task.h"

bool moe_dispatch_open_set(struct moe_buffer_set *set, struct moe_error *error);

enum { MOE_DISPATCH_TASKS = 3 };

/* Makes a stage's tasks, in the order of submission, and returns how many. Any may be NULL. */
int moe_dispatch_create(struct moe_call call, struct starpu_task *tasks[MOE_DISPATCH_TASKS]);

/* A fused run that has exchanges reads a GPU's cache with no handle for each slot. So its task
 * writes that cache's one handle, which every dispatch for the cache reads. */
void moe_dispatch_attach(struct starpu_task *task, const struct moe_call *call);

/* The handle that each of those tasks writes, so that a buffer set has one dispatch at a time. */
const struct moe_data *moe_dispatch_order(const struct moe_buffer_set *set);

/* Completes the job of any of a dispatched stage's tasks. */
void moe_dispatch_job(const struct moe_call *call, struct moe_job *job);

/* ---- For the code that assigns the experts to parts ---- */

/* The arrays are the buffer set's, and last until the epilogue has ended. */
struct moe_dispatch {
    const struct moe_call *call;
    struct starpu_task *task;
    struct moe_demand *experts; /* in use */
    int count;
    int32_t *slots; /* to be filled in; see moe_expert_locations */
};

/* Lists the experts in use, from the host's copy of the stage's sorted tokens. */
struct moe_dispatch moe_dispatch_list(const struct moe_call *call);

/* A stage's `slots`. Each stage that has an exchange has its own. */
int32_t *moe_dispatch_table(const struct moe_call *call);

enum moe_pace {
    MOE_TOGETHER,   /* all that `slots` gives to the device, in one call of the op */
    MOE_ONE_BY_ONE, /* the same, but one at a time, to leave room for other tasks between them */
    MOE_ALONE,      /* one expert, after any other kind of part on its device */
};

typedef void moe_part_timer(const struct moe_call *call, const struct moe_demand *experts,
                            int count, double seconds);

struct moe_expert_part {
    enum moe_pace pace;
    struct moe_demand *experts;
    int count;
    /* With an expert cache: */
    bool on_cpu;                       /* and not on the stage's GPU */
    struct moe_data *const *slot_data; /* of a cache, if the part reads its experts' slots there */
    moe_part_timer *timer;             /* learns what each call of the op took */
};

void moe_dispatch_submit(const struct moe_dispatch *dispatch, struct moe_expert_part part);

/* For the CPU's part of a call that is paged, under the pager's lock. The experts that are in
 * memory go first, and each other one runs alone once it has been read. */
void moe_dispatch_submit_paged(const struct moe_dispatch *dispatch, struct moe_expert_part part);

/* Runs a part on the caller's own worker, and returns when it is done. */
void moe_dispatch_run_on_cpu(const struct moe_dispatch *dispatch, struct moe_expert_part part);
