/* The runtime's GPU. These files exist only in a build with CUDA; guard calls with moe_on_gpu. */
#ifndef MOE_RUNTIME_GPU_H
#define MOE_RUNTIME_GPU_H

#include "runtime/internal.h"

/* Whether a call of CUDA's succeeded. `doing` completes "the GPU failed while". */
bool moe_cuda_check(int status, const char *doing, struct moe_error *error);

/* ---- gpu.c: the device, and what all lanes share on it ---- */

struct moe_gpu {
    struct moe_arena *arena;
    int memory_node;
    /* For setting up and capturing. Tasks run on StarPU's own. */
    struct CUstream_st *streams[MOE_STREAMS];
    struct moe_allocation *allocations;
    int64_t clock_offset; /* from the device's nanoseconds to the host's */
    void *staging;        /* for uploads */
    struct moe_gpu_node {
        void *table;
        unsigned long long *tally;
    } * nodes;
};

/* Fills the GPU's fields of `info`. */
void moe_gpu_describe(struct moe_system_info *info);

/* What a network's weights take on a GPU. */
size_t moe_gpu_weight_bytes(const struct moe_network *network);

bool moe_gpu_open(struct moe_runtime *runtime, struct moe_error *error);
void moe_gpu_close(struct moe_gpu *gpu);

/* The memory lasts until the GPU is closed, and is ready on return. */
void *moe_gpu_allocate(struct moe_gpu *gpu, size_t bytes, bool zeroed, struct moe_error *error);
void *moe_gpu_upload(struct moe_gpu *gpu, const struct moe_tensor *tensor, struct moe_error *error);

/* Host memory that the device can copy to and write. It lasts as long. */
void *moe_gpu_pin(struct moe_gpu *gpu, size_t bytes, struct moe_error *error);

/* Moves the device's counts into the runtime's tallies. */
void moe_gpu_take_tallies(struct moe_runtime *runtime);

/* ---- gpu_lane.c: launching a lane's work, and what comes back ---- */

/* Kernels write this straight into the host's memory, so it needs no copy and no task. */
struct moe_gpu_report {
    int32_t best;     /* see moe_cuda_pick */
    int32_t faults[]; /* for each node */
};

struct moe_gpu_lane {
    struct moe_gpu_report *report, *device_report; /* two addresses of one thing */
    unsigned *counters;                            /* for each stage of the graph */
    struct CUgraphExec_st **graphs;                /* for each run; NULL unless it is fused */
    /* With a profile, for each node: */
    struct moe_cuda_stamp *stamps, *fetched; /* of its pieces: on the device, and the host's copy */
    int *workers;                            /* that ran it, unless it is fused */
};

bool moe_gpu_lane_open(struct moe_lane *lane, struct moe_error *error);
void moe_gpu_lane_close(struct moe_lane *lane);

/* Queues the kernels of one node. */
bool moe_gpu_launch(const struct moe_call *call, void *buffers[], struct CUstream_st *stream,
                    struct moe_error *error);

/* The CUDA function of every codelet. */
void moe_gpu_run(void *buffers[], void *argument);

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
