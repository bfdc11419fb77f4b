/* Runs plans on StarPU. One stage or fused run of one batch is one task, and a whole batch is
 * submitted at once.
 *
 * A lane is one set of a plan's buffers, and so carries one batch at a time. Lanes share the
 * weights and the KV cache. StarPU derives every edge from the tasks' data: a later batch waits for
 * an earlier one only at each layer's cache, so batches in several lanes run as a wavefront. */
#ifndef MOE_RUNTIME_CORE_RUNTIME_H
#define MOE_RUNTIME_CORE_RUNTIME_H

#include "plan/placement.h"

struct moe_runtime;
struct moe_lane;

struct moe_runtime_setup {
    const struct moe_plan *plan; /* any phase's: it gives the network and the size of its state */
    const struct moe_session_options *options;
    const struct moe_system_info *machine;
    const struct moe_kernels *kernels;
    const struct moe_placement *placement;
    int numa_nodes; /* see moe_team */
};

struct moe_runtime *moe_runtime_open(const struct moe_runtime_setup *setup,
                                     struct moe_error *error);
void moe_runtime_close(struct moe_runtime *runtime);

/* Fills the GPUs' fields of `info`, for the first `most`. That starts CUDA on each, which takes a
 * moment. */
void moe_runtime_find_gpus(struct moe_system_info *info, int most);

/* The lane lasts as long as the runtime. */
struct moe_lane *moe_lane_open(struct moe_runtime *runtime, const struct moe_plan *plan,
                               struct moe_error *error);

/* To be called after the lanes are open. A cache that cannot have its memory takes less, and says
 * so in `uses`. */
bool moe_runtime_open_caches(struct moe_runtime *runtime, struct moe_gpu_use *uses,
                             struct moe_error *error);

/* For all ranks together, after the rest is open or has failed, which leaves `runtime` NULL. */
bool moe_runtime_connect(struct moe_runtime *runtime, struct moe_error *error);

/* For a rank other than the first: runs batches until rank 0 closes its session. */
void moe_runtime_serve(struct moe_runtime *runtime);

/* Starts a batch in a free lane. */
void moe_lane_submit(struct moe_lane *lane, const struct moe_batch *batch);

/* Waits up to a tenth of a second, and returns the share of the batch that is done: 1 for all. */
double moe_lane_wait(struct moe_lane *lane);

/* Frees a lane whose batch is done. Fails if any batch has. */
bool moe_lane_collect(struct moe_lane *lane, struct moe_error *error);

/* The results of a collected batch that wanted some, until the lane's next one: the wanted rows'
 * logits, and the last row's likeliest token, or -1 if its logits are not finite. */
const float *moe_lane_logits(struct moe_lane *lane);
int32_t moe_lane_best(struct moe_lane *lane);

/* Drops the batches in flight, forgets any failure, and lets the workers sleep. */
void moe_runtime_rest(struct moe_runtime *runtime);

struct moe_spread moe_runtime_take_spread(struct moe_runtime *runtime);

struct moe_cache_counts moe_runtime_take_cache_counts(struct moe_runtime *runtime,
                                                      enum moe_phase phase);

/* NULL without a profile or a trace. */
struct moe_recorder *moe_runtime_recorder(struct moe_runtime *runtime);

#endif
