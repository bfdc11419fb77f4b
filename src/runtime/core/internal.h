/* What the runtime's own files share. */
#ifndef MOE_RUNTIME_CORE_INTERNAL_H
#define MOE_RUNTIME_CORE_INTERNAL_H

#include <semaphore.h>
#include <starpu.h>

#include "profile/tally.h"
#include "runtime/core/runtime.h"
#include "runtime/cpu/team.h"

/* A macro, so that a build without CUDA drops the calls that it guards at any optimization. */
#define moe_on_gpu(runtime) (MOE_WITH_CUDA && (runtime)->setup.placement->gpu_count > 0)
#define moe_is_gpu(device) (MOE_WITH_CUDA && (device) != MOE_HOST)

/* It has a fixed address on each device that uses it, and StarPU copies it between them. */
struct moe_data {
    starpu_data_handle_t handle;
    void *memory[MOE_DEVICES];
    size_t mapped_bytes; /* 0 unless the host's memory is its own mapping */
    struct moe_data *next;
};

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
    struct moe_lane_record record;
    _Atomic(struct starpu_task *) *unended; /* for each node; see moe_lane_follow_on */
    bool in_flight;                         /* submitted, and not yet collected */
    int wanted;                             /* rows of the batch in hand */
    const struct moe_run *next_run;         /* the first that has not been submitted */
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

/* ---- follow_on.c ---- */

/* To be called by a run's task as it ends on the CPU. */
void moe_lane_follow_on(struct moe_lane *lane, const struct moe_run *run);

/* ---- data.c ---- */

/* On the CPU alone, it takes no RAM until it is touched. */
struct moe_data *moe_data_add(struct moe_runtime *runtime, struct moe_buffer buffer, bool zeroed,
                              struct moe_error *error);

/* A handle with no memory, which only puts the tasks that write it in order. */
struct moe_data *moe_data_add_order(struct moe_runtime *runtime, struct moe_error *error);

/* A handle for some of a GPU's memory. */
struct moe_data *moe_data_add_part(struct moe_runtime *runtime, int device, void *memory,
                                   size_t bytes, struct moe_error *error);

/* Returns the host's copy, which must be released. */
void *moe_data_acquire(const struct moe_data *data, enum starpu_data_access_mode mode);
void moe_data_release(const struct moe_data *data);

/* Makes the network's states and tallies. */
bool moe_data_add_model(struct moe_runtime *runtime, struct moe_error *error);

void moe_data_free_all(struct moe_runtime *runtime);

/* ---- task.c ---- */

/* Makes the codelets. To be called each time StarPU starts. */
void moe_codelets_init(const char *kernels);

/* A task that owns a copy of `size` bytes that begin with a call, and has the call's priority; or
 * NULL. It has room for `handles`. */
struct starpu_task *moe_task_of_call(const struct moe_call *call, size_t size,
                                     struct starpu_codelet *codelet, int handles);

/* Does nothing for a NULL task or data. */
void moe_task_attach(struct starpu_task *task, const struct moe_data *data,
                     enum starpu_data_access_mode mode);

/* Submits a task, which may be NULL, that `parent` will not end before. Its callback must call
 * starpu_task_end_dep_release. */
bool moe_task_submit_within(struct moe_lane *lane, struct starpu_task *parent,
                            struct starpu_task *task);

/* The task of a stage, of a part of one, or of a fused run. NULL if memory has run out. */
struct starpu_task *moe_task_create(struct moe_call call);

/* Fails the runtime if the task is NULL or is refused. */
bool moe_task_submit(struct moe_lane *lane, struct starpu_task *task);

/* What StarPU calls a stage's tasks. */
const char *moe_task_name(const struct moe_call *call);

/* Started, for a call's task on a CPU worker. */
struct moe_stopwatch moe_task_stopwatch(const struct moe_call *call);

struct moe_job moe_task_job(const struct moe_call *call);

/* Runs a stage, or a part of one, on this CPU worker and its helpers. */
void moe_task_run_stage(const struct moe_call *call);

#endif
