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

#include "base/arena.h"
#include "codelets/batch.h"

enum { MOE_EMPTY_PREFIX = 0, MOE_NO_BLOCK = -1 };

/* A SHA-256, or zeros for no salt. */
struct moe_salt {
    uint8_t bytes[32];
};

/* Makes `salt` the digest of itself and then `length` more bytes. */
bool moe_salt_add(struct moe_salt *salt, const void *bytes, size_t length, struct moe_error *error);

static inline bool moe_same_salt(const struct moe_salt *a, const struct moe_salt *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

struct moe_block_key {
    uint64_t prefix; /* the id of all that comes before */
    const int32_t *tokens;
    int length;           /* up to MOE_PAGE_SIZE */
    struct moe_salt salt; /* zeros, unless `prefix` is MOE_EMPTY_PREFIX */
};

struct moe_prefixes;

/* For blocks that are numbered from 0 to `blocks` - 1. */
struct moe_prefixes *moe_prefixes_make(int blocks, struct moe_arena *arena,
                                       struct moe_error *error);

int moe_prefixes_find(const struct moe_prefixes *index, struct moe_block_key key);

/* Lists a block. If another has the same key, this one takes its place and its id, and that one is
 * returned. */
int moe_prefixes_add(struct moe_prefixes *index, int block, struct moe_block_key key);

void moe_prefixes_remove(struct moe_prefixes *index, int block);

/* Of the prefix that ends with a block. It holds until the block is next added. */
uint64_t moe_prefixes_id(const struct moe_prefixes *index, int block);
