/* The prefix cache's index: which block holds some tokens after a given prefix.
 *
 * A prefix is known by an id, which stands for all its tokens from the start of the sequence. Ids
 * are never used twice and tokens are compared in full, so a match is exact. If a block is removed
 * before those that follow it, they are merely out of reach.
 *
 * The key of a sequence's first block also has a salt. So sequences with different salts share no
 * block, nor any page that is attached to one. */
#pragma once

#include <string.h>
#include <sys/queue.h>

#include "base/arena.h"
#include "codelets/batch.h"

enum { MOE_EMPTY_PREFIX = 0, MOE_NO_BLOCK = -1 };

/* A SHA-256, or zeros for no salt. */
struct moe_salt {
    uint8_t bytes[32];
};

/* Replaces `salt` by the digest of `salt` and `bytes`. */
bool moe_salt_add(struct moe_salt *salt, const void *bytes, size_t length, struct moe_error *error);

static inline bool moe_same_salt(const struct moe_salt *a, const struct moe_salt *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

struct moe_block_key {
    uint64_t prefix; /* the id of all that comes before */
    const int32_t *tokens;
    int length;           /* from 1 to MOE_PAGE_SIZE */
    struct moe_salt salt; /* zeros, unless `prefix` is MOE_EMPTY_PREFIX */
};

struct moe_prefixes {
    struct moe_listed_block {
        uint64_t id, prefix; /* of the prefixes that end with the block, and before it */
        int length;
        struct moe_salt salt;
        int32_t tokens[MOE_PAGE_SIZE];
        LIST_ENTRY(moe_listed_block) link;
    } * blocks; /* each holds until its block is next added */
    LIST_HEAD(moe_bucket, moe_listed_block) * buckets;
    int count; /* of each */
    uint64_t last_id;
};

/* For blocks that are numbered from 0 to `blocks` - 1. */
struct moe_prefixes *moe_prefixes_make(int blocks, struct moe_arena *arena,
                                       struct moe_error *error);

/* The block that has the most of the key's first tokens, and no others; or MOE_NO_BLOCK. With
 * `or_longer`, a block may also have all of them and more. Of equal blocks, the newest wins. */
int moe_prefixes_find(const struct moe_prefixes *index, struct moe_block_key key, bool or_longer);

/* Lists `block`. If a twin with the same key is listed, `block` replaces it and takes its id, and
 * the twin is returned. */
int moe_prefixes_add(struct moe_prefixes *index, int block, struct moe_block_key key);

void moe_prefixes_remove(struct moe_prefixes *index, int block);
