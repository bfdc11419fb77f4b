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
    MOE_ROUTING,     /* struct moe_assignment [rows][top_k], best first */
    MOE_GROUPS,      /* see struct moe_sorted_tokens */
};

struct moe_shape {
    enum moe_kind kind;
    int width; /* for routing and groups, the number of experts */
    int top_k;
};

/* One row for one expert. */
struct moe_assignment {
    int32_t index; /* in routing, the expert; once sorted, the assignment's number */
    float weight;
};

/* A view of the tokens sorted by expert. */
struct moe_sorted_tokens {
    int32_t *starts;         /* [experts + 1]: expert e has those from starts[e] to starts[e + 1] */
    int32_t *rows, *experts; /* of each assignment; rows rise within an expert */
    struct moe_assignment *by_row; /* [rows][top_k] */
};

/* Dense routing assigns every row to every expert, and only some of those are chosen. */
static inline size_t moe_count_assignments(struct moe_shape shape, const struct moe_limits *limits,
                                           int rows)
{
    return (size_t)rows * (limits->routing == MOE_ROUTING_DENSE ? shape.width : shape.top_k);
}

/* The arrays lie one after another, each with room for a whole batch. */
static inline struct moe_sorted_tokens
moe_sorted_tokens_view(const void *value, struct moe_shape shape, const struct moe_limits *limits)
{
    size_t assignments = moe_count_assignments(shape, limits, limits->rows);
    int32_t *starts = (int32_t *)value, *rows = starts + shape.width + 1;
    struct moe_sorted_tokens sorted = {.starts = starts,
                                       .rows = rows,
                                       .experts = rows + assignments,
                                       .by_row = (struct moe_assignment *)(rows + 2 * assignments)};
    return sorted;
}

static inline size_t moe_value_bytes(struct moe_shape shape, const struct moe_limits *limits,
                                     int rows)
{
    size_t row_bytes = shape.top_k * sizeof(struct moe_assignment);
    if (shape.kind == MOE_ACTIVATIONS)
        return (size_t)rows * shape.width * sizeof(float);
    if (shape.kind == MOE_ROUTING)
        return rows * row_bytes;
    return (shape.width + 1 + 2 * moe_count_assignments(shape, limits, limits->rows)) *
               sizeof(int32_t) +
           limits->rows * row_bytes;
}

static inline const char *moe_kind_name(enum moe_kind kind)
{
    static const char *const names[] = {"nothing", "activations", "routing", "groups"};
    return names[kind];
}
