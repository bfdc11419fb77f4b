#include "yaml/tensor_names.h"

#include <string.h>

struct moe_name moe_substitute(const char *pattern, const char *variable, int number)
{
    struct moe_name name;
    const char *at = strstr(pattern, variable);
    if (at)
        snprintf(name.text, sizeof name.text, "%.*s%d%s", (int)(at - pattern), pattern, number,
                 at + strlen(variable));
    else
        snprintf(name.text, sizeof name.text, "%s", pattern);
    return name;
}

struct moe_name moe_layer_prefix(const struct moe_graph *graph, int layer)
{
    return moe_substitute(graph->prefix && layer >= 0 ? graph->prefix->text : "", "$layer", layer);
}

bool moe_has_layer_prefix(const struct moe_graph *graph, int layer, const char *tensor)
{
    struct moe_name prefix = moe_layer_prefix(graph, layer);
    return strncmp(tensor, prefix.text, strlen(prefix.text)) == 0;
}

const char *moe_prefix_for(const char *prefix, const char **name)
{
    bool outside = **name == '/';
    *name += outside;
    return outside ? "" : prefix;
}

const struct moe_tensor *moe_named_tensor(const struct moe_file *model, const char *prefix,
                                          const char *name, const char *suffix)
{
    if (!suffix) {
        const struct moe_tensor *found = moe_named_tensor(model, prefix, name, MOE_WEIGHT_SUFFIX);
        return found ? found : moe_named_tensor(model, prefix, name, "");
    }
    char whole[2 * sizeof(struct moe_name)];
    prefix = moe_prefix_for(prefix, &name);
    snprintf(whole, sizeof whole, "%s%s%s", prefix, name, suffix);
    return moe_file_tensor(model, whole);
}
