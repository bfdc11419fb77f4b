/* A blueprint bound to a model: the layers expanded, the tensors found, and every shape checked. */
#ifndef MOE_PLAN_NETWORK_H
#define MOE_PLAN_NETWORK_H

#include "plan/blueprint.h"

/* One stage of one layer. */
struct moe_node {
    const struct moe_blueprint_stage *source;
    int layer;                /* -1 outside the layers */
    int edges[MOE_MAX_EDGES]; /* earlier nodes, or -1 */
    struct moe_stage stage;
    int tensors[MOE_MAX_WEIGHTS][2]; /* the model's index of each matrix and bias, or -1 */
    bool all_rows; /* some state depends on it; any other node computes only the wanted rows */
};

struct moe_network {
    const struct moe_blueprint *blueprint;
    const struct moe_gguf *model;
    struct moe_node *nodes; /* in an order that can run; the last gives the logits */
    int count;
    bool *used; /* for each of the model's tensors */
};

/* Warns of the model's tensors that the graph leaves unused. */
bool moe_network_make(struct moe_network *network, const struct moe_blueprint *blueprint,
                      const struct moe_gguf *model, struct moe_arena *arena,
                      struct moe_error *error);

/* The node whose groups this one reads, or -1. */
int moe_node_groups(const struct moe_node *node);

/* Says which node an error is about. Returns false. */
bool moe_node_blame(const struct moe_node *node, struct moe_error *error);

#endif
