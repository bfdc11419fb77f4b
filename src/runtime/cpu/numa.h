/* Weights near the workers that read them. Each matrix is cut by rows into a share for each NUMA
 * node, whose workers start on it: see struct moe_team. A huge page goes whole to one node, and a
 * tensor that holds both gate and up is cut as one matrix. */
#pragma once

#include "network/network.h"

typedef void moe_numa_share_fn(const void *data, size_t bytes, int numa_node, void *user);

/* Visits the shares of a tensor, in order. Matrices too small to be worth cutting have none. */
void moe_each_numa_share(const struct moe_tensor *tensor, int numa_nodes, moe_numa_share_fn *visit,
                         void *user);

/* Moves the weights' pages that are in memory. Where the system will not, they are only slower. */
void moe_move_weights(const struct moe_network *network, int numa_nodes);
