/* The plan of one phase: which buffer each node writes and works in, and how large they are.
 * It is plain data. The runtime makes one set of buffers for each batch in flight. */
#ifndef MOE_PLAN_PLAN_H
#define MOE_PLAN_PLAN_H

#include "plan/network.h"

struct moe_node_buffers {
    int result;
    int workspace; /* or -1 */
};

struct moe_plan {
    const struct moe_network *network;
    struct moe_limits limits;
    struct moe_node_buffers *nodes;
    size_t *buffer_bytes; /* 0 for a buffer that no node uses */
    int buffer_count;
    size_t total_bytes; /* of one set of buffers */
};

bool moe_plan_make(struct moe_plan *plan, const struct moe_network *network,
                   struct moe_limits limits, struct moe_arena *arena, struct moe_error *error);

/* The state of a node, which all phases share, and of all nodes together. */
size_t moe_plan_state_bytes(const struct moe_plan *plan, int node);
size_t moe_plan_total_state_bytes(const struct moe_plan *plan);

#endif
