/* A *unit* is a layer, or the output. Each GPU takes consecutive units, and the CPU those that are
 * left. Every trial is planned and measured as the real thing will be, so the sizes are exact. */
#include "plan/placement.h"

#include "codelets/cuda/layout.h"
#include "offload/speeds.h"

enum { SLOT_ALIGNMENT = 256 };

struct share {
    int end;          /* of the GPU's units, which begin where the last GPU's end */
    int resident_end; /* the units before this one have all their experts there */
    bool caches;      /* the others' experts; if not, they run on the CPU */
    /* With a cache, how many of the GPU's last units have all their experts there too. Whole layers
     * follow cached ones, since the two share a workspace, and only an epilogue tells StarPU that a
     * stage with a cache uses it. */
    int whole_at_end;
};

struct search {
    struct moe_placement *placement;
    const struct moe_network *network;
    const struct moe_room *room;
    int units;
    bool takes_input; /* which is only a look-up, and so the first thing to leave out */
    struct share shares[MOE_MAX_GPUS];
    struct moe_footprint footprint; /* of the last trial */
    bool ok;
    struct moe_error *error;
};

static int unit_of(const struct search *work, const struct moe_node *node)
{
    return node->source->section == MOE_OUTPUT ? work->units - 1
                                               : moe_max(node->layer - work->room->first_layer, 0);
}

static bool is_elsewhere(const struct moe_room *room, const struct moe_node *node)
{
    if (node->layer < 0)
        return room->first_layer > 0;
    return node->layer < room->first_layer || node->layer >= room->first_layer + room->layers;
}

/* With an expert cache, a stage's tasks on the GPU find their inputs where they were made. */
static bool has_inputs_on(const struct search *work, const struct moe_node *node, int device)
{
    for (int i = 0; i < MOE_MAX_INPUTS; i++)
        if (node->edges[i] >= 0 && work->placement->devices[node->edges[i]].id != device)
            return false;
    return true;
}

static bool is_kept_off(const struct search *work, const struct moe_node *node)
{
    const struct moe_gpu_limits *limits = &work->room->limits;
    int layers = work->network->resolved->layers;
    int unit = node->source->section == MOE_OUTPUT ? layers : moe_max(node->layer, 0);
    return unit > layers - limits->cpu_units ||
           (moe_node_groups(node) >= 0 && unit < limits->expert_layers);
}

static struct moe_node_device device_of(const struct search *work, const struct moe_node *node)
{
    const struct moe_resolved_stage *source = node->source;
    const struct moe_node_device host = {.id = MOE_HOST};
    int unit = unit_of(work, node), gpu = 0;
    while (gpu < work->room->gpus - 1 && unit >= work->shares[gpu].end)
        gpu++;
    const struct share *share = &work->shares[gpu];
    struct moe_node_device where = {.id = MOE_FIRST_GPU + gpu};
    if (is_elsewhere(work->room, node))
        return (struct moe_node_device){.elsewhere = true};
    if (!source->op->cuda || source->device == MOE_DEVICE_CPU)
        return host;
    if (source->device == MOE_DEVICE_CUDA)
        return where;
    if (is_kept_off(work, node) || unit >= share->end ||
        (source->section == MOE_INPUT && !work->takes_input))
        return host;
    if (moe_node_groups(node) < 0 || unit < share->resident_end ||
        unit >= share->end - share->whole_at_end)
        return where;
    where.cached = true;
    return share->caches && has_inputs_on(work, node, where.id) ? where : host;
}

static bool fits(struct search *work, int gpu)
{
    const struct moe_network *network = work->network;
    struct moe_schedule schedule = {.devices = work->placement->devices};
    for (int i = 0; i < network->count; i++)
        work->placement->devices[i] = device_of(work, &network->nodes[i]);
    struct moe_arena scratch = {0};
    struct moe_plan plans[MOE_MAX_PLANS];
    const struct moe_plan_sizes *sizes = &work->room->sizes;
    work->ok =
        work->ok && moe_plans_make(plans, network, sizes, schedule, &scratch, work->error) &&
        moe_footprint_on(MOE_FIRST_GPU + gpu, plans, sizes->count, &work->footprint, work->error);
    moe_arena_free(&scratch);
    return work->ok && moe_footprint_total(work->footprint) <= work->room->budgets[gpu];
}

