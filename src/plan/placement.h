/* Which device runs each node, given the GPUs' memory. doc/offload.md states the rules. */
#pragma once

#include "plan/footprint.h"
#include "plan/sizes.h"

/* What the user keeps off the GPUs. Zeros keep nothing off. */
struct moe_gpu_limits {
    int cpu_units;     /* the number of last layers, with the output as the very last */
    int expert_layers; /* the number of first layers whose routed experts stay off */
};

/* What one GPU holds. */
struct moe_gpu_use {
    int first_layer, layers;
    int resident_experts;      /* that stay there */
    int cached_experts, slots; /* that share the cache; how many of them fit at once */
    size_t budget, weight_bytes, kv_bytes, buffer_bytes, slot_bytes;
    size_t expert_cache_bytes;
};

/* What there is, and what must fit in it. */
struct moe_room {
    int gpus;
    size_t budgets[MOE_MAX_GPUS];
    bool caches; /* whether a GPU may hold some of a layer's experts */
    /* If not NULL, some layers stay whole beside a cache, where these predict faster decode. */
    const struct moe_speeds *speeds;
    struct moe_gpu_limits limits;
    struct moe_plan_sizes sizes;
    int first_layer, layers; /* this rank's. The first rank also has the input and the output */
};

struct moe_placement {
    struct moe_node_device *devices; /* for each node */
    int gpu_count;                   /* up to the last that has a node; 0 if nothing fits */
    struct moe_gpu_use gpus[MOE_MAX_GPUS];
    int cpu_stages;
    bool needs_cpu; /* for more than the input */
    bool caches;    /* some GPU has an expert cache */
};

bool moe_place_on_cpu(struct moe_placement *placement, const struct moe_network *network,
                      const struct moe_room *room, struct moe_arena *arena,
                      struct moe_error *error);

/* Puts all on the first GPU, or else leaves `gpu_count` 0 and the rest without meaning. */
bool moe_place_whole(struct moe_placement *placement, const struct moe_network *network,
                     const struct moe_room *room, struct moe_arena *arena, struct moe_error *error);

/* Puts as much on the GPUs as fits. Fails if the stages that the graph sends there do not. */
bool moe_place_offloaded(struct moe_placement *placement, const struct moe_network *network,
                         const struct moe_room *room, struct moe_arena *arena,
                         struct moe_error *error);
