/* The keys that an op takes: listing them, and reading one stage of a graph by them. */
#include <string.h>

#include "base/names.h"
#include "yaml/resolved.h"

static const struct moe_option priority_option = {.key = "priority", .most = 10000};
static const struct moe_option device_option = {
    .key = "device", .type = MOE_CHOICE, .choices = "auto, cpu, cuda", .fallback = "auto"};
static const char *const common_keys[] = {"op", "after", "device", "priority", "if", "unless"};

static void describe(const struct moe_op *op, struct moe_op_info *info)
{
    static const char *const types[] = {"integer", "number", "boolean", "choice"};
    _Static_assert(MOE_COUNT(info->keys) >= MOE_MAX_INPUTS + MOE_MAX_WEIGHTS + MOE_MAX_OPTIONS,
                   "an op's keys must fit");
    *info = (struct moe_op_info){
        .name = op->name, .summary = op->summary, .result = moe_kind_name(op->result)};
    for (const struct moe_port *port = op->ports; port->key; port++)
        info->keys[info->key_count++] = (struct moe_key_info){.key = port->key,
                                                              .type = moe_kind_name(port->kind),
                                                              .summary = port->summary,
                                                              .required = !port->optional,
                                                              .repeats = port->repeats};
    for (const struct moe_weight_key *weight = op->weights; weight->key; weight++)
        info->keys[info->key_count++] = (struct moe_key_info){.key = weight->key,
                                                              .type = "tensor",
                                                              .summary = weight->summary,
                                                              .required = !weight->optional};
    for (const struct moe_option *option = op->options; option->key; option++)
        info->keys[info->key_count++] = (struct moe_key_info){.key = option->key,
                                                              .type = types[option->type],
                                                              .choices = option->choices,
                                                              .fallback = option->fallback,
                                                              .summary = option->summary,
                                                              .required = !option->fallback};
}

bool moe_op_info(int index, struct moe_op_info *info)
{
    for (int i = 0; moe_ops[i]; i++)
        if (i == index) {
            describe(moe_ops[i], info);
            return true;
        }
    return false;
}

/* The value of "key" or of "outer.key". */
static const struct moe_yaml *get_nested(const struct moe_yaml *body, const char *key)
{
    const char *dot = strchr(key, '.');
    if (!dot)
        return moe_yaml_get(body, key);
    char outer[64];
    snprintf(outer, sizeof outer, "%.*s", (int)(dot - key), key);
    return moe_yaml_get(moe_yaml_get(body, outer), dot + 1);
}

/* Checks the keys of a stage's map, or with `prefix` "outer." those of a map within it. */
static bool check_keys(const struct moe_yaml *map, const char *prefix, const struct moe_op_info *op,
                       struct moe_error *error)
{
    moe_yaml_each (item, map) {
        struct moe_hint hint = {.typed = item->key->text};
        char name[64] = "", previous[64] = "";
        bool nests = false;
        for (int i = 0; i < op->key_count; i++) {
            if (strncmp(op->keys[i].key, prefix, strlen(prefix)) != 0)
                continue;
            const char *rest = op->keys[i].key + strlen(prefix);
            snprintf(name, sizeof name, "%.*s", (int)strcspn(rest, "."), rest);
            nests |= strchr(rest, '.') && strcmp(name, hint.typed) == 0;
            if (strcmp(name, previous) != 0)
                moe_hint_offer(&hint, memcpy(previous, name, sizeof name));
        }
        for (int i = 0; !*prefix && i < MOE_COUNT(common_keys); i++)
            moe_hint_offer(&hint, common_keys[i]);
        if (hint.distance) {
            (void)moe_fail_at(error, item->key, "op %s has no key '%s%.100s'", op->name, prefix,
                              hint.typed);
            return moe_hint_append(&hint, error);
        }
        snprintf(name, sizeof name, "%.60s.", hint.typed);
        if (nests && !(moe_yaml_expect(item->value, MOE_YAML_MAP, hint.typed, error) &&
                       check_keys(item->value, name, op, error)))
            return false;
    }
    return true;
}

