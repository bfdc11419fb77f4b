/* From settings to the configuration that runs here: probing the machine, and having all ranks
 * agree. */
#include <string.h>

#include "engine/engine.h"
#include "runtime/cluster/cluster.h"
#include "runtime/system/policies.h"
#include "runtime/system/probe.h"
#include "runtime/system/workers.h"

/* Probing a GPU starts CUDA on it, which takes time and some of its memory. So the first candidate
 * is a machine with only its first GPU, and stands if that holds the whole model. */
static struct moe_config *resolve_here(const struct moe_model *model,
                                       const struct moe_settings *settings, struct moe_error *error)
{
    struct moe_machine machine;
    if (!moe_probe_machine(&machine, moe_may_use_gpus(settings) ? 1 : 0, error))
        return NULL;
    if (model->cluster)
        machine.ranks = model->cluster->ranks;
    struct moe_config *config = moe_resolve(settings, model, &machine, error);
    if (machine.gpus.is_cut_short && (!config || config->outgrows_first_gpu)) {
        moe_config_free(config);
        moe_probe_gpus(&machine, MOE_MAX_GPUS);
        config = moe_resolve(settings, model, &machine, error);
    }
    if (!config || moe_find_policy(config->settings.options.policy, error))
        return config;
    moe_config_free(config);
    return NULL;
}

/* ---- Checking that the ranks belong together ---- */

enum { COMPARED_SETTINGS = 12 };

struct identity {
    uint64_t model, graph;
    struct {
        char name[24];
        uint64_t value;
    } settings[COMPARED_SETTINGS];
};

/* Rank 0's settings would win, so a user who gave another rank different ones is told. */
static bool identify(struct identity *identity, const struct moe_model *model,
                     const struct moe_settings *settings, struct moe_error *error)
{
    const struct moe_session_options *options = &settings->options;
    *identity = (struct identity){
        .graph = moe_network_hash(&model->network),
        .settings = {
            {.name = "context", .value = options->context},
            {.name = "batch size", .value = options->batch_size},
            {.name = "pipeline depth", .value = options->pipeline_depth},
            {.name = "overlap", .value = options->overlap},
            {.name = "fusion", .value = options->fuse},
            {.name = "prefill routing", .value = options->prefill_routing},
            {.name = "decode routing", .value = options->decode_routing},
            {.name = "profile", .value = settings->profile},
            {.name = "trace", .value = settings->trace ? 1 + settings->fxt : 0},
            {.name = "type of KV cache",
             .value = moe_hash(0, &settings->kv_types, sizeof settings->kv_types)},
            {.name = "use of --cache-dir", .value = options->cache_dir != NULL},
            {.name = "split",
             .value = moe_hash(0, settings->split, settings->split_count * sizeof(int32_t))},
        }};
    return moe_file_fingerprint(model->file, &identity->model, error);
}

static bool matches(const struct identity *own, const struct identity *first,
                    const struct moe_model *model, struct moe_error *error)
{
    if (own->model != first->model)
        return moe_fail(error, "its model, %s, is not the same as rank 0's", model->info.path);
    if (own->graph != first->graph)
        return moe_fail(error, "its graph, %s, or a parameter is not the same as rank 0's",
                        model->info.graph);
    for (int i = 0; i < COMPARED_SETTINGS; i++)
        if (own->settings[i].value != first->settings[i].value)
            return moe_fail_usage(error, "its %s is not the same as rank 0's",
                                  own->settings[i].name);
    return true;
}

/* For all ranks together. Each also learns the others' memory, by which layers are dealt out. */
static bool compare(struct moe_cluster *cluster, struct moe_model *model,
                    const struct moe_settings *settings, struct moe_error *error)
{
    struct identity own = {0};
    struct moe_machine machine = {0};
    bool ok = identify(&own, model, settings, error) && moe_probe_machine(&machine, 0, error);
    if (!MOE_WITH_MPI || !moe_cluster_agree(cluster, ok, error))
        return false;
    double memory = (double)machine.available_bytes / cluster->ranks.neighbours;
    if (settings->options.host_memory)
        memory = fmin(memory, (double)settings->options.host_memory);
    moe_cluster_allgather(cluster, &memory, cluster->ranks.memories, sizeof memory);
    struct identity first = own;
    moe_cluster_broadcast(cluster, &first, sizeof first);
    ok = moe_cluster_agree(cluster, matches(&own, &first, model, error), error);
    model->cluster = ok ? cluster : NULL;
    return ok;
}

bool moe_cluster_lead(struct moe_cluster *cluster, struct moe_model *model,
                      const struct moe_settings *settings, struct moe_error *error)
{
    if (!moe_has_ranks(cluster))
        return true;
    if (!moe_workers_are_free(error))
        return false;
    moe_cluster_command(cluster, MOE_COMMAND_COMPARE, 0);
    return compare(cluster, model, settings, error);
}

