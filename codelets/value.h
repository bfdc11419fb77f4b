/* What flows between stages, and how it lies in memory. No layout holds a pointer, so a value can
 * be copied to any device. */
#ifndef MOE_CODELETS_VALUE_H
#define MOE_CODELETS_VALUE_H

#include "base/arith.h"

enum { MOE_MAX_EXPERTS = 4096 };

struct moe_row {
    int32_t sequence, position, token;
};

/* Rows come in any order, except that those whose logits are wanted come first. */
struct moe_batch {
    int32_t count, wanted;
    struct moe_row rows[];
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
    int32_t index; /* in routing, the expert; in groups, the place in `rows` */
    float weight;
};

/* A view of the routing sorted by expert. The three arrays lie one after another. */
struct moe_groups {
    int32_t *starts;            /* [experts + 1]: expert e has rows[starts[e] .. starts[e + 1]) */
    int32_t *rows;              /* [assignments], rising within an expert */
    struct moe_choice *choices; /* [rows][top_k] */
};

/* Needs `starts` to have been written. */
static inline struct moe_groups moe_groups_view(const void *value, int experts)
{
    int32_t *starts = (int32_t *)value, *rows = starts + experts + 1;
    return (struct moe_groups){starts, rows, (struct moe_choice *)(rows + starts[experts])};
}

static inline size_t moe_value_bytes(struct moe_shape shape, int rows)
{
    size_t assignments = (size_t)rows * shape.top_k;
    if (shape.kind == MOE_ACTIVATIONS)
        return (size_t)rows * shape.width * sizeof(float);
    if (shape.kind == MOE_ROUTING)
        return assignments * sizeof(struct moe_choice);
    return (shape.width + 1 + assignments) * sizeof(int32_t) +
           assignments * sizeof(struct moe_choice);
}

static inline const char *moe_kind_name(enum moe_kind kind)
{
    static const char *const names[] = {"nothing", "activations", "routing", "groups"};
    return names[kind];
}

#endif
