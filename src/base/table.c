#include "base/table.h"

#include <string.h>

struct moe_table_slot {
    const void *key; /* NULL while the slot is free */
    uint32_t length;
    int32_t index;
};

bool moe_table_init(struct moe_table *table, size_t most, struct moe_arena *arena,
                    struct moe_error *error)
{
    size_t size = 2;
    while (size / 2 < most)
        size *= 2;
    table->mask = size - 1;
    table->slots = moe_new(arena, struct moe_table_slot, size, error);
    return table->slots != NULL;
}

uint64_t moe_hash(uint64_t hash, const void *data, size_t length)
{
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
    return hash;
}

/* Linear probing, to the key's slot or a free one. */
static struct moe_table_slot *probe(const struct moe_table *table, const void *key, size_t length)
{
    uint64_t hash = moe_hash(MOE_HASH_START, key, length);
    for (size_t at = hash ^ (hash >> 32);; at++) {
        struct moe_table_slot *slot = &table->slots[at & table->mask];
        if (!slot->key || (slot->length == length && memcmp(slot->key, key, length) == 0))
            return slot;
    }
}

bool moe_table_add(struct moe_table *table, const void *key, size_t length, int32_t index)
{
    struct moe_table_slot *slot = probe(table, key, length);
    if (slot->key)
        return false;
    *slot = (struct moe_table_slot){.key = key, .length = (uint32_t)length, .index = index};
    return true;
}

int32_t moe_table_find(const struct moe_table *table, const void *key, size_t length)
{
    const struct moe_table_slot *slot = probe(table, key, length);
    return slot->key ? slot->index : -1;
}
