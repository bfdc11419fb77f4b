/* What the runtime's folders share. Each keeps its own state behind a pointer, in a struct that
 * only it defines. */
#ifndef MOE_RUNTIME_CORE_INTERNAL_H
#define MOE_RUNTIME_CORE_INTERNAL_H

#include <semaphore.h>
#include <starpu.h>

#include "profile/tally.h"
#include "runtime/core/runtime.h"

/* A macro, so that a build without CUDA drops the calls that it guards at any optimization. */
#define moe_on_gpu(runtime) (MOE_WITH_CUDA && (runtime)->setup.placement->gpu_count > 0)
#define moe_is_gpu(device) (MOE_WITH_CUDA && (device) != MOE_HOST)

struct moe_runtime {
    struct moe_runtime_setup setup;
    struct moe_arena arena;
    struct moe_data *data;     /* all of it, as a list */
    struct moe_lane *lanes;    /* likewise */
    struct moe_data **states;  /* for each node; NULL if it has none */
    struct moe_tally *tallies; /* for each node */
    struct moe_teams *teams;
    struct moe_gpu *gpus[MOE_DEVICES]; /* by device */
    struct moe_recorder *recorder;     /* NULL without a profile or a trace */
    struct moe_pipeline *pipeline;     /* NULL on one rank */
    bool leads;                        /* other ranks are waiting for its commands */
    int batches;                       /* so far */
    bool started, awake, in_request;
    atomic_bool failed;       /* later tasks then do nothing */
    struct moe_error failure; /* the first */
    atomic_bool failure_written;
};

/* The argument of a task, which owns it. */
struct moe_call {
    struct moe_lane *lane;
    const struct moe_run *run;
    int node;
    int rows;
    int position; /* of one of the batch's rows, for the performance model */
    struct moe_part part;
    int batch;   /* its number, if it is recorded */
    bool on_cpu; /* the CPU's part of a hybrid stage */
    int slot;    /* of a hybrid stage's one expert on a GPU */
};

struct moe_lane {
    struct moe_runtime *runtime;
    const struct moe_plan *plan;
    struct moe_data *batch;
    struct moe_data **buffers;
    struct moe_data *serial; /* without overlap, every stage's task writes it */
    struct moe_gpu_lane *gpu;
    struct moe_dispatcher *dispatcher; /* NULL if the host routes no stage */
    bool lingers;                      /* see team.h */
    struct moe_lane_record *record;    /* NULL without a profile or a trace */
    struct moe_follow_on *follow_on;
    int number;                     /* of the batch in hand */
    bool in_flight;                 /* submitted, and not yet collected */
    int wanted;                     /* rows of the batch in hand */
    const struct moe_run *next_run; /* the first that has not been submitted */
    int tasks;
    atomic_int unfinished;
    sem_t done;
    struct moe_lane *next;
};

static inline const struct moe_node *moe_call_node(const struct moe_call *call)
{
    return &call->lane->plan->network->nodes[call->node];
}

static inline const struct moe_data *moe_lane_result(const struct moe_lane *lane, int node)
{
    return lane->buffers[lane->plan->nodes[node].result];
}

static inline bool moe_lane_has_failed(const struct moe_lane *lane)
{
    return lane->runtime->failed;
}

/* The longest that the host waits for a batch before it reports progress. */
enum { MOE_WAIT_NANOSECONDS = 100000000 };

/* ---- runtime.c ---- */

/* Keeps the first failure, and stops the tasks that have not begun. */
void moe_runtime_fail(struct moe_runtime *runtime, const struct moe_error *error);

bool moe_runtime_has_failed(struct moe_runtime *runtime, struct moe_error *error);

void moe_runtime_wake(struct moe_runtime *runtime);
void moe_runtime_pause(struct moe_runtime *runtime);

/* Whether it could be taken in that time. */
bool moe_await(sem_t *semaphore, int64_t nanoseconds);

/* ---- lane.c ---- */

/* Submits a batch's next runs on this rank. */
void moe_lane_resume(struct moe_lane *lane, const struct moe_batch *batch);

#endif
