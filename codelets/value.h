/* What flows between stages, and how it lies in memory. No layout holds a pointer, so a value can
 * be copied to any device. */
#pragma once

#include "base/arith.h"
#include "codelets/batch.h"

enum { MOE_MAX_EXPERTS = 4096 };

/* What holds for all batches of a plan. */
struct moe_limits {
    int rows;      /* in a batch */
    int outputs;   /* rows of a batch that get logits */
    int context;   /* positions in a sequence */
    int sequences; /* in a batch */
    enum moe_routing routing;
    bool decode; /* then a segment is one row and any draft; output rows come first */
    int pages[MOE_STATE_KINDS]; /* in each pool */
};

enum moe_kind {
    MOE_ABSENT,
    MOE_ACTIVATIONS, /* float [rows][width] */
    MOE_ROUTING,     /* struct moe_choice [rows][top_k], best first */
    MOE_GROUPS,      /* see struct moe_groups */
};

struct moe_shape {
    enum moe_kind kind;
    int width; /* for routing and groups, the number of experts */
    int top_k;
};

struct moe_choice {
    int32_t index; /* in routing, the expert; once sorted, the assignment's number */
    float weight;
};

/* A view of the tokens sorted by expert. An *assignment* is one row for one expert. */
struct moe_groups {
    int32_t *starts;         /* [experts + 1]: expert e has those from starts[e] to starts[e + 1] */
    int32_t *rows, *experts; /* of each assignment; rows rise within an expert */
    struct moe_choice *choices; /* [rows][top_k] */
};

/* Dense routing assigns every row to every expert, and only some of those are chosen. */
static inline size_t moe_places(struct moe_shape groups, const struct moe_limits *limits, int rows)
{
    return (size_t)rows * (limits->routing == MOE_ROUTING_DENSE ? groups.width : groups.top_k);
}

/* The arrays lie one after another, each with room for a whole batch. */
static inline struct moe_groups moe_groups_view(const void *value, struct moe_shape shape,
                                                const struct moe_limits *limits)
{
    size_t places = moe_places(shape, limits, limits->rows);
    int32_t *starts = (int32_t *)value, *rows = starts + shape.width + 1;
    struct moe_groups groups = {.starts = starts,
                                .rows = rows,
                                .experts = rows + places,
                                .choices = (struct moe_choice *)(rows + 2 * places)};
    return groups;
}

static inline size_t moe_value_bytes(struct moe_shape shape, const struct moe_limits *limits,
                                     int rows)
{
    size_t choices = shape.top_k * sizeof(struct moe_choice);
    if (shape.kind == MOE_ACTIVATIONS)
        return (size_t)rows * shape.width * sizeof(float);
    if (shape.kind == MOE_ROUTING)
        return rows * choices;
    return (shape.width + 1 + 2 * moe_places(shape, limits, limits->rows)) * sizeof(int32_t) +
           limits->rows * choices;
}

static inline const char *moe_kind_name(enum moe_kind kind)
{
    static const char *const names[] = {"nothing", "activations", "routing", "groups"};
    return names[kind];
}
