/* What this folder's files share. */
#pragma once

#include <pthread.h>

#include "codelets/cuda/cuda.h"
#include "runtime/core/pager.h"
#include "runtime/gpu/gpu.h"

/* Whether a call of CUDA's succeeded. `doing` completes "the GPU failed while". */
bool moe_cuda_check(int status, const char *doing, struct moe_error *error);

/* ---- device.c: what all buffer sets share ---- */

struct moe_gpu {
    struct moe_arena *arena;
    int number; /* CUDA's */
    struct moe_cuda_card card;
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

/* Makes it the GPU that this thread's calls of CUDA mean. StarPU does so for its workers. */
bool moe_gpu_select(const struct moe_gpu *gpu, struct moe_error *error);

/* ---- buffer_set.c, stamps.c and fusion.c: a buffer set's work ---- */

struct moe_gpu_set {
    struct moe_candidates *lists; /* of each output row; pinned, so they need no copy and no task */
    unsigned *counters[MOE_DEVICES]; /* for each stage of the graph; NULL on an unused device */
    struct CUgraphExec_st **graphs;  /* for each run that is fused */
    struct moe_mailbox *mailbox;     /* NULL if the plan has no exchange */
    /* With a profile, for each node: */
    struct moe_cuda_stamp *stamps[MOE_DEVICES], *fetched; /* of its substages; the host's copy */
    int *workers;                                         /* that ran it, unless it is fused */
};

/* A call's job, for a stream. It points at `context`. */
struct moe_job moe_gpu_job(const struct moe_call *call, struct CUstream_st *stream,
                           struct moe_cuda_context *context);

/* Queues the kernels of a call's node, and of up to `most` - 1 after it that can share them: see
 * moe_cuda_launch_joined. Returns how many nodes that makes, or 0 after an error. */
int moe_gpu_launch(const struct moe_call *call, int most, struct CUstream_st *stream,
                   struct moe_error *error);

bool moe_gpu_stamps_open(struct moe_buffer_set *set, struct moe_error *error);

/* Adds the stages that have run to the recorder's logs, or for a failed batch forgets them. */
bool moe_gpu_log_stamps(struct moe_buffer_set *set, struct moe_error *error);

/* Captures a run at the buffer set's addresses, which hold for as long as the graph does. */
struct CUgraphExec_st *moe_gpu_fuse(struct moe_buffer_set *set, const struct moe_run *run,
                                    struct moe_error *error);

/* ---- mailbox.c: hybrid stages within a CUDA graph ---- */

bool moe_mailbox_open(struct moe_buffer_set *set, struct moe_error *error);

/* For a capture: the delivery of a stage's inputs to the host, unknown to StarPU; and the wait for
 * the CPU's experts. */
bool moe_mailbox_add_request(const struct moe_call *call, struct CUstream_st *stream,
                             struct moe_error *error);
bool moe_mailbox_add_wait(const struct moe_call *call, struct CUstream_st *stream,
                          struct moe_error *error);

/* For the task of a run that has exchanges, before it launches the graph. If this fails, so has the
 * batch. If the launch then fails, the task must cancel. */
bool moe_mailbox_begin(const struct moe_call *run);
void moe_mailbox_cancel(const struct moe_call *run);

/* ---- slots.c: the expert cache ----
 *
 * Each slot is a StarPU handle, which an upload writes and an expert's task reads. Tasks are
 * submitted in the order of the policy's choices, so StarPU itself keeps an upload from overwriting
 * an expert that is still needed. */

enum { MOE_STAGING_BUFFERS = 16 };

/* Pinned memory, through which a packet of an expert goes. */
struct moe_staging {
    uint8_t *memory;
    size_t bytes;
    struct moe_data *order; /* the task that fills it and the one that copies it both write this */
    struct moe_paged_matrices paged;
};

/* `lock` guards `cache`, `expected`, `next_staging`, `prefetching` and `counts`. A dispatch holds
 * it while it chooses and submits, and so do a partner and the callback of a prefetching copy. The
 * host uses those fields without it, but only when no task is left. The rest is constant once the
 * cache is open, but for `spoiled`.
 *
 * `prefetching.staged` is an exception. A staging task writes it without the lock, and the copy
 * that follows reads it. Their staging buffer's handle orders the two, and only one packet of
 * prefetching is under way at a time. */
struct moe_slots {
    pthread_mutex_t lock;
    struct moe_cache cache;
    int device;
    char *memory;
    size_t slot_bytes;
    struct moe_data **handles;
    int *first_experts;          /* for each node, in the cache's numbering */
    int *nodes;                  /* for each expert */
    struct moe_demand *expected; /* room for a stage's experts */
    struct moe_staging ring[MOE_STAGING_BUFFERS];
    int next_staging; /* in the ring */
    struct {
        struct moe_staging staging; /* its own, so that no token's upload waits for it */
        struct moe_call call;       /* the latest hybrid stage's */
        int band;                   /* that the expert has reached */
        bool running;               /* a packet is under way */
        bool staged; /* it was laid out, and not skipped because the runtime is drained */
    } prefetching;
    /* The cudaError_t of an upload that failed, so that some slot does not hold its expert. Every
     * batch then fails, until the runtime has been drained. */
    atomic_int spoiled;
    struct moe_cache_counts counts[MOE_PHASES];
};

/* hybrid.c: points a job at the cache's slots. */
void moe_hybrid_find_experts(const struct moe_call *call, struct moe_job *job);

/* hybrid.c: an exchange, in order. The first fills in the stage's table. The third returns whether
 * a prefetch is under way. The last is for the end of the graph. */
void moe_hybrid_hold(const struct moe_call *call);
void moe_hybrid_run_misses(const struct moe_dispatch *dispatch);
bool moe_hybrid_update_cache(const struct moe_dispatch *dispatch);
void moe_hybrid_release(const struct moe_call *run);

void moe_slots_lock(struct moe_slots *slots);
void moe_slots_unlock(struct moe_slots *slots);

static inline struct moe_cache_counts *moe_counts_of(struct moe_slots *slots,
                                                     const struct moe_call *call)
{
    return &slots->counts[moe_buffer_set_phase(call->set)];
}

/* ---- upload.c. The caller holds the lock. ---- */

/* Submits the upload of a call's one expert to its slot. With paging, the caller holds the pager's
 * lock too. */
void moe_upload(struct moe_slots *slots, const struct moe_call *call, struct moe_costs costs);

/* Goes on prefetching the cache in the background, until nothing repays it or the runtime is
 * drained. */
void moe_prefetch(struct moe_slots *slots, const struct moe_call *call);
