/* The memory that plans take on each device. The runtime allocates by these same sizes. */
#pragma once

#include "disk/reader.h"
#include "plan/plan.h"

struct moe_footprint {
    size_t weights;       /* on the host, these are mapped */
    size_t dense_weights; /* on the host: those that every token reads whole */
    size_t states, buffers;
};

/* What all of an engine's plans take on `device`, each with its buffer sets. */
bool moe_footprint_on(int device, const struct moe_plan *plans, int count,
                      struct moe_footprint *footprint, struct moe_error *error);

/* How the host reads a node's weight after the start. */
enum moe_reading {
    MOE_UNREAD, /* not at all */
    MOE_SPARSE, /* each token reads a part: its own row, or its own experts */
    MOE_DENSE,  /* each token reads it whole */
};

enum moe_reading moe_host_reading(const struct moe_plan *plan, int node, int weight);

/* Whether a node is routed experts that the host runs, or uploads to a GPU's cache. */
bool moe_host_has_experts(const struct moe_plan *plan, int node);

/* The bytes of one expert's matrix, if paging would read them from the file; otherwise 0. */
size_t moe_paged_bytes(const struct moe_file *model, const struct moe_weight *weight);

/* What those take in a slot, since a read begins and ends with a whole block. */
static inline size_t moe_paged_room(size_t bytes)
{
    return bytes ? moe_round_up(bytes, MOE_READ_ALIGNMENT) + MOE_READ_ALIGNMENT : 0;
}

/* The host's routed experts, as paging sees them. */
struct moe_pageable {
    int experts, most_chosen; /* in all; by one token in one stage */
    size_t bytes, slot_bytes; /* of all; for the largest */
};

struct moe_pageable moe_pageable_experts(const struct moe_plan *plan);

size_t moe_footprint_total(struct moe_footprint footprint);

/* What an allocation takes of a GPU's memory, and the largest that takes at most `room`. */
size_t moe_gpu_allocation(size_t bytes);
size_t moe_gpu_largest_allocation(size_t room);

/* The network's index of one tensor of a node's weight, or -1 if its GPU does not keep it. */
int moe_kept_tensor(const struct moe_plan *plan, int node, int weight, enum moe_weight_tensor part);

size_t moe_gpu_tensor_bytes(const struct moe_tensor *tensor);

/* What a node keeps on its GPU besides weights, or 0: its op's table, and its counts of experts. */
size_t moe_gpu_table_bytes(const struct moe_node *node);
size_t moe_gpu_tally_bytes(const struct moe_node *node);

/* What each buffer set has besides its buffers. The counters are each stage's, then
 * moe_cuda_top_k's. */
size_t moe_largest_batch_bytes(const struct moe_limits *limits);
size_t moe_gpu_counter_bytes(const struct moe_plan *plan);
size_t moe_gpu_stamp_bytes(const struct moe_network *network);
