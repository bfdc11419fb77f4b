/* Which devices a configuration uses, and what it may take of each. With GPUs, the placement and
 * the batch size depend on each other, so several candidates are tried. */
#include "config/private.h"
#include "offload/speeds.h"

enum { LEAST_BATCH = 16 };

/* With an expert cache, each chunk uploads nearly every missing expert, whatever its size. */
enum { MOST_CACHED_BATCH = 4096 };

/* On an H100, a model of 128 experts reads a long prompt 1.4 times as fast with this as with 512.
 * Twice as many rows add only 6%. */
enum { MOST_WHOLE_BATCH = 2048 };

enum strategy { WHOLE_ON_FIRST_GPU, SHARED_WITH_CPU };

struct candidate {
    enum strategy strategy;
    int batch_size;
    const struct moe_speeds *speeds; /* see struct moe_room */
    /* What trying it gives: */
    int depth;
    struct moe_placement placement;
};

/* Some is left for the driver's graphs, the kernels' code, and any desktop that the card drives. */
static size_t usable_of(size_t free_bytes)
{
    const double least = 256 << 20, most = 1024 << 20, bytes = (double)free_bytes;
    return (size_t)fmax(bytes - fmin(fmax(bytes / 4, least), most), 0);
}

static size_t capped(const struct moe_config *config, size_t bytes)
{
    size_t most = config->settings.options.gpu_memory;
    return most && most < bytes ? most : bytes;
}

static bool may_route_on_host(enum moe_routing routing)
{
    return routing == MOE_ROUTING_AUTO || routing == MOE_ROUTING_HOST;
}

static struct moe_room room_without_gpus(const struct moe_config *config)
{
    const struct moe_session_options *options = &config->settings.options;
    int own = config->machine.ranks.own, units = config->model->info.layers + 1;
    int gpu_units = moe_min(moe_stated_or(options->gpu_layers, units), units);
    struct moe_room room = {
        .caches = options->expert_cache && may_route_on_host(options->prefill_routing) &&
                  may_route_on_host(options->decode_routing),
        .limits = {.cpu_units = units - gpu_units, .expert_layers = options->cpu_expert_layers},
        .layers = config->rank_layers[own],
    };
    for (int rank = 0; rank < own; rank++)
        room.first_layer += config->rank_layers[rank];
    return room;
}

/* StarPU takes a number of GPUs from the first on, so the list ends at one that is full. */
static struct moe_room room_for(const struct moe_config *config, enum strategy strategy)
{
    const struct moe_machine *machine = &config->machine;
    struct moe_room room = room_without_gpus(config);
    int most = moe_min(machine->gpus.count, strategy == SHARED_WITH_CPU ? MOE_MAX_GPUS : 1);
    for (; room.gpus < most; room.gpus++) {
        size_t free_bytes = machine->gpus.items[room.gpus].free_bytes;
        int sharers = moe_max(machine->ranks.gpu_sharers[room.gpus], 1);
        if (machine->gpus.share_memory) { /* that is this rank's own, and the CPU may need half */
            free_bytes = machine->available_bytes;
            sharers = strategy == SHARED_WITH_CPU ? 2 : 1;
        }
        if (usable_of(free_bytes) == 0)
            break;
        room.budgets[room.gpus] = capped(config, usable_of(free_bytes / sharers));
    }
    return room;
}

/* Where work is shared, each device can have a chunk of its own in flight. */
static bool try(struct moe_config *config, struct candidate *candidate, struct moe_error *error)
{
    bool is_shared = candidate->strategy == SHARED_WITH_CPU;
    struct moe_room room = room_for(config, candidate->strategy);
    candidate->depth =
        moe_stated_or(config->settings.options.pipeline_depth, is_shared ? room.gpus + 1 : 1);
    room.speeds = candidate->speeds;
    room.sizes = moe_sizes_for(config, candidate->batch_size, candidate->depth,
                               config->settings.speculation == MOE_SPECULATE_NGRAM);
    struct moe_placement *placement = &candidate->placement;
    if (is_shared)
        return moe_place_offloaded(placement, config->network, &room, &config->arena, error);
    return moe_place_whole(placement, config->network, &room, &config->arena, error);
}