static bool read_op(struct moe_resolved_stage *stage, const struct moe_yaml *body,
                    struct moe_error *error)
{
    const struct moe_yaml *name = moe_yaml_get(body, "op");
    if (!name)
        return moe_fail_at(error, stage->name, "stage '%s' needs the key 'op'", stage->name->text);
    if (!moe_yaml_expect(name, MOE_YAML_SCALAR, "op", error))
        return false;
    struct moe_hint hint = {.typed = name->text};
    for (const struct moe_op *const *op = moe_ops; *op; op++) {
        moe_hint_offer(&hint, (*op)->name);
        if (hint.distance == 0) {
            stage->op = *op;
            return true;
        }
    }
    (void)moe_fail_at(error, name, "unknown op '%.100s'", name->text);
    moe_hint_append(&hint, error);
    return false;
}

/* Checks a name, or a list of `least` to `most` names. Passes for NULL. */
static bool check_names(const struct moe_yaml *node, const char *key, int least, int most,
                        struct moe_error *error)
{
    if (!node)
        return true;
    int count = node->type == MOE_YAML_LIST ? node->count : 1;
    if (least == most && count != least)
        return moe_fail_at(error, node, "'%s' takes %d name%s here, not %d", key, least,
                           least == 1 ? "" : "s", count);
    if (count < least || count > most)
        return moe_fail_at(error, node, "'%s' takes %d to %d names, not %d", key, least, most,
                           count);
    for (int i = 0; i < count; i++)
        if (!moe_yaml_expect(moe_yaml_nth(node, i), MOE_YAML_SCALAR, "a name", error))
            return false;
    return true;
}

static bool read_edges(struct moe_resolved_stage *stage, const struct moe_yaml *body,
                       struct moe_error *error)
{
    const struct moe_port *ports = stage->op->ports;
    for (int first = 0, end = 0; ports[first].key; first = end) {
        while (ports[end].key && strcmp(ports[end].key, ports[first].key) == 0)
            end++;
        const struct moe_yaml *names = moe_yaml_get(body, ports[first].key);
        int most = (ports[end - 1].repeats ? MOE_MAX_INPUTS : end) - first;
        if (!check_names(names, ports[first].key, end - first, most, error))
            return false;
        for (int i = 0; i < most; i++)
            stage->edge_names[first + i] = moe_yaml_nth(names, i);
    }
    const struct moe_yaml *after = moe_yaml_get(body, "after");
    for (int i = 0; i < MOE_MAX_AFTER; i++)
        stage->edge_names[MOE_MAX_INPUTS + i] = moe_yaml_nth(after, i);
    return check_names(after, "after", 0, MOE_MAX_AFTER, error);
}

static bool read_bits(const struct moe_yaml *map, struct moe_weight_source *source,
                      const struct moe_params *params, struct moe_error *error)
{
    static const struct moe_option bits = {.key = "bits", .least = 1, .most = 64, .fallback = "4"};
    static const struct moe_option block = {.key = "block_size", .most = 1 << 24, .fallback = "0"};
    const struct moe_yaml *bits_node = moe_yaml_get(map, bits.key);
    const struct moe_yaml *block_node = moe_yaml_get(map, block.key);
    double bit_count, columns;
    if (!moe_params_value(params, bits_node, &bits, &bit_count, error) ||
        !moe_params_value(params, block_node, &block, &columns, error))
        return false;
    source->bits = isnan(bit_count) ? 4 : (int)bit_count;
    source->block_size = isnan(columns) ? 0 : (int)columns;
    if (source->bits != 4 && source->bits != 8)
        return moe_fail_at(error, bits_node, "%s is %d, but must be 4 or 8",
                           *bits_node->text == '$' ? bits_node->text + 1 : bits.key, source->bits);
    int size = source->block_size;
    return size == 0 || (size >= MOE_HALF_BLOCK && (size & (size - 1)) == 0) ||
           moe_fail_at(error, block_node,
                       "block_size is %d, but must be a power of two from %d, "
                       "or 0 for a whole row",
                       size, MOE_HALF_BLOCK);
}

