/* A hash table from byte strings to indices, of a size known in advance. The keys are not copied,
 * so they must outlive the table. */
#pragma once

#include "base/arena.h"

#define MOE_HASH_START UINT64_C(0xcbf29ce484222325)

/* FNV-1a, carried on from `hash`. */
uint64_t moe_hash(uint64_t hash, const void *data, size_t length);

struct moe_table {
    struct moe_table_slot *slots;
    size_t mask;
};

bool moe_table_init(struct moe_table *table, size_t most, struct moe_arena *arena,
                    struct moe_error *error);

/* Returns false, and changes nothing, if the key is already there. */
bool moe_table_add(struct moe_table *table, const void *key, size_t length, int32_t index);

/* Returns -1 if the key is not there. */
int32_t moe_table_find(const struct moe_table *table, const void *key, size_t length);
