/* Which devices an engine runs on, and what it may take of each. */
#include "engine/engine.h"
#include "offload/speeds.h"
#include "runtime/cluster/cluster.h"
#include "runtime/system/workers.h"

/* With an expert cache, each chunk uploads nearly every missing expert, whatever its size. */
enum { LEAST_AUTO_BATCH = 16, MOST_AUTO_BATCH = 4096 };

/* On an H100, a model of 128 experts reads a long prompt 1.4 times as fast with this as with 512.
 * Twice as many rows add only 6%. */
enum { MOST_WHOLE_BATCH = 2048 };

/* Some is left for the driver's graphs, the kernels' code, and any desktop that the card drives. */
static size_t usable_of(size_t free_bytes)
{
    const double least = 256 << 20, most = 1024 << 20, bytes = (double)free_bytes;
    return (size_t)fmax(bytes - fmin(fmax(bytes / 4, least), most), 0);
}

static int depth_or(const struct moe_session_options *options, int fallback)
{
    return options->pipeline_depth != MOE_AUTO ? options->pipeline_depth : fallback;
}

static bool may_route_on_host(enum moe_routing routing)
{
    return routing == MOE_ROUTING_AUTO || routing == MOE_ROUTING_HOST;
}

/* StarPU takes the first so many GPUs, so the list ends at one that is full. */
static struct moe_room find_room(struct moe_engine *engine, int most_gpus)
{
    const struct moe_session_options *options = &engine->info.options;
    struct moe_system_info *machine = &engine->machine;
    if (most_gpus > 0)
        engine->gpu_search = moe_runtime_find_gpus(machine, most_gpus);
    struct moe_room room = {
        .caches = options->expert_cache && may_route_on_host(options->prefill_routing) &&
                  may_route_on_host(options->decode_routing),
        .limits = engine->model->gpu_limits,
        .first_layer = engine->first_layer,
        .layers = engine->info.rank_layers[engine->rank],
    };
    for (; room.gpus < machine->gpu_count && usable_of(machine->gpus[room.gpus].free_bytes) > 0;
         room.gpus++) {
        int sharers = moe_max(moe_cluster.gpu_sharers[room.gpus], 1);
        /* Unified memory is already this rank's own share. With offload, the CPU keeps half. */
        if (engine->gpu_search.shares_memory)
            sharers = most_gpus > 1 ? 2 : 1;
        size_t free_bytes = usable_of(machine->gpus[room.gpus].free_bytes / sharers);
        room.budgets[room.gpus] =
            free_bytes < options->gpu_memory ? free_bytes : options->gpu_memory;
    }
    return room;
}

/* Whether GPUs are used, and the buffers take at most 1 / `share` of each one's budget. */
static bool buffers_fit_in(const struct moe_placement *placement, int share)
{
    for (const struct moe_gpu_use *use = placement->gpus;
         use < placement->gpus + placement->gpu_count; use++)
        if (use->buffer_bytes > use->budget / share)
            return false;
    return placement->gpu_count > 0;
}

/* Each device can work on a chunk of its own. For `speeds`, see struct moe_room. */
static bool place_with_speeds(struct moe_engine *engine, const struct moe_speeds *speeds,
                              int *depth, struct moe_error *error)
{
    struct moe_room room = find_room(engine, MOE_MAX_GPUS);
    room.speeds = speeds;
    *depth = depth_or(&engine->info.options, room.gpus + 1);
    room.sizes = moe_engine_sizes(engine, *depth);
    return room.gpus == 0 || moe_place_offloaded(&engine->placement, &engine->model->network, &room,
                                                 &engine->arena, error);
}

static bool place_with_batch(struct moe_engine *engine, int batch_size, int *depth,
                             struct moe_error *error)
{
    engine->info.options.batch_size = batch_size;
    return place_with_speeds(engine, NULL, depth, error);
}

