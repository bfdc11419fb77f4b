/* The runtime's life: its workers, and what all buffer sets share. */
#include <stdlib.h>

#include "runtime/cluster/pipeline.h"
#include "runtime/private.h"
#include "runtime/system/workers.h"
#include "runtime/cpu/numa.h"
#include "runtime/cpu/parking.h"
#include "runtime/cpu/team.h"
#include "runtime/gpu/gpu.h"

struct moe_gpu_search moe_runtime_find_gpus(struct moe_system_info *info, int most)
{
    snprintf(info->gpu, sizeof info->gpu, "this build has no CUDA");
    return MOE_WITH_CUDA ? moe_gpu_describe(info, most) : (struct moe_gpu_search){0};
}

static bool start(struct moe_runtime *runtime, struct moe_error *error)
{
    const struct moe_runtime_setup *setup = &runtime->setup;
    runtime->started = moe_workers_start(setup->options, setup->machine, setup->placement, error);
    if (!runtime->started)
        return false;
    moe_codelets_init(setup->kernels->name);
    struct moe_team team = {.workers = setup->options->workers,
                            .cache_bytes = setup->machine->l2_bytes,
                            .numa_nodes = setup->numa_nodes};
    if (!(runtime->teams = moe_teams_make(team, error)))
        return false;
    if (team.numa_nodes > 1)
        moe_place_weights(setup->plan->network, team.numa_nodes);
    if ((setup->options->profile || setup->options->trace) && !moe_recorder_open(runtime, error))
        return false;
    moe_each_gpu (device, runtime)
        if (!moe_gpu_open(runtime, device, error))
            return false;
    return moe_parking_open(runtime, error) && moe_turns_open(runtime, error) &&
           moe_data_add_model(runtime, error);
}

struct moe_runtime *moe_runtime_open(const struct moe_runtime_setup *setup, struct moe_error *error)
{
    struct moe_runtime *runtime = moe_calloc(1, sizeof *runtime, error);
    if (!runtime)
        return NULL;
    runtime->setup = *setup;
    runtime->drained = true;
    sem_init(&runtime->news, 0, 0);
    if (start(runtime, error))
        return runtime;
    moe_runtime_close(runtime);
    return NULL;
}

bool moe_runtime_open_caches(struct moe_runtime *runtime, struct moe_gpu_use *uses,
                             struct moe_error *error)
{
    if (MOE_WITH_CUDA && runtime->setup.placement->caches)
        moe_costs_open(runtime);
    moe_each_gpu (device, runtime)
        if (uses[device - MOE_FIRST_GPU].cached_experts &&
            !moe_slots_open(runtime, device, &uses[device - MOE_FIRST_GPU], error))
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
            moe_cluster_command(MOE_COMMAND_CLOSE, 0);
        moe_runtime_wake(runtime);
        moe_parking_release(runtime);
        if (moe_has_pipeline(runtime))
            moe_pipeline_close(runtime);
        moe_data_free_all(runtime);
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
    return moe_tally_take(runtime->tallies, runtime->setup.plan->network->count);
}

struct moe_cache_counts moe_runtime_take_cache_counts(struct moe_runtime *runtime,
                                                      enum moe_phase phase)
{
    struct moe_cache_counts total = {0};
    moe_each_gpu (device, runtime)
        moe_slots_take_counts(runtime->gpus[device], phase, &total);
    if (moe_leads(runtime))
        moe_command_counts(phase, &total);
    return total;
}

struct moe_recorder *moe_runtime_recorder(struct moe_runtime *runtime)
{
    return runtime->recorder;
}
