#include "engine/session.h"

#include <stdlib.h>

#include "runtime/machine.h"
#include "runtime/workers.h"

enum { AUTO_BATCH = 512, AUTO_DEPTH = 2 };

struct moe_session_options moe_session_defaults(void)
{
    return (struct moe_session_options){.context = MOE_AUTO,
                                        .batch_size = MOE_AUTO,
                                        .pipeline_depth = MOE_AUTO,
                                        .workers = MOE_AUTO,
                                        .overlap = true};
}

bool moe_system_info(struct moe_system_info *info, struct moe_error *error)
{
    struct moe_kernels kernels;
    if (!moe_kernels_select(&kernels, NULL, error))
        return false;
    *info = (struct moe_system_info){PACKAGE_VERSION, kernels.name};
    moe_workers_describe(info->starpu, sizeof info->starpu);
    return moe_machine_describe(info, error);
}

static int first_stated(int option, int graph, int fallback)
{
    if (option != MOE_AUTO)
        return option;
    return graph != MOE_AUTO ? graph : fallback;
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
    if (!moe_workers_choose(options, &session->machine, error))
        return false;
    options->context = first_stated(options->context, MOE_AUTO, session->model->info.context);
    options->batch_size = first_stated(options->batch_size, graph->batch_size, AUTO_BATCH);
    options->pipeline_depth = first_stated(options->pipeline_depth, graph->pipeline_depth,
                                           moe_min(options->workers, AUTO_DEPTH));
    if (!check_range("context", options->context, 1, MOE_MAX_CONTEXT, error) ||
        !check_range("batch size", options->batch_size, 1, MOE_MAX_BATCH, error) ||
        !check_range("pipeline depth", options->pipeline_depth, 0, MOE_MAX_DEPTH, error))
        return false;
    options->batch_size = moe_min(options->batch_size, options->context);
    return true;
}

static bool plan_phase(struct moe_session *session, struct moe_phase *phase, int rows, int depth,
                       struct moe_error *error)
{
    const struct moe_session_options *options = &session->info.options;
    struct moe_limits limits = {rows, options->all_logits ? rows : 1, options->context, 1};
    if (!moe_plan_make(&phase->plan, &session->model->network, limits, &session->arena, error))
        return false;
    phase->lane_count = moe_min(moe_max(depth, 1), moe_ceil_div(options->context, rows));
    session->info.buffer_bytes = moe_size_add(
        session->info.buffer_bytes, moe_size_mul(phase->plan.total_bytes, phase->lane_count));
    return true;
}

static bool plan_session(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_info *info = &session->info;
    if (!moe_kernels_select(&session->kernels, NULL, error) ||
        !moe_machine_describe(&session->machine, error) || !settle_options(session, error) ||
        !plan_phase(session, &session->prefill, info->options.batch_size,
                    info->options.pipeline_depth, error) ||
        !plan_phase(session, &session->decode, 1, 1, error))
        return false;
    info->kernels = session->kernels.name;
    info->stages = session->model->network.count;
    info->cache_bytes = moe_plan_total_state_bytes(&session->decode.plan);
    return true;
}

bool moe_session_preview(const struct moe_model *model, const struct moe_session_options *options,
                         struct moe_session_info *info, struct moe_error *error)
{
    struct moe_session session = {.model = model, .info.options = *options};
    bool ok = plan_session(&session, error);
    *info = session.info;
    moe_arena_free(&session.arena);
    return ok;
}

static bool open_lanes(struct moe_session *session, struct moe_phase *phase,
                       struct moe_error *error)
{
    for (int i = 0; i < phase->lane_count; i++)
        if (!(phase->lanes[i] = moe_lane_open(session->runtime, &phase->plan, error)))
            return false;
    return true;
}

static bool start(struct moe_session *session, struct moe_error *error)
{
    const struct moe_session_info *info = &session->info;
    const struct moe_mapping *weights = &session->model->file->mapping;
    size_t needed = moe_size_add(info->cache_bytes, info->buffer_bytes);
    size_t available = session->machine.available_bytes;
    if (needed > available)
        return moe_fail(error,
                        "a context of %d needs %.2f GB of KV cache and %.2f GB of buffers, but "
                        "%.2f GB of memory is available",
                        info->options.context, moe_gigabytes(info->cache_bytes),
                        moe_gigabytes(info->buffer_bytes), moe_gigabytes(available));
    if (info->options.context > session->model->info.context)
        moe_warn("the context of %d is longer than the %d that the model was trained for",
                 info->options.context, session->model->info.context);
    if (weights->size <= available - needed && !moe_mapping_load(weights, error))
        return false;

    size_t batch_bytes =
        sizeof(struct moe_batch) + info->options.batch_size * sizeof(struct moe_row);
    session->batch = moe_arena_array(&session->arena, 1, batch_bytes, error);
    const struct moe_runtime_setup setup = {&session->decode.plan, &info->options,
                                            &session->machine, &session->kernels};
    return session->batch && (session->runtime = moe_runtime_open(&setup, error)) &&
           open_lanes(session, &session->prefill, error) &&
           open_lanes(session, &session->decode, error);
}

struct moe_session *moe_session_open(const struct moe_model *model,
                                     const struct moe_session_options *options,
                                     struct moe_error *error)
{
    struct moe_session *session = moe_calloc(1, sizeof *session, error);
    if (!session)
        return NULL;
    session->model = model;
    session->info.options = *options;
    if (plan_session(session, error) && start(session, error))
        return session;
    moe_session_close(session);
    return NULL;
}

void moe_session_close(struct moe_session *session)
{
    if (!session)
        return;
    moe_runtime_close(session->runtime);
    moe_arena_free(&session->arena);
    free(session);
}

const struct moe_session_info *moe_session_info(const struct moe_session *session)
{
    return &session->info;
}

struct moe_spread moe_take_spread(struct moe_session *session)
{
    return moe_runtime_take_spread(session->runtime);
}
