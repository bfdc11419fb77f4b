/* An engine: a configuration, the runtime that runs its plans, and the generation loop. */
#pragma once

#include "config/config.h"
#include "generate/loop.h"
#include "offload/cache.h"
#include "profile/figures.h"
#include "profile/tally.h"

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

/* moe_session_open, from whole settings. */
struct moe_session *moe_session_start(const struct moe_model *model, struct moe_settings settings,
                                      struct moe_error *error);

/* The engine under a session, only for its configuration and its figures. */
struct moe_engine *moe_session_engine(struct moe_session *session);

/* ---- thread.c ---- */

/* moe_engine_new and moe_engine_start in one, from whole settings. */
struct moe_engine *moe_engine_run(struct moe_model *model, const struct moe_settings *settings,
                                  struct moe_error *error);

enum moe_counter {
    MOE_PAGES_IN_USE,     /* by running sequences, now */
    MOE_PAGES_CACHED,     /* that only the prefix cache holds, now */
    MOE_PREEMPTIONS,      /* times that a generation has had to give up its pages, so far */
    MOE_HOST_NANOSECONDS, /* of processor time that the engine's own thread has taken, so far */
    MOE_TOKENS_DRAFTED,   /* so far */
    MOE_TOKENS_ACCEPTED,  /* the drafted tokens that were right */
};

int64_t moe_engine_count(struct moe_engine *engine, enum moe_counter counter);

/* ---- profile.c. Each function first waits until no generation is left. ---- */

/* These three give the figures since their last call. A profile needs `profile` or `trace`. */
bool moe_engine_take_profile(struct moe_engine *engine, enum moe_phase phase,
                             struct moe_profile *profile, struct moe_error *error);
struct moe_spread moe_engine_take_spread(struct moe_engine *engine);
struct moe_cache_counts moe_engine_take_cache_counts(struct moe_engine *engine,
                                                     enum moe_phase phase);

/* Writes all that the engine has run, failed requests too, to its `trace` folder. */
bool moe_engine_write_trace(struct moe_engine *engine, struct moe_error *error);

/* ---- generation.c: settings for measurements and checks ---- */

/* Makes `tokens` the reply, whatever the model would choose. They must last until it ends. */
void moe_generation_force_reply(struct moe_generation *generation, const int32_t *tokens,
                                size_t count);

/* As moe_generation_set_on_logits, for the logits from which an MTP head drafts. The index is the
 * position of the row's token, and may come again with a later draft. */
void moe_generation_set_on_head_logits(struct moe_generation *generation, moe_logits_fn *on_logits,
                                       void *user);
