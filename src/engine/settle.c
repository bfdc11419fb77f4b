/* From the options that were asked for to those that a session runs with, and its plans. */
#include "engine/session.h"
#include "runtime/machine.h"
#include "runtime/numa.h"
#include "runtime/workers.h"

enum { AUTO_BATCH = 512, AUTO_DEPTH = 2 };

/* Kept free on a GPU for uploads, graphs and the kernels' code. */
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

/* All experts are in one memory, where the device routes fastest. */
static enum moe_routing choose_routing(enum moe_routing option, int graph)
{
    if (option != MOE_ROUTING_AUTO)
        return option;
    return graph != MOE_ROUTING_AUTO ? graph : MOE_ROUTING_DEVICE;
}

static bool check_range(const char *what, int value, int least, int most, struct moe_error *error)
{
    return (value >= least && value <= most) ||
           moe_fail_usage(error, "the %s must be from %d to %d, not %d", what, least, most, value);
}

static bool settle_options(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_options *options = &session->info.options;
    const struct moe_blueprint *graph = &session->model->blueprint;
    options->prefill_routing = choose_routing(options->prefill_routing, graph->prefill_routing);
    options->decode_routing = choose_routing(options->decode_routing, graph->decode_routing);
    if (!moe_workers_choose(options, &session->machine, error))
        return false;
    int depth = options->device == MOE_DEVICE_CPU ? moe_min(options->workers, AUTO_DEPTH) : 1;
    options->context = first_stated(options->context, MOE_AUTO, session->model->info.context);
    options->batch_size = first_stated(options->batch_size, graph->batch_size, AUTO_BATCH);
    options->pipeline_depth = first_stated(options->pipeline_depth, graph->pipeline_depth, depth);
    if (!check_range("context", options->context, 1, MOE_MAX_CONTEXT, error) ||
        !check_range("batch size", options->batch_size, 1, MOE_MAX_BATCH, error) ||
        !check_range("pipeline depth", options->pipeline_depth, 0, MOE_MAX_DEPTH, error))
        return false;
    options->batch_size = moe_min(options->batch_size, options->context);
    return true;
}

static bool plan_phase(struct moe_session *session, struct moe_phase_lanes *phase,
                       struct moe_error *error)
{
    const struct moe_session_options *options = &session->info.options;
    bool decode = phase == &session->decode;
    int rows = decode ? 1 : options->batch_size, depth = decode ? 1 : options->pipeline_depth;
    struct moe_limits limits = {.rows = rows,
                                .outputs = options->all_logits ? rows : 1,
                                .context = options->context,
                                .sequences = 1,
                                .routing =
                                    decode ? options->decode_routing : options->prefill_routing,
                                .decode = decode,
                                .longest_batch = options->batch_size};
    struct moe_schedule schedule = {.gpu = options->device == MOE_DEVICE_CUDA,
                                    .fuse = options->fuse,
                                    .overlap = options->overlap,
                                    .wait_each_layer = options->pipeline_depth == 0};
    /* StarPU's own trace would show a chain as one stage. */
    schedule.chain = decode && !schedule.gpu && options->fuse && !(options->trace && options->fxt);
    if (!moe_plan_make(&phase->plan, &session->model->network, limits, schedule, &session->arena,
                       error))
        return false;
    phase->lane_count = moe_min(moe_max(depth, 1), moe_ceil_div(options->context, rows));
    session->info.buffer_bytes = moe_size_add(
        session->info.buffer_bytes, moe_size_mul(phase->plan.total_bytes, phase->lane_count));
    return true;
}

static bool plan_on(struct moe_session *session, struct moe_session_options options,
                    enum moe_device device, struct moe_error *error)
{
    const struct moe_network *network = &session->model->network;
    struct moe_session_info *info = &session->info;
    options.device = device;
    *info = (struct moe_session_info){options, session->kernels.name, network->count};
    if (!settle_options(session, error) || !plan_phase(session, &session->prefill, error) ||
        !plan_phase(session, &session->decode, error))
        return false;
    info->options.fuse &= device == MOE_DEVICE_CUDA;
    info->numa_nodes = moe_count_teams(&info->options, &session->machine);
    info->cache_bytes = moe_plan_total_state_bytes(&session->decode.plan);
    if (device == MOE_DEVICE_CUDA) {
        info->kernels = "CUDA";
        info->gpu_weight_bytes = moe_runtime_gpu_weight_bytes(network);
    }
    return true;
}

static bool fits_gpu(const struct moe_session *session, struct moe_error *error)
{
    const struct moe_session_info *info = &session->info;
    size_t buffers = moe_size_add(info->buffer_bytes, gpu_reserve);
    size_t needed = moe_size_add(moe_size_add(info->gpu_weight_bytes, info->cache_bytes), buffers);
    return needed <= session->machine.gpu_free_bytes ||
           moe_fail(error,
                    "%.2f GB of weights, %.2f GB of KV cache and %.2f GB of buffers do not fit "
                    "the %.2f GB free on %s",
                    moe_gigabytes(info->gpu_weight_bytes), moe_gigabytes(info->cache_bytes),
                    moe_gigabytes(buffers), moe_gigabytes(session->machine.gpu_free_bytes),
                    session->machine.gpu);
}

bool moe_session_settle(struct moe_session *session, struct moe_error *error)
{
    const struct moe_session_options asked = session->info.options;
    if (!moe_device_name(asked.device) || !moe_routing_name(asked.prefill_routing) ||
        !moe_routing_name(asked.decode_routing))
        return moe_fail_usage(error, "the device or a routing mode is none of its enum's values");
    if (!moe_kernels_select(&session->kernels, NULL, error) ||
        !moe_machine_describe(&session->machine, error))
        return false;
    if (asked.device != MOE_DEVICE_CPU)
        moe_runtime_find_gpu(&session->machine);
    if (session->machine.gpu_free_bytes) {
        if (!plan_on(session, asked, MOE_DEVICE_CUDA, error))
            return false;
        if (fits_gpu(session, error))
            return true;
        if (asked.device == MOE_DEVICE_CUDA)
            return false;
        moe_warn("%s, so the CPU is used", error->message);
    } else if (asked.device == MOE_DEVICE_CUDA) {
        return moe_fail(error, "CUDA was asked for, but there is no usable GPU: %s",
                        session->machine.gpu);
    }
    return plan_on(session, asked, MOE_DEVICE_CPU, error);
}
