#include "yaml/source.h"

#include <string.h>

#include "base/names.h"

enum { MAX_HOPS = 32, MAX_STEPS = 256 };

struct search {
    const struct moe_params *params;
    struct moe_source *source; /* of the value that was last found */
    int steps;
    struct moe_error *error;
};

static bool follow(struct search *work, const struct moe_yaml *node, int hops);

const struct moe_param *moe_find_param(const struct moe_graph *graph, const char *name,
                                       struct moe_error *error)
{
    int index = moe_table_find(&graph->param_index, name, strlen(name));
    if (index >= 0)
        return &graph->params[index];
    struct moe_hint hint = {.typed = name};
    for (int i = 0; i < graph->param_count; i++)
        moe_hint_offer(&hint, graph->params[i].name->text);
    moe_error_set(error, false, "unknown parameter '%.100s'", name);
    moe_hint_append(&hint, error);
    return NULL;
}

/* ---- Lists ---- */

/* In a list that does not reach an MTP head's layer, the last item serves that too. */
static int item_for_layer(const struct moe_params *params, int count)
{
    return moe_min(params->layer, count - 1);
}

static bool read_setting(const struct search *work, const char *setting, const char *values)
{
    struct moe_source *source = work->source;
    const struct moe_params *params = work->params;
    *source = (struct moe_source){.text = values, .setting = setting};
    if (!strchr(values, ','))
        return true;
    source->unknown = !params->model;
    if (params->layers == 0)
        return source->unknown ||
               moe_fail_usage(
                   work->error,
                   "--set %.200s: that is used outside the layers, so it takes one value", setting);
    int count = 0;
    for (const char *at = values; at; at = strchr(at, ','), at += at != NULL) {
        at += strspn(at, " ");
        if (count++ == item_for_layer(params, params->layers))
            snprintf(source->item, sizeof source->item, "%.*s", (int)strcspn(at, ","), at);
    }
    source->text = source->item;
    return count == params->layers ||
           moe_fail_usage(work->error, "--set %.200s: there are %d values for %d layers", setting,
                          count, params->layers);
}

/* An array is one number if all its items agree. */
static double uniform_number(const struct moe_gguf_value *value)
{
    double first = value->count <= MOE_MAX_LAYERS ? moe_gguf_number(value, 0) : NAN;
    for (size_t i = 1; i < value->count; i++)
        if (moe_gguf_number(value, i) != first)
            return NAN;
    return first;
}

static bool read_metadata(const struct search *work, const struct moe_param *param,
                          const struct moe_gguf_value *value)
{
    const struct moe_params *params = work->params;
    bool by_layer = params->layers > 0 && value->count >= (size_t)params->layers &&
                    value->count <= (size_t)params->layers + params->skipped_layers;
    double number = by_layer ? moe_gguf_number(value, item_for_layer(params, (int)value->count))
                             : uniform_number(value);
    *work->source = (struct moe_source){.text = value->text, .number = number, .metadata = value};
    moe_yaml_each (item, param->names)
        if (moe_parse_number(item->key->text) == number)
            work->source->text = item->value->text;
    return !isnan(number) || params->layers == 0 || value->count < 2 ||
           value->type == MOE_GGUF_STRING ||
           moe_fail(work->error, "%s: key '%s' has %zu values for %d layers", params->model->path,
                    value->key, value->count, params->layers);
}

/* For a value that needs a layer. Without a model there is none, and that is no error. */
static bool expect_layer(const struct search *work, const struct moe_yaml *node)
{
    *work->source = (struct moe_source){.unknown = !work->params->model};
    return work->source->unknown || work->params->layers > 0 ||
           moe_fail_at(work->error, node, "this differs by layer, but is used outside the layers");
}

static bool read_list(const struct search *work, const struct moe_yaml *list)
{
    if (!moe_yaml_expect_each(list, MOE_YAML_SCALAR, "a layer's value", work->error))
        return false;
    if (!expect_layer(work, list) || work->source->unknown)
        return work->source->unknown;
    if (list->count != work->params->layers)
        return moe_fail_at(work->error, list, "there are %d values for %d layers", list->count,
                           work->params->layers);
    work->source->text = moe_yaml_nth(list, item_for_layer(work->params, list->count))->text;
    return true;
}

/* ---- Rules ---- */

/* Gives NaN if only a model can tell. */
static bool read_operand(struct search *work, const struct moe_yaml *node, int hops, double *number)
{
    if (!follow(work, node, hops))
        return false;
    *number = work->source->unknown ? NAN : moe_source_number(work->source);
    return work->source->unknown || *number >= 0 ||
           moe_fail_at(work->error, node, "a rule needs a number here, and not a negative one");
}

