/* From the options that were asked for to those that an engine runs with. */
#include "engine/engine.h"
#include "runtime/cluster/cluster.h"
#include "runtime/system/probe.h"
#include "runtime/system/workers.h"
#include "runtime/cpu/numa.h"

enum { AUTO_BATCH = 512, RANKS_BATCH = 128, AUTO_DEPTH = 2 };

const char *moe_device_name(int device)
{
    static const char *const names[] = {"auto", "cpu", "cuda"};
    return device >= 0 && device < MOE_COUNT(names) ? names[device] : NULL;
}

const char *moe_routing_name(int routing)
{
    static const char *const names[] = {"auto", "device", "host", "dense"};
    return routing >= 0 && routing < MOE_COUNT(names) ? names[routing] : NULL;
}

static int first_stated(int option, int graph, int fallback)
{
    if (option != MOE_AUTO)
        return option;
    return graph != MOE_AUTO ? graph : fallback;
}

static enum moe_routing stated_routing(enum moe_routing option, int graph)
{
    return option != MOE_ROUTING_AUTO ? option : (enum moe_routing)graph;
}

static bool check_range(const char *what, int value, int least, int most, struct moe_error *error)
{
    return (value >= least && value <= most) ||
           moe_fail_usage(error, "the %s must be from %d to %d, not %d", what, least, most, value);
}

static bool resolve_sizes(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_session_options *options = &engine->info.options;
    const struct moe_resolved_graph *graph = &engine->model->resolved;
    options->prefill_routing = stated_routing(options->prefill_routing, graph->prefill_routing);
    options->decode_routing = stated_routing(options->decode_routing, graph->decode_routing);
    options->context = first_stated(options->context, MOE_AUTO, engine->model->info.context);
    engine->batch_is_auto |=
        first_stated(options->batch_size, graph->batch_size, MOE_AUTO) == MOE_AUTO;
    int ranks = engine->info.ranks;
    options->batch_size =
        first_stated(options->batch_size, graph->batch_size, ranks > 1 ? RANKS_BATCH : AUTO_BATCH);
    options->pipeline_depth =
        first_stated(options->pipeline_depth, graph->pipeline_depth, MOE_AUTO);
    if (!check_range("context", options->context, 1, MOE_MAX_CONTEXT, error) ||
        !check_range("number of parallel sequences", engine->parallel, 1, MOE_MAX_PARALLEL,
                     error) ||
        !check_range("batch size", options->batch_size, 1, MOE_MAX_BATCH, error) ||
        !check_range("pipeline depth", first_stated(options->pipeline_depth, MOE_AUTO, 0), 0,
                     MOE_MAX_DEPTH, error))
        return false;
    options->batch_size = moe_min(options->batch_size, options->context);
    if (ranks > 1 && options->pipeline_depth == MOE_AUTO) /* one more waits its turn at each rank */
        options->pipeline_depth = moe_min(ranks + 1, MOE_MAX_DEPTH);
    return true;
}

static void describe(struct moe_engine *engine)
{
    struct moe_session_info *info = &engine->info;
    const struct moe_placement *placement = &engine->placement;
    info->kernels = placement->gpu_count ? "CUDA" : engine->kernels.name;
    info->stages = engine->network->count;
    info->cpu_stages = placement->cpu_stages;
    info->numa_nodes = moe_count_numa_nodes(&info->options, &engine->machine);
    for (info->gpu_count = 0; info->gpu_count < placement->gpu_count; info->gpu_count++) {
        struct moe_gpu_use use = info->gpus[info->gpu_count] = placement->gpus[info->gpu_count];
        info->cache_bytes += use.kv_bytes;
        info->buffer_bytes += use.buffer_bytes;
        info->gpu_weight_bytes += use.weight_bytes;
    }
    struct moe_session_options *options = &info->options;
    options->fuse &= placement->gpu_count > 0;
    options->prefill_routing = placement->caches
                                   ? MOE_ROUTING_HOST
                                   : moe_engine_largest_plan(engine, MOE_PREFILL)->limits.routing;
    options->decode_routing = placement->caches
                                  ? MOE_ROUTING_HOST
                                  : moe_engine_largest_plan(engine, MOE_DECODE)->limits.routing;
}

bool moe_engine_resolve(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_session_options *options = &engine->info.options;
    engine->network = &engine->model->network;
    if (options->gpu_memory == 0)
        options->gpu_memory = SIZE_MAX;
    if (!moe_device_name(options->device) || !moe_routing_name(options->prefill_routing) ||
        !moe_routing_name(options->decode_routing))
        return moe_fail_usage(error, "the device or a routing mode is none of its enum's values");
    if (engine->rank == 0 && !moe_engine_deal(engine, error))
        return false;
    if (!moe_kernels_select(&engine->kernels, NULL, error) ||
        !moe_machine_describe(&engine->machine, error) || !resolve_sizes(engine, error))
        return false;
    moe_machine_share(&engine->machine, moe_max(moe_cluster.neighbours, 1),
                      moe_engine_memory_share(engine), options->host_memory);
    if (!moe_engine_place(engine, error) ||
        !moe_workers_choose(options, &engine->machine, &engine->placement, error))
        return false;
    options->pipeline_depth =
        first_stated(options->pipeline_depth, MOE_AUTO, moe_min(options->workers, AUTO_DEPTH));
    if (!moe_engine_plan(engine, error))
        return false;
    describe(engine);
    return true;
}
