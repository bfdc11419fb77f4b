/* A session: the plans of both phases, and the runtime's lanes for them. */
#ifndef MOE_ENGINE_SESSION_H
#define MOE_ENGINE_SESSION_H

#include "engine/model.h"
#include "runtime/core/runtime.h"

struct moe_phase_lanes {
    struct moe_plan plan;
    struct moe_lane *lanes[MOE_MAX_DEPTH];
    int lane_count;
};

struct moe_session {
    struct moe_arena arena;
    const struct moe_model *model;
    struct moe_session_info info;
    struct moe_system_info machine;
    struct moe_kernels kernels;
    struct moe_placement placement;
    bool batch_is_auto;
    int rank, first_layer;
    size_t host_bytes; /* of its KV cache and buffers */
    struct moe_phase_lanes prefill, decode;
    struct moe_runtime *runtime;
    struct moe_batch *batch; /* where the next one is put together */
    size_t length;           /* of the sequence */
    /* For a network that forgets: */
    struct moe_tokens history; /* the sequence */
    size_t furthest;           /* the length that its states have reached, before any rewinding */
};

/* Resolves every auto of `info.options`, places the stages, and makes the plans. */
bool moe_session_resolve(struct moe_session *session, struct moe_error *error);

/* Its step that resolves the device. With GPUs, that may shrink the batch and set the depth. */
bool moe_session_place(struct moe_session *session, struct moe_error *error);

struct moe_limits moe_limits_of(const struct moe_session_options *options, enum moe_phase phase);
int moe_count_lanes(const struct moe_session_options *options, int depth); /* in prefill */

/* For rank 0 or a single process, before the rest is resolved: the ranks and their layers. */
bool moe_session_deal(struct moe_session *session, struct moe_error *error);

/* Of its host's memory, which ranks share as they do the layers. */
double moe_session_memory_share(const struct moe_session *session);

/* Resolves it here and on any other ranks. If it `opens`, they then wait for moe_session_start. */
bool moe_session_resolve_all(struct moe_session *session, bool opens, struct moe_error *error);

/* Opens a resolved session; with ranks, on all together. */
bool moe_session_start(struct moe_session *session, struct moe_error *error);

/* Makes the trace's folder, if there is one, and resolves `fxt`. */
bool moe_session_prepare_trace(struct moe_session *session, struct moe_error *error);

#endif
