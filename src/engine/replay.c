/* Replaying a trace's routing needs only the sizes of the model's layers. */
#include "codelets/cuda/layout.h"
#include "model/model.h"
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

bool moe_replay_routing(const struct moe_model *model, const char *path, struct moe_speeds speeds,
                        struct moe_replay *replays, int count, struct moe_error *error)
{
    const struct moe_network *network = &model->network;
    struct moe_routed_layer *layers = moe_calloc(model->info.layers + 1, sizeof *layers, error);
    if (!layers)
        return false;
    for (int i = 0; i < network->count; i++)
        if (network->nodes[i].layer >= 0)
            add_node(&layers[network->nodes[i].layer], &network->nodes[i]);
    struct moe_recording recording = {.layers = layers, .layer_count = model->info.layers};
    for (int i = 0; i < recording.layer_count; recording.experts += layers[i++].experts)
        layers[i].first_expert = recording.experts;
    speeds = moe_guess_speeds(speeds, GUESSED_CORES);
    bool ok = moe_recording_read(&recording, path, error);
    for (int i = 0; ok && i < count; i++)
        ok = moe_recording_replay(&recording, &speeds, &replays[i], error);
    free(recording.visits.items);
    free(recording.uses.items);
    free(layers);
    return ok;
}
