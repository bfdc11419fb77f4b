/* An engine's figures, its profile and its trace. */
#include <string.h>

#include "engine/setup.h"
#include "engine/thread.h"
#include "profile/trace.h"
#include "runtime/core/fxt.h"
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
    trace.fxt = engine->info.options.fxt;
    trace.ranks = engine->info.ranks;
    trace.setup = moe_describe_setup(engine->model, engine);
    bool ok = trace.setup ? moe_trace_write(&trace, engine->info.options.trace, error)
                          : moe_fail(error, "out of memory");
    json_decref(trace.setup);
    return ok;
}

bool moe_engine_write_trace(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_recorder *recorder = moe_runtime_recorder(engine->runtime);
    if (!engine->info.options.trace)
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

bool moe_engine_prepare_trace(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_session_options *options = &engine->info.options;
    options->fxt &= options->trace != NULL;
    if (options->trace && !moe_trace_prepare(options->trace, error))
        return false;
    if (options->fxt && !moe_fxt_is_built()) {
        moe_warn("this StarPU has no FxT, so the trace has nothing for StarVZ");
        options->fxt = false;
    }
    if (options->fxt && strpbrk(options->trace, " \t\n"))
        moe_warn(
            "StarVZ cannot open a folder whose path has spaces; move the trace before you draw it");
    return !options->fxt ||
           (engine->info.starvz_command = moe_fxt_command(options->trace, &engine->arena, error));
}