/* Raises `*value`, a field of the GPU's share, as far towards `most` as fits. By bisection. */
static void maximize(struct search *work, int gpu, int *value, int most)
{
    int least = *value;
    for (*value = most; least < most; *value = least + (most - least + 1) / 2)
        if (fits(work, gpu))
            least = *value;
        else
            most = *value - 1;
    *value = least;
}

static int first_unit(const struct search *work, int gpu)
{
    return gpu ? work->shares[gpu - 1].end : 0;
}

/* Shares out all but the routed experts: in proportion to the budgets, so that the caches come out
 * alike, or else by filling each GPU in turn. Returns whether every unit has a GPU. */
static bool share_units(struct search *work, bool evenly)
{
    double total = 0, reached = 0;
    for (int gpu = 0; gpu < work->room->gpus; gpu++) {
        total += (double)work->room->budgets[gpu];
        work->shares[gpu] = (struct share){0};
    }
    for (int gpu = 0; gpu < work->room->gpus; gpu++) {
        reached += (double)work->room->budgets[gpu];
        int most = evenly && reached < total ? (int)(work->units * reached / total) : work->units;
        work->shares[gpu].end = first_unit(work, gpu);
        maximize(work, gpu, &work->shares[gpu].end, most);
    }
    return work->shares[work->room->gpus - 1].end == work->units;
}

/* What a GPU holds, after a trial that fitted. */
static struct moe_gpu_use describe(const struct search *work, int gpu)
{
    struct moe_footprint taken = work->footprint;
    struct moe_gpu_use use = {.budget = work->room->budgets[gpu],
                              .weight_bytes = taken.weights,
                              .kv_bytes = taken.states,
                              .buffer_bytes = taken.buffers};
    for (int i = 0; i < work->network->count; i++) {
        const struct moe_node *node = &work->network->nodes[i];
        struct moe_node_device where = work->placement->devices[i];
        if (where.id != MOE_FIRST_GPU + gpu)
            continue;
        if (node->layer >= 0 && use.layers == 0)
            use.first_layer = node->layer;
        if (node->layer >= 0)
            use.layers = node->layer + 1 - use.first_layer;
        if (moe_node_groups(node) < 0)
            continue;
        int experts = work->network->nodes[moe_node_groups(node)].stage.out.width;
        use.cached_experts += where.cached ? experts : 0;
        use.resident_experts += where.cached ? 0 : experts;
        size_t bytes = moe_round_up(moe_cuda_expert_bytes(&node->stage), SLOT_ALIGNMENT);
        if (where.cached && bytes > use.slot_bytes)
            use.slot_bytes = bytes;
    }
    size_t spare = moe_gpu_largest_allocation(use.budget - moe_footprint_total(taken));
    size_t slots = use.slot_bytes ? spare / use.slot_bytes : 0;
    use.slots = slots < (size_t)use.cached_experts ? (int)slots : use.cached_experts;
    use.expert_cache_bytes = moe_gpu_allocation(use.slots * use.slot_bytes);
    return use;
}

/* The time of one token in a GPU's routed experts, after a trial that fitted and has a cache. */
static double predict_decode(const struct search *work, int gpu)
{
    struct moe_gpu_use use = describe(work, gpu);
    const struct moe_speeds *speeds = work->room->speeds;
    double seconds = 0, resident = (double)use.slots / use.cached_experts;
    for (int i = 0; i < work->network->count; i++) {
        const struct moe_node *node = &work->network->nodes[i];
        struct moe_node_device where = work->placement->devices[i];
        if (where.id != MOE_FIRST_GPU + gpu || moe_node_groups(node) < 0)
            continue;
        struct moe_token_work token = {
            .work = {.bytes = (double)moe_cuda_expert_bytes(&node->stage),
                     .multiply_adds = moe_per_expert_cost(&node->stage)},
            .chosen = moe_groups_shape(&node->stage).top_k};
        seconds += where.cached ? moe_cached_layer_seconds(speeds, token, resident)
                                : moe_whole_layer_seconds(speeds, token);
    }
    return seconds;
}

