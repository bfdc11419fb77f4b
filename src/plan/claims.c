#include "plan/claims.h"

#include <string.h>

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

/* One stage that agrees is enough, since a graph may add others of its own. */
static bool check_claim(const struct moe_params *params, const struct moe_network *network,
                        const struct moe_op *op, const struct moe_claim *claim,
                        struct moe_error *error)
{
    double stated = moe_gguf_number(moe_params_metadata(params, claim->key), 0);
    const struct moe_node *other = NULL;
    for (int i = network->count - 1; stated > 0 && i >= 0; i--) {
        if (network->nodes[i].source->op != op)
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
    bool overruled = params->setting_count > 0; /* by --set */
    for (const struct moe_op *const *op = moe_ops; *op && !overruled; op++)
        for (const struct moe_claim *claim = (*op)->claims; claim->key; claim++)
            if (!check_claim(params, network, *op, claim, error))
                return false;
    return check_scaling(params, error);
}