/* Whether GPUs are used, and the buffers take at most 1 / `share` of each one's budget. */
static bool buffers_fit_in(const struct moe_placement *placement, int share)
{
    for (int i = 0; i < placement->gpu_count; i++)
        if (placement->gpus[i].buffer_bytes > placement->gpus[i].budget / share)
            return false;
    return placement->gpu_count > 0;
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

/* Larger chunks fill the experts' tiles, and spread each upload over more rows. */
static struct candidate enlarged(struct moe_config *config, struct candidate usual, int most)
{
    if (!config->batch_is_auto || config->ranks > 1)
        return usual;
    struct candidate larger = usual;
    struct moe_error ignored;
    for (larger.batch_size = moe_min(most, config->settings.options.context);
         larger.batch_size > usual.batch_size; larger.batch_size /= 2)
        if (try(config, &larger, &ignored) &&
            is_nearly_as_good(&larger.placement, &usual.placement))
            return larger;
    return usual;
}

/* Chunks shrink until they leave room for the model, or else grow for an expert cache. */
static bool share_with_cpu(struct moe_config *config, struct candidate *best,
                           struct moe_error *error)
{
    const struct moe_session_options *options = &config->settings.options;
    *best = (struct candidate){.strategy = SHARED_WITH_CPU, .batch_size = options->batch_size};
    bool ok = try(config, best, error);
    while (!(ok && buffers_fit_in(&best->placement, 4)) && config->batch_is_auto &&
           best->batch_size > LEAST_BATCH) {
        best->batch_size = moe_max(best->batch_size / 2, LEAST_BATCH);
        ok = try(config, best, error);
    }
    if (!ok || !best->placement.caches)
        return ok;
    if (best->batch_size == options->batch_size)
        *best = enlarged(config, *best, MOST_CACHED_BATCH);
    /* Under host routing, whole layers would make the trip to the host too. */
    if (!options->whole_layers || options->decode_routing == MOE_ROUTING_HOST)
        return true;
    int workers;
    if (!moe_choose_workers(config, &best->placement, &workers, error))
        return false;
    struct moe_speeds speeds = moe_guess_speeds(options->speeds, workers);
    struct candidate with_whole_layers = *best;
    with_whole_layers.speeds = &speeds;
    ok = try(config, &with_whole_layers, error);
    best->placement = with_whole_layers.placement;
    return ok;
}

static void warn_of_sharing(struct moe_config *config, const struct moe_placement *placement)
{
    const struct moe_gpus *gpus = &config->machine.gpus;
    if (gpus->next_is_unusable)
        moe_add_warning(config, "GPU %d and any after it are not used: %s", gpus->count,
                        gpus->items[gpus->count].name);
    if (gpus->is_cut_short)
        moe_add_warning(
            config, "only the first %d GPUs are used, which is the most that this build can take",
            gpus->count);
    if (placement->needs_cpu && placement->gpus->kv_bytes > placement->gpus->budget / 2)
        moe_add_warning(config,
                        "the KV cache for a context of %d takes over half of the GPU's budget; a "
                        "shorter context would leave more for the weights",
                        config->settings.options.context);
}

/* Other GPUs are left alone if the first holds everything. */
static bool choose_on_gpus(struct moe_config *config, struct candidate *best,
                           struct moe_error *error)
{
    *best = (struct candidate){.strategy = WHOLE_ON_FIRST_GPU,
                               .batch_size = config->settings.options.batch_size};
    if (room_for(config, WHOLE_ON_FIRST_GPU).gpus == 0)
        return true;
    if (!try(config, best, error))
        return false;
    if (best->placement.gpu_count > 0 && !best->placement.needs_cpu) {
        *best = enlarged(config, *best, MOST_WHOLE_BATCH);
        return true;
    }
    config->outgrows_first_gpu = true;
    if (!share_with_cpu(config, best, error))
        return false;
    warn_of_sharing(config, &best->placement);
    return true;
}

static void explain_no_gpu(const struct moe_config *config, struct moe_error *reason)
{
    const struct moe_gpus *gpus = &config->machine.gpus;
    size_t free_bytes = gpus->items->free_bytes, usable = usable_of(free_bytes);
    if (gpus->count == 0)
        moe_error_set(reason, false, "there is no usable GPU: %s", gpus->items->name);
    else
        moe_error_set(
            reason, false,
            "a layer's dense weights, KV cache and buffers do not fit the first GPU's "
            "budget of %.1f MB (%s has %.1f MB free, of which %.1f MB is kept in reserve)",
            (double)capped(config, usable) / 1e6, gpus->items->name, (double)free_bytes / 1e6,
            (double)(free_bytes - usable) / 1e6);
}

/* Whether the run may go on with no GPU. */
static bool accept_cpu(struct moe_config *config, struct moe_error *error)
{
    const struct moe_gpus *gpus = &config->machine.gpus;
    struct moe_error reason;
    explain_no_gpu(config, &reason);
    bool on_cpu_by_choice = true;
    for (int i = 0; i < config->network->count; i++) {
        const struct moe_resolved_stage *stage = config->network->nodes[i].source;
        if (stage->device == MOE_DEVICE_CUDA && !stage->op->host_input)
            return moe_fail_at(error, stage->name, "stage '%s' asks for CUDA, but %s",
                               stage->name->text, reason.message);
        on_cpu_by_choice &= stage->device == MOE_DEVICE_CPU || stage->op->host_input;
    }
    size_t free_bytes = gpus->items->free_bytes;
    bool is_capped = gpus->count > 0 && capped(config, free_bytes) < free_bytes;
    if (config->settings.options.device == MOE_DEVICE_CUDA && !is_capped && !on_cpu_by_choice)
        return moe_fail(error, "CUDA was asked for, but %s", reason.message);
    if ((gpus->count > 0 || gpus->next_is_unusable) && !on_cpu_by_choice)
        moe_add_warning(config, "%s, so the CPU is used", reason.message);
    return true;
}

bool moe_place_all_on_cpu(struct moe_config *config, struct moe_error *error)
{
    struct moe_room room = room_without_gpus(config);
    return moe_place_on_cpu(&config->placement, config->network, &room, &config->arena, error);
}

bool moe_resolve_devices(struct moe_config *config, struct moe_error *error)
{
    struct moe_session_options *options = &config->settings.options;
    struct candidate best = {0};
    bool tries_gpus = moe_may_use_gpus(&config->settings);
    if (tries_gpus && !choose_on_gpus(config, &best, error))
        return false;
    if (best.placement.gpu_count == 0) {
        bool accepted = !tries_gpus || accept_cpu(config, error);
        options->device = MOE_DEVICE_CPU;
        return accepted && moe_place_all_on_cpu(config, error);
    }
    options->device = MOE_DEVICE_CUDA;
    options->batch_size = best.batch_size;
    options->pipeline_depth = best.depth;
    config->placement = best.placement;
    return true;
}
