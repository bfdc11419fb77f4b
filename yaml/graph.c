#include "yaml/graph.h"

#include <string.h>

#include "base/arith.h"

enum { LANGUAGE_VERSION = 1, MAX_STAGES = 1024, MAX_PARAMS = 1024, MAX_NAME = 100 };
enum { MAX_ALTERNATIVES = 8 };

static bool check_names(const struct moe_yaml *map, const char *what, int most,
                        struct moe_error *error)
{
    if (map && map->count > most)
        return moe_fail_at(error, map, "there are %d %s; the most is %d", map->count, what, most);
    moe_yaml_each (item, map)
        if (!*item->key->text || strlen(item->key->text) > MAX_NAME)
            return moe_fail_at(error, item->key, "a name must have 1 to %d bytes", MAX_NAME);
    return true;
}

static bool is_rule(const struct moe_yaml *map)
{
    static const char *const keys[] = {"first", "every", "has", "sqrt", "if"};
    for (int i = 0; i < MOE_COUNT(keys); i++)
        if (moe_yaml_get(map, keys[i]))
            return true;
    return false;
}

static bool read_param(struct moe_param *param, const struct moe_yaml_item *item,
                       struct moe_error *error)
{
    *param = (struct moe_param){.name = item->key, .fallback = item->value};
    if (item->value->type != MOE_YAML_MAP || is_rule(item->value))
        return true;
    const struct moe_yaml_field fields[] = {
        {.key = "key", .value = &param->key},
        {.key = "default", .value = &param->fallback, .type = MOE_YAML_ANY},
        {.key = "only", .value = &param->only},
        {.key = "names", .value = &param->names, .type = MOE_YAML_MAP}};
    if (!moe_yaml_fields(item->value, "a parameter", fields, MOE_COUNT(fields), error) ||
        !moe_yaml_expect_each(param->names, MOE_YAML_SCALAR, "a name", error))
        return false;
    if (!param->fallback)
        param->fallback = param->only;
    return param->key || param->fallback ||
           moe_fail_at(error, item->key, "a parameter needs a 'key' or a 'default'");
}

static bool read_params(struct moe_graph *graph, const struct moe_yaml *map,
                        struct moe_arena *arena, struct moe_error *error)
{
    if (!check_names(map, "parameters", MAX_PARAMS, error))
        return false;
    int count = map ? map->count : 0;
    graph->params = moe_new(arena, struct moe_param, count, error);
    if (!graph->params || !moe_table_init(&graph->param_index, count, arena, error))
        return false;
    moe_yaml_each (item, map) {
        moe_table_add(&graph->param_index, item->key->text, strlen(item->key->text),
                      graph->param_count);
        struct moe_param *param = &graph->params[graph->param_count++];
        if (!read_param(param, item, error))
            return false;
    }
    return true;
}

const struct moe_param *moe_graph_reader(const struct moe_graph *graph, const char *key)
{
    for (int i = 0; i < graph->param_count; i++)
        if (graph->params[i].key && strcmp(graph->params[i].key->text, key) == 0)
            return &graph->params[i];
    return NULL;
}

bool moe_read_ignored(struct moe_ignored *ignored, const struct moe_yaml *map,
                      struct moe_error *error)
{
    const struct moe_yaml_field fields[] = {
        {.key = "tensors", .value = &ignored->tensors, .type = MOE_YAML_LIST},
        {.key = "keys", .value = &ignored->keys, .type = MOE_YAML_LIST}};
    return moe_yaml_fields(map, "ignore", fields, MOE_COUNT(fields), error) &&
           moe_yaml_expect_each(ignored->tensors, MOE_YAML_SCALAR, "a tensor's name", error) &&
           moe_yaml_expect_each(ignored->keys, MOE_YAML_SCALAR, "a key", error);
}

static bool check_stage(const struct moe_yaml *stage, struct moe_error *error)
{
    if (stage->type != MOE_YAML_LIST)
        return moe_yaml_expect(stage, MOE_YAML_MAP, "a stage", error);
    if (stage->count < 1 || stage->count > MAX_ALTERNATIVES)
        return moe_fail_at(error, stage, "a stage may have 1 to %d alternatives", MAX_ALTERNATIVES);
    return moe_yaml_expect_each(stage, MOE_YAML_MAP, "a stage", error);
}

static bool check_sections(const struct moe_graph *graph, struct moe_error *error)
{
    for (int section = 0; section < MOE_SECTION_COUNT; section++) {
        const struct moe_yaml *stages = graph->stages[section];
        if (stages && stages->count == 0)
            return moe_fail_at(error, stages, "a section needs at least one stage");
        if (!check_names(stages, "stages in this section", MAX_STAGES, error))
            return false;
        moe_yaml_each (item, stages)
            if (!check_stage(item->value, error))
                return false;
    }
    return true;
}

static bool read_stages(struct moe_graph *graph, const struct moe_yaml *layer,
                        struct moe_error *error)
{
    const struct moe_yaml_field fields[] = {
        {.key = "repeat", .value = &graph->repeat, .required = true},
        {.key = "skip_last", .value = &graph->skip_last},
        {.key = "prefix", .value = &graph->prefix},
        {.key = "stages",
         .value = &graph->stages[MOE_LAYER],
         .type = MOE_YAML_MAP,
         .required = true},
        {.key = "next", .value = &graph->next, .type = MOE_YAML_MAP, .required = true},
    };
    return moe_yaml_fields(layer, "layer", fields, MOE_COUNT(fields), error) &&
           moe_yaml_expect_each(graph->next, MOE_YAML_SCALAR, "an entry of next", error) &&
           check_sections(graph, error);
}