/* Once the batch size is settled. StarPU has not started, so no measured time is at hand. */
static bool prefer_whole_layers(struct moe_engine *engine, int *depth, struct moe_error *error)
{
    struct moe_session_options options = engine->info.options;
    if (!engine->placement.caches || engine->model->caches_every_layer ||
        options.decode_routing == MOE_ROUTING_HOST) /* then whole layers make the trip too */
        return true;
    if (!moe_workers_choose(&options, &engine->machine, &engine->placement, error))
        return false;
    struct moe_speeds speeds = moe_guess_speeds(options.speeds, options.workers);
    return place_with_speeds(engine, &speeds, depth, error);
}

/* Whether larger chunks cost little: no stage has left a GPU, and few experts have. */
static bool is_nearly_as_good(const struct moe_placement *now, const struct moe_placement *before)
{
    bool same = now->gpu_count == before->gpu_count && now->cpu_stages == before->cpu_stages;
    for (int i = 0; same && i < now->gpu_count; i++)
        same = now->gpus[i].cached_experts == before->gpus[i].cached_experts &&
               4 * now->gpus[i].slots >= 3 * before->gpus[i].slots;
    return same && buffers_fit_in(now, 8);
}

static bool enlarge_batch(struct moe_engine *engine, int *depth, struct moe_error *error)
{
    const struct moe_placement before = engine->placement;
    int usual = engine->info.options.batch_size;
    for (int size = moe_min(MOST_AUTO_BATCH, engine->info.options.context); size > usual; size /= 2)
        if (place_with_batch(engine, size, depth, error) &&
            is_nearly_as_good(&engine->placement, &before))
            return true;
    return place_with_batch(engine, usual, depth, error);
}

/* Chunks shrink until they leave room for the model, or else grow for an expert cache. */
static bool offload_to_gpus(struct moe_engine *engine, int *depth, struct moe_error *error)
{
    const struct moe_placement *placement = &engine->placement;
    int usual = engine->info.options.batch_size;
    bool may_grow = engine->batch_is_auto && engine->info.ranks == 1;
    for (int size = usual;; size = moe_max(size / 2, LEAST_AUTO_BATCH)) {
        bool ok = place_with_batch(engine, size, depth, error);
        if (ok && buffers_fit_in(placement, 4))
            return !(may_grow && size == usual && placement->caches) ||
                   enlarge_batch(engine, depth, error);
        if (engine->batch_is_auto && size > LEAST_AUTO_BATCH)
            continue;
        if (placement->gpu_count == 0)
            engine->info.options.batch_size = usual;
        return ok;
    }
}

static void warn_of_unused_gpus(const struct moe_engine *engine)
{
    int count = engine->machine.gpu_count;
    if (engine->gpu_search.next_is_unusable)
        moe_warn("GPU %d and any after it are not used: %s", count,
                 engine->machine.gpus[count].name);
    if (engine->gpu_search.is_cut_short)
        moe_warn("only the first %d GPUs are used, which is the most that this build can take",
                 count);
}

static bool place_whole(struct moe_engine *engine, struct moe_room room, int depth, int batch_size,
                        struct moe_error *error)
{
    engine->info.options.batch_size = batch_size;
    room.sizes = moe_engine_sizes(engine, depth);
    return moe_place_whole(&engine->placement, &engine->model->network, &room, &engine->arena,
                           error);
}

static bool is_whole(const struct moe_placement *placement)
{
    return placement->gpu_count > 0 && !placement->needs_cpu;
}

/* For a model that is whole on a GPU. Larger chunks fill the experts' tiles. */
static bool enlarge_whole_batch(struct moe_engine *engine, struct moe_room room, int depth,
                                struct moe_error *error)
{
    int usual = engine->info.options.batch_size;
    if (!engine->batch_is_auto || engine->info.ranks > 1)
        return true;
    for (int size = moe_min(MOST_WHOLE_BATCH, engine->info.options.context); size > usual;
         size /= 2)
        if (place_whole(engine, room, depth, size, error) && is_whole(&engine->placement) &&
            buffers_fit_in(&engine->placement, 8))
            return true;
    return place_whole(engine, room, depth, usual, error);
}

