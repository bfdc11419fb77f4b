/* From the options that were asked for to those that a session runs with, and its plans. */
#include "engine/session.h"
#include "runtime/cluster/cluster.h"
#include "runtime/core/machine.h"
#include "runtime/core/workers.h"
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

static bool resolve_sizes(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_options *options = &session->info.options;
    const struct moe_blueprint *graph = &session->model->blueprint;
    options->prefill_routing = stated_routing(options->prefill_routing, graph->prefill_routing);
    options->decode_routing = stated_routing(options->decode_routing, graph->decode_routing);
    options->context = first_stated(options->context, MOE_AUTO, session->model->info.context);
    session->batch_is_auto |=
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
struct moe_limits moe_limits_of(const struct moe_session_options *options, enum moe_phase phase)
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

int moe_count_lanes(const struct moe_session_options *options, int depth)
{
    return moe_min(moe_max(depth, 1), moe_ceil_div(options->context, options->batch_size));
}

static bool plan_phase(struct moe_session *session, enum moe_phase which, struct moe_error *error)
{
    const struct moe_session_options *options = &session->info.options;
    bool decode = which == MOE_DECODE;
    struct moe_phase_lanes *phase = decode ? &session->decode : &session->prefill;
    struct moe_schedule schedule = {.sites = session->placement.sites,
                                    .fuse = options->fuse,
                                    .overlap = options->overlap,
                                    .wait_each_layer = options->pipeline_depth == 0,
                                    .paged = session->info.paged};
    /* StarPU's own trace would show a chain as one stage. */
    schedule.chain = decode && options->fuse && !(options->trace && options->fxt);
    phase->lane_count = decode ? 1 : moe_count_lanes(options, options->pipeline_depth);
    return moe_plan_make(&phase->plan, &session->model->network, moe_limits_of(options, which),
                         schedule, &session->arena, error);
}

static bool plan_phases(struct moe_session *session, struct moe_error *error)
{
    return plan_phase(session, MOE_PREFILL, error) && plan_phase(session, MOE_DECODE, error);
}

static bool measure_host(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_info *info = &session->info;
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
    info->cache_bytes = host.states;
    info->buffer_bytes = host.buffers;
    return true;
}

static void describe(struct moe_session *session)
{
    struct moe_session_info *info = &session->info;
    const struct moe_placement *placement = &session->placement;
    info->kernels = placement->gpu_count ? "CUDA" : session->kernels.name;
    info->stages = session->model->network.count;
    info->cpu_stages = placement->cpu_stages;
    info->numa_nodes = moe_count_numa_nodes(&info->options, &session->machine);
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
}

bool moe_session_resolve(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_options *options = &session->info.options;
    if (options->gpu_memory == 0)
        options->gpu_memory = SIZE_MAX;
    if (!moe_device_name(options->device) || !moe_routing_name(options->prefill_routing) ||
        !moe_routing_name(options->decode_routing))
        return moe_fail_usage(error, "the device or a routing mode is none of its enum's values");
    if (session->rank == 0 && !moe_session_deal(session, error))
        return false;
    if (!moe_kernels_select(&session->kernels, NULL, error) ||
        !moe_machine_describe(&session->machine, error) || !resolve_sizes(session, error))
        return false;
    moe_machine_share(&session->machine, moe_max(moe_cluster.neighbours, 1),
                      moe_session_memory_share(session), options->host_memory);
    if (!moe_session_place(session, error) ||
        !moe_workers_choose(options, &session->machine, &session->placement, error))
        return false;
    options->pipeline_depth =
        first_stated(options->pipeline_depth, MOE_AUTO, moe_min(options->workers, AUTO_DEPTH));
    /* The plans' own memory decides whether the weights are paged, and paging changes their runs.
     */
    if (!plan_phases(session, error) || !measure_host(session, error) ||
        (session->info.paged && !plan_phases(session, error)))
        return false;
    describe(session);
    return true;
}
