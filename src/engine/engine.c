/* Opening and closing what a configuration describes. */
#include "engine/engine.h"

#include "profile/trace.h"

struct moe_settings moe_settings_of(const struct moe_model *model,
                                    const struct moe_session_options *options)
{
    struct moe_settings settings = moe_settings_defaults();
    settings.options = *options;
    settings.kv_types = model->kv_types;
    return settings;
}

static bool start(struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_config *config = engine->config;
    const char *trace = config->settings.trace;
    if ((trace && !moe_trace_prepare(trace, error)) || !moe_config_check_memory(config, error))
        return false;
    moe_config_warn(config);
    return (engine->runtime = moe_runtime_open(config, error)) &&
           (engine->generator =
                moe_generator_open(config, engine->runtime, &engine->arena, error)) &&
           moe_runtime_open_caches(engine->runtime, error);
}

bool moe_engine_open(struct moe_engine *engine, struct moe_config *config, struct moe_error *error)
{
    if (!(engine->config = config))
        return false;
    bool started = start(engine, error);
    if (!MOE_WITH_MPI || config->ranks == 1)
        return started;
    return moe_runtime_connect(started ? engine->runtime : NULL, engine->model->cluster, error);
}

void moe_engine_release(struct moe_engine *engine)
{
    moe_runtime_close(engine->runtime);
    moe_arena_free(&engine->arena);
    moe_config_free((struct moe_config *)engine->config);
    engine->config = NULL;
    engine->runtime = NULL;
    engine->generator = NULL;
}

bool moe_engine_check_tokens(const struct moe_engine *engine, const int32_t *tokens, size_t count,
                             struct moe_error *error)
{
    int vocabulary = engine->model->network.tokens;
    for (size_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= vocabulary)
            return moe_fail(error, "token %d is outside the model's vocabulary, 0 to %d (in %s)",
                            tokens[i], vocabulary - 1, engine->model->info.path);
    return true;
}
