#include "plan/claims.h"

#include <string.h>

#include "codelets/attention/attention.h"

static bool reads_key(const struct moe_graph *graph, const char *key)
{
    for (int i = 0; i < graph->param_count; i++)
        if (graph->params[i].key && strcmp(graph->params[i].key->text, key) == 0)
            return true;
    return false;
}

static bool check_scaling(const struct moe_params *params, struct moe_error *error)
{
    static const struct {
        const char *key;
        double usual;
    } keys[] = {
        {"expert_weights_scale", 1},
        {"rope.scaling.factor", 1},
        {"rope.scale_linear", 1},
        {"rope.scaling.attn_factor", 1},
        {"rope.scaling.yarn_attn_factor", 1},
        {"rope.scaling.yarn_log_multiplier", 0},
        {"rope.scaling.yarn_beta_fast", 32},
        {"rope.scaling.yarn_beta_slow", 1},
    };
    const struct moe_gguf_value *type = moe_params_metadata(params, "rope.scaling.type");
    bool unscaled = type && type->text && strcmp(type->text, "none") == 0;
    for (int i = 0; i < MOE_COUNT(keys); i++) {
        bool of_rope = strncmp(keys[i].key, "rope", strlen("rope")) == 0;
        if (of_rope && unscaled)
            continue;
        double value = moe_gguf_number(moe_params_metadata(params, keys[i].key), 0);
        if (value > 0 && value != keys[i].usual && !reads_key(params->graph, keys[i].key))
            return moe_fail(error,
                            "%s asks for %s scaling (%s is %g), but %s does not read that key",
                            params->model->path, of_rope ? "RoPE" : "expert", keys[i].key, value,
                            params->graph->path);
    }
    return true;
}

static int result_width(const struct moe_stage *stage)
{
    return stage->out.width;
}

static int turned_width(const struct moe_stage *stage)
{
    return stage->options[ROPE_WIDTH] ? 0 : moe_head_width(stage);
}

struct size_claim {
    const char *key, *op;
    int (*measure)(const struct moe_stage *stage); /* 0 if the graph has chosen for itself */
};

/* One stage that agrees is enough, since a graph may add others of its own. */
static bool check_size(const struct moe_params *params, const struct moe_network *network,
                       const struct size_claim *claim, struct moe_error *error)
{
    double stated = moe_gguf_number(moe_params_metadata(params, claim->key), 0);
    const struct moe_node *other = NULL;
    for (int i = network->count - 1; stated > 0 && i >= 0; i--) {
        if (strcmp(network->nodes[i].source->op->name, claim->op) != 0)
            continue;
        other = &network->nodes[i];
        int size = claim->measure(&other->stage);
        if (size == 0 || size == stated)
            return true;
    }
    return !other || moe_fail(error, "%s: %s is %.0f, but stage '%s' of %s has %d",
                              params->model->path, claim->key, stated, other->source->name->text,
                              params->graph->path, claim->measure(&other->stage));
}

bool moe_check_claims(const struct moe_params *params, const struct moe_network *network,
                      struct moe_error *error)
{
    static const struct size_claim sizes[] = {
        {"embedding_length", "embedding", result_width},
        {"expert_count", "router", result_width},
        {"attention.key_length", "attention", moe_head_width},
        {"attention.value_length", "attention", moe_head_width},
        {"rope.dimension_count", "attention", turned_width},
    };
    /* --set overrules the file. */
    for (int i = 0; params->setting_count == 0 && i < MOE_COUNT(sizes); i++)
        if (!check_size(params, network, &sizes[i], error))
            return false;
    return check_scaling(params, error);
}
