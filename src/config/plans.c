/* An engine's plans, the RAM that they take, and whether its weights must be paged. */
#include "engine/engine.h"

struct moe_plan_sizes moe_engine_sizes(const struct moe_engine *engine, int depth)
{
    /* All ranks must have the same plans, whatever their devices. */
    bool on_gpu = engine->info.options.device != MOE_DEVICE_CPU && engine->info.ranks == 1;
    return moe_plan_sizes_for(engine->network,
                              (struct moe_load){.options = &engine->info.options,
                                                .depth = depth,
                                                .parallel = engine->parallel,
                                                .ranks = engine->info.ranks,
                                                .longest = moe_engine_longest(engine),
                                                .prefix_cache = engine->prefix_cache,
                                                .drafts = engine->has_draft_rows,
                                                .on_gpu = on_gpu});
}

const struct moe_plan *moe_engine_largest_plan(const struct moe_engine *engine,
                                               enum moe_phase phase)
{
    const struct moe_plan *plan = engine->plans + engine->sizes.count - 1;
    while (plan->limits.decode != (phase == MOE_DECODE))
        plan--;
    return plan;
}

/* The head's plan is like the largest step's, but on the CPU, with one row for each sequence. */
static bool make_head_plan(struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_plan *step = moe_engine_largest_plan(engine, MOE_DECODE);
    struct moe_limits limits = step->limits;
    struct moe_schedule schedule = step->schedule;
    limits.rows = limits.outputs = limits.sequences;
    schedule.devices = NULL;
    return moe_plan_make(&engine->mtp_plan, &engine->head->network, limits, schedule,
                         &engine->arena, error);
}

static bool make_plans(struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_session_options *options = &engine->info.options;
    struct moe_schedule schedule = {
        .devices = engine->placement.devices,
        .fuse = options->fuse,
        .overlap = options->overlap,
        .wait_each_layer = options->pipeline_depth == 0,
        /* StarPU's own trace would show a chain as one stage. */
        .chain = options->fuse && !(options->trace && options->fxt),
        .paged = engine->info.paged,
        .layered = engine->layered && engine->parallel > 1,
    };
    engine->sizes = moe_engine_sizes(engine, options->pipeline_depth);
    return moe_plans_make(engine->plans, engine->network, &engine->sizes, schedule, &engine->arena,
                          error) &&
           (!engine->head || make_head_plan(engine, error));
}

static size_t ram_taken_by_gpus(const struct moe_engine *engine)
{
    size_t bytes = 0;
    for (int i = 0; engine->gpu_search.shares_memory && i < engine->placement.gpu_count; i++) {
        const struct moe_gpu_use *use = &engine->placement.gpus[i];
        bytes += use->weight_bytes + use->kv_bytes + use->buffer_bytes + use->expert_cache_bytes;
    }
    return bytes;
}

static bool measure_host(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_session_info *info = &engine->info;
    struct moe_footprint host, head = {0};
    if (!moe_footprint_on(MOE_HOST, engine->plans, engine->sizes.count, &host, error) ||
        (engine->head && !moe_footprint_on(MOE_HOST, &engine->mtp_plan, 1, &head, error)))
        return false;
    host.buffers = moe_size_add(host.buffers, head.buffers);
    host.weights += engine->head ? engine->head->weight_bytes : 0;
    engine->host_bytes = moe_size_add(host.states, host.buffers);
    size_t available = engine->machine.available_bytes;
    size_t taken = moe_size_add(engine->host_bytes, ram_taken_by_gpus(engine));
    size_t room = available > taken ? available - taken : 0;
    info->host_weight_bytes = host.weights;
    info->paged = host.weights > room;
    if (info->paged && host.dense_weights <= room - room / 4) /* the rest is for experts */
        info->resident_bytes = host.dense_weights;
    info->cache_bytes = host.states;
    info->buffer_bytes = host.buffers;
    return true;
}

/* The plans' own memory decides whether the weights are paged. Paging changes the plans' runs, so
 * they are then made again. It also turns `auto` speculation off, since a draft would read more
 * experts from the disk, and its buffers would crowd them out. Without drafts the weights may fit
 * after all, so that case starts over. */
bool moe_engine_plan(struct moe_engine *engine, struct moe_error *error)
{
    if (!make_plans(engine, error) || !measure_host(engine, error))
        return false;
    if (!engine->info.paged || engine->speculation != MOE_SPECULATE_AUTO)
        return !engine->info.paged || make_plans(engine, error);
    engine->speculation = MOE_SPECULATE_OFF;
    engine->head = NULL;
    engine->network = &engine->model->network;
    engine->info.paged = false;
    engine->info.resident_bytes = 0;
    return moe_engine_place(engine, error) && moe_engine_plan(engine, error);
}
