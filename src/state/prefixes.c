#include "state/prefixes.h"

#include <string.h>
#include <sys/queue.h>

#include "base/table.h"

struct entry {
    uint64_t id, prefix;
    int length;
    int32_t tokens[MOE_PAGE_SIZE];
    LIST_ENTRY(entry) link;
};

LIST_HEAD(bucket, entry);

struct moe_prefixes {
    struct entry *entries;
    struct bucket *buckets;
    int count; /* of each */
    uint64_t last_id;
};

struct moe_prefixes *moe_prefixes_make(int blocks, struct moe_arena *arena, struct moe_error *error)
{
    struct moe_prefixes *index = moe_new(arena, struct moe_prefixes, 1, error);
    if (!index)
        return NULL;
    *index = (struct moe_prefixes){moe_new(arena, struct entry, blocks, error),
                                   moe_new(arena, struct bucket, blocks, error), blocks,
                                   MOE_EMPTY_PREFIX};
    return index->entries && index->buckets ? index : NULL;
}

static struct bucket *bucket_of(const struct moe_prefixes *index, struct moe_block_key key)
{
    uint64_t hash = moe_hash(MOE_HASH_START, &key.prefix, sizeof key.prefix);
    hash = moe_hash(hash, key.tokens, key.length * sizeof *key.tokens);
    return &index->buckets[(hash >> 32) % index->count];
}

int moe_prefixes_find(const struct moe_prefixes *index, struct moe_block_key key)
{
    const struct entry *entry;
    LIST_FOREACH (entry, bucket_of(index, key), link)
        if (entry->prefix == key.prefix && entry->length == key.length &&
            memcmp(entry->tokens, key.tokens, key.length * sizeof *key.tokens) == 0)
            return (int)(entry - index->entries);
    return MOE_NO_BLOCK;
}

int moe_prefixes_add(struct moe_prefixes *index, int block, struct moe_block_key key)
{
    int twin = moe_prefixes_find(index, key);
    if (twin != MOE_NO_BLOCK)
        moe_prefixes_remove(index, twin);
    struct entry *entry = &index->entries[block];
    struct bucket *bucket = bucket_of(index, key);
    *entry = (struct entry){twin == MOE_NO_BLOCK ? ++index->last_id : index->entries[twin].id,
                            key.prefix, key.length};
    memcpy(entry->tokens, key.tokens, key.length * sizeof *key.tokens);
    LIST_INSERT_HEAD(bucket, entry, link);
    return twin;
}

void moe_prefixes_remove(struct moe_prefixes *index, int block)
{
    LIST_REMOVE(&index->entries[block], link);
}

uint64_t moe_prefixes_id(const struct moe_prefixes *index, int block)
{
    return index->entries[block].id;
}
