#include "synth/recipe.h"

#include <strings.h>

#include "base/arith.h"
#include "base/data.h"

enum { MAX_LAYERS = 4096, MAX_EXTENT = 1 << 20 };

struct loading {
    struct moe_recipe *recipe;
    const struct moe_format *format; /* of a tensor that names none */
    /* Of a mix: maps from a tensor's name to its type, in all layers and in the sensitive ones. */
    const struct moe_yaml *types, *sensitive_types;
    struct moe_arena *arena;
    struct moe_error *error;
};

struct range {
    double least, most;
    bool whole;
};

/* Leaves `value` alone if there is no node. */
static bool read_number(const struct moe_yaml *node, struct range range, double *value,
                        struct moe_error *error)
{
    if (!node)
        return true;
    *value = node->text ? moe_parse_number(node->text) : NAN;
    return (*value >= range.least && *value <= range.most &&
            (!range.whole || *value == floor(*value))) ||
           moe_fail_at(error, node, "expected a %snumber from %.10g to %.10g",
                       range.whole ? "whole " : "", range.least, range.most);
}

static bool check_numbers(const struct moe_yaml *map, struct range range, struct moe_error *error)
{
    double value;
    moe_yaml_each (item, map)
        if (!read_number(item->value, range, &value, error))
            return false;
    return true;
}

static const struct moe_format *format_at(const struct moe_yaml *type, struct moe_error *error)
{
    if (!moe_yaml_expect(type, MOE_YAML_SCALAR, "a type", error))
        return NULL;
    const struct moe_format *format = moe_format_named(type->text, error);
    if (!format) {
        error->usage = false;
        (void)moe_yaml_blame(error, type);
    }
    return format;
}

