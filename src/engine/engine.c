#include "engine/engine.h"

#include "runtime/cluster/cluster.h"
#include "runtime/system/probe.h"
#include "runtime/system/workers.h"
#include "runtime/core/paging.h"
#include "runtime/record/recorder.h"

struct moe_session_options moe_session_defaults(void)
{
    return (struct moe_session_options){.context = MOE_AUTO,
                                        .batch_size = MOE_AUTO,
                                        .pipeline_depth = MOE_AUTO,
                                        .workers = MOE_AUTO,
                                        .overlap = true,
                                        .fuse = true,
                                        .fxt = true,
                                        .expert_cache = true};
}

struct moe_engine moe_engine_of(const struct moe_model *model,
                                const struct moe_session_options *options)
{
    return (struct moe_engine){.model = model,
                               .info.options = *options,
                               .parallel = 1,
                               .layered = true,
                               .speculation = MOE_SPECULATE_OFF,
                               .draft_length = MOE_AUTO};
}

bool moe_system_info(struct moe_system_info *info, struct moe_error *error)
{
    struct moe_kernels kernels;
    if (!moe_kernels_select(&kernels, NULL, error))
        return false;
    *info = (struct moe_system_info){.version = PACKAGE_VERSION, .kernels = kernels.name};
    moe_workers_describe(info->starpu, sizeof info->starpu);
    if (!moe_machine_describe(info, error))
        return false;
    moe_runtime_find_gpus(info, MOE_MAX_GPUS);
    return true;
}

int moe_engine_longest(const struct moe_engine *engine)
{
    int pool = engine->info.options.context;
    return engine->parallel > 1 ? moe_min(pool, engine->model->info.context) : pool;
}

static bool uses_cpu(const struct moe_engine *engine)
{
    return engine->info.gpu_count == 0 || engine->placement.needs_cpu;
}

static bool check_context(const struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_session_info *info = &engine->info;
    size_t available = engine->machine.available_bytes;
    bool capped = info->options.host_memory && available >= info->options.host_memory;
    if (uses_cpu(engine) && engine->host_bytes > available)
        return moe_fail(error, "a context of %d needs %s of KV cache and %s of buffers, but %s %s",
                        info->options.context, moe_size_text(info->cache_bytes).text,
                        moe_size_text(info->buffer_bytes).text, moe_size_text(available).text,
                        capped ? "is all that --host-memory allows" : "of memory is available");
    if (engine->rank == 0 && moe_engine_longest(engine) > engine->model->info.context)
        moe_warn("the context of %d is longer than the %d that the model was trained for",
                 info->options.context, engine->model->info.context);
    return true;
}

bool moe_session_preview(const struct moe_model *model, const struct moe_session_options *options,
                         struct moe_session_info *info, struct moe_error *error)
{
    struct moe_engine engine = moe_engine_of(model, options);
    bool ok = moe_engine_resolve_all(&engine, false, error);
    struct moe_error refusal;
    if (ok && !check_context(&engine, &refusal))
        moe_warn("a run would be refused: %s", refusal.message);
    *info = engine.info;
    moe_arena_free(&engine.arena);
    return ok;
}

static bool load_on_cpu(const struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_session_info *info = &engine->info;
    bool worth_loading =
        moe_is_language_model(&engine->model->graph) && (!info->paged || info->resident_bytes);
    return !worth_loading ||
           (moe_load_weights(engine->plans, info->paged, error) &&
            (!engine->head || moe_load_weights(&engine->mtp_plan, info->paged, error)));
}

/* Those that have no worker, and a share of the others. */
static double cores_for_grammars(const struct moe_engine *engine)
{
    const double share = 0.1;
    int cores = moe_machine_usable_cores(&engine->machine);
    int workers = engine->info.options.workers;
    return moe_max(cores - workers, 0) + share * moe_max(workers, 1);
}

static bool start(struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_session_info *info = &engine->info;
    if (!moe_engine_prepare_trace(engine, error))
        return false;
    if (!check_context(engine, error) || (uses_cpu(engine) && !load_on_cpu(engine, error)))
        return false;

    const struct moe_runtime_setup setup = {.plan = engine->plans,
                                            .options = &info->options,
                                            .machine = &engine->machine,
                                            .kernels = &engine->kernels,
                                            .placement = &engine->placement,
                                            .numa_nodes = info->numa_nodes};
    if (!(engine->runtime = moe_runtime_open(&setup, error)))
        return false;
    if (info->options.trace && engine->trace_seconds > 0)
        moe_recorder_limit(moe_runtime_recorder(engine->runtime), engine->trace_seconds);
    const struct moe_generator_setup loop = {
        .runtime = engine->runtime,
        .rules = {.model = engine->model,
                  .network = engine->network,
                  .context = moe_engine_longest(engine)},
        .plans = engine->plans,
        .plan_count = engine->sizes.count,
        .layout = engine->sizes.layout,
        .parallel = engine->parallel,
        .ranks = info->ranks,
        .chunks = moe_engine_largest_plan(engine, MOE_PREFILL)->schedule.buffer_sets,
        .grammar_cores = cores_for_grammars(engine),
        .layered = engine->layered,
        .fits_chunks = engine->batch_is_auto,
        .prefix_cache = engine->prefix_cache,
        .speculator = moe_engine_speculator(engine),
        .mtp_plan = engine->head ? &engine->mtp_plan : NULL,
    };
    return (engine->generator = moe_generator_open(&loop, &engine->arena, error)) &&
           moe_runtime_open_caches(engine->runtime, engine->info.gpus, error);
}

bool moe_engine_open(struct moe_engine *engine, struct moe_error *error)
{
    bool started = start(engine, error);
    if (!moe_has_ranks() || engine->info.ranks == 1)
        return started;
    return moe_runtime_connect(started ? engine->runtime : NULL, error);
}

void moe_engine_release(struct moe_engine *engine)
{
    moe_runtime_close(engine->runtime);
    moe_arena_free(&engine->arena);
    engine->runtime = NULL;
    engine->generator = NULL;
}

const struct moe_session_info *moe_engine_info(const struct moe_engine *engine)
{
    return &engine->info;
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
