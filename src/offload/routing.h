/* A recorded routing: which experts each batch used in each layer, in order. */
#pragma once

#include "base/error.h"
#include "base/list.h"
#include "base/timing.h"
#include "offload/cache.h"
#include "offload/speeds.h"

enum { MOE_REPLAYED_POLICIES = 4 };

struct moe_replay {
    double share; /* of the experts, that fit the cache; the caller sets it */
    bool pages;   /* likewise: the cache is the one in RAM, and what is uploaded is read */
    int slots;
    struct {
        const char *name;
        struct moe_cache_counts phases[MOE_PHASES];
    } policies[MOE_REPLAYED_POLICIES];
};

struct moe_routed_layer {
    int first_expert, experts, top_k; /* experts are numbered through all layers */
    struct moe_work expert, rest;     /* one expert, and all of the layer but the experts */
};

struct moe_routed_visit {
    enum moe_phase phase;
    int layer, rows;
    size_t first_use, end_use;
};

struct moe_expert_use {
    int expert, tokens;
};

struct moe_recording {
    const struct moe_routed_layer *layers; /* of the model */
    int layer_count, experts;
    MOE_LIST(struct moe_routed_visit) visits;
    MOE_LIST(struct moe_expert_use) uses;
};

/* Adds the lines of a trace's routing.csv. The caller frees the lists, even after a failure. */
bool moe_recording_read(struct moe_recording *recording, const char *path, struct moe_error *error);

/* Fills in a replay from its `share`. */
bool moe_recording_replay(const struct moe_recording *recording, const struct moe_speeds *speeds,
                          struct moe_replay *replay, struct moe_error *error);
