/* What the runtime's folders share. Each keeps its own state behind a pointer, in a struct that
 * only it defines. */
#pragma once

#include <semaphore.h>
#include <starpu.h>

#include "config/config.h"
#include "profile/tally.h"
#include "runtime/core/stopwatch.h"

/* What the core asks of the CPU's code and of the GPUs'. Both depend on the core, and not the
 * reverse, so runtime.c hands it their functions. cpu/stage.h and gpu/gpu.h describe each. */
struct moe_call;
struct moe_dispatch;
struct moe_runtime;
struct moe_gpu;

struct moe_cpu_backend {
    void (*run)(const struct moe_call *call);
    void (*run_stage)(const struct moe_call *call);
};

struct moe_gpu_backend {
    void *(*allocate)(struct moe_gpu *gpu, size_t bytes, bool zeroed, struct moe_error *error);
    void *(*pin)(struct moe_runtime *runtime, size_t bytes, struct moe_error *error);
    void (*find_weights)(const struct moe_call *call, struct moe_job *job);
    void (*run)(const struct moe_call *call);
    void (*assign_experts)(const struct moe_dispatch *dispatch);
};

/* Macros, so that a build without CUDA drops the calls that they guard at any optimization. */
#define moe_on_gpu(runtime) (MOE_WITH_CUDA && (runtime)->config->placement.gpu_count > 0)
#define moe_is_gpu(device) (MOE_WITH_CUDA && (device) != MOE_HOST)
#define moe_each_gpu(device, runtime)                                                              \
    for (int(device) = MOE_FIRST_GPU;                                                              \
         MOE_WITH_CUDA && (device) < MOE_FIRST_GPU + (runtime)->config->placement.gpu_count;       \
         (device)++)

/* Only the host writes this, but for the last three fields. Tasks read what was set when the
 * runtime opened: the backends, the states, and the pointers to each folder's own state. */
struct moe_runtime {
    const struct moe_config *config;
    struct moe_cpu_backend cpu;
    struct moe_gpu_backend gpu; /* zeros in a build without CUDA */
    struct moe_arena arena;
    struct moe_data *data;              /* all of it, as a list */
    struct moe_buffer_set *buffer_sets; /* likewise */
    struct moe_data **states;           /* for each node; NULL if it has none */
    struct moe_tally *tallies;          /* for each node */
    struct moe_teams *teams;
    struct moe_pager *pager;              /* NULL without an expert cache in RAM */
    struct moe_parking *parking;          /* NULL if no worker ever sits out */
    struct moe_gpu *gpus[MOE_DEVICES];    /* by device */
    struct moe_data *caches[MOE_DEVICES]; /* by device; see moe_dispatch_attach */
    int memory_nodes[MOE_DEVICES];        /* StarPU's */
    struct moe_recorder *recorder;        /* NULL without a profile or a trace */
    struct moe_task_log *logs;            /* with a recorder: each worker's */
    struct moe_task_log *host_log;        /* with a recorder: for the stages that a GPU has timed */
    const struct moe_stage_facts *facts;  /* with a recorder: each node's */
    struct moe_pipeline *pipeline;        /* NULL on one rank */
    bool leads;                           /* other ranks are waiting for its commands */
    int batches;                          /* so far */
    struct moe_turns *turns;
    struct moe_runtime_disk *disk; /* NULL without MOE_PREFIXES_ON_DISK */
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
    struct moe_error failure;       /* written by whoever first sets `failed` */
    uint8_t *faults;                /* [node][segment]; tasks and kernels set these */
    struct moe_fault *first_faults; /* of each segment, on this rank and those before */

    struct moe_buffer_set_progress *progress;
    struct moe_dispatcher *dispatcher; /* NULL if the host routes no stage */
    struct moe_follow_on *follow_on;
    struct moe_gpu_set *gpu;
    bool is_recorded;
    struct moe_assignment **routes; /* with a trace, for each router's node: a copy of its result */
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
    return set->plan->network != set->runtime->config->network;
}

/* Fails the whole batch, and keeps the first reason. The host or the batch's tasks may call it. */
static inline void moe_buffer_set_fail(struct moe_buffer_set *set, const struct moe_error *error)
{
    if (!atomic_exchange(&set->failed, true))
        set->failure = *error;
}
