/* Where a value in a graph comes from: a setting first, then the model's metadata, then a default.
 * Each of those may differ from layer to layer. */
#pragma once

#include "yaml/params.h"

struct moe_source {
    const char *text; /* NULL if it is `number` */
    double number;
    const char *setting;
    const struct moe_gguf_value *metadata;
    bool unknown;  /* it would come from the model */
    char item[64]; /* holds the text, if that is from a setting's list */
};

/* For a literal, a $name, a list with a value for each layer, or a rule. */
bool moe_find_source(const struct moe_params *params, const struct moe_yaml *node,
                     struct moe_source *source, struct moe_error *error);

static inline double moe_source_number(const struct moe_source *source)
{
    return source->text ? moe_parse_number(source->text) : source->number;
}

const struct moe_param *moe_find_param(const struct moe_graph *graph, const char *name,
                                       struct moe_error *error);
