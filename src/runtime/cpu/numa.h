/* Weights near the workers that read them. Each matrix is cut by rows into a part for each NUMA
 * node, whose workers start on it: see struct moe_team. */
#pragma once

#include "plan/network.h"

typedef void moe_part_fn(const void *data, size_t bytes, int numa_node, void *user);

/* Visits the parts of a tensor, in order. Matrices too small to be worth cutting have none. */
void moe_each_numa_part(const struct moe_tensor *tensor, int numa_nodes, moe_part_fn *visit,
                        void *user);

/* Moves the weights' pages that are in memory. Where the system will not, they are only slower. */
void moe_place_weights(const struct moe_network *network, int numa_nodes);
