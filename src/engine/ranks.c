/* An engine over several ranks: checking that they belong together, and opening it on each. */
#include <string.h>

#include "engine/engine.h"
#include "runtime/cluster/cluster.h"
#include "runtime/system/probe.h"
#include "runtime/system/workers.h"

enum { SAME_OPTIONS = 10 }; /* in the order of `option_names` */

/* What must be the same on all ranks. */
struct identity {
    uint64_t model, graph;
    int64_t options[SAME_OPTIONS];
};

static const char *const option_names[SAME_OPTIONS] = {
    "context",         "batch size",     "pipeline depth", "overlap", "fusion",
    "prefill routing", "decode routing", "profile",        "trace",   "split"};

/* What rank 0 has resolved for all. */
struct announcement {
    int context, batch_size, pipeline_depth, parallel;
    bool layered, overlap, all_logits, profile, batch_is_auto, prefix_cache, has_draft_rows;
    int layers[MOE_MAX_RANKS];
};

bool moe_cluster_join(int *rank, struct moe_error *error)
{
    *rank = 0;
    if (moe_launched_ranks() == 1)
        return true;
    if (!MOE_WITH_MPI)
        return moe_fail(error, "several ranks were started, but this build has no MPI");
    bool ok = moe_cluster_start(error);
    *rank = moe_cluster.rank;
    return ok;
}

void moe_cluster_relay_stops(void (*heed)(int count))
{
    if (moe_has_ranks())
        moe_stop_relay_start(heed);
}

void moe_cluster_request_stop(int count)
{
    moe_stop_requests = count;
}

static uint64_t hash_network(const struct moe_network *network)
{
    uint64_t hash = MOE_HASH_START;
    for (const struct moe_node *node = network->nodes; node < network->nodes + network->count;
         node++) {
        hash = moe_hash(hash, node->source->op->name, strlen(node->source->op->name));
        hash = moe_hash(hash, &node->layer, sizeof node->layer);
        hash = moe_hash(hash, node->edges, sizeof node->edges);
        hash = moe_hash(hash, node->tensors, sizeof node->tensors);
        hash = moe_hash(hash, node->stage.options, sizeof node->stage.options);
        hash = moe_hash(hash, &node->stage.kv_types, sizeof node->stage.kv_types);
    }
    return hash;
}

static bool identify(struct identity *identity, const struct moe_model *model,
                     const struct moe_session_options *options, struct moe_error *error)
{
    *identity = (struct identity){
        .graph = hash_network(&model->network),
        .options = {options->context, options->batch_size, options->pipeline_depth,
                    options->overlap, options->fuse, options->prefill_routing,
                    options->decode_routing, options->profile,
                    options->trace ? 1 + options->fxt : 0,
                    (int64_t)moe_hash(0, options->split, options->split_count * sizeof(int32_t))},
    };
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
    for (int i = 0; i < SAME_OPTIONS; i++)
        if (own->options[i] != first->options[i])
            return moe_fail_usage(error, "its %s is not the same as rank 0's", option_names[i]);
    return true;
}

static bool compare(const struct moe_model *model, const struct moe_session_options *options,
                    struct moe_error *error)
{
    struct identity own = {0};
    struct moe_system_info machine = {0};
    if (!MOE_WITH_MPI ||
        !moe_cluster_agree(
            identify(&own, model, options, error) && moe_machine_describe(&machine, error), error))
        return false;
    moe_machine_share(&machine, moe_cluster.neighbours, 1.0 / moe_cluster.neighbours,
                      options->host_memory);
    moe_cluster_allgather(&(double){(double)machine.available_bytes}, moe_cluster.memories,
                          sizeof(double));
    struct identity first = own;
    moe_cluster_broadcast(&first, sizeof first);
    moe_cluster.model =
        moe_cluster_agree(matches(&own, &first, model, error), error) ? model : NULL;
    return moe_cluster.model != NULL;
}

bool moe_cluster_lead(const struct moe_model *model, const struct moe_session_options *options,
                      struct moe_error *error)
{
    if (!moe_has_ranks())
        return true;
    if (!moe_workers_are_free(error))
        return false;
    moe_cluster_command(MOE_COMMAND_COMPARE, 0);
    return compare(model, options, error);
}

bool moe_engine_deal(struct moe_engine *engine, struct moe_error *error)
{
    struct moe_session_info *info = &engine->info;
    const struct moe_session_options *options = &info->options;
    int layers = engine->model->info.layers;
    info->ranks = moe_cluster.model == engine->model ? moe_cluster.size : 1;
    if (info->ranks > moe_max(layers, 1))
        return moe_fail(error, "there are %d ranks, but %s has only %d layers to share out",
                        info->ranks, engine->model->info.path, layers);
    if (options->split && options->split_count != info->ranks)
        return moe_fail_usage(error, "the split has %d shares, but the number of ranks is %d",
                              options->split_count, info->ranks);
    double weights[MOE_MAX_RANKS];
    for (int rank = 0; rank < info->ranks; rank++) {
        weights[rank] = options->split ? options->split[rank] : moe_cluster.memories[rank];
        if (options->split && weights[rank] < 1)
            return moe_fail_usage(error, "each share of the split must be at least 1");
    }
    double outer = options->split ? 0 : moe_outer_layers(&engine->model->network);
    moe_deal_layers(layers, outer, weights, info->ranks, info->rank_layers);
    return true;
}

double moe_engine_memory_share(const struct moe_engine *engine)
{
    const struct moe_session_info *info = &engine->info;
    int layers = 0;
    for (int rank = 0; rank < info->ranks; rank++)
        if (moe_cluster.hosts[rank] == moe_cluster.hosts[engine->rank])
            layers += info->rank_layers[rank];
    return layers ? (double)info->rank_layers[engine->rank] / layers : 1;
}

