/* A tournament tree: the least of some keys, kept up to date as they change. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "base/arena.h"

#define MOE_NO_KEY UINT64_MAX

/* Key i is node count + i. Each node before those is the lesser of nodes 2n and 2n + 1. */
struct moe_tournament {
    size_t count;
    uint64_t *nodes;
};

/* All keys start as MOE_NO_KEY. */
static inline bool moe_tournament_init(struct moe_tournament *tree, int count,
                                       struct moe_arena *arena, struct moe_error *error)
{
    size_t nodes = 2 * (size_t)count + 2;
    *tree =
        (struct moe_tournament){.count = count, .nodes = moe_new(arena, uint64_t, nodes, error)};
    return tree->nodes && memset(tree->nodes, 0xff, nodes * sizeof *tree->nodes);
}

/* Climbs only as far as the change matters, which is seldom far. */
static inline void moe_tournament_set(struct moe_tournament *tree, int index, uint64_t key)
{
    for (size_t node = tree->count + index; tree->nodes[node] != key; node /= 2) {
        tree->nodes[node] = key;
        if (node == 1)
            break;
        key = key < tree->nodes[node ^ 1] ? key : tree->nodes[node ^ 1];
    }
}

static inline uint64_t moe_tournament_least(const struct moe_tournament *tree)
{
    return tree->nodes[1];
}