static bool read_weight(struct moe_weight_source *source, const struct moe_yaml *node,
                        const struct moe_weight_key *key, const struct moe_params *params,
                        struct moe_error *error)
{
    enum { MAX_ALTERNATIVES = 8 };
    source->names = node;
    if (node && node->type == MOE_YAML_MAP) {
        const struct moe_yaml *tensor = moe_yaml_get(node, "tensor"), *unused;
        bool several = tensor && tensor->type == MOE_YAML_LIST;
        const struct moe_yaml_field fields[] = {
            {.key = "tensor",
             .value = &source->names,
             .type = several ? MOE_YAML_LIST : MOE_YAML_SCALAR,
             .required = true},
            {.key = "scales", .value = &source->scales},
            {.key = "zero_points", .value = &source->zero_points},
            {.key = "bits", .value = &unused},
            {.key = "block_size", .value = &unused},
            {.key = "bias", .value = &source->bias},
        };
        if (!moe_yaml_fields(node, key->key, fields, MOE_COUNT(fields) - key->no_bias, error) ||
            !read_bits(node, source, params, error))
            return false;
    }
    return check_names(source->names, key->key, 1, MAX_ALTERNATIVES, error);
}

bool moe_stage_stays(const struct moe_resolved_stage *stage, const struct moe_params *params,
                     bool *stays, struct moe_error *error)
{
    static const struct moe_option conditions[] = {
        {.key = "if", .most = INT32_MAX, .fallback = "1"},
        {.key = "unless", .most = INT32_MAX, .fallback = "0"},
    };
    double values[MOE_COUNT(conditions)];
    for (int i = 0; i < MOE_COUNT(conditions); i++)
        if (!moe_params_value(params, moe_yaml_get(stage->body, conditions[i].key), &conditions[i],
                              &values[i], error))
            return false;
    *stays = !params->model || (values[0] > 0 && values[1] == 0);
    return true;
}

bool moe_stage_outline(struct moe_resolved_stage *stage, struct moe_error *error)
{
    const struct moe_yaml *body = stage->body;
    if (!read_op(stage, body, error))
        return false;
    struct moe_op_info info;
    describe(stage->op, &info);
    if (!check_keys(body, "", &info, error))
        return false;
    for (int i = 0; i < info.key_count; i++)
        if (info.keys[i].required && !get_nested(body, info.keys[i].key))
            return moe_fail_at(error, stage->name, "stage '%s' needs the key '%s' (%s)",
                               stage->name->text, info.keys[i].key, info.keys[i].summary);
    return read_edges(stage, body, error);
}

bool moe_stage_resolve(struct moe_resolved_stage *stage, const struct moe_params *params,
                       struct moe_error *error)
{
    const struct moe_yaml *body = stage->body;
    const struct moe_op *op = stage->op;
    for (int i = 0; op->weights[i].key; i++)
        if (!read_weight(&stage->weights[i], get_nested(body, op->weights[i].key), &op->weights[i],
                         params, error))
            return false;
    for (int i = 0; op->options[i].key; i++) {
        const struct moe_yaml *node = get_nested(body, op->options[i].key);
        if (!moe_params_value(params, node, &op->options[i], &stage->options[i], error))
            return false;
        stage->set_options |= (unsigned)moe_params_is_set(params, node) << i;
    }
    const struct moe_yaml *given = moe_yaml_get(body, priority_option.key);
    double priority = NAN, device;
    if (given && !moe_params_value(params, given, &priority_option, &priority, error))
        return false;
    if (!moe_params_value(params, moe_yaml_get(body, device_option.key), &device_option, &device,
                          error))
        return false;
    stage->device = isnan(device) ? MOE_DEVICE_AUTO : (enum moe_device)device;
    stage->priority = isnan(priority) ? MOE_AUTO : (int)priority;
    return true;
}
