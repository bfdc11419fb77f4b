#include "yaml/params.h"

#include <string.h>
#include <strings.h>

#include "base/names.h"

const char *moe_params_setting(const struct moe_params *params, const char *name)
{
    size_t length = strlen(name);
    for (size_t i = params->setting_count; i-- > 0;)
        if (strncmp(params->settings[i], name, length) == 0 && params->settings[i][length] == '=')
            return params->settings[i];
    return NULL;
}

const struct moe_gguf_value *moe_params_metadata(const struct moe_params *params, const char *key)
{
    char scoped[512];
    if (!moe_is_language_model(params->graph))
        return NULL;
    snprintf(scoped, sizeof scoped, "%s.%s", params->graph->architecture->text, key);
    const struct moe_gguf_value *value = moe_file_value(params->model, scoped);
    return value ? value : moe_file_value(params->model, key);
}

enum { MAX_HOPS = 32, MAX_STEPS = 256 };

struct source {
    const char *text; /* NULL if the value is `number` */
    double number;
    const char *setting;
    const struct moe_gguf_value *metadata;
    bool unknown;  /* the value would come from the model */
    char item[64]; /* holds the text, if that is from a setting's list */
};

static double number_of(const struct source *source)
{
    return source->text ? moe_parse_number(source->text) : source->number;
}

struct search {
    const struct moe_params *params;
    struct source *source; /* of the value that was last found */
    int steps;
    struct moe_error *error;
};

static bool follow(struct search *work, const struct moe_yaml *node, int hops);

static const struct moe_param *find_param(const struct moe_graph *graph, const char *name,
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
    struct source *source = work->source;
    const struct moe_params *params = work->params;
    *source = (struct source){.text = values, .setting = setting};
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
    *work->source = (struct source){.text = value->text, .number = number, .metadata = value};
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
    *work->source = (struct source){.unknown = !work->params->model};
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
    *number = work->source->unknown ? NAN : number_of(work->source);
    return work->source->unknown || *number >= 0 ||
           moe_fail_at(work->error, node, "a rule needs a number here, and not a negative one");
}

static bool give_number(const struct search *work, double number)
{
    *work->source = (struct source){.number = number, .unknown = isnan(number)};
    return true;
}

static bool read_conditional(struct search *work, const struct moe_yaml *rule, int hops)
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

static bool read_rule(struct search *work, const struct moe_yaml *rule, int hops)
{
    if (moe_yaml_get(rule, "if"))
        return read_conditional(work, rule, hops);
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
    if (tensor && !params->model)
        return give_number(work, NAN);
    if (tensor) {
        struct moe_name prefix =
            moe_layer_prefix(params->graph, params->layers ? params->layer : -1);
        return give_number(work, moe_named_tensor(params->model, prefix.text, tensor->text, NULL) !=
                                     NULL);
    }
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
    *work->source = (struct source){.text = node->text};
    if (node->text[0] != '$')
        return true;
    const struct moe_param *param = find_param(work->params->graph, node->text + 1, work->error);
    if (!param)
        return moe_yaml_blame(work->error, node);
    if (hops == MAX_HOPS)
        return moe_fail_at(work->error, node,
                           "the default of '%s' depends on itself, or lies over %d parameters deep",
                           param->name->text, MAX_HOPS);
    return read_param(work, param, hops + 1);
}

/* `node` is a literal, a $name, a list with a value for each layer, or a rule. */
static bool find_source(const struct moe_params *params, const struct moe_yaml *node,
                        struct source *source, struct moe_error *error)
{
    return follow(&(struct search){.params = params, .source = source, .error = error}, node, 0);
}

/* ---- Options ---- */

static double choice_index(const char *choices, const char *text)
{
    for (int index = 0; *choices; index++) {
        size_t length = strcspn(choices, ",");
        if (strlen(text) == length && strncasecmp(choices, text, length) == 0)
            return index;
        choices += length + strspn(choices + length, ", ");
    }
    return NAN;
}

