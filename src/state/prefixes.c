#include "state/prefixes.h"

#include <openssl/evp.h>

#include "base/arith.h"
#include "base/table.h"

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
    *index = (struct moe_prefixes){.blocks = moe_new(arena, struct moe_listed_block, blocks, error),
                                   .buckets = moe_new(arena, struct moe_bucket, blocks, error),
                                   .count = blocks,
                                   .last_id = MOE_EMPTY_PREFIX};
    return index->blocks && index->buckets ? index : NULL;
}

/* Only the first token is hashed, so that one bucket has the blocks of all lengths that may match.
 */
static struct moe_bucket *bucket_of(const struct moe_prefixes *index, struct moe_block_key key)
{
    uint64_t hash = moe_hash(MOE_HASH_START, key.tokens, sizeof *key.tokens);
    hash = key.prefix == MOE_EMPTY_PREFIX ? moe_hash(hash, &key.salt, sizeof key.salt)
                                          : moe_hash(hash, &key.prefix, sizeof key.prefix);
    return &index->buckets[(hash >> 32) % index->count];
}

int moe_prefixes_find(const struct moe_prefixes *index, struct moe_block_key key, bool or_longer)
{
    int best = MOE_NO_BLOCK, most = 0;
    for (const struct moe_listed_block *entry = LIST_FIRST(bucket_of(index, key));
         entry && most < key.length; entry = LIST_NEXT(entry, link)) {
        int shared = moe_min(entry->length, key.length);
        if (entry->prefix == key.prefix && shared > most &&
            (or_longer || shared == entry->length) &&
            memcmp(entry->tokens, key.tokens, shared * sizeof *key.tokens) == 0 &&
            moe_same_salt(&entry->salt, &key.salt)) {
            best = (int)(entry - index->blocks);
            most = shared;
        }
    }
    return best;
}

int moe_prefixes_add(struct moe_prefixes *index, int block, struct moe_block_key key)
{
    int twin = moe_prefixes_find(index, key, false);
    if (twin != MOE_NO_BLOCK && index->blocks[twin].length < key.length)
        twin = MOE_NO_BLOCK;
    if (twin != MOE_NO_BLOCK)
        moe_prefixes_remove(index, twin);
    struct moe_listed_block *entry = &index->blocks[block];
    uint64_t id = twin == MOE_NO_BLOCK ? ++index->last_id : index->blocks[twin].id;
    *entry = (struct moe_listed_block){
        .id = id, .prefix = key.prefix, .length = key.length, .salt = key.salt};
    memcpy(entry->tokens, key.tokens, key.length * sizeof *key.tokens);
    struct moe_bucket *bucket = bucket_of(index, key);
    LIST_INSERT_HEAD(bucket, entry, link);
    return twin;
}

void moe_prefixes_remove(struct moe_prefixes *index, int block)
{
    LIST_REMOVE(&index->blocks[block], link);
}
