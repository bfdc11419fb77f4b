#include "yaml/params.h"

#include <string.h>
#include <strings.h>

#include "yaml/source.h"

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

struct moe_prefix moe_layer_prefix(const struct moe_graph *graph, int layer)
{
    static const char variable[] = "$layer";
    struct moe_prefix prefix;
    const char *text = graph->prefix && layer >= 0 ? graph->prefix->text : "",
               *at = strstr(text, variable);
    if (at)
        snprintf(prefix.text, sizeof prefix.text, "%.*s%d%s", (int)(at - text), text, layer,
                 at + strlen(variable));
    else
        snprintf(prefix.text, sizeof prefix.text, "%s", text);
    return prefix;
}

bool moe_has_layer_prefix(const struct moe_graph *graph, int layer, const char *tensor)
{
    struct moe_prefix prefix = moe_layer_prefix(graph, layer);
    return strncmp(tensor, prefix.text, strlen(prefix.text)) == 0;
}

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
static double convert(const struct moe_option *option, const struct moe_source *source)
{
    if (option->type == MOE_CHOICE)
        return source->text ? choice_index(option->choices, source->text) : NAN;
    if (option->type == MOE_BOOLEAN && source->text) /* the odd ones are true */
        return fmod(choice_index("false, true, no, yes, off, on, 0, 1", source->text), 2);
    double number = moe_source_number(source);
    if (source->text && strcasecmp(source->text, "inf") == 0)
        number = INFINITY;
    if (option->type == MOE_BOOLEAN)
        return number == 0 || number == 1 ? number : NAN;
    bool whole_enough = option->type == MOE_NUMBER || number == floor(number);
    return whole_enough && number >= option->least && number <= option->most ? number : NAN;
}

static void explain(const struct moe_option *option, const struct moe_source *source,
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
    struct moe_source source = {.text = option->fallback};
    if (!moe_yaml_expect(node, MOE_YAML_SCALAR, option->key, error)) {
        moe_error_append(error, "; a list or a rule goes under params, with its $name here");
        return false;
    }
    if (node && !moe_find_source(params, node, &source, error))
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
    struct moe_source source;
    struct moe_error ignored;
    return node && moe_find_source(params, node, &source, &ignored) && source.setting;
}

static bool check_only(const struct moe_params *params, const struct moe_param *param,
                       struct moe_error *error)
{
    char reference[128];
    snprintf(reference, sizeof reference, "$%s", param->name->text);
    struct moe_yaml node = *param->name;
    node.text = reference;
    struct moe_source source;
    if (!moe_find_source(params, &node, &source, error))
        return false;
    const char *only = param->only->text;
    double number = moe_source_number(&source);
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
        if (!moe_find_param(graph, name, error)) {
            error->usage = true;
            return moe_fail_in(error, "--set %.200s", setting);
        }
    }
    const struct moe_params alone = {.graph = graph};
    struct moe_source source;
    for (int i = 0; i < graph->param_count; i++)
        if ((graph->params[i].fallback &&
             !moe_find_source(&alone, graph->params[i].fallback, &source, error)) ||
            (graph->params[i].only && !check_only(params, &graph->params[i], error)))
            return false;
    return true;
}
