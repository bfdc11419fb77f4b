/* From the options that were asked for to those that a session runs with, and its plans. */
#include "engine/session.h"
#include "runtime/cluster.h"
#include "runtime/machine.h"
#include "runtime/numa.h"
#include "runtime/workers.h"

enum { AUTO_BATCH = 512, RANKS_BATCH = 128, LEAST_AUTO_BATCH = 16, AUTO_DEPTH = 2 };

/* Kept free on a GPU for its driver's graphs and the kernels' code. */
static const size_t gpu_reserve = 256 << 20;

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

static bool settle_sizes(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_options *options = &session->info.options;
    const struct moe_blueprint *graph = &session->model->blueprint;
    options->prefill_routing = stated_routing(options->prefill_routing, graph->prefill_routing);
    options->decode_routing = stated_routing(options->decode_routing, graph->decode_routing);
    options->context = first_stated(options->context, MOE_AUTO, session->model->info.context);
    session->batch_is_auto =
        first_stated(options->batch_size, graph->batch_size, MOE_AUTO) == MOE_AUTO;
    int ranks = session->info.ranks;
    options->batch_size =
        first_stated(options->batch_size, graph->batch_size, ranks > 1 ? RANKS_BATCH : AUTO_BATCH);
    options->pipeline_depth =
        first_stated(options->pipeline_depth, graph->pipeline_depth, MOE_AUTO);
    if (!check_range("context", options->context, 1, MOE_MAX_CONTEXT, error) ||
        !check_range("batch size", options->batch_size, 1, MOE_MAX_BATCH, error) ||
        !check_range("pipeline depth", first_stated(options->pipeline_depth, MOE_AUTO, 0), 0,
                     MOE_MAX_DEPTH, error))
        return false;
    options->batch_size = moe_min(options->batch_size, options->context);
    if (ranks > 1 && options->pipeline_depth == MOE_AUTO) /* one more waits its turn at each rank */
        options->pipeline_depth = moe_min(ranks + 1, MOE_MAX_DEPTH);
    return true;
}

/* Experts that are all in one memory are routed fastest by their device. */
static struct moe_limits limits_of(const struct moe_session_options *options, enum moe_phase phase)
{
    bool decode = phase == MOE_DECODE;
    int rows = decode ? 1 : options->batch_size;
    enum moe_routing routing = decode ? options->decode_routing : options->prefill_routing;
    return (struct moe_limits){.rows = rows,
                               .outputs = options->all_logits ? rows : 1,
                               .context = options->context,
                               .sequences = 1,
                               .routing =
                                   routing == MOE_ROUTING_AUTO ? MOE_ROUTING_DEVICE : routing,
                               .decode = decode,
                               .longest_batch = options->batch_size};
}

static int count_lanes(const struct moe_session_options *options, int depth)
{
    return moe_min(moe_max(depth, 1), moe_ceil_div(options->context, options->batch_size));
}

static bool may_route_on_host(enum moe_routing routing)
{
    return routing == MOE_ROUTING_AUTO || routing == MOE_ROUTING_HOST;
}

/* StarPU takes the first so many GPUs, so the list ends at one that is full. */
static struct moe_room find_room(struct moe_session *session, int most_gpus)
{
    const struct moe_session_options *options = &session->info.options;
    struct moe_system_info *machine = &session->machine;
    if (most_gpus > 0)
        moe_runtime_find_gpus(machine, most_gpus);
    struct moe_room room = {
        .caches = options->expert_cache && may_route_on_host(options->prefill_routing) &&
                  may_route_on_host(options->decode_routing),
        .limits = {limits_of(options, MOE_PREFILL), limits_of(options, MOE_DECODE)},
        .lanes = {[MOE_DECODE] = 1},
        .first_layer = session->first_layer,
        .layers = session->info.rank_layers[session->rank],
    };
    for (; room.gpus < machine->gpu_count && machine->gpus[room.gpus].free_bytes > gpu_reserve;
         room.gpus++) {
        size_t free_bytes =
            machine->gpus[room.gpus].free_bytes / moe_max(moe_cluster.gpu_sharers, 1);
        free_bytes -= free_bytes < gpu_reserve ? free_bytes : gpu_reserve;
        room.budgets[room.gpus] =
            free_bytes < options->gpu_memory ? free_bytes : options->gpu_memory;
    }
    return room;
}