/* Those to which the usual mixes give more bits: the first and last eighths, and every third. */
static bool is_sensitive(int layer, int layers)
{
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static bool read_tensor(const struct loading *work, const struct moe_yaml *body,
                        const struct moe_yaml *mixed_type, struct moe_recipe_tensor *tensor)
{
    struct moe_error *error = work->error;
    const struct moe_yaml *shape = NULL, *type = NULL, *mean = NULL, *deviation = NULL;
    const struct moe_yaml_field fields[] = {{"shape", &shape, MOE_YAML_LIST, true},
                                            {"type", &type},
                                            {"mean", &mean},
                                            {"deviation", &deviation}};
    *tensor = (struct moe_recipe_tensor){.format = work->format, .values = 1, .deviation = 0.02};
    if (!moe_yaml_fields(body, "a tensor", fields, MOE_COUNT(fields), error) ||
        !read_number(mean, (struct range){-1000, 1000}, &tensor->mean, error) ||
        !read_number(deviation, (struct range){0, 1000}, &tensor->deviation, error))
        return false;
    type = type ? type : mixed_type;
    if (type && !(tensor->format = format_at(type, error)))
        return false;
    if (shape->count < 1 || shape->count > MOE_SYNTH_RANK)
        return moe_fail_at(error, shape, "a shape has 1 to %d dimensions", MOE_SYNTH_RANK);
    moe_yaml_each (item, shape) {
        double extent = 1;
        if (!read_number(item->value, (struct range){1, MAX_EXTENT, true}, &extent, error))
            return false;
        tensor->values *= tensor->extent[tensor->rank++] = (size_t)extent;
    }
    return tensor->extent[0] % tensor->format->layout->values == 0 ||
           moe_fail_at(error, shape, "rows of %zu values are not whole %s blocks of %d",
                       tensor->extent[0], tensor->format->name, tensor->format->layout->values);
}

static bool read_tensors(const struct loading *work, const struct moe_yaml *map, int layer)
{
    char prefix[32] = "";
    if (layer >= 0)
        snprintf(prefix, sizeof prefix, "blk.%d.", layer);
    moe_yaml_each (item, map) {
        struct moe_recipe_tensor *tensor = &work->recipe->tensors[work->recipe->tensor_count++];
        const struct moe_yaml *type = moe_yaml_get(work->sensitive_types, item->key->text);
        if (!type || !is_sensitive(layer, work->recipe->layers))
            type = moe_yaml_get(work->types, item->key->text);
        if (!read_tensor(work, item->value, type, tensor) ||
            !(tensor->name =
                  moe_arena_format(work->arena, work->error, "%s%s", prefix, item->key->text)))
            return false;
    }
    return true;
}

/* `name` is a format, or one of `mixes`. */
static bool read_mix(struct loading *work, const struct moe_yaml *mixes, const char *name)
{
    moe_yaml_each (item, mixes) {
        if (strcasecmp(item->key->text, name) != 0)
            continue;
        const struct moe_yaml *type = NULL;
        const struct moe_yaml_field fields[] = {
            {"type", &type, MOE_YAML_SCALAR, true},
            {"except", &work->types, MOE_YAML_MAP},
            {"in_sensitive_layers", &work->sensitive_types, MOE_YAML_MAP}};
        return moe_yaml_fields(item->value, "a mix", fields, MOE_COUNT(fields), work->error) &&
               (work->format = format_at(type, work->error));
    }
    if ((work->format = moe_format_named(name, work->error)))
        return true;
    moe_yaml_each (item, mixes)
        moe_error_append(work->error, ", %s", item->key->text);
    return false;
}

static bool check_texts(const struct moe_yaml *map, struct moe_error *error)
{
    moe_yaml_each (item, map)
        if (!moe_yaml_expect(item->value, MOE_YAML_SCALAR, "a text", error))
            return false;
    return true;
}

static bool read_recipe(struct loading *work, const struct moe_yaml *root,
                        const struct moe_synth_options *options)
{
    struct moe_recipe *recipe = work->recipe;
    struct moe_error *error = work->error;
    const struct moe_yaml *architecture = NULL, *splitter = NULL, *layers = NULL,
                          *vocabulary = NULL, *tensors = NULL, *layer_tensors = NULL, *type = NULL,
                          *mixes = NULL;
    const struct moe_yaml_field fields[] = {
        {"architecture", &architecture, MOE_YAML_SCALAR, true},
        {"splitter", &splitter, MOE_YAML_SCALAR, true},
        {"layers", &layers, MOE_YAML_SCALAR, true},
        {"vocabulary", &vocabulary, MOE_YAML_SCALAR, true},
        {"integers", &recipe->integers, MOE_YAML_MAP},
        {"floats", &recipe->floats, MOE_YAML_MAP},
        {"texts", &recipe->texts, MOE_YAML_MAP},
        {"type", &type},
        {"mixes", &mixes, MOE_YAML_MAP},
        {"tensors", &tensors, MOE_YAML_MAP, true},
        {"layer_tensors", &layer_tensors, MOE_YAML_MAP, true},
    };
    double layer_count = 0, token_count = 0;
    if (!moe_yaml_fields(root, "a shape", fields, MOE_COUNT(fields), error) ||
        !read_number(layers, (struct range){1, MAX_LAYERS, true}, &layer_count, error) ||
        !read_number(vocabulary, (struct range){MOE_SYNTH_LEAST_TOKENS, MAX_EXTENT, true},
                     &token_count, error) ||
        !check_numbers(recipe->integers, (struct range){0, UINT32_MAX, true}, error) ||
        !check_numbers(recipe->floats, (struct range){-FLT_MAX, FLT_MAX}, error) ||
        !check_texts(recipe->texts, error))
        return false;
    const char *usual = type ? type->text : "q8_0";
    if (!read_mix(work, mixes, options->format ? options->format : usual))
        return false;
    recipe->architecture = architecture->text;
    recipe->splitter = splitter->text;
    recipe->layers = options->layers ? options->layers : (int)layer_count;
    recipe->vocabulary = (int)token_count;
    size_t count = tensors->count + (size_t)recipe->layers * layer_tensors->count;
    recipe->tensors = moe_new(work->arena, struct moe_recipe_tensor, count, error);
    bool ok = recipe->tensors && read_tensors(work, tensors, -1);
    for (int layer = 0; ok && layer < recipe->layers; layer++)
        ok = read_tensors(work, layer_tensors, layer);
    return ok;
}

bool moe_recipe_load(struct moe_recipe *recipe, const struct moe_synth_options *options,
                     struct moe_arena *arena, struct moe_error *error)
{
    *recipe = (struct moe_recipe){0};
    if (options->layers < 0 || options->layers > MAX_LAYERS)
        return moe_fail_usage(error, "the number of layers must be from 1 to %d", MAX_LAYERS);
    struct loading work = {recipe, .arena = arena, .error = error};
    const char *path = moe_data_find("shapes", options->shape, arena, error);
    const struct moe_yaml *root = path ? moe_yaml_load(path, arena, error) : NULL;
    return root && read_recipe(&work, root, options);
}
