/* A graph read against the op table: each stage's keys resolved, its edges found and checked, and
 * the stages of each section put in an order that can run. It needs no model. */
#ifndef MOE_PLAN_BLUEPRINT_H
#define MOE_PLAN_BLUEPRINT_H

#include "plan/params.h"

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

struct moe_blueprint_stage {
    const struct moe_yaml *name;
    const struct moe_op *op;
    enum moe_section section;
    int index; /* in the blueprint's stages */
    const struct moe_yaml *edge_names[MOE_MAX_EDGES];
    const struct moe_blueprint_stage *edges[MOE_MAX_EDGES];
    struct moe_weight_source weights[MOE_MAX_WEIGHTS];
    double options[MOE_MAX_OPTIONS];
    unsigned set_options; /* a bit for each that comes from --set */
    int priority;         /* higher runs first */
    enum moe_device device;
    bool left_out; /* by its `if` or `unless` */
    const struct moe_blueprint_stage
        *next; /* for an input: the stage that replaces it each layer */
};

struct moe_blueprint {
    const struct moe_graph *graph;
    struct moe_blueprint_stage *stages;       /* as in the file, without those that are left out */
    const struct moe_blueprint_stage **order; /* by section, each after those that it waits for */
    int starts[MOE_SECTION_COUNT + 1];        /* of the sections, in both arrays */
    int layers;                               /* 0 if it has none, or only a model can tell */
    int batch_size, pipeline_depth;           /* or MOE_AUTO */
    int prefill_routing, decode_routing;      /* each an enum moe_routing */
};

bool moe_blueprint_make(struct moe_blueprint *blueprint, const struct moe_params *params,
                        struct moe_arena *arena, struct moe_error *error);

/* Reads the op and keys of one stage, and leaves its edges as names. Priority is MOE_AUTO unless
 * the stage gives one. */
bool moe_stage_read(struct moe_blueprint_stage *stage, const struct moe_yaml *body,
                    const struct moe_params *params, struct moe_error *error);

#endif