static bool buffers_are_modest(const struct moe_placement *placement)
{
    for (const struct moe_gpu_use *use = placement->gpus;
         use < placement->gpus + placement->gpu_count; use++)
        if (use->buffer_bytes > use->budget / 4)
            return false;
    return placement->gpu_count > 0;
}

/* Each device can work on a chunk of its own. Chunks shrink until they leave room for the model. */
static bool split_over_gpus(struct moe_session *session, int *depth, struct moe_error *error)
{
    struct moe_session_options *options = &session->info.options;
    int batch_size = options->batch_size;
    for (;; options->batch_size = moe_max(options->batch_size / 2, LEAST_AUTO_BATCH)) {
        struct moe_room room = find_room(session, MOE_MAX_GPUS);
        *depth = first_stated(options->pipeline_depth, MOE_AUTO, room.gpus + 1);
        room.lanes[MOE_PREFILL] = count_lanes(options, *depth);
        bool ok = room.gpus == 0 || moe_place_split(&session->placement, &session->model->network,
                                                    &room, &session->arena, error);
        if (ok && buffers_are_modest(&session->placement))
            return true;
        if (session->batch_is_auto && options->batch_size > LEAST_AUTO_BATCH)
            continue;
        if (session->placement.gpu_count == 0)
            options->batch_size = batch_size;
        return ok;
    }
}

