/* What the runtime's own files share. */
#ifndef MOE_RUNTIME_INTERNAL_H
#define MOE_RUNTIME_INTERNAL_H

#include <semaphore.h>
#include <starpu.h>

#include "profile/tally.h"
#include "runtime/crew.h"
#include "runtime/runtime.h"

/* Memory that StarPU knows of. */
struct moe_data {
    starpu_data_handle_t handle;
    void *memory;
    size_t mapped_bytes; /* 0 if the memory is not its own */
    struct moe_data *next;
};

struct moe_runtime {
    struct moe_runtime_setup setup;
    struct moe_arena arena;
    struct moe_data *data;      /* all of it, as a list */
    struct moe_data **tensors;  /* for each of the model's; NULL if unused */
    struct moe_data **states;   /* for each node; NULL if it has none */
    struct moe_tally *tallies;  /* for each node */
    struct moe_leader *leaders; /* for each worker */
    bool started, awake;
    atomic_bool failed;       /* later tasks then do nothing */
    struct moe_error failure; /* the first; complete once its task has ended */
};

/* The argument of a task. */
struct moe_call {
    struct moe_lane *lane;
    int node;
    int rows;
    uint32_t footprint; /* which runs are alike, for the performance model */
};

struct moe_lane {
    struct moe_runtime *runtime;
    const struct moe_plan *plan;
    struct moe_data *batch;
    struct moe_data **buffers;
    struct moe_data *chain; /* without overlap, every task writes it */
    struct moe_call *calls; /* for each node */
    int tasks;
    atomic_int unfinished;
    sem_t done;
};

/* Registers `memory`, or for NULL fresh zeros that take no RAM until they are touched. */
struct moe_data *moe_data_add(struct moe_runtime *runtime, const void *memory, size_t bytes,
                              struct moe_error *error);

/* Keeps the first failure, and stops the tasks that have not begun. */
void moe_runtime_fail(struct moe_runtime *runtime, const struct moe_error *error);

void moe_runtime_wake(struct moe_runtime *runtime);

/* Makes the codelets of all ops. To be called each time StarPU starts. */
void moe_codelets_init(const char *kernels);

struct starpu_task *moe_task_create(struct moe_call *call);

#endif
