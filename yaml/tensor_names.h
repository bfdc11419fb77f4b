/* How a graph names a tensor. The layer's prefix goes before each of these but /N.
 *
 *     N            N.weight, or else N; with N.bias and N.scale, if the file has them
 *     /N           the same, outside the layer
 *     N.$expert    one tensor for each expert, stacked
 *     N.$part      the op's own rows of a tensor that holds several weights
 *     none         no weight, where the op's key is optional */
#pragma once

#include "loader/file.h"
#include "yaml/graph.h"

#define MOE_EXPERT_VARIABLE "$expert"
#define MOE_PART_SUFFIX ".$part"
#define MOE_WEIGHT_SUFFIX ".weight"

struct moe_name {
    char text[512];
};

/* `pattern`, with `number` in place of any `variable`. */
struct moe_name moe_substitute(const char *pattern, const char *variable, int number);

/* What goes before the names of a layer's tensors: nothing for layer -1. */
struct moe_name moe_layer_prefix(const struct moe_graph *graph, int layer);
/* Every name begins with an empty prefix. */
bool moe_has_layer_prefix(const struct moe_graph *graph, int layer, const char *tensor);

/* Returns `prefix`; or, for a name with a slash, steps past that and returns an empty one. */
const char *moe_prefix_for(const char *prefix, const char **name);

/* The model's tensor of that name and suffix, or NULL. A NULL suffix is .weight, or else none. */
const struct moe_tensor *moe_named_tensor(const struct moe_file *model, const char *prefix,
                                          const char *name, const char *suffix);