static bool fits_with_slots(struct search *work, int gpu, int slots)
{
    return fits(work, gpu) && describe(work, gpu).slots >= slots;
}

/* A whole layer needs no trip to the host, but leaves fewer slots for the other layers. */
static void choose_whole_layers(struct search *work, int gpu)
{
    struct share *share = &work->shares[gpu];
    enum { LEAST_SLOTS = 3 }; /* so that one can be in use, one uploading and one prefetching */
    int best = 0;
    for (double least = INFINITY; fits_with_slots(work, gpu, LEAST_SLOTS); share->whole_at_end++) {
        double seconds = predict_decode(work, gpu);
        if (seconds < least) {
            least = seconds;
            best = share->whole_at_end;
        }
    }
    share->whole_at_end = best;
}

static void place_experts(struct search *work, int gpu)
{
    struct share *share = &work->shares[gpu];
    share->resident_end = share->end;
    if (fits(work, gpu))
        return;
    share->resident_end = first_unit(work, gpu);
    share->caches = work->room->caches;
    share->caches = share->caches && fits_with_slots(work, gpu, 1);
    if (!share->caches)
        maximize(work, gpu, &share->resident_end, share->end);
    else if (work->room->speeds)
        choose_whole_layers(work, gpu);
}

static bool finish(struct search *work)
{
    struct moe_placement *placement = work->placement;
    for (int gpu = 0; gpu < work->room->gpus; gpu++) {
        if (!fits(work, gpu))
            return work->ok && moe_fail(work->error,
                                        "the stages with 'device: cuda' need %.1f MB, which do "
                                        "not fit the %.1f MB of GPU %d",
                                        (double)moe_footprint_total(work->footprint) / 1e6,
                                        (double)work->room->budgets[gpu] / 1e6, gpu);
        placement->gpus[gpu] = describe(work, gpu);
    }
    for (int i = 0; i < work->network->count; i++) {
        const struct moe_resolved_stage *source = work->network->nodes[i].source;
        struct moe_node_device where = placement->devices[i];
        bool on_cpu = where.id == MOE_HOST && !where.elsewhere && !source->op->host_input;
        placement->gpu_count = moe_max(placement->gpu_count, where.id - MOE_HOST);
        placement->caches |= where.cached;
        placement->cpu_stages += on_cpu;
        placement->needs_cpu |= where.cached || (on_cpu && source->section != MOE_INPUT);
    }
    return true;
}

static struct search begin(struct moe_placement *placement, const struct moe_network *network,
                           const struct moe_room *room, struct moe_arena *arena,
                           struct moe_error *error)
{
    *placement = (struct moe_placement){
        .devices = moe_new(arena, struct moe_node_device, network->count, error)};
    return (struct search){.placement = placement,
                           .network = network,
                           .room = room,
                           .units = room->layers + (room->first_layer == 0),
                           .ok = placement->devices != NULL,
                           .error = error};
}

bool moe_place_on_cpu(struct moe_placement *placement, const struct moe_network *network,
                      const struct moe_room *room, struct moe_arena *arena, struct moe_error *error)
{
    if (!begin(placement, network, room, arena, error).ok)
        return false;
    for (int i = 0; i < network->count; i++) {
        placement->devices[i].elsewhere = is_elsewhere(room, &network->nodes[i]);
        placement->cpu_stages += !placement->devices[i].elsewhere;
    }
    return true;
}

bool moe_place_whole(struct moe_placement *placement, const struct moe_network *network,
                     const struct moe_room *room, struct moe_arena *arena, struct moe_error *error)
{
    struct search work = begin(placement, network, room, arena, error);
    work.takes_input = true;
    work.shares[0] = (struct share){.end = work.units, .resident_end = work.units};
    return work.ok && fits(&work, 0) ? finish(&work) : work.ok;
}

bool moe_place_offloaded(struct moe_placement *placement, const struct moe_network *network,
                         const struct moe_room *room, struct moe_arena *arena,
                         struct moe_error *error)
{
    struct search work = begin(placement, network, room, arena, error);
    if (!work.ok)
        return false;
    if (!share_units(&work, true))
        share_units(&work, false);
    for (int gpu = 0; gpu < room->gpus; gpu++)
        place_experts(&work, gpu);
    return finish(&work);
}
