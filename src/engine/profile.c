/* An engine's figures, its profile and its trace. */
#include <string.h>

#include "engine/thread.h"
#include "profile/trace.h"
#include "runtime/record/recorder.h"

static bool check_recorder(const struct moe_recorder *recorder, struct moe_error *error)
{
    return recorder ? moe_recorder_check(recorder, error)
                    : moe_fail_usage(error, "no profile or trace was asked for");
}

bool moe_engine_take_profile(struct moe_engine *engine, enum moe_phase phase,
                             struct moe_profile *profile, struct moe_error *error)
{
    struct moe_recorder *recorder = moe_runtime_recorder(engine->runtime);
    moe_engine_hold_idle(engine);
    bool ok = check_recorder(recorder, error);
    if (ok)
        *profile = moe_recorder_take_profile(recorder, phase);
    moe_engine_let_go(engine);
    return ok;
}

static bool write_trace(const struct moe_engine *engine, struct moe_recorder *recorder,
                        struct moe_error *error)
{
    struct moe_trace trace = moe_recorder_trace(recorder);
    trace.title = basename(engine->model->info.path);
    trace.fxt = engine->config->settings.fxt;
    trace.ranks = engine->config->ranks;
    trace.setup = moe_setup_json(engine->model, engine->config);
    bool ok = trace.setup ? moe_trace_write(&trace, engine->config->settings.trace, error)
                          : moe_fail(error, "out of memory");
    json_decref(trace.setup);
    return ok;
}

bool moe_engine_write_trace(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_recorder *recorder = moe_runtime_recorder(engine->runtime);
    if (!engine->config->settings.trace)
        return moe_fail_usage(error, "no trace was asked for");
    moe_engine_hold_idle(engine);
    bool ok = check_recorder(recorder, error) && write_trace(engine, recorder, error);
    moe_engine_let_go(engine);
    return ok;
}

struct moe_spread moe_engine_take_spread(struct moe_engine *engine)
{
    moe_engine_hold_idle(engine);
    struct moe_spread spread = moe_runtime_take_spread(engine->runtime);
    moe_engine_let_go(engine);
    return spread;
}

struct moe_cache_counts moe_engine_take_cache_counts(struct moe_engine *engine,
                                                     enum moe_phase phase)
{
    moe_engine_hold_idle(engine);
    struct moe_cache_counts counts = moe_runtime_take_cache_counts(engine->runtime, phase);
    moe_engine_let_go(engine);
    return counts;
}
