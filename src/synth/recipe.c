#include "synth/recipe.h"

#include "base/arith.h"
#include "engine/data.h"

enum { MAX_LAYERS = 4096, MAX_EXTENT = 1 << 20 };

struct loading {
    struct moe_recipe *recipe;
    const struct moe_format *format; /* of a tensor that names none */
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

static bool read_tensor(const struct loading *work, const struct moe_yaml *body,
                        struct moe_recipe_tensor *tensor)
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
    if (type && !(tensor->format = moe_format_named(type->text, error))) {
        error->usage = false;
        return moe_yaml_blame(error, type);
    }
    if (shape->count < 1 || shape->count > MOE_SYNTH_RANK)
        return moe_fail_at(error, shape, "a shape has 1 to %d dimensions", MOE_SYNTH_RANK);
    moe_yaml_each (item, shape) {
        double extent = 1;
        if (!read_number(item->value, (struct range){1, MAX_EXTENT, true}, &extent, error))
            return false;
        tensor->values *= tensor->extent[tensor->rank++] = (size_t)extent;
    }
    return tensor->extent[0] % tensor->format->block_values == 0 ||
           moe_fail_at(error, shape, "rows of %zu values are not whole %s blocks of %d",
                       tensor->extent[0], tensor->format->name, tensor->format->block_values);
}

static bool read_tensors(const struct loading *work, const struct moe_yaml *map, const char *prefix)
{
    moe_yaml_each (item, map) {
        struct moe_recipe_tensor *tensor = &work->recipe->tensors[work->recipe->tensor_count++];
        if (!read_tensor(work, item->value, tensor) ||
            !(tensor->name =
                  moe_arena_format(work->arena, work->error, "%s%s", prefix, item->key->text)))
            return false;
    }
    return true;
}

static bool read_recipe(const struct loading *work, const struct moe_yaml *root, int layer_option)
{
    struct moe_recipe *recipe = work->recipe;
    struct moe_error *error = work->error;
    const struct moe_yaml *architecture = NULL, *splitter = NULL, *layers = NULL,
                          *vocabulary = NULL, *tensors = NULL, *layer_tensors = NULL;
    const struct moe_yaml_field fields[] = {
        {"architecture", &architecture, MOE_YAML_SCALAR, true},
        {"splitter", &splitter, MOE_YAML_SCALAR, true},
        {"layers", &layers, MOE_YAML_SCALAR, true},
        {"vocabulary", &vocabulary, MOE_YAML_SCALAR, true},
        {"integers", &recipe->integers, MOE_YAML_MAP},
        {"floats", &recipe->floats, MOE_YAML_MAP},
        {"tensors", &tensors, MOE_YAML_MAP, true},
        {"layer_tensors", &layer_tensors, MOE_YAML_MAP, true},
    };
    double layer_count = 0, token_count = 0;
    if (!moe_yaml_fields(root, "a shape", fields, MOE_COUNT(fields), error) ||
        !read_number(layers, (struct range){1, MAX_LAYERS, true}, &layer_count, error) ||
        !read_number(vocabulary, (struct range){MOE_SYNTH_LEAST_TOKENS, MAX_EXTENT, true},
                     &token_count, error) ||
        !check_numbers(recipe->integers, (struct range){0, UINT32_MAX, true}, error) ||
        !check_numbers(recipe->floats, (struct range){-FLT_MAX, FLT_MAX}, error))
        return false;
    recipe->architecture = architecture->text;
    recipe->splitter = splitter->text;
    recipe->layers = layer_option ? layer_option : (int)layer_count;
    recipe->vocabulary = (int)token_count;
    size_t count = tensors->count + (size_t)recipe->layers * layer_tensors->count;
    recipe->tensors = moe_new(work->arena, struct moe_recipe_tensor, count, error);
    bool ok = recipe->tensors && read_tensors(work, tensors, "");
    for (int layer = 0; ok && layer < recipe->layers; layer++) {
        char prefix[32];
        snprintf(prefix, sizeof prefix, "blk.%d.", layer);
        ok = read_tensors(work, layer_tensors, prefix);
    }
    return ok;
}

bool moe_recipe_load(struct moe_recipe *recipe, const struct moe_synth_options *options,
                     struct moe_arena *arena, struct moe_error *error)
{
    *recipe = (struct moe_recipe){0};
    if (options->layers < 0 || options->layers > MAX_LAYERS)
        return moe_fail_usage(error, "the number of layers must be from 1 to %d", MAX_LAYERS);
    struct loading work = {recipe, moe_format_named(options->format, error), arena, error};
    const char *path = work.format ? moe_data_find("shapes", options->shape, arena, error) : NULL;
    const struct moe_yaml *root = path ? moe_yaml_load(path, arena, error) : NULL;
    return root && read_recipe(&work, root, options->layers);
}
