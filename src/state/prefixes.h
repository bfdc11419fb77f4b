/* The prefix cache's index: which block holds some tokens after a given prefix.
 *
 * A prefix is known by an id, which stands for all its tokens from the start of the sequence. Ids
 * are never used twice and tokens are compared in full, so a match is exact. If a block is removed
 * before those that follow it, they are merely out of reach. */
#ifndef MOE_STATE_PREFIXES_H
#define MOE_STATE_PREFIXES_H

#include "base/arena.h"
#include "codelets/batch.h"

enum { MOE_EMPTY_PREFIX = 0, MOE_NO_BLOCK = -1 };

struct moe_block_key {
    uint64_t prefix; /* the id of all that comes before */
    const int32_t *tokens;
    int length; /* up to MOE_PAGE_SIZE */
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

#endif