static bool give_number(const struct search *work, double number)
{
    *work->source = (struct moe_source){.number = number, .unknown = isnan(number)};
    return true;
}

static bool read_choice(struct search *work, const struct moe_yaml *rule, int hops)
{
    const struct moe_yaml *condition, *then, *otherwise;
    const struct moe_yaml_field fields[] = {
        {.key = "if", .value = &condition, .type = MOE_YAML_ANY, .required = true},
        {.key = "then", .value = &then, .type = MOE_YAML_ANY, .required = true},
        {.key = "else", .value = &otherwise, .type = MOE_YAML_ANY, .required = true}};
    double holds;
    if (!moe_yaml_fields(rule, "a rule", fields, MOE_COUNT(fields), work->error) ||
        !read_operand(work, condition, hops, &holds))
        return false;
    if (isnan(holds)) /* both are checked */
        return follow(work, then, hops) && follow(work, otherwise, hops) && give_number(work, NAN);
    return follow(work, holds > 0 ? then : otherwise, hops);
}

static bool has_tensor(const struct moe_params *params, const char *name)
{
    char whole[2 * MOE_PREFIX_BYTES];
    struct moe_prefix prefix = moe_layer_prefix(params->graph, params->layers ? params->layer : -1);
    for (int exact = 0; exact < 2; exact++) {
        snprintf(whole, sizeof whole, "%s%s%s", prefix.text, name, exact ? "" : ".weight");
        if (moe_file_tensor(params->model, whole))
            return true;
    }
    return false;
}

static bool read_rule(struct search *work, const struct moe_yaml *rule, int hops)
{
    if (moe_yaml_get(rule, "if"))
        return read_choice(work, rule, hops);
    const struct moe_params *params = work->params;
    const struct moe_yaml *first, *every, *root, *tensor;
    const struct moe_yaml_field fields[] = {{.key = "first", .value = &first},
                                            {.key = "every", .value = &every},
                                            {.key = "sqrt", .value = &root},
                                            {.key = "has", .value = &tensor}};
    if (!moe_yaml_fields(rule, "a rule", fields, MOE_COUNT(fields), work->error))
        return false;
    if (rule->count != 1)
        return moe_fail_at(work->error, rule, "a rule has one of first, every, has, sqrt and if");
    if (tensor)
        return give_number(work, params->model ? (double)has_tensor(params, tensor->text) : NAN);
    double number;
    if (!read_operand(work, rule->items->value, hops, &number))
        return false;
    if (root)
        return give_number(work, sqrt(number));
    if (!expect_layer(work, rule))
        return false;
    bool holds = first ? params->layer < number : fmod(params->layer + 1, number) == 0;
    return work->source->unknown || give_number(work, holds);
}

/* ---- Parameters ---- */

static bool read_param(struct search *work, const struct moe_param *param, int hops)
{
    const struct moe_params *params = work->params;
    const struct moe_yaml *architecture = params->graph->architecture;
    const char *name = param->name->text, *setting = moe_params_setting(params, name);
    if (params->consulted)
        params->consulted[param - params->graph->params] = true;
    if (setting)
        return read_setting(work, setting, setting + strlen(name) + 1);
    if (!param->key)
        return follow(work, param->fallback, hops);
    if (!params->model)
        return give_number(work, NAN);
    const struct moe_gguf_value *value = moe_params_metadata(params, param->key->text);
    if (value)
        return read_metadata(work, param, value);
    if (!param->fallback)
        return moe_fail_at(
            work->error, param->key, "%s has no key '%s.%s'; give it with --set %s=VALUE",
            params->model->path, architecture ? architecture->text : "", param->key->text, name);
    return follow(work, param->fallback, hops);
}

static bool follow(struct search *work, const struct moe_yaml *node, int hops)
{
    if (++work->steps > MAX_STEPS)
        return moe_fail_at(work->error, node, "a value takes over %d steps to find", MAX_STEPS);
    if (node->type == MOE_YAML_LIST)
        return read_list(work, node);
    if (node->type == MOE_YAML_MAP)
        return read_rule(work, node, hops);
    *work->source = (struct moe_source){.text = node->text};
    if (node->text[0] != '$')
        return true;
    const struct moe_param *param =
        moe_find_param(work->params->graph, node->text + 1, work->error);
    if (!param)
        return moe_yaml_blame(work->error, node);
    if (hops == MAX_HOPS)
        return moe_fail_at(work->error, node,
                           "the default of '%s' depends on itself, or lies over %d parameters deep",
                           param->name->text, MAX_HOPS);
    return read_param(work, param, hops + 1);
}

bool moe_find_source(const struct moe_params *params, const struct moe_yaml *node,
                     struct moe_source *source, struct moe_error *error)
{
    return follow(&(struct search){.params = params, .source = source, .error = error}, node, 0);
}
