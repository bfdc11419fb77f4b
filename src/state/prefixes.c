#include "state/prefixes.h"

#include <openssl/evp.h>
#include <sys/queue.h>

#include "base/table.h"

struct entry {
    uint64_t id, prefix;
    int length;
    struct moe_salt salt;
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

bool moe_salt_add(struct moe_salt *salt, const void *bytes, size_t length, struct moe_error *error)
{
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    bool ok = digest && EVP_DigestInit_ex(digest, EVP_sha256(), NULL) &&
              EVP_DigestUpdate(digest, salt->bytes, sizeof salt->bytes) &&
              EVP_DigestUpdate(digest, bytes, length) &&
              EVP_DigestFinal_ex(digest, salt->bytes, NULL);
    EVP_MD_CTX_free(digest);
    return ok || moe_fail(error, "cannot compute the SHA-256 of a cache salt");
}

struct moe_prefixes *moe_prefixes_make(int blocks, struct moe_arena *arena, struct moe_error *error)
{
    struct moe_prefixes *index = moe_new(arena, struct moe_prefixes, 1, error);
    if (!index)
        return NULL;
    *index = (struct moe_prefixes){.entries = moe_new(arena, struct entry, blocks, error),
                                   .buckets = moe_new(arena, struct bucket, blocks, error),
                                   .count = blocks,
                                   .last_id = MOE_EMPTY_PREFIX};
    return index->entries && index->buckets ? index : NULL;
}

static struct bucket *bucket_of(const struct moe_prefixes *index, struct moe_block_key key)
{
    uint64_t hash = moe_hash(MOE_HASH_START, &key.prefix, sizeof key.prefix);
    hash = moe_hash(hash, &key.salt, sizeof key.salt);
    hash = moe_hash(hash, key.tokens, key.length * sizeof *key.tokens);
    return &index->buckets[(hash >> 32) % index->count];
}

int moe_prefixes_find(const struct moe_prefixes *index, struct moe_block_key key)
{
    const struct entry *entry;
    LIST_FOREACH (entry, bucket_of(index, key), link)
        if (entry->prefix == key.prefix && entry->length == key.length &&
            moe_same_salt(&entry->salt, &key.salt) &&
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
    *entry = (struct entry){.id = twin == MOE_NO_BLOCK ? ++index->last_id : index->entries[twin].id,
                            .prefix = key.prefix,
                            .length = key.length,
                            .salt = key.salt};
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