/* ---- One configuration on all ranks ---- */

/* What gives the plans their sizes, which must be the same on all ranks. */
struct outcome {
    int batch_size;
    bool has_drafts;
};

/* For all ranks together; `config` is NULL on one that has failed. A rank may have shrunk the batch
 * to suit its GPU, or gone without automatic drafts. All then try again with the least that any
 * has, until they agree. */
static struct moe_config *align(const struct moe_model *model, struct moe_settings settings,
                                struct moe_config *config, struct moe_error *error)
{
    struct moe_cluster *cluster = model->cluster;
    while (MOE_WITH_MPI && moe_cluster_agree(cluster, config != NULL, error) && config) {
        struct outcome all[MOE_MAX_RANKS], own = {.batch_size = config->settings.options.batch_size,
                                                  .has_drafts = moe_has_drafts(config)};
        moe_cluster_allgather(cluster, &own, all, sizeof own);
        bool agreed = true;
        for (const struct outcome *it = all; it < all + config->ranks; it++) {
            agreed &= it->batch_size == own.batch_size && it->has_drafts == own.has_drafts;
            if (it->batch_size < own.batch_size)
                settings.options.batch_size = own.batch_size = it->batch_size;
            if (!it->has_drafts)
                settings.speculation = MOE_SPECULATE_OFF;
        }
        if (agreed)
            return config;
        moe_config_free(config);
        config = resolve_here(model, &settings, error);
    }
    moe_config_free(config);
    return NULL;
}

/* Rank 0 resolves alone first, so that a wrong option does not trouble the others. */
static struct moe_config *lead(const struct moe_model *model, const struct moe_settings *settings,
                               enum moe_command command, struct moe_error *error)
{
    bool needs_workers = command == MOE_COMMAND_OPEN || moe_has_ranks(model->cluster);
    if (needs_workers && !moe_workers_are_free(error))
        return NULL;
    struct moe_config *config = resolve_here(model, settings, error);
    if (!config || !moe_has_ranks(model->cluster))
        return config;
    struct moe_settings shared = *settings;
    shared.split_count = config->ranks;
    memcpy(shared.split, config->rank_layers, sizeof shared.split);
    moe_cluster_command(model->cluster, command, 0);
    moe_cluster_broadcast(model->cluster, &shared, sizeof shared);
    return align(model, *settings, config, error);
}

static void gather_memories(const struct moe_config *config, struct moe_memory *memories)
{
    struct moe_memory all[MOE_MAX_RANKS] = {config->memory};
    if (MOE_WITH_MPI && config->ranks > 1)
        moe_cluster_allgather(config->model->cluster, &config->memory, all, sizeof *all);
    if (memories)
        memcpy(memories, all, config->ranks * sizeof *all);
}

struct moe_config *moe_configure(const struct moe_model *model, const struct moe_settings *settings,
                                 struct moe_error *error)
{
    return lead(model, settings, MOE_COMMAND_OPEN, error);
}

struct moe_config *moe_preview(const struct moe_model *model, const struct moe_settings *settings,
                               struct moe_memory *memories, struct moe_error *error)
{
    struct moe_config *config = lead(model, settings, MOE_COMMAND_PREVIEW, error);
    if (config)
        gather_memories(config, memories);
    return config;
}

static void follow(const struct moe_model *model, const struct moe_settings *own,
                   enum moe_command command)
{
    struct moe_settings settings;
    struct moe_error error;
    if (!MOE_WITH_MPI)
        return;
    moe_cluster_broadcast(model->cluster, &settings, sizeof settings);
    moe_settings_keep_local(&settings, own);
    struct moe_config *config =
        align(model, settings, resolve_here(model, &settings, &error), &error);
    if (config && command == MOE_COMMAND_PREVIEW) {
        gather_memories(config, NULL);
        moe_config_warn(config);
        moe_config_free(config);
        return;
    }
    struct moe_engine engine = {.model = model};
    if (moe_engine_open(&engine, config, &error))
        moe_runtime_serve(engine.runtime);
    moe_engine_release(&engine);
}

void moe_cluster_follow(struct moe_cluster *cluster, struct moe_model *model,
                        const struct moe_settings *settings)
{
    while (moe_has_ranks(cluster) && !cluster->dismissed) {
        int number;
        struct moe_error error;
        enum moe_command command = moe_cluster_await_command(cluster, &number);
        if (command == MOE_COMMAND_COMPARE)
            compare(cluster, model, settings, &error);
        if (command == MOE_COMMAND_OPEN || command == MOE_COMMAND_PREVIEW)
            follow(model, settings, command);
    }
}
