/* The runtime's life: its workers, and what all buffer sets share. */
#include <stdlib.h>

#include "runtime/cluster/pipeline.h"
#include "runtime/core/pager.h"
#include "runtime/core/paging.h"
#include "runtime/cpu/numa.h"
#include "runtime/cpu/parking.h"
#include "runtime/cpu/stage.h"
#include "runtime/cpu/team.h"
#include "runtime/gpu/gpu.h"
#include "runtime/private.h"
#include "runtime/system/workers.h"

static void set_backends(struct moe_runtime *runtime)
{
    runtime->cpu = (struct moe_cpu_backend){.run = moe_cpu_run, .run_stage = moe_cpu_run_stage};
    if (MOE_WITH_CUDA)
        runtime->gpu = (struct moe_gpu_backend){.allocate = moe_gpu_allocate,
                                                .pin = moe_gpu_pin,
                                                .find_weights = moe_gpu_find_weights,
                                                .run = moe_gpu_run,
                                                .assign_experts = moe_hybrid_assign};
}

/* A graph from tensors to tensors reads each of its inputs once, so loading would not repay. */
static bool load_weights(const struct moe_config *config, struct moe_error *error)
{
    bool is_paged = moe_has(config, MOE_PAGING);
    if (!moe_uses_cpu(config) || !moe_is_language_model(&config->model->graph) ||
        (is_paged && config->memory.resident_weights == 0))
        return true;
    return moe_load_weights(config->plans, is_paged, error) &&
           (!config->mtp_head || moe_load_weights(&config->mtp_plan, is_paged, error));
}

static bool start(struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_config *config = runtime->config;
    runtime->started = load_weights(config, error) && moe_workers_start(config, error);
    if (!runtime->started)
        return false;
    moe_codelets_init(config->machine.kernels.name);
    struct moe_team team = {.workers = config->settings.options.workers,
                            .cache_bytes = config->machine.l2_bytes,
                            .numa_nodes = config->numa_nodes};
    if (!(runtime->teams = moe_teams_make(team, error)))
        return false;
    if (team.numa_nodes > 1)
        moe_move_weights(config->network, team.numa_nodes);
    if (moe_is_recorded(config) && !moe_recorder_open(runtime, error))
        return false;
    moe_each_gpu (device, runtime)
        if (!moe_gpu_open(runtime, device, error))
            return false;
    return moe_parking_open(runtime, error) && moe_turns_open(runtime, error) &&
           moe_data_add_model(runtime, error) && moe_pager_open(runtime, error) &&
           moe_disk_open(runtime, error);
}

struct moe_runtime *moe_runtime_open(const struct moe_config *config, struct moe_error *error)
{
    struct moe_runtime *runtime = moe_calloc(1, sizeof *runtime, error);
    if (!runtime)
        return NULL;
    runtime->config = config;
    set_backends(runtime);
    runtime->drained = true;
    sem_init(&runtime->news, 0, 0);
    if (start(runtime, error))
        return runtime;
    moe_runtime_close(runtime);
    return NULL;
}

bool moe_runtime_open_caches(struct moe_runtime *runtime, struct moe_error *error)
{
    if (MOE_WITH_CUDA && runtime->config->placement.caches)
        moe_costs_open(runtime);
    moe_each_gpu (device, runtime)
        if (runtime->config->placement.gpus[device - MOE_FIRST_GPU].cached_experts &&
            !moe_slots_open(runtime, device, error))
            return false;
    for (struct moe_buffer_set *set = runtime->buffer_sets; moe_on_gpu(runtime) && set;
         set = set->next)
        if (!moe_gpu_set_attach_cache(set, error))
            return false;
    return true;
}

void moe_runtime_close(struct moe_runtime *runtime)
{
    if (!runtime)
        return;
    if (runtime->started) {
        if (moe_leads(runtime))
            moe_cluster_command(runtime->config->model->cluster, MOE_COMMAND_CLOSE, 0);
        moe_disk_close(runtime);
        moe_runtime_wake(runtime);
        moe_parking_release(runtime);
        if (moe_has_pipeline(runtime))
            moe_pipeline_close(runtime);
        moe_data_free_all(runtime);
        moe_pager_close(runtime);
        for (struct moe_buffer_set *set = runtime->buffer_sets; moe_on_gpu(runtime) && set;
             set = set->next)
            moe_gpu_set_close(set);
        moe_each_gpu (device, runtime)
            moe_gpu_close(runtime->gpus[device]);
        moe_workers_stop();
    }
    moe_recorder_close(runtime->recorder);
    sem_destroy(&runtime->news);
    free(runtime->teams);
    moe_arena_free(&runtime->arena);
    free(runtime);
}

struct moe_spread moe_runtime_take_spread(struct moe_runtime *runtime)
{
    moe_each_gpu (device, runtime)
        moe_gpu_take_tallies(runtime, device);
    return moe_tally_take(runtime->tallies, runtime->config->network->count);
}

struct moe_cache_counts moe_runtime_take_cache_counts(struct moe_runtime *runtime,
                                                      enum moe_phase phase)
{
    struct moe_cache_counts total = {0};
    moe_each_gpu (device, runtime)
        moe_slots_take_counts(runtime->gpus[device], phase, &total);
    moe_pager_take_counts(runtime, phase, &total);
    if (moe_leads(runtime))
        moe_gather_counts(runtime, phase, &total);
    return total;
}

struct moe_recorder *moe_runtime_recorder(struct moe_runtime *runtime)
{
    return runtime->recorder;
}
