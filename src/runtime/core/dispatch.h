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
 * Where fused runs open and close a hybrid stage (see moe_run), the step is small, and each task on
 * its way counts. So the dispatch runs the CPU's part itself, and leaves the cache's *upkeep* until
 * the GPU is busy again:
 *
 *     opening run ─► dispatch ─┬─ the cached experts, as a graph ─┬─► closing run
 *                              └─ the CPU's experts ──────────────┴─► upkeep
 *
 * If one device has all the experts, or overlap is off, the closing run computes the cached ones.
 */
#pragma once

#include "offload/cache.h"
#include "runtime/core/task.h"

bool moe_dispatch_open_set(struct moe_buffer_set *set, struct moe_error *error);

enum { MOE_DISPATCH_TASKS = 3 };

/* Makes a stage's tasks, in the order of submission, and returns how many. Any may be NULL. */
int moe_dispatch_create(struct moe_call call, struct starpu_task *tasks[MOE_DISPATCH_TASKS]);

/* Orders a fused run's task among the dispatches, if the run opens or closes a hybrid stage. */
void moe_dispatch_attach(struct starpu_task *task, const struct moe_call *call);

/* For a closing run: whether the cached experts were a part, and so have run already. */
bool moe_dispatch_ran_cached(const struct moe_buffer_set *set);

/* Ends a buffer set's dispatch, and its hold on any slots. A closing run calls it as it ends. So
 * does the host after each batch, in case that run's task could not be made. */
void moe_dispatch_let_go(void *set);

/* The handle that each of those tasks writes, so that a buffer set has one dispatch at a time. */
const struct moe_data *moe_dispatch_order(const struct moe_buffer_set *set);

/* Completes the job of any of a dispatched stage's tasks. */
void moe_dispatch_job(const struct moe_call *call, struct moe_job *job);

/* ---- For the code that assigns the experts to parts ---- */

/* The arrays are the buffer set's, and last until the epilogue and any upkeep have ended. */
struct moe_dispatch {
    const struct moe_call *call;
    struct starpu_task *task;
    struct moe_demand *experts; /* in use */
    int count;
    int32_t *slots; /* to be filled in; see moe_expert_locations */
    struct moe_stopwatch watch;
};

enum moe_pace {
    MOE_TOGETHER,   /* all that `slots` gives to the device, in one call of the op */
    MOE_ONE_BY_ONE, /* the same, but one at a time, to leave room for other tasks between them */
    MOE_ALONE,      /* one expert, after any part that is together on the stage's own device */
};

typedef void moe_part_timer(const struct moe_call *call, const struct moe_demand *experts,
                            int count, double seconds);

struct moe_expert_part {
    enum moe_pace pace;
    const struct moe_demand *experts;
    int count;
    /* With an expert cache: */
    bool on_cpu;                       /* and not on the stage's GPU */
    struct moe_data *const *slot_data; /* of the cache; on a GPU, the part reads its experts' */
    moe_part_timer *timer;             /* learns what each call of the op took */
};

void moe_dispatch_submit(const struct moe_dispatch *dispatch, struct moe_expert_part part);

/* Runs a part on the dispatch's own worker, and returns when it is done. */
void moe_dispatch_run_on_cpu(struct moe_dispatch *dispatch, struct moe_expert_part part);

/* In place of a part that the closing run computes. The dispatch does not end before those experts
 * are in their slots, and no upload replaces them before that run has ended. */
void moe_dispatch_hold(const struct moe_dispatch *dispatch, struct moe_expert_part part);
