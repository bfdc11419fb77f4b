/* A graph read against the op table. For the input, the output and each layer, the result says
 * which stages run, with their keys resolved and their edges checked, in an order that can run.
 * Resolving needs no model. */
#pragma once

#include "yaml/params.h"

enum {
    MOE_MAX_AFTER = 8,
    MOE_MAX_EDGES = MOE_MAX_INPUTS + MOE_MAX_AFTER, /* the inputs, then what `after` names */
    MOE_MAX_BATCH = 16384,
    MOE_MAX_DEPTH = 64,
};

/* Where a weight comes from. All but `names` are NULL or 0 unless the graph gives a map. */
struct moe_weight_source {
    const struct moe_yaml *names; /* one, or several to try in turn; NULL for no weight */
    const struct moe_yaml *bias, *scales, *zero_points;
    int bits, block_size;
};

/* An *entry* is a stage's position in the file, which the stage's alternatives and all layers
 * share. */
struct moe_resolved_stage {
    const struct moe_yaml *name, *body;
    const struct moe_op *op;
    enum moe_section section;
    int entry;
    const struct moe_yaml *edge_names[MOE_MAX_EDGES];
    int edges[MOE_MAX_EDGES]; /* entries, or -1 */
    struct moe_weight_source weights[MOE_MAX_WEIGHTS];
    double options[MOE_MAX_OPTIONS];
    unsigned set_options; /* a bit for each that comes from --set */
    int priority;         /* higher runs first */
    enum moe_device device;
};

/* The stages that run in the input, the output or one layer, each after those that it waits for. */
struct moe_stage_list {
    struct moe_resolved_stage *stages;
    int count;
};

struct moe_resolved_graph {
    const struct moe_graph *graph;
    int starts[MOE_SECTION_COUNT + 1]; /* the sections' first entries */
    int *next; /* for each input's entry, the one that replaces it after each layer, or -1 */
    struct moe_stage_list input, output;
    /* One for each layer. Without a model, list n has each stage's alternative n, or its last. */
    struct moe_stage_list *layer_lists;
    int layer_list_count;
    int stage_count;                     /* in all of those */
    int layers;                          /* 0 if the graph has none, or only a model can tell */
    int skipped_layers;                  /* that a model has after them */
    int first_layer;                     /* 0; an MTP head's only one is the first skipped */
    int batch_size, pipeline_depth;      /* or MOE_AUTO */
    int prefill_routing, decode_routing; /* each an enum moe_routing */
};

bool moe_resolve_graph(struct moe_resolved_graph *resolved, const struct moe_params *params,
                       struct moe_arena *arena, struct moe_error *error);

/* Resolves the MTP head's graph, and checks it against the model's. `params` are the model's. */
bool moe_resolve_mtp_graph(struct moe_resolved_graph *head, const struct moe_resolved_graph *model,
                           struct moe_params params, struct moe_arena *arena,
                           struct moe_error *error);

/* The stage of an output that `head` calls the hidden state, or NULL. */
const struct moe_resolved_stage *moe_hidden_stage(const struct moe_stage_list *output,
                                                  const struct moe_graph *head);

static inline int moe_entry_count(const struct moe_resolved_graph *resolved)
{
    return resolved->starts[MOE_SECTION_COUNT];
}

/* ---- Reading a stage's body, in three steps ---- */

/* Reads what no parameter changes: the op, that the keys are right, and the names of the edges. */
bool moe_stage_outline(struct moe_resolved_stage *stage, struct moe_error *error);

/* Whether the stage's `if` and `unless` let it stay. Without a model they always do. */
bool moe_stage_stays(const struct moe_resolved_stage *stage, const struct moe_params *params,
                     bool *stays, struct moe_error *error);

/* Reads the weights and options. Priority is MOE_AUTO unless the stage gives one. */
bool moe_stage_resolve(struct moe_resolved_stage *stage, const struct moe_params *params,
                       struct moe_error *error);

/* One key that a stage of some op may have. A dot in `key` stands for nesting. */
struct moe_key_info {
    const char *key;
    const char *type;     /* a kind of stage result, "tensor", or the type of an option */
    const char *choices;  /* separated by ", "; NULL unless the type is "choice" */
    const char *fallback; /* the default, or NULL */
    const char *summary;
    bool required, repeats;
};

struct moe_op_info {
    const char *name, *summary, *result;
    struct moe_key_info keys[48];
    int key_count;
};

/* Describes op number `index`. Returns false past the last one. */
bool moe_op_info(int index, struct moe_op_info *info);
