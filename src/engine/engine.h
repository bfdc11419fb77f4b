/* An engine: a model's plans, the runtime that runs them, and the generation loop that feeds it. */
#pragma once

#include "generate/loop.h"
#include "model/model.h"
#include "plan/mtp_head.h"

enum { MOE_MAX_PARALLEL = 1024 };

struct moe_engine {
    struct moe_arena arena;
    const struct moe_model *model;
    struct moe_session_info info;
    int parallel;
    bool layered, prefix_cache;
    enum moe_speculation speculation;
    int draft_length;     /* or MOE_AUTO */
    double trace_seconds; /* 0 for no limit */
    int rank, first_layer;

    /* What resolving the options gives: */
    struct moe_system_info machine;
    struct moe_gpu_search gpu_search;
    struct moe_kernels kernels;
    struct moe_placement placement;
    bool batch_is_auto;
    size_t host_bytes; /* of its KV cache and buffers */
    struct moe_plan_sizes sizes;
    struct moe_plan plans[MOE_MAX_PLANS];
    const struct moe_network *network; /* the model's, with any head's guests */
    bool has_draft_rows;               /* in its plans; the same on all ranks */
    struct moe_mtp_head *head;         /* NULL unless it drafts with one */
    struct moe_plan mtp_plan;

    /* Once it is open: */
    struct moe_runtime *runtime;
    struct moe_generator *generator;
    struct moe_engine_thread *thread; /* NULL in a session, whose caller runs the loop */
};

/* For one sequence, and with nothing resolved. */
struct moe_engine moe_engine_of(const struct moe_model *model,
                                const struct moe_session_options *options);

/* Resolves every auto of `info.options`, places the stages, and makes the plans. */
bool moe_engine_resolve(struct moe_engine *engine, struct moe_error *error);

/* Its step that resolves the device. With GPUs, that may shrink the batch and set the depth. */
bool moe_engine_place(struct moe_engine *engine, struct moe_error *error);

/* Its step that makes the plans, and decides whether the weights are paged. */
bool moe_engine_plan(struct moe_engine *engine, struct moe_error *error);

/* For rank 0, once it knows whether it has a GPU. */
bool moe_engine_resolve_speculation(struct moe_engine *engine, struct moe_error *error);

/* Turns `auto` off. Fails if a kind was asked for by name, and cannot run on a GPU. */
bool moe_engine_limit_speculation_for_gpu(struct moe_engine *engine, struct moe_error *error);

struct moe_speculator moe_engine_speculator(const struct moe_engine *engine);

/* The sizes of its plans, with so many chunks in flight. */
struct moe_plan_sizes moe_engine_sizes(const struct moe_engine *engine, int depth);

const struct moe_plan *moe_engine_largest_plan(const struct moe_engine *engine,
                                               enum moe_phase phase);

/* For rank 0 or a single process, before the rest is resolved: the ranks and their layers. */
bool moe_engine_deal(struct moe_engine *engine, struct moe_error *error);

/* This rank's part of its machine's memory. Ranks on one machine share it as they do the layers. */
double moe_engine_memory_share(const struct moe_engine *engine);

/* Resolves it here and on any other ranks. If it `opens`, they then wait for moe_engine_open. */
bool moe_engine_resolve_all(struct moe_engine *engine, bool opens, struct moe_error *error);

/* Opens a resolved engine; with ranks, on all together. */
bool moe_engine_open(struct moe_engine *engine, struct moe_error *error);

/* Frees all that it holds, however far it has got, but not the engine itself. */
void moe_engine_release(struct moe_engine *engine);

/* Makes the trace's folder, if there is one, and resolves `fxt`. */
bool moe_engine_prepare_trace(struct moe_engine *engine, struct moe_error *error);

/* The most tokens in one sequence. */
int moe_engine_longest(const struct moe_engine *engine);

/* Fails for a token that is outside the vocabulary. */
bool moe_engine_check_tokens(const struct moe_engine *engine, const int32_t *tokens, size_t count,
                             struct moe_error *error);
