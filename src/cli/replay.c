/* moe-sched replay: a trace's routing, played to the expert cache's policy and to its rivals. */
#include "cli/setup.h"
#include "codelets/cuda/layout.h"
#include "offload/routing.h"

enum { GUESSED_CORES = 8 };

static void add_node(struct moe_routed_layer *layer, const struct moe_node *node)
{
    if (moe_node_groups(node) >= 0) {
        layer->experts = moe_groups_shape(&node->stage).width;
        layer->top_k = moe_groups_shape(&node->stage).top_k;
        layer->expert = (struct moe_work){.bytes = (double)moe_cuda_expert_bytes(&node->stage),
                                          .multiply_adds = moe_per_expert_cost(&node->stage)};
        return;
    }
    layer->rest.multiply_adds += node->source->op->cost(&node->stage, 0);
    for (int i = 0; i < MOE_MAX_WEIGHTS; i++)
        layer->rest.bytes += (double)node->stage.weights[i].matrix.bytes;
}

/* A replay needs only the sizes of the model's layers. */
static bool describe_layers(struct moe_recording *recording, struct moe_model *model,
                            struct moe_error *error)
{
    const struct moe_network *network = &model->network;
    struct moe_routed_layer *layers =
        moe_new(&model->arena, struct moe_routed_layer, model->info.layers, error);
    if (!layers)
        return false;
    for (int i = 0; i < network->count; i++)
        if (network->nodes[i].layer >= 0)
            add_node(&layers[network->nodes[i].layer], &network->nodes[i]);
    *recording = (struct moe_recording){.layers = layers, .layer_count = model->info.layers};
    for (int i = 0; i < recording->layer_count; recording->experts += layers[i++].experts)
        layers[i].first_expert = recording->experts;
    return true;
}

/* Adds each policy's result to the table, and to the JSON list. */
static void report(const struct moe_model *model, const struct moe_replay *replay,
                   struct moe_bytes *table, json_t *list)
{
    for (int i = 0; i < MOE_REPLAYED_POLICIES; i++) {
        const char *name = replay->policies[i].name;
        struct moe_cache_counts prefill = replay->policies[i].phases[MOE_PREFILL];
        struct moe_cache_counts decode = replay->policies[i].phases[MOE_DECODE];
        moe_put(table, "%7.0f%%  %-14s %14.1f%% %20.1f %21.1f\n", 100 * replay->share, name,
                100.0 * (double)decode.hits / fmax((double)(decode.hits + decode.misses), 1),
                (double)decode.uploaded_bytes / 1e6, (double)prefill.uploaded_bytes / 1e6);
        json_array_append_new(list, json_pack("{sf si ss so so so}", "resident", replay->share,
                                              "slots", replay->slots, "policy", name, "prefill",
                                              cli_json_cache_counts(prefill), "decode",
                                              cli_json_cache_counts(decode), "setup",
                                              moe_setup_json(model, NULL)));
    }
}

static bool replay_all(const struct moe_model *model, const struct moe_recording *recording,
                       struct moe_speeds speeds, const struct moe_tokens *percents, bool pages,
                       bool json, struct moe_error *error)
{
    struct moe_bytes table = {0};
    json_t *list = json_array();
    moe_put(&table, "%-9s %-14s %15s %20s %21s\n", "resident", "policy", "hits in decode",
            pages ? "MB read, decode" : "MB uploaded, decode",
            pages ? "MB read, prefill" : "MB uploaded, prefill");
    speeds = moe_guess_speeds(speeds, GUESSED_CORES);
    bool ok = true;
    for (size_t i = 0; ok && i < percents->count; i++) {
        struct moe_replay replay = {.share = percents->ids[i] / 100.0, .pages = pages};
        if ((ok = moe_recording_replay(recording, &speeds, &replay, error)))
            report(model, &replay, &table, list);
    }
    ok = ok && cli_print_table(&table, json ? list : NULL, error);
    json_decref(list);
    free(table.data);
    return ok;
}

bool cli_replay(int argc, char **argv, struct moe_error *error)
{
    struct cli_setup setup = {0};
    const char *path = NULL, *resident = "12,25,50";
    bool json = false, pages = false;
    struct cli_parser parser = {
        .usage = "replay ROUTING.csv [options]",
        .summary = "Plays a trace's routing to the expert cache's policy and to its rivals.",
        .operand = &path};
    cli_add_model_options(&parser, &setup);
    cli_add_option(&parser, "--resident N,N", "percent of the experts that fit (default 12,25,50)",
                   .text = &resident);
    cli_add_option(&parser, "--paging",
                   "play the cache in RAM, which reads every miss, and not a GPU's",
                   .flag = &pages);
    cli_add_option(&parser, "--json", "print a JSON list in place of the table", .flag = &json);
    cli_add_speeds_option(&parser, &setup.settings.options.speeds);
    struct moe_tokens percents = {0};
    struct moe_recording recording = {0};
    struct moe_model *model = NULL;
    bool ok =
        cli_parse(&parser, argc, argv, error) &&
        (path || moe_fail_usage(error, "give the routing.csv that --trace wrote")) &&
        cli_parse_list("--resident", resident, &percents, error) &&
        (model = cli_open_model(&setup, error)) && describe_layers(&recording, model, error) &&
        moe_recording_read(&recording, path, error) &&
        replay_all(model, &recording, setup.settings.options.speeds, &percents, pages, json, error);
    free(recording.visits.items);
    free(recording.uses.items);
    free(percents.ids);
    moe_model_close(model);
    return ok;
}