/* Other GPUs are left alone if the first holds everything. */
static bool place_on_gpus(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_session_options *options = &engine->info.options;
    struct moe_placement *placement = &engine->placement;
    struct moe_room room = find_room(engine, 1);
    if (room.gpus == 0)
        return true;
    int depth = depth_or(options, 1);
    engine->has_draft_rows |= engine->speculation == MOE_SPECULATE_NGRAM;
    if (!place_whole(engine, room, depth, options->batch_size, error))
        return false;
    if (is_whole(placement)) {
        if (!enlarge_whole_batch(engine, room, depth, error))
            return false;
    } else {
        if (!offload_to_gpus(engine, &depth, error) || !prefer_whole_layers(engine, &depth, error))
            return false;
        warn_of_unused_gpus(engine);
    }
    if (placement->gpu_count)
        options->pipeline_depth = depth;
    const struct moe_gpu_use *use = placement->gpus;
    if (placement->needs_cpu && use->kv_bytes > use->budget / 2)
        moe_warn("the KV cache for a context of %d takes over half of the GPU's budget; a shorter "
                 "context would leave more for the weights",
                 options->context);
    return true;
}

/* Whether the run may go on with no GPU. */
static bool accept_cpu(const struct moe_engine *engine, struct moe_error *error)
{
    const struct moe_session_options *options = &engine->info.options;
    const struct moe_system_info *machine = &engine->machine;
    const struct moe_network *network = &engine->model->network;
    char reason[400];
    if (machine->gpu_count == 0)
        snprintf(reason, sizeof reason, "there is no usable GPU: %s", machine->gpu);
    else
        snprintf(reason, sizeof reason,
                 "a layer's dense weights, KV cache and buffers do not fit the first GPU's budget "
                 "of %.1f MB (%s has %.1f MB free, of which %.1f MB is kept in reserve)",
                 fmin((double)options->gpu_memory, (double)usable_of(machine->gpu_free_bytes)) /
                     1e6,
                 machine->gpu, (double)machine->gpu_free_bytes / 1e6,
                 (double)(machine->gpu_free_bytes - usable_of(machine->gpu_free_bytes)) / 1e6);
    bool on_cpu_by_choice = true;
    for (int i = 0; i < network->count; i++) {
        const struct moe_resolved_stage *stage = network->nodes[i].source;
        if (stage->device == MOE_DEVICE_CUDA && !stage->op->host_input)
            return moe_fail_at(error, stage->name, "stage '%s' asks for CUDA, but %s",
                               stage->name->text, reason);
        on_cpu_by_choice &= stage->device == MOE_DEVICE_CPU || stage->op->host_input;
    }
    bool capped = machine->gpu_count && options->gpu_memory < machine->gpu_free_bytes;
    if (options->device == MOE_DEVICE_CUDA && !capped && !on_cpu_by_choice)
        return moe_fail(error, "CUDA was asked for, but %s", reason);
    if ((machine->gpu_count || engine->gpu_search.next_is_unusable) && !on_cpu_by_choice)
        moe_warn("%s, so the CPU is used", reason);
    return true;
}

bool moe_engine_place(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_session_options *options = &engine->info.options;
    struct moe_placement *placement = &engine->placement;
    bool has_gpu_layers = engine->model->gpu_limits.cpu_units <= engine->model->info.layers;
    if (options->device != MOE_DEVICE_CPU && has_gpu_layers &&
        !(place_on_gpus(engine, error) && (placement->gpu_count || accept_cpu(engine, error))))
        return false;
    options->device = placement->gpu_count ? MOE_DEVICE_CUDA : MOE_DEVICE_CPU;
    if (engine->rank == 0 && !moe_engine_resolve_speculation(engine, error))
        return false;
    struct moe_room room = find_room(engine, 0);
    return placement->gpu_count > 0 ||
           moe_place_on_cpu(placement, engine->network, &room, &engine->arena, error);
}