static bool resolve_again(struct moe_engine *engine, struct moe_session_options asked,
                          int batch_size, struct moe_error *error)
{
    struct moe_session_info info = {.options = asked, .ranks = engine->info.ranks};
    memcpy(info.rank_layers, engine->info.rank_layers, sizeof info.rank_layers);
    info.options.batch_size = batch_size;
    engine->info = info;
    engine->placement = (struct moe_placement){0};
    engine->batch_is_auto = false;
    return moe_engine_resolve(engine, error);
}

/* For all ranks together, once each has tried to resolve. One may have shrunk the batch to suit its
 * GPU, and all then take the smallest. */
static bool align(struct moe_engine *engine, const struct moe_session_options *asked, bool resolved,
                  struct moe_error *error)
{
    struct moe_session_info *info = &engine->info;
    int sizes[MOE_MAX_RANKS], least = info->options.batch_size;
    if (!MOE_WITH_MPI || !moe_cluster_agree(resolved, error))
        return false;
    moe_cluster_allgather(&least, sizes, sizeof least);
    for (int rank = 0; rank < info->ranks; rank++)
        least = moe_min(least, sizes[rank]);
    if (!moe_cluster_agree(least == info->options.batch_size ||
                               resolve_again(engine, *asked, least, error),
                           error))
        return false;
    struct moe_rank_use own = {.host_weight_bytes = info->host_weight_bytes,
                               .gpu_weight_bytes = info->gpu_weight_bytes,
                               .working_bytes = info->cache_bytes + info->buffer_bytes,
                               .paged = info->paged};
    moe_cluster_allgather(&own, info->rank_uses, sizeof own);
    bool has_gpu = false;
    for (int rank = 0; rank < info->ranks; rank++)
        has_gpu |= info->rank_uses[rank].gpu_weight_bytes > 0;
    return !has_gpu ||
           moe_cluster_agree(moe_engine_limit_speculation_for_gpu(engine, error), error);
}

bool moe_engine_resolve_all(struct moe_engine *engine, bool opens, struct moe_error *error)
{
    const struct moe_session_options asked = engine->info.options, *options = &engine->info.options;
    if (!moe_engine_resolve(engine, error))
        return false;
    if (!moe_has_ranks() || engine->info.ranks == 1)
        return true;
    if (!moe_workers_are_free(error))
        return false;
    struct announcement all = {.context = options->context,
                               .batch_size = options->batch_size,
                               .pipeline_depth = options->pipeline_depth,
                               .parallel = engine->parallel,
                               .layered = engine->layered,
                               .overlap = options->overlap,
                               .all_logits = options->all_logits,
                               .profile = options->profile,
                               .batch_is_auto = engine->batch_is_auto,
                               .prefix_cache = engine->prefix_cache,
                               .has_draft_rows = engine->has_draft_rows};
    memcpy(all.layers, engine->info.rank_layers, sizeof all.layers);
    moe_cluster_command(opens ? MOE_COMMAND_OPEN : MOE_COMMAND_PREVIEW, 0);
    moe_cluster_broadcast(&all, sizeof all);
    return align(engine, &asked, true, error);
}

static void serve(const struct moe_model *model, struct moe_session_options options,
                  const struct announcement *all, bool opens)
{
    options.context = all->context;
    options.batch_size = all->batch_size;
    options.pipeline_depth = all->pipeline_depth;
    options.overlap = all->overlap;
    options.all_logits = all->all_logits;
    options.profile = all->profile;
    struct moe_engine engine = {.model = model,
                                .info = {.options = options, .ranks = moe_cluster.size},
                                .parallel = all->parallel,
                                .layered = all->layered,
                                .prefix_cache = all->prefix_cache,
                                .speculation = MOE_SPECULATE_OFF,
                                .has_draft_rows = all->has_draft_rows,
                                .batch_is_auto = all->batch_is_auto,
                                .rank = moe_cluster.rank};
    memcpy(engine.info.rank_layers, all->layers, sizeof all->layers);
    for (int rank = 0; rank < engine.rank; rank++)
        engine.first_layer += all->layers[rank];
    struct moe_error error;
    if (MOE_WITH_MPI && align(&engine, &options, moe_engine_resolve(&engine, &error), &error) &&
        opens && moe_engine_open(&engine, &error))
        moe_runtime_serve(engine.runtime);
    moe_engine_release(&engine);
}

void moe_cluster_follow(const struct moe_model *model, const struct moe_session_options *options)
{
    while (moe_has_ranks() && !moe_cluster.dismissed) {
        int number;
        struct moe_error error;
        struct announcement all;
        enum moe_command command = moe_cluster_await_command(&number);
        if (command == MOE_COMMAND_COMPARE)
            compare(model, options, &error);
        if (command == MOE_COMMAND_OPEN || command == MOE_COMMAND_PREVIEW) {
            moe_cluster_broadcast(&all, sizeof all);
            serve(model, *options, &all, command == MOE_COMMAND_OPEN);
        }
    }
}

int moe_cluster_leave(int status, const struct moe_error *reason)
{
    if (!MOE_WITH_MPI || moe_cluster.size == 0)
        return status;
    if (moe_cluster.rank == 0)
        moe_cluster_command(MOE_COMMAND_LEAVE, status);
    for (int number; moe_cluster.rank > 0 && !moe_cluster.dismissed;) {
        struct moe_error error = {.message = "it was given another command"};
        if (moe_cluster_await_command(&number) == MOE_COMMAND_COMPARE)
            moe_cluster_agree(false, reason ? memcpy(&error, reason, sizeof error) : &error);
    }
    status = moe_cluster.rank > 0 ? moe_cluster.status : status;
    moe_cluster_stop();
    return status;
}
