#include "plan/metadata_checks.h"

#include "plan/unread.h"

/* One stage that agrees is enough, since a graph may add others of its own. */
static bool run_check(const struct moe_params *params, const struct moe_network *network,
                      const struct moe_op *op, const struct moe_metadata_check *check,
                      struct moe_error *error)
{
    double stated = moe_gguf_number(moe_params_metadata(params, check->key), 0);
    const struct moe_param *reader = moe_graph_reader(params->graph, check->key);
    if (reader && moe_params_setting(params, reader->name->text))
        return true;
    const struct moe_node *other = NULL;
    for (int i = network->count - 1; stated > 0 && i >= 0; i--) {
        if (network->nodes[i].source->op != op)
            continue;
        other = &network->nodes[i];
        int size = check->measure(&other->stage);
        if (size == 0 || size == stated || (other->source->set_options & check->options))
            return true;
    }
    return !other || moe_fail(error, "%s: %s is %.0f, but stage '%s' of %s has %d",
                              params->model->path, check->key, stated, other->source->name->text,
                              params->graph->path, check->measure(&other->stage));
}

static void warn_of_unused_settings(const struct moe_params *params)
{
    for (int i = 0; i < params->graph->param_count; i++) {
        const char *setting = moe_params_setting(params, params->graph->params[i].name->text);
        if (setting && !params->consulted[i])
            moe_warn("--set %.200s changes nothing: no stage uses that parameter for this model",
                     setting);
    }
}

bool moe_check_metadata(const struct moe_params *params, const struct moe_network *network,
                        struct moe_error *error)
{
    for (const struct moe_op *const *op = moe_ops; *op; op++)
        for (const struct moe_metadata_check *check = (*op)->metadata_checks; check->key; check++)
            if (!run_check(params, network, *op, check, error))
                return false;
    if (!moe_check_unread(params, network, error))
        return false;
    warn_of_unused_settings(params);
    return true;
}
