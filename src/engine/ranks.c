/* A session over several ranks: checking that they belong together, and opening it on each. */
#include <string.h>

#include "engine/session.h"
#include "runtime/cluster.h"
#include "runtime/machine.h"

enum { SAME_OPTIONS = 10 };

/* What must be the same on all ranks. */
struct identity {
    uint64_t model, graph;
    int64_t options[SAME_OPTIONS];
};

static const char *const option_names[SAME_OPTIONS] = {
    "context",         "batch size",     "pipeline depth", "overlap", "fusion",
    "prefill routing", "decode routing", "profile",        "trace",   "split"};

/* What rank 0 has settled for all. */
struct announcement {
    int context, batch_size, pipeline_depth;
    bool overlap, all_logits, profile;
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
    moe_machine_share(&machine, moe_cluster.neighbours, options->host_memory);
    moe_cluster_pool(&(double){(double)machine.available_bytes}, moe_cluster.memories,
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
    moe_cluster_order(MOE_ORDER_COMPARE, 0);
    return compare(model, options, error);
}

bool moe_session_deal(struct moe_session *session, struct moe_error *error)
{
    struct moe_session_info *info = &session->info;
    const struct moe_session_options *options = &info->options;
    int layers = session->model->info.layers;
    info->ranks = moe_cluster.model == session->model ? moe_cluster.size : 1;
    if (info->ranks > moe_max(layers, 1))
        return moe_fail(error, "there are %d ranks, but %s has only %d layers to share out",
                        info->ranks, session->model->info.path, layers);
    if (options->split && options->split_count != info->ranks)
        return moe_fail_usage(error, "the split has %d shares, but the number of ranks is %d",
                              options->split_count, info->ranks);
    double weights[MOE_MAX_RANKS];
    for (int rank = 0; rank < info->ranks; rank++) {
        weights[rank] = options->split ? options->split[rank] : moe_cluster.memories[rank];
        if (options->split && weights[rank] < 1)
            return moe_fail_usage(error, "each share of the split must be at least 1");
    }
    moe_deal_layers(layers, weights, info->ranks, info->rank_layers);
    return true;
}

void moe_session_announce(const struct moe_session *session)
{
    const struct moe_session_options *options = &session->info.options;
    struct announcement all = {options->context, options->batch_size, options->pipeline_depth,
                               options->overlap, options->all_logits, options->profile};
    memcpy(all.layers, session->info.rank_layers, sizeof all.layers);
    if (!moe_has_ranks())
        return;
    moe_cluster_order(MOE_ORDER_OPEN, 0);
    moe_cluster_broadcast(&all, sizeof all);
}

static void serve(const struct moe_model *model, struct moe_session_options options,
                  const struct announcement *all)
{
    options.context = all->context;
    options.batch_size = all->batch_size;
    options.pipeline_depth = all->pipeline_depth;
    options.overlap = all->overlap;
    options.all_logits = all->all_logits;
    options.profile = all->profile;
    struct moe_session session = {
        .model = model, .info = {options, .ranks = moe_cluster.size}, .rank = moe_cluster.rank};
    memcpy(session.info.rank_layers, all->layers, sizeof all->layers);
    for (int rank = 0; rank < session.rank; rank++)
        session.first_layer += all->layers[rank];
    struct moe_error error;
    if (moe_session_start(&session, moe_session_settle(&session, &error), &error))
        moe_runtime_serve(session.runtime);
    moe_runtime_close(session.runtime);
    moe_arena_free(&session.arena);
}

void moe_cluster_follow(const struct moe_model *model, const struct moe_session_options *options)
{
    while (moe_has_ranks() && !moe_cluster.dismissed) {
        int number;
        struct moe_error error;
        struct announcement all;
        enum moe_order order = moe_cluster_await_order(&number);
        if (order == MOE_ORDER_COMPARE)
            compare(model, options, &error);
        if (order == MOE_ORDER_OPEN) {
            moe_cluster_broadcast(&all, sizeof all);
            serve(model, *options, &all);
        }
    }
}

int moe_cluster_leave(int status, const struct moe_error *reason)
{
    if (!MOE_WITH_MPI || moe_cluster.size == 0)
        return status;
    if (moe_cluster.rank == 0)
        moe_cluster_order(MOE_ORDER_LEAVE, status);
    for (int number; moe_cluster.rank > 0 && !moe_cluster.dismissed;) {
        struct moe_error error = {.message = "it was given another command"};
        if (moe_cluster_await_order(&number) == MOE_ORDER_COMPARE)
            moe_cluster_agree(false, reason ? memcpy(&error, reason, sizeof error) : &error);
    }
    status = moe_cluster.rank > 0 ? moe_cluster.status : status;
    moe_cluster_stop();
    return status;
}
