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

/* FNV-1a, then linear probing to the key's slot or a free one. */
static struct moe_table_slot *probe(const struct moe_table *table, const void *key, size_t length)
{
    uint64_t hash = 0xcbf29ce484222325;
    for (size_t i = 0; i < length; i++)
        hash = (hash ^ ((const uint8_t *)key)[i]) * 0x100000001b3;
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
    *slot = (struct moe_table_slot){key, (uint32_t)length, index};
    return true;
}

int32_t moe_table_find(const struct moe_table *table, const void *key, size_t length)
{
    const struct moe_table_slot *slot = probe(table, key, length);
    return slot->key ? slot->index : -1;
}
