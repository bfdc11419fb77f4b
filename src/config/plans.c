/* A configuration's plans, and the memory that they take. */
#include "config/private.h"

struct moe_plan_sizes moe_sizes_for(const struct moe_config *config, int batch_size, int depth,
                                    bool drafts)
{
    struct moe_session_options options = config->settings.options;
    options.batch_size = batch_size;
    /* All ranks must have the same plans, whatever their devices. */
    bool on_gpu = options.device != MOE_DEVICE_CPU && config->ranks == 1;
    return moe_plan_sizes_for(config->network,
                              (struct moe_load){.options = &options,
                                                .depth = depth,
                                                .parallel = config->settings.parallel,
                                                .ranks = config->ranks,
                                                .longest = config->longest,
                                                .prefix_cache = options.prefix_cache,
                                                .drafts = drafts,
                                                .on_gpu = on_gpu});
}

/* The index of a phase's largest plan. */
static int largest_of(const struct moe_plan_sizes *sizes, enum moe_phase phase)
{
    int index = sizes->count - 1;
    while (sizes->items[index].limits.decode != (phase == MOE_DECODE))
        index--;
    return index;
}

const struct moe_plan *moe_largest_plan(const struct moe_config *config, enum moe_phase phase)
{
    return &config->plans[largest_of(&config->sizes, phase)];
}

/* An MTP head's plan is like the largest step's, but on the CPU, with a row for each sequence. */
static bool make_plans(const struct moe_config *config, struct moe_schedule schedule,
                       struct moe_plan *plans, struct moe_plan *mtp_plan, struct moe_arena *arena,
                       struct moe_error *error)
{
    schedule.devices = config->placement.devices;
    if (!moe_plans_make(plans, config->network, &config->sizes, schedule, arena, error))
        return false;
    if (!config->mtp_head)
        return true;
    struct moe_plan step = plans[largest_of(&config->sizes, MOE_DECODE)];
    step.limits.rows = step.limits.outputs = step.limits.sequences;
    step.schedule.devices = NULL;
    step.schedule.paged = false;
    return moe_plan_make(mtp_plan, &config->mtp_head->network, step.limits, step.schedule, arena,
                         error);
}

/* A plan's memory does not depend on how its stages are cut into tasks. */
static bool measure_host(const struct moe_config *config, struct moe_footprint *host,
                         struct moe_pageable *pageable, struct moe_error *error)
{
    struct moe_arena scratch = {0};
    struct moe_plan plans[MOE_MAX_PLANS], mtp_plan;
    struct moe_footprint head = {0};
    bool ok = make_plans(config, (struct moe_schedule){0}, plans, &mtp_plan, &scratch, error) &&
              moe_footprint_on(MOE_HOST, plans, config->sizes.count, host, error) &&
              (!config->mtp_head || moe_footprint_on(MOE_HOST, &mtp_plan, 1, &head, error));
    if (ok)
        *pageable = moe_pageable_experts(plans);
    moe_arena_free(&scratch);
    host->buffers = moe_size_add(host->buffers, head.buffers);
    host->weights += config->mtp_head ? config->mtp_head->weight_bytes : 0;
    return ok;
}

static bool is_bounded(const struct moe_config *config)
{
    return config->machine.available_bytes == config->settings.options.host_memory;
}

/* The slots cannot be reclaimed, so other programs get a share of what is available, unless the
 * user has named the amount. */
static size_t left_for_others(const struct moe_config *config)
{
    const size_t most = (size_t)2 << 30, available = config->machine.available_bytes;
    if (is_bounded(config))
        return 0;
    return available / 8 < most ? available / 8 : most;
}

/* A KV cache takes RAM only as it fills. If a large one is all that leaves too little, the page
 * cache serves better than slots, since it can have that RAM until then. */
static bool stays_mapped(struct moe_config *config, struct moe_footprint host)
{
    size_t available = config->machine.available_bytes;
    if (host.states <= available / 4 || is_bounded(config))
        return false;
    moe_add_warning(config,
                    "the KV cache for a context of %d leaves too little memory for the weights; a "
                    "shorter context would be faster",
                    config->settings.options.context);
    return moe_size_add(host.weights, host.buffers) <= available;
}

