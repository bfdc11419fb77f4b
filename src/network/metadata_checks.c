#include "network/metadata_checks.h"

#include <fnmatch.h>
#include <string.h>

#include "base/data.h"
#include "base/names.h"

struct check {
    const struct moe_params *params;
    const struct moe_network *network;
    struct moe_arena arena;
    /* The sections of unread.yaml. They are NULL for a graph that runs on tensors. */
    struct moe_ignored ignored;
    const struct moe_yaml *neutral, *options, *refused;
    struct moe_error *error;
};

static bool load_rules(struct check *work)
{
    const char *path = moe_data_path("data/unread.yaml", &work->arena, work->error);
    const struct moe_yaml *root = path ? moe_yaml_load(path, &work->arena, work->error) : NULL;
    const struct moe_yaml *ignore = NULL;
    const struct moe_yaml_field fields[] = {
        {.key = "ignore", .value = &ignore, .type = MOE_YAML_MAP},
        {.key = "neutral", .value = &work->neutral, .type = MOE_YAML_MAP},
        {.key = "options", .value = &work->options, .type = MOE_YAML_MAP},
        {.key = "refused", .value = &work->refused, .type = MOE_YAML_MAP}};
    return root && moe_yaml_fields(root, "the rules", fields, MOE_COUNT(fields), work->error) &&
           moe_read_ignored(&work->ignored, ignore, work->error) &&
           moe_yaml_expect_each(work->options, MOE_YAML_SCALAR, "an option", work->error) &&
           moe_yaml_expect_each(work->refused, MOE_YAML_SCALAR, "a meaning", work->error);
}

static bool matches(const struct moe_yaml *patterns, const char *name)
{
    moe_yaml_each (item, patterns)
        if (fnmatch(item->value->text, name, 0) == 0)
            return true;
    return false;
}

/* ---- Keys ---- */

static bool has_only(const struct moe_gguf_value *value, double number)
{
    for (size_t i = 0; i < value->count; i++)
        if ((float)moe_gguf_number(value, i) != (float)number)
            return false;
    return true;
}

static bool is_neutral(const struct check *work, const char *key,
                       const struct moe_gguf_value *value)
{
    const struct moe_yaml *values = moe_yaml_get(work->neutral, key), *one;
    for (int i = 0; values && (one = moe_yaml_nth(values, i)); i++)
        if (one->text && has_only(value, moe_parse_number(one->text)))
            return true;
    return false;
}

static bool stages_agree(const struct check *work, const char *key,
                         const struct moe_gguf_value *value)
{
    const struct moe_yaml *name = moe_yaml_get(work->options, key);
    for (int i = 0; name && i < work->network->count; i++) {
        const struct moe_resolved_stage *stage = work->network->nodes[i].source;
        for (int option = 0; stage->op->options[option].key; option++)
            if (strcmp(stage->op->options[option].key, name->text) == 0 &&
                !has_only(value, stage->options[option]))
                return false;
    }
    return name != NULL;
}

/* With a type of none, the other keys of RoPE's scaling mean nothing. */
static bool is_idle_scaling(const struct check *work, const char *key)
{
    const struct moe_gguf_value *type = moe_params_metadata(work->params, "rope.scaling.type");
    return fnmatch("rope.scal*", key, 0) == 0 && type && type->text &&
           strcmp(type->text, "none") == 0;
}

