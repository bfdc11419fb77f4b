#include "synth/recipe.h"

#include <strings.h>

#include "base/arith.h"
#include "base/data.h"
#include "base/span.h"

enum { MAX_LAYERS = 4096, MAX_EXTENT = 1 << 20 };

/* The maps of numbers, in the order of `number_types`. */
enum { INTEGERS, FLOATS, BOOLEANS, NUMBER_TYPES };

/* What a shape says of all layers, or of one kind. Any of it may be NULL. */
struct contents {
    const struct moe_yaml *numbers[NUMBER_TYPES], *tensors;
};

struct loading {
    struct moe_recipe *recipe;
    const struct moe_format *format; /* of a tensor that names none */
    /* A mix's maps from a tensor's name to its type, in all layers and in the sensitive ones. */
    const struct moe_yaml *types, *sensitive_types;
    int main_layers; /* the recipe's, but for the blocks after them */
    struct contents common;
    struct contents *of_layer; /* by its kind */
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

static const struct {
    enum moe_gguf_type alone, in_array;
    struct range range;
} number_types[NUMBER_TYPES] = {
    [INTEGERS] = {.alone = MOE_GGUF_U32,
                  .in_array = MOE_GGUF_I32,
                  .range = {.least = 0, .most = UINT32_MAX, .whole = true}},
    [FLOATS] = {.alone = MOE_GGUF_F32,
                .in_array = MOE_GGUF_F32,
                .range = {.least = -FLT_MAX, .most = FLT_MAX}},
    [BOOLEANS] = {.alone = MOE_GGUF_BOOL,
                  .in_array = MOE_GGUF_BOOL,
                  .range = {.least = 0, .most = 1, .whole = true}},
};

/* With `by_layer`, each layer's value is in its own kind's map, under the same key. */
static bool add_numbers(const struct loading *work, int type, const struct moe_yaml_item *item,
                        bool by_layer)
{
    bool is_list = item->value->type == MOE_YAML_LIST, is_array = by_layer || is_list;
    int count = by_layer ? work->recipe->layers : (is_list ? item->value->count : 1);
    double *values = moe_new(work->arena, double, count, work->error);
    work->recipe->numbers[work->recipe->number_count++] = (struct moe_recipe_numbers){
        .key = item->key->text,
        .type = is_array ? number_types[type].in_array : number_types[type].alone,
        .values = values,
        .count = count,
        .is_array = is_array};
    for (int i = 0; values && i < count; i++) {
        const struct moe_yaml *node =
            by_layer ? moe_yaml_get(work->of_layer[i].numbers[type], item->key->text)
                     : moe_yaml_nth(item->value, i);
        if (!node)
            return moe_fail_at(work->error, item->key, "the kind of layer %d needs this key too",
                               i);
        if (!read_number(node, number_types[type].range, &values[i], work->error))
            return false;
    }
    return values != NULL;
}

static int count_of(const struct moe_yaml *node)
{
    return node ? node->count : 0;
}

/* A kind adds to what all layers have. A kind's numbers have the keys of the first layer's. */
static bool check_kind(const struct loading *work, const struct contents *own)
{
    moe_yaml_each (item, own->tensors)
        if (moe_yaml_get(work->common.tensors, item->key->text))
            return moe_fail_at(work->error, item->key, "this is among the layer_tensors too");
    for (int type = 0; type < NUMBER_TYPES; type++)
        moe_yaml_each (item, own->numbers[type])
            if (moe_yaml_get(work->common.numbers[type], item->key->text) ||
                !moe_yaml_get(work->of_layer->numbers[type], item->key->text))
                return moe_fail_at(work->error, item->key,
                                   "every kind must give this key, and the top level must not");
    return true;
}

static bool read_numbers(const struct loading *work)
{
    int count = 0;
    for (int type = 0; type < NUMBER_TYPES; type++)
        count += count_of(work->common.numbers[type]) + count_of(work->of_layer->numbers[type]);
    if (!(work->recipe->numbers =
              moe_new(work->arena, struct moe_recipe_numbers, count, work->error)))
        return false;
    for (int type = 0; type < NUMBER_TYPES; type++)
        for (int by_layer = 0; by_layer < 2; by_layer++)
            moe_yaml_each (item,
                           by_layer ? work->of_layer->numbers[type] : work->common.numbers[type])
                if (!add_numbers(work, type, item, by_layer))
                    return false;
    return true;
}

/* Lists of the names of kinds: of the first layers, of the others in turn, and of any blocks that
 * come after the layers, as an MTP head's does. */
struct kind_order {
    const struct moe_yaml *first, *cycle, *after;
};

static const struct moe_yaml *kind_of(const struct loading *work, struct kind_order order,
                                      int layer)
{
    int later = layer - count_of(order.first);
    if (layer >= work->main_layers)
        return moe_yaml_nth(order.after, layer - work->main_layers);
    return later < 0 ? moe_yaml_nth(order.first, layer)
                     : moe_yaml_nth(order.cycle, later % order.cycle->count);
}

static bool read_kinds(struct loading *work, const struct moe_yaml *kinds, struct kind_order order)
{
    const struct moe_yaml *cycle = order.cycle;
    if ((kinds || order.after) && count_of(cycle) == 0)
        return moe_fail_at(work->error, kinds ? kinds : order.after,
                           "kinds need a 'cycle' of their names");
    work->of_layer = moe_new(work->arena, struct contents, work->recipe->layers, work->error);
    for (int layer = 0; work->of_layer && count_of(cycle) && layer < work->recipe->layers;
         layer++) {
        const struct moe_yaml *name = kind_of(work, order, layer);
        const struct moe_yaml *kind = name->text ? moe_yaml_get(kinds, name->text) : NULL;
        struct contents *own = &work->of_layer[layer];
        const struct moe_yaml_field fields[] = {
            {.key = "integers", .value = &own->numbers[INTEGERS], .type = MOE_YAML_MAP},
            {.key = "booleans", .value = &own->numbers[BOOLEANS], .type = MOE_YAML_MAP},
            {.key = "tensors", .value = &own->tensors, .type = MOE_YAML_MAP}};
        if (!kind)
            return moe_fail_at(work->error, name, "this is not the name of one of the kinds");
        if (!moe_yaml_fields(kind, "a kind", fields, MOE_COUNT(fields), work->error) ||
            !check_kind(work, own))
            return false;
    }
    return work->of_layer != NULL;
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

/* The layers to which the usual mixes give more bits: the first and last eighths, and every
 * third. */
static bool is_sensitive(int layer, int layers)
{
    return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

static bool read_tensor(const struct loading *work, const struct moe_yaml *body,
                        const struct moe_yaml *mixed_type, struct moe_recipe_tensor *tensor)
{
    struct moe_error *error = work->error;
    const struct moe_yaml *shape = NULL, *type = NULL, *mean = NULL, *deviation = NULL;
    const struct moe_yaml_field fields[] = {
        {.key = "shape", .value = &shape, .type = MOE_YAML_LIST, .required = true},
        {.key = "type", .value = &type},
        {.key = "mean", .value = &mean},
        {.key = "deviation", .value = &deviation}};
    *tensor = (struct moe_recipe_tensor){.format = work->format, .values = 1, .deviation = 0.02};
    if (!moe_yaml_fields(body, "a tensor", fields, MOE_COUNT(fields), error) ||
        !read_number(mean, (struct range){.least = -1000, .most = 1000}, &tensor->mean, error) ||
        !read_number(deviation, (struct range){.least = 0, .most = 1000}, &tensor->deviation,
                     error))
        return false;
    type = type ? type : mixed_type;
    if (type && !(tensor->format = format_at(type, error)))
        return false;
    if (shape->count < 1 || shape->count > MOE_SYNTH_RANK)
        return moe_fail_at(error, shape, "a shape has 1 to %d dimensions", MOE_SYNTH_RANK);
    moe_yaml_each (item, shape) {
        double extent = 1;
        if (!read_number(item->value, (struct range){.least = 1, .most = MAX_EXTENT, .whole = true},
                         &extent, error))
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
        if (!type || !is_sensitive(layer, work->main_layers))
            type = moe_yaml_get(work->types, item->key->text);
        if (!read_tensor(work, item->value, type, tensor) ||
            !(tensor->name =
                  moe_arena_format(work->arena, work->error, "%s%s", prefix, item->key->text)))
            return false;
    }
    return true;
}

static void warn_of_unknown_tensors(const struct moe_recipe *recipe, const struct moe_yaml *types)
{
    moe_yaml_each (item, types) {
        bool known = false;
        for (size_t i = 0; i < recipe->tensor_count; i++)
            known |=
                moe_span_ends(moe_span_of(recipe->tensors[i].name), moe_span_of(item->key->text));
        if (!known)
            moe_warn_at(item->key, "no tensor has this name");
    }
}

static bool read_all_tensors(const struct loading *work, const struct moe_yaml *outside_layers)
{
    struct moe_recipe *recipe = work->recipe;
    size_t count = outside_layers->count;
    for (int layer = 0; layer < recipe->layers; layer++)
        count += work->common.tensors->count + count_of(work->of_layer[layer].tensors);
    recipe->tensors = moe_new(work->arena, struct moe_recipe_tensor, count, work->error);
    bool ok = recipe->tensors && read_tensors(work, outside_layers, -1);
    for (int layer = 0; ok && layer < recipe->layers; layer++)
        ok = read_tensors(work, work->common.tensors, layer) &&
             read_tensors(work, work->of_layer[layer].tensors, layer);
    warn_of_unknown_tensors(recipe, ok ? work->types : NULL);
    warn_of_unknown_tensors(recipe, ok ? work->sensitive_types : NULL);
    return ok;
}

/* `name` is a format, or one of `mixes`. */
static bool read_mix(struct loading *work, const struct moe_yaml *mixes, const char *name)
{
    moe_yaml_each (item, mixes) {
        if (strcasecmp(item->key->text, name) != 0)
            continue;
        const struct moe_yaml *type = NULL;
        const struct moe_yaml_field fields[] = {
            {.key = "type", .value = &type, .required = true},
            {.key = "except", .value = &work->types, .type = MOE_YAML_MAP},
            {.key = "in_sensitive_layers", .value = &work->sensitive_types, .type = MOE_YAML_MAP}};
        return moe_yaml_fields(item->value, "a mix", fields, MOE_COUNT(fields), work->error) &&
               (work->format = format_at(type, work->error));
    }
    if ((work->format = moe_format_named(name, work->error)))
        return true;
    moe_yaml_each (item, mixes)
        moe_error_append(work->error, ", %s", item->key->text);
    return false;
}

static bool read_recipe(struct loading *work, const struct moe_yaml *root,
                        const struct moe_synth_options *options)
{
    struct moe_recipe *recipe = work->recipe;
    struct moe_error *error = work->error;
    const struct moe_yaml *architecture = NULL, *pretokenizer = NULL, *layers = NULL,
                          *vocabulary = NULL, *tensors = NULL, *type = NULL, *kinds = NULL,
                          *mixes = NULL;
    struct kind_order order = {0};
    const struct moe_yaml_field fields[] = {
        {.key = "architecture", .value = &architecture, .required = true},
        {.key = "splitter", .value = &pretokenizer, .required = true},
        {.key = "layers", .value = &layers, .required = true},
        {.key = "vocabulary", .value = &vocabulary, .required = true},
        {.key = "integers", .value = &work->common.numbers[INTEGERS], .type = MOE_YAML_MAP},
        {.key = "floats", .value = &work->common.numbers[FLOATS], .type = MOE_YAML_MAP},
        {.key = "booleans", .value = &work->common.numbers[BOOLEANS], .type = MOE_YAML_MAP},
        {.key = "texts", .value = &recipe->texts, .type = MOE_YAML_MAP},
        {.key = "type", .value = &type},
        {.key = "mixes", .value = &mixes, .type = MOE_YAML_MAP},
        {.key = "tensors", .value = &tensors, .type = MOE_YAML_MAP, .required = true},
        {.key = "layer_tensors",
         .value = &work->common.tensors,
         .type = MOE_YAML_MAP,
         .required = true},
        {.key = "kinds", .value = &kinds, .type = MOE_YAML_MAP},
        {.key = "first", .value = &order.first, .type = MOE_YAML_LIST},
        {.key = "cycle", .value = &order.cycle, .type = MOE_YAML_LIST},
        {.key = "after", .value = &order.after, .type = MOE_YAML_LIST},
    };
    const struct range depths = {.least = 1, .most = MAX_LAYERS, .whole = true};
    const struct range sizes = {.least = MOE_SYNTH_LEAST_TOKENS, .most = MAX_EXTENT, .whole = true};
    double layer_count = 0, token_count = 0;
    if (!moe_yaml_fields(root, "a shape", fields, MOE_COUNT(fields), error) ||
        !read_number(layers, depths, &layer_count, error) ||
        !read_number(vocabulary, sizes, &token_count, error) ||
        !moe_yaml_expect_each(recipe->texts, MOE_YAML_SCALAR, "a text", error))
        return false;
    const char *usual = type ? type->text : "q8_0";
    if (!read_mix(work, mixes, options->format ? options->format : usual))
        return false;
    recipe->architecture = architecture->text;
    recipe->pretokenizer = pretokenizer->text;
    work->main_layers = options->layers ? options->layers : (int)layer_count;
    recipe->layers = work->main_layers + count_of(order.after);
    recipe->vocabulary = (int)token_count;
    return read_kinds(work, kinds, order) && read_numbers(work) && read_all_tensors(work, tensors);
}

bool moe_recipe_load(struct moe_recipe *recipe, const struct moe_synth_options *options,
                     struct moe_arena *arena, struct moe_error *error)
{
    *recipe = (struct moe_recipe){0};
    if (options->layers < 0 || options->layers > MAX_LAYERS)
        return moe_fail_usage(error, "the number of layers must be from 1 to %d", MAX_LAYERS);
    struct loading work = {.recipe = recipe, .arena = arena, .error = error};
    const char *path = moe_data_find("data/shapes", options->shape, arena, error);
    const struct moe_yaml *root = path ? moe_yaml_load(path, arena, error) : NULL;
    return root && read_recipe(&work, root, options);
}
