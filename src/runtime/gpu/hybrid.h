/* Experts that a GPU and the CPU share between them. doc/offload.md describes the whole.
 *
 * Each of the cache's slots is a StarPU handle, which an upload writes and an expert's task reads.
 * Tasks are submitted in the order of the policy's choices, so StarPU itself keeps an upload from
 * overwriting an expert that is still wanted. These files exist only in a build with CUDA. */
#ifndef MOE_RUNTIME_GPU_HYBRID_H
#define MOE_RUNTIME_GPU_HYBRID_H

#include <pthread.h>

#include "codelets/cuda/layout.h"
#include "runtime/core/dispatch.h"
#include "runtime/gpu/gpu.h"

/* ---- slots.c: a GPU's cache ---- */

enum { MOE_STAGING_BUFFERS = 8 };

/* Pinned memory, through which a packet of an expert goes. */
struct moe_staging {
    uint8_t *memory;
    size_t bytes;
    struct moe_data *order;
};

struct moe_slots {
    pthread_mutex_t lock; /* for all that changes */
    struct moe_cache cache;
    int device;
    char *memory;
    size_t slot_bytes;
    struct moe_data **handles;
    int *first_experts; /* for each node, in the cache's numbering */
    int *nodes;         /* for each expert */
    struct moe_staging ring[MOE_STAGING_BUFFERS];
    int turn; /* in the ring */
    struct {
        struct moe_staging staging; /* its own, so that no token's upload waits for it */
        struct moe_call call;       /* the latest hybrid stage's */
        int row;                    /* that the expert has reached */
        bool running, staged;
    } warming;
    atomic_bool spoiled; /* an upload failed, so some slot does not hold its expert */
    struct moe_cache_counts counts[MOE_PHASES];
};

bool moe_slots_open(struct moe_runtime *runtime, int device, struct moe_gpu_use *use,
                    struct moe_error *error);

/* These two take NULL, and are for when no task is left. */
void moe_slots_rest(struct moe_slots *slots);
void moe_slots_take_counts(struct moe_slots *slots, enum moe_phase phase,
                           struct moe_cache_counts *total);

static inline struct moe_cache_counts *moe_counts_of(struct moe_slots *slots,
                                                     const struct moe_call *call)
{
    return &slots->counts[call->lane->plan->limits.decode ? MOE_DECODE : MOE_PREFILL];
}

/* ---- upload.c. The caller holds the lock. ---- */

/* Submits the upload of a call's one expert to its slot. */
void moe_upload(struct moe_slots *slots, const struct moe_call *call, struct moe_costs costs);

/* Goes on warming the cache in the background, until nothing repays it or the request ends. */
void moe_warm(struct moe_slots *slots, const struct moe_call *call);

/* ---- hybrid.c: the stage ---- */

/* Submits the parts of a hybrid stage, and their uploads. */
void moe_hybrid_assign(const struct moe_dispatch *dispatch);

/* Points a job on the GPU at the cache's slots. */
void moe_hybrid_find_experts(const struct moe_call *call, struct moe_job *job);

/* ---- costs.c: in seconds ---- */

void moe_costs_open(const struct moe_runtime *runtime);

/* Of one of a call's experts on a device. */
double moe_costs_predict(const struct moe_call *call, int device, int tokens);
void moe_costs_record(const struct moe_call *call, int device, double tokens, double seconds);

struct moe_costs moe_costs_of_layer(const struct moe_call *call, int device);

#endif