static bool check_key(const struct check *work, const struct moe_gguf_value *value)
{
    const struct moe_graph *graph = work->params->graph;
    const char *path = work->params->model->path;
    size_t length = strlen(graph->architecture->text);
    bool is_scoped =
        strncmp(value->key, graph->architecture->text, length) == 0 && value->key[length] == '.';
    const char *key = is_scoped ? value->key + length + 1 : value->key;
    if (moe_graph_reader(graph, key) || moe_graph_reader(graph, value->key) ||
        matches(graph->ignored.keys, key))
        return true;
    moe_yaml_each (item, work->refused)
        if (fnmatch(item->key->text, key, 0) == 0)
            return moe_fail(work->error,
                            "%s: %s (key '%.200s'), which is not supported; use another file of "
                            "the model",
                            path, item->value->text, value->key);
    return !is_scoped || matches(work->ignored.keys, key) || is_neutral(work, key, value) ||
           stages_agree(work, key, value) || is_idle_scaling(work, key) ||
           moe_fail(work->error,
                    "%s has the key '%.200s', which may change its results, but %s does not read "
                    "it; to run without it, give -g a copy of the graph with 'ignore: {keys: "
                    "[%.200s]}'",
                    path, value->key, graph->path, key);
}

/* ---- Tensors ---- */

static bool is_in_skipped_layer(const struct moe_resolved_graph *resolved, const char *tensor)
{
    const struct moe_graph *graph = resolved->graph;
    if (!graph->prefix || !*graph->prefix->text) /* then no name shows its layer */
        return false;
    for (int i = 0; i < resolved->skipped_layers; i++)
        if (moe_has_layer_prefix(graph, resolved->layers + i, tensor))
            return true;
    return false;
}

static bool accounts_for(const struct moe_network *network, size_t tensor)
{
    return network->reads[tensor] ||
           is_in_skipped_layer(network->resolved, network->model->tensors[tensor].name);
}

/* The network that the graph makes with no settings, or NULL if it needs them. */
static const struct moe_network *bind_without_settings(struct check *work)
{
    const struct moe_params plain = {.graph = work->params->graph, .model = work->params->model};
    struct moe_error ignored;
    struct moe_resolved_graph *resolved =
        moe_new(&work->arena, struct moe_resolved_graph, 1, &ignored);
    struct moe_network *network = moe_new(&work->arena, struct moe_network, 1, &ignored);
    bool ok = resolved && network && moe_resolve_graph(resolved, &plain, &work->arena, &ignored) &&
              moe_network_make(network, resolved, plain.model, &work->arena, &ignored);
    return ok ? network : NULL;
}

/* Lists the tensors that neither network accounts for. `other` may be NULL. */
static void list_unread(const struct check *work, const struct moe_network *other, char *list,
                        size_t size)
{
    const struct moe_file *model = work->params->model;
    *list = '\0';
    for (size_t i = 0; i < model->tensor_count; i++) {
        const char *name = model->tensors[i].name;
        if (!accounts_for(work->network, i) && !(other && accounts_for(other, i)) &&
            !matches(work->ignored.tensors, name) &&
            !matches(work->params->graph->ignored.tensors, name))
            moe_list_add(list, size, name);
    }
}

static bool check_tensors(struct check *work)
{
    const struct moe_params *params = work->params;
    char list[400];
    list_unread(work, NULL, list, sizeof list);
    if (*list && !moe_is_language_model(params->graph))
        return moe_fail(work->error, "%s: the graph does not support these tensors: %s",
                        params->model->path, list);
    if (*list && params->setting_count > 0)
        list_unread(work, bind_without_settings(work), list, sizeof list);
    return !*list || moe_fail(work->error,
                              "%s has tensors that %s does not read: %s; to run without them, "
                              "give -g a copy of the graph with 'ignore: {tensors: [NAME, ...]}'",
                              params->model->path, params->graph->path, list);
}

/* ---- Sizes and settings ---- */

/* One stage that agrees is enough, since a graph may add others of its own. */
static bool check_size(const struct moe_params *params, const struct moe_network *network,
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
            if (!check_size(params, network, *op, check, error))
                return false;
    struct check work = {.params = params, .network = network, .error = error};
    bool has_keys = moe_is_language_model(params->graph), ok = !has_keys || load_rules(&work);
    for (size_t i = 0; ok && has_keys && i < params->model->value_count; i++)
        ok = check_key(&work, &params->model->values[i]);
    ok = ok && check_tensors(&work);
    moe_arena_free(&work.arena);
    if (ok)
        warn_of_unused_settings(params);
    return ok;
}