/* NaN if the source is not a value of the option. */
static double convert(const struct moe_option *option, const struct source *source)
{
    if (option->type == MOE_CHOICE)
        return source->text ? choice_index(option->choices, source->text) : NAN;
    if (option->type == MOE_BOOLEAN && source->text) /* the odd ones are true */
        return fmod(choice_index("false, true, no, yes, off, on, 0, 1", source->text), 2);
    double number = number_of(source);
    if (source->text && strcasecmp(source->text, "inf") == 0)
        number = INFINITY;
    if (option->type == MOE_BOOLEAN)
        return number == 0 || number == 1 ? number : NAN;
    bool whole_enough = option->type == MOE_NUMBER || number == floor(number);
    return whole_enough && number >= option->least && number <= option->most ? number : NAN;
}

static void explain(const struct moe_option *option, const struct source *source,
                    struct moe_error *error)
{
    moe_error_set(error, source->setting, "%s must be ", option->key);
    if (option->type == MOE_CHOICE)
        moe_error_append(error, "one of %s", option->choices);
    else if (option->type == MOE_BOOLEAN)
        moe_error_append(error, "true or false");
    else
        moe_error_append(error, "a %snumber from %.10g to %.10g",
                         option->type == MOE_INTEGER ? "whole " : "", option->least, option->most);
    if (source->text)
        moe_error_append(error, ", not '%.100s'", source->text);
    else
        moe_error_append(error, ", not %g", source->number);
}

static bool is_auto(const char *text)
{
    return text && strcasecmp(text, "auto") == 0;
}

bool moe_params_value(const struct moe_params *params, const struct moe_yaml *node,
                      const struct moe_option *option, double *value, struct moe_error *error)
{
    struct source source = {.text = option->fallback};
    if (!moe_yaml_expect(node, MOE_YAML_SCALAR, option->key, error)) {
        moe_error_append(error, "; a list or a rule goes under params, with its $name here");
        return false;
    }
    if (node && !find_source(params, node, &source, error))
        return false;
    bool open = source.unknown || (is_auto(option->fallback) && is_auto(source.text));
    *value = open ? NAN : convert(option, &source);
    if (open || !isnan(*value))
        return true;
    explain(option, &source, error);
    if (source.setting)
        return moe_fail_in(error, "--set %.200s", source.setting);
    if (source.metadata)
        moe_error_append(error, " (key '%s' of %s)", source.metadata->key, params->model->path);
    return node && moe_yaml_blame(error, node);
}

bool moe_params_is_set(const struct moe_params *params, const struct moe_yaml *node)
{
    struct source source;
    struct moe_error ignored;
    return node && find_source(params, node, &source, &ignored) && source.setting;
}

static bool check_only(const struct moe_params *params, const struct moe_param *param,
                       struct moe_error *error)
{
    char reference[128];
    snprintf(reference, sizeof reference, "$%s", param->name->text);
    struct moe_yaml node = *param->name;
    node.text = reference;
    struct source source;
    if (!find_source(params, &node, &source, error))
        return false;
    const char *only = param->only->text;
    double number = number_of(&source);
    if (source.unknown || number == moe_parse_number(only) ||
        (source.text && strcasecmp(source.text, only) == 0))
        return true;
    moe_error_set(error, source.setting, "%s is supported only as %.100s", param->name->text, only);
    if (source.setting)
        return moe_fail_in(error, "--set %.200s", source.setting);
    if (source.metadata)
        return moe_fail_in(error, "%s: key '%s'", params->model->path, source.metadata->key);
    return moe_yaml_blame(error, param->name);
}

bool moe_params_check(const struct moe_params *params, struct moe_error *error)
{
    const struct moe_graph *graph = params->graph;
    for (size_t i = 0; i < params->setting_count; i++) {
        const char *setting = params->settings[i], *equals = strchr(setting, '=');
        if (!equals)
            return moe_fail_usage(error, "--set takes NAME=VALUE, not '%.200s'", setting);
        char name[128];
        snprintf(name, sizeof name, "%.*s", (int)(equals - setting), setting);
        if (!find_param(graph, name, error)) {
            error->usage = true;
            return moe_fail_in(error, "--set %.200s", setting);
        }
    }
    const struct moe_params alone = {.graph = graph};
    struct source source;
    for (int i = 0; i < graph->param_count; i++)
        if ((graph->params[i].fallback &&
             !find_source(&alone, graph->params[i].fallback, &source, error)) ||
            (graph->params[i].only && !check_only(params, &graph->params[i], error)))
            return false;
    return true;
}
