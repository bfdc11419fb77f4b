/* What the runtime's folders share. Each keeps its own state behind a pointer, in a struct that
 * only it defines. */
#pragma once

#include <semaphore.h>
#include <starpu.h>

#include "profile/tally.h"
#include "runtime/runtime.h"

/* A macro, so that a build without CUDA drops the calls that it guards at any optimization. */
#define moe_on_gpu(runtime) (MOE_WITH_CUDA && (runtime)->setup.placement->gpu_count > 0)
#define moe_is_gpu(device) (MOE_WITH_CUDA && (device) != MOE_HOST)

/* Only the host writes this, but for the last three fields. Tasks read what was set when the
 * runtime opened: the setup, the states, and the pointers to each folder's own state. */
struct moe_runtime {
    struct moe_runtime_setup setup;
    struct moe_arena arena;
    struct moe_data *data;              /* all of it, as a list */
    struct moe_buffer_set *buffer_sets; /* likewise */
    struct moe_data **states;           /* for each node; NULL if it has none */
    struct moe_tally *tallies;          /* for each node */
    struct moe_teams *teams;
    struct moe_parking *parking;       /* NULL if no worker ever sits out */
    struct moe_gpu *gpus[MOE_DEVICES]; /* by device */
    struct moe_recorder *recorder;     /* NULL without a profile or a trace */
    struct moe_pipeline *pipeline;     /* NULL on one rank */
    bool leads;                        /* other ranks are waiting for its commands */
    int batches;                       /* so far */
    struct moe_turns *turns;
    bool started, awake;
    int64_t last_news; /* when a batch last moved */
    /* For any thread: */
    sem_t news;           /* wakes the host, which then looks at everything */
    atomic_bool notified; /* see moe_runtime_notify */
    atomic_bool
        drained; /* the host sets it while no batch is in flight, and prefetching then stops */
    /* The host sets these once, and the flag last: see moe_runtime_check_model. */
    struct moe_error model_change;
    atomic_bool model_changed;
};

/* The argument of a task, which owns it. */
struct moe_call {
    struct moe_buffer_set *set;
    const struct moe_run *run;
    int node;
    int rows;
    int position; /* the mean of the batch's rows', for the performance model */
    struct moe_part part;
    int batch;   /* its number, if it is recorded */
    bool on_cpu; /* the CPU's part of a hybrid stage */
    int slot;    /* of a hybrid stage's one expert on a GPU */
};

enum { MOE_NO_FAULT = -1 };

struct moe_fault {
    int32_t node, rank;
};

/* The host writes a buffer set only while none of its tasks runs, and submitting a task orders that
 * before what the task reads. The exceptions are `failed` and the flags in `faults`. The host reads
 * those flags once all the tasks have ended: see `ended` in private.h. */
struct moe_buffer_set {
    struct moe_runtime *runtime;
    const struct moe_plan *plan;
    struct moe_data *batch;
    struct moe_data **buffers;
    struct moe_data *serial; /* without overlap, every stage's task writes it */
    bool lingers;            /* see team.h */
    /* Of the batch in hand: */
    int number;
    bool follows;                   /* see moe_batch_label */
    atomic_bool failed;             /* any thread may set it; later tasks then do nothing */
    uint8_t *faults;                /* [node][segment]; tasks and kernels set these */
    struct moe_fault *first_faults; /* of each segment, on this rank and those before */

    struct moe_buffer_set_progress *progress;
    struct moe_dispatcher *dispatcher; /* NULL if the host routes no stage */
    struct moe_follow_on *follow_on;
    struct moe_gpu_set *gpu;
    struct moe_buffer_set_record *record; /* NULL without a profile or a trace */
    struct moe_buffer_set *next;
};

static inline const struct moe_node *moe_call_node(const struct moe_call *call)
{
    return &call->set->plan->network->nodes[call->node];
}

static inline struct moe_node_device moe_call_device(const struct moe_call *call)
{
    return call->set->plan->nodes[call->node].device;
}

static inline enum moe_phase moe_buffer_set_phase(const struct moe_buffer_set *set)
{
    return set->plan->limits.decode ? MOE_DECODE : MOE_PREFILL;
}

static inline const struct moe_data *moe_buffer_set_result(const struct moe_buffer_set *set,
                                                           int node)
{
    return set->buffers[set->plan->nodes[node].result];
}

/* An MTP head's nodes are not the runtime's, so they have no tallies and no records. */
static inline bool moe_buffer_set_is_mtp(const struct moe_buffer_set *set)
{
    return set->plan->network != set->runtime->setup.plan->network;
}

static inline bool moe_buffer_set_has_failed(const struct moe_buffer_set *set)
{
    return set->failed;
}

/* ---- host.c ---- */

/* StarPU's idle workers spin, so they are paused while no batch is in line. */
void moe_runtime_wake(struct moe_runtime *runtime);
void moe_runtime_pause_if_idle(struct moe_runtime *runtime);

/* For a rank other than the first: moves its batches on, or naps. Returns whether it is at rest. */
bool moe_runtime_follow(struct moe_runtime *runtime);

/* ---- buffer set.c ---- */

/* The batch in hand, in the host's memory. */
const struct moe_batch *moe_buffer_set_batch(const struct moe_buffer_set *set);

/* Fails the whole batch, and keeps the first reason. The host or the batch's tasks may call it. */
void moe_buffer_set_fail(struct moe_buffer_set *set, const struct moe_error *error);

/* Puts a batch in line that has its number and its faults already. */
void moe_buffer_set_begin(struct moe_buffer_set *set, const struct moe_batch *batch);

/* For rank 0: notes the faults of a batch that is about to leave, and fails if the batch has. */
bool moe_buffer_set_end_stretch(struct moe_buffer_set *set, struct moe_error *error);

/* Keeps the first report that the model's file has changed, from this rank or another. */
void moe_runtime_note_change(struct moe_runtime *runtime, const struct moe_error *change);

/* For rank 0, when that batch has been round the others. */
void moe_buffer_set_come_back(struct moe_buffer_set *set);