/* Other GPUs are left alone if the first holds everything. */
static bool place_on_gpus(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_options *options = &session->info.options;
    struct moe_placement *placement = &session->placement;
    struct moe_room room = find_room(session, 1);
    if (room.gpus == 0)
        return true;
    int depth = first_stated(options->pipeline_depth, MOE_AUTO, 1);
    room.lanes[MOE_PREFILL] = count_lanes(options, depth);
    if (!moe_place_whole(placement, &session->model->network, &room, &session->arena, error) ||
        ((placement->gpu_count == 0 || placement->needs_cpu) &&
         !split_over_gpus(session, &depth, error)))
        return false;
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
static bool accept_cpu(const struct moe_session *session, struct moe_error *error)
{
    const struct moe_session_options *options = &session->info.options;
    const struct moe_system_info *machine = &session->machine;
    const struct moe_blueprint *graph = &session->model->blueprint;
    char reason[300];
    if (machine->gpu_count == 0)
        snprintf(reason, sizeof reason, "there is no usable GPU: %s", machine->gpu);
    else
        snprintf(
            reason, sizeof reason,
            "a layer's dense weights, KV cache and buffers do not fit the %.1f MB to be had on "
            "the first GPU, %s",
            fmin((double)options->gpu_memory,
                 fmax((double)machine->gpu_free_bytes - (double)gpu_reserve, 0)) /
                1e6,
            machine->gpu);
    bool on_cpu_by_choice = true;
    for (int i = 0; i < graph->starts[MOE_SECTION_COUNT]; i++) {
        const struct moe_blueprint_stage *stage = &graph->stages[i];
        if (stage->device == MOE_DEVICE_CUDA && !stage->op->fed)
            return moe_fail_at(error, stage->name, "stage '%s' asks for CUDA, but %s",
                               stage->name->text, reason);
        on_cpu_by_choice &= stage->device == MOE_DEVICE_CPU || stage->op->fed;
    }
    bool capped = machine->gpu_count && options->gpu_memory < machine->gpu_free_bytes;
    if (options->device == MOE_DEVICE_CUDA && !capped && !on_cpu_by_choice)
        return moe_fail(error, "CUDA was asked for, but %s", reason);
    if (machine->gpu_count && !on_cpu_by_choice)
        moe_warn("%s, so the CPU is used", reason);
    return true;
}

static bool plan_phase(struct moe_session *session, enum moe_phase which, struct moe_error *error)
{
    const struct moe_session_options *options = &session->info.options;
    bool decode = which == MOE_DECODE;
    struct moe_phase_lanes *phase = decode ? &session->decode : &session->prefill;
    struct moe_schedule schedule = {.sites = session->placement.sites,
                                    .fuse = options->fuse,
                                    .overlap = options->overlap,
                                    .wait_each_layer = options->pipeline_depth == 0};
    /* StarPU's own trace would show a chain as one stage. */
    schedule.chain = decode && options->fuse && !(options->trace && options->fxt);
    phase->lane_count = decode ? 1 : count_lanes(options, options->pipeline_depth);
    return moe_plan_make(&phase->plan, &session->model->network, limits_of(options, which),
                         schedule, &session->arena, error);
}

static bool describe(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_info *info = &session->info;
    const struct moe_placement *placement = &session->placement;
    struct moe_footprint host;
    if (!moe_footprint_on(
            MOE_HOST, (const struct moe_plan *[]){&session->prefill.plan, &session->decode.plan},
            (int[]){session->prefill.lane_count, session->decode.lane_count}, &host, error))
        return false;
    session->host_bytes = moe_size_add(host.states, host.buffers);
    size_t available = session->machine.available_bytes;
    size_t room = available > session->host_bytes ? available - session->host_bytes : 0;
    info->host_weight_bytes = host.weights;
    info->paged = host.weights > room;
    if (info->paged && host.dense_weights <= room - room / 4) /* the rest is for experts */
        info->resident_bytes = host.dense_weights;
    info->kernels = placement->gpu_count ? "CUDA" : session->kernels.name;
    info->stages = session->model->network.count;
    info->cpu_stages = placement->cpu_stages;
    info->cache_bytes = host.states;
    info->buffer_bytes = host.buffers;
    info->numa_nodes = moe_count_teams(&info->options, &session->machine);
    for (info->gpu_count = 0; info->gpu_count < placement->gpu_count; info->gpu_count++) {
        struct moe_gpu_use use = info->gpus[info->gpu_count] = placement->gpus[info->gpu_count];
        info->cache_bytes += use.kv_bytes;
        info->buffer_bytes += use.buffer_bytes;
        info->gpu_weight_bytes += use.weight_bytes;
    }
    struct moe_session_options *options = &info->options;
    options->fuse &= placement->gpu_count > 0;
    options->prefill_routing =
        placement->caches ? MOE_ROUTING_HOST : session->prefill.plan.limits.routing;
    options->decode_routing =
        placement->caches ? MOE_ROUTING_HOST : session->decode.plan.limits.routing;
    return true;
}

bool moe_session_settle(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_options *options = &session->info.options;
    struct moe_placement *placement = &session->placement;
    if (options->gpu_memory == 0)
        options->gpu_memory = SIZE_MAX;
    if (!moe_device_name(options->device) || !moe_routing_name(options->prefill_routing) ||
        !moe_routing_name(options->decode_routing))
        return moe_fail_usage(error, "the device or a routing mode is none of its enum's values");
    if (session->rank == 0 && !moe_session_deal(session, error))
        return false;
    if (!moe_kernels_select(&session->kernels, NULL, error) ||
        !moe_machine_describe(&session->machine, error) || !settle_sizes(session, error))
        return false;
    moe_machine_share(&session->machine, moe_max(moe_cluster.neighbours, 1), options->host_memory);
    if (options->device != MOE_DEVICE_CPU &&
        !(place_on_gpus(session, error) && (placement->gpu_count || accept_cpu(session, error))))
        return false;
    struct moe_room room = find_room(session, 0);
    if (placement->gpu_count == 0 &&
        !moe_place_on_cpu(placement, &session->model->network, &room, &session->arena, error))
        return false;
    options->device = placement->gpu_count ? MOE_DEVICE_CUDA : MOE_DEVICE_CPU;
    if (!moe_workers_choose(options, &session->machine, placement, error))
        return false;
    options->pipeline_depth =
        first_stated(options->pipeline_depth, MOE_AUTO, moe_min(options->workers, AUTO_DEPTH));
    return plan_phase(session, MOE_PREFILL, error) && plan_phase(session, MOE_DECODE, error) &&
           describe(session, error);
}