/* A head starts as a copy of the graph, so this must come last. */
static bool read_head(struct moe_graph *graph, const struct moe_yaml *map, struct moe_arena *arena,
                      struct moe_error *error)
{
    if (!map)
        return true;
    if (!graph->skip_last)
        return moe_fail_at(error, map,
                           "a head runs the first layer that layer.skip_last leaves "
                           "out, but this graph has no such key");
    struct moe_graph *head = moe_new(arena, struct moe_graph, 1, error);
    if (!head)
        return false;
    *head = *graph;
    graph->head = head;
    const struct moe_yaml_field fields[] = {
        {.key = "hidden", .value = &head->hidden, .required = true},
        {.key = "input", .value = &head->stages[MOE_INPUT], .type = MOE_YAML_MAP, .required = true},
        {.key = "output",
         .value = &head->stages[MOE_OUTPUT],
         .type = MOE_YAML_MAP,
         .required = true},
    };
    return moe_yaml_fields(map, "prediction_head", fields, MOE_COUNT(fields), error) &&
           check_sections(head, error);
}

static bool read_schedule(struct moe_graph *graph, const struct moe_yaml *schedule,
                          struct moe_error *error)
{
    const struct moe_yaml *prefill = NULL, *decode = NULL;
    const struct moe_yaml_field phases[] = {
        {.key = "prefill", .value = &prefill, .type = MOE_YAML_MAP},
        {.key = "decode", .value = &decode, .type = MOE_YAML_MAP}};
    const struct moe_yaml_field fields[] = {
        {.key = "batch_size", .value = &graph->batch_size},
        {.key = "pipeline_depth", .value = &graph->pipeline_depth},
        {.key = "routing", .value = &graph->prefill_routing}};
    const struct moe_yaml_field routing = {.key = "routing", .value = &graph->decode_routing};
    return moe_yaml_fields(schedule, "schedule", phases, MOE_COUNT(phases), error) &&
           moe_yaml_fields(prefill, "prefill", fields, MOE_COUNT(fields), error) &&
           moe_yaml_fields(decode, "decode", &routing, 1, error);
}

static bool read_text(struct moe_graph *graph, const struct moe_yaml *text, struct moe_error *error)
{
    const struct moe_yaml *chat = moe_yaml_get(text, "chat"), *channels = NULL;
    if (chat)
        return moe_fail_at(error, chat,
                           "text.chat is no longer supported; delete it, and the model's own "
                           "chat template is used, or give one with --chat-template-file");
    const struct moe_yaml_field fields[] = {
        {.key = "splitter", .value = &graph->pretokenizer},
        {.key = "stop", .value = &graph->stop, .type = MOE_YAML_LIST},
        {.key = "channels", .value = &channels, .type = MOE_YAML_MAP},
    };
    const struct moe_yaml_field tokens[] = {
        {.key = "open", .value = &graph->channels.open, .type = MOE_YAML_LIST, .required = true},
        {.key = "body", .value = &graph->channels.body, .required = true},
        {.key = "close", .value = &graph->channels.close, .required = true},
        {.key = "answer", .value = &graph->channels.answer, .required = true},
    };
    return moe_yaml_fields(text, "text", fields, MOE_COUNT(fields), error) &&
           moe_yaml_expect_each(graph->stop, MOE_YAML_SCALAR, "a stop token", error) &&
           moe_yaml_fields(channels, "channels", tokens, MOE_COUNT(tokens), error) &&
           moe_yaml_expect_each(graph->channels.open, MOE_YAML_SCALAR, "a token", error);
}

bool moe_graph_load(struct moe_graph *graph, const char *path, struct moe_arena *arena,
                    struct moe_error *error)
{
    const struct moe_yaml *root = moe_yaml_load(path, arena, error);
    if (!root)
        return false;
    *graph = (struct moe_graph){.path = root->file};

    /* The version comes first: a later one may have keys that this one would call misspelt. */
    const struct moe_yaml *version = moe_yaml_get(root, "version");
    if (version && version->text && moe_parse_number(version->text) != LANGUAGE_VERSION)
        return moe_fail_at(error, version, "version '%.20s' is not supported; version %d is",
                           version->text, LANGUAGE_VERSION);
    const struct moe_yaml *params = NULL, *layer = NULL, *head = NULL, *schedule = NULL,
                          *text = NULL, *ignore = NULL;
    const struct moe_yaml_field fields[] = {
        {.key = "version", .value = &version, .required = true},
        {.key = "architecture", .value = &graph->architecture},
        {.key = "params", .value = &params, .type = MOE_YAML_MAP},
        {.key = "input",
         .value = &graph->stages[MOE_INPUT],
         .type = MOE_YAML_MAP,
         .required = true},
        {.key = "layer", .value = &layer, .type = MOE_YAML_MAP},
        {.key = "output",
         .value = &graph->stages[MOE_OUTPUT],
         .type = MOE_YAML_MAP,
         .required = true},
        {.key = "prediction_head", .value = &head, .type = MOE_YAML_MAP},
        {.key = "schedule", .value = &schedule, .type = MOE_YAML_MAP},
        {.key = "text", .value = &text, .type = MOE_YAML_MAP},
        {.key = "ignore", .value = &ignore, .type = MOE_YAML_MAP},
    };
    return moe_yaml_fields(root, "a graph", fields, MOE_COUNT(fields), error) &&
           read_params(graph, params, arena, error) && read_stages(graph, layer, error) &&
           read_schedule(graph, schedule, error) && read_text(graph, text, error) &&
           moe_read_ignored(&graph->ignored, ignore, error) && read_head(graph, head, arena, error);
}
