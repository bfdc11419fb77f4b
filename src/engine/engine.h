/* An engine: a configuration, the runtime that runs its plans, and the generation loop. */
#pragma once

#include "config/config.h"
#include "generate/loop.h"

struct moe_engine {
    const struct moe_model *model;
    struct moe_settings settings; /* as they were asked for */
    struct moe_arena arena;
    /* Once it is open: */
    const struct moe_config *config;
    struct moe_runtime *runtime;
    struct moe_generator *generator;
    struct moe_engine_thread *thread; /* NULL in a session, whose caller runs the loop */
};

/* ---- configure.c ---- */

/* Resolves settings for this machine, and for any other ranks that have the model. `memories`, if
 * not NULL, gets what each rank would hold. The caller reports the warnings, and frees it. */
struct moe_config *moe_preview(const struct moe_model *model, const struct moe_settings *settings,
                               struct moe_memory *memories, struct moe_error *error);

/* The same, but the other ranks then go on to open the engine. */
struct moe_config *moe_configure(const struct moe_model *model, const struct moe_settings *settings,
                                 struct moe_error *error);

/* For rank 0: checks that all ranks have the same model, graph and schedule. The model's engines
 * then run on all of them. */
bool moe_cluster_lead(struct moe_cluster *cluster, struct moe_model *model,
                      const struct moe_settings *settings, struct moe_error *error);

/* For the other ranks: serves rank 0 until it leaves. Errors go to rank 0. */
void moe_cluster_follow(struct moe_cluster *cluster, struct moe_model *model,
                        const struct moe_settings *settings);

/* ---- engine.c ---- */

/* A program's options, with the model's KV types and the defaults of all other settings. */
struct moe_settings moe_settings_of(const struct moe_model *model,
                                    const struct moe_session_options *options);

/* Takes a configuration, which is NULL after a failure; then opens the runtime and the generation
 * loop. With ranks, all do so together. */
bool moe_engine_open(struct moe_engine *engine, struct moe_config *config, struct moe_error *error);

/* Frees all that the engine holds, however far it has got, but not the engine itself. */
void moe_engine_release(struct moe_engine *engine);

/* Fails for a token that is outside the vocabulary. */
bool moe_engine_check_tokens(const struct moe_engine *engine, const int32_t *tokens, size_t count,
                             struct moe_error *error);

/* ---- session.c ---- */

/* The engine under a session, for its figures. That engine takes no generations. */
struct moe_engine *moe_session_engine(struct moe_session *session);

/* ---- thread.c ---- */

/* moe_engine_new and moe_engine_start in one, from whole settings. */
struct moe_engine *moe_engine_run(struct moe_model *model, const struct moe_settings *settings,
                                  struct moe_error *error);
