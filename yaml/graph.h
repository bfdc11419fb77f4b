/* The description of a graph: what its file says, with the outline checked. What a stage's own keys
 * mean depends on its op, and is for resolved.h to say. */
#pragma once

#include "base/table.h"
#include "base/yaml_tree.h"

enum moe_section { MOE_INPUT, MOE_LAYER, MOE_OUTPUT, MOE_SECTION_COUNT };

struct moe_param {
    const struct moe_yaml *name;
    const struct moe_yaml *key;      /* of the model's metadata, or NULL */
    const struct moe_yaml *names;    /* a map from that key's numbers to words, or NULL */
    const struct moe_yaml *fallback; /* a value, a list of them or a rule; or NULL */
    const struct moe_yaml *only;     /* the one value that is supported, or NULL */
};

/* The tokens that cut a reply into messages: `open` header `body` text `close` */
struct moe_channels {
    const struct moe_yaml *open, *body, *close;
    const struct moe_yaml *answer; /* a word in the header of a message that is for the user */
};

/* Lists of patterns, for what a model's file may hold though no stage reads it. */
struct moe_ignored {
    const struct moe_yaml *tensors, *keys;
};

/* Nodes that the file leaves out are NULL. */
struct moe_graph {
    const char *path;
    const struct moe_yaml *architecture;
    struct moe_param *params;
    int param_count;
    struct moe_table param_index;                     /* by name */
    const struct moe_yaml *stages[MOE_SECTION_COUNT]; /* maps from a name to a stage or a list */
    const struct moe_yaml *repeat, *skip_last, *prefix, *next;
    const struct moe_yaml *batch_size, *pipeline_depth, *prefill_routing, *decode_routing;
    struct moe_ignored ignored;
    const struct moe_yaml *pretokenizer, *stop; /* text.splitter and text.stop */
    struct moe_channels channels;               /* all or none */
    /* The MTP head: a graph with its own input and output, and the same layer. */
    struct moe_graph *head;
    const struct moe_yaml *hidden; /* only in a head: the stage that gives the hidden state */
};

/* Any other graph runs from tensors to tensors, for `moe-sched apply`. */
static inline bool moe_is_language_model(const struct moe_graph *graph)
{
    return graph->architecture != NULL;
}

/* Whether this is another graph's `head`. */
static inline bool moe_is_mtp_head(const struct moe_graph *graph)
{
    return graph->hidden != NULL;
}

bool moe_graph_load(struct moe_graph *graph, const char *path, struct moe_arena *arena,
                    struct moe_error *error);

/* The parameter that reads a key of the metadata, or NULL. */
const struct moe_param *moe_graph_reader(const struct moe_graph *graph, const char *key);

/* Reads an `ignore` section, which may be NULL. */
bool moe_read_ignored(struct moe_ignored *ignored, const struct moe_yaml *map,
                      struct moe_error *error);
