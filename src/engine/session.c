#include "engine/session.h"

#include <stdlib.h>

#include "runtime/cluster/cluster.h"
#include "runtime/core/machine.h"
#include "runtime/core/workers.h"
#include "runtime/cpu/paging.h"

struct moe_session_options moe_session_defaults(void)
{
    return (struct moe_session_options){.context = MOE_AUTO,
                                        .batch_size = MOE_AUTO,
                                        .pipeline_depth = MOE_AUTO,
                                        .workers = MOE_AUTO,
                                        .overlap = true,
                                        .fuse = true,
                                        .fxt = true,
                                        .expert_cache = true};
}

bool moe_system_info(struct moe_system_info *info, struct moe_error *error)
{
    struct moe_kernels kernels;
    if (!moe_kernels_select(&kernels, NULL, error))
        return false;
    *info = (struct moe_system_info){PACKAGE_VERSION, kernels.name};
    moe_workers_describe(info->starpu, sizeof info->starpu);
    moe_runtime_find_gpus(info, MOE_MAX_GPUS);
    return moe_machine_describe(info, error);
}

static bool uses_cpu(const struct moe_session *session)
{
    return session->info.gpu_count == 0 || session->placement.needs_cpu;
}

static bool check_context(const struct moe_session *session, struct moe_error *error)
{
    const struct moe_session_info *info = &session->info;
    size_t available = session->machine.available_bytes;
    if (uses_cpu(session) && session->host_bytes > available)
        return moe_fail(error,
                        "a context of %d needs %.2f GB of KV cache and %.2f GB of buffers, but "
                        "%.2f GB of memory is available",
                        info->options.context, moe_gigabytes(info->cache_bytes),
                        moe_gigabytes(info->buffer_bytes), moe_gigabytes(available));
    if (session->rank == 0 && info->options.context > session->model->info.context)
        moe_warn("the context of %d is longer than the %d that the model was trained for",
                 info->options.context, session->model->info.context);
    return true;
}

bool moe_session_preview(const struct moe_model *model, const struct moe_session_options *options,
                         struct moe_session_info *info, struct moe_error *error)
{
    struct moe_session session = {.model = model, .info.options = *options};
    bool ok = moe_session_resolve_all(&session, false, error);
    struct moe_error refusal;
    if (ok && !check_context(&session, &refusal))
        moe_warn("a run would be refused: %s", refusal.message);
    *info = session.info;
    moe_arena_free(&session.arena);
    return ok;
}

static bool open_lanes(struct moe_session *session, struct moe_phase_lanes *phase,
                       struct moe_error *error)
{
    for (int i = 0; i < phase->lane_count; i++)
        if (!(phase->lanes[i] = moe_lane_open(session->runtime, &phase->plan, error)))
            return false;
    return true;
}

static bool load_on_cpu(const struct moe_session *session, struct moe_error *error)
{
    const struct moe_session_info *info = &session->info;
    bool worth_loading =
        moe_is_language_model(&session->model->graph) && (!info->paged || info->resident_bytes);
    return !worth_loading || moe_load_weights(&session->decode.plan, info->paged, error);
}

static bool start(struct moe_session *session, struct moe_error *error)
{
    const struct moe_session_info *info = &session->info;
    if (!moe_session_prepare_trace(session, error))
        return false;
    if (!check_context(session, error) || (uses_cpu(session) && !load_on_cpu(session, error)))
        return false;

    session->batch =
        moe_arena_array(&session->arena, 1, moe_batch_bytes(info->options.batch_size), error);
    const struct moe_runtime_setup setup = {&session->decode.plan, &info->options,
                                            &session->machine,     &session->kernels,
                                            &session->placement,   info->numa_nodes};
    return session->batch && (session->runtime = moe_runtime_open(&setup, error)) &&
           open_lanes(session, &session->prefill, error) &&
           open_lanes(session, &session->decode, error) &&
           moe_runtime_open_caches(session->runtime, session->info.gpus, error);
}

bool moe_session_start(struct moe_session *session, struct moe_error *error)
{
    bool started = start(session, error);
    if (!moe_has_ranks() || session->info.ranks == 1)
        return started;
    return moe_runtime_connect(started ? session->runtime : NULL, error);
}

struct moe_session *moe_session_open(const struct moe_model *model,
                                     const struct moe_session_options *options,
                                     struct moe_error *error)
{
    struct moe_session *session =
        moe_workers_are_free(error) ? moe_calloc(1, sizeof *session, error) : NULL;
    if (!session)
        return NULL;
    session->model = model;
    session->info.options = *options;
    if (moe_session_resolve_all(session, true, error) && moe_session_start(session, error))
        return session;
    moe_session_close(session);
    return NULL;
}

void moe_session_close(struct moe_session *session)
{
    if (!session)
        return;
    moe_runtime_close(session->runtime);
    free(session->history.ids);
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

struct moe_cache_counts moe_take_cache_counts(struct moe_session *session, enum moe_phase phase)
{
    return moe_runtime_take_cache_counts(session->runtime, phase);
}
