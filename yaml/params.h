/* A graph's parameters, and the values that they give to options. A value comes from a setting
 * first, then from the model's metadata, and then from a default. Each may differ from layer to
 * layer. */
#pragma once

#include "codelets/op.h"
#include "loader/gguf.h"
#include "yaml/tensor_names.h"

enum { MOE_MAX_LAYERS = 4096 };

struct moe_params {
    const struct moe_graph *graph;
    const struct moe_file *model; /* NULL checks a graph alone */
    const char *const *settings;  /* NAME=VALUE */
    size_t setting_count;
    bool *consulted;    /* NULL, or a flag for each parameter whose value is asked for */
    int layer, layers;  /* the one in hand, and their number; outside the layers, both are 0 */
    int skipped_layers; /* an array in the metadata has values for those too */
};

/* Checks that every setting, and every default that is a $name, names a parameter, and that
 * none has a value but its `only` one. */
bool moe_params_check(const struct moe_params *params, struct moe_error *error);

/* The value of an option, from a literal or a $name; for a NULL node, the option's default.
 * Without a model, a value that would come from it is NaN. */
bool moe_params_value(const struct moe_params *params, const struct moe_yaml *node,
                      const struct moe_option *option, double *value, struct moe_error *error);

/* Whether the value of a node that moe_params_value has taken comes from a setting. */
bool moe_params_is_set(const struct moe_params *params, const struct moe_yaml *node);

/* The setting of a parameter, as NAME=VALUE, or NULL. The last one wins. */
const char *moe_params_setting(const struct moe_params *params, const char *name);

/* The model's value of ARCHITECTURE.key, or else of the key itself; or NULL. */
const struct moe_gguf_value *moe_params_metadata(const struct moe_params *params, const char *key);