/* All other weights come first, but the cache always has room for one token's experts. */
static void size_paging(struct moe_config *config, struct moe_footprint host,
                        struct moe_pageable pageable, size_t room)
{
    struct moe_memory *memory = &config->memory;
    double usable = (double)room - (double)left_for_others(config);
    double least = (double)pageable.most_chosen * (double)pageable.slot_bytes;
    if ((double)host.dense_weights + least <= usable)
        memory->resident_weights = host.dense_weights;
    if (pageable.bytes == 0 || stays_mapped(config, host))
        return;
    double for_slots = usable - ((double)host.weights - (double)pageable.bytes);
    memory->paged_experts = pageable.experts;
    memory->slot_bytes = pageable.slot_bytes;
    memory->slots =
        (int)fmin(fmax(for_slots, least) / (double)pageable.slot_bytes, pageable.experts);
}

bool moe_resolve_memory(struct moe_config *config, struct moe_error *error)
{
    const struct moe_session_options *options = &config->settings.options;
    struct moe_footprint host = {0};
    struct moe_pageable pageable;
    config->sizes =
        moe_sizes_for(config, options->batch_size, options->pipeline_depth, moe_has_drafts(config));
    if (!measure_host(config, &host, &pageable, error))
        return false;
    struct moe_memory *memory = &config->memory;
    *memory = (struct moe_memory){.host_weights = host.weights,
                                  .kv_cache = host.states,
                                  .buffers = host.buffers,
                                  .host_working = moe_size_add(host.states, host.buffers)};
    size_t taken = memory->host_working, available = config->machine.available_bytes;
    for (int i = 0; i < config->placement.gpu_count; i++) {
        const struct moe_gpu_use *use = &config->placement.gpus[i];
        memory->gpu_weights += use->weight_bytes;
        memory->kv_cache += use->kv_bytes;
        memory->buffers += use->buffer_bytes;
        if (config->machine.gpus.share_memory)
            taken = moe_size_add(taken, use->weight_bytes + use->kv_bytes + use->buffer_bytes +
                                            use->expert_cache_bytes);
    }
    size_t room = available > taken ? available - taken : 0;
    memory->is_paged = host.weights > room;
    if (memory->is_paged)
        size_paging(config, host, pageable, room);
    return true;
}

bool moe_config_check_memory(const struct moe_config *config, struct moe_error *error)
{
    const struct moe_session_options *options = &config->settings.options;
    const struct moe_memory *memory = &config->memory;
    size_t available = config->machine.available_bytes;
    return !moe_uses_cpu(config) || memory->host_working <= available ||
           moe_fail(error,
                    "a context of %d needs %s of KV cache and %s of buffers, but %s %s; -c sets a "
                    "shorter one",
                    options->context, moe_size_text(memory->kv_cache).text,
                    moe_size_text(memory->buffers).text, moe_size_text(available).text,
                    is_bounded(config) ? "is all that --host-memory allows"
                                       : "of memory is available");
}

static enum moe_routing routing_of(const struct moe_config *config, enum moe_phase phase)
{
    return config->placement.caches ? MOE_ROUTING_HOST
                                    : moe_largest_plan(config, phase)->limits.routing;
}

bool moe_resolve_plans(struct moe_config *config, struct moe_error *error)
{
    struct moe_session_options *options = &config->settings.options;
    const struct moe_schedule schedule = {.fuse = moe_has(config, MOE_CUDA_GRAPHS),
                                          .overlap = options->overlap,
                                          .wait_each_layer = options->pipeline_depth == 0,
                                          .chain = moe_has(config, MOE_CHAINS),
                                          .paged = config->memory.slots > 0,
                                          .layered = moe_has(config, MOE_LAYERED_PREFILL)};
    if (!make_plans(config, schedule, config->plans, &config->mtp_plan, &config->arena, error))
        return false;
    options->prefill_routing = routing_of(config, MOE_PREFILL);
    options->decode_routing = routing_of(config, MOE_DECODE);
    return true;
}
