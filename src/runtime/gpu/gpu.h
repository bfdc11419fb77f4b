/* The runtime's GPUs. These files exist only in a build with CUDA; guard calls with moe_on_gpu. */
#ifndef MOE_RUNTIME_GPU_GPU_H
#define MOE_RUNTIME_GPU_GPU_H

#include "runtime/core/internal.h"

/* Whether a call of CUDA's succeeded. `doing` completes "the GPU failed while". */
bool moe_cuda_check(int status, const char *doing, struct moe_error *error);

#define moe_each_gpu(device, runtime)                                                              \
    for (int(device) = MOE_FIRST_GPU;                                                              \
         MOE_WITH_CUDA && (device) < MOE_FIRST_GPU + (runtime)->setup.placement->gpu_count;        \
         (device)++)

/* ---- gpu.c: a device, and what all lanes share on it ---- */

struct moe_gpu {
    struct moe_arena *arena;
    int number; /* CUDA's */
    int memory_node;
    /* For setting up and capturing. Tasks run on StarPU's own. */
    struct CUstream_st *streams[MOE_STREAMS];
    struct moe_allocation *allocations;
    int64_t clock_offset; /* from the device's nanoseconds to the host's */
    void **tensors;       /* for each of the network's; NULL unless it is kept here */
    struct moe_gpu_node {
        void *table;
        unsigned long long *tally;
    } * nodes;
    struct moe_slots *slots; /* its expert cache, or NULL */
};

/* See moe_runtime_find_gpus. */
void moe_gpu_describe(struct moe_system_info *info, int most);

/* Whether each of the first GPUs has room for StarPU to measure the bus; it would abort if not. */
bool moe_gpu_can_be_measured(int gpus, struct moe_error *error);

/* Uploads the weights that it keeps. */
bool moe_gpu_open(struct moe_runtime *runtime, int device, struct moe_error *error);
void moe_gpu_close(struct moe_gpu *gpu);

/* Makes it the GPU that this thread's calls of CUDA mean. StarPU does so for its workers. */
bool moe_gpu_select(const struct moe_gpu *gpu, struct moe_error *error);

/* The memory lasts until the GPU is closed, and is ready on return. */
void *moe_gpu_allocate(struct moe_gpu *gpu, size_t bytes, bool zeroed, struct moe_error *error);

/* Returns when it is done. */
bool moe_gpu_copy_in(struct moe_gpu *gpu, void *device, const void *host, size_t bytes,
                     struct moe_error *error);

/* Host memory that every GPU can use at the same address. It lasts until they are closed. */
void *moe_gpu_pin(struct moe_runtime *runtime, size_t bytes, struct moe_error *error);

/* Points a copy of a node's stage at the weights that are kept there. */
void moe_gpu_find_weights(const struct moe_gpu *gpu, const struct moe_plan *plan, int node,
                          struct moe_stage *stage);

/* Moves the device's counts into the runtime's tallies. */
void moe_gpu_take_tallies(struct moe_runtime *runtime, int device);

/* ---- gpu_lane.c: launching a lane's work, and what comes back ---- */

/* Kernels write this straight into the host's memory, so it needs no copy and no task. */
struct moe_gpu_report {
    int32_t best;     /* see moe_cuda_pick */
    int32_t faults[]; /* for each node */
};

struct moe_gpu_lane {
    struct moe_gpu_report *report;
    unsigned *counters[MOE_DEVICES]; /* for each stage of the graph; NULL on an unused device */
    struct CUgraphExec_st **graphs;  /* for each run; NULL unless it is fused */
    /* With a profile, for each node: */
    struct moe_cuda_stamp *stamps[MOE_DEVICES], *fetched; /* of its substages; the host's copy */
    int *workers;                                         /* that ran it, unless it is fused */
};

bool moe_gpu_lane_open(struct moe_lane *lane, struct moe_error *error);
void moe_gpu_lane_close(struct moe_lane *lane);

/* Queues the kernels of one node. */
bool moe_gpu_launch(const struct moe_call *call, struct CUstream_st *stream,
                    struct moe_error *error);

/* Queues a call on this CUDA worker's stream. */
void moe_gpu_run(const struct moe_call *call);

void moe_gpu_clear_faults(struct moe_lane *lane);

/* Fails with the first fault of a batch that is done. */
bool moe_gpu_check_faults(const struct moe_lane *lane, struct moe_error *error);

/* ---- gpu_stamps.c ---- */

bool moe_gpu_stamps_open(struct moe_lane *lane, struct moe_error *error);

/* Adds the stages of a batch that is done to the recorder's logs. */
bool moe_gpu_log_stamps(struct moe_lane *lane, struct moe_error *error);

/* Forgets those of a batch that was dropped. */
void moe_gpu_drop_stamps(struct moe_lane *lane);

/* ---- fusion.c ---- */

/* Captures a run at the lane's addresses, which hold for as long as the graph does. */
struct CUgraphExec_st *moe_gpu_fuse(struct moe_lane *lane, const struct moe_run *run,
                                    struct moe_error *error);

#endif
